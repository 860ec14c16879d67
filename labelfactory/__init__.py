"""labelfactory: from ten crops of a part and hours of video to a YOLO dataset."""

import os

# The hub client reads this when it is first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
