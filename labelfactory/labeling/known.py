"""What is known for certain about some frames: where the templates were cut, and what people have said.

These frames are all that a source of candidates is fitted on, and all that the trial has to judge it by. A verdict
teaches unless it is in dispute, was given for an audit, or lies on or beside a test frame.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, inside, iou_of_pair, overlapping
from labelfactory.core.recipe import Region
from labelfactory.quality.matching import tested_on
from labelfactory.run.choice import Tested
from labelfactory.run.decisions import Decisions
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.verdicts.log import Place
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdicts, nearness_to

MAX_KNOWN_FRAMES = 120
# Only the middle of an unsettled box is let off, so that two neighbours are not taken for one part.
IGNORED_SHARE = 0.7


@dataclass
class KnownFrame:
    source: Source
    index: int
    parts: list[tuple[Region, int]] = field(default_factory=list)
    rejected: list[Region] = field(default_factory=list)
    # Boxes that are doubtful, or whose verdicts are in dispute or out of date.
    unsettled: list[Region] = field(default_factory=list)
    # The boxes that the run accepts by itself. A fit must not learn them as background.
    guessed: list[tuple[Region, int]] = field(default_factory=list)
    complete: bool = False
    # The templates that were cut from it.
    crops: dict[str, Region] = field(default_factory=dict)
    # From left to right, the stretch of it that counts.
    span: tuple[float, float] = (0, inf)

    @property
    def key(self) -> FrameKey:
        return self.source.digest, self.index

    @property
    def boxes(self) -> Boxes:
        class_ids = np.array([class_id for _, class_id in self.parts], np.int64)
        return Boxes([corners for corners, _ in self.parts], class_id=class_ids)

    def shows(self, boxes: Boxes) -> Array:
        return np.asarray((self.span[0] < boxes.centres[:, 0]) & (boxes.centres[:, 0] <= self.span[1]))

    def is_unsettled(self, boxes: Boxes) -> Array:
        return inside(boxes.centres, Boxes(self.unsettled).xyxy, IGNORED_SHARE)

    def test(self, accepted: Boxes, class_id: int) -> Tested:
        """Only on a complete frame is a box wrong because it lies on no known part."""
        found, true = (boxes.take(boxes["class_id"] == class_id) for boxes in (accepted, self.boxes))
        return tested_on(found, true, self.complete, self.is_unsettled(found))

    def halves(self) -> list[Self]:
        """One frame as two, each blind to the other's side, so that something can be left out."""
        middle = float(np.median(self.boxes.centres[:, 0])) if self.parts else 0
        halves = [replace(self, guessed=[], span=span) for span in ((0, middle), (middle, inf))]
        for half in halves:
            half.parts = [part for part in self.parts if half.shows(Boxes([part[0]]))[0]]
            half.crops = {crop: corners for crop, corners in self.crops.items() if half.shows(Boxes([corners]))[0]}
        return halves


def known_frames(job: Job, verdicts: ResolvedVerdicts) -> list[KnownFrame]:
    """Complete frames with parts come first, and then those with the most known boxes. No test frame is among them."""
    sources = verdicts.sources | {source.digest: source for source in reversed(job.sources) if source.readable}
    frames: dict[FrameKey, KnownFrame] = {}

    def frame_at(key: FrameKey) -> KnownFrame:
        return frames.setdefault(key, KnownFrame(sources[key[0]], key[1]))

    complete = {
        mark.frame_key
        for mark in verdicts.taught_complete
        if verdicts.complete[mark.frame_key][1].classes.keys() >= job.present_classes.keys()
    }
    for key in sorted(complete):
        frame_at(key).complete = True
    unsettled = []
    for resolved in verdicts:
        key = resolved.last.frame_key
        if verdicts.teaches(resolved) and resolved.class_id is not None:
            frame_at(key).parts.append((resolved.corners, resolved.class_id))
        elif verdicts.teaches(resolved) and resolved.known >= job.present_classes.keys():
            frame_at(key).rejected.append(resolved.corners)
        elif resolved.is_open or resolved.is_bad_box or resolved.class_id is not None:
            unsettled.append((key, resolved.corners))
    class_of = {crop: class_id for class_id, part in enumerate(job.classes) for crop in part.crops}
    for origin in job.origins:
        if origin.digest not in sources or verdicts.is_held_out(origin.digest, origin.time_s):
            continue
        frame = frame_at((origin.digest, origin.index))
        frame.crops[origin.crop] = origin.corners
        judged = [*(corners for corners, _ in frame.parts), *frame.rejected]
        if frame.complete or any(iou_of_pair(origin.corners, corners) > SAME_BOX_IOU for corners in judged):
            continue
        if origin.crop in class_of:
            frame.parts.append((origin.corners, class_of[origin.crop]))
        else:
            frame.rejected.append(origin.corners)
    for key, corners in unsettled:
        if key in frames:
            frames[key].unsettled.append(corners)
    return sorted(
        frames.values(),
        key=lambda own: (
            not own.parts,
            not own.complete,
            -len(own.parts),
            -len(own.rejected),
            own.source.digest,
            own.index,
        ),
    )


