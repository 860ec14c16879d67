"""A network's weights as named arrays, and refusing a checkpoint that would leave some of them random."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

import torch

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted

Weights = Mapping[str, torch.Tensor]
Network = TypeVar("Network", bound=torch.nn.Module)


def weights_of(network: torch.nn.Module, prefix: str) -> dict[str, Array]:
    return {f"{prefix}.{name}": value.cpu().contiguous().numpy() for name, value in network.state_dict().items()}


def with_weights(network: Network, arrays: Mapping[str, Array], prefix: str) -> Network:
    network.load_state_dict({name: torch.tensor(arrays[f"{prefix}.{name}"]) for name in network.state_dict()})
    return network.eval()


def unfilled(wanted: Weights, found: Weights) -> list[str]:
    """The names of the wanted weights that are absent from those found, or have another shape there."""
    return [name for name, tensor in wanted.items() if name not in found or found[name].shape != tensor.shape]


def require_filled(model: Path | str, names: Collection[str]) -> None:
    """`names` are the weights that the model's checkpoint left unfilled."""
    if names:
        raise InputError(
            f"The model {model} has {counted(len(names), 'weight')} missing or of the wrong shape, such as "
            f"{min(names)}, so its answers would be random. Download, copy or train it again."
        )
