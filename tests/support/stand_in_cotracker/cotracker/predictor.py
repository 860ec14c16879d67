"""Stands in for CoTracker, with the inputs and outputs that its predictor has. It tracks by optical flow."""

import numpy as np
import torch

from labelfactory.tracking.points import by_optical_flow


class CoTrackerPredictor(torch.nn.Module):
    def __init__(self, checkpoint):
        super().__init__()

    def forward(self, video, queries):
        assert video.shape[0] == 1
        assert video.shape[2] == 3
        assert video.max() > 1
        assert not queries[..., 0].any()
        pictures = list(np.ascontiguousarray(video[0].permute(0, 2, 3, 1).byte().cpu()))
        steps = [
            by_optical_flow(pictures[:end], queries[0, :, 1:].cpu().numpy()) for end in range(1, len(pictures) + 1)
        ]
        return tuple(torch.from_numpy(np.stack(column))[None] for column in zip(*steps, strict=True))
