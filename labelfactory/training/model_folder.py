"""Where a training writes. A finished model is replaced only once its successor is whole."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest, sole_writer
from labelfactory.core.outputs import kind_of, mark_as_output
from labelfactory.core.replacing import require_replaceable
from labelfactory.core.stored import Stored, read_stored

CARD_NAME, WEIGHTS_NAME, REPORT_NAME = "card.json", "model.safetensors", "report.html"
FILE_NAMES = (WEIGHTS_NAME, REPORT_NAME, CARD_NAME)
_WORK_FOLDER = "unfinished-training"


def holds_a_model(folder: Path, *kinds: str) -> bool:
    return kind_of(folder / CARD_NAME) in kinds


def read_model_card(
    folder: Path, form: type[Stored], kind: str, command: str, weights_name: str = WEIGHTS_NAME
) -> Stored:
    """`form` has a `model_digest`, which the weights must match."""
    # A card that cannot be read at all is called damaged, below.
    if not (folder / CARD_NAME).is_file() or kind_of(folder / CARD_NAME) not in (kind, None):
        raise InputError(f"{folder} is not a model from `labelfactory {command}`. Give the --out of that command.")
    card, weights = read_stored(folder / CARD_NAME, form), folder / weights_name
    if not weights.is_file() or file_digest(weights) != dict(card)["model_digest"]:
        raise InputError(f"{weights} is missing or damaged. Copy the model folder again, or train it again.")
    return card


def work_folder(out: Path, names: Sequence[str], form: type[BaseModel]) -> Path:
    """The folder that `training_in` yields and then removes. It refuses the same `out`."""
    work = out / _WORK_FOLDER
    # The card is written last and moved last, so one in `work` means that a kill came between the moves.
    others = [] if (work / CARD_NAME).exists() else [out / name for name in names]
    require_replaceable(out / CARD_NAME, form, others, "a model")
    return work


@contextmanager
def training_in(out: Path, names: Sequence[str], form: type[BaseModel]) -> Iterator[Path]:
    """Yield a work folder, which outlives a kill. If the block ends well, its files called `names` move up to `out`.

    Files of those names in `out` are replaced only if they are an earlier model's, whose card reads as a `form`.
    """
    work = work_folder(out, names, form)
    with sole_writer(out):
        mark_as_output(work)
        yield work
        for name in names:
            (work / name).replace(out / name)
        shutil.rmtree(work)
