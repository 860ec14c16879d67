"""A run's sources: taking them in, choosing their sampled frames, and reading their pixels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from stat import S_ISREG
from typing import Self

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, load_arrays, save_arrays, spread
from labelfactory.core.errors import DamagedFileError, MissingSourceError, UnreadableError, is_disk_full
from labelfactory.core.files import file_digest
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Camera
from labelfactory.core.remote import Location
from labelfactory.media.cameras import camera_of
from labelfactory.media.photos import photo_size, read_photo, unread_pages
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MediaFile, find_media
from labelfactory.media.timeline import Timeline, read_timeline
from labelfactory.media.video import RawFrame, VideoReader
from labelfactory.run.job import Source

Selection = list[tuple[Source, Array]]


class Footage:
    """Finds each source by its content, wherever it now lies. It keeps one video open, so close it after use."""

    def __init__(self, run_folder: Path, media_root: Path | None = None) -> None:
        self._run_folder, self._media_root = run_folder, media_root
        self._under_root: dict[int, list[Location]] | None = None
        self._by_digest: dict[str, Location] = {}
        self._timeline: tuple[str, Timeline] | None = None
        self._reader: tuple[str, VideoReader] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Path, Path | None]]:
        """A worker on another machine opens its own files."""
        return type(self), (self._run_folder.absolute(), self._media_root and self._media_root.absolute())

    def close(self) -> None:
        if self._reader:
            self._reader[1].close()
        self._reader = None

    def timeline(self, source: Source) -> Timeline:
        if self._timeline is None or self._timeline[0] != source.digest:
            self._timeline = source.digest, self._stored_timeline(source)
        return self._timeline[1]

    def select(
        self,
        sources: Sequence[Source],
        sampling: Sampling,
        also: Mapping[str, Sequence[int]] | None = None,
        rates: Mapping[str, Fraction | None] | None = None,
    ) -> Selection:
        """Return each readable source with its sampled frame indices, and those in `also` under its digest.

        `rates` replace the sampling's for some videos, by digest. A photo's only index is 0.
        """
        own = {digest: sampling.model_copy(update={"fps": rate}) for digest, rate in (rates or {}).items()}
        selection = [
            (
                source,
                own.get(source.digest, sampling).indices(self.timeline(source))
                if source.is_video
                else np.zeros(1, np.int64),
            )
            for source in sources
            if source.readable
        ]
        sampled = dict(thinned(selection, sampling.sample) if sampling.sample else selection)
        for source, _ in selection:
            if also and source.digest in also:
                sampled[source] = np.union1d(sampled.get(source, np.zeros(0, np.int64)), also[source.digest])
        return [(source, sampled[source]) for source, _ in selection if len(sampled.get(source, ()))]

    def picture(self, source: Source, index: int) -> Image.Image:
        """Return the upright frame, or raise `UnreadableError`."""
        if source.is_video:
            return self.raw_frame(source, index).picture()
        with self._expecting_failure(source):
            return read_photo(self.locate(source))

    def raw_frame(self, source: Source, index: int) -> RawFrame:
        """Decode a video's frame without converting it, or raise `UnreadableError`."""
        with self._expecting_failure(source):
            if self._reader is None or self._reader[0] != source.digest:
                self.close()
                self._reader = source.digest, VideoReader(self.locate(source), self.timeline(source))
            raw_frame = self._reader[1].raw_frame(index)
        if raw_frame is None:
            raise UnreadableError("some of its frames cannot be decoded")
        return raw_frame

    @contextmanager
    def _expecting_failure(self, source: Source) -> Iterator[None]:
        """A source that is already reported as out of reach must not end the job."""
        try:
            yield
        except (MissingSourceError, OSError):
            self.close()
            if source.unfinished:
                raise UnreadableError(source.problem) from None
            raise

    def locate(self, source: Source) -> Location:
        for path in self._places(source):
            with suppress(OSError):
                found = path.stat()
                untouched = path == source.location and found.st_mtime_ns == source.modified_ns
                if found.st_size == source.size and (
                    untouched or file_digest(path, sampled=source.is_video) == source.digest
                ):
                    return path
        where = f"under {self._media_root}" if self._media_root else f"at {source.location}"
        raise MissingSourceError(
            f"{source.name} is not {where}, or has changed. Give the folder that holds it as --media-root."
        )

    def is_there(self, source: Source) -> bool:
        with suppress(MissingSourceError):
            return bool(self.locate(source))
        return False

    def _places(self, source: Source) -> Iterator[Location]:
        yield source.location
        if not source.url:
            yield Path(os.path.normpath(self._run_folder.resolve() / source.path_from_run))
        if self._media_root is None:
            return
        yield self._media_root / source.name
        if self._under_root is None:
            self._under_root = {}
            for file in find_media([self._media_root]):
                with suppress(OSError):
                    self._under_root.setdefault(file.path.stat().st_size, []).append(file.path)
        # Uncompressed photos all have one size, so each file is hashed once and then remembered.
        waiting = self._under_root.get(source.size, [])
        while waiting and source.digest not in self._by_digest:
            path = waiting.pop()
            with suppress(OSError):
                self._by_digest[file_digest(path, sampled=source.is_video)] = path
        if source.digest in self._by_digest:
            yield self._by_digest[source.digest]

    def _stored_timeline(self, source: Source) -> Timeline:
        path = self._run_folder / "evidence" / "timelines" / f"{source.digest}.safetensors"
        with suppress(DamagedFileError):
            header, arrays = load_arrays(path)
            details = header["seekable"], header["damage"], header.get("created_s")
            return Timeline(arrays["stamps"], Fraction(header["time_base"]), *details)
        timeline = read_timeline(self.locate(source))
        header = {"time_base": str(timeline.time_base), "seekable": timeline.seekable, "damage": timeline.damage}
        save_arrays(path, header | {"created_s": timeline.created_s}, {"stamps": timeline.stamps})
        return timeline


