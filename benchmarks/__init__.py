"""Measurements of accuracy and speed. Run `python -m benchmarks list`."""

import sys
from pathlib import Path

# Some use the simulations that the tests use.
sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
