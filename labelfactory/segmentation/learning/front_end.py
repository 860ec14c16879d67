"""Blocks of features become one array: each is encoded, brought to one scale, and cut to its main directions."""

import tempfile
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Advance
from labelfactory.core.wording import counted
from labelfactory.segmentation.card import InputLayout
from labelfactory.segmentation.features.recordings import Recording
from labelfactory.segmentation.stretches import stretches_of_one_look

_FRAMES_PER_BATCH = 64
_HEAD_WIDTHS = (2048, 512)
_SCRATCH_WIDTHS = (16, 32, 64, 128)
_MAX_CHANNELS, _MAX_DEVIATIONS = 256, 8
_FRAMES_AT_ONCE = 256
# A window shows varied work if its steps' means have this variance, where all of a training recording has 1.
_VARIED, _MAX_SCALING = 0.2, 3
_PICTURES = ("frozen", "tuned", "scratch", "motion")


class Encoder(nn.Module):
    """`body` gives the features. `rest` takes them on to the classes, and is used only in training."""

    body: nn.Module
    rest: nn.Module
    width: int
    rate: float

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.body(values)
        return features

    def augmented(self, values: torch.Tensor) -> torch.Tensor:
        return values


class TunedHead(Encoder):
    """Three dense layers on the frozen backbone's features."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        (self.width, hidden), self.rate = _HEAD_WIDTHS, 3e-4
        self.body = nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, self.width), nn.ReLU())
        self.rest = nn.Sequential(
            nn.Dropout(), nn.Linear(self.width, hidden), nn.ReLU(), nn.Dropout(), nn.Linear(hidden, classes)
        )


class ScratchEncoder(Encoder):
    """A small residual network on the pixels."""

    def __init__(self, classes: int) -> None:
        from timm.models.resnet import BasicBlock, ResNet

        super().__init__()
        self.width, self.rate = _SCRATCH_WIDTHS[-1], 3e-3
        self.body = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=0, channels=_SCRATCH_WIDTHS)  # type: ignore[arg-type]
        self.rest = nn.Linear(self.width, classes)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return super().forward(values.permute(0, 3, 1, 2) / 128 - 1)

    def augmented(self, values: torch.Tensor) -> torch.Tensor:
        light = 1 + 0.15 * torch.randn_like(values[:, :1, :1])
        return (values * light).roll(torch.randint(-4, 5, (2,)).tolist(), dims=(1, 2))


def encoder_for(block: str, shape: list[int], classes: int) -> Encoder | None:
    kind = block.partition("/")[0]
    return TunedHead(shape[0], classes) if kind == "tuned" else ScratchEncoder(classes) if kind == "scratch" else None


def frame_loss(
    encoder: Encoder, values: Array, labels: Array, rows: Array
) -> Callable[[np.random.Generator], torch.Tensor]:
    """On a batch from among `rows`."""
    device = next(encoder.parameters()).device

    def loss(random: np.random.Generator) -> torch.Tensor:
        batch = random.choice(rows, _FRAMES_PER_BATCH)
        given = torch.from_numpy(values[batch]).to(device).float()
        logits = encoder.rest(encoder(encoder.augmented(given) if encoder.training else given))
        return cross_entropy(logits, torch.from_numpy(labels[batch]).to(device))

    return loss


class _Block(nn.Module):
    def __init__(self, name: str, shape: list[int], classes: int) -> None:
        super().__init__()
        self.encoder, self.is_picture = encoder_for(name, shape, classes), name.startswith(_PICTURES)
        inputs = self.encoder.width if self.encoder else shape[0]
        self.channels = min(inputs, _MAX_CHANNELS)
        self.mean, self.spread = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.ones(inputs))
        self.directions = nn.Buffer(torch.eye(inputs, self.channels))

    def fit(self, sample: Array, groups: Array) -> None:
        """Only the differences within each of the sample's groups decide the scale and the directions."""
        values = self._encoded(sample)
        self.mean[:] = values.nanmean(dim=0).nan_to_num(0)
        for rows in (torch.from_numpy(groups == group) for group in np.unique(groups)):
            values[rows] -= values[rows].nanmean(dim=0)
        variances = values.square().nanmean(dim=0).nan_to_num(0)
        # A picture's channels are of one kind, and its quiet ones would be only noise if amplified.
        self.spread[:] = (variances.mean() if self.is_picture else variances).sqrt()
        self.spread[self.spread < 1e-6] = 1
        if len(self.mean) > self.channels:
            values = (values / self.spread).nan_to_num(0)
            found = torch.svd_lowrank(values, min(self.channels, len(values)))[2]
            self.directions[:] = nn.functional.pad(found, (0, self.channels - found.shape[1]))
            self.directions.div_((values @ self.directions).square().mean().sqrt().clamp(min=1e-6))

    def forward(self, values: Array) -> torch.Tensor:
        scaled = ((self._encoded(values) - self.mean) / self.spread).nan_to_num(0)
        return (scaled if self.is_picture else scaled.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)) @ self.directions

    def _encoded(self, values: Array) -> torch.Tensor:
        batches = (
            own.to(self.mean.device, torch.float32) for own in torch.split(torch.from_numpy(values), _FRAMES_AT_ONCE)
        )
        encoded = torch.cat([self.encoder(own) if self.encoder else own for own in batches])
        return encoded.nan_to_num(torch.nan, torch.nan, torch.nan)


