"""Video to hand landmarks."""