def labeled_frames(job: Job, verdicts: ResolvedVerdicts) -> list[KnownFrame]:
    """Those that make footage familiar. A frame on which a reviewer only judged the machine's boxes does not."""
    drawn = {own.last.frame_key for own in verdicts if own.placed_by.is_placed and own.class_id is not None}
    return [frame for frame in known_frames(job, verdicts) if frame.complete or frame.crops or frame.key in drawn]


def covering(frames: Sequence[KnownFrame], count: int) -> list[KnownFrame]:
    """The first `count` frames, except that each class keeps two, to be both taught and tested. That may take more."""
    seen, turns = Counter[int](), []
    for frame in frames:
        seen.update(classes := {class_id for _, class_id in frame.parts})
        # Whether it is the first or the second frame of some class, or comes after those.
        turns.append(min([3, *(seen[class_id] for class_id in classes)]))
    count = min(max(count, turns.count(1) + turns.count(2)), MAX_KNOWN_FRAMES)
    return [frames[at] for at in sorted(np.argsort(turns, kind="stable")[:count])]


def nested_classes(frames: Sequence[KnownFrame]) -> list[tuple[int, int]]:
    """Each pair of classes of which the first usually lies inside the second, as a cap does in its bottle's box."""
    nested, sizes = Counter[tuple[int, int]](), Counter(class_id for frame in frames for _, class_id in frame.parts)
    for boxes in (frame.boxes for frame in frames):
        pairs, class_ids = Overlaps(boxes.xyxy), boxes["class_id"]
        rows = (pairs.inside > NESTED_SHARE) & (class_ids[pairs.own] != class_ids[pairs.other])
        nested.update(zip(class_ids[pairs.own[rows]].tolist(), class_ids[pairs.other[rows]].tolist(), strict=True))
    return sorted(pair for pair, count in nested.items() if 2 * count >= min(sizes[pair[0]], sizes[pair[1]]))


def taught_places(verdicts: ResolvedVerdicts) -> list[Place]:
    return [*(resolved.last for resolved in verdicts if verdicts.teaches(resolved)), *verdicts.taught_complete]


def fitted_on(job: Job, verdicts: ResolvedVerdicts) -> Callable[[str, float | None], bool]:
    """Return a test of whether the job's fit may have seen a frame, or one beside it."""
    if not job.fits:
        return lambda *_: False
    then = ResolvedVerdicts({name: own for name, own in verdicts.batches.items() if name in job.choice.batches}, job)
    cut_from = job.choice.crop_frames or [(own.digest, own.time_s) for own in job.origins]
    places = (Place(digest=key, index=0, time_s=time) for key, time in cut_from if not then.is_held_out(key, time))
    guessed_on = (Place(digest=key, index=0, time_s=time) for fit in job.fits.values() for key, time in fit.guessed_on)
    return nearness_to([*taught_places(then), *places, *guessed_on])


def add_decided_boxes(frames: Sequence[KnownFrame], decisions: Decisions) -> None:
    """Reviewers are shown the hard cases. The run's other boxes say what a usual part is, and where the rest are."""
    waiting = {frame.key: frame for frame in frames if not frame.complete}
    for source, decided in decisions.frames(lambda source, index: (source.digest, index) in waiting):
        if frame := waiting.pop((source.digest, decided.index), None):
            boxes = decided.boxes.take(~reviewed(decided.boxes))
            boxes = boxes.take(~overlapping(boxes.xyxy, frame.boxes.xyxy, SAME_BOX_IOU))
            accepted = in_state(boxes, State.ACCEPTED)
            frame.guessed += zip(map(tuple, accepted.xyxy.tolist()), accepted["class_id"].tolist(), strict=True)
            frame.unsettled += map(tuple, in_state(boxes, State.DOUBTFUL).xyxy.tolist())
