"""Media files become a run's sources."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from stat import S_ISREG

from labelfactory.core.errors import UnreadableError, is_disk_full
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Camera
from labelfactory.core.remote import Location
from labelfactory.media.cameras import camera_of
from labelfactory.media.photos import photo_size
from labelfactory.media.sources import MediaFile
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source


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
        return source.model_copy(update={"problem": footage.timeline(source).damage}) if file.is_video else source
    except OSError as error:
        if is_disk_full(error):
            raise
        raise UnreadableError(f"it cannot be opened ({error.strerror})") from None
