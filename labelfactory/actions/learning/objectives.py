"""The losses and validation scores of the two objectives: classifying spans, and pretraining with no labels."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from labelfactory.actions.card import ActionValidation, Reconstruction, SpanAccuracy, read_card
from labelfactory.actions.learning.features import augmented
from labelfactory.actions.learning.networks import (
    ConvGtn,
    Network,
    as_input,
    load_network,
    over_spans,
    probabilities_of,
)
from labelfactory.actions.learning.surroundings import Surroundings, on_other_paths
from labelfactory.actions.recordings import Span
from labelfactory.actions.windows import BOUNDARY_CHANNELS, WindowDataset, vote
from labelfactory.core.arrays import Array

_WINDOWS_PER_BATCH = 32
_SMOOTHING = 0.05
_CHECKED_WINDOWS_PER_SPAN = 8
_UNLABELLED = -1
# Of the frames, and again of the points.
_MASK_RATIO = 0.5
# The share of a pretraining batch that is masked. The rest is seen whole, as everything is after pretraining.
_MASKED_WINDOWS = 0.25


class WindowSampler:
    """Draws augmented windows. Short spans are drawn as often as long ones, and those of a rare label more often."""

    def __init__(self, dataset: WindowDataset, spans: list[Span]) -> None:
        self._dataset, layouts = dataset, [dataset.layout(span) for span in spans]
        self._layout = np.vstack(layouts)
        counts, sizes = Counter(span.step.label for span in spans), np.array([len(own) for own in layouts])
        self._running = np.repeat([counts[span.step.label] ** -0.5 for span in spans] / sizes, sizes).cumsum()

    def draw(self, random: np.random.Generator, count: int = _WINDOWS_PER_BATCH) -> tuple[Array, Array, Array]:
        """Return the windows, their boundary channels, and the dataset's row nearest to each of their frames."""
        layout = self._layout[np.searchsorted(self._running, random.uniform(0, self._running[-1], count))]
        # `classify` knows where a span ends, and `recognize` does not.
        positions, boundaries = (
            self._dataset.positions(layout),
            self._dataset.boundaries(layout) * (random.random((count, 1, 1)) < 0.5),
        )
        return augmented(self._dataset.at(positions), random), boundaries, np.rint(positions[:, 1:]).astype(int)


def label_loss(
    network: Network, dataset: WindowDataset, spans: list[Span], classes: list[str]
) -> Callable[[np.random.Generator], torch.Tensor]:
    """Every labelled frame of a window counts, and those near its middle most."""
    labels, sampler = np.full(len(dataset.points), _UNLABELLED), WindowSampler(dataset, spans)
    for span in spans:
        labels[dataset.rows(span)] = classes.index(span.step.label)
    nearness = as_input(
        network, 1.1 - np.abs(dataset.windowing.offsets[1:], dtype=np.float32) / (dataset.windowing.frames / 2)
    )

    def loss(random: np.random.Generator) -> torch.Tensor:
        windows, boundaries, rows = sampler.draw(random)
        logits, wanted = (
            network(as_input(network, windows), as_input(network, boundaries)),
            as_input(network, labels[rows]),
        )
        losses = cross_entropy(
            logits.transpose(1, 2), wanted, ignore_index=_UNLABELLED, reduction="none", label_smoothing=_SMOOTHING
        )
        return ((losses * nearness).sum(dim=1) / ((wanted != _UNLABELLED) * nearness).sum(dim=1)).mean()

    return loss


def mean_true_probability(network: Network, dataset: WindowDataset, spans: list[Span], classes: list[str]) -> float:
    """Of the right label. Accuracy on few spans would move in steps that are too large."""
    probabilities = over_spans(partial(probabilities_of, network), dataset, spans, _CHECKED_WINDOWS_PER_SPAN)
    return float(
        np.mean([own[:, classes.index(span.step.label)].mean() for span, own in zip(spans, probabilities, strict=True)])
    )


