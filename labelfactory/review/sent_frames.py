"""The frames as another tool was given them. What comes back is compared with those, and not with the run as it is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import Overlaps, overlapping
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame, FrameFile, save_frames
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.log import Verdict
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdicts

# A tool that writes whole pixels may cut a box's corner and its width short, one after the other.
ROUNDED_PX = 1.99
_COLUMNS = ("class_id", "reason", "score", "track")


def coinciding(first: Array, second: Array) -> tuple[Array, Array]:
    """The rows of `first` and of `second` that are the same box, but for rounding."""
    # Tiny boxes may coincide and not touch, so squares round their first corners are paired.
    pairs = Overlaps(*(xyxy[:, [0, 1, 0, 1]] + ROUNDED_PX * np.array([-1, -1, 1, 1]) for xyxy in (first, second)))
    same = (np.abs(first[pairs.own] - second[pairs.other]) <= ROUNDED_PX).all(axis=1)
    return pairs.own[same], pairs.other[same]


def as_sent(source: Source, frame: Frame) -> Frame:
    """With the boxes that people rejected, so that one which is drawn again meets their verdict."""
    kept = (states(frame.boxes) != State.REJECTED) | (frame.boxes["reason"] == Reason.REVIEWER_REJECTED)
    return frame.with_boxes(frame.boxes.take(kept).only(*_COLUMNS), source.digest).detached()


def keep_sent(folder: Path, decisions: Decisions, frames: Sequence[Frame]) -> None:
    """The file's name begins with the stamp of the last batch of verdicts that the frames have."""
    stamp = max(decisions.verdicts.batches, default="0" * 20)[:20]
    content = [[own.origin, own.index, own.boxes.xyxy.tolist(), own.boxes["reason"].tolist()] for own in frames]
    if frames:
        save_frames(folder / f"{stamp}-{fingerprint([decisions.index.labels_key, content])}.safetensors", frames)


@dataclass(frozen=True)
class Baseline:
    """What a reviewer's tool last held of a frame."""

    frame: Frame
    # False where no hand-off had the frame. It is then as the run shows it.
    was_sent: bool
    # People's boxes from after the hand-off.
    unseen: Boxes
    # What the reviewer has said of the frame since then, other than by importing.
    newer: list[Verdict]


class _Sent:
    """One hand-off, or with no `path` none, and what one reviewer has logged since."""

    def __init__(self, path: Path | None, decisions: Decisions, reviewer: str) -> None:
        self._file, self._job = path and FrameFile(path), decisions.job
        self.positions = {key: at for at, key in enumerate(self._file.keys)} if self._file else {}
        stamp, batches = path.name[:20] if path else "", decisions.verdicts.batches
        self._since = {name: own for name, own in batches.items() if name[:20] > stamp and own.reviewer == reviewer}

    def frame(self, key: FrameKey) -> Frame:
        assert self._file
        return self._file.frame(self.positions[key])

    @cached_property
    def imported(self) -> ResolvedVerdicts:
        """A task may be imported many times, and what it said last time is no news."""
        batches = {name: own.model_copy(update={"marks": []}) for name, own in self._since.items() if own.imported}
        return ResolvedVerdicts(batches, self._job)

    @cached_property
    def newer(self) -> dict[FrameKey, list[Verdict]]:
        batches = {name: own for name, own in self._since.items() if not own.imported}
        by_frame = ResolvedVerdicts(batches, self._job).by_frame
        return {key: [resolved.last for resolved in own] for key, own in by_frame.items()}

    def edits_to(self, returned: Mapping[FrameKey, Boxes]) -> Iterator[int]:
        """For each frame, how many boxes would have had to change if these labels came from this hand-off."""
        for key, boxes in returned.items():
            if key not in self.positions:
                yield len(boxes) + 1
                continue
            sent = self.frame(key).boxes
            sent = sent.take(states(sent) != State.REJECTED)
            own, other = coinciding(boxes.xyxy, sent.xyxy)
            was_doubtful = states(sent)[other] == State.DOUBTFUL
            same = boxes["class_id"][own] == sent["class_id"][other]
            same &= ~np.where(was_doubtful, boxes.get("cleared")[own], boxes.get("doubtful")[own])
            yield len(boxes) - len(np.unique(own[same])) + len(sent) - len(np.unique(other[same]))


class Baselines:
    """Tools drop whatever would name a hand-off, so labels are taken to come from the one that they are most like."""

    def __init__(self, folder: Path, decisions: Decisions, reviewer: str, returned: Mapping[FrameKey, Boxes]) -> None:
        sent = []
        for path in sorted(folder.glob("*.safetensors"), reverse=True):
            with suppress(DamagedFileError):
                sent.append(_Sent(path, decisions, reviewer))
        self._sent = sorted(sent, key=lambda own: sum(own.edits_to(returned))) if len(sent) > 1 else sent
        self._never_sent = _Sent(None, decisions, reviewer)

    def of(self, source: Source, now: Frame, may_be_sent: bool) -> Baseline:
        key, now = (source.digest, now.index), as_sent(source, now)
        if (sent := next((own for own in self._sent if may_be_sent and key in own.positions), None)) is None:
            return Baseline(now, False, now.boxes.take(slice(0)), self._never_sent.newer.get(key, []))
        frame = apply_verdicts(sent.frame(key), source.digest, sent.imported)
        by_people = now.boxes.take(np.isin(now.boxes["reason"], [Reason.REVIEWER_ACCEPTED, Reason.REVIEWERS_DISAGREE]))
        held = frame.boxes.xyxy[states(frame.boxes) != State.REJECTED]
        unseen = by_people.take(~overlapping(by_people.xyxy, held, SAME_BOX_IOU))
        return Baseline(frame, True, unseen, sent.newer.get(key, []))
