"""SAM 2, which gives the mask of whatever a box frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import Sam2Config, Sam2Model

from labelfactory.core.arrays import Array
from labelfactory.models.cpu_tuning import pack_linear_layers
from labelfactory.models.device import Batcher, Device
from labelfactory.models.loading import from_folder, load_model, require_model_type
from labelfactory.models.pixels import normalised

# Half of the side that it was trained at costs a quarter, and loses about 0.01 of IoU.
SIDE = 512
# Pixels of the picture to a cell of a mask's logits.
STRIDE = 4
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Prompted = tuple[Image.Image, Array]


class Sam:
    def __init__(self, folder: Path, device: Device) -> None:
        # The published checkpoints are of the video model, which holds all of the image model's weights.
        require_model_type(folder, "sam2", "sam2_video")
        config = from_folder(Sam2Config, folder)
        config.prompt_encoder_config.image_size = SIDE
        config.vision_config.backbone_config.image_size = [SIDE, SIDE]
        config.vision_config.backbone_feature_sizes = [[SIDE // (STRIDE * step)] * 2 for step in (1, 2, 4)]
        self._model = device.take(load_model(Sam2Model, folder, config=config, dtype=torch.float32))
        self._device, self.batcher = device, Batcher(1 if device.is_cpu else 16)
        _keep_other_readings(self._model.mask_decoder)
        device.narrow(self._model.vision_encoder)
        pack_linear_layers(self._model.vision_encoder, device)

    def logits(self, prompted: Sequence[Prompted]) -> list[Array]:
        """Each picture is `SIDE` square, with its boxes. Return (boxes, 4, cells, cells), positive within the part.

        The first of each box's masks is the model's answer, and the rest are its other readings of the box.
        """
        return self.batcher.map(self._run, prompted)

    @torch.inference_mode()
    def embed(self, pictures: Sequence[Image.Image]) -> list[torch.Tensor]:
        """The costly half, which serves any number of prompts."""
        with self._device.autocast():
            features = self._model.get_image_embeddings(normalised(pictures, _MEAN, _STD, self._device.name))
        # The decoder stays in float32, since 16 bits would move the boxes' corners.
        return [level.float() for level in features]

    @torch.inference_mode()
    def logits_in(self, embedded: list[torch.Tensor], xyxy: Array) -> Array:
        """(pictures, boxes, 4, cells, cells), for boxes of the shape (pictures, boxes, 4)."""
        boxes = torch.as_tensor(xyxy, dtype=torch.float32, device=self._device.name)
        output = self._model(image_embeddings=embedded, input_boxes=boxes, multimask_output=False)
        return np.asarray(output.pred_masks.cpu().numpy())

    @torch.inference_mode()
    def logits_at(self, embedded: list[torch.Tensor], point: Array) -> tuple[Array, Array]:
        """Three readings of what lies at a point of one picture, such as a piece and its whole, and their scores."""
        points = torch.as_tensor(point, dtype=torch.float32, device=self._device.name).view(1, 1, 1, 2)
        output = self._model(image_embeddings=embedded, input_points=points, multimask_output=True)
        return output.pred_masks[0, 0].cpu().numpy(), output.iou_scores[0, 0].cpu().numpy()

    def _run(self, prompted: Sequence[Prompted]) -> list[Array]:
        most = max(len(xyxy) for _, xyxy in prompted)
        boxes = np.stack([np.resize(xyxy, (most, 4)) for _, xyxy in prompted])
        masks = self.logits_in(self.embed([picture for picture, _ in prompted]), boxes)
        return [own[: len(xyxy)] for own, (_, xyxy) in zip(masks, prompted, strict=True)]


def _keep_other_readings(decoder: Any) -> None:
    """One pass makes all four masks, but transformers gives either the answer or the other three."""
    choose = decoder._dynamic_multimask_via_stability

    def with_others(masks: torch.Tensor, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.cat([choose(masks, scores)[0], masks[:, :, 1:]], dim=2), scores

    decoder.dynamic_multimask_via_stability, decoder._dynamic_multimask_via_stability = True, with_others
