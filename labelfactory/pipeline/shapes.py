"""Making the masks that a run lacks, on any engine, and learning from its examples how the user frames each class."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from labelfactory.core.arrays import Array, spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint, sole_writer
from labelfactory.core.geometry import Overlaps
from labelfactory.core.progress import Advance, Progress
from labelfactory.core.recipe import Recipe, Region
from labelfactory.core.shapes import shapes_of
from labelfactory.core.stored import write_stored
from labelfactory.engine.base import Engine
from labelfactory.models.store import revision
from labelfactory.quality.template_frames import unpadded
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.masks import MaskStore
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shapes import (
    INDEX_NAME,
    INSIDE_SHARE,
    MIN_EXAMPLES,
    DisagreeingBox,
    Frames,
    Framing,
    Shapes,
    ShapesIndex,
    agreement,
)
from labelfactory.run.verdicts.resolve import FrameKey
from labelfactory.run.versions.past import PastRun

if TYPE_CHECKING:
    from labelfactory.models.sam import Sam

_FRAMES_A_TASK, _EXAMPLES_A_CLASS, _FRAMES_FOR_NESTING, _SHOWN_DISAGREEING = 32, 16, 500, 24
# A mask that fills this share of a loose crop has taken the crop's edge for the part's.
_WHOLE_CROP_SHARE = 0.95
# Another export may be making the same masks.
_WAIT_S = 24 * 3600


@dataclass(frozen=True)
class _Wanted:
    key: FrameKey
    # A frame's source, or else the picture itself.
    shown: Source | Image.Image
    xyxy: Array


@dataclass(frozen=True)
class _Example:
    key: FrameKey
    shown: Source | Image.Image
    corners: Region


def make_shapes(
    run: Run,
    decisions: Decisions,
    footage: Footage,
    engine: Engine,
    progress: Progress,
    frames: Frames,
    is_export: bool = True,
) -> Shapes:
    """Return shapes that cover every accepted box of the frames. The model is loaded only if a mask is missing."""
    recipe = decisions.job.recipe
    index = ShapesIndex(model=recipe.shapes.model, key=revision(recipe.shapes.model), nested=_nested(decisions))
    shapes = Shapes(run.shapes_folder, index, decisions.verdicts)
    with sole_writer(shapes.store.folder, _WAIT_S):
        examples = _examples(run, decisions, footage)
        wanted = {own.key: own for own in _wanted_for(examples, shapes.store)}
        for source, frame in frames():
            if len(xyxy := shapes.missing(source, frame)):
                key = source.digest, frame.index
                both = np.vstack([wanted[key].xyxy, xyxy]) if key in wanted else xyxy
                wanted[key] = _Wanted(key, source, np.unique(both, axis=0))
        tasks = list(_tasks([wanted[key] for key in sorted(wanted)], shapes.store))
        worker = _MaskWorker(recipe, shapes.store.folder.absolute(), footage)
        with progress.stage("Making masks", len(wanted), "frames") as advance:
            if sum(1 for _ in engine.map(worker.store, tasks, recipe.device, advance)) < len(tasks):
                raise InputError("Some masks were not made, since their workers kept dying. Run it again.")
        shapes = Shapes(run.shapes_folder, index, decisions.verdicts)
        index.framings = {class_id: _framing(own, shapes.store) for class_id, own in examples.items()}
        if is_export:
            _count(shapes, frames)
            if not isinstance(run, PastRun):  # The report and the App read this as the present run's.
                write_stored(run.shapes_folder / INDEX_NAME, index)
    return shapes


class _MaskWorker:
    def __init__(self, recipe: Recipe, folder: Path, footage: Footage) -> None:
        self._recipe, self._folder, self._footage = recipe, folder, footage

    @cached_property
    def _sam(self) -> "Sam":
        # These import torch, which an export whose masks are all stored never needs.
        from labelfactory.models.device import choose_device
        from labelfactory.models.sam import Sam
        from labelfactory.models.store import locate

        if revision(model := self._recipe.shapes.model) != self._folder.name:
            raise InputError(f"This machine's copy of {model} is not the one that the export started with.")
        return Sam(locate(model), choose_device(self._recipe.device, self._recipe.precision))

    def store(self, task: Sequence[_Wanted], advance: Advance) -> None:
        from labelfactory.models.masking import masks_of

        store = MaskStore(self._folder)
        made = masks_of(map(self._picture_and_boxes, task), self._sam)
        for _, same_file in groupby(task, lambda wanted: store.path_of(wanted.key)):
            results = []
            for wanted in same_file:
                results.append((wanted.key, wanted.xyxy, next(made)))
                advance(1)
            store.add(results)

    def _picture_and_boxes(self, wanted: _Wanted) -> tuple[Image.Image, Array]:
        if not isinstance(wanted.shown, Source):
            return wanted.shown, wanted.xyxy
        try:
            return self._footage.picture(wanted.shown, wanted.key[1]), wanted.xyxy
        except UnreadableError as error:
            raise InputError(f"No masks can be made for {wanted.shown.name}: {error}. Run it again later.") from None


def _tasks(wanted: Sequence[_Wanted], store: MaskStore) -> Iterator[list[_Wanted]]:
    """No two tasks write one file."""
    task: list[_Wanted] = []
    for _, same_file in groupby(wanted, lambda own: store.path_of(own.key)):
        task += same_file
        if len(task) >= _FRAMES_A_TASK:
            yield task
            task = []
    yield from [task] * bool(task)


def _examples(run: Run, decisions: Decisions, footage: Footage) -> dict[int, list[_Example]]:
    """The user's own framing: boxes that people drew, and templates, in their frames where those are known."""
    job, verdicts = decisions.job, decisions.verdicts
    sources = verdicts.sources | {source.digest: source for source in job.sources if source.readable}
    class_of = {crop: class_id for class_id, part in enumerate(job.classes) for crop in part.crops}
    placed = [(own.last.frame_key, own.corners, own.class_id) for own in verdicts if own.placed_by.is_placed]
    placed += [((own.digest, own.index), own.corners, class_of.get(own.crop)) for own in job.origins]
    at_hand = {digest for digest in {key[0] for key, *_ in placed} & set(sources) if footage.is_there(sources[digest])}
    examples: dict[int, list[_Example]] = {class_id: [] for class_id in job.present_classes}
    for key, corners, class_id in placed:
        if class_id in examples and key[0] in at_hand:
            examples[class_id].append(_Example(key, sources[key[0]], corners))
    lacking = [class_id for class_id, own in examples.items() if len(own) < MIN_EXAMPLES]
    if lacking and (templates := run.stored_templates(job)):
        is_placed = np.isin(templates.digests, [own.crop for own in job.origins if own.digest in at_hand])
        for number in np.flatnonzero(np.isin(templates.class_ids, lacking) & templates.usable & ~is_placed).tolist():
            key = fingerprint(templates.digests[number]), 0
            examples[templates.class_ids[number]].append(_Example(key, *_on_plain_ground(templates.pictures[number])))
    return {class_id: [own[at] for at in spread(len(own), _EXAMPLES_A_CLASS)] for class_id, own in examples.items()}


