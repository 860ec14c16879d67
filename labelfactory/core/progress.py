"""How a job tells its caller what it is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Progress:
    """Says nothing. The command line subclasses it to draw bars."""

    def say(self, message: str) -> None:
        """Report one line."""

    def damaged(self, problem: str) -> None:
        """Report a source that the job goes on without, in whole or in part. `problem` names it."""
        self.say(f"Not read in full: {problem}")

    @contextmanager
    def stage(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        """Report a counted stage. Call the yielded function with each number of units done."""
        yield lambda _: None


SILENT = Progress()
