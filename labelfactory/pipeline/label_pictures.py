"""The pictures of a label file, which no run has taken in."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import video_and_index
from labelfactory.media.sources import MEDIA_SUFFIXES, MediaFile
from labelfactory.quality.scoring import shown_picture
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.job import Source

_MAX_FOLDERS = 50


class LabelPictures:
    def __init__(self, labels: Path, media_root: Path | None, footage: Footage, scratch: Path) -> None:
        self._labels, self._media_root, self.footage, self._scratch = labels, media_root, footage, scratch
        self._sources: dict[MediaFile, Source] = {}

    def sources_of(self, files: Sequence[MediaFile]) -> list[Source]:
        new = [file for file in dict.fromkeys(files) if file not in self._sources]
        self._sources |= zip(new, take_in(new, {}, self._scratch, [], SILENT), strict=True)
        return [self._sources[file] for file in files]

    def __call__(self, image: LabeledImage) -> Image.Image | None:
        """A picture that only illustrates is not worth a search: it is where the format says, or a folder below."""
        frames = [(image.file_name, image.frame_index), *filter(None, [video_and_index(image.file_name)])]
        places = [(folder / name, index) for name, index in frames for folder in self._folders]
        stated = [(place, image.frame_index) for place in image.places]
        with suppress(InputError, OSError, ValueError):
            for path, index in [*places, *stated] if self._media_root else [*stated, *places]:
                if path.suffix.lower() in MEDIA_SUFFIXES and path.is_file():
                    (source,) = self.sources_of([MediaFile(path.name, path.absolute())])
                    frames_there = len(self.footage.timeline(source)) if source.is_video and source.readable else 0
                    if source.is_video and not 0 <= (-1 if index is None else index) < frames_there:
                        return None
                    return shown_picture(self.footage, source, (index or 0) * source.is_video)
        return None

    @cached_property
    def _folders(self) -> list[Path]:
        root = self._media_root or (self._labels if self._labels.is_dir() else self._labels.parent)
        below = []
        with suppress(OSError):
            below = sorted(root.glob("[!.]*/"), key=lambda own: (own.name not in ("media", "images"), own))
        return [root, *below[:_MAX_FOLDERS]]


@contextmanager
def pictures_of(labels: Path, media_root: Path | None) -> Iterator[LabelPictures]:
    with tempfile.TemporaryDirectory() as scratch, Footage(Path(scratch)) as footage:
        yield LabelPictures(labels, media_root, footage, Path(scratch))
