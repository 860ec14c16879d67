"""A whole segmenter, run on a recording of any length."""

from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax
from torch import nn

from labelfactory.core.arrays import Array
from labelfactory.segmentation.card import InputLayout, SegmenterCard
from labelfactory.segmentation.decoding import StepPrior, Weights, decode, ending_at_pauses, without_unseen_steps
from labelfactory.segmentation.learning.front_end import FrontEnd
from labelfactory.segmentation.learning.networks import new_networks
from labelfactory.segmentation.linear import linear_logits
from labelfactory.segmentation.settings import NetworkConfig
from labelfactory.training.checkpoints import load_weights

_WINDOWS_AT_ONCE = 32
# With this many examples of a usual step, the network and the linear model have equal weight.
_EVEN_AT_EXAMPLES = 10
# A step's frames count as this many independent samples, against its usual length and place in the order:
# with few examples, and with many.
_SAMPLES_PER_STEP = 4, 6
# A step is seen at a frame if it is at least this share as likely as the likeliest.
_SEEN = 0.25
# In steps.
_SLIVER = 0.2


class Segmenter(nn.Module):
    def __init__(self, front: FrontEnd, config: NetworkConfig, layout: InputLayout, classes: int) -> None:
        super().__init__()
        self.front, self.networks, self._layout = front, new_networks(config, front.channels, classes), layout
        self._classes = classes
        self.linear = nn.Buffer(torch.zeros(front.channels + 1, classes * layout.parts))

    def label(
        self, values: Array, absent: Array, rate: float, prior: StepPrior, weights: Weights
    ) -> tuple[Array, Array]:
        """Return each frame's class and its probability. `absent` are the frames that show no hand.

        Each stretch with a look of its own is then labelled again, as if it were a file of its own.
        """
        shown = self._layout.shown(absent)
        paused = shown & (prior.stillness.pauses(values, rate) if prior.stillness else False)
        if paused.any():
            self.front.centre(values, ~paused)
        labels, probabilities = self._label(values, shown, paused, prior, weights)
        stretches = self.front.centre_each_look(values, labels, self._classes, ~paused)
        for own in stretches if len(stretches) > 1 else ():
            labels[own], probabilities[own] = self._label(values[own], shown[own], paused[own], prior, weights)
        return labels, probabilities

    def _label(
        self, values: Array, shown: Array, paused: Array, prior: StepPrior, weights: Weights
    ) -> tuple[Array, Array]:
        layout, examples = self._layout, np.median(np.sum(prior.follows, axis=0)[1:])
        learnt = float(examples**2 / (examples**2 + _EVEN_AT_EXAMPLES**2))
        share, samples = min(learnt, weights.network), float(np.interp(learnt, (0, 1), _SAMPLES_PER_STEP))
        by_part = (1 - share) * linear_logits(values, self.linear.cpu().numpy(), layout.parts, layout.step_frames)
        by_part += share * self.logits(values)[..., None]
        logs = log_softmax(by_part.max(axis=2), axis=1)
        labels, shown = np.where(paused, 0, layout.without_hands or 0), shown & ~paused
        if shown.any():
            seen = logs >= logs.max(axis=1, keepdims=True) + np.log(_SEEN)
            by_part = by_part[shown] * min(1, samples / layout.step_frames)
            labels[shown] = without_unseen_steps(decode(by_part, prior, weights, seen[shown]), by_part)
        labels = ending_at_pauses(labels, paused, _SLIVER * layout.step_frames)
        return labels, np.where(shown, np.exp(logs[np.arange(len(logs)), labels]), 1)

    @torch.inference_mode()
    def logits(self, values: Array) -> Array:
        """The networks', from windows as long as those of training. Each is trusted most at its middle."""
        window = min(self._layout.window, len(values))
        starts = sorted({*range(0, len(values) - window, max(1, window // 2)), len(values) - window})
        trust = np.bartlett(window + 2)[1:-1, None]
        total, weights = (np.zeros((len(values), width), np.float32) for width in (self._classes, 1))
        for batch in np.split(starts, range(_WINDOWS_AT_ONCE, len(starts), _WINDOWS_AT_ONCE)):
            given = torch.from_numpy(np.stack([values[start : start + window].T for start in batch])).to(self.linear)
            answers = torch.cat([network(given) for network in self.networks])
            for start, own in zip(batch, answers.mean(dim=0).mT.cpu().numpy(), strict=True):
                total[start : start + window] += trust * own
                weights[start : start + window] += trust
        return total / weights


def load_segmenter(folder: Path, card: SegmenterCard, device: str) -> Segmenter:
    segmenter = Segmenter(FrontEnd(card.layout, len(card.classes)), card.config, card.layout, len(card.classes))
    load_weights(segmenter, folder)
    return segmenter.to(device).eval()
