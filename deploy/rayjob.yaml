# One job on KubeRay, with four GPU workers:  kubectl apply -f deploy/rayjob.yaml
# It has never been applied to a cluster. Change the image, the claim and the command.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: labelfactory-line3
spec:
  entrypoint: labelfactory expand /shared/line3 --templates /shared/crops --out /shared/runs/line3 --engine ray
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      # The head decides and writes the labels. It takes no shards.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: labelfactory
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            # It must be ReadWriteMany, and writable by user 1000.
            - {name: shared, persistentVolumeClaim: {claimName: labelfactory}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: labelfactory
                resources:
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
