"""Recordings as a few numbers a frame, so that a whole shift can be aligned many times over."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import SILENT, Advance, Progress
from labelfactory.segmentation.dataset import input_spec
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import work_area_of
from labelfactory.segmentation.features.recordings import Piece, Recording, open_recording
from labelfactory.segmentation.stillness import changes_of, lasting, least_change
from labelfactory.station.hands import split_hands, with_motion
from labelfactory.station.projection import Projection

_SAMPLE_FRAMES = 2000


@dataclass(frozen=True)
class Signal:
    # As in a step table.
    name: str
    # Frames a second.
    rate: float
    # (frames, channels)
    values: Array
    is_still: Array
    # For landmarks: so many of the last channels say where the hands are, and which way they move.
    place_channels: int = 0


def read_signals(
    names: Mapping[Path, str], fps: float | None = None, device: str = "auto", progress: Progress = SILENT
) -> tuple[list[Signal], list[str]]:
    """Of videos, landmarks or features. Also return a sentence for each file that could not be read in full."""
    inputs, problems = input_spec(list(names), fps, None), list[str]()
    extractor = FeatureExtractor(inputs.features, device, progress) if inputs.features else None

    def each(work: Callable[[Path], Recording], paths: Iterable[Path]) -> dict[Path, Recording]:
        done = {}
        for path in paths:
            try:
                done[path] = work(path)
            except UnreadableError as error:
                problems.append(str(error))
        return done

    recordings = each(lambda path: open_recording(path, inputs, extractor), names)
    if extractor and recordings:
        inputs.work_areas = [work_area_of([own.activities[0] for own in recordings.values()])]
        recordings = each(lambda path: open_recording(path, inputs, extractor), recordings)
    problems += [f"{path}: {own.damage}." for path, own in recordings.items() if own.damage]
    return signals_of({names[path]: own for path, own in recordings.items()}, inputs.fps, progress), problems


def signals_of(recordings: Mapping[str, Recording], rate: float, progress: Progress = SILENT) -> list[Signal]:
    """Each is read twice, a piece at a time: for the directions in which the frames differ, and then along those."""
    total, sample = sum(own.frames for own in recordings.values()), list[Piece]()
    with progress.stage("Extracting features", total, "frames") as advance:
        for piece in (piece for own in recordings.values() for piece in _pieces(own, advance)):
            frames = len(next(iter(piece.values())))
            rows = spread(frames, -(-_SAMPLE_FRAMES * frames // total))
            sample.append({name: values[rows] for name, values in piece.items()})
    if not sample:
        return []
    if len({tuple(values.shape[1:] for values in own.values()) for own in sample}) > 1:
        raise InputError("The files differ in their number of dimensions. Features are stored as (dimensions, time).")
    blocks = {name: Projection(name, [own[name] for own in sample]) for name in sample[0] if name != "hands"}
    values, hands = list[Array](), list[Array]()
    for recording in recordings.values():
        projected, of_hands = [], []
        for piece in _pieces(recording):
            projected.append(np.hstack([own.of(piece[key]) for key, own in blocks.items()]))
            of_hands += [piece["hands"]] if "hands" in piece else []
        values.append(_bridged(np.concatenate(projected), recording.absent))
        hands += [np.concatenate(of_hands)] if of_hands else []
    values, places = with_motion(list(zip(values, hands, strict=True)), rate) if hands else (values, 0)
    return [
        Signal(name, rate, own, _is_still(own, recording.absent, rate), places)
        for (name, recording), own in zip(recordings.items(), values, strict=True)
    ]


def _pieces(recording: Recording, advance: Advance = lambda _: None) -> Iterator[Piece]:
    for piece in recording.pieces(advance):
        yield (
            dict(zip(("shapes", "hands"), split_hands(piece["landmarks"]), strict=True))
            if "landmarks" in piece
            else piece
        )


def _bridged(values: Array, absent: Array) -> Array:
    """A hand that is lost stays where it was last seen."""
    return values[np.maximum.accumulate(np.where(absent, 0, np.arange(len(values))))] if absent.any() else values


def _is_still(values: Array, absent: Array, rate: float) -> Array:
    changes = changes_of(values, rate)
    return lasting(absent | (changes <= least_change(changes)), rate)
