# The large models label a sample, and a small detector learns from that sample and labels the rest. The default recipe
# does this only for long jobs, and this one does it whenever the job has twice as many frames as the sample.
hand_over:
  enabled: true
