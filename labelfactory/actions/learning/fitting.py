"""Teaching an action network the labels of spans."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from labelfactory.actions.card import Tally, Validation
from labelfactory.actions.learning.features import varied
from labelfactory.actions.learning.networks import ConvGtn, Network
from labelfactory.actions.learning.running import as_input, chances_of, over_spans
from labelfactory.actions.recordings import Span
from labelfactory.actions.windows import Tape, vote
from labelfactory.core.arrays import Array

_WINDOWS_A_BATCH = 32
_SMOOTHING = 0.05
_CHECKED_WINDOWS_A_SPAN = 8
_UNLABELLED = -1


class Sampler:
    """Draws varied windows. Short spans are drawn as often as long ones, and those of a rare label more often."""

    def __init__(self, tape: Tape, spans: list[Span]) -> None:
        self._tape, layouts = tape, [tape.layout(span) for span in spans]
        self._layout = np.vstack(layouts)
        counts, sizes = Counter(span.step.label for span in spans), np.array([len(own) for own in layouts])
        self._running = np.repeat([counts[span.step.label] ** -0.5 for span in spans] / sizes, sizes).cumsum()

    def draw(self, random: np.random.Generator, count: int = _WINDOWS_A_BATCH) -> tuple[Array, Array, Array]:
        """Return the windows, their marks, and the row of the tape that each of their frames is nearest."""
        layout = self._layout[np.searchsorted(self._running, random.uniform(0, self._running[-1], count))]
        # `classify` knows where a span ends, and `recognize` does not.
        places, marks = self._tape.places(layout), self._tape.marks(layout) * (random.random((count, 1, 1)) < 0.5)
        return varied(self._tape.at(places), random), marks, np.rint(places[:, 1:]).astype(int)


def label_loss(
    network: Network, tape: Tape, spans: list[Span], classes: list[str]
) -> Callable[[np.random.Generator], torch.Tensor]:
    """Every labelled frame of a window teaches, and those near its middle most."""
    labels, sampler = np.full(len(tape.points), _UNLABELLED), Sampler(tape, spans)
    for span in spans:
        labels[tape.rows(span)] = classes.index(span.step.label)
    nearness = as_input(
        network, 1.1 - np.abs(tape.windowing.offsets[1:], dtype=np.float32) / (tape.windowing.frames / 2)
    )

    def loss(random: np.random.Generator) -> torch.Tensor:
        windows, marks, rows = sampler.draw(random)
        logits, wanted = network(as_input(network, windows), as_input(network, marks)), as_input(network, labels[rows])
        losses = cross_entropy(
            logits.transpose(1, 2), wanted, ignore_index=_UNLABELLED, reduction="none", label_smoothing=_SMOOTHING
        )
        return ((losses * nearness).sum(dim=1) / ((wanted != _UNLABELLED) * nearness).sum(dim=1)).mean()

    return loss


def chance_of_right(network: Network, tape: Tape, spans: list[Span], classes: list[str]) -> float:
    """The mean chance that the network gives to the right label. Accuracy on few spans moves in too large steps."""
    chances = over_spans(partial(chances_of, network), tape, spans, _CHECKED_WINDOWS_A_SPAN)
    return float(
        np.mean([own[:, classes.index(span.step.label)].mean() for span, own in zip(spans, chances, strict=True)])
    )


def validate(network: Network, tape: Tape, spans: list[Span], classes: list[str], held_out: str) -> Validation:
    said = np.array([vote(own)[0] for own in over_spans(partial(chances_of, network), tape, spans)])
    wanted = np.array([classes.index(span.step.label) for span in spans])
    subjects, confusion = (
        np.array([span.step.subject or span.step.video for span in spans]),
        np.zeros((len(classes),) * 2, int),
    )
    np.add.at(confusion, (wanted, said), 1)

    def tally(rows: Array) -> Tally:
        return Tally(spans=rows.sum(), right=(said == wanted)[rows].sum())

    gates = {}
    if isinstance(network, ConvGtn):
        by_span = np.array(
            [own.mean(axis=0) for own in over_spans(partial(_gates, network), tape, spans, _CHECKED_WINDOWS_A_SPAN)]
        )
        gates = {classes[label]: tuple(by_span[wanted == label].mean(axis=0).tolist()) for label in np.unique(wanted)}
    return Validation(
        held_out=held_out,
        overall=tally(np.ones(len(spans), bool)),
        by_subject={name: tally(subjects == name) for name in np.unique(subjects).tolist()},
        confusion=confusion.tolist(),
        gates=gates,
    )


@torch.inference_mode()
def _gates(network: ConvGtn, windows: Array, marks: Array) -> Array:
    return np.asarray(network.encode(network.features(as_input(network, windows)), as_input(network, marks))[1].cpu())
