"""Pictures' names as tools write them: inside an address, or in another letter case than the disk has."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

from labelfactory.media.sources import MEDIA_SUFFIXES

_ADDRESS = re.compile(r"[a-z][a-z\d+.-]+://|/[^?]*\?[\w-]+=|/data/upload/", re.IGNORECASE)
# In the address of a bucket's object, nothing is encoded.
_IN_A_BUCKET = re.compile(r"(?:s3|gs|azure-blob)://(.*)", re.IGNORECASE | re.DOTALL)
_MAX_NESTING = 3


def is_address(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def name_in(address: str, nesting: int = 0) -> str:
    """The file that an address stands for, from its path or its query, or else its path. Nothing is fetched."""
    if in_a_bucket := _IN_A_BUCKET.fullmatch(address):
        return in_a_bucket[1] if _is_media(address) else in_a_bucket[1].partition("?")[0]
    try:
        parts = urlsplit(address)
    except ValueError:
        return address
    names = [unquote(parts.path)]
    for text in (text for _, value in parse_qsl(parts.query) for text in _readings(value)):
        names.append(name_in(text, nesting + 1) if is_address(text) and nesting < _MAX_NESTING else text)
    name = next(filter(_is_media, names), names[0])
    name = name.replace("\\", "/").lstrip("/")
    # The folders of an upload are the server's own.
    return PurePosixPath(name).name if "/upload/" in f"/{name}" else name


def _is_media(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in MEDIA_SUFFIXES


def _readings(value: str) -> Iterator[str]:
    yield value
    with suppress(ValueError):
        yield urlsafe_b64decode(value.replace(" ", "+") + "==").decode()


class Disk:
    """Finds paths whatever their letter case, as the Windows or macOS that they were written on did."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}

    def spelt(self, path: Path) -> Path:
        """As the disk has it. A part that is not there, in any case, stays as it is."""
        if path.exists() or path.parent == path:
            return path
        if (parent := self.spelt(path.parent)) not in self._listings:
            self._listings[parent] = {}
            with suppress(OSError):
                self._listings[parent] = {own.name.casefold(): own.name for own in sorted(parent.iterdir())}
        if (exact := parent / path.name).exists():
            return exact
        return parent / self._listings[parent].get(path.name.casefold(), path.name)
