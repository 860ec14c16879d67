"""`segment`: recordings in, timed steps out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step
from labelfactory.media.catalogue import recording_name
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.card import Card, read_card
from labelfactory.segmentation.decoding import stretches_of
from labelfactory.segmentation.features.cameras import camera_of
from labelfactory.segmentation.features.describing import Describer
from labelfactory.segmentation.features.recordings import Recording, open_recording, source_of

_SUFFIXES = {"videos": VIDEO_SUFFIXES, "landmarks": frozenset({".npz"}), "features": frozenset({".npy"})}


@dataclass
class Segmented:
    # Background has no rows.
    steps: list[Step] = field(default_factory=list)
    # A sentence for each file that could not be read in full.
    problems: list[str] = field(default_factory=list)


def segment(
    model: Path,
    files: Sequence[Path],
    fps: float | None = None,
    changes: dict[str, object] | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Segmented:
    """`fps` is the rate of feature files. `changes` replaces fields of the model's `Looks`, such as moved folders."""
    card, found = read_card(model), Segmented()
    describer = _describer(card, changes or {}, device)
    names = _named(files, card, list(describer.looks.cameras) if describer else [])
    if fps and card.intake.source != "features" and fps != card.intake.fps:
        progress.say(f"--fps is for feature files. This model reads {card.intake.source} at {card.intake.fps:.4g}.")
    # These import torch.
    from labelfactory.models.device import choose_device
    from labelfactory.segmentation.learning.running import load_segmenter

    segmenter = load_segmenter(model, card, choose_device(device).name)

    def steps_of(recording: Recording, name: str) -> Iterator[Step]:
        if recording.absent.all():
            progress.say(f"There are no hands in {name}, so it has no steps.")
            return
        with progress.stage(f"Reading {name}", recording.frames, "frames") as advance:
            labels, chances = segmenter.label(segmenter.front.read(recording, advance), recording.absent, card.routine)
        for label, start, end in stretches_of(labels):
            if label:
                times = start / card.rate, min(end / card.rate, recording.seconds)
                yield Step(name, *times, card.classes[label], confidence=round(float(chances[start:end].mean()), 3))

    for path, name in names.items():
        try:
            recording = open_recording(path, card.intake, describer, fps)
            found.steps += list(steps_of(recording, name))
            found.problems += [f"{path}: {recording.damage}."] * bool(recording.damage)
        except UnreadableError as error:
            found.problems.append(str(error))
    return found


def _describer(card: Card, changes: dict[str, object], device: str) -> Describer | None:
    if not (looks := card.intake.looks):
        return None
    describer = Describer(looks.model_copy(update=changes), device)
    if list(describer.looks.cameras) != list(looks.cameras):
        raise InputError(f"The model was trained on these cameras, in this order: {', '.join(looks.cameras) or 'one'}.")
    for role, digest in card.intake.digests.items():
        if describer.digests[role] != digest:
            raise InputError(f"The {role} is not the one that the model was trained with. Give that one as --{role}.")
    return describer


def _named(files: Sequence[Path], card: Card, cameras: Sequence[str]) -> dict[Path, str]:
    """A file's name is its path within the folder given, and longer only where two would be the same."""
    source, names = card.intake.source, dict[Path, str]()
    for given in files:
        if not given.exists():
            raise InputError(f"{given} does not exist. Check the path.")
        if not given.is_dir() and source_of(given) != source:
            raise InputError(f"This model reads {source}, and {given} is not of that kind.")
        for path in walk(given, _SUFFIXES[source]) if given.is_dir() else [given]:
            if not cameras or camera_of(path, cameras) not in cameras[1:]:
                names.setdefault(
                    path.absolute(), path.relative_to(given if given.is_dir() else given.parent).as_posix()
                )
    if not names:
        raise InputError(f"There are no {source} in {', '.join(map(str, files))}.")
    if len(set(map(recording_name, names.values()))) < len(names):
        root = Path(os.path.commonpath([path.parent for path in names]))
        names = {path: path.relative_to(root).as_posix() for path in names}
    if len(set(map(recording_name, names.values()))) < len(names):
        raise InputError("Two of the files differ only in their extension, so a step table could not tell them apart.")
    return names
