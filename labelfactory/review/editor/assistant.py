"""The server's handle on the process that runs the editor's models. assisting.py is that process."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, Self

from labelfactory.core.background import Background
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import Recipe, Region
from labelfactory.review.editor.frames import OfferedFrame
from labelfactory.run.footage import Footage
from labelfactory.run.verdicts.resolve import FrameKey

# The quick fit sends no weaker box.
MIN_STRENGTH = 0.8
_STOPPED = "The models have stopped, so no boxes are suggested. Drag to draw, or start the command again."

Part = tuple[Region, str]
# The file of a run's fit of the dense source, and the run's class names.
StoredFit = tuple[Path, tuple[str, ...]]


@dataclass(frozen=True)
class Lesson:
    """A complete frame."""

    frame: OfferedFrame
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Attention:
    # The one on the screen, of which `region` is in sight, and those that come next.
    frames: tuple[OfferedFrame, ...]
    region: Region | None
    classes: tuple[str, ...]
    lessons: tuple[Lesson, ...]
    # Whether boxes from the class names are wanted.
    by_name: bool
    stored_fit: StoredFit | None


@dataclass(frozen=True)
class Question:
    """Asks for the box of the part at `point`, or with no point for the parts that are like `examples`."""

    frame: OfferedFrame
    point: tuple[float, float] | None
    # What is in sight of the frame.
    region: Region | None
    examples: tuple[Part, ...]
    # The person's boxes on this frame, and the class that they have chosen.
    parts: tuple[Part, ...]
    name: str


@dataclass(frozen=True)
class Suggestion:
    kind: Literal["named", "fitted"]
    key: FrameKey
    # With the column `name`. Named ones also have `doubtful`, as an answer has, and fitted ones have `strength`,
    # and perhaps `outline`.
    boxes: Boxes


@dataclass(frozen=True)
class Status:
    # What it is busy with, or nothing.
    work: str = ""
    problem: str = ""
    # How many times it has been told what to attend to.
    heard: int = 0


class Assistant:
    """Its process starts when a frame is first opened, so a review that uses no editor loads no model."""

    def __init__(self, footage: Footage, recipe: Recipe) -> None:
        self._work = partial(_assist, footage, recipe)
        self._background: Background | None = None
        self._attention: Attention | None = None
        self._waiting: dict[int, Future[Boxes | str]] = {}
        self._numbers, self._lock, self._told, self._has_ended = count(), threading.Lock(), 0, False
        self._status = Status()
        self.named: dict[FrameKey, Boxes] = {}
        self.fitted: dict[FrameKey, Boxes] = {}
        # Goes up with each new suggestion, so that a page knows when to ask again.
        self.news = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._background:
            self._background.stop()

    @property
    def status(self) -> Status:
        if self._has_ended:
            return Status(problem=_STOPPED)
        is_behind = self._status.heard < self._told and not self._status.work
        return Status("Looking for parts", self._status.problem) if is_behind else self._status

    def attend(self, attention: Attention) -> None:
        if attention != self._attention:
            self._attention, self._told = attention, self._told + 1
            self._background = self._background or Background(self._work, self._receive)
            self._background.send(attention)

    def ask(self, question: Question) -> Boxes:
        with self._lock:
            if self._has_ended or self._background is None:
                raise InputError(_STOPPED)
            future = self._waiting[number := next(self._numbers)] = Future()
        self._background.send((number, question))
        if isinstance(answer := future.result(), str):
            raise InputError(answer)
        return answer

    def _receive(self, message: Suggestion | Status | tuple[int, Boxes | str] | None) -> None:
        if isinstance(message, Suggestion):
            (self.named if message.kind == "named" else self.fitted)[message.key] = message.boxes
            self.news += 1
        elif isinstance(message, Status):
            self._status = message
        elif message:
            self._waiting.pop(message[0]).set_result(message[1])
        else:
            with self._lock:
                self._has_ended = True
                for future in self._waiting.values():
                    future.set_result(_STOPPED)


def _assist(footage: Footage, recipe: Recipe, parent: Connection) -> None:
    from labelfactory.review.editor.assisting import Assisting  # It imports torch, which the server does without.

    Assisting(footage, recipe, parent).run()
