"""Fitting the head on stored windows."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from labelfactory.core.arrays import Array, spread
from labelfactory.labeling.sources.dense.head import Head
from labelfactory.labeling.sources.dense.targets import Target
from labelfactory.labeling.sources.dense.windows import Windows
from labelfactory.models.device import Device

# Small batches learn more from each token than large ones do.
_BATCH_TOKENS = 800
_RATE, _MATRIX_RATE, _DECAY = 0.01, 0.04, 0.05
_WARMUP = 15
_UNKNOWN_WEIGHT = 0.3
# The regression that a head starts from: its tokens, its ridge, and the spread of each of its outputs.
_START_TOKENS, _START_RIDGE, _START_SPREAD = 24_000, 0.3, 1.5


def fit_head(
    windows: Windows,
    targets: Sequence[Target],
    rows: Array,
    steps: int,
    device: Device,
    start: Head | None = None,
    seed: int = 0,
) -> Head:
    """Fit on the given rows of the windows, from scratch or from a copy of `start`."""
    device = device.without_float16()
    # Left to itself, this starts CUDA on every GPU that is listed, even one that cannot be used.
    with torch.random.fork_rng([device.name] if device.name.startswith("cuda") else []):
        torch.manual_seed(seed)
        head = copy.deepcopy(start) if start else _new_head(windows, targets, rows, device)
        matrices = [p for name, p in head.named_parameters() if p.ndim > 1 and not name.startswith("output")]
        others = [p for p in head.parameters() if not any(p is matrix for matrix in matrices)]
        adam = torch.optim.AdamW(others, _RATE, (0.9, 0.98), weight_decay=_DECAY, fused=True)
        momenta, parameters = [torch.zeros_like(matrix) for matrix in matrices], [*matrices, *others]
        size = max(2, round(_BATCH_TOKENS / windows.tokens.shape[1] ** 2))
        random = np.random.default_rng(seed)
        order = np.concatenate([random.permutation(rows) for _ in range(steps * size // len(rows) + 1)])
        head.train()
        for step, batch in enumerate(order[: steps * size].reshape(steps, size).tolist()):
            pace = min((step + 1) / _WARMUP, 1, 1.5 * (1 - step / steps))
            with device.autocast():
                outputs = head(torch.stack([windows.tokens[row] for row in batch]).to(device.dtype))
            head.zero_grad()
            torch.autograd.backward(_loss(head, outputs, [targets[row] for row in batch]))
            torch.nn.utils.clip_grad_norm_(parameters, 2)
            adam.param_groups[0]["lr"] = _RATE * pace
            adam.step()
            _muon_step(matrices, momenta, _MATRIX_RATE * pace)
    return head.eval()


@torch.no_grad()
def _new_head(windows: Windows, targets: Sequence[Target], rows: Array, device: Device) -> Head:
    """Some of its first channels are a ridge regression on the targets, which saves about half of the steps."""
    side, channels = windows.tokens.shape[2:]
    head = Head(channels, targets[0].heat.shape[1]).to(device.name)
    std, head.mean = torch.std_mean(windows.tokens[:, 1::4, 1::4].flatten(0, 2).float(), dim=0)
    head.std = std + 0.1 * std.median()
    chosen = rows[spread(len(rows), _START_TOKENS // side**2)]
    wanted = _by_patch([targets[row] for row in chosen], side)[..., : len(head.reduce.weight) // 2]
    gram, products = head.std.new_zeros(channels, channels), head.std.new_zeros(channels, wanted.shape[2])
    for at in range(0, len(chosen), 8):
        tokens = torch.stack([windows.tokens[row] for row in chosen[at : at + 8]]).flatten(0, 2)
        standard = ((tokens - head.mean) / head.std).to(device.dtype)
        gram += standard.T @ standard
        products += standard.T @ wanted[at : at + 8].flatten(0, 1).to(device.dtype)
    gram, products = gram / (len(chosen) * side**2), products / (len(chosen) * side**2)
    weights = torch.linalg.solve(gram + _START_RIDGE * torch.eye(channels, device=device.name), products)
    spreads = (weights * (gram @ weights)).sum(dim=0).clamp(min=0).sqrt()
    # A class with no part on these windows leaves its channels as they were drawn.
    first = head.reduce.weight[: len(spreads)]
    first.copy_(torch.where(spreads[:, None] > 0, _START_SPREAD * (weights / (spreads + 1e-9)).T, first))
    return head


def _by_patch(targets: Sequence[Target], side: int) -> torch.Tensor:
    """(windows, patches, values), about a mean of zero: the box's sides, where the heat lies, and each class's heat."""
    heat = torch.stack([target.heat for target in targets])
    cells, labels, distances, _ = _boxes_of(targets)
    sides, members = distances.log(), (labels[:, None] == torch.arange(heat.shape[2], device=heat.device)).float()
    sides = sides - members @ (members.T @ sides / (members.sum(dim=0)[:, None] + 1))
    sides = heat.new_zeros(heat.shape[0] * heat.shape[1], 4).index_add(0, cells, sides).view(len(heat), -1, 4)
    heat, sides = (own.view(len(own), side, 2, side, 2, -1).transpose(2, 3).flatten(3, 4) for own in (heat, sides))
    within = heat.sum(dim=4) - heat.sum(dim=4).mean(dim=3, keepdim=True)
    values = torch.cat([sides.mean(dim=3), within, heat.mean(dim=3), heat.mean(dim=3) ** 0.3], dim=3).flatten(1, 2)
    return values - values.mean(dim=(0, 1))


def _boxes_of(batch: Sequence[Target]) -> list[torch.Tensor]:
    """The cells that learn a box, counted through all of the windows, with their labels, distances and shares."""
    cells = torch.cat([target.cells + at * len(target.heat) for at, target in enumerate(batch)])
    return [cells, *(torch.cat([getattr(t, name) for t in batch]) for name in ("labels", "distances", "shares"))]


def _loss(head: Head, outputs: torch.Tensor, batch: Sequence[Target]) -> torch.Tensor:
    """Quality focal loss on the heat maps, and IoU loss on the boxes."""
    heat, weight, unknown = (torch.stack([getattr(t, name) for t in batch]) for name in ("heat", "weight", "unknown"))
    logits = outputs[..., : head.classes].contiguous()
    probability = logits.sigmoid()
    # Where nobody has looked, a sure cell is more likely an unlabelled part than a mistake.
    weight = weight * torch.where(unknown & (heat < 0.1), _UNKNOWN_WEIGHT * (1 - probability.detach()), 1)
    errors = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none") * (probability - heat) ** 2
    heat_loss = (errors * weight).sum() / ((heat * weight).sum() + 10)

    cells, labels, wanted, shares = _boxes_of(batch)
    found = head.distances(outputs.flatten(0, 1)[cells], labels)
    shared = _area(torch.minimum(found, wanted))
    overlap = shared / (_area(found) + _area(wanted) - shared)
    return 2 * heat_loss - (overlap.clamp(min=1e-4).log() * shares).sum() / (shares.sum() + 1)


def _area(distances: torch.Tensor) -> torch.Tensor:
    return (distances[:, 0] + distances[:, 2]) * (distances[:, 1] + distances[:, 3])


@torch.no_grad()
def _muon_step(matrices: Sequence[torch.Tensor], momenta: Sequence[torch.Tensor], rate: float) -> None:
    """Muon's step. Torch's takes no convolutions, and timm's is far slower on a CPU.

    The matrices are wide and share their shorter side, so Newton-Schulz runs on their small Gram matrices, all at once.
    """
    updates = []
    for matrix, momentum in zip(matrices, momenta, strict=True):
        assert matrix.grad is not None
        update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9).flatten(1)
        updates.append(update if len(update) <= update.shape[1] else update.T)
    gram = torch.stack([update @ update.T for update in updates])
    squares = gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-18
    identity = torch.eye(gram.shape[1], device=gram.device)
    gram, factors = gram / squares, identity / squares.sqrt()
    for left in reversed(range(4)):  # With the coefficients of Jordan et al.
        step = torch.baddbmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
        gram, factors = step @ gram @ step if left else gram, step @ factors
    for matrix, update, factor in zip(matrices, updates, factors, strict=True):
        flat = matrix.view(len(matrix), -1)
        (flat if flat.shape == update.shape else flat.T).addmm_(factor, update, beta=1 - rate * _DECAY, alpha=-rate)
