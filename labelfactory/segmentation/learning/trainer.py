"""A segmenter's training, on the shared loop: encoders, then the temporal network, then finishing on everything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from labelfactory.core.arrays import Array, spread
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.models.device import choose_device
from labelfactory.segmentation.card import InputLayout, InputSpec
from labelfactory.segmentation.decoding import StepPrior, Weights, segments_of
from labelfactory.segmentation.features.recordings import Recording
from labelfactory.segmentation.learning.batches import SequenceSampler, sequence_loss
from labelfactory.segmentation.learning.front_end import Encoder, FrontEnd, frame_loss, require_blocks
from labelfactory.segmentation.learning.segmenter import Segmenter
from labelfactory.segmentation.linear import fit_linear
from labelfactory.segmentation.metrics import score_labels
from labelfactory.segmentation.settings import NetworkConfig, SegmenterSettings
from labelfactory.segmentation.stillness import Stillness
from labelfactory.training.history import Budget, History
from labelfactory.training.loop import Task, train

# The steps grow with the root of the frames, within these bounds.
_STEPS_PER_ROOT, _MIN_STEPS, _MAX_STEPS = 5, 200, 1200
_RATE, _WEIGHT_DECAY = 3e-3, 0.05
# After validation, it learns from all recordings for this share of the steps again, at this share of the rate.
_FINISHING_STEPS, _FINISHING_RATE = 0.7, 0.7
# The encoders, scales and directions are fitted to at most so many frames.
_SAMPLE_FRAMES = 8000
_USUAL_WEIGHTS = Weights(network=0.6)
# Each is tried in turn, and kept if it gains so many points on at least so many held-out steps.
_OTHER_WEIGHTS = ("network", 1), ("order", 0.5), ("order", 0.1), ("lengths", 0.5), ("lengths", 0.25)
_CLEAR_GAIN, _MIN_HELD_STEPS = 0.75, 40


@dataclass(frozen=True)
class LabeledRecording:
    recording: Recording
    # A class for each of its frames.
    labels: Array
    is_held: bool


@dataclass(frozen=True)
class _Encoded:
    values: Array
    labels: Array
    absent: Array


class SegmenterTrainer:
    def __init__(
        self,
        examples: Sequence[LabeledRecording],
        inputs: InputSpec,
        layout: InputLayout,
        classes: int,
        settings: SegmenterSettings,
        former_key: str,
        work: Path,
        progress: Progress,
    ) -> None:
        """`former_key` names the checkpoints that earlier releases stored for the same training."""
        self._layout, self._classes, self._seed, self._former_key = layout, classes, settings.seed, former_key
        self._work, self._progress, self._device = work, progress, choose_device(settings.device, "float32")
        self._rate = inputs.fps / layout.pool
        frames = sum(len(example.labels) for example in examples) / layout.pool
        self._steps = settings.steps or int(np.clip(_STEPS_PER_ROOT * frames**0.5, _MIN_STEPS, _MAX_STEPS))
        self._key = fingerprint([_data_key(examples, inputs), classes, self._steps, self._seed])
        self.front = self._fitted_front(examples)
        self._all = [
            _Encoded(self.front.read(own.recording, lambda _: None), layout.pooled(own.labels), own.recording.absent)
            for own in examples
        ]
        self._training, self._held = (
            [own for own, example in zip(self._all, examples, strict=True) if example.is_held == side]
            for side in (0, 1)
        )
        for own in self._training:
            self.front.centre_each_look(own.values, own.labels, classes, np.ones(len(own.labels), bool))

    def fit(self, config: NetworkConfig) -> tuple[Segmenter, History]:
        """From the recordings that are not held out."""
        torch.manual_seed(self._seed)
        segmenter = Segmenter(self.front, config, self._layout, self._classes).to(self._device.name)
        return segmenter, self._run(self._prepared(segmenter, self._training, _RATE, config.model_dump()), self._steps)

    def predictions(self, segmenter: Segmenter, weights: Weights = _USUAL_WEIGHTS) -> list[tuple[Array, Array]]:
        """The true and the found labels of each recording that is held out."""
        prior = self._prior(self._training)
        return [
            (own.labels, segmenter.label(own.values, own.absent, self._rate, prior, weights)[0]) for own in self._held
        ]

    def weights_for(self, segmenter: Segmenter) -> Weights:
        """Those that segment the held-out recordings best, if these are enough to show a clear gain."""
        if sum(len(segments_of(own.labels)) for own in self._held) < _MIN_HELD_STEPS:
            return _USUAL_WEIGHTS

        def quality(weights: Weights) -> float:
            scores = score_labels(self.predictions(segmenter, weights))
            return (scores.accuracy + scores.f1[50]) / 2

        best, reached = _USUAL_WEIGHTS, quality(_USUAL_WEIGHTS)
        for name, value in _OTHER_WEIGHTS:
            if (found := quality(other := best.model_copy(update={name: value}))) > reached + _CLEAR_GAIN:
                best, reached = other, found
        return best

    def finish(self, segmenter: Segmenter, config: NetworkConfig) -> StepPrior:
        task = self._prepared(segmenter, self._all, _FINISHING_RATE * _RATE, ["finishing", config.model_dump()])
        self._run(replace(task, checks=1), max(1, round(_FINISHING_STEPS * self._steps)), self._seed + 1)
        return self._prior(self._all)

    def _prepared(self, segmenter: Segmenter, recordings: list[_Encoded], rate: float, name: object) -> Task:
        """Fit the linear model, and return the network's task."""
        pairs, checked = [(own.values, own.labels) for own in recordings], self._held or self._training
        segmenter.linear[:] = torch.from_numpy(
            fit_linear(pairs, self._classes, self._layout.parts, self._layout.step_frames)
        )

        def accuracy() -> float:
            return float(
                np.hstack([segmenter.logits(own.values).argmax(axis=1) == own.labels for own in checked]).mean()
            )

        loss = sequence_loss(segmenter.networks, SequenceSampler(pairs), self._layout)
        return self._task(segmenter.networks, rate, loss, accuracy, name)

    def _prior(self, recordings: list[_Encoded]) -> StepPrior:
        prior = StepPrior.of([own.labels[self._layout.shown(own.absent)] for own in recordings], self._classes)
        prior.stillness = Stillness.of([(own.values, own.labels) for own in recordings], self._rate)
        return prior

    def _fitted_front(self, examples: Sequence[LabeledRecording]) -> FrontEnd:
        torch.manual_seed(self._seed)
        front = FrontEnd(self._layout, self._classes).to(self._device.name)
        sample, labels, recordings = self._sample(examples)
        is_held = np.array([example.is_held for example in examples])[recordings]
        for name, block in front.blocks.items():
            if block.encoder:
                self._progress.say(f"Training the encoder of the features {name}.")
                self._fit_encoder(block.encoder, name, sample[name], labels, is_held)
        torch.manual_seed(self._seed)
        front.eval().fit(sample, recordings)
        return front

    def _fit_encoder(self, encoder: Encoder, name: str, values: Array, labels: Array, is_held: Array) -> None:
        training, held = np.flatnonzero(~is_held), np.flatnonzero(is_held if is_held.any() else ~is_held)
        loss, checked = (frame_loss(encoder, values, labels, rows) for rows in (training, held))

        def quality() -> float:
            return float(np.exp(-np.mean([checked(np.random.default_rng(draw)).item() for draw in range(4)])))

        self._run(self._task(encoder, encoder.rate, loss, quality, name, checks=4), self._steps)

    def _sample(self, examples: Sequence[LabeledRecording]) -> tuple[dict[str, Array], Array, Array]:
        """Return frames from all over the recordings, with their labels and their recordings' positions."""
        sizes = [len(example.labels) for example in examples]
        chosen, at, parts = np.zeros(sum(sizes), bool), 0, []
        chosen[spread(len(chosen), _SAMPLE_FRAMES)] = True
        with self._progress.stage("Extracting features", len(chosen), "frames") as advance:
            for example in examples:
                for piece in example.recording.pieces(advance):
                    require_blocks(piece, self._layout.blocks, example.recording)
                    rows = chosen[at : (at := at + len(next(iter(piece.values()))))]
                    parts.append({name: values[rows] for name, values in piece.items()})
        sample = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        labels = np.concatenate([example.labels for example in examples])
        return sample, labels[chosen], np.repeat(np.arange(len(sizes)), sizes)[chosen]

    def _task(
        self,
        model: nn.Module,
        rate: float,
        loss: Callable[[np.random.Generator], torch.Tensor],
        quality: Callable[[], float],
        name: object,
        checks: int = 6,
    ) -> Task:
        optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=_WEIGHT_DECAY, fused=True)
        key, former = (fingerprint([own, name]) for own in (self._key, self._former_key))
        return Task(model, optimizer, loss, quality, former if self._checkpoint(former).exists() else key, checks)

    def _checkpoint(self, key: str) -> Path:
        return self._work / f"{key}.safetensors"

    def _run(self, task: Task, steps: int, seed: int | None = None) -> History:
        checkpoint = self._checkpoint(task.key)
        return train(task, Budget(steps=steps), self._device, checkpoint, seed or self._seed, self._progress)


def _data_key(examples: Sequence[LabeledRecording], inputs: InputSpec) -> object:
    """What is learnt from. Models count by their content, and subjects and products only by what is held out."""
    features = inputs.features and [
        inputs.features.kinds,
        inputs.features.views,
        inputs.features.pooling,
        [*inputs.features.cameras.values()],
        inputs.work_areas,
    ]
    training = [[own.recording.key, own.labels.tolist(), own.is_held] for own in examples]
    return [training, float(inputs.fps), inputs.hands, inputs.digests, features]
