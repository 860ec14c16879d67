# The dataset-expansion paper: BLIP-2 names the crops, GLIP proposes, and a ViT's cosine filters.
# GLIP needs its own environment. Name it in a recipe based on this one, as docs/models.md shows.
proposer:
  kind: glip
  model: glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub
  tiling: off

embedder:
  model: google/vit-base-patch16-224

captioner:
  model: Salesforce/blip2-opt-2.7b

mining:
  vocabulary: false

deciding:
  method: cosine
  tracks: false
