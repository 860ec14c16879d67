"""Whether a run's frames are close enough together for its tracks to be right.

The boxes alone cannot say: like parts that move by about their spacing seem to stand still. So some boxes are followed
by optical flow through the video's own frames, and their tracks are compared with where they went.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.geometry import Overlaps, paired_iou
from labelfactory.core.progress import Progress
from labelfactory.run.counted import CountedFrame
from labelfactory.run.footage import Footage
from labelfactory.tracking.optical_flow import follow
from labelfactory.tracking.previews import preview_scale

# So many pairs of frames are checked, or as many as take this many frames to follow, but never under the last number.
_PAIRS, _FOLLOWED_FRAMES, _MIN_PAIRS = 40, 600, 3
# A part has moved if it overlaps its old place less than this. It has arrived at a box that it overlaps by more.
_MOVED_IOU, _ARRIVED_IOU = 0.7, 0.3
# The tracks fail if this share of the moving parts went wrong, and at least so many, or if most of them did.
_WRONG_SHARE, _MIN_WRONG = 0.2, 3


class _Pair(NamedTuple):
    before: CountedFrame
    after: CountedFrame
    # The tracks of the frame before both.
    older_tracks: list[int]


class TrackCheck:
    """Keeps a bounded, even sample of the gaps between the frames that pass through it."""

    def __init__(self) -> None:
        self._pairs, self._stride, self._gaps = list[_Pair](), 1, 0

    def watching(self, frames: Iterable[CountedFrame]) -> Iterator[CountedFrame]:
        last, older_tracks = None, list[int]()
        for own in frames:
            gap = own.frame.index - last.frame.index if last and last.source == own.source else 0
            if last and len(last.boxes) and 1 < gap <= _FOLLOWED_FRAMES:
                if not self._gaps % self._stride:
                    self._pairs.append(_Pair(last, own, older_tracks))
                if len(self._pairs) > 4 * _PAIRS:
                    self._pairs, self._stride = self._pairs[::2], 2 * self._stride
                self._gaps += 1
            last, older_tracks = own, last.boxes["track"].tolist() if last else []
            yield own

    def require_sound(self, footage: Footage, progress: Progress) -> None:
        """Each video is judged by itself, and all of them together."""
        gap = max((pair.after.frame.index - pair.before.frame.index for pair in self._pairs), default=1)
        chosen = spread(len(self._pairs), min(_PAIRS, max(_MIN_PAIRS, _FOLLOWED_FRAMES // gap)))
        tallies: dict[str, Counter[str]] = defaultdict(Counter)
        with progress.stage("Checking the tracks", len(chosen), "frames") as advance:
            for pair in (self._pairs[at] for at in chosen):
                with suppress(UnreadableError):
                    tallies[pair.before.source.name].update(_tally(pair, footage))
                advance(1)
        for name, tally in (*tallies.items(), ("these videos", sum(tallies.values(), Counter()))):
            wrong, moving = tally["wrong"], tally["moving"]
            if 2 * tally["vanished"] > tally["boxes"]:  # They are too quick even for optical flow.
                wrong, moving = wrong + tally["vanished"], moving + tally["vanished"]
            if wrong > moving * (_WRONG_SHARE if wrong >= _MIN_WRONG else 0.5) and wrong > 1:
                raise InputError(
                    f"The parts in {name} move too far between the run's frames to be counted: {wrong} of {moving} "
                    "that were checked lost their track, or took another's. Make the run again with --every-frame."
                )


def _tally(pair: _Pair, footage: Footage) -> dict[str, int]:
    source, first, last = pair.before.source, pair.before.frame, pair.after.frame
    boxes, later = pair.before.boxes, pair.after.boxes
    scale = preview_scale(first.size, float(np.sqrt(boxes.sizes.prod(axis=1)).min()))
    previews = [np.asarray(footage.raw_frame(source, at).reduced(scale)) for at in range(first.index, last.index + 1)]
    if len({own.shape for own in previews}) > 1:
        return {}
    trails = follow(previews, boxes.xyxy * scale)
    ends, is_held = trails.xyxy[-1] / scale, trails.similarity[-1] > 0
    pairs = Overlaps(ends, later.xyxy)
    arrives = (pairs.iou > _ARRIVED_IOU) & (boxes["class_id"][pairs.own] == later["class_id"][pairs.other])
    is_linked = boxes["track"][pairs.own] == later["track"][pairs.other]
    has_arrived = is_held & pairs.any(arrives) & (paired_iou(ends, boxes.xyxy) < _MOVED_IOU)
    is_seen_once = ~np.isin(boxes["track"], later["track"]) & ~np.isin(boxes["track"], pair.older_tracks)
    vanished = (trails.similarity[1] == 0) | (~is_held & is_seen_once)
    wrong = has_arrived & ~pairs.any(arrives & is_linked)
    return {"boxes": len(boxes), "moving": has_arrived.sum(), "wrong": wrong.sum(), "vanished": vanished.sum()}
