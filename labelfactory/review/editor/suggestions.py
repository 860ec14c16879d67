"""Which boxes a frame is opened with: a run's or the class names', until those of the quick fit need less work."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import Overlaps, assign
from labelfactory.core.recipe import Region
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER
from labelfactory.review.editor.assistant import MIN_STRENGTH, Assistant, Attention, Lesson, Question
from labelfactory.review.editor.frames import EditorBox, OfferedFrame, boxes_of, suggestions_of
from labelfactory.review.editor.store import LabelStore
from labelfactory.review.editor.tightening import Tightener
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# The quick fit gets better with each frame, so only its latest results say what the next will be.
_JUDGED_ON, _THRESHOLD_ON = 2, 5
# The strengths from which its boxes may be shown, and what is used before any frame has tested it.
_THRESHOLDS, _USUAL_THRESHOLD = np.linspace(MIN_STRENGTH, 2.4, 17), 1.2
# A threshold must save this many mistakes for each unit that it lies from the usual one, or one frame would decide.
_PULL = 4
# A box is doubtful within this much of the threshold.
_DOUBT = 0.3


class Suggestions:
    def __init__(self, store: LabelStore, assistant: Assistant | None) -> None:
        """With no assistant, a frame has only the run's boxes, if there is a run."""
        self._store, self.assistant, self._full_fit = store, assistant, store.fit
        # For each completed frame, how many fewer mistakes the quick fit had made there.
        self._leads: list[float] = []
        # For each of those that it had seen, its mistakes at each threshold.
        self._by_threshold: list[list[float]] = []
        self._tightener = Tightener()

    def on(self, frame: OfferedFrame) -> list[EditorBox]:
        found = self._store.found(frame)
        boxes = self._from_names(frame) if found is None else found
        if self.assistant and self._fit_leads() and not self._store.must_show_found(frame):
            fitted = self._from_fit(frame)
            boxes = found if fitted is None else fitted if found is None else _with_ids_of(found, fitted)
        return [] if boxes is None else suggestions_of(boxes, frame)

    def judge_by(self, frame: OfferedFrame, parts: Sequence[EditorBox]) -> None:
        """Call it when a frame is completed, before anything has learnt from that."""
        if not (self.assistant and parts):
            return
        first, truth = self._store.found(frame), boxes_of(parts)
        theirs = _mistakes(self._from_names(frame) if first is None else first, truth)
        # Until the quick fit has been seen, it is taken to be as good as drawing every part.
        self._leads.append(theirs - _mistakes(self._from_fit(frame), truth))
        if (fitted := self.assistant.fitted.get(frame.key)) is not None:
            self._tightener.learn(fitted, truth)
            fitted = self._tightener.tightened(fitted)
            self._by_threshold.append([_mistakes(fitted.take(fitted["strength"] >= own), truth) for own in _THRESHOLDS])

    def attend(self, frames: Sequence[OfferedFrame], region: Region | None) -> None:
        if self.assistant:
            labels = self._store.labels()
            classes = [name for name in self._store.classes if name != LOOK_ALIKE_FOLDER]
            lessons = [
                Lesson(own, tuple(box.content for box in labels[own.key].parts if box.name in classes))
                for own in self._store.teaching()
            ]
            by_name = bool(frames) and self._store.found(frames[0]) is None and not self._fit_leads()
            taught = tuple(classes), tuple(lessons)
            self.assistant.attend(Attention(tuple(frames), region, *taught, by_name, self._store.fit))

    def answer(self, question: Question) -> list[EditorBox]:
        if self.assistant is None:
            raise InputError("That needs a model, and suggestions are turned off. Drag to draw the box.")
        return suggestions_of(self.assistant.ask(question), question.frame)

    def _from_names(self, frame: OfferedFrame) -> Boxes | None:
        return self.assistant.named.get(frame.key) if self.assistant else None

    def _from_fit(self, frame: OfferedFrame) -> Boxes | None:
        """At the threshold that would have needed the least correcting on the latest frames."""
        if not self.assistant or (fitted := self.assistant.fitted.get(frame.key)) is None:
            return None
        mistakes = np.sum(self._by_threshold[-_THRESHOLD_ON:], axis=0) + _PULL * np.abs(_THRESHOLDS - _USUAL_THRESHOLD)
        shown = fitted.take(fitted["strength"] >= (threshold := _THRESHOLDS[mistakes.argmin()]))
        shown = self._tightener.tightened(shown).clipped(*frame.size)
        return shown.with_columns(doubtful=shown["strength"] < threshold + _DOUBT)

    def _fit_leads(self) -> bool:
        if self._full_fit != self._store.fit:  # The full fit has seen the frames that the quick one has.
            self._full_fit, self._leads = self._store.fit, []
        return bool(self._leads) and sum(self._leads[-_JUDGED_ON:]) >= 0


def _mistakes(boxes: Boxes | None, truth: Boxes) -> float:
    """Each wrong box and each missed part counts 1, and a right box counts what its overlap lacks."""
    if boxes is None:
        return len(truth)
    pairs = Overlaps(boxes.xyxy, truth.xyxy)
    is_right = (pairs.iou > SAME_BOX_IOU) & (boxes["name"][pairs.own] == truth["name"][pairs.other])
    taken = assign(pairs, pairs.iou * is_right)[pairs.own] == pairs.other
    return float(len(boxes) + len(truth) - (1 + pairs.iou[taken]).sum())


def _with_ids_of(found: Boxes, fitted: Boxes) -> Boxes:
    """A verdict on the quick fit's box is then one on the run's box for that part, and so measures and teaches it."""
    pairs = Overlaps(fitted.xyxy, found.xyxy)
    rows = assign(pairs, pairs.iou * (pairs.iou > SAME_BOX_IOU))
    return fitted.with_columns(id=np.append(found["id"], "")[rows])
