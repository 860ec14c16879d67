"""Long recordings with known cycles, put together from the frame features of short ones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.edited_videos import crossfaded, frames_of, labels_of, write_frames
from labelfactory.core.steps import Step, read_steps
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.observations import BLOCKS, FPS
from labelfactory.segmentation.card import InputSpec
from labelfactory.segmentation.decoding import segments_of
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import changes, motion_map, thumbnail, work_area_of
from labelfactory.segmentation.features.recordings import open_recording
from labelfactory.segmentation.features.videos import VideoFeatures
from labelfactory.segmentation.settings import FeatureSettings
from labelfactory.station.signals import Signal, signals_of

OPERATORS = ("O1", "O2", "O3", "O4")
IDLE = -1
# Of a camera's noise, in levels.
NOISE, STILL_FRAMES = 3, 22


@dataclass
class Shift:
    """It stands for a `Recording`."""

    blocks: dict
    rate: float
    names: list[str]
    # For each frame: its step and its cycle, or `IDLE`, and whose work it is.
    labels: np.ndarray
    cycles: np.ndarray
    people: np.ndarray
    absent: np.ndarray

    @property
    def frames(self) -> int:
        return len(self.labels)

    def pieces(self, advance=None):
        yield self.blocks

    def signal(self) -> Signal:
        return signals_of({"shift": self}, self.rate)[0]

    def rows(self, cycle: int) -> list[Step]:
        runs = segments_of(np.where(self.cycles == cycle, self.labels, IDLE))
        return [Step("shift", a / self.rate, b / self.rate, self.names[at]) for at, a, b in runs if at != IDLE]

    def whole_cycles(self, person: str | None = None) -> list[int]:
        """A cycle that the shift's start cuts off has the number 0."""
        return [at for at in np.unique(self.cycles[self.people == person] if person else self.cycles) if at > 0]


def joined(parts: list[Shift]) -> Shift:
    columns = (
        np.concatenate([getattr(own, name) for own in parts]) for name in ("labels", "cycles", "people", "absent")
    )
    blocks = {name: np.concatenate([own.blocks[name] for own in parts]) for name in parts[0].blocks}
    return Shift(blocks, parts[0].rate, parts[0].names, *columns)


def taken(shift: Shift, frames: np.ndarray, cycle: int | None = None) -> Shift:
    blocks = {name: values[frames] for name, values in shift.blocks.items()}
    cycles = shift.cycles[frames] if cycle is None else np.full(len(frames), cycle)
    return Shift(
        blocks, shift.rate, shift.names, shift.labels[frames], cycles, shift.people[frames], shift.absent[frames]
    )


class Grille:
    """Each HVAC operator's one cycle, and their bench standing still."""

    def __init__(self, shared: Path, work: Path, faded: bool = False) -> None:
        """With `faded`, no cut in the video marks a change of step."""
        data = shared / "data/steps/hvac-grille"
        steps, extractor = read_steps(data / "labels.csv"), FeatureExtractor(FeatureSettings())
        self.names = list(dict.fromkeys(step.label for step in steps))
        ticks = {name: Ticks(data / "media" / f"{name}.mp4", FPS) for name in OPERATORS}
        labels = {name: labels_of(steps, f"{name}.mp4", self.names) for name in OPERATORS}
        for name, own in ticks.items() if faded else ():
            frames = crossfaded(frames_of(own.path), labels[name])
            ticks[name] = Ticks(write_frames(work / f"{name} faded.mp4", frames), FPS)
        area = work_area_of([VideoFeatures(own, extractor).activity for own in ticks.values()])
        self.cycle, self.still = {}, {}
        for name, own in ticks.items():
            video = VideoFeatures(own, extractor, work_area=area)
            (blocks,) = video.pieces(BLOCKS, lambda _: None)
            self.cycle[name] = self._shift(blocks, labels[name], name)
            if not (path := work / f"{name}{' faded' * faded} still.npz").exists():
                work.mkdir(parents=True, exist_ok=True)
                np.savez(path, **still_blocks(*own.pictures([own.count - 1]), extractor, video.activity, area))
            self.still[name] = self._shift(dict(np.load(path)), np.full(STILL_FRAMES - 2, IDLE), name)

    def _shift(self, blocks: dict, labels: np.ndarray, name: str) -> Shift:
        return Shift(
            blocks, FPS, self.names, labels, labels * 0, np.full(len(labels), name), np.zeros(len(labels), bool)
        )

    def in_order(self, name: str, order, cycle: int = 1) -> Shift:
        own = self.cycle[name]
        return taken(own, np.concatenate([np.flatnonzero(own.labels == step) for step in order]), cycle)

    def joined(self, people) -> Shift:
        """Their cycles as filmed, end to end. No frame comes twice."""
        return joined([self.in_order(name, range(len(self.names)), at) for at, name in enumerate(people, 1)])

    def shift(self, people, each: int, seed: int) -> Shift:
        """So many copies of each one's cycle. The pace drifts, each step has its own, and pauses follow some cycles."""
        random, parts, pace = np.random.default_rng(seed), [], 0.0
        for number, name in enumerate(np.repeat(people, each)):
            own, pace = self.cycle[name], 0.8 * pace + random.normal(0, 0.08)
            frames = np.concatenate(
                [
                    np.linspace(start, end - 1, round((end - start) * np.exp(random.normal(pace, 0.15)))).round()
                    for _, start, end in segments_of(own.labels)
                ]
            ).astype(int)
            parts.append(taken(own, frames[int(random.uniform(0.3, 0.7) * len(frames)) * (not number) :], number))
            if random.random() < 0.3:
                parts.append(
                    taken(self.still[name], random.integers(STILL_FRAMES - 2, size=random.integers(25, 450)), IDLE)
                )
        return joined(parts)


