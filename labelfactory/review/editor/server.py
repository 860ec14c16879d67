"""The editor's side in the server."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, Field, FiniteFloat
from starlette.responses import Response

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.review.editor.advice import WANTED_EXAMPLES
from labelfactory.review.editor.assistant import Question, Status
from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.frames import Corners, FrameState, OfferedFrame
from labelfactory.review.learner import Refit
from labelfactory.review.pictures import Pictures
from labelfactory.review.screen import place_in_words
from labelfactory.review.web.routes import SHARED_FILES, Routes, jpeg_response
from labelfactory.run.pictures import distinct_colour

PREFIX = "/labelfactory/editor/"
_FILES = Path(__file__).parent / "static"


class AroundEditor(Protocol):
    """What the App adds, where the editor is on a run."""

    def refit(self) -> Refit: ...

    def learn(self) -> None:
        """Fit on the frames so far, and then list more."""


class _Asked(BaseModel):
    frame: str = ""
    # In frames of its video, from that frame.
    step: int = 0
    state: FrameState = FrameState()
    revision: str = ""
    page: str = Field("", max_length=100)
    number: int = 0
    name: str = ""
    upcoming: list[str] = Field([], max_length=10)
    region: Corners | None = None
    point: tuple[FiniteFloat, FiniteFloat] | None = None
    # The ids of the boxes that others are to be like.
    examples: set[str] = set()


def editor_routes(editor: Editor, pictures: Pictures, around: AroundEditor | None = None) -> Routes[_Asked]:
    server = _EditorServer(editor, pictures, around)
    routes = {
        "GET state": server.state,
        "GET frame": server.frame,
        "GET picture": server.picture,
        "POST save": server.save,
        "POST attend": server.attend,
        "POST find": server.find,
        "POST class": lambda asked: {"name": editor.add_class(asked.name)},
    }
    if around:
        routes |= {"POST learn": lambda _: around.learn()}
    return Routes(PREFIX, _Asked, routes, [SHARED_FILES, _FILES])


class _EditorServer:
    def __init__(self, editor: Editor, pictures: Pictures, around: AroundEditor | None) -> None:
        self._editor, self._pictures, self._around = editor, pictures, around

    def state(self, _: _Asked) -> dict[str, Any]:
        with (editor := self._editor).lock:
            refit = self._around and asdict(self._around.refit())
            lists, labels, assistant = editor.lists(), editor.store.labels(), editor.suggestions.assistant
            standing = editor.standing()

            def row(frame: OfferedFrame, reason: str) -> dict[str, Any]:
                own = labels.get(frame.key) or FrameState()
                stage = "complete" if own.complete else "begun" if own.boxes else "new"
                place = place_in_words(frame.source, frame.time_s)
                return {"frame": frame.name, "place": place, "reason": reason, "stage": stage}

            return {
                "store": fingerprint(str(editor.store.drafts.absolute())),
                "classes": [
                    {"name": name, "colour": distinct_colour(number), "examples": examples}
                    for number, (name, examples) in enumerate(standing.examples.items())
                ],
                "lists": {
                    name: {"title": own.title, "frames": [row(at, own.reasons.get(at.key, "")) for at in own.frames]}
                    for name, own in lists.items()
                },
                "standing": asdict(standing) | {"wanted": WANTED_EXAMPLES},
                "assistant": asdict(assistant.status if assistant else Status()),
                "news": [assistant and assistant.news, str(editor.store.fit), standing.complete_frames],
                "refit": refit,
            }

    def frame(self, asked: _Asked) -> dict[str, Any]:
        opened = self._editor.open(frame := self._editor.frame(asked.frame))
        return {
            "state": opened.state.model_dump(),
            "revision": opened.revision,
            "isBegun": opened.is_begun,
            "latest": [box.model_dump() for box in opened.latest],
            "latestKey": opened.latest_key,
            "size": frame.size,
            "steps": [-frame.index, self._pictures.count(frame.source) - 1 - frame.index],
        }

    def picture(self, asked: _Asked) -> Response:
        frame = self._editor.frame(asked.frame)
        index = min(max(frame.index + asked.step, 0), self._pictures.count(frame.source) - 1)
        return jpeg_response(self._pictures.jpeg(self._pictures.offer(frame.source, index)))

    def save(self, asked: _Asked) -> dict[str, str]:
        frame = self._editor.edited_frame(asked.frame)
        return {"revision": self._editor.save(frame, asked.state, asked.revision, asked.page, asked.number)}

    def attend(self, asked: _Asked) -> None:
        self._editor.attend([*map(self._editor.frame, asked.upcoming)], asked.region)

    def find(self, asked: _Asked) -> list[dict[str, Any]]:
        examples = tuple(box.content for box in asked.state.boxes if box.id in asked.examples)
        if not (examples or asked.point):
            raise InputError("Draw or select a box first.")
        parts = tuple(box.content for box in asked.state.parts)
        question = Question(self._editor.frame(asked.frame), asked.point, asked.region, examples, parts, asked.name)
        return [box.model_dump() for box in self._editor.suggestions.answer(question)]
