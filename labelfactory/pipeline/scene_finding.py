"""A run's scenes, from a bounded sample of its frames. A scene keeps the name that the last decisions gave it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array, distances, far_apart, spread
from labelfactory.media.looks import summary_of
from labelfactory.quality.grouping import group_frames
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import FrameFile
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, states
from labelfactory.run.scenes import NamedFrame, Scene, Scenes, scene_name
from labelfactory.run.verdicts.resolve import FrameKey

_SAMPLE, _MAX_SAMPLE = 1000, 3000


class Seen(NamedTuple):
    """What is kept of a labelled frame."""

    time_s: float
    look: Array
    # 0 for one that is not among the run's frames.
    longer_side: int = 0


Looks = dict[FrameKey, Seen]


@dataclass(frozen=True)
class SampledFrame:
    source: Source
    index: int
    time_s: float
    summary: Array
    # How many of the run's frames are nearest to it.
    weight: int
    has_boxes: bool


def sample_of(decisions: Decisions, labeled: Container[FrameKey]) -> tuple[list[SampledFrame], Looks]:
    """Also return what is seen of each labelled frame."""
    looks: Looks = {}
    sample: list[SampledFrame] = []
    for file in decisions.files():
        sources, times, sides = [decisions.sources[name] for name, _ in file.keys], file.times_s(), file.longer_sides()
        sample += _sampled(file, sources, times, _SAMPLE // len(decisions.index.files))
        for at in np.flatnonzero(file.has_look).tolist():
            if (key := (sources[at].digest, file.keys[at][1])) in labeled:
                looks.setdefault(key, Seen(times[at], file.looks[at].copy(), sides[at]))
    one_a_camera = {own.source.camera: at for at, own in enumerate(sample)}.values()
    return [sample[at] for at in sorted({*spread(len(sample), _MAX_SAMPLE), *one_a_camera})], looks


def _sampled(file: FrameFile, sources: Sequence[Source], times: Sequence[float], count: int) -> Iterator[SampledFrame]:
    """Half are spread evenly, and half lie furthest from those, so that a short scene is seen."""
    summaries = summary_of(file.looks)
    with_boxes = set(np.repeat(np.arange(len(sources)), file.counts)[states(file.boxes) == State.ACCEPTED].tolist())
    for camera in dict.fromkeys(source.camera for source in sources):
        rows = np.flatnonzero([source.camera == camera for source in sources])
        own, wanted, taken = summaries[rows], max(2, count * len(rows) // len(sources)), list(range(len(rows)))
        if len(rows) > wanted:
            taken = sorted(far_apart(own, wanted, spread(len(rows), wanted // 2)))
        nearest = distances(own, own[taken]).argmin(axis=1)
        nearest[taken] = np.arange(len(taken))
        for at, weight in zip(rows[taken].tolist(), np.bincount(nearest).tolist(), strict=True):
            yield SampledFrame(sources[at], file.keys[at][1], times[at], summaries[at].copy(), weight, at in with_boxes)


def scenes_in(
    sample: Sequence[SampledFrame], earlier: Scenes | None, names_used: list[str]
) -> tuple[list[Scene], Array]:
    """Also return each sampled frame's position among them. New names are added to `names_used`."""
    names, members = _named(sample, earlier, names_used), defaultdict(list)
    for name, frame in zip(names, sample, strict=True):
        members[name].append(frame)
    oldest_first = sorted(members, key=names_used.index)
    return [_scene(name, members[name]) for name in oldest_first], np.array(list(map(oldest_first.index, names)))


def _named(sample: Sequence[SampledFrame], earlier: Scenes | None, names_used: list[str]) -> list[str]:
    """Each sampled frame's scene. Cameras are grouped apart, and scenes that already have names are never joined."""
    names = [""] * len(sample)
    for camera in (cameras := dict.fromkeys(own.source.camera for own in sample)):
        rows = [at for at, own in enumerate(sample) if own.source.camera == camera]
        summaries, weights = np.array([sample[at].summary for at in rows]), np.array([sample[at].weight for at in rows])
        places = np.unique([place_of(sample[at].source) for at in rows], return_inverse=True)[1]
        groups = group_frames(summaries, places, weights)
        then = (earlier and earlier.scene_of(sample[at].source.digest, sample[at].index) for at in rows)
        old = np.array([scene.name if scene and scene.camera == camera else "" for scene in then])
        heirs = {
            name: np.bincount(groups[old == name], weights[old == name]).argmax() for name in set(old.tolist()) - {""}
        }
        for group in range(groups.max() + 1):
            members = np.flatnonzero(groups == group)
            if len(keep := members[[heirs.get(name) == group for name in old[members].tolist()]]):
                given = old[keep[distances(summaries[members], summaries[keep]).argmin(axis=1)]].tolist()
            else:
                names_used.append(scene_name(camera, [*names_used, *cameras.keys() - {camera}]))
                given = names_used[-1:] * len(members)
            for member, name in zip(members.tolist(), given, strict=True):
                names[rows[member]] = name
    return names


def place_of(source: Source) -> str:
    """Photos that are given as separate folders have only their own names, so the whole path counts."""
    return source.digest if source.is_video else str(PurePosixPath(source.url or source.path).parent)


def _scene(name: str, members: Sequence[SampledFrame]) -> Scene:
    centre = np.average([own.summary for own in members], axis=0, weights=[own.weight for own in members])
    own = min(members, key=lambda own: (not own.has_boxes, float(np.linalg.norm(own.summary - centre))))
    time_s = own.time_s if own.source.is_video else None
    shown = NamedFrame(source=own.source.name, digest=own.source.digest, index=own.index, time_s=time_s)
    return Scene(name=name, camera=own.source.camera, frames=0, shown=shown)
