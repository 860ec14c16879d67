"""The labelled recordings that a segmenter learns from, and which of them are held out."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from labelfactory.actions.landmarks import load_landmarks
from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import file_digest
from labelfactory.core.progress import Progress
from labelfactory.core.steps import BACKGROUND, Step, read_steps
from labelfactory.media.catalogue import RECORDING_SUFFIXES, Catalogue, require_within
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.card import InputSpec
from labelfactory.segmentation.features.cameras import camera_of
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import work_area_of
from labelfactory.segmentation.features.recordings import Recording, kind_of_recording, open_recording
from labelfactory.segmentation.importing import read_ms_tcn, training_list
from labelfactory.segmentation.settings import VIDEO_FPS, FeatureSettings, SegmenterSettings

MAX_CLASSES = 200
_MAX_FPS = 30
_SHARE = 0.2


@dataclass(frozen=True)
class LabeledFiles:
    """Files, each with its steps."""

    files: dict[Path, list[Step]]
    # For messages.
    table: Path
    # Of feature files, where the labels' own format gives one.
    fps: float | None = None

    @property
    def classes(self) -> list[str]:
        return [BACKGROUND, *sorted({step.label for steps in self.files.values() for step in steps} - {BACKGROUND})]

    @cached_property
    def copies(self) -> dict[int, str]:
        """The digests of the files whose content another has too, by their positions."""
        digests = [file_digest(path, sampled=True) for path in self.files]
        counts = Counter(digests)
        return {at: digest for at, digest in enumerate(digests) if counts[digest] > 1}


def find_labeled_files(
    folder: Path, table: Path | None, settings: SegmenterSettings, split: int | None = None
) -> LabeledFiles:
    """With no table, `folder` is an MS-TCN dataset, and a column is a second unless the settings give a rate."""
    if table and split:
        raise InputError("--split chooses among an MS-TCN folder's own labels. Give it or --steps, not both.")
    listing, fps = table or training_list(folder, split), None if table else settings.fps or 1
    steps, folder = (read_ms_tcn(listing, fps), folder / "features") if fps else (read_steps(listing), folder)
    files = walk(folder, VIDEO_SUFFIXES if settings.features else RECORDING_SUFFIXES)
    kinds = "videos" if settings.features else "videos, landmark files (.npz) or feature files (.npy)"
    if settings.features and (cameras := list(settings.features.cameras)):
        files = (path for path in files if camera_of(path, cameras) == cameras[0])
        kinds = f"videos named for the camera '{cameras[0]}', or in a folder of that name"
    labelled = LabeledFiles(Catalogue(folder, files, kinds).grouped(steps, listing), listing, fps)
    if not 1 < len(labelled.classes) <= MAX_CLASSES:
        raise InputError(f"{listing} has {len(labelled.classes) - 1} labels. A segmenter takes 1 to {MAX_CLASSES - 1}.")
    return labelled


def open_recordings(
    labelled: LabeledFiles, settings: SegmenterSettings, progress: Progress
) -> tuple[InputSpec, list[Recording]]:
    inputs = input_spec(list(labelled.files), settings.fps or labelled.fps, settings.features)
    extractor = FeatureExtractor(inputs.features, settings.device, progress) if inputs.features else None
    recordings = [open_recording(path, inputs, extractor) for path in labelled.files]
    hint = "Check --fps, and that it is (dimensions, time)." if inputs.kind == "features" else None
    for recording, steps in zip(recordings, labelled.files.values(), strict=True):
        last = max(steps, key=lambda step: step.end_s)
        require_within(last, recording.seconds, labelled.table, recording.damage, hint)
    if not extractor:
        return inputs, recordings
    work_areas = [work_area_of(own) for own in zip(*(recording.activities for recording in recordings), strict=True)]
    inputs = inputs.model_copy(update={"digests": extractor.digests, "work_areas": work_areas})
    return inputs, [open_recording(path, inputs, extractor) for path in labelled.files]


def input_spec(paths: Sequence[Path], fps: float | None, features: FeatureSettings | None) -> InputSpec:
    examples = {kind_of_recording(path): path for path in paths}
    if len(examples) > 1:
        raise InputError(
            f"{' and '.join(map(str, examples.values()))} are of different kinds. Give a folder of one kind."
        )
    if "videos" in examples:
        return InputSpec(kind="videos", fps=fps or VIDEO_FPS, features=features or FeatureSettings())
    if "landmarks" in examples:
        rates, hands = zip(*((own.fps, own.points.shape[1]) for own in map(load_landmarks, paths)), strict=True)
        return InputSpec(kind="landmarks", fps=min(statistics.median_low(rates), _MAX_FPS), hands=max(hands))
    if not fps:
        raise InputError("A features file does not say its rate. Give --fps, the number of its columns in a second.")
    return InputSpec(kind="features", fps=fps)


def held_out(
    recordings: Sequence[Sequence[Step]], subject: str | None, seed: int, copies: Mapping[int, str] | None = None
) -> tuple[list[int], str]:
    """Return their positions, and a sentence on how they were chosen. The rest keep some of every label.

    `copies` has the digests of those with the same content as another, which must not be on both sides.
    """
    copies = copies or {}
    if subject is not None:
        subjects = [{step.subject for step in steps} for steps in recordings]
        held = [at for at, own in enumerate(subjects) if subject in own]
        if not held:
            raise InputError(f"The table has no subject '{subject}'. {suggest(subject, set().union(*subjects) - {''})}")
        shown = {copies[at] for at in held if at in copies}
        held = sorted({*held, *(at for at, digest in copies.items() if digest in shown)})
        if len(held) == len(recordings):
            raise InputError(f"Every recording shows '{subject}', so none would be left to train on.")
        return held, "One subject was left out."
    random, strata = np.random.default_rng(seed), defaultdict(list)
    for at in random.permutation(len(recordings)).tolist():
        strata[recordings[at][0].subject, recordings[at][0].product].append(at)
    # Each stratum's recordings are spread evenly along the queue, so any front of it is a fair sample.
    places = {at: (rank + random.random()) / len(own) for own in strata.values() for rank, at in enumerate(own)}
    labels = [{step.label for step in steps} for steps in recordings]
    left, held = Counter(label for own in labels for label in own), []
    for at in sorted(places.keys() - set(copies), key=places.__getitem__):
        if len(held) < max(1, round(_SHARE * len(recordings))) and all(left[label] > 1 for label in labels[at]):
            held.append(at)
            left.subtract(labels[at])
    how = ", stratified by subject and product" * (len(strata) > 1)
    return sorted(held), f"Held out: {len(held)} of the {len(recordings)} recordings{how}."
