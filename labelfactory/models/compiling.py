"""The backbone as OpenVINO runs it on an x86 CPU: compiled once, in int8 too, and checked wherever it is loaded.

Compiling is a process of its own, so that its memory and its libraries' settings end with it.
"""

import logging
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock

from labelfactory.core.arrays import Array, is_intact, load_arrays, save_arrays, unit
from labelfactory.core.cache import cache_folder
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.models.device import Device
from labelfactory.models.openvino_runtime import compile_with_openvino, openvino_without_telemetry
from labelfactory.models.positions import Place, Positions
from labelfactory.models.store import revision

# Raise it when the network or its quantising changes.
_FORMAT = 2
_CHECK_NAME = "check.safetensors"
# Without one of these, int8 is no quicker than float32, and its sums can overflow.
_INT8_CAPABILITIES = ("avx512_vnni", "avx_vnni", "amx_int8")
# The mean cosine of the check's tokens with those of torch in float32. Sound int8 has 0.98.
_MIN_COSINE = 0.96
# How much of the activations' range SmoothQuant moves into the weights. NNCF's own 0.95 gives a cosine of 0.92.
_SMOOTHING = 0.6


class Compiled(NamedTuple):
    # It tells this version's numbers from any other's.
    name: str
    positions: Positions
    # Both take a picture and its positions.
    for_any_size: Callable[[Array, Array], list[Array]]
    for_one_size: Callable[[Array, Array], list[Array]]


def compiled_backbone(folder: Path, device: Device) -> Compiled | None:
    """The quickest version that passes the check here."""
    if not (device.is_cpu and device.is_auto and find_spec("openvino") and find_spec("nncf")):
        return None
    has_int8 = any(map(torch.cpu.get_capabilities().get, _INT8_CAPABILITIES))
    key = fingerprint([_FORMAT, revision(str(folder)), version("openvino"), version("nncf")])
    with suppress(OSError, subprocess.CalledProcessError):  # Torch needs no cache, and says what a model lacks.
        header, check = load_arrays(_made(folder, place := cache_folder("backbones") / f"{key}.backbone"))
        positions = Positions(torch.tensor(check["table"]), header["antialias"])
        for kind in ["int8"] * has_int8 + ["float"]:
            with suppress(InputError, RuntimeError):
                path, exact = place / f"{kind}.xml", device.dtype == torch.float32
                precision, run = compile_with_openvino(path, exact, any_shape=True)
                if agrees(run(check["picture"], check["positions"])[0], check["tokens"]):
                    return Compiled(f"{key} {kind} {precision}", positions, run, compile_with_openvino(path, exact)[1])
    return None


def agrees(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and bool((unit(found) * unit(expected)).sum(axis=-1).mean() >= _MIN_COSINE)


def _made(folder: Path, place: Path) -> Path:
    """The check is written last. Any file of a cache may have been deleted since."""
    check = place / _CHECK_NAME
    models = [place / f"{kind}.{ending}" for kind in ("float", "int8") for ending in ("xml", "bin")]

    def is_whole() -> bool:
        return is_intact(check) and all(path.is_file() for path in models)

    if not is_whole():
        place.mkdir(parents=True, exist_ok=True)
        with FileLock(place / "lock"):
            if not is_whole():
                for path in (check, *models):  # Another process may have the old ones mapped.
                    path.unlink(missing_ok=True)
                subprocess.run([sys.executable, "-P", "-m", __name__, folder, place], check=True, capture_output=True)
    return check


def _compile(folder: Path, place: Path) -> None:
    """The pictures are scikit-learn's two photos, so that every job and machine gets the same model."""
    openvino = openvino_without_telemetry()
    import nncf
    from sklearn.datasets import load_sample_images

    from labelfactory.models.token_network import TokenNetwork

    temple, flower = load_sample_images().images
    grey = [np.repeat(photo[..., 1:2], 3, axis=2) for photo in (temple, flower)]
    views = [temple[::2, ::2], flower[::2, ::2], grey[0][200:, 300:] // 2, flower, 255 - grey[1][::2, ::2] // 3]
    network, picture = TokenNetwork(folder).eval(), np.ascontiguousarray(flower[None, 130:298, 200:396])
    positions, whole = network.positions, network.positions.of(12, 14)[None]
    samples = [
        (np.ascontiguousarray(view[None, :210, :224]), positions.of(15, 16, Place(16 + 2 * at, at, at))[None].numpy())
        for at, view in enumerate((*views, temple[:, 400:]))
    ]
    with torch.no_grad():
        tokens, example = network(torch.tensor(picture), whole).numpy(), tuple(map(torch.tensor, samples[0]))
        model = openvino.convert_model(network, example_input=example, input=[(1, -1, -1, 3), (1, -1, whole.shape[2])])
    openvino.save_model(model, place / "float.xml", compress_to_fp16=False)
    nncf.set_log_level(logging.ERROR)
    quantised = nncf.quantize(
        model,
        nncf.Dataset(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(patterns=[".*embeddings.*"], validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.DISABLE,
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=_SMOOTHING),
        ),
    )
    openvino.save_model(quantised, place / "int8.xml", compress_to_fp16=False)
    check = {"picture": picture, "positions": whole.numpy(), "tokens": tokens, "table": positions.table.numpy()}
    save_arrays(place / _CHECK_NAME, {"antialias": positions.antialias}, check)


if __name__ == "__main__":
    _compile(*map(Path, sys.argv[1:]))
