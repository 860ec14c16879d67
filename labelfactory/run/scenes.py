"""A run's scenes: which frames each has, whether frames like them are labelled, and how labels did there when tested.

All of it is made after deciding, and is stored in the decisions' index. Only each frame's novelty has a file.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array, load_arrays
from labelfactory.core.errors import DamagedFileError
from labelfactory.media.cameras import NO_CAMERA
from labelfactory.run.choice import Tested
from labelfactory.run.job import Job
from labelfactory.run.verdicts.log import Place

# A few frames of any footage are odd. From so many, and such a share, they are footage of another kind.
_ODD_FRAMES, _ODD_SHARE = 4, 0.08
_UNFAMILIAR = "?"


class NamedFrame(Place):
    source: str

    @property
    def in_words(self) -> str:
        return self.source if self.time_s is None else f"{self.source} at {self.time_s:.2f} s"


class NextFrame(NamedFrame):
    scene: str
    # Why it is worth labelling, in a phrase.
    reason: str


class Stretch(BaseModel):
    """Some seconds of a video, most of whose frames are unfamiliar."""

    source: str
    start_s: float
    end_s: float


class Scene(BaseModel):
    name: str
    camera: str
    frames: int
    # Whether frames like it are labelled, or in a run of `detect` were trained on. None where that cannot be told.
    familiar: bool | None = None
    unfamiliar_frames: int = 0
    labeled_frames: int = 0
    # The median of its frames', where 1 is the limit of the familiar.
    novelty: float | None = None
    # Its most typical frame.
    shown: NamedFrame | None = None
    # By class id, from the trial and from the frames that were completed after it.
    tested: dict[int, Tested] = {}

    @property
    def has_unfamiliar_footage(self) -> bool:
        return self.familiar is False or self.unfamiliar_frames >= max(_ODD_FRAMES, _ODD_SHARE * self.frames)


class Survey(BaseModel):
    scenes: list[Scene]
    # By digest, as `spans_of` writes them.
    spans: dict[str, str] = {}
    # Every name that the run has given, so that a scene which has gone does not hand its name on.
    names_used: list[str] = []
    stretches: list[Stretch] = []
    next_frames: list[NextFrame] = []
    # By class id, on the frames that were completed after the trial, before anything was learnt from them.
    later: dict[int, Tested] = {}
    # In the decisions' folder. It has each frame's novelty, and the looks of labelled frames that are not sampled.
    file: str = ""


def spans_of(indices: Array, scenes: Array, is_unfamiliar: Array) -> str:
    """Such as `0:0 120:1?`: from frame 0 the first scene, and from frame 120 unfamiliar frames of the second."""
    starts = np.flatnonzero(np.diff(2 * scenes + is_unfamiliar, prepend=-1))
    return " ".join(f"{indices[at]}:{scenes[at]}{_UNFAMILIAR * bool(is_unfamiliar[at])}" for at in starts)


@lru_cache(8)
def _parsed(spans: str) -> tuple[list[int], list[str]]:
    pairs = [span.split(":") for span in spans.split()]
    return [int(start) for start, _ in pairs], [state for _, state in pairs]


def scene_name(camera: str, taken: Iterable[str]) -> str:
    """A camera's first scene has its name."""
    taken, stem = set(taken), "scene" if camera == NO_CAMERA else camera
    names = (stem if number == 1 and camera != NO_CAMERA else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


class Scenes:
    """Decisions that were stored before there were scenes have one for each camera."""

    def __init__(self, folder: Path, job: Job, survey: Survey | None, frames_by_camera: dict[str, int]) -> None:
        self._folder, self._job, self.is_surveyed = folder, job, survey is not None
        self.survey = survey or _by_camera(job, frames_by_camera)
        self.all: Sequence[Scene] = self.survey.scenes
        self.names = [scene.name for scene in self.all]

    @property
    def has_unfamiliar_footage(self) -> bool:
        return bool(self.survey.stretches) or any(scene.has_unfamiliar_footage for scene in self.all)

    def scene_of(self, digest: str, index: int) -> Scene | None:
        """A frame that was not sampled goes with the last that was. A source that is not the run's has none."""
        return self.all[int(state.rstrip(_UNFAMILIAR))] if (state := self._state_of(digest, index)) else None

    def name_of(self, digest: str, index: int) -> str:
        return scene.name if (scene := self.scene_of(digest, index)) else ""

    def is_unfamiliar(self, digest: str, index: int) -> bool:
        return self._state_of(digest, index).endswith(_UNFAMILIAR)

    def is_familiar(self, digest: str, index: int) -> bool | None:
        """None where that cannot be told."""
        scene = self.scene_of(digest, index)
        return None if scene is None or scene.familiar is None else not self.is_unfamiliar(digest, index)

    def may_hide_parts(self, digest: str, index: int) -> bool:
        """Whether a frame with no box could be one on which the machine sees nothing at all."""
        scene = self.scene_of(digest, index)
        return self.is_unfamiliar(digest, index) or (scene is not None and scene.familiar is False)

    def _state_of(self, digest: str, index: int) -> str:
        starts, states = _parsed(self.survey.spans.get(digest, ""))
        return states[max(bisect_right(starts, index) - 1, 0)] if states else ""

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """By scene, the names of the sources that show it."""
        found = defaultdict(list)
        for source in self._job.sources:
            for state in {state.rstrip(_UNFAMILIAR) for state in _parsed(self.survey.spans.get(source.digest, ""))[1]}:
                found[self.names[int(state)]].append(source.name)
        return {name: found[name] for name in self.names}

    def novelty_of(self, digest: str, index: int) -> float | None:
        """None where it cannot be told, or nothing is labelled."""
        indices, novelty = self._novelties.get(digest, (np.zeros(0), np.zeros(0)))
        at = int(np.searchsorted(indices, index))
        is_known = at < len(indices) and indices[at] == index and np.isfinite(novelty[at])
        return round(float(novelty[at]), 2) if is_known else None

    @cached_property
    def _novelties(self) -> dict[str, tuple[Array, Array]]:
        header, arrays = self.stored
        ends = np.cumsum([count for _, count in header.get("sources", [])], dtype=int)
        return {
            digest: (arrays["index"][end - count : end], arrays["novelty"][end - count : end])
            for (digest, count), end in zip(header.get("sources", []), ends, strict=True)
        }

    @cached_property
    def stored(self) -> tuple[dict[str, list[tuple[str, int]]], dict[str, Array]]:
        """The survey's file. Nothing depends on it, so one that is lost counts as empty."""
        with suppress(DamagedFileError):
            if self.survey.file:
                return load_arrays(self._folder / self.survey.file)
        return {}, {}


def _by_camera(job: Job, frames: dict[str, int]) -> Survey:
    scenes = [Scene(name=scene_name(camera, []), camera=camera, frames=count) for camera, count in frames.items()]
    numbers = {camera: number for number, camera in enumerate(frames)}
    spans = {own.digest: f"0:{numbers[own.camera]}" for own in job.sources if own.readable and own.camera in numbers}
    return Survey(scenes=scenes, spans=spans)
