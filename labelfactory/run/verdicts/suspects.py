"""The labels that a check suspects. They head the review queue until someone has judged them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.geometry import Overlaps, overlapping
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.verdicts.log import VerdictBatch

# A suspect is called likely from this suspicion up. About so many pass it as there are errors.
LIKELY = 0.15
_SAME_BOX_IOU = 0.5
_LAID = ("problem", "likely_xyxy", "likely_class_id")

# By a source's digest and a frame's index. The boxes have the columns `problem`, `class_id` and `suspicion`, which is
# from 0 to 1. `likely_xyxy` and `likely_class_id` are what the label should perhaps be.
Suspects = dict[tuple[str, int], Boxes]


class Problem(IntEnum):
    """Stored by number. 0 is a box that is not suspected."""

    MISSING = 1
    EXTRA = 2
    CLASS = 3
    BOX = 4

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    Problem.MISSING: "suspect: a part seems to have no label here",
    Problem.EXTRA: "suspect: this label seems to be on no part",
    Problem.CLASS: "suspect: this label seems to have the wrong class",
    Problem.BOX: "suspect: this label seems not to fit its part",
}


def save_suspects(path: Path, suspects: Suspects, last_batch: str) -> None:
    """`last_batch` names the last verdicts that the check saw."""
    boxes = Boxes.join([*suspects.values(), Boxes([])])
    header = {"frames": [[*key, len(own)] for key, own in suspects.items()], "last_batch": last_batch}
    save_arrays(path, header, boxes.columns | {"xyxy": boxes.xyxy})


def open_suspects(path: Path, batches: Mapping[str, VerdictBatch]) -> Suspects:
    """Those that have had no verdict since the check, and whose frame has not been completed since."""
    with suppress(DamagedFileError):  # Most runs have none, and the next check makes it again.
        header, arrays = load_arrays(path)
        keys, counts = [(digest, index) for digest, index, _ in header["frames"]], [own[2] for own in header["frames"]]
        suspects = dict(zip(keys, Boxes(**arrays).split(counts), strict=True))
        judged: dict[tuple[str, int], dict[str, Sequence[float]]] = {}
        for batch in (batch for name, batch in batches.items() if name > header["last_batch"]):
            for mark in (mark for mark in batch.marks if mark.state == "complete"):
                suspects.pop(mark.frame_key, None)
            for verdict in batch.verdicts:
                judged.setdefault(verdict.frame_key, {})[verdict.box_id] = verdict.shown or verdict.corners
                if verdict.withdrawn:
                    del judged[verdict.frame_key][verdict.box_id]
        for key in judged.keys() & suspects.keys():
            places = Boxes(list(judged[key].values())).xyxy
            suspects[key] = suspects[key].take(~overlapping(suspects[key].xyxy, places, _SAME_BOX_IOU))
        return {key: own for key, own in suspects.items() if len(own)}
    return {}


def with_suspects(boxes: Boxes, suspects: Boxes) -> Boxes:
    """Add their columns, with the suspicion as `contested`, and a rejected row for a missing part with none."""
    pairs, is_missing = Overlaps(suspects.xyxy, boxes.xyxy), suspects["problem"] == Problem.MISSING
    is_label = (states(boxes) == State.ACCEPTED)[pairs.other]
    alike = suspects["class_id"][pairs.own] == boxes["class_id"][pairs.other]
    rows: Array = pairs.best(pairs.iou, alike & (pairs.iou > _SAME_BOX_IOU) & (is_label != is_missing[pairs.own]))
    new = suspects.take(is_missing & (rows < 0))
    rows[is_missing & (rows < 0)] = len(boxes) + np.arange(len(new))
    boxes = Boxes.join(
        [boxes, boxes.blanks_at(new.xyxy, class_id=new["class_id"], reason=Reason.ONLY_DETECTED, track=-1)]
    )
    contested, found = boxes.get("contested", np.zeros(0)), suspects.take(rows >= 0)
    columns = {"contested": contested.astype(float)} | {name: boxes.get(name, found[name]) for name in _LAID}
    for name, column in columns.items():
        column[rows[rows >= 0]] = found["suspicion"].clip(1e-9) if name == "contested" else found[name]
    return boxes.with_columns(**columns)
