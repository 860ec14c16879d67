"""Files that are made again and again, unless a person has edited them.

Each ends with a comment that holds the fingerprint of the rest, so it needs no record beside it.
"""

from itertools import count
from pathlib import Path

from labelfactory.core.files import fingerprint, write_atomically


def _signed(path: Path, text: str) -> bytes:
    note = f"labelfactory {fingerprint(text)}: once edited, this file is never overwritten."
    return (text + (f"# {note}\n" if path.suffix == ".yaml" else f"<!-- {note} -->\n")).encode(errors="replace")


def is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    content = path.read_bytes().replace(b"\r\n", b"\n")
    return content != _signed(path, content[: content.rfind(b"\n", 0, -1) + 1].decode(errors="replace"))


def write_unless_edited(path: Path, text: str) -> Path:
    """Return where it was written: `path`, or beside it if a person has edited that."""
    beside = (path.with_stem(f"{path.stem}.new{number or ''}") for number in count())
    free = next(own for own in beside if not is_edited(own)) if is_edited(path) else path
    lines = text.encode(errors="replace").decode().replace("\r\n", "\n").rstrip("\n")
    write_atomically(free, _signed(path, lines + "\n"))
    return free
