"""The tasks of `--shard` that are at work on a run. Each holds a lock, which the system frees when it dies."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from labelfactory.core.errors import BusyError


class Tasks:
    """Call these as the run's writer, so that no task starts meanwhile."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def joined(self) -> Iterator[None]:
        with FileLock(self._folder / f".task-{uuid.uuid4().hex}"):
            yield

    def require_none(self) -> None:
        for path in self._folder.glob(".task-*"):
            try:
                with FileLock(path, timeout=0):
                    path.unlink(missing_ok=True)
            except Timeout:
                raise BusyError(
                    f"Tasks of --shard are still at work on {self._folder.parent}. Wait for them to end. "
                    "A task that joins them must have the same arguments."
                ) from None
