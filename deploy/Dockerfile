# An image for Ray nodes and batch jobs. From the project's folder:
#   docker build -f deploy/Dockerfile -t labelfactory .
# It has never been built. Only its install and download commands have been run, outside Docker.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget. The CUDA libraries come with torch, so the host needs only its driver.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir 'uv>=0.13,<0.14'

WORKDIR /opt/labelfactory
COPY pyproject.toml uv.lock README.md ./
COPY labelfactory labelfactory
COPY recipes recipes
COPY templates templates
RUN uv sync --locked --no-cache --no-dev --no-editable --extra ray --extra s3 --extra openvino

ENV PATH=/opt/labelfactory/.venv/bin:$PATH LABELFACTORY_MODELS=/opt/models RAY_USAGE_STATS_ENABLED=0
# KubeRay starts Ray from a login shell, in which Debian's /etc/profile sets PATH anew.
RUN echo 'export PATH=/opt/labelfactory/.venv/bin:$PATH' > /etc/profile.d/labelfactory.sh
# GKE mounts the driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Otherwise each new node would download the default models.
RUN HF_HOME=/tmp/hub labelfactory models fetch --out /opt/models && rm -r /tmp/hub && chmod -R a+rX /opt/models

USER 1000
ENV HOME=/tmp USER=labelfactory
CMD ["labelfactory", "--help"]
