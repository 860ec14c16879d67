# The grid of Gudlin et al. (2024): every kind of features, with every set of views, under every model.
features: [frozen, tuned, scratch]
# Their second camera was aimed at the hands. Here that view is cut from the first.
views:
  - [overview]
  - [hands]
  - [overview, hands]
models: [tcn, bilstm, transformer]
backbone: timm/resnet50.a1_in1k
pooling: paper
# Shapes to try by random search in each cell, beside the default one.
trials: 0
