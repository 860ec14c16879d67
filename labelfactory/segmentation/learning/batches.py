"""Training sequences, spliced from the recordings' steps and augmented."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

from labelfactory.core.arrays import Array
from labelfactory.segmentation.card import InputLayout
from labelfactory.segmentation.decoding import segments_of

_FRAMES_PER_BATCH = 1536
# The probability of jumping to any other step. The network then sees steps skipped, and must read the picture.
_JUMP = 0.2
# The probability that a step's second part comes from another of its kind, so a splice does not mark a step's end.
_SPLICE = 0.3
# The standard deviation of the log of a step's speed.
_PACE = 0.2
# In standard deviations: noise on each frame, and noise that lasts about a step.
_NOISE, _DRIFT = 0.5, 0.5
# Feature files get this many times as much. Their own network has often seen these recordings, and makes them too easy.
_OF_FEATURE_FILES = 2
# The greatest share of another sequence that is mixed in. Features of unseen footage look partly like other steps.
_MIXED = 0.4
_SMOOTHNESS, _MAX_JUMP_IN_LOG = 0.15, 4


class SequenceSampler:
    def __init__(self, recordings: Sequence[tuple[Array, Array]]) -> None:
        """Each recording is its values and its labels."""
        self._recordings = recordings
        self._segments = np.array(
            [(at, *own) for at, (_, labels) in enumerate(recordings) for own in segments_of(labels)]
        )
        self._alike = {label: np.flatnonzero(self._segments[:, 1] == label) for label in set(self._segments[:, 1])}

    def draw(self, frames: int, random: np.random.Generator) -> tuple[Array, Array]:
        values, labels, at, left = [], [], int(random.integers(len(self._segments))), frames
        while left > 0:
            label, start = self._segments[at, 1], random.random() if left == frames else 0
            parts = [(at, start, 1.0)]
            if random.random() < _SPLICE:
                cut, other = random.uniform(start, 1), int(random.choice(self._alike[label]))
                parts, at = [(at, start, cut), (other, cut, 1.0)], other
            for part in parts:
                values.append(self._part(*part, left, random))
                labels.append(np.full(len(values[-1]), label))
                left -= len(values[-1])
            at = (
                int(random.integers(len(self._segments))) if random.random() < _JUMP else (at + 1) % len(self._segments)
            )
        return np.concatenate(values), np.concatenate(labels)

    def _part(self, at: int, first: float, last: float, most: int, random: np.random.Generator) -> Array:
        """`first` and `last` are shares of the segment."""
        recording, _, start, end = self._segments[at]
        count = max(1, round((end - start) * (last - first) * np.exp(random.normal(0, _PACE))))
        # A long wait would otherwise fill whole batches.
        shares = first + (last - first) * (np.arange(min(count, most)) + 0.5) / count
        return np.asarray(self._recordings[recording][0][start + (shares * (end - start)).astype(int)])


def sequence_loss(
    networks: nn.ModuleList, sampler: SequenceSampler, layout: InputLayout
) -> Callable[[np.random.Generator], torch.Tensor]:
    """Cross-entropy at every stage, and MS-TCN's penalty on changes from frame to frame. Each draws its own batch."""
    device = next(networks.parameters()).device

    def loss(network: nn.Module, random: np.random.Generator) -> torch.Tensor:
        drawn = [sampler.draw(layout.window, random) for _ in range(max(2, _FRAMES_PER_BATCH // layout.window))]
        values, labels = (torch.from_numpy(np.stack(own)).to(device) for own in zip(*drawn, strict=True))
        stages = network(_augmented(values.float().mT, layout))
        wrong = cross_entropy(stages.flatten(0, 1), labels.repeat(len(stages), 1))
        logs = stages.log_softmax(dim=2)
        jumps = (logs[..., 1:] - logs[..., :-1].detach()).square().clamp(max=_MAX_JUMP_IN_LOG**2)
        total: torch.Tensor = wrong + _SMOOTHNESS * jumps.mean()
        return total

    return lambda random: torch.stack([loss(network, random) for network in networks]).mean()


def _augmented(values: torch.Tensor, layout: InputLayout) -> torch.Tensor:
    def slowly(knots: torch.Tensor) -> torch.Tensor:
        return interpolate(knots, layout.window, mode="linear")

    knots = values[..., : max(2, round(layout.window / layout.step_frames))]
    share = _MIXED * slowly(torch.rand_like(knots[:, :1]))
    mixed = values.lerp(values.roll(1, dims=0), share)
    noise = _NOISE * torch.randn_like(values) + _DRIFT * slowly(torch.randn_like(knots))
    return mixed + noise * (_OF_FEATURE_FILES if "features" in layout.blocks else 1)
