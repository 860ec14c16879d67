"""Training on labels, and pretraining without them, on the shared loop."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from labelfactory.actions.card import ActionCard
from labelfactory.actions.landmarks import Landmarks
from labelfactory.actions.learning.networks import Architecture, ConvGtn, Network, as_input, new_network
from labelfactory.actions.learning.objectives import (
    WindowSampler,
    label_loss,
    load_pretrained,
    mean_true_probability,
    pretraining_loss,
    reconstruction_of,
    validate,
)
from labelfactory.actions.learning.splitting import split_spans
from labelfactory.actions.learning.surroundings import Surroundings
from labelfactory.actions.recordings import Span
from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.windows import WindowDataset, Windowing
from labelfactory.core.files import file_digest, fingerprint
from labelfactory.core.progress import Progress
from labelfactory.core.steps import Step, pseudonyms
from labelfactory.core.wording import counted
from labelfactory.models.device import choose_device
from labelfactory.training.checkpoints import resume, save_weights
from labelfactory.training.history import Budget
from labelfactory.training.loop import Task, train
from labelfactory.training.model_folder import WEIGHTS_NAME

# The steps grow with the root of the labelled frames, within these bounds.
_STEPS_PER_ROOT, _MIN_STEPS, _MAX_STEPS = 5, 250, 4000
_PRETRAINING_STEPS, _PRETRAINING_POSE_DROPOUT = 3000, 0.3
# This share of the pose is dropped in training, up to so many labelled frames. With more, less is.
_POSE_DROPOUT, _FEW_FRAMES = 0.5, 2000
# After validation, it learns from all spans for this share of the steps again, at this share of the rate.
_FINISHING_STEPS, _FINISHING_RATE = 0.5, 0.6
_RATE, _PRETRAINING_RATE = 4e-3, 3e-3
# Pretrained weights learn at this share of the rate, so that a few labels do not undo them.
_PRETRAINED_RATE = 0.25
_WEIGHT_DECAY = 0.05
_CHECKS = 16
_SCALING_WINDOWS = 1024
# Pretraining cuts recordings into pieces of this many windows, and holds out every fifth.
_WINDOWS_PER_PIECE, _HELD_OUT_EVERY = 8, 5


def fit_actions(
    architecture: Architecture,
    recordings: Sequence[Landmarks],
    spans: list[Span],
    windowing: Windowing,
    settings: ActionSettings,
    work: Path,
    progress: Progress,
) -> ActionCard:
    classes, dataset = sorted({span.step.label for span in spans}), WindowDataset(recordings, windowing)
    spans = sorted(spans, key=lambda span: (span.recording, span.start))
    training, held, how = split_spans(spans, recordings, settings.seed)
    subjects = np.array([*map(pseudonyms(span.step for span in spans), (span.step for span in held))])
    frames = sum(span.step.end_s - span.step.start_s for span in spans) * windowing.fps
    steps = settings.steps or int(np.clip(_STEPS_PER_ROOT * frames**0.5, _MIN_STEPS, _MAX_STEPS))
    device = choose_device(settings.device, "float32")
    network = _initialized(architecture, dataset, training, len(classes), settings.seed).to(device.name)
    network.features.pose_dropout = _POSE_DROPOUT * min(1, _FEW_FRAMES / frames)
    if settings.pretrained and isinstance(network, ConvGtn):
        load_pretrained(network, settings.pretrained)
    progress.say(
        f"Training on {counted(len(training), 'span')} ({device}). " + (how if held else "None can be held out.")
    )
    sides = [[[span.recording, span.start, span.end, span.step.label] for span in own] for own in (training, held)]
    key = _key(dataset, settings.seed, steps, [architecture, sides, settings.drift, _base_digest(settings)])
    rows = [[span.recording, span.start, span.end, span.step.label, span.step.subject] for span in spans]
    former_keys = (_former_key(dataset, settings, rows),)

    def task(own: list[Span], rate: float) -> Task:
        quality = partial(mean_true_probability, network, dataset, held or training, classes)
        optimizer = _optimizer(network, rate * _RATE, _PRETRAINED_RATE if settings.pretrained else 1)
        loss = label_loss(network, dataset, own, classes)
        return Task(network, optimizer, loss, quality, key, drift=settings.drift, former_keys=former_keys)

    first = (
        replace(task(training, 1), checks=_CHECKS, on_plateaus=True) if architecture == "convgtn" else task(training, 1)
    )
    history = train(first, Budget(steps=steps), device, work / "checkpoint.safetensors", settings.seed, progress)
    validation = validate(network, dataset, held, classes, how, subjects) if held else None
    progress.say(f"Training further on all {len(spans):,} spans.")
    last, budget = (
        replace(task(spans, _FINISHING_RATE), checks=1, drift=None),
        Budget(steps=max(1, round(_FINISHING_STEPS * steps))),
    )
    train(last, budget, device, work / "finishing.safetensors", settings.seed + 1, progress)
    return ActionCard(
        kind="actions",
        architecture=architecture,
        classes=classes,
        windowing=windowing,
        model_digest=save_weights(network, work),
        drift=settings.drift,
        training=history,
        validation=validation,
    )


def fit_autoencoder(
    recordings: Sequence[Landmarks], windowing: Windowing, settings: ActionSettings, work: Path, progress: Progress
) -> ActionCard:
    dataset, pieces = WindowDataset(recordings, windowing), _pieces(recordings, windowing)
    held = pieces[::_HELD_OUT_EVERY]
    training = [piece for number, piece in enumerate(pieces) if number % _HELD_OUT_EVERY] or held
    device = choose_device(settings.device, "float32")
    network = _initialized("convgtn", dataset, training, 0, settings.seed).to(device.name)
    assert isinstance(network, ConvGtn)
    sampler, checked = (
        WindowSampler(dataset, training),
        WindowSampler(dataset, held).draw(np.random.default_rng(0), _SCALING_WINDOWS // 4)[0],
    )
    progress.say(f"Pretraining on {sum(own.seconds for own in recordings) / 60:.1f} minutes of landmarks ({device}).")

    network.features.pose_dropout, surroundings = _PRETRAINING_POSE_DROPOUT, Surroundings(dataset)
    head = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(network.restore.in_features, surroundings.channels))
    both, measure = torch.nn.ModuleList([network, head]).to(device.name), partial(reconstruction_of, network, checked)
    steps, checkpoint = settings.steps or _PRETRAINING_STEPS, work / "checkpoint.safetensors"
    # An earlier release's checkpoint is of masking alone. Its weights are a start, though its steps do not count.
    if resume(checkpoint, [_former_key(dataset, settings, "masked")], network, _optimizer(network, 1))[0].steps:
        progress.say("Starting from the weights of an unfinished pretraining.")
    task = Task(
        both,
        _optimizer(both, _PRETRAINING_RATE),
        pretraining_loss(network, head, sampler, surroundings),
        lambda: measure().r2,
        _key(dataset, settings.seed, steps, "masked, with surroundings"),
    )
    history = train(task, Budget(steps=steps), device, checkpoint, settings.seed, progress)
    return ActionCard(
        kind="pretrained",
        architecture="convgtn",
        windowing=windowing,
        model_digest=save_weights(network, work),
        training=history,
        reconstruction=measure(),
    )


def _pieces(recordings: Sequence[Landmarks], windowing: Windowing) -> list[Span]:
    """Those that show a hand."""
    pieces = []
    for number, own in enumerate(recordings):
        length = max(1, round(_WINDOWS_PER_PIECE * windowing.frames * own.fps / windowing.fps))
        for start in range(0, len(own.points), length):
            if own.has_hands(start, end := min(start + length, len(own.points))):
                pieces.append(Span(Step("", start / own.fps, end / own.fps, ""), number, start, end))
    return pieces


def _initialized(
    architecture: Architecture, dataset: WindowDataset, spans: list[Span], classes: int, seed: int
) -> Network:
    torch.manual_seed(seed)
    network = new_network(architecture, dataset.windowing, classes)
    network.features.fit(
        as_input(network, WindowSampler(dataset, spans).draw(np.random.default_rng(0), _SCALING_WINDOWS)[0])
    )
    return network


def _optimizer(network: torch.nn.Module, rate: float, body_share: float = 1) -> torch.optim.Optimizer:
    """All but the head learns at `body_share` of the rate."""
    body, head = (
        [own for name, own in network.named_parameters() if name.startswith("head.") == side] for side in (0, 1)
    )
    groups: list[dict[str, Any]] = [{"params": body, "lr": body_share * rate}, {"params": head}]
    return torch.optim.AdamW(groups, rate, weight_decay=_WEIGHT_DECAY, fused=True)


def _key(dataset: WindowDataset, seed: int, steps: int, objective: object) -> str:
    """What the training depends on, however the command and the table spell it."""
    return fingerprint([_points_digest(dataset), dataset.windowing.model_dump(), seed, steps, objective])


def _former_key(dataset: WindowDataset, settings: ActionSettings, labels: object) -> str:
    """The key in checkpoints that earlier releases stored."""
    choices = settings.model_dump(include={"model", "drift", "steps", "seed"}) | dataset.windowing.model_dump()
    return fingerprint([_points_digest(dataset), labels, choices, _base_digest(settings)])


def _points_digest(dataset: WindowDataset) -> str:
    return hashlib.sha256(dataset.points.tobytes()).hexdigest()


def _base_digest(settings: ActionSettings) -> str | None:
    return file_digest(settings.pretrained / WEIGHTS_NAME) if settings.pretrained else None
