"""The process that runs the editor's models.

One thread fits and looks at frames. The other answers clicks from what that one has made ready, so a click never waits
for a fit.
"""

import os
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.background import give_way
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou_of_pair, paired_iou
from labelfactory.core.recipe import Recipe, Region
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.model import DenseModel
from labelfactory.models.model_set import ModelSet
from labelfactory.models.sam import Sam
from labelfactory.models.store import locate
from labelfactory.review.editor.assistant import MIN_STRENGTH, Attention, Question, Status, Suggestion
from labelfactory.review.editor.fits import NamedModel, known_frame
from labelfactory.review.editor.frames import OfferedFrame
from labelfactory.review.editor.likeness import more_like
from labelfactory.review.editor.naming import Namer
from labelfactory.review.editor.pointing import Outliner, box_from_fit
from labelfactory.review.pictures import Pictures
from labelfactory.run.fit import Fit
from labelfactory.run.footage import Footage
from labelfactory.run.verdicts.resolve import FrameKey

# A view that overlaps the one in sight by more than this is as good.
_SAME_VIEW_IOU = 0.5
# Each outline costs a pass of SAM's decoder, and a crowded frame teaches the fit its parts' edges by itself.
_MAX_OUTLINED, _OUTLINED_IOU = 50, 0.3
_LOOKING, _FITTING, _PREPARING = "Looking for parts", "Learning from your frames", "Getting ready for clicks"

# What it is called in the page, what it is known by once it is done or has failed, and the work.
_Task = tuple[str, object, Callable[[], object]]


