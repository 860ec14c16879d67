"""The log of what reviewers said: a file for each hand-in, written once and never changed."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from filelock import FileLock
from pydantic import BaseModel, Field

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import Region
from labelfactory.core.shapes import Segmentation
from labelfactory.core.stored import Checksummed, KeepsKeys, read_stored, stored_as, write_stored
from labelfactory.run.job import Job, PartClass, Source, match_classes, unknown_rename

Purpose = Literal["learning", "audit", "test"]
# The reviewer and the session of the labels that a job was started with.
GIVEN_LABELS = "given labels"
_MOMENT_S = 10
STAMPED_FILES = "[0-9]" * 20 + "-*.json"
_DAMAGED = (
    "It holds verdicts, which cannot be made again. Restore it from a copy, or move it away to go on without them."
)
# Format 1 does not say which run borrowed a batch.
_UNKNOWN_RUN = "unknown"


class Place(BaseModel):
    """A frame, named by its source's content."""

    digest: str
    index: int
    time_s: float | None

    @property
    def frame_key(self) -> tuple[str, int]:
        return self.digest, self.index

    @property
    def moment(self) -> str:
        """Shared by frames whose parts tend to be right or wrong together, for where no track says which those are."""
        return f"{self.digest} {(self.time_s or 0) // _MOMENT_S:.0f}"


class ShownBox(Place):
    """A box as a reviewer is shown it."""

    box_id: str
    # None for a box that the reviewer draws.
    shown: Region | None
    # The class that the machine had accepted it as, if any.
    machine_class_id: int | None = None
    # It was sent back to the queue, so the next verdict is the last word.
    reopened: bool = False
    # The accepted and doubtful boxes that were shown across it. They are other boxes, however much they overlap it.
    beside: list[Region] = []


class Verdict(ShownBox):
    corners: Region
    # None rejects the box.
    class_id: int | None
    purpose: Purpose = "learning"
    # Shared by the verdicts that one click gave to a whole track.
    track: str = ""
    # Takes back this review session's verdicts on the box.
    withdrawn: bool = False
    # With no class: a part is there, but the box does not fit it.
    bad_box: bool = False
    # The outline and the oriented box that came with a label, in the frame's pixels.
    segmentation: Segmentation | None = None
    oriented_box: list[float] | None = None

    @property
    def is_placed(self) -> bool:
        """Drawn or moved by hand."""
        return self.shown != self.corners

    @property
    def has_shape(self) -> bool:
        return bool(self.segmentation or self.oriented_box)


class FrameMark(Place):
    # `released` takes a frame out of the test set.
    state: Literal["complete", "incomplete", "test", "released"]


class VerdictBatch(KeepsKeys, Checksummed):
    """One action of a reviewer.

    Format 1 has no `crops`, no `borrowed_by` and no released frames. Formats 1 and 2 have no shapes and no bad boxes,
    and undo nothing. Formats 1 to 3 have no checksum, no `beside` and no `left_out`, and redo nothing.
    """

    checksum_from_format: ClassVar[int] = 4

    format: Literal[1, 2, 3, 4] = 4
    run_id: str
    borrowed_by: str = ""
    reviewer: str
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # The machine's labels that the reviewer was looking at, and the classes that there were to choose from.
    labels_key: str
    classes: dict[int, str]
    # Each class's crops, by which it is known again after its folder is renamed.
    crops: dict[int, list[str]] = {}
    sources: list[Source]
    # The review session in the App that it came from, if any.
    session: Annotated[str, stored_as("sitting")] = ""
    verdicts: list[Verdict] = []
    marks: list[FrameMark] = []
    # The boxes that the reviewer took out of this verdict on their track. They are doubtful until they have their own.
    left_out: list[ShownBox] = []
    # The name of the file that it came from, if any.
    origin: str = ""
    # Fingerprints of the frames' labels that an import took, so that it does not take them twice.
    imported: list[str] = []
    # The batches that it takes back. They stay in the log, and count for nothing. Its own marks do count.
    # A redo takes back an undo.
    undoes: list[str] = []

    @property
    def ids_of(self) -> str:
        """The run whose class ids these are."""
        return self.borrowed_by or self.run_id

    @property
    def parts(self) -> dict[int, PartClass]:
        return {key: PartClass(name=name, crops=self.crops.get(key, [])) for key, name in self.classes.items()}

    def for_job(self, job: Job, ids: Mapping[int, int]) -> "VerdictBatch":
        """Translate to another run's class ids. A part of a class that it lacks is a rejection there."""
        verdicts = [
            verdict.model_copy(
                update={
                    "class_id": None if verdict.class_id is None else ids.get(verdict.class_id),
                    "machine_class_id": None,
                }
            )
            for verdict in self.verdicts
        ]
        parts = {ids[own]: job.classes[ids[own]] for own in self.classes if own in ids}
        return self.model_copy(
            update={
                "format": VerdictBatch.model_fields["format"].default,
                "borrowed_by": job.run_id,
                "verdicts": verdicts,
                "classes": {key: part.name for key, part in parts.items()},
                "crops": {key: part.crops for key, part in parts.items()},
            }
        )


