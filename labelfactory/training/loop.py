"""The training loop: seeding, schedule, checks, checkpoints and progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.models.device import Device
from labelfactory.training.checkpoints import copy_of, resume, save_checkpoint
from labelfactory.training.drift import DriftControl, DriftDetectorName
from labelfactory.training.history import Budget, History, ValidationCheck

_SAVE_EVERY_S = 60
_WARM_UP_SHARE = 0.04
_MAX_GRADIENT_NORM = 10
# Checks with no new best before the rate is halved.
_PATIENCE = 2
# Validation sets are small and noisy, so later weights win unless they are clearly worse.
_CLEARLY_WORSE = 0.015


@dataclass(frozen=True)
class Task:
    model: torch.nn.Module
    # Its groups' learning rates are the peaks of the schedule.
    optimizer: torch.optim.Optimizer
    # The loss on a batch drawn with the given generator.
    loss: Callable[[np.random.Generator], torch.Tensor]
    # How good the model now is on the validation set. Higher is better.
    quality: Callable[[], float]
    # Names the data and the settings that affect the training, and nothing else.
    key: str
    checks: int = 8
    # Halve the rate whenever the quality stalls, in place of a cosine.
    on_plateaus: bool = False
    drift: DriftDetectorName | None = None
    # What checkpoints that earlier releases stored call the same training.
    former_keys: tuple[str, ...] = ()


def train(task: Task, budget: Budget, device: Device, checkpoint: Path, seed: int, progress: Progress) -> History:
    """Leave the model with its best weights. Called again after a kill, it spends only what is left of the budget."""
    model, optimizer = task.model, task.optimizer
    peaks = [group["lr"] for group in optimizer.param_groups]
    history, best = resume(checkpoint, (task.key, *task.former_keys), model, optimizer)
    if history.steps:
        progress.say(f"Resuming from batch {history.steps:,}.")
    scaler = torch.amp.GradScaler(torch.device(device.name).type, enabled=device.dtype == torch.float16)
    control = DriftControl(task.drift, history.drift_events) if task.drift else None
    started, saved, losses, shown = time.monotonic() - history.seconds, time.monotonic(), [], 0
    with progress.stage("Training", 100, "%") as advance:
        while (spent := budget.spent(history.seconds, history.steps)) < 1 or not best:
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * _warm_up(spent) * (_plateaus(history) if task.on_plateaus else _cosine(spent))
            losses.append(_step(task, scaler, seed, history.steps, control))
            for event in (event for event in history.drift_events[-1:] if event.step == history.steps):
                progress.say(f"Drift at batch {event.step:,}, with a loss of {event.loss:.3f}: {event}.")
            history.steps, history.seconds = history.steps + 1, time.monotonic() - started
            now = budget.spent(history.seconds, history.steps)
            if now * task.checks >= len(history.checks) + 1:
                if control:
                    control.replay(partial(_step, task, scaler, seed))
                check = _check(task, history, losses)
                progress.say(f"Batch {check.step:,}: loss {check.loss:.3f}, score {check.quality:.3f}.")
                if check.quality >= max(other.quality for other in history.checks) - _CLEARLY_WORSE:
                    best, history.best_step = copy_of(model.state_dict()), history.steps
            if now == 1 or time.monotonic() - saved > _SAVE_EVERY_S:
                save_checkpoint(checkpoint, task.key, history, model, optimizer, best)
                saved = time.monotonic()
            advance(int(100 * now) - shown)
            shown = int(100 * now)
    model.load_state_dict(best)
    model.eval()
    return history


def step_of(random: np.random.Generator) -> int:
    """The step that a task's loss was given this generator for. A task needs it to make batches ahead."""
    seeds: Any = random.bit_generator.seed_seq
    return int(seeds.entropy[1])


def _warm_up(spent: float) -> float:
    return min(1, 0.05 + spent / _WARM_UP_SHARE)


def _cosine(spent: float) -> float:
    return 0.01 + 0.99 * (1 + math.cos(math.pi * spent)) / 2


def _plateaus(history: History) -> float:
    """From the history alone, so that a resumed training has the same rate."""
    share, best, waited = 1.0, -math.inf, 0
    for check in history.checks:
        best, waited = max(best, check.quality), 0 if check.quality > best else waited + 1
        if waited == _PATIENCE:
            share, waited = share / 2, 0
    return share


def _step(task: Task, scaler: torch.amp.GradScaler, seed: int, step: int, control: DriftControl | None = None) -> float:
    """The batch and its dropout depend only on the seed and the step."""
    random = np.random.default_rng([seed, step])
    torch.manual_seed(random.spawn(1)[0].integers(2**62))
    task.model.train()
    task.optimizer.zero_grad()
    loss = task.loss(random)
    if control is None or control.admits(step, loss.item()):
        scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        scaler.unscale_(task.optimizer)
        torch.nn.utils.clip_grad_norm_(task.model.parameters(), _MAX_GRADIENT_NORM)
        scaler.step(task.optimizer)
        scaler.update()
    return loss.item()


def _check(task: Task, history: History, losses: list[float]) -> ValidationCheck:
    if not math.isfinite(loss := float(np.mean(losses))):
        raise InputError("Training diverged: its loss is no longer a number. Train again with `--precision float32`.")
    losses.clear()
    task.model.eval()
    with torch.inference_mode():
        history.checks.append(
            ValidationCheck(step=history.steps, seconds=history.seconds, loss=loss, quality=task.quality())
        )
    return history.checks[-1]
