"""Work instructions from an expert's video, and the check of a later attempt."""
