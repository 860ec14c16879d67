"""Finding crops in the footage that they were cut from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import MissingSourceError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.labeling.templates.folder import Crop, Templates
from labelfactory.run.footage import Footage, Selection, thinned
from labelfactory.run.job import Job, Origin, Source

# Templates are sought in at most this many frames, beside those that came with labels.
_MAX_SEARCHED_FRAMES = 400
# In frames, to each side of a crop's best match.
_MAX_REACH = 15
# The search shrinks crop and frame by halves, while the crop keeps this many pixels a side.
_COARSE_SIDE = 10
_MIN_COARSE, _TRIES = 0.7, 3
# A neighbouring frame of a video matches less well than the crop's own, and still gives a true box.
_MIN_SIMILARITY, _EXACT = 0.93, 0.995


@dataclass(frozen=True)
class Match:
    frame: int
    xyxy: tuple[int, int, int, int]
    similarity: float

    @property
    def is_found(self) -> bool:
        return self.similarity >= _MIN_SIMILARITY


def locate_templates(
    job: Job,
    templates: Templates,
    selection: Selection,
    pictures: Sequence[Source],
    footage: Footage,
    progress: Progress,
) -> Job:
    """Return the job with the origin of each template that was cut from its footage. Earlier finds are kept.

    `pictures` are labelled frames that are not among the media.
    """
    crops, digests = (
        {crop.digest: crop for crop in templates.given.crops},
        {source.digest for source in (*job.sources, *pictures)},
    )
    origins = [origin for origin in job.origins if origin.crop in crops and origin.digest in digests]
    sought = [crop for digest, crop in sorted(crops.items()) if digest not in {origin.crop for origin in origins}]
    distinct = {source.digest: (source, indices) for source, indices in reversed(selection)}
    frames = [
        (distinct[key][0], index) for key, own in sorted(job.labeled_frames.items()) if key in distinct for index in own
    ]
    frames += [(source, 0) for source in pictures]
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


def locate_crops(crops: Sequence[Array], frames: Iterable[Array]) -> list[Match | None]:
    """Each crop's best place, at its own size. Frames are read once, and only until every crop is found exactly."""
    halvings = [max(0, int(np.log2(_side(crop) / _COARSE_SIDE))) for crop in crops]
    shrunk = [_halved(crop, count)[-1] for crop, count in zip(crops, halvings, strict=True)]
    matches: list[Match | None] = [None] * len(crops)
    best = np.zeros(len(crops))
    for index, frame in enumerate(frames):
        levels = _halved(frame, max(halvings))
        for at in np.flatnonzero(best < _EXACT).tolist():
            height, width = crops[at].shape[:2]
            if height > frame.shape[0] or width > frame.shape[1]:
                continue
            for corner in _peaks(levels[halvings[at]], shrunk[at]):
                similarity, left, top = _refine(crops[at], frame, corner, 2 ** halvings[at])
                if similarity > best[at]:
                    best[at], matches[at] = (
                        similarity,
                        Match(index, (left, top, left + width, top + height), similarity),
                    )
        if (best >= _EXACT).all():
            break
    return matches


def _side(crop: Array) -> float:
    return min(float(np.sqrt(crop.shape[0] * crop.shape[1])), 2.0 * min(crop.shape[:2]))


def _halved(picture: Array, times: int) -> list[Array]:
    levels = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)]
    for _ in range(times):
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def _peaks(frame: Array, crop: Array) -> Iterable[tuple[int, int]]:
    scores = cv2.matchTemplate(frame, crop, cv2.TM_CCOEFF_NORMED)
    floor = _MIN_COARSE
    for _ in range(_TRIES):
        _, score, _, (x, y) = cv2.minMaxLoc(scores)
        if score < floor:
            return
        yield x, y
        floor = max(floor, score - 0.05)
        scores[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3] = 0


def _refine(crop: Array, frame: Array, corner: tuple[int, int], step: int) -> tuple[float, int, int]:
    """The share of the crop's variance that the best place near a coarse corner explains, and that place."""
    height, width = crop.shape[:2]
    left = max(0, min((corner[0] - 1) * step, frame.shape[1] - width))
    top = max(0, min((corner[1] - 1) * step, frame.shape[0] - height))
    region = frame[top : top + height + 2 * step, left : left + width + 2 * step]
    grey_region, grey_crop = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (region, crop))
    x, y = cv2.minMaxLoc(cv2.matchTemplate(grey_region, grey_crop, cv2.TM_SQDIFF))[2]
    error = cv2.norm(region[y : y + height, x : x + width], crop, cv2.NORM_L2SQR) / crop.size
    return 1 - error / (float((cv2.meanStdDev(crop)[1] ** 2).mean()) + 1), left + x, top + y
