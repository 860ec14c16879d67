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


class Tape:
    """All recordings end to end. A place is a position along it, and may lie between two frames."""

    def __init__(self, recordings: Sequence[Landmarks], windowing: Windowing) -> None:
        self.windowing = windowing
        self.points = np.concatenate([for_model(own.points, own.aspect, windowing.hands) for own in recordings])
        self._starts = np.cumsum([0, *(len(own.points) for own in recordings)])
        # Each recording's frames to one of the model's.
        self._strides = np.array([own.fps / windowing.fps for own in recordings])

    def rows(self, span: Span) -> slice:
        return slice(self._starts[span.recording] + span.start, self._starts[span.recording] + span.end)

    def middles(self, span: Span) -> tuple[Array, Array]:
        """Where a span's windows are centred, and the stride of each. Those near its ends reach past them."""
        rows, stride = self.rows(span), self._strides[span.recording]
        if not self.windowing.window:
            return np.array([(rows.start + rows.stop - 1) / 2]), np.array(
                [(span.end - span.start) / self.windowing.frames]
            )
        count = max(1, round((span.end - span.start) / stride / self.windowing.step))
        middles = (rows.start + rows.stop - 1) / 2 + (np.arange(count) - (count - 1) / 2) * stride * self.windowing.step
        return np.rint(middles).clip(rows.start, rows.stop - 1), np.full(count, stride)

    def places(self, middles: Array, strides: Array) -> Array:
        """Return (windows, frames + 1). A window that runs off its recording repeats the frame at that end."""
        own = np.searchsorted(self._starts, middles, side="right")[:, None]
        places = middles[:, None] + strides[:, None] * self.windowing.offsets
        return np.asarray(places.clip(self._starts[own - 1], self._starts[own] - 1))

    def at(self, places: Array) -> Array:
        first, second = (self.points[rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
        return blended(first, second, (places % 1).astype(np.float32)[..., None, None, None])


def blended(first: Array, second: Array, share: Array | np.float32) -> Array:
    """Between two frames, a hand is blended if both have it, and is otherwise as in the nearer."""
    between = first + (second - first) * share
    return np.where(np.isnan(between), np.where(share < 0.5, first, second), between)


def vote(chances: Array) -> tuple[int, float]:
    """The class that most windows choose, and its mean chance. That also settles a tie."""
    mean = chances.mean(axis=0)
    winner = int((np.bincount(chances.argmax(axis=1), minlength=len(mean)) + mean).argmax())
    return winner, float(mean[winner])
