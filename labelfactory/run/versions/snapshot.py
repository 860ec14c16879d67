"""A run's labels at one moment, with all verdicts applied, so that no later rule for verdicts can change them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Any, Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, reviewed, states
from labelfactory.run.versions.deltas import Table, json_delta, json_from, table_delta, table_from

SPLITS = ("", "train", "val")
_CORNERS = ("left", "top", "right", "bottom")
# A time's numerator and denominator are each two columns, and a photo's denominator is 0.
_TIME = ("time_low", "time_high", "time_base_low", "time_base_high")
# A `machine` row repeats a reviewed frame as the machine had labelled it, for scoring on a test set.
_FRAME_COLUMNS = ("source", "index", "width", "height", "split", "machine", "count", *_TIME)
_BOX_COLUMNS = (*_CORNERS, "score", "class_id", "reason", "track", *PROVENANCE)
# Exports give a score to four places.
_SCORE_STEPS = 10_000
_NAME_LENGTH = 10
_FRAMES_A_BATCH = 512
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_Row = tuple[Source, Frame, str, bool]


def _empty(names: Sequence[str]) -> Table:
    return {name: np.zeros(0, np.int32) for name in names}


@dataclass(frozen=True)
class Snapshot:
    """Every sampled frame with its accepted and doubtful boxes. A snapshot of nothing comes before a run's first."""

    frames: Table = field(default_factory=lambda: _empty(_FRAME_COLUMNS))
    boxes: Table = field(default_factory=lambda: _empty(_BOX_COLUMNS))
    # The decisions' `index`, the names of the `batches` of verdicts that counted, and the classes that had `failed`.
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, decisions: Decisions, splits: Mapping[int, str], failed: Sequence[str]) -> Self:
        """`splits` has each of the dataset's frames, by its position among the run's."""
        numbers, rows = {source.name: at for at, source in enumerate(decisions.job.sources)}, _rows(decisions, splits)
        frames, boxes = [_empty(_FRAME_COLUMNS)], [_empty(_BOX_COLUMNS)]
        while batch := list(islice(rows, _FRAMES_A_BATCH)):
            joined = Boxes.join([frame.boxes for _, frame, _, _ in batch])
            is_shown = states(joined) != State.REJECTED
            frame_of = np.repeat(np.arange(len(batch)), [len(frame.boxes) for _, frame, _, _ in batch])
            frames.append(_frame_table(batch, numbers, np.bincount(frame_of[is_shown], minlength=len(batch))))
            boxes.append(_box_table(joined.take(is_shown)))
        index = decisions.index.model_dump(exclude={"files"})
        details = {"index": index, "batches": dict.fromkeys(decisions.verdicts.batches, 1), "failed": list(failed)}
        return cls(_joined(frames), _joined(boxes), json.loads(json.dumps(details, default=str)))

    def name(self, decisions: Decisions) -> str:
        """It follows from what an export holds. Scores, tracks, paths, reviewers and times have no part in it."""
        job, is_label = decisions.job, self.frames["machine"] == 0
        boxes = self.as_boxes().take(np.repeat(is_label, self.frames["count"]))
        outlines = [(own.placed_by.segmentation, own.placed_by.oriented_box) for own in decisions.verdicts]
        sources = [(source.name, source.content_key) for source in job.sources]
        pictures = job.recipe.dataset.max_size, job.recipe.dataset.doubtful
        described = [job.class_names, self.details["failed"], sources, pictures, list(filter(any, outlines))]
        digest = hashlib.sha256(json.dumps(described).encode())
        frames = [self.frames[name][is_label] for name in ("source", "index", "split", "count")]
        for column in (*frames, boxes.xyxy.view(np.int32), boxes["class_id"], states(boxes), reviewed(boxes)):
            digest.update(column.astype("<i4").tobytes())
        return digest.hexdigest()[:_NAME_LENGTH]

    def as_boxes(self) -> Boxes:
        boxes = self.boxes
        return Boxes(
            np.column_stack([boxes[name] for name in _CORNERS]).view(np.float32),
            score=(boxes["score"] / _SCORE_STEPS).astype(np.float32),
            carried=boxes["carried"].astype(bool),
            **{name: boxes[name] for name in ("class_id", "reason", "track", "handed_as")},
        )

    def times(self) -> list[Fraction | None]:
        fractions = np.column_stack([self.frames[name] for name in _TIME]).astype("<i4").view("<i8").tolist()
        return [Fraction(ticks, base) if base else None for ticks, base in fractions]

    def delta_from(self, earlier: "Snapshot") -> dict[str, Array]:
        (frame_keys, box_keys), (earlier_frames, earlier_boxes) = self._keys(), earlier._keys()
        deltas = {
            "frames": table_delta(self.frames, frame_keys, earlier.frames, earlier_frames),
            "boxes": table_delta(self.boxes, box_keys, earlier.boxes, earlier_boxes),
            "details": json_delta(self.details, earlier.details),
        }
        return {name: np.frombuffer(delta, np.uint8) for name, delta in deltas.items()}

    def after(self, deltas: Mapping[str, Array]) -> "Snapshot":
        return Snapshot(
            table_from(deltas["frames"].tobytes(), self.frames),
            table_from(deltas["boxes"].tobytes(), self.boxes),
            json_from(deltas["details"].tobytes(), self.details),
        )

    def _keys(self) -> tuple[Array, Array]:
        """A frame is known by its source's content, and a box by its frame and its corners."""
        sources = self.details["index"]["job"]["sources"] if self.details else []
        contents = np.array([int(own["digest"][:15] or "0", 16) + own["copy_number"] for own in sources], np.uint64)
        frames = _mixed(contents[self.frames["source"]], [self.frames["index"], self.frames["machine"]])
        return frames, _mixed(np.repeat(frames, self.frames["count"]), [self.boxes[name] for name in _CORNERS])


