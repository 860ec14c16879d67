"""The frame editor's place in the App: what opens it, and what it asks of the run's learning."""

from collections.abc import Sequence
from urllib.parse import urlencode

from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.frames import name_of
from labelfactory.review.editor.run_store import CHOSEN, RunStore
from labelfactory.review.editor.server import PREFIX
from labelfactory.review.learner import Learner, Refit
from labelfactory.run.verdicts.resolve import FrameKey


class Editing:
    def __init__(self, editor: Editor, store: RunStore, learner: Learner) -> None:
        self.editor, self._store, self._learner = editor, store, learner
        self._wants_more = False
        self._opening: dict[str, str] = {}

    def offer(self, frames: Sequence[FrameKey], **details: str) -> None:
        """Have the editor open on the first of these frames. The `details` go into the page's address."""
        with self.editor.lock:
            self._store.choose(frames)
        self._opening = ({"list": CHOSEN, "frame": name_of(frames[0])} if frames else {}) | details

    def take_address(self) -> str:
        opening, self._opening = self._opening, {}
        return f"{PREFIX}index.html?{urlencode(opening)}"

    def learn(self) -> None:
        self._learner.start_refit()
        self._wants_more = True

    def refit(self) -> Refit:
        """More frames are listed only after the fit, whose doubts choose them."""
        if (refit := self._learner.refit).state != "running" and self._wants_more:
            self._wants_more = False
            self._store.extend_next()
        return refit