def still_blocks(picture: Image.Image, extractor: FeatureExtractor, activity: np.ndarray, area: tuple) -> dict:
    noise = np.random.default_rng(0).normal(0, NOISE, (STILL_FRAMES, *np.shape(picture)))
    pictures = [Image.fromarray(own) for own in (np.asarray(picture) + noise).clip(0, 255).astype(np.uint8)]
    blocks = extractor.for_batches(set(BLOCKS) - {"motion"}, activity, area)([(0, own) for own in pictures[1:-1]])
    return blocks | {"motion": np.array([*map(motion_map, changes([*map(thumbnail, pictures)]))], np.float16)}


def hand_recordings(shared: Path, part: str) -> dict[str, Shift]:
    """The MTM-1 recordings of `train` or `test`. A cycle runs from one reach to the next, and has a grasp."""
    data, names = shared / "data/hands/mtm1-assembly", ["Reach", "Grasp", "Move", "Position", "Release"]
    steps, found = read_steps(data / f"{part}.csv"), {}
    for video in sorted({step.video for step in steps}):
        recording = open_recording(data / "landmarks" / video, InputSpec(kind="landmarks", fps=24, hands=1), None)
        labels = np.full(recording.frames, IDLE)
        for step in (step for step in steps if step.video == video and step.label in names):
            labels[round(step.start_s * 24) : round(step.end_s * 24)] = names.index(step.label)
        # The authors label each frame in which the hand was lost as no motion. The motion before it goes on.
        first, last = np.flatnonzero(labels != IDLE)[[0, -1]]
        labels[first:last] = labels[np.maximum.accumulate(np.arange(len(labels)) * (labels != IDLE))][first:last]
        cycles = np.cumsum((labels <= 1) & (np.roll(labels, 1) >= 3)) + 1
        for at in np.unique(cycles):
            cycles[(cycles == at) & ((labels == IDLE) | (1 not in labels[cycles == at]))] = IDLE
        blocks = {"landmarks": np.concatenate([own["landmarks"] for own in recording.pieces()])}
        found[video] = Shift(blocks, 24, names, labels, cycles, np.full(len(labels), video), recording.absent)
    return found


def hands_shift(recordings: list[Shift]) -> Shift:
    """End to end, with the time before and after each one's work. It begins half way through a cycle."""
    shift = joined(recordings)
    shift.cycles = np.where(
        shift.cycles == IDLE, IDLE, np.cumsum((np.diff(shift.cycles, prepend=0) != 0) & (shift.cycles != IDLE)) - 1
    )
    return taken(shift, np.arange(int(np.median(np.flatnonzero(shift.cycles == 0))), shift.frames))
