"""Files that people may edit. A hidden receipt beside each says what labelfactory wrote there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path, file_digest, write_atomically


def require_unedited(path: Path) -> None:
    """Only a file that is still as it was written may be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if path.is_file() and path.stat().st_size:
        receipt = _receipt_of(path)
        if not receipt.is_file() or file_digest(path).encode() not in receipt.read_bytes():
            raise InputError(f"{path} exists, and may hold someone's corrections. Choose another --out, or delete it.")


@contextmanager
def with_receipt(path: Path) -> Iterator[Path]:
    """As `atomic_path`, but it refuses to replace a person's work."""
    require_unedited(path)
    with atomic_path(path) as partial:
        yield partial
        # Both are listed, since a kill may leave either.
        write_receipt(path, path, partial)


def write_receipt(path: Path, *contents: Path) -> None:
    write_atomically(_receipt_of(path), "\n".join(sorted({file_digest(own) for own in contents if own.is_file()})))


def _receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.labelfactory")
