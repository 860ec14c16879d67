"""Where the tests find the project's own files."""

import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "released"
SUPPORT = Path(__file__).parent
# Public footage that is not part of the project. The tests that need it are skipped without it.
CLIPS = ROOT.parent / "shared" / "data" / "clips"


def unpack(name, folder):
    with tarfile.open(RELEASED / name) as stored:
        stored.extractall(folder, filter="data")
