"""A detector's network again for one size of input. OpenCV's dnn module cannot work out sizes as it runs."""

from pathlib import Path

from labelfactory.core.files import write_atomically
from labelfactory.detector.framing import Framing, padded

FIXED_NAME = "model-fixed-size.onnx"
# In elements. The grid of the cells' places is the largest value that has to become a constant.
_MAX_FOLDED = 10**7


def fixed_size_for(framing: Framing, frame_size: tuple[int, int]) -> tuple[int, int]:
    """The width and height at which the network sees such a frame, or one tile of it."""
    width, height = (padded(framing.spans(side)[0][1]) for side in framing.resized(frame_size))
    return width, height


def write_fixed_size(model: Path, size: tuple[int, int]) -> None:
    # They are slow to import, and every command that may learn imports this module.
    import onnx
    from onnxscript import optimizer

    network = onnx.load(model)
    for dimension, length in zip(network.graph.input[0].type.tensor_type.shape.dim, (1, 3, *size[::-1]), strict=True):
        dimension.dim_value = length
    # What was known of the other shapes is in terms of the open size.
    del network.graph.value_info[:]
    network.graph.output[0].type.tensor_type.ClearField("shape")
    network = optimizer.optimize(network, input_size_limit=_MAX_FOLDED, output_size_limit=_MAX_FOLDED)
    write_atomically(model.with_name(FIXED_NAME), onnx.shape_inference.infer_shapes(network).SerializeToString())
