"""Short labelled videos as arrays, and edited copies of them."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from labelfactory.report.videos import write_video

FPS = 5


def frames_of(path: Path) -> np.ndarray:
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def write_frames(path: Path, frames: np.ndarray) -> Path:
    if not path.exists():
        write_video(path, ((Fraction(at, FPS), Image.fromarray(frame)) for at, frame in enumerate(frames)))
    return path


def labels_of(steps: list, video: str, names: list[str], frames: int | None = None) -> np.ndarray:
    """Each frame's position in `names`, and a number that is no step's where no row covers it."""
    own = [step for step in steps if step.video == video]
    labels = np.full(frames or round(own[-1].end_s * FPS), len(names))
    for step in own:
        labels[round(step.start_s * FPS) : round(step.end_s * FPS)] = names.index(step.label)
    return labels


def shares_of(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels) / len(labels)


def in_order(frames: np.ndarray, labels: np.ndarray, order: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """A copy with those steps in turn, and its labels. Every join is faded, so the edited ones look no different."""
    kept = np.concatenate([np.flatnonzero(labels == step) for step in order])
    return crossfaded(frames[kept], labels[kept]), labels[kept]


def steps_of(shares: np.ndarray, frames: int) -> np.ndarray:
    """The baseline that ignores the picture: each step in turn, for its share of the time."""
    return np.searchsorted(shares.cumsum(), (np.arange(frames) + 0.5) / frames)


def crossfaded(frames: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Spread each change of step over four frames, so that no cut marks it."""
    faded = frames.copy()
    for cut in np.flatnonzero(np.diff(labels)) + 1:
        for at, share in zip(range(cut - 2, cut + 2), (0.2, 0.4, 0.6, 0.8), strict=True):
            faded[at] = (1 - share) * frames[min(at, cut - 1)] + share * frames[max(at, cut)]
    return faded
