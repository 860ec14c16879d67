"""A detector that Ultralytics exported as ONNX. Running it needs only ONNX Runtime."""

import ast
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.detector.framing import STRIDE, Framing
from labelfactory.detector.inference import PAD_LEVEL, find_boxes
from labelfactory.detector.runtimes import onnx_session

# Ultralytics' own, for predicting.
THRESHOLD = 0.25
_USUAL_SIDE = 640
_EXPORT = "Export it with `yolo export model=best.pt format=onnx`."


class UltralyticsDetector:
    """It takes models that detect, segment or find poses, with or without their own suppression, and gives boxes."""

    def __init__(self, path: Path, device: str = "auto") -> None:
        try:
            self._session = onnx_session(path, device)
        except Exception:  # ONNX Runtime's errors have no common class but this.
            raise InputError(f"{path} is not an ONNX file that can be run. {_EXPORT}") from None
        stated, (self._input, *others) = self._session.get_modelmeta().custom_metadata_map, self._session.get_inputs()
        names = _literal(stated.get("names"))
        if not (isinstance(names, dict) and names and set(names) == set(range(len(names)))):
            raise InputError(f"{path} does not name its classes as Ultralytics does. {_EXPORT}")
        if (task := stated.get("task", "detect")) not in ("detect", "segment", "pose"):
            raise InputError(
                f"{path} is for the task '{task}', and gives no level boxes. Give its boxes as --predictions."
            )
        if others or len(self._input.shape) != 4 or self._input.shape[1] != 3:
            raise InputError(f"{path} does not take one RGB picture. {_EXPORT}")
        self.classes = [str(names[number]) for number in range(len(names))]
        arguments, size = _literal(stated.get("args")), _literal(stated.get("imgsz"))
        self._is_suppressed = stated.get("end2end") == "True" or (
            isinstance(arguments, dict) and arguments.get("nms") is True
        )
        usual = size if isinstance(size, list) and len(size) == 2 else [_USUAL_SIDE] * 2
        batch, _, *fixed = (own if isinstance(own, int) else 0 for own in self._input.shape)
        self._batch, self._is_fixed = batch or 1, all(fixed)
        self._height, self._width = fixed if self._is_fixed else map(int, usual)

    def find(self, picture: Image.Image, threshold: float) -> Boxes:
        """As `Detector.find` does."""
        side = max(STRIDE, int(max(picture.size) * min(self._width / picture.width, self._height / picture.height)))
        return find_boxes(
            picture, self._infer, Framing(long_side=side, tile_side=side + 2 * STRIDE, part_side=1), threshold
        )

    def _infer(self, pixels: Array) -> Array:
        height, width = (self._height, self._width) if self._is_fixed else pixels.shape[2:]
        whole = np.full(
            (self._batch, 3, height, width), PAD_LEVEL / 255, np.float16 if "16" in self._input.type else np.float32
        )
        whole[0, :, : pixels.shape[2], : pixels.shape[3]] = pixels[0, :, :height, :width]
        output, count = self._session.run(None, {self._input.name: whole})[0][0].astype(np.float32), len(self.classes)
        if self._is_suppressed:  # Corners, a score and a class in each row.
            scores = output[:, 4:5] * (output[:, 5:6] == np.arange(count))
            output = np.hstack([(output[:, :2] + output[:, 2:4]) / 2, output[:, 2:4] - output[:, :2], scores]).T
        elif output.shape[0] > output.shape[1] >= 5 + count:  # The first YOLOv5's rows have an objectness too.
            output = np.hstack([output[:, :4], output[:, 4:5] * output[:, 5 : 5 + count]]).T
        return np.asarray(output[None, : 4 + count])


def _literal(text: str | None) -> object:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text or "")
    return None
