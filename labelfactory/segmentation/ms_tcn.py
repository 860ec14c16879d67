"""A dataset folder as MS-TCN lays it out: features/, groundTruth/ with a label a line, and splits/."""

from itertools import groupby
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text
from labelfactory.core.steps import Step
from labelfactory.core.table import MAX_TABLE_MB


def training_list(folder: Path, split: int | None) -> Path:
    """The bundle of a split's training recordings, or the folder of all labels where there are no splits."""
    if not (folder / "groundTruth").is_dir() or not (folder / "features").is_dir():
        raise InputError("Give --steps. Only an MS-TCN folder, with features/ and groundTruth/, needs none.")
    if split is None and not (folder / "splits").is_dir():
        return folder / "groundTruth"
    return folder / "splits" / f"train.split{split or 1}.bundle"


def read_ms_tcn(listing: Path, fps: float) -> list[Step]:
    """`listing` is a bundle in splits/, or the folder groundTruth."""
    if listing.is_dir():
        files = sorted(listing.glob("[!.]*.txt"))
    else:
        files = [listing.absolute().parent.parent / "groundTruth" / Path(name).name for name in _lines(listing)]
    steps = []
    for file in files:
        start = 0
        for label, lines in groupby(_lines(file)):
            end = start + len(list(lines))
            steps.append(Step(f"{file.stem}.npy", start / fps, end / fps, label, row=start + 1))
            start = end
    if not steps:
        raise InputError(f"{listing} lists no labelled recordings.")
    return steps


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, MAX_TABLE_MB).splitlines() if line.strip()]
