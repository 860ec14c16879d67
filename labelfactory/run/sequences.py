"""Which of a run's videos are one camera's footage, cut into files by its recorder."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.tracking.tracker import HIDDEN_S, MAX_HIDDEN_S

_DATE = r"(?<!\d)((?:19|20)\d\d)\D?([01]\d)\D?([0-3]\d)"
_DATE_AND_TIME = re.compile(
    rf"{_DATE}\D{{0,4}}([0-2]\d)\D?([0-5]\d)(?:\D?([0-5]\d))?|(?<!\d)(1\d{{9}})(\d{{3}})?(?!\d)"
)
# Recorders cut their times to whole seconds, so a gap that is no longer than this may be none.
_ROUNDING_S = 1.0
# So many frames at each end of a video show how its parts move.
_END_FRAMES = 4
# Across a cut, parts move at most so many times as far as they did beside it, and this share of their size more.
_FARTHER, _TREMBLE = 1.5, 0.2
# An action camera numbers its chapters in the third and fourth digits from the end: GH010042, GH020042.
_NEXT_NUMBERS = (1, 10_000)


class Piece(NamedTuple):
    source: Source
    # Of its first frame, from that of the sequence.
    start_s: float
    # The places among the decisions' files of those that hold its frames.
    files: list[int]


@dataclass
class _Video:
    source: Source
    files: list[int] = field(default_factory=list)
    first: list[Frame] = field(default_factory=list)
    last: list[Frame] = field(default_factory=list)
    seconds: float = 0
    tagged_s: float | None = None

    @property
    def named_s(self) -> float | None:
        """The date and time in its name, as if they were UTC. A date may be in the folder's name."""
        name = self.source.name
        with suppress(ValueError):
            if found := _DATE_AND_TIME.search(PurePosixPath(name).name) or _DATE_AND_TIME.search(name):
                year, month, day, hour, minute, second, epoch_s, ms = (int(own or 0) for own in found.groups())
                return epoch_s + ms / 1000 or datetime(year, month, day, hour, minute, second, 0, UTC).timestamp()
        return None

    @property
    def written_s(self) -> float:
        """A recorder last changes a file at its end."""
        return self.source.modified_ns / 1e9 - self.seconds

    @property
    def undated(self) -> str:
        return re.sub(rf"{_DATE}(?!\d)", "", _DATE_AND_TIME.sub("", self.source.name))

    @property
    def unnumbered(self) -> str:
        return re.sub(r"\d+", "0", self.source.name)

    @property
    def folder(self) -> str:
        return self.source.name.rpartition("/")[0]


class _Link(NamedTuple):
    before: _Video
    after: _Video
    # From the end of one to the start of the other.
    gap_s: float


def sequences(decisions: Decisions, footage: Footage) -> list[list[Piece]]:
    """Every video that has frames, each in one sequence. A video that follows no other begins one."""
    videos, following, followers = _videos(decisions), dict[str, _Link](), set[str]()
    for link in _links(videos, footage) if len(videos) > 1 else ():
        before, after = link.before.source.name, link.after.source.name
        end = after
        while end in following and before not in following and after not in followers:
            end = following[end].after.source.name
        if before not in following and after not in followers and end != before:
            following[before] = link
            followers.add(after)
    result = []
    for video in (video for video in videos if video.source.name not in followers):
        result.append(pieces := [Piece(video.source, 0.0, video.files)])
        while next_link := following.get(pieces[-1].source.name):
            before_it, it, gap_s = next_link
            pieces.append(Piece(it.source, pieces[-1].start_s + before_it.seconds + gap_s, it.files))
    return result


def _videos(decisions: Decisions) -> list[_Video]:
    videos: dict[str, _Video] = {}
    for number, file in enumerate(decisions.files()):
        for origin, own in groupby(range(len(file.keys)), key=[origin for origin, _ in file.keys].__getitem__):
            if decisions.sources[origin].is_video:
                video, rows = videos.setdefault(origin, _Video(decisions.sources[origin])), list(own)
                video.files.append(number)
                video.first += [file.frame(at).detached() for at in rows[: _END_FRAMES - len(video.first)]]
                video.last = [*video.last, *(file.frame(at).detached() for at in rows[-_END_FRAMES:])][-_END_FRAMES:]
    return list(videos.values())