def _rows(decisions: Decisions, splits: Mapping[int, str]) -> Iterator[_Row]:
    # A second opinion and a check's suspects change no label.
    verdicts = copy(decisions.verdicts)
    verdicts.second_opinion, verdicts.suspects = {}, {}

    def may_be_scored(source: Source, index: int) -> bool:
        own = verdicts.by_frame.get((source.digest, index), [])
        return verdicts.touches(source.digest, index) and not any(map(verdicts.teaches, own))

    for position, (source, frame) in enumerate(decisions.frames()):
        yield source, frame, splits.get(position, ""), False
    for source, frame in decisions.machine_frames(may_be_scored) if verdicts.batches else ():
        yield source, frame, "", True


def _frame_table(rows: Sequence[_Row], numbers: Mapping[str, int], counts: Array) -> Table:
    plain = [
        [numbers[source.name], frame.index, *frame.size, SPLITS.index(split), is_machine]
        for source, frame, split, is_machine in rows
    ]
    times = [(0, 0) if frame.time is None else frame.time.as_integer_ratio() for _, frame, _, _ in rows]
    columns = np.column_stack([plain, counts, np.array(times, "<i8").view("<i4")]).astype(np.int32)
    return dict(zip(_FRAME_COLUMNS, columns.T, strict=True))


def _box_table(boxes: Boxes) -> Table:
    table = dict(zip(_CORNERS, np.ascontiguousarray(boxes.xyxy).view(np.int32).T, strict=True))
    table["score"] = np.rint(boxes["score"].astype(float) * _SCORE_STEPS)
    return {name: (table[name] if name in table else boxes.get(name)).astype(np.int32) for name in _BOX_COLUMNS}


def _joined(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _mixed(keys: Array, columns: Sequence[Array]) -> Array:
    for column in columns:
        keys = (keys ^ (keys >> np.uint64(29))) * _MIXER + column.astype(np.uint64)
    return keys
