"""Where a training writes. A finished model is replaced only once its successor is whole."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import OUTPUT_MARKER, file_digest, sole_writer
from labelfactory.core.stored import Stored, read_stored

CARD_NAME, WEIGHTS_NAME, REPORT_NAME = "card.json", "model.safetensors", "report.html"
FILE_NAMES = (WEIGHTS_NAME, REPORT_NAME, CARD_NAME)
_WORK_FOLDER = "unfinished-training"


def holds_a_model(folder: Path, *kinds: str) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((folder / CARD_NAME).read_bytes())["kind"] in kinds
    return False


def read_model_card(folder: Path, form: type[Stored], kind: str, command: str) -> Stored:
    """`form` has a `model_digest`, which the weights must match."""
    if not holds_a_model(folder, kind):
        raise InputError(f"{folder} is not a model from `labelfactory {command}`. Give the --out of that command.")
    card, weights = read_stored(folder / CARD_NAME, form), folder / WEIGHTS_NAME
    if not weights.is_file() or file_digest(weights) != dict(card)["model_digest"]:
        raise InputError(f"{weights} is missing or damaged. Copy the model folder again, or train it again.")
    return card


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
