"""The last finished deciding. It is replaced whole, so a reader never sees half of one."""

import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from labelfactory.core.stored import write_stored
from labelfactory.run.frames import Frame, load_frames, save_frames
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason, State

_FRAMES_A_FILE = 512


class Cuts(BaseModel):
    """A box is accepted from `accept` up, and rejected below `reject`."""

    accept: float
    reject: float


class Tally(BaseModel):
    frames: int = 0
    frames_with_boxes: int = 0
    accepted: int = 0
    doubtful: int = 0
    rejected: int = 0

    def add(self, reasons: list[Reason]) -> None:
        counts = Counter(reason.state for reason in reasons)
        self.frames += 1
        self.frames_with_boxes += bool(counts[State.ACCEPTED])
        self.accepted += counts[State.ACCEPTED]
        self.doubtful += counts[State.DOUBTFUL]
        self.rejected += counts[State.REJECTED]


class Counts(BaseModel):
    total: Tally = Field(default_factory=Tally)
    by_class: dict[str, Tally] = {}
    by_camera: dict[str, Tally] = {}
    by_reason: dict[Reason, int] = {}
    passed_over: int = 0
    unreadable_frames: int = 0
    # What is wrong with each source that could not be read in full.
    problems: dict[str, str] = {}

    def add(self, source: Source, frame: Frame, class_names: list[str]) -> None:
        if frame.problem:
            self.unreadable_frames += 1
            self.problems.setdefault(source.name, frame.problem)
            return
        reasons = [Reason(code) for code in frame.boxes["reason"].tolist()]
        self.total.add(reasons)
        self.by_camera.setdefault(source.camera, Tally()).add(reasons)
        class_ids = frame.boxes["class_id"].tolist()
        for class_id in set(class_ids):
            own = [reason for reason, other in zip(reasons, class_ids, strict=True) if other == class_id]
            self.by_class[class_names[class_id]].add(own)
        for reason in reasons:
            self.by_reason[reason] = self.by_reason.get(reason, 0) + 1
        self.passed_over += frame.passed_over


class DecisionsIndex(BaseModel):
    format: Literal[1] = 1
    job: Job
    cuts: Cuts
    counts: Counts
    files: list[str]


class Decisions:
    """Each frame's boxes have the columns `score`, `class_id`, `reason` and `track` (-1 for none)."""

    def __init__(self, folder: Path, index: DecisionsIndex) -> None:
        self._folder, self._files = folder, index.files
        self.job, self.cuts, self.counts = index.job, index.cuts, index.counts

    def frames(self) -> Iterator[tuple[Source, Frame]]:
        """Yield every readable sampled frame, source by source and in time order."""
        sources = {source.name: source for source in self.job.sources}
        for name in self._files:
            yield from ((sources[frame.origin], frame) for frame in load_frames(self._folder / name))


def write_decisions(folder: Path, job: Job, cuts: Cuts, decided: Iterable[tuple[Source, Frame]]) -> Decisions:
    counts = Counts(
        by_class={part.name: Tally() for part in job.classes if part.crops},
        problems={source.name: source.problem for source in job.sources if source.problem},
    )
    generation, names, remaining = uuid.uuid4().hex[:12], job.class_names, iter(decided)
    files: list[str] = []
    while batch := list(islice(remaining, _FRAMES_A_FILE)):
        for source, frame in batch:
            counts.add(source, frame, names)
        if readable := [frame for _, frame in batch if not frame.problem]:
            files.append(f"{generation}/{len(files):06d}.safetensors")
            save_frames(folder / files[-1], readable)
    index = DecisionsIndex(job=job, cuts=cuts, counts=counts, files=files)
    write_stored(folder / "index.json", index)
    for older in folder.glob("?" * len(generation)):
        if older.is_dir() and older.name != generation:
            shutil.rmtree(older)
    return Decisions(folder, index)
