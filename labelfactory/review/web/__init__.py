"""What the pages that save edits share: a loopback server, and in static/ their keys and look."""
