"""The candidates that were extracted under one plan, in a file for each shard."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.embeddings import overall
from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.run.footage import Selection
from labelfactory.run.frames import (
    Frame,
    FrameFile,
    Shortcut,
    is_sound,
    lacks_looks,
    list_frames,
    load_frames,
    save_frames,
)
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard

# Where a frame is stored.
_PLACE = np.dtype([("index", np.int64), ("file", np.int32), ("row", np.int32), ("shortcut", np.uint8)])


class Evidence:
    """Knows its frames one by one, so any sampling reuses whatever frames any other has processed.

    Frames that took a shortcut beyond `allowed` count as missing.
    """

    def __init__(self, folder: Path, allowed: Shortcut = Shortcut.NONE) -> None:
        self.folder, self._allowed = folder / "shards", allowed
        self._paths: list[Path] = []
        self._places: dict[str, Array] = {}
        self._file = lru_cache(maxsize=4)(FrameFile)

    def refresh(self) -> None:
        """Take in the files that have been written since the last call."""
        found, present = defaultdict(list), set(self.folder.glob("*.safetensors"))
        if not present.issuperset(self._paths):
            self._paths, self._places = [], {}
        for path in sorted(present.difference(self._paths)):
            with suppress(DamagedFileError):  # Its frames count as missing, and are processed again.
                rows = defaultdict(list)
                for row, (key, index, shortcut) in enumerate(list_frames(path)):
                    if not shortcut & ~int(self._allowed):
                        rows[key].append((index, len(self._paths), row, shortcut))
                self._paths.append(path)
                for key, own in rows.items():
                    found[key].append(np.array(own, _PLACE))
        for key, parts in found.items():
            places = np.concatenate([self._places.get(key, parts[0][:0]), *parts])
            # The greater shortcut wins, so that a later `--no-carry` does not change what this job had decided on.
            places = places[np.argsort(-places["shortcut"].astype(int), kind="stable")]
            self._places[key] = places[np.unique(places["index"], return_index=True)[1]]

    def remove_damaged(self) -> int:
        """Read every file in full, which listing them does not. Return how many were removed."""
        damaged = [path for path in self.folder.glob("*.safetensors") if not is_sound(path)]
        for path in damaged:
            path.unlink()
        self.refresh()
        return len(damaged)

    def add_looks(self, look_at: Callable[[str, int], Array | None]) -> None:
        """Complete the files that were written before frames had looks. `look_at` takes a frame's origin and index."""
        for path in filter(lacks_looks, self._paths):
            frames = load_frames(path)
            lacking = {at: own for at, own in enumerate(frames) if own.look is None and not own.problem}
            looks = {at: look for at, own in lacking.items() if (look := look_at(own.origin, own.index)) is not None}
            if looks:
                save_frames(path, [replace(own, look=looks.get(at, own.look)) for at, own in enumerate(frames)])
        self._file.cache_clear()

    def missing(self, source: Source, indices: Array) -> Array:
        return np.asarray(indices[self._places_of(source, indices)["index"] != indices])

    def by_teacher(self, selection: Selection) -> Selection:
        """The frames that the foundation models processed themselves."""
        kept = []
        for source, indices in selection:
            places = self._places_of(source, indices)
            kept.append((source, indices[(places["index"] == indices) & (places["shortcut"] <= Shortcut.REUSED)]))
        return kept

    def unfinished(self, shards: Iterable[Shard]) -> list[Shard]:
        """What is left of each shard."""
        left = ([(source, self.missing(source, indices)) for source, indices in shard.parts] for shard in shards)
        return [shard for parts in left if len(shard := Shard([part for part in parts if len(part[1])]))]

    def write(self, shard: Shard, frames: Sequence[Frame]) -> None:
        save_frames(self.folder / f"{shard.name}-{int(self._allowed)}.safetensors", frames)

    def read(self, source: Source, indices: Array) -> Iterator[Frame]:
        """Of a source that is known to be unfinished, a frame that was never processed counts as unreadable."""
        places = self._places_of(source, indices)
        if not source.unfinished and (places["index"] != indices).any():
            raise InputError(f"{source.name} has frames that were never processed. Run `labelfactory expand` again.")
        for index, place in zip(indices, places, strict=True):
            if place["index"] == index:
                yield self._file(self._paths[place["file"]]).frame(int(place["row"]))
            else:
                yield Frame.unreadable(source.content_key, int(index), None, source.problem)

    def read_some(self, frames: Iterable[tuple[Source, int]]) -> Iterator[tuple[Source, Frame]]:
        """Read scattered frames, in the order that they are stored. Any that are missing are passed over."""
        by_source = defaultdict(list)
        for source, index in frames:
            by_source[source].append(index)
        for source, wanted in by_source.items():
            held = np.setdiff1d(wanted, self.missing(source, np.array(wanted)))
            yield from ((source, frame) for frame in self.read(source, held))

    def _places_of(self, source: Source, indices: Array) -> Array:
        """A frame that is missing gets a place with another index."""
        if (places := self._places.get(source.content_key)) is None:
            return np.full(len(indices), np.array((-1, 0, 0, 0), _PLACE))
        return np.asarray(places[np.searchsorted(places["index"], indices).clip(max=len(places) - 1)])


def appearances(
    stores: Sequence[Evidence], frames: Collection[tuple[Source, int]]
) -> Iterator[tuple[Source, int, Array]]:
    """For each frame that every store holds, a unit vector for each of its decided rows.

    Two sources' embeddings cannot be compared, so each has columns of its own.
    """
    from scipy.linalg import block_diag  # It is slow to import, and `status` needs none.

    for own in zip(*(store.read_some(_held_by_all(stores, frames)) for store in stores), strict=True):
        source, frame = own[0]
        if not any(frame.problem for _, frame in own):
            yield source, frame.index, block_diag(*(overall(frame.boxes["embedding"]) for _, frame in own))


def _held_by_all(stores: Sequence[Evidence], frames: Iterable[tuple[Source, int]]) -> list[tuple[Source, int]]:
    return [pair for pair in frames if not any(len(store.missing(pair[0], np.array(pair[1:]))) for store in stores)]
