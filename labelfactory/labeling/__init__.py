"""From templates and frames to decided boxes."""
