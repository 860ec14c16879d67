"""Fitting the head on stored windows."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from labelfactory.core.arrays import Array
from labelfactory.labeling.sources.dense.head import Head
from labelfactory.labeling.sources.dense.targets import Target
from labelfactory.labeling.sources.dense.windows import Windows
from labelfactory.models.device import Device

_BATCH_TOKENS = 1600
_RATE, _MATRIX_RATE, _DECAY = 0.01, 0.04, 0.05
_WARMUP = 15
_UNKNOWN_WEIGHT = 0.3


def fit_head(
    windows: Windows, targets: Sequence[Target], rows: Array, steps: int, device: Device, start: Head | None = None
) -> Head:
    """Fit on the given rows of the windows, from scratch or from a copy of `start`."""
    device = device.without_float16()
    # Left to itself, this starts CUDA on every GPU that is listed, even one that cannot be used.
    with torch.random.fork_rng([device.name] if device.name.startswith("cuda") else []):
        torch.manual_seed(0)
        head = copy.deepcopy(start) if start else _new_head(windows, targets[0].heat.shape[1]).to(device.name)
        matrices = [p for name, p in head.named_parameters() if p.ndim > 1 and not name.startswith("output")]
        others = [p for p in head.parameters() if not any(p is matrix for matrix in matrices)]
        adam = torch.optim.AdamW(others, _RATE, (0.9, 0.98), weight_decay=_DECAY, fused=True)
        momenta = [torch.zeros_like(matrix) for matrix in matrices]
        size = max(2, round(_BATCH_TOKENS / windows.tokens.shape[1] ** 2))
        random = np.random.default_rng(0)
        order = np.concatenate([random.permutation(rows) for _ in range(steps * size // len(rows) + 1)])
        head.train()
        for step, batch in enumerate(order[: steps * size].reshape(steps, size).tolist()):
            pace = min((step + 1) / _WARMUP, 1, 1.5 * (1 - step / steps))
            with device.autocast():
                outputs = head(torch.stack([windows.tokens[row] for row in batch]).to(device.dtype))
            head.zero_grad()
            torch.autograd.backward(_loss(head, outputs, [targets[row] for row in batch]))
            torch.nn.utils.clip_grad_norm_(head.parameters(), 2)
            adam.param_groups[0]["lr"] = _RATE * pace
            adam.step()
            for matrix, momentum in zip(matrices, momenta, strict=True):
                _muon_step(matrix, momentum, _MATRIX_RATE * pace, device.dtype)
    return head.eval()


def _new_head(windows: Windows, classes: int) -> Head:
    head = Head(windows.tokens.shape[-1], classes)
    std, head.mean = torch.std_mean(windows.tokens[:, 1::4, 1::4].flatten(0, 2).float(), dim=0)
    head.std = std + 0.1 * std.median()
    return head


def _loss(head: Head, outputs: torch.Tensor, batch: Sequence[Target]) -> torch.Tensor:
    """Quality focal loss on the heat maps, and IoU loss on the boxes."""
    heat, weight, unknown = (torch.stack([getattr(t, name) for t in batch]) for name in ("heat", "weight", "unknown"))
    logits = outputs[..., : head.classes].contiguous()
    probability = logits.sigmoid()
    # Where nobody has looked, a sure cell is more likely an unlabelled part than a mistake.
    weight = weight * torch.where(unknown & (heat < 0.1), _UNKNOWN_WEIGHT * (1 - probability.detach()), 1)
    errors = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none") * (probability - heat) ** 2
    heat_loss = (errors * weight).sum() / ((heat * weight).sum() + 10)

    cells = torch.cat([target.cells + at * outputs.shape[1] for at, target in enumerate(batch)])
    labels, wanted, shares = (
        torch.cat([getattr(t, name) for t in batch]) for name in ("labels", "distances", "shares")
    )
    found = head.distances(outputs.flatten(0, 1)[cells], labels)
    shared = _area(torch.minimum(found, wanted))
    overlap = shared / (_area(found) + _area(wanted) - shared)
    return 2 * heat_loss - (overlap.clamp(min=1e-4).log() * shares).sum() / (shares.sum() + 1)


def _area(distances: torch.Tensor) -> torch.Tensor:
    return (distances[:, 0] + distances[:, 2]) * (distances[:, 1] + distances[:, 3])


@torch.no_grad()
def _muon_step(matrix: torch.Tensor, momentum: torch.Tensor, rate: float, dtype: torch.dtype) -> None:
    """Muon's step. Torch's takes no convolutions, and timm's is far slower on a CPU without bfloat16."""
    assert matrix.grad is not None
    update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9).flatten(1)
    update = (update / (update.norm() + 1e-9)).to(dtype)
    for _ in range(4):  # Newton-Schulz, with the coefficients of Jordan et al.
        gram = update @ update.T
        update = torch.addmm(update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445)
    matrix.mul_(1 - rate * _DECAY).sub_(update.view_as(matrix), alpha=rate)
