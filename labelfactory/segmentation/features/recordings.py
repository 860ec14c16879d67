"""A video, a landmarks file or a features file, each read as pieces of named blocks at the model's rate."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from labelfactory.actions.landmarks import load_landmarks
from labelfactory.actions.windows import WindowDataset, Windowing
from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import file_digest
from labelfactory.core.progress import Advance
from labelfactory.media.ticks import Ticks
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.card import InputSpec, RecordingKind
from labelfactory.segmentation.features.cameras import views_of
from labelfactory.segmentation.features.extractor import FeatureExtractor, block_names
from labelfactory.segmentation.features.motion import busiest_point, is_within
from labelfactory.segmentation.features.videos import PIECE_FRAMES, VideoFeatures

Piece = dict[str, Array]


def kind_of_recording(path: Path) -> RecordingKind:
    if (suffix := path.suffix.lower()) not in VIDEO_SUFFIXES | {".npz", ".npy"}:
        raise InputError(f"{path} is not a video, a landmarks file (.npz) or a features file (.npy).")
    return "landmarks" if suffix == ".npz" else "features" if suffix == ".npy" else "videos"


class Recording(ABC):
    path: Path
    frames: int
    seconds: float
    damage = ""

    @property
    def key(self) -> object:
        return file_digest(self.path, sampled=True)

    @property
    def absent(self) -> Array:
        """Which frames are known to show no hand."""
        return np.zeros(self.frames, bool)

    @property
    def activities(self) -> list[Array]:
        """For each camera, where in the frame the work goes on."""
        return []

    @abstractmethod
    def pieces(self, advance: Advance = lambda _: None, starts: Sequence[int] = ()) -> Iterator[Piece]:
        """Each block is (frames, ...), and NaN where a thing is absent. `starts` picks pieces by first frame."""


class Excerpt(Recording):
    """Some of a recording's frames, end to end. Pieces that hold none of them are never read."""

    def __init__(self, whole: Recording, kept: Array) -> None:
        self._whole, self._kept, self.path, self.frames = whole, kept, whole.path, int(kept.sum())
        self.seconds = whole.seconds * kept.mean()

    @property
    def key(self) -> object:
        return [self._whole.key, np.flatnonzero(np.diff(self._kept, prepend=False)).tolist()]

    @property
    def absent(self) -> Array:
        return np.asarray(self._whole.absent[self._kept])

    def pieces(self, advance: Advance = lambda _: None, starts: Sequence[int] = ()) -> Iterator[Piece]:
        starts = starts or (np.unique(np.flatnonzero(self._kept) // PIECE_FRAMES) * PIECE_FRAMES).tolist()
        for start, piece in zip(starts, self._whole.pieces(starts=starts), strict=True):
            kept = self._kept[start : start + PIECE_FRAMES]
            advance(int(kept.sum()))
            yield {name: values[kept] for name, values in piece.items()}


class _Videos(Recording):
    def __init__(self, path: Path, inputs: InputSpec, extractor: FeatureExtractor) -> None:
        cameras, fps = extractor.features.cameras, inputs.fps
        paths = views_of(path, list(cameras)) if cameras else [path]
        self._views = [Ticks(own, fps, offset) for own, offset in zip(paths, [*cameras.values()] or [0], strict=True)]
        self.path, self.frames, self.seconds = path, self._views[0].count, self._views[0].seconds
        for view in self._views:
            if min(self.seconds, view.seconds - view.offset_s) - max(0, -view.offset_s) < self.seconds / 2:
                if view.timeline.damage:
                    raise UnreadableError(f"{view.path}: {view.timeline.damage}.")
                raise InputError(f"{view.path} covers under half of {path}. Check the camera's offset, in seconds.")
        self.damage = "; ".join(view.timeline.damage for view in self._views if view.timeline.damage)
        self._features = [VideoFeatures(view, extractor, self.frames) for view in self._views]
        for own, usual in zip(self._features, inputs.work_areas, strict=False):
            # A camera that has been moved, or another station's, has a work area of its own.
            own.work_area = usual if is_within(busiest_point(own.activity), usual) else None
        self._names = block_names(extractor.features)

    @property
    def activities(self) -> list[Array]:
        return [own.activity for own in self._features]

    @property
    def key(self) -> object:
        return [view.digest for view in self._views]

    def pieces(self, advance: Advance = lambda _: None, starts: Sequence[int] = ()) -> Iterator[Piece]:
        stored = set(self._names.values())
        streams = (
            own.pieces(stored, (lambda _: None) if at else advance, starts) for at, own in enumerate(self._features)
        )
        for views in zip(*streams, strict=True):
            for view in (view for view in views if "landmarks" in view):
                view["landmarks"] = _of_hands(np.concatenate([view["landmarks"][:1], view["landmarks"]]))
            yield {f"{name}/{at}": view[own] for at, view in enumerate(views) for name, own in self._names.items()}


class _Landmarks(Recording):
    def __init__(self, path: Path, fps: float, hands: int) -> None:
        landmarks = load_landmarks(path)
        self._dataset = WindowDataset([landmarks], Windowing(window=1, step=1, fps=fps, hands=hands, joints="all"))
        self.path, self.seconds, self._stride = path, landmarks.seconds, landmarks.fps / fps
        self.frames = max(1, round(self.seconds * fps))

    @property
    def absent(self) -> Array:
        rows = np.rint(np.arange(self.frames) * self._stride).astype(int).clip(max=len(self._dataset.points) - 1)
        return np.asarray(np.isnan(self._dataset.points[rows, :, 0, 0]).all(axis=1))

    def pieces(self, advance: Advance = lambda _: None, starts: Sequence[int] = ()) -> Iterator[Piece]:
        for start in starts or range(0, self.frames, PIECE_FRAMES):
            positions = np.arange(start - 1, min(start + PIECE_FRAMES, self.frames)) * self._stride
            yield {"landmarks": _of_hands(self._dataset.at(positions.clip(0, len(self._dataset.points) - 1)))}
            advance(len(positions) - 1)


def _of_hands(points: Array) -> Array:
    """Describe each frame but the first."""
    from labelfactory.actions.learning.features import pose_features  # It imports torch.

    return pose_features(points)


class _Features(Recording):
    def __init__(self, path: Path, fps: float, own_fps: float) -> None:
        self.path, self._stride = path, own_fps / fps
        self.seconds = self._opened().shape[1] / own_fps
        self.frames = max(1, round(self.seconds * fps))

    def _opened(self) -> Array:
        try:
            values: Array = np.load(self.path, mmap_mode="r")
        except (ValueError, EOFError):
            raise UnreadableError(f"{self.path} is not a whole .npy file of numbers.") from None
        if not isinstance(values, np.ndarray) or values.ndim != 2 or not values.size or values.dtype.kind not in "fiub":
            raise UnreadableError(f"{self.path} must hold one array of numbers, of the shape (dimensions, time).")
        return values

    def pieces(self, advance: Advance = lambda _: None, starts: Sequence[int] = ()) -> Iterator[Piece]:
        for start in starts or range(0, self.frames, PIECE_FRAMES):
            # Opened for each piece, so that the pages that were read are let go.
            values, ticks = self._opened(), np.arange(start, min(start + PIECE_FRAMES, self.frames))
            columns = ((ticks + 0.5) * self._stride).astype(int).clip(max=values.shape[1] - 1)
            yield {"features": np.asarray(values[:, columns].T, np.float32)}
            advance(len(ticks))


def open_recording(
    path: Path, inputs: InputSpec, extractor: FeatureExtractor | None, fps: float | None = None
) -> Recording:
    """`fps` is a features file's rate, where it is not the model's."""
    if kind_of_recording(path) != inputs.kind:
        raise InputError(f"This model reads {inputs.kind}, and {path} is not of that kind.")
    if extractor:
        return _Videos(path, inputs, extractor)
    if inputs.kind == "landmarks":
        return _Landmarks(path, inputs.fps, inputs.hands)
    return _Features(path, inputs.fps, fps or inputs.fps)
