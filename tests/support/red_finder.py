"""An ONNX file in Ultralytics' form, whose network finds red cells of a grid. Its classes are `other` and `red`."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CELL = 16


def write_red_finder(path, size=(128, 64), layout="v8", **metadata):
    """`layout` is `v8`, `v5` for rows with an objectness, or `nms` for rows of corners, a score and a class."""
    x, y = (own.ravel() for own in np.meshgrid(*(np.arange(0, side, CELL) + CELL / 2 for side in size)))
    centres, sides, ones = np.stack([x, y]), np.full((2, len(x)), CELL), np.ones((1, len(x)))
    before = {"v8": [centres, sides, 0 * ones], "v5": [centres, sides, ones, 0 * ones]}
    before["nms"] = [centres - sides / 2, centres + sides / 2]
    constants = {
        "redness": np.broadcast_to(np.array([1, -1, 0])[None, :, None, None] / CELL**2, (1, 3, CELL, CELL)),
        "before": np.vstack(before[layout])[None],
        "after": ones[None] if layout == "nms" else np.zeros((1, 0, len(x))),
    }
    nodes = [
        helper.make_node("Conv", ["images", "redness"], ["grid"], strides=[CELL, CELL]),
        helper.make_node("Reshape", ["grid", "row"], ["scores"]),
        helper.make_node("Concat", ["before", "scores", "after"], ["cells"], axis=1),
        helper.make_node("Transpose", ["cells"], ["output0"], perm=[0, 1, 2] if layout == "v8" else [0, 2, 1]),
    ]
    graph = helper.make_graph(
        nodes,
        "red finder",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size[::-1]])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(own.astype(np.float32), name) for name, own in constants.items()]
        + [numpy_helper.from_array(np.array([1, 1, -1]), "row")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    stated = {"names": "{0: 'other', 1: 'Red'}", "task": "detect", "args": str({"nms": layout == "nms"})} | metadata
    helper.set_model_props(model, stated)
    onnx.save(model, path)
    return path
