# For long jobs. The foundation models label a sample, a small detector learns from it and labels the rest,
# and they take over again wherever a spot check finds it wrong.
hand_over:
  enabled: true
