"""A segmenter's folder: its weights, and a card that says how to run them."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array
from labelfactory.segmentation.decoding import Routine
from labelfactory.segmentation.metrics import Scores
from labelfactory.segmentation.settings import Looks, Shape
from labelfactory.training.history import History
from labelfactory.training.model_folder import read_model_card

Source = Literal["videos", "landmarks", "features"]


class Intake(BaseModel):
    """What the model reads."""

    source: Source
    fps: float
    looks: Looks | None = None
    # Of the backbone and the detector, by their roles.
    digests: dict[str, str] = {}
    hands: int = 2


class Layout(BaseModel):
    """How features become the temporal network's input."""

    # The shape of one frame of each block of features.
    blocks: dict[str, list[int]]
    # Each recording's own mean picture is taken away, which removes its clothes, light and clutter.
    centred: bool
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


class Trial(BaseModel):
    shape: Shape
    scores: Scores

    @property
    def merit(self) -> float:
        return self.scores.f1[50] + self.scores.accuracy


class Validation(BaseModel):
    """Of the recordings that were held out, before the model went on to learn from them too."""

    held_out: str
    overall: Scores
    by_subject: dict[str, Scores]
    # In frames. Rows are labels, and columns what the model said.
    confusion: list[list[int]]


class Card(BaseModel):
    format: Literal[1] = 1
    kind: Literal["segmenter"] = "segmenter"
    # The background comes first.
    classes: list[str]
    intake: Intake
    layout: Layout
    shape: Shape
    parameters: int
    routine: Routine
    model_digest: str
    # Names the data and the settings.
    key: str
    training: History
    validation: Validation | None
    trials: list[Trial] = []

    @property
    def rate(self) -> float:
        """Labels a second."""
        return self.intake.fps / self.layout.pool


def read_card(folder: Path) -> Card:
    return read_model_card(folder, Card, "segmenter", "train segmenter")
