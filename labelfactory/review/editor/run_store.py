"""The editor on a run: each edit is an action in the verdict log."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.geometry import iou, overlapping
from labelfactory.labeling.known import MAX_KNOWN_FRAMES
from labelfactory.labeling.sources.dense.source import DenseSource
from labelfactory.review.editor.assistant import StoredFit
from labelfactory.review.editor.frames import BoxState, Edit, EditorBox, FrameState, OfferedFrame
from labelfactory.review.editor.store import FrameList, LabelStore
from labelfactory.review.next_frames import next_frames
from labelfactory.review.recording import record, shown_boxes
from labelfactory.review.verdict_table import verdict_on
from labelfactory.run.decisions import Decisions
from labelfactory.run.fit import FIT_NAME
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.spare_frames import random_frames
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.log import FrameMark, Place, ShownBox, Verdict, VerdictBatch
from labelfactory.run.verdicts.resolve import (
    MOVED_IN,
    REDRAWN_IOU,
    FrameKey,
    ResolvedVerdict,
    ResolvedVerdicts,
    frozen_marks,
    nearness_to,
)
from labelfactory.run.verdicts.suspects import LIKELY, Problem

NEXT, IN_FULL, BAD_BOXES, CHOSEN = "next", "full", "bad", "chosen"
_TITLES = {NEXT: "Label these next", IN_FULL: "Check in full", BAD_BOXES: "Bad boxes", CHOSEN: "Chosen frames"}


class RunStore(LabelStore):
    def __init__(
        self, run: Run, reviewer: str, add_class: Callable[[str], None], note_edit: Callable[[FrameKey, int], None]
    ) -> None:
        """`note_edit` is told of each frame that is written to, with the number of verdicts and marks."""
        self._run, self._reviewer, self._note_edit = run, reviewer, note_edit
        self._add_class = add_class
        # One session for all of a reviewer's days, so that a verdict can be taken back after a restart.
        self._session = f"editor {reviewer}"
        self.drafts = run.review / "drafts"
        self._decided_at, self._decisions = self._stamp(), run.decisions()
        self._machine: dict[FrameKey, tuple[Source, Frame] | None] = {}
        self._lists: dict[str, dict[FrameKey, str]] = {}
        self._batches: dict[str, VerdictBatch] = {}
        self._by_frame: dict[FrameKey, dict[str, VerdictBatch]] = {}
        self._resolved: dict[FrameKey, ResolvedVerdicts] = {}
        self._labels: dict[FrameKey, FrameState] = {}
        self._from_elsewhere: ResolvedVerdicts | None = None

    @property
    def classes(self) -> list[str]:
        self._refresh()
        return list(self._decisions.job.present_classes.values())

    def add_class(self, name: str) -> None:
        """The frames that were complete go on a list, since each must be looked at again for the new class."""
        self.choose(key for key, own in self.labels().items() if own.complete)
        self._add_class(name)
        self._decided_at = 0

    def lists(self) -> dict[str, FrameList]:
        """A frame stays on its list once it is done, so that the person can go back to it."""
        labels = self.labels()
        if not self._lists:
            in_full = dict.fromkeys((place.frame_key for place in random_frames(self._decisions)), "")
            self._lists = {NEXT: {}, IN_FULL: in_full, BAD_BOXES: {}, CHOSEN: {}}
            self.extend_next()
        self._lists[BAD_BOXES] |= {
            key: "" for key, state in labels.items() if any(box.state == "bad" for box in state.boxes)
        }
        self._load(key for own in self._lists.values() for key in own)
        return {name: FrameList(_TITLES[name], self._offered(own), own) for name, own in self._lists.items()}

    def extend_next(self) -> None:
        self._refresh()
        self._lists[NEXT] |= {(own.digest, own.index): own.reason for own in next_frames(self._run.decisions())}

    def choose(self, keys: Iterable[FrameKey]) -> None:
        self.lists()
        self._lists[CHOSEN] |= dict.fromkeys(keys, "")

    def recall(self, key: FrameKey) -> None:
        self.choose([key])

    def labels(self) -> dict[FrameKey, FrameState]:
        """Only the frames whose verdicts have changed are worked out again, since this is asked at every edit."""
        self._refresh()
        job = self._decisions.job
        if (batches := self._run.log.read_for(job)).keys() == self._batches.keys():
            return self._labels
        turned = {name: (batches | self._batches)[name] for name in batches.keys() ^ self._batches.keys()}
        changed = set[FrameKey]()
        for name, batch in turned.items():
            for key, part in _by_frame(batch).items():
                own = self._by_frame.setdefault(key, {})
                own.pop(name) if name in own else own.update({name: part})
                changed.add(key)
        if any(batch.session != self._session for batch in turned.values()):
            self._from_elsewhere = None
        self._batches = batches
        self._resolved |= {key: ResolvedVerdicts(dict(sorted(self._by_frame[key].items())), job) for key in changed}
        self._load(key for key in changed if any(own.is_bad_box for own in self._resolved[key]))
        self._labels |= {key: self._state_of(key) for key in changed}
        return self._labels

    def teaching(self) -> list[OfferedFrame]:
        self.labels()
        is_held_out = nearness_to(frozen_marks(self._batches.values()).values())
        marks = [own for verdicts in self._resolved.values() for own in verdicts.complete.values()]
        latest = sorted(marks, key=lambda own: (own[1].at, own[0].frame_key))[-MAX_KNOWN_FRAMES:]
        self._load(keys := [mark.frame_key for mark, _ in latest if not is_held_out(mark.digest, mark.time_s)])
        return self._offered(keys)

    def found(self, frame: OfferedFrame) -> Boxes:
        source, shown = self._shown(frame.key)
        is_likely_part = (shown.boxes.get("problem") == Problem.MISSING) & (shown.boxes.get("contested") >= LIKELY)
        is_kept = (states(shown.boxes) != State.REJECTED) & (shown.boxes["reason"] != Reason.BAD_BOX)
        boxes = shown.boxes.take(is_kept | is_likely_part)
        is_doubtful = (states(boxes) == State.DOUBTFUL) | (boxes.get("problem") > 0)
        ids = np.array(box_ids(source, shown, boxes), str)
        # Labels of two classes may lie in one place. They have one id, so the less doubtful stands for both.
        order = np.argsort(is_doubtful, kind="stable")
        _, first, counts = np.unique(ids[order], return_index=True, return_counts=True)
        is_doubtful[order[first[counts > 1]]] = True
        names = np.array(self._decisions.job.class_names)[boxes["class_id"]]
        return boxes.only().with_columns(name=names, doubtful=is_doubtful, id=ids).take(np.sort(order[first]))

    @property
    def fit(self) -> StoredFit | None:
        job, name = self._decisions.job, DenseSource.name
        return (self._run.evidence_folder(job, name) / FIT_NAME, tuple(job.class_names)) if name in job.fits else None

    def must_show_found(self, frame: OfferedFrame) -> bool:
        return self._decisions.job.is_check or frame.key in self._lists.get(IN_FULL, ())

    def write(self, frame: OfferedFrame, edit: Edit) -> None:
        place = Place(digest=frame.key[0], index=frame.key[1], time_s=frame.time_s)
        ids = {name: class_id for class_id, name in self._decisions.job.present_classes.items()}
        ours, shown, withdrawn = self._our_verdicts(frame.key), self._as_shown(frame.key), list(edit.withdrawn)
        verdicts = []
        # Drawn boxes come last, so that one which lies across another is not taken for it.
        for box in sorted(edit.judged, key=lambda box: (box.state == "own", box.id not in shown)):
            was = ours.get(box.id) or shown.get(box.id) or ShownBox(**dict(place), box_id=box.id, shown=None)
            details = {"corners": box.corners, "bad_box": box.state == "bad"}
            details["reopened"] = box.id in shown and shown[box.id].reopened
            if box.state == "own":
                verdicts.append(verdict_on(was, ids[box.name], **details))
            elif was.shown or box.suggested:
                corners = was.shown or box.corners
                verdicts.append(verdict_on(was, None, **details | {"shown": corners, "corners": corners}))
            else:  # A person who deletes their own drawing has not said that nothing is there.
                withdrawn.append(box.id)
        verdicts[:0] = [ours[key].model_copy(update={"withdrawn": True}) for key in withdrawn if key in ours]
        mark = FrameMark(**dict(place), state="complete" if edit.complete else "incomplete")
        marks = [] if edit.complete is None else [mark]
        if record(self._run, self._decisions.index, self._reviewer, verdicts, marks, session=self._session):
            self._note_edit(frame.key, len(verdicts) + len(marks))

    def _our_verdicts(self, key: FrameKey) -> dict[str, Verdict]:
        batches = (batch for _, batch in sorted(self._by_frame.get(key, {}).items()) if batch.session == self._session)
        last = {verdict.box_id: verdict for batch in batches for verdict in batch.verdicts}
        return {box_id: own for box_id, own in last.items() if not own.withdrawn}

    def _as_shown(self, key: FrameKey) -> dict[str, ShownBox]:
        """The run's boxes, and those that others have judged, by their ids in the editor."""
        shown: dict[str, ShownBox] = {box.box_id: box for box in shown_boxes(*self._shown(key))}
        for own in self._resolved.get(key) or ():
            shown[self._id_of(own)] = ShownBox(
                **own.last.model_dump(include={"digest", "index", "time_s"}),
                box_id=self._id_of(own),
                shown=own.corners,
                reopened=own.is_open,
            )
        return shown

    def _id_of(self, resolved: ResolvedVerdict) -> str:
        return resolved.last.box_id.removesuffix(f"{MOVED_IN}{self._session}")

    def _state_of(self, key: FrameKey) -> FrameState:
        job, verdicts = self._decisions.job, self._resolved[key]
        parts = np.reshape([own.corners for own in verdicts if own.class_id is not None], (-1, 4))
        boxes = {}
        # A box that was moved far is both a rejection and a part. It is shown as the part.
        for own in sorted(verdicts, key=lambda own: own.class_id is not None):
            state: BoxState = "doubtful" if own.is_open else "deleted" if own.class_id is None else "own"
            if own.is_bad_box and not overlapping(np.array([own.corners]), parts, REDRAWN_IOU).any():
                state = "bad"
            name = job.class_names[self._class_of(own)]
            boxes[self._id_of(own)] = EditorBox(id=self._id_of(own), corners=own.corners, name=name, state=state)
        is_complete = (
            key in verdicts.complete and verdicts.complete[key][1].classes.keys() >= job.present_classes.keys()
        )
        return FrameState(boxes=list(boxes.values()), complete=is_complete and not any(own.is_open for own in verdicts))

    def _class_of(self, resolved: ResolvedVerdict) -> int:
        """A verdict that names no class leaves its box the class that the run gave it."""
        present = self._decisions.job.present_classes
        class_ids = [resolved.class_id, resolved.first.class_id, resolved.first.machine_class_id]
        if resolved.is_bad_box and (own := self._machine.get(resolved.last.frame_key)) and len(boxes := own[1].boxes):
            class_ids.append(int(boxes["class_id"][iou(np.array([resolved.corners]), boxes.xyxy).argmax()]))
        return next((own for own in class_ids if own is not None and own in present), min(present))

    def _shown(self, key: FrameKey) -> tuple[Source, Frame]:
        """With every verdict but the editor's, since those on a track reach frames that they were not given on."""
        self.labels()
        self._load([key])
        if (machine := self._machine[key]) is None:
            raise InputError("The run no longer has this frame.")
        if self._from_elsewhere is None:
            others = {name: batch for name, batch in self._batches.items() if batch.session != self._session}
            self._from_elsewhere = ResolvedVerdicts(others, self._decisions.job)
            self._from_elsewhere.suspects = self._decisions.verdicts.suspects
        return machine[0], apply_verdicts(machine[1], key[0], self._from_elsewhere)

    def _offered(self, keys: Iterable[FrameKey]) -> list[OfferedFrame]:
        pairs = ((key, own) for key in keys if (own := self._machine[key]))
        return [OfferedFrame(key, source, own.index, own.time_s, own.size) for key, (source, own) in pairs]

    def _load(self, keys: Iterable[FrameKey]) -> None:
        """In one pass, since each pass opens all of a large run's files."""
        if not (wanted := set(keys) - self._machine.keys()):
            return
        with suppress(DamagedFileError):  # A refit has just replaced them.
            self._machine |= _frames_of(self._decisions, wanted)
            return
        self._machine |= _frames_of(self._run.decisions(), wanted)

    def _stamp(self) -> int:
        return (self._run.decisions_folder / "index.json").stat().st_mtime_ns

    def _refresh(self) -> None:
        if (stamp := self._stamp()) != self._decided_at:
            classes, self._decided_at, self._decisions = (
                self._decisions.job.present_classes,
                stamp,
                self._run.decisions(),
            )
            self._machine, keys = {}, list(self._machine)
            self._load(keys)
            if classes != self._decisions.job.present_classes:
                self._batches, self._by_frame = {}, {}


def _frames_of(decisions: Decisions, keys: set[FrameKey]) -> dict[FrameKey, tuple[Source, Frame] | None]:
    def wanted(source: Source, index: int) -> bool:
        return (source.digest, index) in keys and source.name in decisions.distinct_sources

    found = {(own.digest, frame.index): (own, frame.detached()) for own, frame in decisions.machine_frames(wanted)}
    return {key: found.get(key) for key in keys}


def _by_frame(batch: VerdictBatch) -> dict[FrameKey, VerdictBatch]:
    parts = defaultdict[FrameKey, dict[str, list[Place]]](lambda: {"verdicts": [], "marks": [], "sources": []})
    kinds: dict[str, Sequence[Place]] = {"verdicts": batch.verdicts, "marks": batch.marks}
    for kind, places in kinds.items():
        for place in places:
            parts[place.frame_key][kind].append(place)
    return {key: batch.model_copy(update=part | {"left_out": []}) for key, part in parts.items()}
