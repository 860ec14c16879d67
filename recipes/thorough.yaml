# Closer boxes for several times the work: the dense source gets a larger backbone, a longer fit with one more head, a
# second view in each close look, and what it can learn from unlabelled frames.
dense:
  model: facebook/dinov2-base
  effort: 2
