"""Finding the pictures of a set of labels, where no media was named beside them."""

from itertools import chain
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.formats.image import Labels
from labelfactory.formats.names import Disk
from labelfactory.formats.pairing import Paired, pair
from labelfactory.media.sources import MEDIA_SUFFIXES, MediaFile, is_clutter


def with_pictures(labels: Labels, media_root: Path | None, progress: Progress) -> list[Paired[MediaFile]]:
    """They are where the format says, or else under `media_root` or the labels' own folder."""
    disk = Disk()
    places = [
        next((place for place in chain(image.places, map(disk.spelt, image.places)) if place.is_file()), None)
        for image in labels.images
    ]
    paths = {place.resolve() for place in places if place and not media_root}
    if labels.path.suffix.lower() == ".zip" and not media_root:
        raise InputError(
            f"Pictures are not read from a zip. Unpack {labels.path}, or give their folder as --media-root."
        )
    root = (media_root or (labels.path if labels.path.is_dir() else labels.path.parent)).resolve()
    if media_root or not all(places):
        # Unlike a search for media, this one must also look in the folders that an export wrote.
        found = (path for path in root.rglob("*") if path.suffix.lower() in MEDIA_SUFFIXES)
        paths |= {path for path in found if not any(map(is_clutter, path.relative_to(root).parts))}
    if not paths:
        raise InputError(f"The pictures of {labels.path} are not under {root}. Give their folder as --media-root.")
    files = [MediaFile(own.relative_to(root if own.is_relative_to(root) else "/").as_posix(), own) for own in paths]
    return pair(labels, sorted(files, key=lambda file: file.name), progress, with_implied=True)
