"""Shards one after another, in this process."""

from collections.abc import Callable, Iterator, Sequence

from labelfactory.core.progress import Progress
from labelfactory.run.evidence import Evidence, Shard
from labelfactory.run.frames import Frame


def run_shards(
    look: Callable[[Shard], Iterator[Frame]], shards: Sequence[Shard], evidence: Evidence, progress: Progress
) -> None:
    with progress.stage("Looking", sum(len(shard.frames) for shard in shards), "frames") as advance:
        for shard in shards:
            frames = []
            for frame in look(shard):
                frames.append(frame)
                advance(1)
            evidence.write(shard, frames)
