"""The review screen's side in the App's server."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

import numpy as np
from PIL import Image
from pydantic import BaseModel
from starlette.responses import HTMLResponse, RedirectResponse, Response

from labelfactory.core.errors import InputError
from labelfactory.report.pages import render
from labelfactory.review.app.controller import AppController
from labelfactory.review.app.edits import Said
from labelfactory.review.history import history
from labelfactory.review.pictures import Pictures
from labelfactory.review.ranking import RankedBox
from labelfactory.review.screen import CROP_SIDE, TEMPLATE, classes_of, items_of, place_in_words
from labelfactory.review.tracks import TrackBox
from labelfactory.review.web.routes import Routes, jpeg_response
from labelfactory.run.folder import Run
from labelfactory.run.job import Source
from labelfactory.run.pictures import as_jpeg, in_context, shrunk
from labelfactory.run.verdicts.log import Place, Verdict, VerdictBatch

_STRETCHES, _STRETCH_SIDE, _ACTIONS_SHOWN = 36, 160, 500
_PREFIX = "/labelfactory/"


class _Asked(BaseModel):
    # The review session that the page was loaded from.
    round: str = ""
    id: str = ""
    queue: Literal["queue", "audit"] = "queue"
    kind: Said = "reject"
    classId: int | None = None
    # The ids of the track's boxes that the verdict is for, and of those that the reviewer took out of it.
    kept: set[str] = set()
    leftOut: set[str] = set()
    action: int | None = None
    side: int = CROP_SIDE


class ScreenServer:
    def __init__(self, run: Run, controller: AppController, pictures: Pictures) -> None:
        self._run, self._controller, self._pictures = run, controller, pictures
        self._offered: dict[str, RankedBox] = {}
        routes: dict[str, Callable[[_Asked], object]] = {
            "GET screen": lambda _: HTMLResponse(render(TEMPLATE, sheet=None)),
            "GET state": lambda _: self._state() | {"offeredTrack": controller.take_offered_track()},
            "GET crop": self._crop,
            "GET track": self._track,
            "GET history": self._history,
            "GET action": self._picture_of_action,
            "GET refit": lambda _: asdict(controller.learner.refit),
            "GET editing": self._open_editor,
            "POST catch-up": lambda _: controller.catch_up(),
        }
        changes: dict[str, Callable[[_Asked], object]] = {
            "POST judge": self._judge,
            "POST track": self._judge_track,
            "POST undo": self._undo,
            "POST learn": lambda _: {"changes": controller.next_round()} | self._state(),
        }
        self.routes = Routes(
            _PREFIX, _Asked, routes | {key: partial(self._change, own) for key, own in changes.items()}
        )

    def _open_editor(self, asked: _Asked) -> Response:
        """On the frame of the crop that is given, or else on whatever a button has offered."""
        if pick := self._offered.get(asked.id):
            self._controller.editing.offer([pick.box.frame_key], box=asked.id, back=asked.queue)
        return RedirectResponse(self._controller.editing.take_address(), headers={"Cache-Control": "no-store"})

    def _change(self, route: Callable[[_Asked], object], asked: _Asked) -> object:
        with self._controller.lock:
            if asked.round != self._controller.session.id:
                raise InputError("the run has learnt in another tab since this crop was shown. Here is the new queue.")
            if asked.kind == "accept" and asked.classId not in self._controller.decisions.job.present_classes:
                raise InputError("that is no class of this run.")
            return route(asked)

    def _state(self) -> dict[str, Any]:
        with (controller := self._controller).lock:
            controller.save()
            controller.catch_up()
            queues = {name: items_of(own, [*map(self._offer, own)]) for name, own in controller.queues.items()}
            given = {key: _as_shown(own) for key, own in controller.given_verdicts().items()}
            classes = classes_of(self._run, controller.decisions.job)
            learning = {"refit": asdict(controller.learner.refit), "canAudit": controller.can_audit}
            return {"round": controller.session.id, "classes": classes, "queues": queues, "verdicts": given} | learning

    def _offer(self, pick: RankedBox, side: int = CROP_SIDE) -> str:
        self._offered[pick.box.box_id] = pick
        return f"crop?id={quote(pick.box.box_id)}&side={side}"

    def _crop(self, asked: _Asked) -> Response:
        if (pick := self._offered.get(asked.id)) is None or asked.side not in (CROP_SIDE, _STRETCH_SIDE):
            raise InputError("No such crop is on offer.")
        picture = in_context(self._pictures.of_frame(pick.source, pick.frame.index), pick.boxes.xyxy[0], asked.side)
        return _jpeg(picture)

    def _track(self, asked: _Asked) -> dict[str, Any]:
        track = self._controller.track_of(asked.id)
        chosen = next(own.pick for own in track if own.pick.box.box_id == asked.id)
        parts = np.array_split(np.arange(len(track)), min(len(track), _STRETCHES))
        stretches = [self._stretch([track[at] for at in own]) for own in parts]
        return {"id": asked.id, "classId": int(chosen.boxes["class_id"][0]), "stretches": stretches}

    def _stretch(self, boxes: list[TrackBox]) -> dict[str, Any]:
        """One crop stands for the boxes that have no verdict yet."""
        waiting = [own for own in boxes if not own.standing]
        middle = (waiting or boxes)[len(waiting or boxes) // 2].pick
        standing = Counter(own.standing for own in boxes if own.standing)
        return {
            "image": self._offer(middle, _STRETCH_SIDE),
            "time": f"{middle.frame.time_s:.1f} s",
            "ids": [own.pick.box.box_id for own in waiting],
            "boxes": len(boxes),
            "standing": ", ".join(f"{count} {said}" if len(boxes) > 1 else said for said, count in standing.items()),
        }

    def _judge(self, asked: _Asked) -> dict[str, Any]:
        controller = self._controller
        controller.judge(controller.as_loaded(asked.id), asked.kind, asked.classId, _purpose(asked))
        return {"action": controller.last_action}

    def _judge_track(self, asked: _Asked) -> dict[str, Any]:
        class_id = asked.classId if asked.kind == "accept" else None
        boxes, left_out = self._controller.judge_track(asked.id, asked.kept, asked.leftOut, class_id, _purpose(asked))
        return {"action": self._controller.last_action, "boxes": boxes, "leftOut": left_out} | self._state()

    def _undo(self, asked: _Asked) -> dict[str, Any]:
        undone = None if asked.action is None else self._controller.undo(asked.action).what
        return {"undone": undone} | self._state()

    def _history(self, _: _Asked) -> list[dict[str, Any]]:
        batches = self._run.log.entries()
        return [
            {"number": own.number, "what": own.what, "reviewer": own.reviewer, "at": own.at.isoformat()}
            | {"isUndone": own.is_undone, "place": _subject_in_words(batches[own.batch])}
            for own in history(self._run)[: -_ACTIONS_SHOWN - 1 : -1]
        ]

    def _picture_of_action(self, asked: _Asked) -> Response:
        if not (batches := [own.batch for own in history(self._run) if own.number == asked.action]):
            raise InputError("There is no such action.")
        source, place = _subject_of(self._run.log.entries()[batches[0]])
        picture = self._pictures.of_frame(source, place.index)
        if isinstance(place, Verdict):
            return _jpeg(in_context(picture, np.array(place.corners), _STRETCH_SIDE))
        return _jpeg(shrunk(picture, _STRETCH_SIDE))


def _subject_of(batch: VerdictBatch) -> tuple[Source, Place]:
    """The frame that an action marked, or else its first box."""
    place = (batch.marks or batch.verdicts)[0]
    return next(source for source in batch.sources if source.digest == place.digest), place


def _subject_in_words(batch: VerdictBatch) -> str:
    source, place = _subject_of(batch)
    class_ids = (place.class_id, place.machine_class_id) if isinstance(place, Verdict) else ()
    names = [batch.classes[own] for own in class_ids if own is not None and own in batch.classes]
    return ", ".join([*names[:1], place_in_words(source, place.time_s)])


def _jpeg(picture: Image.Image) -> Response:
    return jpeg_response(as_jpeg(picture, 90))


def _purpose(asked: _Asked) -> Literal["learning", "audit"]:
    return "audit" if asked.queue == "audit" else "learning"


def _as_shown(verdict: Verdict) -> dict[str, Any]:
    kind = "bad box" if verdict.bad_box else "reject" if verdict.class_id is None else "accept"
    return {"kind": kind, "classId": verdict.class_id}
