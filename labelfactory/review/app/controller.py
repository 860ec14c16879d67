"""The run as it is loaded in the App, and what each key and button does to it."""

import shutil
import threading
import uuid
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from copy import copy
from itertools import count, groupby
from pathlib import Path
from typing import ClassVar

import fiftyone as fo
import numpy as np
from bson import ObjectId

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.stored import write_stored
from labelfactory.review.app import loading
from labelfactory.review.app.datasets import collection_of, write_frames
from labelfactory.review.app.documents import (
    FIELD,
    REJECTED_FIELD,
    Document,
    Watcher,
    as_fields,
    boxes_in,
    completeness,
)
from labelfactory.review.app.editing import Editing
from labelfactory.review.app.edits import (
    ACCEPT,
    ReviewSession,
    as_logged,
    hand_in,
    is_bad_box,
    judged,
    logged_in,
)
from labelfactory.review.app.seen import OutOfDateError, Seen, require_as_seen
from labelfactory.review.app.sessions import DATABASE_FOLDER, SESSION_FILE
from labelfactory.review.app.views import Crops, purpose_of_view, save_views
from labelfactory.review.editor.assistant import Assistant
from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.run_store import RunStore
from labelfactory.review.editor.suggestions import Suggestions
from labelfactory.review.history import Action, history, undo_action
from labelfactory.review.issuing import audit_queue, learning_queue
from labelfactory.review.learner import Learner, Round
from labelfactory.review.pictures import Pictures
from labelfactory.review.ranking import RankedBox
from labelfactory.review.tracks import TrackBox, boxes_on_track
from labelfactory.review.verdict_table import REJECT, verdict_on
from labelfactory.run.decisions import Decisions
from labelfactory.run.evidence import appearances
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import reviewed
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.log import Purpose, ShownBox, Verdict
from labelfactory.run.verdicts.resolve import FrameKey

_ALIKE_SHOWN = 200


