"""What looking found under one plan, a file a shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, DamagedFileError
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.run.footage import Selection
from labelfactory.run.frames import Frame, list_frames, load_frames, save_frames
from labelfactory.run.job import Source

# At most this many frames are lost to a kill.
SHARD_FRAMES = 32


@dataclass(frozen=True)
class Shard:
    """Consecutive sampled frames of one video, or a batch of photos."""

    frames: tuple[tuple[Source, int], ...]

    @property
    def file_name(self) -> str:
        keys = [(source.look_key, index) for source, index in self.frames]
        return f"{keys[0][0]}-{keys[0][1]:08d}-{fingerprint(keys)[:8]}.safetensors"


class Evidence:
    """Knows its frames one by one, so any sampling reuses whatever frames any other has looked at."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "shards"
        self._held: dict[str, list[tuple[Path, Array]]] = defaultdict(list)
        self._load = lru_cache(maxsize=8)(_frames_by_key)
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                listed = list_frames(path)
            except DamagedFileError:
                continue  # Its frames count as missing, and are looked at again.
            indices = defaultdict(list)
            for key, index in listed:
                indices[key].append(index)
            for key, held in indices.items():
                self._held[key].append((path, np.array(held)))

    def missing(self, source: Source, indices: Array) -> Array:
        held = [held for _, held in self._held.get(source.look_key, [])]
        return np.setdiff1d(indices, np.concatenate(held)) if held else indices

    def unfinished_shards(self, selection: Selection) -> list[Shard]:
        photos: list[tuple[Source, int]] = []
        runs = [photos]
        planned: dict[str, Array] = {}
        for source, indices in selection:
            by_copies = planned.get(source.look_key, indices[:0])
            wanted = np.setdiff1d(self.missing(source, indices), by_copies)
            planned[source.look_key] = np.union1d(by_copies, wanted)
            frames = [(source, index) for index in wanted.tolist()]
            if source.is_video:
                runs.append(frames)
            else:
                photos += frames
        return [Shard(tuple(run[at : at + SHARD_FRAMES])) for run in runs for at in range(0, len(run), SHARD_FRAMES)]

    def write(self, shard: Shard, frames: Sequence[Frame]) -> None:
        save_frames(self.folder / shard.file_name, frames)

    def read(self, source: Source, indices: Array) -> Iterator[Frame]:
        if len(self.missing(source, indices)):
            raise InputError(f"{source.name} has frames that were never looked at. Run `labelfactory expand` again.")
        shards = self._held[source.look_key]
        held = np.concatenate([held for _, held in shards])
        holder = np.repeat(np.arange(len(shards)), [len(held) for _, held in shards])
        order = np.argsort(held, kind="stable")
        for index, number in zip(indices.tolist(), holder[order[np.searchsorted(held[order], indices)]], strict=True):
            yield self._load(shards[number][0])[source.look_key, index]

    def read_some(self, frames: Iterable[tuple[Source, int]]) -> Iterator[tuple[Source, Frame]]:
        """Read scattered frames, in the order that they are stored. Any that are missing are passed over."""
        by_source = defaultdict(list)
        for source, index in frames:
            by_source[source].append(index)
        for source, wanted in by_source.items():
            if len(held := np.setdiff1d(wanted, self.missing(source, np.array(wanted)))):
                yield from ((source, frame) for frame in self.read(source, held))


def _frames_by_key(path: Path) -> dict[tuple[str, int], Frame]:
    return {(frame.origin, frame.index): frame for frame in load_frames(path)}
