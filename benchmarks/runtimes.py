"""A trained detector's speed and accuracy under each CPU runtime, on the pets-people model of `detector.py`."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from benchmarks.harness import parser_for, required, table
from labelfactory.core.arrays import spread
from labelfactory.core.progress import SILENT
from labelfactory.detector.card import MODEL_NAME, read_card
from labelfactory.detector.examples import read_examples
from labelfactory.detector.inference import find_boxes
from labelfactory.detector.runtimes import load_runtime
from labelfactory.detector.validating import Validation
from labelfactory.media.photos import read_photo


class Calibration(CalibrationDataReader):
    def __init__(self, inputs: list[np.ndarray]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict | None:
        return next(({"images": pixels} for pixels in self._inputs), None)


def main() -> None:
    work = parser_for(__doc__, "detector/pets-people").parse_args().work
    model = required(work / "default" / MODEL_NAME)
    card, examples = read_card(model.parent), read_examples([work / "run"], [], SILENT)
    find, inputs = partial(find_boxes, framing=card.preprocessing, floor=card.threshold), []
    for at in spread(len(examples.train), 16):
        find(read_photo(examples.train[at].path), lambda pixels: inputs.append(pixels) or np.zeros((1, 5, 1)))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "int8.onnx")
        options = {"op_types_to_quantize": ["Conv", "Add", "Relu", "MaxPool"], "activation_type": QuantType.QUInt8}
        # The sums that place the boxes come after the last convolution, and stay exact.
        nodes = list(onnx.load(model).graph.node)
        after_head = nodes[max(at for at, node in enumerate(nodes) if node.op_type == "Conv") :]
        quantize_static(
            model,
            small,
            Calibration(inputs),
            per_channel=True,
            nodes_to_exclude=[n.name for n in after_head],
            **options,
        )
        for weights, path in (("as trained", model), ("int8", small)):
            for runtime in ("onnxruntime", "openvino"):
                name, infer = load_runtime(path, runtime)
                score = Validation.run(partial(find, infer=infer), examples.checked).score(card.threshold)
                started = time.perf_counter()
                for pixels in inputs * 3:
                    infer(pixels)
                rows.append(
                    [
                        name,
                        weights,
                        f"{1000 * (time.perf_counter() - started) / (3 * len(inputs)):.0f}",
                        f"{score.f1:.3f}",
                    ]
                )
    table(["runtime", "weights", "the network alone, ms a frame", "F1 against the validation labels"], rows)


if __name__ == "__main__":
    main()
