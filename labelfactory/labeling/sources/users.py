"""What the user brings as a source of candidates: a model, another tool's predictions, or labels to be checked."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest
from labelfactory.core.progress import Progress
from labelfactory.detector.detector import Detector
from labelfactory.detector.seen import SeenFrames
from labelfactory.detector.ultralytics_onnx import UltralyticsDetector
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.scorer import Scorer, proposal_scores
from labelfactory.labeling.extraction.candidates import Candidates, DecodedFrame, FrameInput, decoded_frames, in_region
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.labeling.sources.detector import DetectorSource, appearances_of, with_appearances
from labelfactory.labeling.trial import MIN_PARTS, HeldOut, TrialFrames
from labelfactory.quality.matching import right_boxes
from labelfactory.run.choice import Fitted
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.given_boxes import GIVEN_NAME, GivenBoxes
from labelfactory.run.job import Job, Source, UsersSource
from labelfactory.run.outcomes import Reason
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import FrameKey, ResolvedVerdicts

# The lowest score that is stored, whatever the threshold comes to be.
FLOOR = 0.05
_THRESHOLDS = np.linspace(0.1, 0.9, 81)
# With fewer parts on complete frames, the source keeps its own threshold. So it does where that is nearly as good.
_PARTS_TO_TUNE_ON, _AS_GOOD = 10, 0.02
# The strength of a score of 1, which the decider can still tell from the rest, and that from which a box is in doubt.
_GREATEST_STRENGTH, _DOUBTFUL_STRENGTH = 1.9, 0.7
# Only keyframes ask for the size of the parts, and these sources have none.
_USUAL_PART_SIDE = 32
_NOT_LISTED = "the predictions lack some of its sampled frames"


def load_model(path: Path, device: str = "auto") -> Detector | UltralyticsDetector:
    return Detector(path, device=device) if path.is_dir() else UltralyticsDetector(path, device)


def digest_of(model: Detector | UltralyticsDetector, path: Path) -> str:
    return model.card.model_digest if isinstance(model, Detector) else file_digest(path)


class _UsersSource(CandidateSource):
    """It learns only its threshold. A stored `class_id` is a position among the classes that the run takes from it."""

    frame_s, sees_every_frame = 0.05, True
    _why_untried: ClassVar[str]

    @classmethod
    def applies_to(cls, job: Job) -> bool:
        return cls.name in job.users_sources

    @property
    def _given(self) -> UsersSource:
        return self.job.users_sources[self.name]

    @property
    def _class_ids(self) -> Array:
        return np.array(list(map(self.job.class_names.index, self._given.classes)))

    @abstractmethod
    def _boxes_on(self, source: Source, index: int, picture: Image.Image) -> Boxes | None:
        """None where it has nothing to say of the frame."""

    def _has_seen(self, frame: KnownFrame, picture: Image.Image) -> bool:
        return False

    def fit(self, frames: TrialFrames, progress: Progress) -> HeldOut:
        class_ids, found = self._class_ids, {}
        for frame in (*frames.known, *frames.others):
            if (picture := self._picture(frame)) and not self._has_seen(frame, picture):
                boxes = self._boxes_on(frame.source, frame.index, picture)
                if boxes is not None:
                    boxes = in_region(boxes, frame.source, picture.size)
                    found[frame.key] = boxes.with_columns(class_id=class_ids[boxes["class_id"]])
        held_out, nothing = HeldOut(), Boxes([], class_id=class_ids[:0], score=[], accepted=np.zeros(0, bool))
        if sum(len(frame.parts) for frame in frames.known if frame.key in found) < MIN_PARTS:
            progress.say(
                f"{self.title.capitalize()} cannot be tried, and will have no say: {self._why_untried}. "
                "Label a few other frames to have it tried."
            )
            held_out.boxes, found = dict.fromkeys((own.key for own in (*frames.known, *frames.others)), nothing), {}
        folds = [(frame, fold) for frame, fold in frames.folds if frame.key in found]
        for frame, fold in [*folds, *((own, -1) for own in frames.others if own.key in found)]:
            threshold = self._threshold([own for own, other in folds if other != fold], found)
            boxes = found[frame.key].take(_strengths(found[frame.key]["score"], threshold) >= _DOUBTFUL_STRENGTH)
            held_out.add(frame, boxes.with_columns(accepted=boxes["score"] >= threshold))
        threshold = self._threshold([frame for frame, _ in folds], found)
        held_out.fit = Fitted(key=self._given.key, fit_s=1, frame_s=self.frame_s, threshold=threshold)
        return held_out

    def _picture(self, frame: KnownFrame) -> Image.Image | None:
        try:
            return self.resources.footage.picture(frame.source, frame.index)
        except (InputError, OSError):  # Extraction reports these.
            return None

    def _threshold(self, frames: Sequence[KnownFrame], found: dict[FrameKey, Boxes]) -> float:
        """The middle one of those with about the best F1 on the complete frames."""
        usual, class_ids = self._given.threshold, self._class_ids
        pairs = [(found[own.key].take(own.shows(found[own.key])), own.boxes) for own in frames if own.complete]
        if (parts := sum(int(np.isin(true["class_id"], class_ids).sum()) for _, true in pairs)) < _PARTS_TO_TUNE_ON:
            return usual
        scores, right = (
            np.concatenate(own) for own in zip(*((a["score"], right_boxes(a, b)) for a, b in pairs), strict=True)
        )
        accepted = scores >= np.append(_THRESHOLDS, usual)[:, None]
        f1 = 2 * (accepted & right).sum(axis=1) / (accepted.sum(axis=1) + parts)
        is_good = f1 >= f1.max() - _AS_GOOD
        return usual if is_good[-1] else round(float(np.quantile(_THRESHOLDS[is_good[:-1]], 0.5, method="lower")), 2)

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        frames = (self._frame_of(DecodedFrame(own.source, own.index, None, own.picture)) for own in inputs)
        return [Candidates(frame.boxes, 0, Shortcut.NONE) for frame in frames]

    def extract(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        return map(self._frame_of, decoded_frames(shard, footage))

    def _frame_of(self, item: DecodedFrame) -> Frame:
        if item.picture is None:
            return item.as_frame(Boxes([]))
        if (boxes := self._boxes_on(item.source, item.index, item.picture)) is None:
            # To take it as empty would teach its parts as background. A labelled frame has people's boxes.
            if item.index not in self.job.labeled_frames.get(item.source.digest, []):
                return DecodedFrame(item.source, item.index, item.time, None, _NOT_LISTED).as_frame(Boxes([]))
            boxes = Boxes([], score=np.zeros(0, np.float32), class_id=np.zeros(0, np.int32))
        return item.as_frame(with_appearances(in_region(boxes, item.source, item.picture.size), item.picture))

    def scorer(self, sample: CandidateBatch, verdicts: ResolvedVerdicts, progress: Progress) -> Scorer:
        fitted = self.job.choice.fits.get(self.name)
        return _UsersScorer(self._class_ids, (fitted and fitted.threshold) or self._given.threshold)

    @property
    def part_side(self) -> float:
        return _USUAL_PART_SIDE

    def embed(self, crops: Sequence[Image.Image]) -> Array:
        return appearances_of(crops)

    def describe(self) -> str:
        return f"Model: {self._given.path.name}."


class ModelSource(_UsersSource):
    name, title = "model", "your model"
    _why_untried = "it was trained on the labelled frames"

    @cached_property
    def _model(self) -> Detector | UltralyticsDetector:
        model = load_model(path := self._given.path, self.job.recipe.device)
        if digest_of(model, path) != self._given.digest:
            raise InputError(f"{path} is no longer the model that {self.run.folder} was given. Run `expand` again.")
        return model

    @cached_property
    def _seen(self) -> SeenFrames | None:
        return SeenFrames(self._given.path, self._model.card) if isinstance(self._model, Detector) else None

    def load(self) -> None:
        _ = self._model

    def _boxes_on(self, source: Source, index: int, picture: Image.Image) -> Boxes:
        return self._given.taken_from(self._model.find(picture, FLOOR))

    def _has_seen(self, frame: KnownFrame, picture: Image.Image) -> bool:
        source, seen = frame.source, self._seen
        time_s = float(self.resources.footage.timeline(source).time(frame.index)) if source.is_video else None
        return bool(seen and (seen.has_frame(source.digest, time_s) or seen.has_copy(picture, frame.boxes.xyxy)))


class PredictionsSource(_UsersSource):
    name, title = "predictions", "your file of predictions"
    _why_untried = "it lacks the labelled frames"

    @cached_property
    def _boxes(self) -> GivenBoxes:
        return GivenBoxes.load(self.run.evidence_folder(self.job, self.name) / GIVEN_NAME)

    def load(self) -> None:
        _ = self._boxes

    def _boxes_on(self, source: Source, index: int, picture: Image.Image) -> Boxes | None:
        boxes = self._boxes.on((source.digest, index))
        return None if boxes is None else boxes.take(boxes["score"] >= min(FLOOR, self._given.threshold))

    def describe(self) -> str:
        return f"Predictions: {self._given.path.name}."


class _UsersScorer(Scorer):
    found, too_weak = Reason.DETECTED, Reason.WEAKLY_DETECTED

    def __init__(self, classes: Array, threshold: float) -> None:
        super().__init__(classes, CandidateBatch([]))
        self._threshold = threshold

    def score(self, batch: CandidateBatch) -> Array:
        return proposal_scores(_strengths(batch.boxes["score"], self._threshold))

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        return self.surely(self.classes[batch.boxes["class_id"]]), np.zeros(len(batch.boxes), bool)


def _strengths(scores: Array, threshold: float) -> Array:
    return np.asarray(np.interp(scores, [0, threshold, 1], [0, 1, _GREATEST_STRENGTH]))


class LabelsSource(DetectorSource):
    """In a run of `check`, the given labels stand where a detector's boxes would. A verdict changes only its own."""

    name, title = "labels", "the labels"

    @classmethod
    def applies_to(cls, job: Job) -> bool:
        return job.is_check

    @cached_property
    def _boxes(self) -> GivenBoxes:
        return GivenBoxes.load(self.run.plan_folder(self.job) / GIVEN_NAME)

    def load(self) -> None:
        _ = self._boxes

    def extract(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        for item in decoded_frames(shard, footage):
            boxes = self._boxes.frames[item.source.digest, item.index]
            yield item.as_frame(with_appearances(boxes, item.picture) if item.picture else Boxes([]))

    @property
    def device(self) -> str:
        return "cpu"

    def describe(self) -> str:
        return "Reading the labelled frames."
