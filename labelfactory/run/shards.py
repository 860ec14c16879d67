"""Dividing a job into shards. They depend on the job alone, so every engine and every rerun makes the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labelfactory.core.files import fingerprint
from labelfactory.run.footage import Selection, count_frames
from labelfactory.run.job import Job, Source

SHARD_FRAMES = 32
# A shard starts with a keyframe, so where boxes are carried it is made longer. A kill loses one shard.
_CARRIED_S, _MAX_CARRIED_FRAMES = 16, 256
# In a hand-over, each shard's spot checks cost more than its other frames. So shards grow once there are this many.
_CHECKED_SHARDS = 200


@dataclass(frozen=True)
class Shard:
    """Consecutive sampled frames of one video, or a batch of photos."""

    parts: Selection

    def __len__(self) -> int:
        return count_frames(self.parts)

    def __iter__(self) -> Iterator[tuple[Source, int]]:
        return ((source, index) for source, indices in self.parts for index in indices.tolist())

    @property
    def name(self) -> str:
        keys = [(source.content_key, index) for source, index in self]
        return f"{keys[0][0]}-{keys[0][1]:08d}-{fingerprint(keys)[:8]}"

    @property
    def is_video(self) -> bool:
        return self.parts[0][0].is_video


@dataclass(frozen=True)
class Share:
    """One of `count` tasks that divide a job's shards. Task 0 and task `count` are the same."""

    number: int
    count: int

    def of(self, shards: list[Shard]) -> list[Shard]:
        return shards[self.number % self.count :: self.count]


def shards_of(job: Job, selection: Selection) -> list[Shard]:
    """Copies of a file are processed once."""
    distinct: dict[str, tuple[Source, np.ndarray]] = {}
    for source, indices in selection:
        first, earlier = distinct.get(source.content_key, (source, indices))
        distinct[source.content_key] = first, np.union1d(earlier, indices)
    photos, length = [part for part in distinct.values() if not part[0].is_video], _video_frames(job)
    if job.recipe.hands_over:
        length = max(length, min(count_frames(selection) // _CHECKED_SHARDS, _MAX_CARRIED_FRAMES))
    return [Shard(photos[at : at + SHARD_FRAMES]) for at in range(0, len(photos), SHARD_FRAMES)] + [
        Shard([(source, indices[at : at + length])])
        for source, indices in distinct.values()
        if source.is_video
        for at in range(0, len(indices), length)
    ]


def _video_frames(job: Job) -> int:
    if not job.carry or job.sampling.sample:
        return SHARD_FRAMES
    rate = job.sampling.fps
    return _MAX_CARRIED_FRAMES if rate is None else min(max(int(rate * _CARRIED_S), SHARD_FRAMES), _MAX_CARRIED_FRAMES)
