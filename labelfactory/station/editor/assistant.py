"""What goes on while a person marks: reading the videos, proposing a cycle, and filling in the others."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Self

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Advance, Progress
from labelfactory.core.steps import Step
from labelfactory.station.editor.table import EditedTable
from labelfactory.station.filling import fill_in
from labelfactory.station.repeats import cycles_in
from labelfactory.station.signals import Signal, read_signals


class _ClosedError(Exception):
    """The editor was closed while the videos were being read."""


class Assistant(Progress):
    """It is its own `Progress`, which the page shows."""

    def __init__(self, table: EditedTable, device: str, terminal: Progress) -> None:
        self._table, self._device, self._terminal = table, device, terminal
        self._thread, self._asked, self._is_closed = Thread(target=self._work, daemon=True), Event(), False
        self.doing, self.problem = "Reading the videos", ""
        self.typical: Step | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._asked.set()
        self._thread.join()

    def fill_soon(self) -> None:
        if self._table.cycle and self._thread.is_alive():
            self.doing = self.doing or "Filling in"
            self._asked.set()

    @contextmanager
    def stage(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            if self._is_closed:
                raise _ClosedError
            done += count
            self.doing = f"Reading the videos: {done / max(total, 1):.0%}"

        yield advance

    def _work(self) -> None:
        try:
            with suppress(_ClosedError):
                names = {path: name for name, path in self._table.videos.items()}
                signals, problems = read_signals(names, None, self._device, self)
                for problem in problems:
                    self._terminal.damaged(problem)
                if not self._table.cycle:
                    self.typical = cycles_in(signals).typical
                self._serve(signals)
        except (InputError, OSError) as error:
            self.problem = f"Nothing can be filled in: {error}"
            self._terminal.say(self.problem)
        finally:
            self.doing = ""

    def _serve(self, signals: list[Signal]) -> None:
        """The last edit is still learnt from when the editor has been closed."""
        taught, unread = None, self._table.videos.keys() - {own.name for own in signals}
        while True:
            is_last = self._is_closed
            self._asked.clear()
            with self._table.lock:
                given = self._table.cycle_rows(), self._table.marked()
            # The marked cycle may be in a video that is not open.
            if (cycle := self._table.cycle) and cycle[0] in self._table.videos and given != taught:
                self.doing, self.problem, taught = "Filling in", "", given
                try:
                    self._table.put_filled(fill_in(signals, *given) if given[0] else [], unread)
                except (InputError, OSError) as error:
                    self.problem = str(error)
            if is_last:
                return
            if not self._asked.is_set() and not self._is_closed:
                self.doing = ""
                self._asked.wait()
