"""The boxes that deciding last gave, and their counts. They are replaced whole, so a reader never sees half."""

import hashlib
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from labelfactory.core.arrays import Array
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.stored import KeepsKeys, read_stored, stored_as, write_stored
from labelfactory.core.wording import counted
from labelfactory.run.frames import Frame, FrameFile, Shortcut, load_frames, save_frames
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason, State, reviewed, states, with_failed
from labelfactory.run.scenes import NextFrame, Scenes, Survey
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

_FRAMES_A_FILE = 512
_KEYS = 2**64
# Deciding and exporting a run with more boxes than this would keep a reviewer waiting.
_LARGE_FROM_BOXES = 150_000

NEXT_ROUND_NAME = "next-round.json"
DECIDE_AGAIN = "Run `labelfactory review pull` on the run, which makes it again."

Wanted = Callable[[Source, int], bool]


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
        """A sentence or two on the frames that the foundation models did not process."""
        carried = f"Boxes were carried from keyframes to {counted(self.carried_frames, 'frame')}."
        handed = f"A small detector stood in for the large models on {counted(self.handed_over_frames, 'frame')}."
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


class Thresholds(BaseModel):
    """A box is accepted from `accept` up, and rejected below `reject`."""

    accept: float
    reject: float


class DecisionsIndex(KeepsKeys):
    """Format 1 has no keys, and its boxes have no probabilities. Formats 1 and 2 have no carried boxes.

    Formats 1 to 3 have no boxes from the dense source. Format 4 has a job of that format. Formats 1 to 5 have no
    survey.
    """

    format: Literal[1, 2, 3, 4, 5, 6] = 6
    job: Job
    thresholds: Annotated[Thresholds, stored_as("cuts")]
    counts: Counts
    files: list[str]
    # Changes when an accepted box that nobody has reviewed does. An audit holds for as long as this does.
    labels_key: str = ""
    # Fingerprints of all the boxes that the machine accepts, and of the log that it had then.
    boxes_key: str = ""
    log_key: str = ""
    # Set only in the index of a next round: those of `files` that have learnt from that log.
    learnt_files: list[str] = Field(default_factory=list)
    survey: Survey | None = None


