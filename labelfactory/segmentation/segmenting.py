"""`segment`: recordings in, timed steps out."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step
from labelfactory.media.catalogue import recording_name
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.card import RecordingKind, SegmenterCard, read_card
from labelfactory.segmentation.decoding import segments_of
from labelfactory.segmentation.features.cameras import camera_of
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.recordings import Recording, kind_of_recording, open_recording
from labelfactory.segmentation.naming import Naming
from labelfactory.segmentation.settings import FeatureSettings

_SUFFIXES = {"videos": VIDEO_SUFFIXES, "landmarks": frozenset({".npz"}), "features": frozenset({".npy"})}


@dataclass
class Segmentation:
    # Background has no rows.
    steps: list[Step] = field(default_factory=list)
    # A sentence for each file that could not be read in full.
    problems: list[str] = field(default_factory=list)


def segment(
    model: StrPath,
    files: StrPath | Iterable[StrPath],
    fps: float | None = None,
    changes: dict[str, object] | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
    naming: Naming | None = None,
) -> Segmentation:
    """`fps` is the rate of feature files. `changes` replaces fields of the model's `FeatureSettings`."""
    model, files = Path(model), paths_of(files)
    card, found = read_card(model), Segmentation()
    extractor = _extractor(card, changes or {}, device, progress)
    names = named_recordings(files, card.inputs.kind, list(extractor.features.cameras) if extractor else [])
    (naming := naming or Naming()).require_fit(names.values(), progress)
    if fps and card.inputs.kind != "features" and fps != card.inputs.fps:
        progress.say(f"--fps is for feature files. This model reads {card.inputs.kind} at {card.inputs.fps:.4g}.")
    # These import torch.
    from labelfactory.models.device import choose_device
    from labelfactory.segmentation.learning.segmenter import load_segmenter

    segmenter = load_segmenter(model, card, choose_device(device).name)

    def steps_of(recording: Recording, name: str) -> Iterator[Step]:
        if recording.absent.all():
            progress.say(f"There are no hands in {name}, so it has no steps.")
            return
        with progress.stage(f"Reading {name}", recording.frames, "frames") as advance:
            labels, probabilities = segmenter.label(
                segmenter.front.read(recording, advance), recording.absent, card.rate, card.prior, card.weights
            )
        for label, start, end in segments_of(labels):
            if label:
                times = start / card.rate, min(end / card.rate, recording.seconds)
                yield Step(
                    name, *times, card.classes[label], confidence=round(float(probabilities[start:end].mean()), 3)
                )

    for path, name in names.items():
        try:
            recording = open_recording(path, card.inputs, extractor, fps)
            found.steps += naming.given_to(steps_of(recording, name))
            found.problems += [f"{path}: {recording.damage}."] * bool(recording.damage)
        except UnreadableError as error:
            found.problems.append(str(error))
    return found


def _extractor(
    card: SegmenterCard, changes: dict[str, object], device: str, progress: Progress
) -> FeatureExtractor | None:
    if not (features := card.inputs.features):
        return None
    extractor = FeatureExtractor(FeatureSettings.model_validate(dict(features) | changes), device, progress)
    if list(extractor.features.cameras) != list(features.cameras):
        raise InputError(
            f"The model was trained on these cameras, in this order: {', '.join(features.cameras) or 'one'}."
        )
    for role, digest in card.inputs.digests.items():
        if extractor.digests[role] != digest:
            raise InputError(f"The {role} is not the one that the model was trained with. Give that one as --{role}.")
    return extractor


def named_recordings(files: Sequence[Path], kind: RecordingKind, cameras: Sequence[str] = ()) -> dict[Path, str]:
    """A file's name is its path within the folder given, and longer only where two would be the same."""
    names = dict[Path, str]()
    for given in files:
        if not given.exists():
            raise InputError(f"{given} does not exist. Check the path.")
        if not given.is_dir() and kind_of_recording(given) != kind:
            raise InputError(f"Only {kind} can be read here, and {given} is not of that kind.")
        for path in walk(given, _SUFFIXES[kind]) if given.is_dir() else [given]:
            if not cameras or camera_of(path, cameras) not in cameras[1:]:
                names.setdefault(
                    path.absolute(), path.relative_to(given if given.is_dir() else given.parent).as_posix()
                )
    if not names:
        raise InputError(f"There are no {kind} in {', '.join(map(str, files))}.")
    if len(set(map(recording_name, names.values()))) < len(names):
        root = Path(os.path.commonpath([path.parent for path in names]))
        names = {path: path.relative_to(root).as_posix() for path in names}
    if len(set(map(recording_name, names.values()))) < len(names):
        raise InputError("Two of the files differ only in their extension, so a step table could not tell them apart.")
    # As a table is read. macOS spells accents in another way.
    return {path: unicodedata.normalize("NFC", name) for path, name in names.items()}
