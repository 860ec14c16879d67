"""A segmenter's folder: its weights, and a card that says how to run them."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array
from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.segmentation.decoding import StepPrior, Weights
from labelfactory.segmentation.metrics import Scores
from labelfactory.segmentation.settings import FeatureSettings, NetworkConfig
from labelfactory.training.history import History
from labelfactory.training.model_folder import read_model_card

RecordingKind = Literal["videos", "landmarks", "features"]


class InputSpec(KeepsKeys):
    """What the model reads."""

    kind: RecordingKind = stored_as("source")
    fps: float
    features: Annotated[FeatureSettings | None, stored_as("looks")] = None
    # Of the backbone and the detector, by their roles.
    digests: dict[str, str] = {}
    hands: int = 2
    # For each camera, the middle of the training videos' work area.
    work_areas: list[tuple[float, float]] = []


class InputLayout(BaseModel):
    """How features become the temporal network's input."""

    # The shape of one frame of each block of features.
    blocks: dict[str, list[int]]
    # Each recording's own mean picture is taken away, which removes its clothes, light and clutter.
    centred: bool
    # A features file is brought to its own mean and spread, for the same reason.
    standardised: bool = False
    # The linear model knows so many successive parts of each step.
    parts: int = 1
    # So many frames are averaged into one.
    pool: int
    # The mean length of a step, and what the network sees at once, both in such frames.
    step_frames: float
    window: int
    # The class of frames that show no hand, where training gave nearly all of those one class.
    without_hands: int | None

    def pooled(self, by_frame: Array) -> Array:
        """The middle one of each pool."""
        middles = np.arange(0, len(by_frame), self.pool) + self.pool // 2
        return np.asarray(by_frame[middles.clip(max=len(by_frame) - 1)])

    def shown(self, absent: Array) -> Array:
        """The pooled frames that are decoded. A step goes on across the others, as when a hand is lost for a moment."""
        return ~self.pooled(absent & (self.without_hands is not None))


class SearchTrial(KeepsKeys):
    config: NetworkConfig = stored_as("shape")
    scores: Scores

    @property
    def objective(self) -> float:
        return self.scores.f1[50] + self.scores.accuracy


class SegmenterValidation(BaseModel):
    """Of the recordings that were held out, before the model went on to learn from them too."""

    held_out: str
    overall: Scores
    by_subject: dict[str, Scores]
    # In frames. Rows are labels, and columns predictions.
    confusion: list[list[int]]


class SegmenterCard(KeepsKeys):
    format: Literal[1, 2] = 2
    kind: Literal["segmenter"] = "segmenter"
    # The background comes first.
    classes: list[str]
    inputs: InputSpec = stored_as("intake")
    layout: InputLayout
    config: NetworkConfig = stored_as("shape")
    parameters: int
    prior: StepPrior = stored_as("routine")
    weights: Weights = Weights()
    model_digest: str
    # Names the data and the settings.
    key: str
    training: History
    validation: SegmenterValidation | None
    trials: list[SearchTrial] = []

    @property
    def rate(self) -> float:
        """Labels a second."""
        return self.inputs.fps / self.layout.pool


def read_card(folder: Path) -> SegmenterCard:
    return read_model_card(folder, SegmenterCard, "segmenter", "train segmenter")