class Assisting:
    def __init__(self, footage: Footage, recipe: Recipe, parent: Connection) -> None:
        self._pictures, self._recipe, self._parent = Pictures(footage), recipe, parent
        self._sending, self._outlining = threading.Lock(), threading.Lock()
        self._inbox: SimpleQueue[Attention | tuple[int, Question]] = SimpleQueue()
        self._attention = Attention((), None, (), (), False, None)
        self._done: set[object] = set()
        self._fit: NamedModel | None = None
        self._namer: Namer | None = None
        self._fits, self._heard, self._problem = 0, 0, ""
        # For the frames that are attended to: the box that the fit gives at each cell, and SAM's view.
        self._cells: dict[FrameKey, Boxes] = {}
        self._outliners: dict[FrameKey, Outliner] = {}

    def run(self) -> None:
        threading.Thread(target=self._work_or_end, daemon=True).start()
        while True:
            message = self._parent.recv()
            if isinstance(message, Attention) or message[1].point is None:
                self._inbox.put(message)
            else:
                self._answer(self._box_at, *message)

    @cached_property
    def _models(self) -> ModelSet:
        return ModelSet(self._recipe)

    @cached_property
    def _sam(self) -> Sam:
        return Sam(locate(self._recipe.shapes.model), self._models.device)

    def _work_or_end(self) -> None:
        """The server notices a process that has ended, where it would wait for ever on a thread."""
        give_way()
        try:
            self._work()
        except Exception as error:
            if not isinstance(error, ConnectionError):
                traceback.print_exc()
            os._exit(1)

    def _work(self) -> None:
        while True:
            task = next((own for own in self._tasks() if own[1] not in self._done), None)
            self._send(Status(task[0] if task else "", self._problem, self._heard))
            with suppress(Empty):
                self._take(self._inbox.get(block=task is None))
                continue
            assert task
            self._done.add(task[1])
            try:
                task[2]()
            except (InputError, OSError) as error:
                self._problem = f"Some suggestions are missing. {error}"

    def _take(self, message: Attention | tuple[int, Question]) -> None:
        if not isinstance(message, Attention):
            self._answer(self._more_like, *message)
            return
        self._attention, self._heard = message, self._heard + 1
        for key in (self._cells.keys() | self._outliners.keys()) - {frame.key for frame in message.frames}:
            self._cells.pop(key, None)
            self._outliners.pop(key, None)
            self._done -= {own for own in self._done if isinstance(own, tuple) and own[0] == key}

    def _tasks(self) -> list[_Task]:
        """The most pressing comes first."""
        attention, looks, views = self._attention, list[_Task](), list[_Task]()
        for at, frame in enumerate(attention.frames):
            region = attention.region if attention.region and not at else (0, 0, *frame.size)
            views.append((_PREPARING, (frame.key, region), partial(self._outliner, frame, region)))
            looks.append((_LOOKING, (frame.key, self._fits), partial(self._look_at, frame)))
        names = [
            (_LOOKING, ("named", frame.key, attention.classes), partial(self._name, frame))
            for frame in attention.frames * attention.by_name
        ]
        stored = (_FITTING, attention.stored_fit, self._take_stored_fit)
        fit = (_FITTING, ("fit", attention.lessons, attention.classes), self._fit_again)
        if self._fit is None and any(lesson.parts for lesson in attention.lessons):
            return [stored, fit]
        return [stored, *looks[:1], *names[:1], *views[:1], fit, *looks[1:], *names[1:], *views[1:2]]

    def _take_stored_fit(self) -> None:
        if self._attention.stored_fit:
            path, names = self._attention.stored_fit
            fit = Fit.load(path)
            model = DenseModel.from_arrays(fit.arrays, self._models.device)
            self._fit, self._fits = NamedModel(model, tuple(names[own] for own in fit.class_ids)), self._fits + 1

    def _fit_again(self) -> None:
        lessons, classes = self._attention.lessons, self._attention.classes
        if any(lesson.parts for lesson in lessons):
            self._fit = NamedModel.fitted(self._models.backbone, lessons, classes, self._picture, self._fit)
            self._fits += 1

    def _look_at(self, frame: OfferedFrame) -> None:
        if self._fit:
            found, self._cells[frame.key] = self._fit.look_at(self._models.backbone, self._picture(frame))
            found = in_region(found.take(found["strength"] >= MIN_STRENGTH), frame.source, frame.size)
            if 0 < len(found) <= _MAX_OUTLINED:
                with suppress(InputError):  # The fit's own boxes serve without SAM.
                    found = found.with_columns(outline=self._outlines(frame, found))
            self._send(Suggestion("fitted", frame.key, found))

    def _outlines(self, frame: OfferedFrame, found: Boxes) -> Array:
        whole = (0, 0, *frame.size)
        outliner = self._outliners.get(frame.key) or self._outliner(frame, whole)
        if outliner.region != whole:  # The person has zoomed in, and clicks need that view.
            outliner = Outliner(self._sam, self._picture(frame), whole)
        outlines = outliner.outlines_in(found.xyxy)
        return np.where(paired_iou(outlines, found.xyxy)[:, None] > _OUTLINED_IOU, outlines, np.nan)

    def _name(self, frame: OfferedFrame) -> None:
        if self._namer is None or self._namer.names != self._attention.classes:
            self._namer = Namer(self._models.proposer, self._attention.classes)
        self._send(Suggestion("named", frame.key, self._namer.suggest(self._picture(frame))))

    def _outliner(self, frame: OfferedFrame, region: Region) -> Outliner:
        with self._outlining:
            own = self._outliners.get(frame.key)
            if own is None or iou_of_pair(own.region, region) <= _SAME_VIEW_IOU:
                own = self._outliners[frame.key] = Outliner(self._sam, self._picture(frame), region)
            return own

    def _box_at(self, question: Question) -> Boxes:
        frame, point, drawn = question.frame, np.array(question.point), [corners for corners, _ in question.parts]
        cells = self._cells.get(frame.key)
        if cells is not None and len(found := box_from_fit(cells, point, Boxes(drawn).xyxy)):
            # A class that the fit has not seen can only be the person's own choice.
            taught = {name for lesson in self._attention.lessons for _, name in lesson.parts}
            if question.name in taught:
                return found.with_columns(doubtful=[False])
        parts = [*question.parts, *(part for lesson in self._attention.lessons for part in lesson.parts)]
        sizes = Boxes([corners for corners, name in parts if name == question.name]).sizes
        found = self._outliner_for(question, point).box_at(point, drawn, sizes)
        return found.with_columns(name=[question.name], doubtful=[False]).clipped(*frame.size)

    def _more_like(self, question: Question) -> Boxes:
        frame, name, outliner = question.frame, question.examples[0][1], None
        known = known_frame(frame, [own for own in question.examples if own[1] == name], [name], complete=False)
        known.rejected = [own for own, other in question.parts if other != name]
        with suppress(InputError):  # Without SAM, the dense source serves.
            outliner = self._outliner(frame, question.region or (0, 0, *frame.size))
        found = more_like(self._models.backbone, outliner, Example.of(known, np.asarray(self._picture(frame)), [0]))
        return in_region(found.with_columns(name=np.full(len(found), name)), frame.source, frame.size)

    def _outliner_for(self, question: Question, point: Array) -> Outliner:
        if (outliner := self._outliners.get(question.frame.key)) and outliner.shows(point):
            return outliner
        self._outliners.pop(question.frame.key, None)
        return self._outliner(question.frame, question.region or (0, 0, *question.frame.size))

    def _answer(self, find: Callable[[Question], Boxes], number: int, question: Question) -> None:
        try:
            self._send((number, find(question)))
        except (InputError, OSError) as error:
            self._send((number, f"{error} Drag to draw the box."))

    def _picture(self, frame: OfferedFrame) -> Image.Image:
        return self._pictures.of_frame(frame.source, frame.index)

    def _send(self, message: object) -> None:
        with self._sending:
            self._parent.send(message)