class Decisions:
    """Boxes have the columns `score`, `class_id`, `reason`, `track` (-1 for none),
    `part_probability` and `class_probability`.
    """

    def __init__(self, folder: Path, index: DecisionsIndex, verdicts: ResolvedVerdicts) -> None:
        self._folder, self.index, self.verdicts = folder, index, verdicts
        self.job, self.thresholds, self.counts = index.job, index.thresholds, index.counts
        self._failed: list[int] = []
        self.sources = {source.name: source for source in self.job.sources}
        # A verdict holds for every copy of a file, so only the first of them is reviewed.
        self.distinct_sources = set({source.content_key: source.name for source in reversed(self.job.sources)}.values())

    @cached_property
    def scenes(self) -> Scenes:
        frames = {camera: tally.frames for camera, tally in self.counts.by_camera.items()}
        return Scenes(self._folder, self.job, self.index.survey, frames)

    @cached_property
    def source_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.sources)}

    def is_open(self, source: Source, index: int, time_s: float | None) -> bool:
        """Whether a person could still be asked to label the frame."""
        verdicts = self.verdicts
        is_settled = (source.digest, index) in verdicts.complete or verdicts.is_held_out(source.digest, time_s)
        return source.name in self.distinct_sources and not is_settled

    def listed_frames(self) -> list[NextFrame]:
        """The frames that were chosen to be labelled next, and that nobody has completed since."""
        listed = self.scenes.survey.next_frames
        return [own for own in listed if self.is_open(self.sources[own.source], own.index, own.time_s)]

    def with_survey(self, survey: Survey) -> "Decisions":
        return Decisions(self._folder, self.index.model_copy(update={"survey": survey}), self.verdicts)

    @property
    def has_learnt_all(self) -> bool:
        return self.index.log_key == self.verdicts.key or not (self.index.log_key or self.verdicts.batches)

    @property
    def is_large(self) -> bool:
        total = self.counts.total
        return total.accepted + total.doubtful + total.rejected > _LARGE_FROM_BOXES

    def keep_samples(self, samples: Sequence[Sequence[Frame]]) -> None:
        """The evidence that deciding was fitted on. It lies in thousands of shards, which are slow to read again."""
        for number, sample in enumerate(samples):
            if sample:
                save_frames(self._sample_file(number), sample)

    def kept_samples(self) -> list[list[Frame]] | None:
        with suppress(DamagedFileError):
            return [load_frames(self._sample_file(number)) for number in range(len(self.job.candidate_sources))]
        return None

    def _sample_file(self, number: int) -> Path:
        return (self._folder / self.index.files[0]).with_name(f"sample-{number}.safetensors")

    def frames(self, wanted: Wanted | None = None) -> Iterator[tuple[Source, Frame]]:
        """Yield every readable sampled frame, source by source and in time order, with all verdicts applied.

        `wanted` is asked about each source and frame index in turn, and the frames that it refuses cost little.
        """
        for source, frame in self.machine_frames(wanted):
            own = frame.with_boxes(with_failed(frame.boxes, self._failed)) if self._failed else frame
            yield source, apply_verdicts(own, source.digest, self.verdicts)

    def without(self, class_names: Iterable[str]) -> "Decisions":
        """The same, with only people's boxes of those classes."""
        thinner = Decisions(self._folder, self.index, self.verdicts)
        thinner._failed = [self.job.class_names.index(name) for name in class_names]
        return thinner

    def machine_frames(self, wanted: Wanted | None = None) -> Iterator[tuple[Source, Frame]]:
        """The same frames before any person's verdict is laid over them."""
        for file in self.files():
            for at, (name, index) in enumerate(file.keys):
                if wanted is None or wanted(self.sources[name], index):
                    yield self.sources[name], file.frame(at)

    def frames_of(self, source: Source, file_numbers: Sequence[int]) -> Iterator[tuple[Source, Frame]]:
        """Those of one source, out of turn. Only the files that have these places among `files` are read."""
        names = [name for at in file_numbers for name in self.index.files[at : at + 1]]
        own = copy(self)
        own.index = self.index.model_copy(update={"files": names})
        return own.frames(lambda other, _: other.name == source.name)

    def frames_at(self, positions: Container[int]) -> Iterator[tuple[Source, Frame]]:
        """Those of `frames` that have these positions among all of them."""
        position = count()
        return self.frames(lambda *_: next(position) in positions)

    def only_learnt(self) -> "Decisions":
        """Of a next round, the stretches that have learnt. Other decisions are returned whole."""
        return self.only(self.index.learnt_files or self.index.files)

    def only(self, files: list[str]) -> "Decisions":
        return Decisions(self._folder, self.index.model_copy(update={"files": files}), self.verdicts)

    def files(self, names: Sequence[str] | None = None) -> Iterator[FrameFile]:
        for name in self.index.files if names is None else names:
            try:
                file = FrameFile(self._folder / name)
            except DamagedFileError:
                raise DamagedFileError(f"{self._folder / name} is damaged or missing. {DECIDE_AGAIN}") from None
            yield file

    def copied_to(self, folder: Path) -> "Decisions":
        """A copy that stays readable while the run is decided again."""
        for name in self.index.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._folder / name, folder / name)
        return Decisions(folder, self.index, self.verdicts)


