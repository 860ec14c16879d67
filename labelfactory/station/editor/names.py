"""Which of a table's recordings each open video is. Cameras give the same names to each day's files."""

import hashlib
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from labelfactory.core.errors import InputError
from labelfactory.core.files import short_digest
from labelfactory.core.steps import Step
from labelfactory.media.catalogue import Catalogue, recording_name
from labelfactory.segmentation.filled import KnownVideo
from labelfactory.segmentation.segmenting import named_recordings

# A whole shift's files are told apart before the editor opens, so little of each is read.
_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Names:
    # The open videos.
    videos: dict[str, Path]
    # Where a recording's rows get another name.
    renamed: dict[str, str]
    # Of the videos that are not open, where that is known.
    others: dict[str, Path]


class OpenVideos:
    def __init__(self, table: Path, media: Path) -> None:
        self._table, self._media, self._home = table, media, _normal(table).parent
        self._files = {_normal(path): name for path, name in named_recordings([media], "videos").items()}
        self._digests = {path: _digest_of(path) for path in self._files}

    def known(self, path: Path, rows: list[str]) -> KnownVideo:
        return KnownVideo(path=os.path.relpath(path, self._home), digest=self._digests[path], rows=rows)

    def named(self, recordings: Mapping[str, Sequence[Step]], known: Mapping[str, KnownVideo]) -> Names:
        """A video is named as in the table. One that is new and has a namesake there gets its folder, as that does."""
        rows = {name: own[0] for name, own in recordings.items()}
        paths = {name: self._known_as(name, known[name]) for name in rows if name in known}
        paths |= self._by_name({name: own for name, own in rows.items() if name not in known})
        names = {path: rows[name].video for name, path in reversed(paths.items())}
        for path, name in [own for own in self._files.items() if own[0] not in names]:
            namesakes = [own for own in rows if _stem(own) == _stem(name)]
            alike, names[path] = [path, *(paths[own] for own in namesakes if own in paths)], name
            # A namesake that is known only by its name is in some other folder.
            root = os.path.commonpath(
                [own.parent for own in alike] + [path.parent.parent] * (len(alike) <= len(namesakes))
            )
            for own in alike if namesakes else ():
                names[own] = max(names[own], _spelt(own.relative_to(root)), key=lambda name: name.count("/"))
        return Names(
            videos={names[path]: path for path in self._files},
            renamed={name: names[path] for name, path in paths.items()},
            others={names[path]: path for path in paths.values() if path not in self._files},
        )

    def _known_as(self, name: str, known: KnownVideo) -> Path:
        """The open video with its content, which may have been moved, or else where it last was."""
        was = _normal(self._home / known.path)
        if same := [path for path in self._files if path.stem == was.stem and self._digests[path] == known.digest]:
            return was if was in same else same[0]
        for path in (path for path in self._files if path.with_suffix("") == was.with_suffix("")):
            raise InputError(
                f"{path} is not the video whose steps {self._table} lists as '{name}', or it has changed since. "
                "If it is another, move it to a folder of its own. If it is the same, open a copy of the table."
            )
        return was

    def _by_name(self, rows: Mapping[str, Step]) -> dict[str, Path]:
        """A folder must hold each of them."""
        if self._media.is_dir():
            catalogue = Catalogue(_normal(self._media), self._files, "videos")
            return {name: catalogue.file_of(step, self._table) for name, step in rows.items()}
        (path,) = self._files
        fitting = [name for name in rows if recording_name(_spelt(path)).casefold().endswith(f"/{name.casefold()}")]
        return {max(fitting, key=lambda name: (len(name), name.endswith(path.stem))): path} if fitting else {}


def _normal(path: Path) -> Path:
    """Links are not followed, since a link's own name is the one in the table."""
    return Path(os.path.normpath(path.absolute()))


def _spelt(path: Path) -> str:
    return unicodedata.normalize("NFC", path.as_posix())


def _stem(name: str) -> str:
    return PurePosixPath(recording_name(name)).name.casefold()


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return short_digest(hashlib.sha256(b"%d %b" % (path.stat().st_size, file.read(_READ_BYTES))).hexdigest())