def _links(videos: Sequence[_Video], footage: Footage) -> Iterator[_Link]:
    """Pairs that may follow each other, with the best evidence first."""
    timed = []
    for video in videos:
        with suppress(InputError):
            timeline = footage.timeline(video.source)
            video.seconds, video.tagged_s = len(timeline) / timeline.at_even_rate()[0], timeline.created_s
            timed.append(video)
    yield from filter(_is_sampled, _by_clock(timed, lambda own: own.named_s, lambda own: own.undated))
    for links in (
        _by_clock(timed, lambda own: own.named_s, lambda own: own.unnumbered),
        _by_clock(timed, lambda own: own.tagged_s, lambda own: own.folder),
        _by_clock(timed, lambda own: own.written_s, lambda own: own.folder + own.unnumbered),
    ):
        yield from (link for link in links if _is_sampled(link) and _parts_go_on(link) is not False)
    yield from (link for link in _by_number(timed) if _is_sampled(link) and _parts_go_on(link))


def _by_clock(
    videos: Sequence[_Video], start_of: Callable[[_Video], float | None], series_of: Callable[[_Video], str]
) -> list[_Link]:
    series, links = defaultdict(list), []
    for video in videos:
        if (start := start_of(video)) is not None:
            series[series_of(video)].append((start, video))
    for own in series.values():
        own.sort(key=lambda pair: pair[0])
        starts = [start for start, _ in own]
        for start, video in own:
            end = start + video.seconds
            earliest, latest = max(end - HIDDEN_S, start + video.seconds / 2), end + HIDDEN_S + 1e-3
            for later, after in own[bisect_left(starts, earliest) : bisect_left(starts, latest)]:
                links.append(_Link(video, after, later - end if later - end > _ROUNDING_S else 0))
    return sorted(links, key=lambda link: link.gap_s)


def _by_number(videos: Sequence[_Video]) -> Iterator[_Link]:
    def key_of(video: _Video) -> tuple[str, str, tuple[int, ...]]:
        numbers = re.findall(r"\d{1,18}", PurePosixPath(video.source.name).stem)
        return video.folder, video.unnumbered, tuple(map(int, numbers))

    # Times in the names have had their say.
    by_key = {key_of(video): video for video in videos if video.named_s is None}
    for from_the_end in range(1, 1 + max((len(key[2]) for key in by_key), default=0)):
        for (*name, numbers), video in by_key.items():
            for step in _NEXT_NUMBERS if (at := len(numbers) - from_the_end) >= 0 else ():
                if after := by_key.get((name[0], name[1], (*numbers[:at], numbers[at] + step, *numbers[at + 1 :]))):
                    yield _Link(video, after, 0)


def _is_sampled(link: _Link) -> bool:
    """Whether they are of one view, and the run has the frames on both sides of the cut, as a pilot may not."""
    before, after = link.before, link.after
    views = [(own.source.camera, frame.size) for own, frame in ((before, before.last[-1]), (after, after.first[0]))]
    step = (before.last[-1].time_s or 0) - (before.last[-2:][0].time_s or 0)
    unseen = before.seconds - (before.last[-1].time_s or 0) + (after.first[0].time_s or 0)
    return views[0] == views[1] and unseen <= min(2 * step + 0.1, MAX_HIDDEN_S)


def _parts_go_on(link: _Link) -> bool | None:
    """Whether the boxes move across the cut as they do beside it. None where a side shows none."""
    offset_s = link.before.seconds + link.gap_s
    sides = [
        [
            (start + (frame.time_s or 0), boxes)
            for frame in frames
            if len(boxes := in_state(frame.boxes, State.ACCEPTED))
        ]
        for start, frames in ((0, link.before.last), (offset_s, link.after.first))
    ]
    if not all(sides):
        return None
    beside = [(own[0], own[1]) for own in (sides[0][-2:], sides[1][:2]) if len(own) == 2]
    speed = max((_moved(first[1], second[1]) / (second[0] - first[0]) for first, second in beside), default=0)
    (end_s, last), (start_s, first) = sides[0][-1], sides[1][0]
    return _moved(last, first) <= _FARTHER * speed * (start_s - end_s) + _TREMBLE


def _moved(first: Boxes, second: Boxes) -> float:
    """How far the boxes of the emptier frame are from the nearest in the other, in their own size."""
    few, many = sorted((first, second), key=len)
    distances = np.linalg.norm(few.centres[:, None] - many.centres, axis=2).min(axis=1)
    return float(np.median(distances / np.sqrt(few.sizes.prod(axis=1))))
