"""Files behind an fsspec URL, with as much of a path's behaviour as reading media needs."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from stat import S_IFREG
from typing import Any, BinaryIO, Literal, NamedTuple
from urllib.parse import urlsplit

from labelfactory.core.errors import InputError
from labelfactory.core.extras import how_to_add

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
# Stores read ahead by up to 50 MB, which a seek or a sampled fingerprint would throw away.
_BLOCK_BYTES = 2 << 20


class _Stat(NamedTuple):
    st_size: int
    # Not a time: a number that changes when the content does, such as S3's ETag.
    st_mtime_ns: int
    st_mode: int = S_IFREG


@dataclass(frozen=True)
class RemoteFile:
    url: str

    def __str__(self) -> str:
        return self.url

    def as_posix(self) -> str:
        return self.url

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.url).parts

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.url).suffix

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        with self._store() as (store, path):
            return io.BufferedReader(_Reader(self, store.open(path, mode, block_size=_BLOCK_BYTES)))

    def stat(self) -> _Stat:
        with self._store() as (store, path):
            return _Stat(store.size(path) or 0, store.checksum(path) % 2**63)

    def files(self) -> dict["RemoteFile", tuple[str, ...]]:
        """Each file at or under this URL, with the parts of its name from there."""
        with self._store() as (store, root):
            if store.isfile(root):
                return {self: self.parts[-1:]}
            names = [path[len(root) :].lstrip("/") for path in store.find(root)]
        return {RemoteFile(f"{self.url.rstrip('/')}/{name}"): PurePosixPath(name).parts for name in names if name}

    @contextmanager
    def _store(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        with _as_disk_errors(self.url):
            yield fsspec.url_to_fs(self.url)


class _Reader(io.RawIOBase):
    """Turns a store's errors into the kind that a disk gives."""

    def __init__(self, remote: RemoteFile, file: BinaryIO) -> None:
        self.name, self._file = remote.url, file

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except ValueError:
            raise OSError(errno.EINVAL, "a seek before the start") from None

    def readinto(self, buffer: Any) -> int:
        with _as_disk_errors(self.name):
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def _as_disk_errors(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = how_to_add("s3") if "s3fs" in str(error) else error
        raise InputError(f"{url} needs a package that is not installed. {remedy}") from None
    except Exception as error:  # Each store lets its own client's errors through.
        raise OSError(errno.EIO, str(error) or type(error).__name__, url) from None


Location = Path | RemoteFile


def location_of(given: RemoteFile | str | os.PathLike[str]) -> Location:
    if not isinstance(given, str):
        return given if isinstance(given, RemoteFile) else Path(given)
    if not _URL.match(given):
        return Path(given)
    if given.lower().startswith("rtsp"):
        raise InputError("Only `labelfactory detect` takes an RTSP address, and only by itself.")
    parts = urlsplit(given)
    if parts.password is not None or (parts.scheme.startswith("http") and parts.query):
        raise InputError(
            "A URL in MEDIA holds a password or a query, which the run would store. "
            "Give credentials in fsspec's own settings instead."
        )
    path = given.split("://", 1)[1]
    return Path(path) if parts.scheme == "file" else RemoteFile(f"{parts.scheme}://{re.sub('/+', '/', path)}")


def require_local(folder: Path) -> None:
    """`Path` makes a relative folder of a URL."""
    if folder.parts and _URL.fullmatch(f"{folder.parts[0]}//"):
        raise InputError(
            f"--out cannot be a URL such as {folder.parts[0]}//. Give a folder, on shared storage if need be."
        )
