"""What is known for certain about some frames: where the templates were cut, and what people have said."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import MissingSourceError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import iou, iou_of_pair
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Region
from labelfactory.labeling.templates.folder import Crop, Templates
from labelfactory.labeling.templates.locating import Match, locate_crops
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage, Selection, thinned
from labelfactory.run.job import Job, Origin, Source
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.verdicts.log import Place
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdicts, nearness_to

# Templates are sought in at most this many frames, beside those that came with labels.
_MAX_SEARCHED_FRAMES = 400
# In frames, to each side of a crop's best match.
_MAX_REACH = 15


@dataclass
class KnownFrame:
    source: Source
    index: int
    parts: list[tuple[Region, int]] = field(default_factory=list)
    rejected: list[Region] = field(default_factory=list)
    # Boxes that are doubtful, or whose verdicts are in dispute or out of date.
    unsettled: list[Region] = field(default_factory=list)
    # The boxes that the run accepts by itself.
    guessed: list[tuple[Region, int]] = field(default_factory=list)
    complete: bool = False
    # The templates that were cut from it.
    crops: list[str] = field(default_factory=list)

    @property
    def key(self) -> FrameKey:
        return self.source.digest, self.index

    @property
    def boxes(self) -> Boxes:
        class_ids = np.array([class_id for _, class_id in self.parts], np.int64)
        return Boxes([corners for corners, _ in self.parts], class_id=class_ids)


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
        frame.crops.append(origin.crop)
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


def taught_places(verdicts: ResolvedVerdicts) -> list[Place]:
    return [*(resolved.last for resolved in verdicts if verdicts.teaches(resolved)), *verdicts.taught_complete]


def fitted_on(job: Job, verdicts: ResolvedVerdicts) -> Callable[[str, float | None], bool]:
    """Return a test of whether the job's fit may have seen a frame, or one beside it."""
    if not job.uses_dense:
        return lambda *_: False
    then = ResolvedVerdicts({name: own for name, own in verdicts.batches.items() if name in job.choice.batches}, job)
    origins = (Place(digest=own.digest, index=own.index, time_s=own.time_s) for own in job.origins)
    return nearness_to(
        [*taught_places(then), *(own for own in origins if not then.is_held_out(own.digest, own.time_s))]
    )


def add_decided_boxes(frames: Sequence[KnownFrame], decisions: Decisions) -> None:
    """Reviewers are shown the hard cases. The run's other boxes say what a usual part is, and where the rest are."""
    waiting = {frame.key: frame for frame in frames if not frame.complete}
    for source, decided in decisions.frames(lambda source, index: (source.digest, index) in waiting):
        if frame := waiting.pop((source.digest, decided.index), None):
            boxes = decided.boxes.take(~reviewed(decided.boxes))
            boxes = boxes.take(iou(boxes.xyxy, frame.boxes.xyxy).max(axis=1, initial=0) <= SAME_BOX_IOU)
            accepted = in_state(boxes, State.ACCEPTED)
            frame.guessed += zip(map(tuple, accepted.xyxy.tolist()), accepted["class_id"].tolist(), strict=True)
            frame.unsettled += map(tuple, in_state(boxes, State.DOUBTFUL).xyxy.tolist())


def locate_templates(job: Job, templates: Templates, selection: Selection, footage: Footage, progress: Progress) -> Job:
    """Return the job with the origin of each template that was cut from its footage. Earlier finds are kept."""
    crops, digests = {crop.digest: crop for crop in templates.crops}, {source.digest for source in job.sources}
    origins = [origin for origin in job.origins if origin.crop in crops and origin.digest in digests]
    sought = [crop for digest, crop in sorted(crops.items()) if digest not in {origin.crop for origin in origins}]
    distinct = {source.digest: (source, indices) for source, indices in reversed(selection)}
    frames = [
        (distinct[key][0], index) for key, own in sorted(job.labeled_frames.items()) if key in distinct for index in own
    ]
    spread = thinned([distinct[key] for key in sorted(distinct)], _MAX_SEARCHED_FRAMES)
    frames = list(dict.fromkeys([*frames, *((source, index) for source, own in spread for index in own.tolist())]))
    key = fingerprint([sorted(crops), [(source.digest, index) for source, index in frames]])
    if not sought or key == job.origins_key:
        return job.updated(origins=origins, origins_key=key)

    matches = _search(sought, frames, footage, progress)
    # A crop may come from a frame of video that was not searched. The frames beside its best match are the likeliest.
    missed = [(crop, *frames[own.frame]) for crop, own in zip(sought, matches, strict=True) if own and not own.is_found]
    reach = min(_MAX_REACH, _MAX_SEARCHED_FRAMES // (2 * len(missed) + 1))
    beside = {
        (source, index)
        for _, source, nearest in missed
        if source.is_video
        for index in range(max(0, nearest - reach), min(nearest + reach + 1, len(footage.timeline(source))))
    }
    later = sorted(beside - set(frames), key=lambda own: (own[0].digest, own[1]))
    searches = [(sought, frames, matches)]
    if again := [crop for crop, source, _ in missed if source.is_video and later]:
        searches.append((again, later, _search(again, later, footage, progress)))
    for own, places, found in searches:
        for crop, match in zip(own, found, strict=True):
            if match and match.is_found:
                source, index = places[match.frame]
                time_s = float(footage.timeline(source).time(index)) if source.is_video else None
                origins.append(
                    Origin(crop=crop.digest, digest=source.digest, index=index, time_s=time_s, corners=match.xyxy)
                )
    return job.updated(origins=sorted(origins, key=lambda origin: origin.crop), origins_key=key)


def _search(
    crops: Sequence[Crop], frames: Sequence[tuple[Source, int]], footage: Footage, progress: Progress
) -> list[Match | None]:
    with progress.stage("Finding the templates in the footage", len(frames), "frames") as advance:

        def pictures() -> Iterator[Array]:
            for source, index in frames:
                pixels = np.zeros((1, 1, 3), np.uint8)
                with suppress(UnreadableError, MissingSourceError, OSError):  # Extraction reports these.
                    pixels = np.asarray(footage.picture(source, index))
                advance(1)
                yield pixels

        return locate_crops([np.asarray(crop.image.resize(crop.size)) for crop in crops], pictures())
