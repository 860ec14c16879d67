"""`train segmenter`: labelled recordings in, a model folder out."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, fingerprint, write_atomically
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import BACKGROUND, pseudonyms
from labelfactory.core.stored import write_stored
from labelfactory.core.wording import counted
from labelfactory.report.charts import training_charts
from labelfactory.report.pages import render
from labelfactory.segmentation.card import InputLayout, SearchTrial, SegmenterCard, SegmenterValidation
from labelfactory.segmentation.dataset import LabeledFiles, find_labeled_files, held_out, open_recordings
from labelfactory.segmentation.decoding import segments_of
from labelfactory.segmentation.features.recordings import Excerpt, Recording
from labelfactory.segmentation.metrics import frame_labels, score_labels
from labelfactory.segmentation.settings import NetworkConfig, SegmenterSettings
from labelfactory.segmentation.stretches import known_frames, longest_pause_s
from labelfactory.training.model_folder import CARD_NAME, FILE_NAMES, REPORT_NAME, training_in

if TYPE_CHECKING:
    from labelfactory.segmentation.learning.trainer import SegmenterTrainer

# Frames are pooled while the shorter steps keep this many.
_MIN_STEP_FRAMES = 16
_STEPS_PER_WINDOW, _MIN_WINDOW, _MAX_WINDOW = 8, 64, 512
# A recording's mean is a fair zero only if it shows at least this many kinds of step.
_KINDS_FOR_CENTRING = 3
_NEARLY_ALL = 0.9
_PARTS = 5


def train_segmenter(
    folder: StrPath,
    table: StrPath | None,
    out: StrPath,
    settings: SegmenterSettings | None = None,
    split: int | None = None,
    progress: Progress = SILENT,
) -> SegmenterCard:
    """`folder` holds videos, landmarks or features, or with no table an MS-TCN dataset. A second call resumes."""
    folder, table, out = Path(folder), Path(table) if table else None, Path(out)
    settings = settings or SegmenterSettings()
    return train_on(find_labeled_files(folder, table, settings, split), out, settings, progress)


def key_of(labelled: LabeledFiles, recordings: Sequence[Recording], settings: SegmenterSettings) -> str:
    spans = [[(s.start_s, s.end_s, s.label, s.subject, s.product) for s in own] for own in labelled.files.values()]
    return fingerprint([[own.key for own in recordings], spans, settings.model_dump(mode="json", exclude={"device"})])


def train_on(labelled: LabeledFiles, out: Path, settings: SegmenterSettings, progress: Progress) -> SegmenterCard:
    tables, classes = list(labelled.files.values()), labelled.classes
    held, how = held_out(tables, settings.leave_out, settings.seed, labelled.copies)
    inputs, recordings = open_recordings(labelled, settings, progress)
    if settings.trials and not held:
        raise InputError("A search needs a recording to hold out, and each label must be in another one too.")
    class_ids = {name: number for number, name in enumerate(classes)}
    labels = [
        frame_labels(steps, own.frames, inputs.fps, class_ids) for steps, own in zip(tables, recordings, strict=True)
    ]
    if lost := set(classes[1:]) - {classes[at] for own in labels for at in np.unique(own)}:
        raise InputError(f"No step '{min(lost)}' lasts a frame at {inputs.fps:g} a second. Raise --fps, or remove it.")
    key, pause_s = key_of(labelled, recordings, settings), longest_pause_s(tables)
    known = [
        known_frames(steps, own.frames, inputs.fps, pause_s) for steps, own in zip(tables, recordings, strict=True)
    ]
    # A recording with no marked frame at this rate is all background.
    known = [own if own.any() else ~own for own in known]
    labels = [own[kept] for own, kept in zip(labels, known, strict=True)]
    _say_what_is_read(labelled, recordings, labels, inputs.kind, inputs.fps, progress)
    recordings = [own if kept.all() else Excerpt(own, kept) for own, kept in zip(recordings, known, strict=True)]
    with training_in(out, FILE_NAMES, SegmenterCard) as work:
        # These import torch.
        from labelfactory.segmentation.learning.networks import default_config
        from labelfactory.segmentation.learning.trainer import LabeledRecording, SegmenterTrainer
        from labelfactory.training.checkpoints import save_weights

        layout = _layout(recordings, labels, progress)
        examples = [LabeledRecording(own, labels[at], at in held) for at, own in enumerate(recordings)]
        trainer = SegmenterTrainer(
            examples, inputs, layout, len(classes), settings, fingerprint([key, inputs.digests]), work, progress
        )
        config = default_config(settings.model, layout.step_frames)
        trials = _searched(trainer, config, settings, progress) if settings.trials else []
        config = trials[0].config if trials else config
        progress.say(f"Training the {settings.model}. " + (how if held else "No recording can be held out."))
        segmenter, history = trainer.fit(config)
        subjects = [*map(pseudonyms(step for own in tables for step in own), (tables[at][0] for at in held))]
        weights = trainer.weights_for(segmenter)
        validation = _validation(trainer.predictions(segmenter, weights), subjects, len(classes), how) if held else None
        progress.say("Training further on all recordings.")
        card = SegmenterCard(
            classes=classes,
            inputs=inputs,
            layout=layout,
            config=config,
            parameters=sum(own.numel() for own in segmenter.networks.parameters()),
            prior=trainer.finish(segmenter, config),
            weights=weights,
            model_digest=save_weights(segmenter, work),
            key=key,
            training=history,
            validation=validation,
            trials=trials,
        )
        charts = training_charts(history.checks, history.best_step, "Frame accuracy, before decoding")
        write_atomically(work / REPORT_NAME, render("segmenter_report.html", card=card, charts=charts))
        write_stored(work / CARD_NAME, card)
    return card


def _say_what_is_read(
    labelled: LabeledFiles,
    recordings: Sequence[Recording],
    labels: Sequence[Array],
    kind: str,
    fps: float,
    progress: Progress,
) -> None:
    frames = sum(own.frames for own in recordings)
    background, unknown = np.sum(np.concatenate(labels) == 0) / frames, 1 - sum(map(len, labels)) / frames
    progress.say(
        f"Reading the {kind} of {counted(len(recordings), 'recording')} at {fps:.4g} frames a second. "
        f"{background:.0%} of their time has no label in {labelled.table.name}, and is learnt as background."
    )
    if unknown:
        progress.say(
            f"Another {unknown:.0%} lies in long stretches with no row, and is left out as unknown. "
            f"To have such a stretch learnt as idle time, give it a row labelled {BACKGROUND}."
        )
    for own in (own for own in recordings if own.damage):
        progress.damaged(f"{own.path}: {own.damage}.")


def _layout(recordings: Sequence[Recording], labels: Sequence[Array], progress: Progress) -> InputLayout:
    lengths = [end - start for own in labels for label, start, end in segments_of(own) if label]
    pool = max(1, int(np.percentile(lengths, 10) // _MIN_STEP_FRAMES))
    step_frames = float(np.mean(lengths)) / pool
    with progress.stage("Extracting features", recordings[0].frames, "frames") as advance:
        blocks = {name: list(values.shape[1:]) for name, values in next(recordings[0].pieces(advance)).items()}
    unseen = np.bincount(np.hstack([own[at.absent] for own, at in zip(labels, recordings, strict=True)]), minlength=1)
    centred = min(len(np.unique(own)) for own in labels) >= _KINDS_FOR_CENTRING
    return InputLayout(
        blocks=blocks,
        centred=centred,
        standardised=centred and "features" in blocks,
        parts=_PARTS,
        pool=pool,
        step_frames=step_frames,
        window=int(np.clip(_STEPS_PER_WINDOW * step_frames, _MIN_WINDOW, _MAX_WINDOW)),
        without_hands=int(unseen.argmax()) if unseen.max() > _NEARLY_ALL * (unseen.sum() + 1) else None,
    )


def _searched(
    trainer: "SegmenterTrainer", default: NetworkConfig, settings: SegmenterSettings, progress: Progress
) -> list[SearchTrial]:
    """The best comes first."""
    from labelfactory.segmentation.search import search

    trials: list[SearchTrial] = []

    def quality(config: NetworkConfig) -> float:
        progress.say(f"Trial {len(trials)} of {settings.trials}: {config}.")
        trials.append(SearchTrial(config=config, scores=score_labels(trainer.predictions(trainer.fit(config)[0]))))
        return trials[-1].objective

    quality(default)
    search(settings.model, settings.trials, settings.seed, quality)
    return sorted(trials, key=lambda trial: -trial.objective)


def _validation(
    pairs: list[tuple[Array, Array]], subjects: Sequence[str], classes: int, how: str
) -> SegmenterValidation:
    confusion, by_subject = np.zeros((classes, classes), int), defaultdict(list)
    for subject, pair in zip(subjects, pairs, strict=True):
        np.add.at(confusion, pair, 1)
        by_subject[subject].append(pair)
    return SegmenterValidation(
        held_out=how,
        overall=score_labels(pairs),
        by_subject={name: score_labels(own) for name, own in sorted(by_subject.items())},
        confusion=confusion.tolist(),
    )
