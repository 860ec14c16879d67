"""Running an ONNX file with the fastest runtime that is installed."""

from pathlib import Path
from typing import Any, Literal

from labelfactory.core.extras import has_extra, require_extra
from labelfactory.core.hardware import allotted_cores
from labelfactory.detector.inference import Infer
from labelfactory.models.openvino_runtime import compile_with_openvino

RuntimeName = Literal["auto", "onnxruntime", "openvino"]
_CUDA = "CUDAExecutionProvider"


def require_runtime(name: RuntimeName) -> None:
    if name == "openvino":
        require_extra("openvino")


def load_runtime(model: Path, name: RuntimeName = "auto", callers: int = 1, device: str = "auto") -> tuple[str, Infer]:
    """Return the runtime's description, and a function that runs the model, in so many threads at once."""
    require_runtime(name)
    kind, _, number = device.partition(":")
    tries_cuda = name != "openvino" and kind in ("auto", "cuda") and has_cuda()
    if tries_cuda and (infer := _onnxruntime(model, _CUDA, callers, device_id=int(number or 0))):
        return "ONNX Runtime on CUDA", infer
    failure = ", since CUDA did not load" * tries_cuda
    if name == "openvino" or (name == "auto" and has_extra("openvino")):
        precision, run = compile_with_openvino(model, callers=callers)
        return f"OpenVINO in {precision}{failure}", lambda pixels: run(pixels)[0]
    infer = _onnxruntime(model, "CPUExecutionProvider", callers)
    assert infer
    return f"ONNX Runtime on CPU{failure}", infer


def _onnxruntime(model: Path, provider: str, callers: int, **provider_options: int) -> Infer | None:
    """None where the provider does not load, since the session then goes on with the CPU."""
    session = _session(model, provider, callers, **provider_options)
    return (lambda pixels: session.run(None, {"images": pixels})[0]) if provider in session.get_providers() else None


def onnx_session(model: Path, device: str = "auto") -> Any:
    """For a model from elsewhere, whose inputs and metadata must be read."""
    kind, _, number = device.partition(":")
    if kind in ("auto", "cuda") and has_cuda():
        return _session(model, _CUDA, 1, device_id=int(number or 0))
    return _session(model, "CPUExecutionProvider", 1)


def _session(model: Path, provider: str, callers: int, **provider_options: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if provider == _CUDA:
        onnxruntime.preload_dlls()  # CUDA and cuDNN lie in torch's packages, where the linker does not look.
    options = onnxruntime.SessionOptions()
    # It would otherwise take every core of the machine, and keep them spinning while a frame is decoded.
    options.intra_op_num_threads = max(1, allotted_cores() // callers)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, [provider], [provider_options])


def has_cuda() -> bool:
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()
