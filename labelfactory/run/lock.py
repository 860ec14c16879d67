"""The lock that `expand` and `detect` hold on a run folder."""

from contextlib import ExitStack
from typing import Self

from labelfactory.core.errors import BusyError
from labelfactory.core.progress import Progress
from labelfactory.run.folder import Run

_FOR_EVER = -1


class RunLock:
    """A whole job keeps the folder to itself. The tasks of an array queue for it, and the first prepares it for all."""

    def __init__(self, run: Run, is_task: bool, progress: Progress) -> None:
        self.run, self.is_task, self._progress = run, is_task, progress
        # The run that it was made for, which `run` is until the lock is extended.
        self.first = run
        self._writing, self._as_task = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        try:
            self._writing.enter_context(self.run.writing(beside_tasks=self.is_task))
        except BusyError:
            if not self.is_task:
                raise
            self._progress.say(f"Waiting for another task to prepare {self.run.folder}.")
            self._writing.enter_context(self.run.writing(_FOR_EVER, beside_tasks=True))
        return self

    def __exit__(self, *_: object) -> None:
        with self._writing, self._as_task:
            pass

    def extend_to(self, run: Run) -> None:
        """Lock another run as well."""
        self._writing.enter_context(run.writing(beside_tasks=self.is_task))
        self.run = run

    def admit_other_tasks(self) -> None:
        """A task gives up the lock once the run is prepared, and holds a lock of its own."""
        if self.is_task:
            self._as_task.enter_context(self.run.tasks.joined())
            self._writing.close()
