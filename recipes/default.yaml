# The default recipe, which runs on a laptop. Every other recipe starts from this one, and lists only what it changes.
# docs/recipes.md explains each setting.
device: auto
precision: auto

proposer:
  kind: owlvit
  model: google/owlvit-base-patch32
  tiling: auto

embedder:
  model: facebook/dinov2-small

dense:
  enabled: true
  model: facebook/dinov2-with-registers-small
  effort: 1

shapes:
  model: facebook/sam2.1-hiera-tiny

captioner:
  questions:
    - What is this object called?
    - What kind of thing is this?

mining:
  vocabulary: true
  words: []

prompts: {}
cameras: {}

deciding:
  method: fused
  strictness: 0
  tracks: true

hand_over:
  enabled: auto

dataset:
  val_share: 0.2
  near_duplicates: drop
  doubtful: mask