def write_decisions(
    folder: Path,
    job: Job,
    thresholds: Thresholds,
    decided: Iterable[tuple[Source, Frame]],
    verdicts: ResolvedVerdicts,
    survey: Callable[[Decisions, Path], Survey] | None = None,
) -> Decisions:
    """`survey` finds the scenes of the new decisions, and may write the file that it is given."""
    counts = Counts(
        by_class={name: Tally() for name in job.present_classes.values()},
        problems={source.name: source.problem for source in job.sources if source.problem},
    )
    generation, names, remaining = uuid.uuid4().hex[:12], job.class_names, iter(decided)
    files: list[str] = []
    labels = 0
    while batch := list(islice(remaining, _FRAMES_A_FILE)):
        counts.add([(source, apply_verdicts(frame, source.digest, verdicts)) for source, frame in batch], names)
        labels += sum(_labels_hash(*pair) for pair in batch)
        if readable := [frame for _, frame in batch if not frame.problem]:
            files.append(f"{generation}/{len(files):06d}.safetensors")
            save_frames(folder / files[-1], readable)
    key = f"{labels % _KEYS:016x}"
    index = DecisionsIndex(
        job=job, thresholds=thresholds, counts=counts, files=files, labels_key=key, boxes_key=key, log_key=verdicts.key
    )
    if survey and files:
        name = f"{generation}/novelty.safetensors"
        index.survey = survey(Decisions(folder, index, verdicts), folder / name).model_copy(update={"file": name})
    with suppress(DamagedFileError, FileNotFoundError):
        earlier = read_stored(folder / "index.json", DecisionsIndex)
        if (
            earlier.labels_key
            and len({_unreviewed_key(Decisions(folder, own, verdicts)) for own in (earlier, index)}) == 1
        ):
            index.labels_key = earlier.labels_key
    (folder / NEXT_ROUND_NAME).unlink(missing_ok=True)
    write_stored(folder / "index.json", index)
    _remove_unused(folder, index)
    return Decisions(folder, index, verdicts)


def write_next_round(folder: Path, whole: Decisions, stretches: Mapping[str, Sequence[Frame]]) -> Decisions:
    """The run's decisions, with some of their files replaced. They serve for review alone, and `whole` stays."""
    generation = uuid.uuid4().hex[:12]
    replaced = {name: f"{generation}/{Path(name).name}" for name in stretches}
    for name, frames in stretches.items():
        save_frames(folder / replaced[name], frames)
    changed = {"files": [replaced.get(name, name) for name in whole.index.files], "log_key": whole.verdicts.key}
    # Its own key, so that nothing which is said of its boxes counts in an audit of the run's.
    changed |= {"learnt_files": list(replaced.values()), "labels_key": f"{generation}0000"}
    write_stored(folder / NEXT_ROUND_NAME, index := whole.index.model_copy(update=changed))
    _remove_unused(folder, whole.index, index)
    return Decisions(folder, index, whole.verdicts)


def _remove_unused(folder: Path, *indexes: DecisionsIndex) -> None:
    used = {name.partition("/")[0] for index in indexes for name in index.files}
    for older in folder.glob("?" * 12):
        if older.is_dir() and older.name not in used:
            shutil.rmtree(older)


def _unreviewed_key(decisions: Decisions) -> int:
    """A fingerprint of the accepted boxes that no verdict has settled. Only frames with verdicts are read."""
    index, verdicts = decisions.index, decisions.verdicts
    key = int(index.boxes_key or index.labels_key, 16)
    touched = (
        decisions.machine_frames(lambda source, at: verdicts.touches(source.digest, at)) if verdicts.batches else ()
    )
    for source, frame in touched:
        boxes = apply_verdicts(frame, source.digest, verdicts).boxes
        key += _labels_hash(source, frame.with_boxes(boxes.take(~reviewed(boxes)))) - _labels_hash(source, frame)
    return key % _KEYS


def _labels_hash(source: Source, frame: Frame) -> int:
    """These are summed, so that renaming a source, which changes the order, changes nothing."""
    if frame.problem or not len(accepted := frame.boxes.take(states(frame.boxes) == State.ACCEPTED)):
        return 0
    rows = np.column_stack([np.rint(accepted.xyxy), accepted["class_id"]]).astype("<i4")
    return int.from_bytes(hashlib.sha256(f"{source.digest} {frame.index}".encode() + rows.tobytes()).digest()[:8])
