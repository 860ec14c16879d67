"""Training the default detector, and writing it as ONNX."""

import logging
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from labelfactory.core.arrays import Array, spread
from labelfactory.core.files import atomic_path
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import Progress
from labelfactory.detector.augmenting import Cropper
from labelfactory.detector.batches import Batch, Batches
from labelfactory.detector.examples import Examples
from labelfactory.detector.framing import STRIDE, Framing
from labelfactory.detector.inference import find_boxes
from labelfactory.detector.network import Network, detection_loss
from labelfactory.detector.validating import FLOOR, Validation
from labelfactory.models.device import Device
from labelfactory.models.memory import is_out_of_memory
from labelfactory.training.checkpoints import key_of
from labelfactory.training.history import Budget, History
from labelfactory.training.loop import Task, step_of, train

_HEAD_RATE, _BACKBONE_RATE, _WEIGHT_DECAY = 3e-3, 1e-3, 0.02
# A CPU gains nothing from large batches, and more steps learn more.
_PIXELS_A_BATCH = {True: 8 * 224**2, False: 32 * 224**2}
_MIN_BATCH, _MAX_AHEAD = 6, 8
# Checks come out of the training time.
_CHECKED_PIXELS = 12_000_000


def fit(
    examples: Examples,
    framing: Framing,
    backbone: Literal["mobilenet", "resnet"] | None,
    budget: Budget,
    device: Device,
    checkpoint: Path,
    key: str,
    former_key: str,
    seed: int,
    progress: Progress,
) -> tuple[Network, History]:
    """With no `backbone`, it is MobileNet, unless the checkpoint is of this training with the other."""
    # Earlier releases had only ResNet, so its checkpoints have the plain keys.
    of_resnet = key, former_key, *(f"{former_key}, {depth} stages" for depth in (2, 3))
    backbone = backbone or ("resnet" if key_of(checkpoint) in of_resnet else "mobilenet")
    key, *former_keys = of_resnet if backbone == "resnet" else (f"{key}, {backbone}",)
    cropper = Cropper(examples.train, framing)
    size = max(_MIN_BATCH, round(_PIXELS_A_BATCH[device.is_cpu] / cropper.side**2))
    while True:
        torch.manual_seed(seed)
        network = Network(len(examples.classes), framing.part_side, backbone)
        network = network.to(device.name, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # On a CPU, drawing ahead would only take cores from the training.
        ahead = 0 if device.is_cpu else min(allotted_cores(), _MAX_AHEAD)
        try:
            with closing(Batches(cropper, size, len(examples.classes), seed, ahead)) as batches:
                task = _task(network, batches, examples, framing, device, key, tuple(former_keys))
                return network, train(task, budget, device, checkpoint, seed, progress)
        except RuntimeError as error:
            if device.is_cpu or size == _MIN_BATCH or not is_out_of_memory(error):
                raise
        size = max(_MIN_BATCH, size // 2)
        progress.say(f"The memory of {device.name} ran out, so training goes on with {size} crops a batch.")


def _task(
    network: Network,
    batches: Batches,
    examples: Examples,
    framing: Framing,
    device: Device,
    key: str,
    former_keys: tuple[str, ...],
) -> Task:
    checked = [
        examples.checked[at] for at in spread(len(examples.checked), max(4, _CHECKED_PIXELS // framing.long_side**2))
    ]

    def pixels_of(batch: Batch) -> torch.Tensor:
        return torch.from_numpy(batch.pixels).to(device.name, non_blocking=True).permute(0, 3, 1, 2) / 255

    def loss(random: np.random.Generator) -> torch.Tensor:
        batch = batches.at(step_of(random))
        with device.autocast():
            dense = network.dense(pixels_of(batch))
        return detection_loss(dense, batch)

    def infer(pixels: Array) -> Array:
        with device.autocast():
            return np.asarray(network(torch.from_numpy(pixels).to(device.name)).cpu())

    def quality() -> float:
        return Validation.run(partial(find_boxes, infer=infer, framing=framing, floor=FLOOR), checked).average_precision

    network.fix_gates(pixels_of(batches.at(0)))
    head = [weight for part in (network.pyramid, network.tower, network.head) for weight in part.parameters()]
    groups = [{"params": head, "lr": _HEAD_RATE}, {"params": network.stages.parameters(), "lr": _BACKBONE_RATE}]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    return Task(network, optimizer, loss, quality, key, former_keys=former_keys)


def write_onnx(network: Network, path: Path) -> None:
    """Height and width may be any multiples of 32."""
    network = network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    sides = {axis: STRIDE * torch.export.Dim(name, min=1, max=512) for axis, name in ((2, "rows"), (3, "columns"))}
    # The exporter warns of packages and deprecations that are nothing to a user.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), atomic_path(path) as partial_file:
        example = (torch.zeros(1, 3, 4 * STRIDE, 6 * STRIDE),)
        program = torch.onnx.export(
            network, example, input_names=["images"], output_names=["cells"], dynamic_shapes=(sides,), verbose=False
        )
        assert program is not None
        # Each node would otherwise carry a stack trace, with this machine's paths.
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()
        # The graph's notes come in no fixed order, which would give the same weights another fingerprint.
        program.model.graph.metadata_props.clear()
        partial_file.write_bytes(program.model_proto.SerializeToString())
