"""From a crop's tokens to its embedding, whichever model gave them."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from labelfactory.core.arrays import Array


def summarise(last: torch.Tensor, middle: Sequence[torch.Tensor], patch_count: int) -> list[Array]:
    """Each layer is (crops, tokens, width), with the patches last. `core.embeddings` describes the result."""
    # Counting from the end skips registers. A model with no class token gives its mean twice.
    mean = last[:, -patch_count:].float().mean(dim=1)
    summary = last[:, 0].float() if last.shape[1] > patch_count else mean
    patches = [layer[:, -patch_count:].float() for layer in middle]
    detail = torch.stack([normalize(layer.amax(dim=1) - layer.mean(dim=1)) for layer in patches]).sum(dim=0)
    return list(normalize(torch.stack([summary, mean, detail], dim=1), dim=2).cpu().numpy())
