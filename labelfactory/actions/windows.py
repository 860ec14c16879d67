"""Windows of landmarks at a model's frame rate, whatever the rates of the recordings."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from labelfactory.actions.landmarks import Landmarks
from labelfactory.actions.recordings import Span
from labelfactory.core.arrays import Array

# With no sliding window, a whole span is stretched to this many frames.
_WHOLE_SPAN_FRAMES = 16
# These channels tell a network where the span that it classifies begins and ends. They are 0 where that is unknown.
BOUNDARY_CHANNELS, _BOUNDARY_REACH = 3, 16
Joints = Literal["all", "thumb-index"]


class Windowing(BaseModel):
    # In frames at `fps`. 0 means no sliding window.
    window: int = Field(ge=0, le=512)
    step: int = Field(ge=1)
    fps: float = Field(gt=0)
    hands: int = Field(ge=1, le=2)
    joints: Joints

    @property
    def frames(self) -> int:
        return self.window or _WHOLE_SPAN_FRAMES

    @property
    def offsets(self) -> Array:
        """From a window's middle, which it names. There is one more at the start, for the first frame's speed."""
        return np.arange(-1, self.frames) - self.frames // 2


def for_model(points: Array, aspect: float, hands: int) -> Array:
    """Make the axes of one scale. A model of one hand gets the one that is seen more; a lone hand counts as right."""
    points = points * np.array([aspect, 1, aspect], np.float32)
    if points.shape[1] < hands:
        return np.concatenate([np.full_like(points, np.nan), points], axis=1)
    return np.asarray(
        points[:, [np.isfinite(points[..., 0, 0]).sum(axis=0).argmax()]] if points.shape[1] > hands else points
    )


class WindowDataset:
    """All recordings end to end. A position along them may lie between two frames."""

    def __init__(self, recordings: Sequence[Landmarks], windowing: Windowing) -> None:
        self.windowing = windowing
        self.points = np.concatenate([for_model(own.points, own.aspect, windowing.hands) for own in recordings])
        self.starts = np.cumsum([0, *(len(own.points) for own in recordings)])
        # Each recording's frames to one of the model's.
        self.strides = np.array([own.fps / windowing.fps for own in recordings])

    def rows(self, span: Span) -> slice:
        return slice(self.starts[span.recording] + span.start, self.starts[span.recording] + span.end)

    def layout(self, span: Span) -> Array:
        """A row for each of a span's windows: its middle, its stride, and the span's start and end."""
        rows, stride = self.rows(span), self.strides[span.recording]
        if not self.windowing.window:
            stretched = (span.end - span.start) / self.windowing.frames
            return np.array([[(rows.start + rows.stop - 1) / 2, stretched, rows.start, rows.stop]])
        count = max(1, round((span.end - span.start) / stride / self.windowing.step))
        middles = (rows.start + rows.stop - 1) / 2 + (np.arange(count) - (count - 1) / 2) * stride * self.windowing.step
        middles = np.rint(middles).clip(rows.start, rows.stop - 1)
        # Windows with no hand would outvote the rest wherever hands are hard to find.
        if (seen := np.isfinite(self.points[middles.astype(int), :, 0, 0]).any(axis=1)).any():
            middles = middles[seen]
        return np.column_stack(np.broadcast_arrays(middles, stride, rows.start, rows.stop))

    def positions(self, layout: Array) -> Array:
        """Return (windows, frames + 1). One may reach past its span. Past its recording, it repeats the last frame."""
        middles, strides = layout.T[:2]
        own = np.searchsorted(self.starts, middles, side="right")[:, None]
        positions = middles[:, None] + strides[:, None] * self.windowing.offsets
        return np.asarray(positions.clip(self.starts[own - 1], self.starts[own] - 1))

    def boundaries(self, layout: Array) -> Array:
        """Return (windows, frames, channels): whether a frame is in its span, and how far from each end of it."""
        positions, (strides, starts, ends) = self.positions(layout)[:, 1:] + 0.5, layout.T[1:, :, None]
        inward = np.stack([positions - starts, ends - positions], axis=2) / strides[..., None]
        inside = np.sign(inward.min(axis=2, keepdims=True))
        # Far from an end all frames look alike, so a long span cannot be known by its length.
        return 2 * np.concatenate([inside, np.tanh(inward / _BOUNDARY_REACH)], axis=2, dtype=np.float32)

    def at(self, positions: Array) -> Array:
        first, second = (self.points[rounded(positions).astype(int)] for rounded in (np.floor, np.ceil))
        return blended(first, second, (positions % 1).astype(np.float32)[..., None, None, None])


def blended(first: Array, second: Array, share: Array | np.float32) -> Array:
    """Between two frames, a hand is blended if both have it, and is otherwise as in the nearer."""
    between = first + (second - first) * share
    return np.where(np.isnan(between), np.where(share < 0.5, first, second), between)


def vote(probabilities: Array) -> tuple[int, float]:
    """The class that most windows choose, and its mean probability. That also settles a tie."""
    mean = probabilities.mean(axis=0)
    winner = int((np.bincount(probabilities.argmax(axis=1), minlength=len(mean)) + mean).argmax())
    return winner, float(mean[winner])