def validate(
    network: Network, dataset: WindowDataset, spans: list[Span], classes: list[str], held_out: str, subjects: Array
) -> ActionValidation:
    """`subjects` has a name for each span's."""
    predicted = np.array([vote(own)[0] for own in over_spans(partial(probabilities_of, network), dataset, spans)])
    wanted = np.array([classes.index(span.step.label) for span in spans])
    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (wanted, predicted), 1)

    def tally(rows: Array) -> SpanAccuracy:
        return SpanAccuracy(spans=rows.sum(), right=(predicted == wanted)[rows].sum())

    gates = {}
    if isinstance(network, ConvGtn):
        by_span = np.array(
            [
                own.mean(axis=0)
                for own in over_spans(partial(_gates, network), dataset, spans, _CHECKED_WINDOWS_PER_SPAN)
            ]
        )
        gates = {classes[label]: tuple(by_span[wanted == label].mean(axis=0).tolist()) for label in np.unique(wanted)}
    return ActionValidation(
        held_out=held_out,
        overall=tally(np.ones(len(spans), bool)),
        by_subject={name: tally(subjects == name) for name in np.unique(subjects).tolist()},
        confusion=confusion.tolist(),
        gates=gates,
    )


@torch.inference_mode()
def _gates(network: ConvGtn, windows: Array, boundaries: Array) -> Array:
    return np.asarray(
        network.encode(network.features(as_input(network, windows)), as_input(network, boundaries))[1].cpu()
    )


def pretraining_loss(
    network: ConvGtn, head: nn.Module, sampler: WindowSampler, surroundings: Surroundings
) -> Callable[[np.random.Generator], torch.Tensor]:
    """Some windows have masked values to restore. From every window, `head` tells the hand's surrounding motion."""

    def loss(random: np.random.Generator) -> torch.Tensor:
        windows, _, rows = sampler.draw(random)
        predicted, values, _, encoded = _reconstruct(network, on_other_paths(windows, random), random, _MASKED_WINDOWS)
        wanted = as_input(network, surroundings.at(rows))
        errors = (head(encoded) - wanted.nan_to_num(0))[wanted.isfinite()], predicted - values
        around, masked = (own.square().sum() / max(1, len(own)) for own in errors)
        total: torch.Tensor = around + _MASKED_WINDOWS * masked
        return total

    return loss


def _reconstruct(
    network: ConvGtn, windows: Array, random: np.random.Generator, share: float = 1
) -> tuple[torch.Tensor, ...]:
    """Mask that share of the windows. Return the predicted and the true values, the gates and the encodings.

    The values are the masked ones of hands that are there.
    """
    values, hands = network.features(as_input(network, windows)), windows.shape[2]
    count, frames, channels = values.shape
    in_time, in_space = (
        random.random(shape) < _MASK_RATIO for shape in ((count, frames, 1), (count, 1, channels // 3))
    )
    is_masked = np.arange(count)[:, None, None] < share * count
    masked = as_input(network, (in_time | in_space.repeat(3, axis=2)) & is_masked)
    shown = torch.where(as_input(network, is_masked), values * ~masked, network.features.with_pose_dropout(values))
    encoded, gates = network.encode(shown, values.new_zeros(count, frames, BOUNDARY_CHANNELS))
    present = values[..., :: channels // hands].repeat_interleave(channels // hands, dim=2) > 0
    return network.restore(encoded)[masked & present], values[masked & present], gates, encoded


@torch.inference_mode()
def reconstruction_of(network: ConvGtn, windows: Array) -> Reconstruction:
    predicted, values, gates, _ = _reconstruct(network, windows, np.random.default_rng(0))
    mse = float((predicted - values).square().mean())
    return Reconstruction(
        mse=mse, rmse=mse**0.5, r2=1 - mse / float(values.var()), gate=tuple(gates.mean(dim=0).tolist())
    )


def load_pretrained(network: ConvGtn, folder: Path) -> None:
    """Take a pretrained network's weights. If it had one hand, both get them, and if two, the first's are taken."""
    own, taken = network.state_dict(), {}
    for name, tensor in load_network(folder, read_card(folder, "pretrained")).state_dict().items():
        if not name.startswith("head."):
            for axis, length in enumerate(own[name].shape):
                tensor = tensor.index_select(axis, torch.arange(length) % tensor.shape[axis])
            taken[name] = tensor.to(own[name].device)
    # The weights expect their own scale of each channel. It is kept unless these landmarks are far from it.
    mean, spread = taken["features.mean"], taken["features.spread"]
    fits = ((own["features.mean"] - mean).abs() < spread) & ((own["features.spread"] / spread).log2().abs() < 1)
    taken |= {name: taken[name].where(fits, own[name]) for name in ("features.mean", "features.spread")}
    network.load_state_dict(own | taken)
