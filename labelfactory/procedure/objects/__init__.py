"""Which objects are in a frame: from the CNN-SVM classifier over proposed regions, or from a detector."""
