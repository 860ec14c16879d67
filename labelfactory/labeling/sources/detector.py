"""A trained detector as the source of candidates, for `detect`. It learns from verdicts by being trained again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import pixel_bounds
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import Progress
from labelfactory.detector.detector import DOUBTFUL_SHARE, FLOOR_SHARE, Detector
from labelfactory.detector.runtimes import has_cuda
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.extraction.candidates import Candidates, DecodedFrame, FrameInput, decoded_frames, in_region
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.labeling.trial import HeldOut, TrialFrames
from labelfactory.media.prefetch import mapped_ahead
from labelfactory.run.decisions import Thresholds
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import ResolvedVerdicts
from labelfactory.tracking.tracker import Tracker

_APPEARANCE_SIDE = 8
# A small network gains less from a second core than a second frame does. With more frames, decoding is the limit.
_MAX_FRAMES_AT_ONCE = 4


class DetectorSource(CandidateSource):
    name, title = "detector", "the detector"

    @classmethod
    def applies_to(cls, job: Job) -> bool:
        return job.detector is not None and not job.is_check

    @cached_property
    def _detector(self) -> Detector:
        given = self.job.detector
        assert given
        callers = min(allotted_cores(), _MAX_FRAMES_AT_ONCE)
        detector = Detector(given.path, self.resources.runtime, callers, self.job.recipe.device)
        if detector.card.model_digest != given.digest:
            raise InputError(f"{given.path} is no longer the model that made {self.run.folder}.")
        return detector

    def fit(self, frames: TrialFrames, progress: Progress) -> HeldOut:
        """It learns nothing here, so every frame is held out."""
        scorer, held_out = _DetectionScorer(self.job), HeldOut()
        for frame in (*frames.known, *frames.others):
            picture = self.resources.footage.picture(frame.source, frame.index)
            found = in_region(self._detector.find(picture, scorer.prior.reject), frame.source, picture.size)
            is_sure = found["score"] >= scorer.prior.accept
            held_out.add(frame, found.with_columns(class_id=scorer.classes[found["class_id"]], accepted=is_sure))
        return held_out

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        return [Candidates(_candidates(self._detector, own.source, own.picture), 0, Shortcut.NONE) for own in inputs]

    def extract(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        return detected_frames(self._detector, shard, footage)

    def scorer(self, sample: CandidateBatch, verdicts: ResolvedVerdicts, progress: Progress) -> Scorer:
        return _DetectionScorer(self.job)

    @property
    def part_side(self) -> float:
        return self._detector.card.preprocessing.part_side

    def embed(self, crops: Sequence[Image.Image]) -> Array:
        return appearances_of(crops)

    def load(self) -> None:
        _ = self._detector

    @property
    def device(self) -> str:
        return self.job.recipe.device if self.resources.runtime != "openvino" and has_cuda() else "cpu"

    def describe(self) -> str:
        return f"Model: {self._detector.card.architecture} ({self._detector.runtime})."


class _DetectionScorer(Scorer):
    """The model's card gives the threshold. A stored `class_id` is a position among the model's own classes."""

    full_score, found, too_weak, is_adjustable = 1, Reason.DETECTED, Reason.WEAKLY_DETECTED, False

    def __init__(self, job: Job) -> None:
        assert job.detector
        super().__init__(np.array([job.class_names.index(name) for name in job.detector.classes]), CandidateBatch([]))
        self.prior = Thresholds(accept=job.detector.threshold, reject=DOUBTFUL_SHARE * job.detector.threshold)
        self._motion = Tracker()

    def score(self, batch: CandidateBatch) -> Array:
        return batch.boxes["score"]

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        return self.surely(self.classes[batch.boxes["class_id"]]), np.zeros(len(batch.boxes), bool)

    def start_video(self) -> None:
        self._motion = Tracker(self._motion.next_track)

    def link(self, batch: CandidateBatch, scored: Boxes, alive: Array) -> None:
        """Its embeddings are too poor to link by, so this goes by motion, as counting does."""
        for frame, rows in zip(batch.frames, batch.rows, strict=True):
            if frame.time is not None and not frame.problem:
                boxes = frame.boxes.take(alive[rows])
                is_weak = boxes["score"] < self.prior.accept
                tracked = self._motion.update(boxes, frame.time, is_weak, size=frame.size)
                scored["track"][rows][alive[rows]] = tracked["track"]


def detected_frames(detector: Detector, shard: Shard, footage: Footage) -> Iterator[Frame]:
    def detected(item: DecodedFrame) -> Frame:
        if item.picture is None:
            return item.as_frame(Boxes([]))
        frame, limits = item.as_frame(_candidates(detector, item.source, item.picture)), detector.limits
        # The look must be of the piece that it was trained on, or every frame would be unfamiliar.
        if limits and limits.regions and item.source.roi is None:
            return replace(frame, look=limits.look_of(item.picture))
        return frame

    return mapped_ahead(detected, decoded_frames(shard, footage), detector.callers)


def _candidates(detector: Detector, source: Source, picture: Image.Image) -> Boxes:
    found = in_region(detector.find(picture, FLOOR_SHARE * detector.card.threshold), source, picture.size)
    return with_appearances(found, picture)


def appearances_of(crops: Sequence[Image.Image]) -> Array:
    return _appearances([crop.resize((_APPEARANCE_SIDE,) * 2, Image.Resampling.BOX) for crop in crops])


def with_appearances(found: Boxes, picture: Image.Image) -> Boxes:
    tiny = [picture.resize((_APPEARANCE_SIDE,) * 2, Image.Resampling.BOX, pixel_bounds(box)) for box in found.xyxy]
    return found.with_columns(embedding=_appearances(tiny))


def _appearances(tiny: Sequence[Image.Image]) -> Array:
    """A tiny copy of each crop stands in for an embedding. It is enough to vary a queue, and to sort by similarity."""
    colours = np.reshape([np.asarray(crop) for crop in tiny], (-1, _APPEARANCE_SIDE**2, 3)).transpose(0, 2, 1)
    return unit(colours - 127.5).astype(np.float16)
