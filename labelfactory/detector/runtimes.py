"""Running an ONNX file with the fastest runtime that is installed."""

import importlib.util
import sys
from pathlib import Path
from typing import Literal

import numpy as np

from labelfactory.core.cores import allotted_cores
from labelfactory.core.errors import InputError
from labelfactory.detector.finding import Infer

RuntimeName = Literal["auto", "onnxruntime", "openvino"]
_CUDA = "CUDAExecutionProvider"


def require_runtime(name: RuntimeName) -> None:
    if name == "openvino" and not importlib.util.find_spec("openvino"):
        raise InputError("OpenVINO is not installed. In labelfactory's folder, run:\n  make install")


def load_runtime(model: Path, name: RuntimeName = "auto") -> tuple[str, Infer]:
    """Return the runtime's description, and a function that runs the model."""
    require_runtime(name)
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if name == "openvino" or (name == "auto" and importlib.util.find_spec("openvino") and not has_cuda()):
        return _openvino(model)
    options = onnxruntime.SessionOptions()
    # It would otherwise take every core of the machine, and keep them spinning while a frame is decoded.
    options.intra_op_num_threads = allotted_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, [_CUDA] * has_cuda() + ["CPUExecutionProvider"])
    where = "CUDA" if _CUDA in session.get_providers() else "CPU"
    return f"ONNX Runtime on {where}", lambda pixels: session.run(None, {"images": pixels})[0]


def _openvino(model: Path) -> tuple[str, Infer]:
    # Importing OpenVINO imports its converter, which reports the fact unless this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    compiled = core.compile_model(
        network, "CPU", {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": allotted_cores()}
    )
    request, precision = compiled.create_infer_request(), compiled.get_property("INFERENCE_PRECISION_HINT")
    return f"OpenVINO in {precision.get_type_name()}", lambda pixels: np.asarray(
        request.infer([pixels], share_inputs=True)[0]
    )


def has_cuda() -> bool:
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()