def _on_plain_ground(picture: Array) -> tuple[Image.Image, Region]:
    """A template with a margin of the colour that its edge mostly has, and its box there."""
    crop = unpadded(picture)
    edge = np.median(np.vstack([crop[0], crop[-1], crop[:, 0], crop[:, -1]]), axis=0).astype(int)
    (height, width), margin = crop.shape[:2], max(crop.shape[:2]) // 2
    framed = ImageOps.expand(Image.fromarray(crop), margin, tuple(edge.tolist()))
    return framed, (margin, margin, margin + width, margin + height)


def _wanted_for(examples: dict[int, list[_Example]], store: MaskStore) -> Iterator[_Wanted]:
    by_frame = defaultdict(list)
    for example in (example for own in examples.values() for example in own):
        if store.get(example.key, np.array([example.corners]))[0] is None:
            by_frame[example.key].append(example)
    for key, own in by_frame.items():
        yield _Wanted(key, own[0].shown, np.array([example.corners for example in own], np.float32))


def _framing(examples: Sequence[_Example], store: MaskStore) -> Framing:
    agreements, margins = [], []
    for example in examples:
        (mask,), (left, top, right, bottom) = store.get(example.key, np.array([example.corners])), example.corners
        is_crop = not isinstance(example.shown, Source)
        if not mask or not mask.area:
            continue
        if not (is_crop and mask.area > _WHOLE_CROP_SHARE * (right - left) * (bottom - top)):
            agreements.append(agreement(mask, example.corners))
            margins.append(np.mean(np.divide((bottom - top, right - left), mask.pixels.shape) - 1) / 2)
    if not agreements:
        return Framing()
    return Framing(examples=len(agreements), agreement=np.median(agreements), margin=max(0, float(np.median(margins))))


def _nested(decisions: Decisions) -> list[tuple[int, int]]:
    """The pairs of classes where, if boxes of the two overlap at all, the first's mostly lies inside the second's."""
    balance: Counter[tuple[int, int]] = Counter()
    for _, frame in decisions.frames_at(set(spread(decisions.counts.total.frames, _FRAMES_FOR_NESTING))):
        boxes = in_state(frame.boxes, State.ACCEPTED)
        pairs, class_ids = Overlaps(boxes.xyxy), boxes["class_id"]
        for other in np.unique(class_ids).tolist():
            rows = (class_ids[pairs.other] == other) & (class_ids[pairs.own] != other)
            touches, is_inside = pairs.any(rows), pairs.any(rows & (pairs.inside > INSIDE_SHARE))
            for own, inside in zip(class_ids[touches].tolist(), is_inside[touches].tolist(), strict=True):
                balance[own, other] += 1 if inside else -1
    return sorted(pair for pair, lead in balance.items() if lead > 0)


def _count(shapes: Shapes, frames: Frames) -> None:
    counts, disagreeing = shapes.index.counts, []
    for source, frame in frames():
        boxes = shapes.of(source, frame)
        counts.masks += len(boxes)
        counts.given += int(boxes["given"].sum())
        counts.tightened += int(boxes["tightened"].sum())
        disagreeing += [
            DisagreeingBox(digest=source.digest, index=frame.index, corners=corners)
            for shape, corners in zip(shapes_of(boxes), boxes.xyxy.tolist(), strict=True)
            if shape.disagrees
        ]
    counts.disagreeing = len(disagreeing)
    shapes.index.disagreeing = [disagreeing[at] for at in spread(len(disagreeing), _SHOWN_DISAGREEING)]
