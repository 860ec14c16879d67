"""Updating a folder of generated files without touching anything that a person put or changed there."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import file_digest
from labelfactory.core.outputs import OUTPUT_MARKER, mark_as_output
from labelfactory.core.stored import read_stored, write_stored

LEDGER_NAME = "labelfactory-files.json"
EDITED_FOLDER = "edited"
_CACHE_NAME = ".labelfactory-digests.json"


class _Stored(BaseModel):
    format: Literal[1] = 1
    owner: str
    files: dict[str, list[list[str]]]


class _Digests(BaseModel):
    """Each file's digest, with the size and modification time that it had then."""

    format: Literal[1] = 1
    files: dict[str, tuple[int, int, str]] = {}


class Ledger:
    """Changed files are staged first and then renamed into place, so a full disk leaves the old set whole."""

    def __init__(self, folder: Path, owner: str, names: Iterable[str], is_ours: bool = False) -> None:
        """`owner` says what is exported, and `names` are its files and folders.

        Unless `is_ours`, it refuses a folder that holds another owner's export, or other files with those names.
        """
        self._owner, self._folder, self._file = owner, folder, folder / LEDGER_NAME
        self.staging = folder.absolute() / ".labelfactory-staging"
        self._wanted: dict[str, list[str]] = {}
        self._staged: list[str] = []
        self._digests = _Digests()
        with suppress(DamagedFileError, FileNotFoundError):
            self._digests = read_stored(folder / _CACHE_NAME, _Digests)
        tops, stored = {Path(name).parts[0] for name in names}, None
        with suppress(DamagedFileError, FileNotFoundError):
            stored = read_stored(self._file, _Stored)
        # For each file, the versions that may be in place, as [what it was made from, digest].
        self._known = {name: own for name, own in stored.files.items() if _stays_inside(name)} if stored else {}
        if stored is None and (is_ours or self._file.exists()):
            # Our files cannot be told from a person's, so any that would change is set aside.
            self._known = {name: [] for top in tops for name in self._files_at(top)}
        elif stored and stored.owner != owner and not is_ours:
            raise InputError(f"{folder} holds an export of another run or format. Choose another --out.")
        elif not is_ours:
            for top in sorted(tops - {Path(name).parts[0] for name in self._known}):
                # An earlier export made its folders even if it had no image to put in them.
                if not (stored and (folder / top).is_dir()) and any(self._files_at(top)):
                    raise InputError(f"{folder / top} exists and is not from an earlier export. Choose another --out.")

    def _files_at(self, top: str) -> Iterator[str]:
        paths = chain([self._folder / top], (self._folder / top).rglob("*"))
        return (
            path.relative_to(self._folder).as_posix() for path in paths if path.is_file() and path.name != OUTPUT_MARKER
        )

    def put(self, name: str, made_from: str, content: bytes) -> None:
        if not self.keeps(name, made_from):
            self.takes(name, made_from, stage(self.staging / name, [content]))

    def put_pieces(self, name: str, pieces: Iterable[bytes]) -> None:
        """For a file too large to hold in memory."""
        if not self.keeps(name, digest := stage(self.staging / name, pieces)):
            self.takes(name, digest, digest)

    def keeps(self, name: str, made_from: str) -> bool:
        """Keep the file in place, if it is intact and was made from the same things."""
        if (version := self._version_in_place(name, trust_cache=True)) is None or version[0] != made_from:
            return False
        self._wanted[name] = version
        return True

    def takes(self, name: str, made_from: str, digest: str) -> None:
        """Take a new file, which has been staged."""
        self._wanted[name] = [made_from, digest]
        self._staged.append(name)

    def retire(self, name: str, former_name: str) -> None:
        """A file of ours was renamed. It goes like any stale one, and so is set aside if a person has edited it."""
        if (self._folder / name).exists():
            self._known.setdefault(name, self._known.get(former_name, []))

    def commit(self) -> list[str]:
        """Put staged files in place and remove stale ones. Return the edited files, which are set aside instead."""
        stale = [name for name in self._known if name not in self._wanted]
        # Both versions count as ours until the last rename, in case of a kill.
        self._known |= {name: [*self._known.get(name, []), new] for name, new in self._wanted.items()}
        edited = [n for n in [*self._staged, *stale] if (self._folder / n).exists() and not self._version_in_place(n)]
        self._save(self._known)
        for name in edited:
            self._set_aside(name)
        for name in stale:
            (self._folder / name).unlink(missing_ok=True)
        for top in {Path(name).parts[0] for name in self._wanted if name.endswith(".jpg")}:
            mark_as_output(self._folder / top)
        for name in self._staged:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._digests.files[name] = (*_stamp(self.staging / name), self._wanted[name][1])
            (self.staging / name).replace(self._folder / name)
        self._save({name: [version] for name, version in self._wanted.items()})
        write_stored(
            self._folder / _CACHE_NAME, _Digests(files={name: self._digests.files[name] for name in self._wanted})
        )
        return edited

    def discard_staged(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _version_in_place(self, name: str, trust_cache: bool = False) -> list[str] | None:
        """A file may be kept on the word of its size and time. One that is to be replaced or removed is always read."""
        with suppress(FileNotFoundError):
            stamp, cached = _stamp(self._folder / name), self._digests.files.get(name)
            digest = cached[2] if trust_cache and cached and cached[:2] == stamp else file_digest(self._folder / name)
            self._digests.files[name] = (*stamp, digest)
            return next((version for version in reversed(self._known.get(name, [])) if version[1] == digest), None)
        return None

    def _set_aside(self, name: str) -> None:
        aside = self._folder / EDITED_FOLDER
        mark_as_output(aside)
        free = next(path for number in count(1) if not (path := aside / str(number) / name).exists())
        free.parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).replace(free)

    def _save(self, files: dict[str, list[list[str]]]) -> None:
        write_stored(self._file, _Stored(owner=self._owner, files=dict(sorted(files.items()))))


def stage(path: Path, pieces: Iterable[bytes]) -> str:
    """Write a file under a ledger's `staging`, and return its digest."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(pieces)
    return file_digest(path)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
