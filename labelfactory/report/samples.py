"""A bounded, even sample of a run's decisions, and the histogram of all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import UnreadableError
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, in_state, states
from labelfactory.run.pictures import crop_of, data_url, in_context, with_boxes, with_masks, within_roi
from labelfactory.run.shapes import Shapes

BINS = 40
_CROPS_A_STATE = 40
_FRAMES = 9


@dataclass(frozen=True)
class Figure:
    image: str
    title: str
    place: str
    score: float = 0
    note: str = ""


@dataclass
class Samples:
    # (states, bins), over scores from 0 to 1.
    histogram: Array
    crops: dict[State, list[Figure]] = field(default_factory=lambda: {state: [] for state in State})
    frames: list[Figure] = field(default_factory=list)
    # Masks that disagree badly with their box.
    disagreeing: list[Figure] = field(default_factory=list)


def take_samples(decisions: Decisions, footage: Footage, shapes: Shapes | None) -> Samples:
    """Count first, then pick by position, so that only the frames that are shown get decoded."""
    samples, names = Samples(np.zeros((len(State), BINS), int)), decisions.job.class_names
    sizes: Counter[tuple[int, int]] = Counter()
    for _, frame in decisions.frames():
        bins = (frame.boxes["score"] * BINS).astype(int).clip(0, BINS - 1)
        np.add.at(samples.histogram, (states(frame.boxes), bins), 1)
        sizes.update(_groups(frame))
    wanted = _shares(sizes)
    total = decisions.counts.total
    wanted_frames = set(spread(total.frames_with_boxes or total.frames, _FRAMES))
    seen: Counter[tuple[int, int]] = Counter()
    frames_seen = 0
    for source, frame in decisions.frames():
        rows = []
        for row, group in enumerate(_groups(frame)):
            if seen[group] in wanted[group]:
                rows.append(row)
            seen[group] += 1
        eligible = not total.frames_with_boxes or bool((states(frame.boxes) == State.ACCEPTED).any())
        whole = eligible and frames_seen in wanted_frames
        frames_seen += eligible
        if rows or whole:
            with suppress(UnreadableError):
                _add(samples, footage, source, frame, rows, whole, names, shapes)
    if shapes:
        samples.disagreeing = list(_disagreeing(decisions, footage, shapes))
    for figures in samples.crops.values():
        figures.sort(key=lambda figure: (figure.title, -figure.score))
    return samples


def _groups(frame: Frame) -> list[tuple[int, int]]:
    return list(zip(states(frame.boxes).tolist(), frame.boxes["class_id"].tolist(), strict=True))


def _shares(sizes: Counter[tuple[int, int]]) -> dict[tuple[int, int], set[int]]:
    """Deal each state's places out among its classes in turn."""
    wanted: dict[tuple[int, int], set[int]] = defaultdict(set)
    for state in State:
        hands = [[group] * min(size, _CROPS_A_STATE) for group, size in sorted(sizes.items()) if group[0] == state]
        dealt = Counter(islice((group for turn in zip_longest(*hands) for group in turn if group), _CROPS_A_STATE))
        wanted.update({group: set(spread(sizes[group], count)) for group, count in dealt.items()})
    return wanted


def _add(
    samples: Samples,
    footage: Footage,
    source: Source,
    frame: Frame,
    rows: list[int],
    whole: bool,
    names: list[str],
    shapes: Shapes | None,
) -> None:
    picture, boxes = within_roi(footage.picture(source, frame.index), source, frame.boxes), frame.boxes
    place = _place(source, frame)
    for row in rows:
        reason, image = Reason(boxes["reason"][row]), data_url(crop_of(picture, boxes.xyxy[row]))
        samples.crops[reason.state].append(
            Figure(image, names[boxes["class_id"][row]], place, float(boxes["score"][row]), reason.text)
        )
    if whole:
        if shapes:
            shaped = shapes.of(source, frame)
            picture, boxes = with_masks(picture, shaped), Boxes.join([shaped, in_state(boxes, State.DOUBTFUL)])
        samples.frames.append(Figure(data_url(with_boxes(picture, boxes, names)), "", place))


def _disagreeing(decisions: Decisions, footage: Footage, shapes: Shapes) -> Iterator[Figure]:
    listed = {(own.digest, own.index, own.corners) for own in shapes.index.disagreeing}
    frames = {key[:2] for key in listed}
    for source, frame in decisions.frames(lambda source, index: (source.digest, index) in frames) if listed else ():
        boxes = shapes.of(source, frame)
        for row, corners in enumerate(boxes.xyxy.tolist()):
            if (source.digest, frame.index, tuple(corners)) in listed:
                with suppress(UnreadableError):
                    picture = within_roi(footage.picture(source, frame.index), source, frame.boxes)
                    picture = with_masks(picture, boxes.take(slice(row, row + 1)))
                    name = decisions.job.class_names[boxes["class_id"][row]]
                    yield Figure(data_url(in_context(picture, boxes.xyxy[row])), name, _place(source, frame))


def _place(source: Source, frame: Frame) -> str:
    return source.name if frame.time is None else f"{source.name} at {float(frame.time):.2f} s"
