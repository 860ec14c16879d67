"""The boxes of one track, and the verdicts that they already have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labelfactory.review.ranking import RankedBox
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, reviewed
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.resolve import ResolvedVerdicts


@dataclass(frozen=True)
class TrackBox:
    pick: RankedBox
    # What people have already said of it, such as 'rejected', or nothing.
    standing: str


def boxes_on_track(decisions: Decisions, track: int, latest: ResolvedVerdicts) -> list[TrackBox]:
    """In time order. The boxes are as `decisions` has them, and `latest` may hold verdicts that were given since."""
    names, found = decisions.job.class_names, []
    for source, frame in _frames_on_track(decisions, track):
        shown, now = (apply_verdicts(frame, source.digest, own) for own in (decisions.verdicts, latest))
        for row in np.flatnonzero(frame.boxes["track"] == track).tolist():
            standing = _in_words(Reason(now.boxes["reason"][row]), names[now.boxes["class_id"][row]])
            found.append(TrackBox(RankedBox(source, shown, row, 0), standing if reviewed(now.boxes)[row] else ""))
    return found


def _in_words(reason: Reason, class_name: str) -> str:
    if reason == Reason.BAD_BOX:
        return "bad box"
    return f"accepted as {class_name}" if reason.state == State.ACCEPTED else "rejected"


def _frames_on_track(decisions: Decisions, track: int) -> Iterator[tuple[Source, Frame]]:
    for file in decisions.files():
        rows = np.flatnonzero(file.boxes["track"] == track)
        for at in np.unique(np.searchsorted(file.starts, rows, "right") - 1):
            yield decisions.sources[file.keys[at][0]], file.frame(at).detached()
