"""Stands in for mmdet, which cannot share an environment with labelfactory. It boxes whatever is redder than blue."""

from types import SimpleNamespace

import cv2
import numpy as np


class DetInferencer:
    def __init__(self, model, weights, device, show_progress):
        print("mmdet logs to standard output")
        if model == "broken":
            raise FileNotFoundError("no such checkpoint")
        network = SimpleNamespace(named_parameters=lambda: [("head.bias", np.zeros(4))])
        stored = dict(np.load(weights)) if weights else {"head.bias": np.zeros(4)}
        # Only a model that is given by name has weights of its own.
        checkpoint = None if model.endswith(".py") and not weights else {"state_dict": stored}
        self._load_weights_to_model(network, checkpoint, None)

    def _load_weights_to_model(self, model, checkpoint, cfg):
        pass

    def __call__(self, bgr, texts, custom_entities):
        phrases = texts.split(". ")
        assert custom_entities
        assert len(texts.replace(" ", "")) < 254
        assert all(phrase and "." not in phrase and "_" not in phrase for phrase in phrases)
        warm = (bgr[..., 2].astype(int) - bgr[..., 0] > 30).astype(np.uint8)
        blobs = [
            [x, y, x + w, y + h]
            for x, y, w, h, area in cv2.connectedComponentsWithStats(warm)[2][1:].tolist()
            if area > 200
        ]
        found = [(box, 0.8, label) for box in blobs for label in range(len(phrases))]
        found += [([x, 0, x + 9, 9], 0.02, 0) for x in range(0, 30 * len(found) + 30, 10)]
        return {"predictions": [dict(zip(("bboxes", "scores", "labels"), zip(*found, strict=True), strict=True))]}
