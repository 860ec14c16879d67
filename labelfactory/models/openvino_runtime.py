"""Running a model file with OpenVINO, on the CPU."""

import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.extras import require_extra
from labelfactory.core.hardware import allotted_cores

_KEPT_SHAPES = 16


def openvino_without_telemetry() -> Any:
    """Importing OpenVINO or NNCF reports the fact, unless the package that does so cannot be imported."""
    require_extra("openvino")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def compile_with_openvino(
    model: Path, exact: bool = False, callers: int = 1, any_shape: bool = False
) -> tuple[str, Callable[..., list[Array]]]:
    """Return the precision, and a function from the inputs to the outputs. `exact` keeps it to float32.

    So many `callers` may run it at once, each on its share of the cores.
    With `any_shape` it is compiled once, and not for each shape of its input.
    """
    core, compiling = openvino_without_telemetry().Core(), threading.Lock()
    precision = "f32" if exact else core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    settings = {
        "INFERENCE_NUM_THREADS": allotted_cores(),
        "NUM_STREAMS": callers,
        "INFERENCE_PRECISION_HINT": precision,
    }
    # It would otherwise leave the second thread of each core idle, and tie its own to cores that others may be using.
    settings |= {"ENABLE_HYPER_THREADING": callers > 1, "ENABLE_CPU_PINNING": False}
    try:
        network = core.read_model(model)
    except RuntimeError:
        raise InputError(f"{model} is not a model that OpenVINO can read. Copy it again.") from None

    @lru_cache(_KEPT_SHAPES)
    def compiled_for(*shapes: tuple[int, ...]) -> tuple[Any, list[Any]]:
        """A model that is compiled for one shape is a fifth quicker. The list is for its idle requests."""
        fixed = network.clone()
        if shapes:
            fixed.reshape(dict(enumerate(map(list, shapes))))
        return core.compile_model(fixed, "CPU", settings), []

    def answer(request: Any, inputs: tuple[Array, ...], idle: list[Any]) -> list[Array]:
        outputs = list(request.infer(inputs, share_inputs=True).to_tuple())
        idle.append(request)
        return outputs

    def run(*inputs: Array) -> list[Array]:
        with compiling:
            compiled, idle = compiled_for(*(own.shape for own in inputs if not any_shape))
            # Its Python bindings deadlock if two threads make their first call together, so a new request runs alone.
            if not idle:
                return answer(compiled.create_infer_request(), inputs, idle)
            request = idle.pop()
        return answer(request, inputs, idle)

    return precision, run
