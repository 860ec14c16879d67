"""The devices that may be named. `--help` reads this, so it imports nothing."""

DEVICE_NAME = r"^(auto|cpu|mps|cuda(:\d+)?)$"
