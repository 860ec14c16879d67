"""Telling labelfactory's output from a user's own files, which are never overwritten."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from labelfactory.core.errors import InputError

# A folder holding this file was written by labelfactory, and is never searched for media.
OUTPUT_MARKER = ".labelfactory-output"


def mark_as_output(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()


def is_output(folder: Path) -> bool:
    return (folder / OUTPUT_MARKER).exists()


def kind_of(path: Path) -> object:
    """What a JSON file calls itself, if it is one of ours."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads(path.read_bytes())["kind"]
    return None


def require_folder(out: Path) -> None:
    """It need not exist yet."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Choose a folder for --out.")


def require_absent(paths: Iterable[Path], whole: str) -> None:
    """`whole` says what is about to be written, such as "a run"."""
    if taken := next((path for path in paths if path.exists()), None):
        raise InputError(f"{taken} is not part of {whole}, and would be overwritten. Choose another --out.")
