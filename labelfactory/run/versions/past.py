"""`RUN@VERSION`: a run as it stood when it published that version. It can only be read."""

from collections.abc import Container, Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NoReturn

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions, DecisionsIndex, Wanted
from labelfactory.run.folder import Run, version_is_read_only
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame, FrameFile
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason, reopened, reviewed, with_failed
from labelfactory.run.verdicts.log import VerdictBatch, VerdictLog
from labelfactory.run.verdicts.queues import Queue, Queues
from labelfactory.run.verdicts.resolve import ResolvedVerdicts
from labelfactory.run.versions.snapshot import SPLITS, Snapshot
from labelfactory.run.versions.store import Version

_NO_THUMBNAIL = np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
_WHEREABOUTS = {"path", "path_from_run", "url", "modified_ns"}


class PastRun(Run):
    def __init__(self, present: Run, name: str) -> None:
        super().__init__(present.folder, present._media_root)
        self.present, (self.version, self._labels) = present, present.versions.open(name)
        self.log = PastLog(self.review, self._labels.details["batches"])
        self.queues = _PastQueues(self.review, self.version.at)
        # These are about the present, so a version has none.
        absent = self.versions.folder / self.version.version
        self.dataset = self.refreshing = self.second_opinion = self.suspects = absent

    def __str__(self) -> str:
        return f"{self.folder}@{self.version.version}"

    def __repr__(self) -> str:
        return f"open_run({str(self)!r})"

    def writing(self, wait_s: float = 0, beside_tasks: bool = False) -> NoReturn:
        raise version_is_read_only(self.folder, self.version.version)

    @cached_property
    def _index(self) -> DecisionsIndex:
        """Media that the run has since found elsewhere is sought there."""
        index = DecisionsIndex.model_validate(self._labels.details["index"] | {"files": []})
        now = {source.digest: source for source in job.sources} if (job := self.present.earlier_job()) else {}
        sources = [
            own.model_copy(update=now[own.digest].model_dump(include=_WHEREABOUTS)) if own.digest in now else own
            for own in index.job.sources
        ]
        return index.model_copy(update={"job": index.job.updated(sources=sources, finished=True)})

    @property
    def has_decisions(self) -> bool:
        return True

    def job(self) -> Job:
        return self._index.job

    def decisions_index(self) -> DecisionsIndex:
        return self._index

    def decisions(self) -> "PastDecisions":
        return PastDecisions(self._index, self.verdicts(self.job()), self.version, self._labels)

    def sound_decisions(self) -> Decisions:
        return self.decisions()

    def next_round(self) -> None:
        return None


class PastDecisions(Decisions):
    """Its frames have no thumbnails and no rejected boxes, and their boxes have no probabilities."""

    def __init__(self, index: DecisionsIndex, verdicts: ResolvedVerdicts, version: Version, labels: Snapshot) -> None:
        super().__init__(Path(), index, verdicts)
        self.version, self.failed = version, list(labels.details["failed"])
        self._all = _StoredFrames(labels, self.job.sources)
        # The frames as they were labelled come first, and then some of them again as the machine had them.
        self._count = int((labels.frames["machine"] == 0).sum())
        self.splits = {at: SPLITS[split] for at, split in enumerate(labels.frames["split"].tolist()) if split}

    @property
    def has_learnt_all(self) -> bool:
        return True

    def frames(self, wanted: Wanted | None = None) -> Iterator[tuple[Source, Frame]]:
        for at, (name, index) in enumerate(self._all.keys[: self._count]):
            if wanted is None or wanted(self.sources[name], index):
                frame = self._all.frame(at)
                yield self.sources[name], frame.with_boxes(self._without_failed(frame.boxes)) if self._failed else frame

    def machine_frames(self, wanted: Wanted | None = None) -> Iterator[tuple[Source, Frame]]:
        """A frame that the run had learnt from can never score it, and comes with its verdicts."""
        unreviewed = {key: at for at, key in enumerate(self._all.keys[self._count :], self._count)}
        for source, frame in self.frames(wanted):
            at = unreviewed.get((source.name, frame.index))
            yield source, frame if at is None else self._all.frame(at)

    def without(self, class_names: Iterable[str]) -> "PastDecisions":
        thinner = copy(self)
        thinner._failed = [self.job.class_names.index(name) for name in class_names]
        return thinner

    def files(self, names: Sequence[str] | None = None) -> Iterator[FrameFile]:
        yield self._all.first(self._count)

    def _without_failed(self, boxes: Boxes) -> Boxes:
        is_judged = (reviewed(boxes) | reopened(boxes)) & (boxes["reason"] != Reason.REJECTED_BEFORE_CLASS)
        failed = with_failed(boxes, self._failed)
        return failed.with_columns(reason=np.where(is_judged, boxes["reason"], failed["reason"]))


class _StoredFrames(FrameFile):
    def __init__(self, labels: Snapshot, sources: Sequence[Source]) -> None:
        table = {name: labels.frames[name].tolist() for name in ("source", "index", "width", "height")}
        self.boxes, self.counts, self._times = labels.as_boxes(), labels.frames["count"], labels.times()
        self.starts = list(accumulate(self.counts.tolist(), initial=0))
        self.keys = [
            (sources[source].name, index) for source, index in zip(table["source"], table["index"], strict=True)
        ]
        self._sizes = list(zip(table["width"], table["height"], strict=True))

    def first(self, count: int) -> "_StoredFrames":
        own = copy(self)
        own.keys, own.counts, own.starts = self.keys[:count], self.counts[:count], self.starts[: count + 1]
        own.boxes = self.boxes.take(slice(own.starts[-1]))
        return own

    def times_s(self) -> list[float]:
        return [float(time or 0) for time in self._times[: len(self.keys)]]

    def frame(self, at: int) -> Frame:
        boxes = self.boxes.take(slice(self.starts[at], self.starts[at + 1]))
        return Frame(*self.keys[at], self._times[at], self._sizes[at], _NO_THUMBNAIL, boxes)


class PastLog(VerdictLog):
    """The log with only the batches that have these names."""

    def __init__(self, review_folder: Path, names: Container[str]) -> None:
        super().__init__(review_folder)
        self._names = names

    def entries(self) -> dict[str, VerdictBatch]:
        return {name: batch for name, batch in self._all.items() if name in self._names}

    @cached_property
    def _all(self) -> dict[str, VerdictBatch]:
        return super().entries()


class _PastQueues(Queues):
    def __init__(self, review_folder: Path, until: datetime) -> None:
        super().__init__(review_folder)
        self._until = until

    def read(self) -> list[Queue]:
        return [queue for queue in super().read() if queue.at <= self._until]
