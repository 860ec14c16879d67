"""A table of box ids and verdicts. It is taken whole or not at all."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.table import read_table
from labelfactory.core.wording import folded
from labelfactory.review.recording import shown_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.job import Source
from labelfactory.run.verdicts.log import ShownBox, Verdict
from labelfactory.run.verdicts.queues import Queue

REJECT, BAD_BOX = "reject", "bad box"
_MAX_NAMED_ROWS = 10


@dataclass(frozen=True)
class VerdictTable:
    verdicts: list[Verdict]
    sources: list[Source]
    blank_rows: int


def read_verdicts(path: Path, decisions: Decisions, queues: list[Queue], reviewer: str) -> VerdictTable:
    """An id may be from any queue that the run has issued, or from its current boxes file."""
    rows = read_table(path, ("box_id", "verdict"))
    boxes = _find_boxes({row["box_id"].lower() for _, row in rows}, decisions, queues, reviewer)
    given: dict[str, tuple[int, tuple[int | None, bool]]] = {}
    problems = []
    for number, row in rows:
        box_id = row["box_id"].lower()
        try:
            if box_id not in boxes:
                raise InputError(f"this run has no box '{row['box_id'][:80]}'.")
            if row["verdict"]:
                said = _meaning_of(row["verdict"], decisions.job.present_classes)
                if given.setdefault(box_id, (number, said))[1] != said:
                    raise InputError(f"row {given[box_id][0]} gives the same box another verdict.")
        except InputError as error:
            problems.append(f"\n  row {number}: {error}")
            if len(problems) == _MAX_NAMED_ROWS:
                break
    if problems:
        raise InputError(f"{path} was not applied, and nothing has changed. Mend these rows:{''.join(problems)}")
    verdicts = [verdict_on(boxes[box_id], class_id, bad_box=bad) for box_id, (_, (class_id, bad)) in given.items()]
    sources = [source for queue in queues for source in queue.sources]
    return VerdictTable(verdicts, sources, sum(not row["verdict"] for _, row in rows))


def verdict_on(box: ShownBox, class_id: int | None, **details: object) -> Verdict:
    return Verdict.model_validate({**dict(box), "corners": box.shown, "class_id": class_id, **details})


def _meaning_of(verdict: str, classes: Mapping[int, str]) -> tuple[int | None, bool]:
    """The class id, and whether it is a bad box. A class that is called so comes first."""
    if folded(verdict) == BAD_BOX and BAD_BOX not in map(folded, classes.values()):
        return None, True
    return class_id_of(verdict, classes), False


def class_id_of(verdict: str, classes: Mapping[int, str]) -> int | None:
    """None for `reject`. Letter case matters only where it tells two classes apart."""
    if folded(verdict) == REJECT:
        return None
    exact = [class_id for class_id, name in classes.items() if name == verdict]
    found = exact or [class_id for class_id, name in classes.items() if folded(name) == folded(verdict)]
    if len(found) > 1:
        raise InputError(f"'{verdict}' could be {' or '.join(classes[class_id] for class_id in found)}.")
    if not found:
        shown = verdict[:80]
        raise InputError(f"'{shown}' is neither a class nor '{REJECT}'. {suggest(shown, [*classes.values(), REJECT])}")
    return found[0]


def _find_boxes(ids: Collection[str], decisions: Decisions, queues: list[Queue], reviewer: str) -> dict[str, ShownBox]:
    # A box is taken as this reviewer's queue last showed it. Only that can say that they knew of a dispute.
    own_last = sorted(queues, key=lambda queue: queue.reviewer == reviewer)
    found: dict[str, ShownBox] = {
        box.box_id: box.model_copy(update={"reopened": box.reopened and queue.reviewer == reviewer})
        for queue in own_last
        for box in queue.boxes
        if box.box_id in ids
    }
    frames = {
        match.groups() for box_id in ids if box_id not in found and (match := re.match(r"b(\w{12})\w*-(\d+)-", box_id))
    }

    def wanted(source: Source, index: int) -> bool:
        return (source.digest[:12], str(index)) in frames

    # The machine's own boxes too, since a person's box may have replaced one that an earlier boxes file listed.
    for source, frame in chain(decisions.frames(wanted), decisions.machine_frames(wanted)) if frames else ():
        for box in shown_boxes(source, frame):
            found.setdefault(box.box_id, box.model_copy(update={"reopened": False}))
    return found
