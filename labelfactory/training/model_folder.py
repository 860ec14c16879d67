"""Where a training writes. A finished model is replaced only once its successor is whole."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import OUTPUT_MARKER, sole_writer

_WORK_FOLDER = "unfinished-training"


@contextmanager
def training_in(out: Path, names: Sequence[str], is_ours: bool) -> Iterator[Path]:
    """Yield a work folder, which outlives a kill. If the block ends well, its files called `names` move up to `out`.

    `is_ours` says that files of those names in `out` are an earlier model's.
    """
    work = out / _WORK_FOLDER
    if out.is_file():
        raise InputError(f"{out} is a file. Choose a folder for --out.")
    if not is_ours and not work.exists() and (taken := [name for name in names if (out / name).exists()]):
        raise InputError(f"{out / taken[0]} is not part of a model, and would be overwritten. Choose another --out.")
    with sole_writer(out):
        work.mkdir(exist_ok=True)
        (work / OUTPUT_MARKER).touch()
        yield work
        for name in names:
            (work / name).replace(out / name)
        shutil.rmtree(work)