class VerdictLog:
    """Reading needs no lock: a batch appears whole or not at all, under a name of its own."""

    def __init__(self, review_folder: Path) -> None:
        self._own, self._borrowed = review_folder / "verdicts", review_folder / "borrowed"
        self._parsed: dict[tuple[Path, int, int], VerdictBatch] = {}

    def read(self) -> dict[str, VerdictBatch]:
        """Every batch that counts, by name and oldest first, in the class ids that it was stored with."""
        return {name: batch for name, batch in self.standing().items() if batch.marks or not batch.undoes}

    def standing(self) -> dict[str, VerdictBatch]:
        """The batches that have not been taken back, with those that only take others back."""
        batches, undone = self.entries(), set[str]()
        for name, batch in reversed(batches.items()):
            if name not in undone:
                undone.update(batch.undoes)
        return {name: batch for name, batch in batches.items() if name not in undone}

    def entries(self) -> dict[str, VerdictBatch]:
        """The whole log, with the batches that were undone and those that undid them."""
        paths = {path.name: path for folder in (self._borrowed, self._own) for path in _batches_in(folder)}
        return {name: self._batch(paths[name]) for name in sorted(paths)}

    def _batch(self, path: Path) -> VerdictBatch:
        """The App reads the log at every key, so each file is parsed once."""
        status = path.stat()
        if (key := (path, status.st_size, status.st_mtime_ns)) not in self._parsed:
            batch = self._parsed[key] = read_stored(path, VerdictBatch, _DAMAGED)
            if path.parent == self._borrowed and not batch.borrowed_by:
                batch.borrowed_by = _UNKNOWN_RUN
        return self._parsed[key]

    def read_for(self, job: Job) -> dict[str, VerdictBatch]:
        """Every batch in the job's class ids, even one that was copied here from another run."""
        batches, now = self.read(), {key: job.classes[key] for key in job.present_classes}
        for name, batch in batches.items():
            if batch.ids_of not in (job.run_id, _UNKNOWN_RUN):
                ids = match_classes(batch.parts, now)
                if names := unknown_rename(batch.parts, now, ids):
                    raise InputError(
                        f"{self._own.parent} holds verdicts on the class '{names[0]}' from another run, and it cannot "
                        f"be told whether '{names[1]}' is the same class. If it is, call its folder '{names[0]}' and "
                        "run `expand` again. If not, put review/ back where it came from, and use --verdicts."
                    )
                batches[name] = batch.for_job(job, ids)
        return batches

    def restore_ids(self, classes: Sequence[PartClass]) -> tuple[str | None, list[PartClass]]:
        """For a run that has lost its job: the run id, and the classes in id order, that its verdicts refer to."""
        if not (batches := list(self.read().values())):
            return None, []
        run_id = next((batch.ids_of for batch in reversed(batches) if batch.ids_of != _UNKNOWN_RUN), None)
        own = [batch for batch in batches if batch.ids_of in (run_id, _UNKNOWN_RUN)]
        known = {key: part for batch in own for key, part in batch.parts.items()}
        now = dict(enumerate(classes))
        if names := unknown_rename(own[-1].parts, now, match_classes(known, now)):
            raise InputError(
                f"{self._own.parent} holds verdicts on the class '{names[0]}', and it cannot be told whether "
                f"'{names[1]}' is the same class. If it is, call its folder '{names[0]}' and run `expand` again. If "
                f"not, run `expand` once without '{names[1]}'. After that, the folders may be changed as usual."
            )
        return run_id, [known.get(key, PartClass(name=f"(removed {key})", crops=[])) for key in range(max(known) + 1)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep others from appending, from reading the log until a batch that depends on it is written. It nests."""
        self._own.mkdir(parents=True, exist_ok=True)
        with FileLock(self._own.resolve() / ".labelfactory-lock", is_singleton=True):
            yield

    def append(self, batch: VerdictBatch) -> str:
        """Return its name."""
        with self.locked():
            name = next_name([*_batches_in(self._own), *_batches_in(self._borrowed)])
            write_stored(self._own / name, batch)
        return name

    def borrow(self, batches: Mapping[str, VerdictBatch]) -> None:
        for name, batch in batches.items():
            if not (self._own / name).exists():
                write_stored(self._borrowed / name, batch)


def next_name(earlier: Iterable[Path]) -> str:
    """A file name that sorts after the earlier ones, even where two machines' clocks disagree."""
    stamp = max([time.time_ns(), *(int(path.name[:20]) + 1 for path in earlier)])
    return f"{stamp:020d}-{uuid.uuid4().hex[:8]}.json"


def _batches_in(folder: Path) -> Iterable[Path]:
    return folder.glob(STAMPED_FILES)
