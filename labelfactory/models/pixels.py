"""Pictures to model input."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image


def normalised(images: Sequence[Image.Image], mean: Sequence[float], std: Sequence[float], device: str) -> torch.Tensor:
    """Stack RGB pictures of one size into a float32 batch."""
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images])).to(device).permute(0, 3, 1, 2) / 255
    centre, scale = (torch.tensor(values, device=device)[:, None, None] for values in (mean, std))
    return (pixels - centre) / scale