class AppController:
    # FiftyOne makes the plugin's operators itself, so this is how they find the controller.
    current: ClassVar["AppController | None"] = None

    def __init__(
        self,
        run: Run,
        folder: Path,
        reviewer: str,
        size: int,
        pictures: Pictures,
        learner: Learner,
        assistant: Assistant,
        progress: Progress,
    ) -> None:
        self._run, self._folder, self._reviewer, self._size = run, folder, reviewer, size
        self._pictures, self.learner, self._progress = pictures, learner, progress
        self.lock = threading.RLock()
        self._told: set[str] = set()
        self._appearances: dict[str, Array] = {}
        self._offered_track, self._last_batch = "", ""
        self.logged = 0
        self.frames: list[tuple[Source, Frame]] = []
        job, has_masks = (decisions := run.decisions()).job, bool(run.shapes(decisions))
        self.dataset: fo.Dataset = loading.review_dataset(f"labelfactory-{folder.name}", job, has_masks)
        self.crops = Crops(self.dataset)
        save_views(self.dataset, self.crops.view, job.present_classes, has_masks)
        self._collection = collection_of(self.dataset)
        self._edited: set[FrameKey] = set()
        self._rounds = (folder / f"decisions-{number}" for number in count())
        self._begin(learner.next_round(next(self._rounds)))
        store = RunStore(run, reviewer, learner.add_class, self.note_edit)
        self.editing = Editing(Editor(store, Suggestions(store, assistant)), store, learner)

    @property
    def last_action(self) -> int | None:
        """The number of what the last verdict logged, or None if that changed nothing."""
        return next((own.number for own in history(self._run) if own.batch == self._last_batch), None)

    def given_verdicts(self) -> dict[str, Verdict]:
        """Those of this round, by box id."""
        logged = logged_in(self._run, self.session)[0]
        return {box_id: own for frame in logged.values() for box_id, own in frame.items() if not own.withdrawn}

    def as_loaded(self, box_id: str) -> Seen:
        """The review screen shows a box as it was when the round began."""
        if (label_id := self._label_ids.get(box_id)) is None:
            raise OutOfDateError
        return {label_id: self._loaded_boxes[label_id]}

    def require_present(self, label_ids: Collection[str]) -> None:
        if self._present(label_ids) != set(label_ids):
            raise OutOfDateError

    def frames_with(self, label_ids: Collection[str]) -> list[Document]:
        ids = [ObjectId(key) for key in label_ids]
        either = [{f"{name}.detections._id": {"$in": ids}} for name in (FIELD, REJECTED_FIELD)]
        return list(self._collection.find({"$or": either}))

    def bad_boxes(self, frames: Iterable[Document]) -> set[str]:
        """The label ids of those that wait to be redrawn."""
        return {
            str(box["_id"])
            for frame in frames
            if (loaded := self.session.frames.get(str(frame["_id"])))
            for box in boxes_in(frame)
            if is_bad_box(box, loaded.boxes.get(str(box["_id"])), loaded.size)
        }

    def save(self, everything: bool = False) -> None:
        """Put the edits since the last call in the log, and drop from the App whatever has been undone."""
        with self.lock:
            if tagged := {key: said for said in (ACCEPT, REJECT) for key in self.crops.tagged(said)}:
                self._edit(tagged, lambda box: judged(tagged[str(box["_id"])], None, purpose_of_view()))
            self._hand_in(list(self._collection.find()) if everything else self._watcher.edited())
            self._restore_undone()

    def note_edit(self, frame: FrameKey, count: int) -> None:
        """The frame editor writes to the log alone, and the App is brought up to it when it is next looked at."""
        self._edited.add(frame)
        self.logged += count

    def catch_up(self) -> None:
        """Load the same decisions and queues again, with what the frame editor has logged."""
        with self.lock:
            if not self._edited:
                return
            if self._run.job().present_classes != self.decisions.job.present_classes:
                self.next_round()
                return
            self.save(everything=True)
            verdicts = self._run.verdicts(self.decisions.job)

            def is_waiting(pick: RankedBox) -> bool:
                return not reviewed(apply_verdicts(pick.frame, pick.source.digest, verdicts).boxes)[pick.row]

            queues = {name: list(filter(is_waiting, picks)) for name, picks in self.queues.items()}
            self._load(self.decisions, queues)

    def frames_of(self, sample_ids: Sequence[str]) -> tuple[list[FrameKey], str]:
        """Those that some frames or crops of the grid show, and the first crop's box id."""
        frames = self.session.frames
        crops = {
            key: (frame.frame_key, own.box.box_id) for frame in frames.values() for key, own in frame.boxes.items()
        }
        if not all(key in frames or key in crops for key in sample_ids):
            raise OutOfDateError
        found = [crops.get(key) or (frames[key].frame_key, "") for key in sample_ids]
        return [key for key, _ in found], found[0][1] if found else ""

    def judge(self, seen: Seen, said: str, class_id: int | None, purpose: Purpose) -> None:
        """A box is accepted as the class that it shows, unless `class_id` gives another."""
        name = None if class_id is None or said != ACCEPT else self.decisions.job.class_names[class_id]
        self._act(seen, lambda _: judged(said, name, purpose))

    def confirm(self, seen: Seen, purpose: Purpose) -> None:
        """Agree with what the page showed of each box."""
        red = {key for key, box in seen.items() if box.get("state") == "rejected"}
        self._act(seen, lambda box: judged(REJECT if str(box["_id"]) in red else ACCEPT, None, purpose))

    def offer_track(self, label_id: str) -> None:
        """Have the review screen open on this box's track."""
        box_ids = {own: box_id for box_id, own in self._label_ids.items()}
        if label_id not in box_ids:
            raise InputError("A box that was drawn has no track.") if self.frames_with([label_id]) else OutOfDateError
        self.track_of(box_ids[label_id])
        self._offered_track = box_ids[label_id]

    def take_offered_track(self) -> str:
        offered, self._offered_track = self._offered_track, ""
        return offered

    def track_of(self, box_id: str) -> list[TrackBox]:
        with self.lock:
            (box,) = self.as_loaded(box_id).values()
            if box.get("track") is None:
                raise InputError("This box is on no track. Only the boxes of a video are.")
            self.save()
            return boxes_on_track(self.decisions, box["track"], self._run.verdicts(self.decisions.job))

    def judge_track(
        self, box_id: str, kept: Container[str], left_out: Container[str], class_id: int | None, purpose: Purpose
    ) -> tuple[int, int]:
        """Reject the kept boxes, or accept them as a class. Return how many were judged, and how many left out.

        A box that has a verdict keeps it. The new one covers new frames within a run of kept boxes, but none between.
        """
        name = None if class_id is None else self.decisions.job.class_names[class_id]
        with self.lock:
            track = self.track_of(box_id)
            runs = groupby(track, lambda own: not own.standing and own.pick.box.box_id in kept)
            clicks = [(uuid.uuid4().hex[:12], list(boxes)) for is_kept, boxes in runs if is_kept]
            boxes = [(own.pick.box, click) for click, run in clicks for own in run]
            left = [own.pick.box for own in track if not own.standing and own.pick.box.box_id in left_out]
            click_of = {self._label_ids[box.box_id]: click for box, click in boxes if box.box_id in self._label_ids}
            unloaded = [
                verdict_on(box, class_id, track=click, purpose=purpose)
                for box, click in boxes
                if box.box_id not in self._label_ids
            ]
            change = judged(REJECT if name is None else ACCEPT, name, purpose)
            seen = {key: self._loaded_boxes[key] for key in click_of}
            self._act(seen, lambda box: change | {"whole_track": click_of[str(box["_id"])]}, unloaded, left)
        return len(boxes), len(left)

    def undo(self, number: int) -> Action:
        """The App was loaded with the actions of other rounds in its boxes, so undoing one of those loads it again."""
        with self.lock:
            self.save()
            action = undo_action(self._run, self._reviewer, number)
            self.logged += 1
            if self._run.log.entries()[action.batch].session == self.session.id:
                self._restore_undone()
            else:
                self.next_round()
        return action

    def most_alike(self, label_ids: Collection[str]) -> list[str]:
        """Label ids by their stored embeddings' similarity to these boxes, or none if these were all drawn."""
        with self.lock:
            self._appearances = self._appearances or dict(self._read_appearances())
            if not (asked := [self._appearances[key] for key in label_ids if key in self._appearances]):
                return []
            similarity = (np.stack(list(self._appearances.values())).astype(np.float32) @ np.stack(asked).T).max(axis=1)
            return [str(key) for key in np.array(list(self._appearances))[np.argsort(-similarity)[:_ALIKE_SHOWN]]]

    def next_round(self) -> str:
        with self.lock:
            self.save(everything=True)
            # Track numbers change whenever verdicts are learnt from, so each round has its own copy of the decisions.
            earlier = list(self._folder.glob("decisions-*"))
            self._begin(learnt := self.learner.next_round(next(self._rounds), self.decisions))
            for folder in earlier:
                shutil.rmtree(folder)
        return learnt.changes

    def _act(
        self,
        seen: Seen,
        change: Callable[[Document], Document],
        unloaded: Sequence[Verdict] = (),
        left_out: Sequence[ShownBox] = (),
    ) -> None:
        """Every key and button gives its verdict here. It is an action apart from any edit that was still waiting."""
        with self.lock:
            self.save()
            if self._edited and not self._edited.isdisjoint(self.frames_of(list(seen))[0]):
                self.catch_up()
                raise OutOfDateError("the frame has been edited since this page showed it")
            require_as_seen(seen, self.frames_with(seen))
            self._edit(seen, change)
            self._watcher.edited()
            self._last_batch = self._hand_in(self.frames_with(seen), unloaded, left_out)

    def _hand_in(
        self, frames: Sequence[Document], unloaded: Sequence[Verdict] = (), left_out: Sequence[ShownBox] = ()
    ) -> str:
        if not frames and not unloaded:
            self.crops.follow([])
            return ""
        edits = hand_in(self._run, self.session, frames, unloaded, left_out)
        self.logged += len(edits)
        for problem in edits.problems - self._told:
            self._progress.say(problem)
        self._told |= edits.problems
        self.crops.follow(frames)
        return edits.batch

    def _restore_undone(self) -> None:
        batches, counting, session = self._run.log.entries(), self._run.log.read(), self.session
        undone = [name for name, own in batches.items() if own.session == session.id and name not in counting]
        # A batch that was restored and is no longer undone has been redone.
        if not (new := [batches[name] for name in set(undone) ^ set(session.restored) if name in batches]):
            return
        touched = {place.frame_key for batch in new for place in (*batch.verdicts, *batch.marks)}
        session.restored = undone
        (logged, marked), classes = logged_in(self._run, session), self.decisions.job.present_classes
        frames = [
            {"_id": ObjectId(sample_id), **completeness(marked.get(frame.frame_key, frame.complete))}
            | as_fields(as_logged(self._originals[sample_id], frame, logged.get(frame.frame_key, {}), classes))
            for sample_id, frame in session.frames.items()
            if frame.frame_key in touched
        ]
        write_frames(self._collection, frames)
        write_stored(self._folder / SESSION_FILE, session)
        self._hand_in(self._watcher.edited())

    def _begin(self, learnt: Round) -> None:
        run, reviewer, decisions, self.can_audit = self._run, self._reviewer, learnt.decisions, learnt.is_final
        queues = {"audit": audit_queue(run, decisions, self._size, reviewer, only_whole=True) if self.can_audit else []}
        queues["queue"] = learning_queue(run, decisions, self._size, reviewer)
        self._load(decisions, queues)

    def _load(self, decisions: Decisions, queues: dict[str, list[RankedBox]]) -> None:
        if self.frames:
            self.save(everything=True)  # A tag may have been given meanwhile.
        run, reviewer, self._edited = self._run, self._reviewer, set()
        decisions = copy(decisions)
        decisions.verdicts = run.verdicts(decisions.job)
        self.dataset.clear()
        load = loading.load_frames(self.dataset, decisions, queues, self._pictures, run.shapes(decisions))
        write_frames(self._collection, load.documents)
        self.session = ReviewSession(
            id=uuid.uuid4().hex[:12],
            reviewer=reviewer,
            on_users_server=not (self._folder / DATABASE_FOLDER).exists(),
            database=self._collection.database.name,
            dataset=self.dataset.name,
            collection=self._collection.name,
            seen=decisions.index,
            frames=load.loaded,
        )
        write_stored(self._folder / SESSION_FILE, self.session)
        self.crops.refill()
        self.decisions, self.frames, self._watcher = decisions, load.frames, Watcher(self._collection)
        self.queues, self._appearances = queues, {}
        self._originals = {str(document["_id"]): document for document in load.documents}
        self._loaded_boxes = {str(box["_id"]): box for frame in load.documents for box in boxes_in(frame)}
        self._label_ids = {own.box.box_id: key for frame in load.loaded.values() for key, own in frame.boxes.items()}

    def _present(self, label_ids: Collection[str]) -> set[str]:
        return {str(box["_id"]) for frame in self.frames_with(label_ids) for box in boxes_in(frame)} & set(label_ids)

    def _edit(self, label_ids: Collection[str], change: Callable[[Document], Document]) -> None:
        def edited(box: Document) -> Document:
            tags = [tag for tag in box.get("tags") or [] if tag.strip().lower() not in (ACCEPT, REJECT)]
            return box | {"tags": tags} | change(box) if str(box["_id"]) in label_ids else box

        frames = self.frames_with(label_ids)
        write_frames(self._collection, [{"_id": f["_id"], **as_fields([*map(edited, boxes_in(f))])} for f in frames])

    def _read_appearances(self) -> Iterator[tuple[str, Array]]:
        evidence = self._run.all_evidence(self.decisions.job)
        label_ids = {frame.frame_key: frame.boxes for frame in self.session.frames.values()}
        for source, index, vectors in appearances(evidence, [(source, frame.index) for source, frame in self.frames]):
            # Boxes that a person drew come last, and have no row in the evidence.
            yield from zip(label_ids[source.digest, index], vectors.astype(np.float16), strict=False)