def selection_of(frames: Iterable[tuple[Source, int]]) -> Selection:
    by_source = defaultdict(set)
    for source, index in frames:
        by_source[source].add(index)
    return [(source, np.array(sorted(by_source[source]))) for source in sorted(by_source, key=lambda own: own.name)]


def count_frames(selection: Selection) -> int:
    return sum(len(indices) for _, indices in selection)


def thinned(selection: Selection, wanted: int) -> Selection:
    """Keep at most `wanted` frames, spread evenly over the whole selection."""
    chosen = np.array(spread(count_frames(selection), wanted), np.int64)
    thin, start = [], 0
    for source, indices in selection:
        first, last = np.searchsorted(chosen, [start, start + len(indices)])
        if last > first:
            thin.append((source, indices[chosen[first:last] - start]))
        start += len(indices)
    return thin


def take_in(
    files: Sequence[MediaFile],
    cameras: Mapping[str, Camera],
    run_folder: Path,
    earlier: Sequence[Source],
    progress: Progress,
) -> list[Source]:
    """Fingerprint and open each file. One that cannot be read becomes a source with a problem."""
    digests = {(source.location, source.size, source.modified_ns): source.digest for source in earlier}
    copies: Counter[str] = Counter()
    sources = []
    with Footage(run_folder) as footage, progress.stage("Reading media", len(files), "files") as advance:
        for file in files:
            camera = camera_of(file, cameras)
            path, url = (file.path, "") if isinstance(file.path, Path) else (run_folder, file.path.url)
            source = Source(
                name=file.name,
                path=path,
                path_from_run=Path(os.path.relpath(path.resolve(), run_folder.resolve())),
                url=url,
                is_video=file.is_video,
                digest="",
                size=0,
                modified_ns=0,
                camera=camera,
                roi=cameras[camera].roi if camera in cameras else None,
            )
            try:
                source = _opened(source, file, digests, footage)
            except UnreadableError as error:
                source = source.model_copy(update={"readable": False, "problem": str(error)})
            sources.append(source.model_copy(update={"copy_number": copies[source.digest]}))
            copies[source.digest] += 1
            advance(1)
    return sources


def _opened(
    source: Source, file: MediaFile, digests: Mapping[tuple[Location, int, int], str], footage: Footage
) -> Source:
    try:
        stat = file.path.stat()
        if not S_ISREG(stat.st_mode):
            raise UnreadableError("it is a folder that cannot be listed, or is not an ordinary file")
        if not stat.st_size:
            raise UnreadableError("the file is empty")
        if not file.is_video:
            photo_size(file.path)
        digest = digests.get((file.path, stat.st_size, stat.st_mtime_ns)) or file.digest()
        source = source.model_copy(update={"digest": digest, "size": stat.st_size, "modified_ns": stat.st_mtime_ns})
        problem = footage.timeline(source).damage if file.is_video else unread_pages(file.path)
        return source.model_copy(update={"problem": problem})
    except OSError as error:
        if is_disk_full(error):
            raise
        raise UnreadableError(f"it cannot be opened ({error.strerror})") from None