class FrontEnd(nn.Module):
    def __init__(self, layout: InputLayout, classes: int) -> None:
        super().__init__()
        self._layout = layout
        self.blocks = {name: _Block(name, shape, classes) for name, shape in sorted(layout.blocks.items())}
        self.parts = nn.ModuleList(self.blocks.values())
        self.channels = sum(block.channels for block in self.blocks.values())

    @torch.no_grad()
    def fit(self, sample: dict[str, Array], recordings: Array) -> None:
        """`recordings` says which one each frame of the sample is from."""
        for name, block in self.blocks.items():
            block.fit(
                sample[name], recordings * (self._layout.standardised or (self._layout.centred and block.is_picture))
            )

    @torch.no_grad()
    def read(self, recording: Recording, advance: Advance) -> Array:
        """Return float16 (frames, channels), pooled. A long recording's lie in a temporary file."""
        pool, total = self._layout.pool, np.zeros(self.channels)
        values, at = _room_for(-(-recording.frames // pool), self.channels), 0
        for rows in _pooled((self._joined(piece, recording) for piece in recording.pieces(advance)), pool):
            values[at : at + len(rows)], total, at = rows, total + rows.sum(axis=0), at + len(rows)
        if self._layout.standardised:
            _standardise(values, self._layout, np.ones(len(values), bool))
        elif self._layout.centred:
            # In a clip of a step or two, the mean is mostly those steps' own appearance.
            values -= (self._pictures * total / len(values) * min(1, len(values) / self._layout.window * 2)).astype(
                np.float16
            )
        return values

    @property
    def _pictures(self) -> Array:
        return np.concatenate([np.full(own.channels, own.is_picture) for own in self.blocks.values()])

    def centre(self, values: Array, is_work: Array) -> None:
        """Give frames that `read` returned a new zero, in place. A pause would pass its own look for the person's."""
        if self._layout.standardised:
            _standardise(values, self._layout, is_work)
        elif self._layout.centred and is_work.any():
            mean = values.mean(axis=0, dtype=np.float32, where=is_work[:, None])
            values -= (self._pictures * mean).astype(np.float16)

    def centre_each_look(self, values: Array, labels: Array, classes: int, is_work: Array) -> list[slice]:
        """Where the look changes within a recording, as with its operator, give each stretch its own zero, in place."""
        if not (self._layout.standardised or (self._layout.centred and self._pictures.any())):
            return [slice(0, len(values))]
        # A person's offset in a features file can pass for a step, which misplaces the cut further.
        cycle_frames, reach = (classes - 1) * self._layout.step_frames, 1 if self._layout.standardised else 0.5
        stretches = stretches_of_one_look(values, labels - 1, cycle_frames, reach)
        for own in stretches if len(stretches) > 1 else ():
            self.centre(values[own], is_work[own])
        return stretches

    def _joined(self, piece: dict[str, Array], recording: Recording) -> Array:
        require_blocks(piece, self._layout.blocks, recording)
        return torch.cat([block(piece[name]) for name, block in self.blocks.items()], dim=1).cpu().numpy()


def _standardise(values: Array, layout: InputLayout, is_work: Array) -> None:
    """In place. A long wait or a clip of one step would pass its own look for the recording's, so variety counts."""
    windows = [slice(start, start + layout.window) for start in range(0, len(values), layout.window)]
    frames, sums = 0.0, np.zeros((2, values.shape[1]))
    for rows in (rows for rows in windows if is_work[rows].any()):
        own = values[rows][is_work[rows]].astype(np.float32)
        steps = np.array_split(own, max(1, round(len(own) / layout.step_frames)))
        weight = min(1, float(np.var([step.mean(axis=0) for step in steps], axis=0).mean()) / _VARIED) ** 4
        frames, sums = frames + weight * len(own), sums + weight * np.array([own.sum(axis=0), (own**2).sum(axis=0)])
    (mean, square), share = sums / max(frames, 1e-9), min(1, 2 * frames / layout.window)
    scale = np.sqrt(np.maximum(square - mean**2, 0)).clip(1 / _MAX_SCALING, _MAX_SCALING) ** -share
    for rows in windows:
        values[rows] = (values[rows] - share * mean) * scale


def require_blocks(piece: dict[str, Array], shapes: dict[str, list[int]], recording: Recording) -> None:
    for name, shape in shapes.items():
        if list(piece[name].shape[1:]) != shape:
            raise InputError(
                f"{recording.path} has {counted(piece[name].shape[1], 'dimension')}, instead of {shape[0]}. "
                "Features are stored as (dimensions, time)."
            )


def _room_for(frames: int, channels: int) -> Array:
    if frames * channels < 10**7:
        return np.zeros((frames, channels), np.float16)
    with tempfile.TemporaryFile() as file:
        # Written out, since a mapped file that meets a full disk kills the process.
        file.writelines(bytes(2 * channels) for _ in range(frames))
        file.flush()
        return np.memmap(file, np.float16, "r+", shape=(frames, channels))


def _pooled(pieces: Iterable[Array], pool: int) -> Iterable[Array]:
    left: Array | None = None
    for piece in pieces:
        rows = piece if left is None else np.concatenate([left, piece])
        rows, left = np.split(rows, [len(rows) // pool * pool])
        yield rows.reshape(-1, pool, rows.shape[1]).mean(axis=1)
    if left is not None and len(left):
        yield left.mean(axis=0, keepdims=True)
