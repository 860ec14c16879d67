"""Hand actions: landmarks from video, and small models that name what the hands do."""
