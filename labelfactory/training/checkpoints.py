"""A training's state on disk, so that it goes on after a kill."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from labelfactory.core.arrays import require_format
from labelfactory.core.files import file_digest, write_atomically
from labelfactory.models.weights import require_filled, unfilled
from labelfactory.training.history import History
from labelfactory.training.model_folder import WEIGHTS_NAME

_FORMAT = 1
Weights = dict[str, torch.Tensor]


def copy_of(weights: Weights) -> Weights:
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()
    }


def save_weights(model: torch.nn.Module, folder: Path) -> str:
    """Write a finished model's weights, and return their digest."""
    write_atomically(folder / WEIGHTS_NAME, save(copy_of(model.state_dict())))
    return file_digest(folder / WEIGHTS_NAME)


def load_weights(model: torch.nn.Module, folder: Path) -> None:
    weights = load_file(folder / WEIGHTS_NAME)
    require_filled(folder, unfilled(model.state_dict(), weights))
    model.load_state_dict(weights)


def save_checkpoint(
    path: Path, key: str, history: History, model: torch.nn.Module, optimizer: torch.optim.Optimizer, best: Weights
) -> None:
    """`key` names the data and the settings, so that no other training takes this state for its own."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"best/{name}": tensor for name, tensor in best.items()}
    for number, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in moments.items()}
    header = {"format": _FORMAT, "key": key, "history": history.model_dump()}
    write_atomically(path, save(copy_of(tensors), {"header": json.dumps(header)}))


def key_of(path: Path) -> str | None:
    """The training that a checkpoint is of, or None if there is no sound one."""
    with suppress(SafetensorError, FileNotFoundError), safe_open(path, "pt") as file:
        return str(json.loads(file.metadata()["header"]).get("key"))
    return None


def resume(
    path: Path, keys: Collection[str], model: torch.nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[History, Weights]:
    """Return the history and the best weights so far: both empty if there is no sound checkpoint of this training."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["header"])
            require_format(path, header["format"], _FORMAT)
            if header["key"] not in keys:
                return History(), {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (It is no dictionary.)
    except (SafetensorError, FileNotFoundError):
        return History(), {}

    def under(prefix: str) -> Weights:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    weights, wanted = under("model/"), model.state_dict()
    if weights.keys() != wanted.keys() or unfilled(wanted, weights):
        return History(), {}
    model.load_state_dict(weights)
    numbers = {int(name.partition("/")[0]) for name in under("optimizer/")}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {n: under(f"optimizer/{n}/") for n in numbers}})
    return History.model_validate(header["history"]), under("best/")
