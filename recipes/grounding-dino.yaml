# Larger models with labelfactory's own deciding. It wants a GPU.
proposer:
  kind: grounding-dino
  model: IDEA-Research/grounding-dino-tiny

captioner:
  model: Salesforce/blip2-opt-2.7b
