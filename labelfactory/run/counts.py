"""How many frames and boxes a deciding gave, and of what kinds."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from labelfactory.core.arrays import Array
from labelfactory.core.wording import counted
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State


class Tally(BaseModel):
    frames: int = 0
    frames_with_boxes: int = 0
    accepted: int = 0
    doubtful: int = 0
    rejected: int = 0

    def add(self, frames: int, frame_of: Array, state: Array) -> None:
        """`frame_of` and `state` have a row for each box of the frames."""
        accepted, doubtful, rejected = np.bincount(state, minlength=len(State)).tolist()
        self.frames += frames
        self.frames_with_boxes += len(np.unique(frame_of[state == State.ACCEPTED]))
        self.accepted += accepted
        self.doubtful += doubtful
        self.rejected += rejected


class Counts(BaseModel):
    total: Tally = Field(default_factory=Tally)
    by_class: dict[str, Tally] = {}
    by_camera: dict[str, Tally] = {}
    by_reason: dict[Reason, int] = {}
    passed_over: int = 0
    carried_frames: int = 0
    handed_over_frames: int = 0
    unreadable_frames: int = 0
    # What is wrong with each source that could not be read in full.
    problems: dict[str, str] = {}

    @property
    def shortcuts(self) -> str:
        """A sentence or two on the frames that the foundation models did not look at."""
        carried = f"Boxes were carried from keyframes to {counted(self.carried_frames, 'frame')}."
        handed = f"A small detector stood in for the proposer on {counted(self.handed_over_frames, 'frame')}."
        return " ".join([carried] * bool(self.carried_frames) + [handed] * bool(self.handed_over_frames))

    def add(self, decided: Sequence[tuple[Source, Frame]], class_names: list[str]) -> None:
        by_camera = defaultdict(list)
        for source, frame in decided:
            if frame.problem:
                self.unreadable_frames += 1
                self.problems.setdefault(source.name, frame.problem)
            else:
                by_camera[source.camera].append(frame)
        for camera, frames in by_camera.items():
            reason, class_id = (np.concatenate([f.boxes[name] for f in frames]) for name in ("reason", "class_id"))
            frame_of, state = np.repeat(np.arange(len(frames)), [len(f.boxes) for f in frames]), reason // 100
            for tally in (self.total, self.by_camera.setdefault(camera, Tally())):
                tally.add(len(frames), frame_of, state)
            for own in np.unique(class_id).tolist():
                rows = class_id == own
                self.by_class[class_names[own]].add(len(np.unique(frame_of[rows])), frame_of[rows], state[rows])
            for code, boxes in Counter(reason.tolist()).items():
                self.by_reason[Reason(code)] = self.by_reason.get(code, 0) + boxes
            self.passed_over += sum(frame.passed_over for frame in frames)
            self.carried_frames += sum(bool(frame.shortcut & Shortcut.CARRIED.value) for frame in frames)
            self.handed_over_frames += sum(bool(frame.shortcut & Shortcut.HANDED_OVER.value) for frame in frames)
