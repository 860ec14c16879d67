"""`doctor`: what this machine has, and the remedy for what it lacks. It downloads nothing."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import av

from labelfactory.core.cores import allotted_cores
from labelfactory.core.errors import InputError
from labelfactory.core.extras import EXTRAS, has_extra, install_command
from labelfactory.core.recipe import Recipe
from labelfactory.models import hand_files
from labelfactory.models.store import MODELS_VARIABLE, on_disk
from labelfactory.pipeline.provisioning import models_of
from labelfactory.review.app.launching import require_database, users_server
from labelfactory.review.app.mongod import find_mongod

_DECODERS = ("h264", "hevc", "vp9", "av1", "mjpeg")
_FETCH = (
    "It is downloaded when first needed. With no internet, run `labelfactory models fetch --out DIR` elsewhere, "
    f"and set {MODELS_VARIABLE} to a copy of that folder."
)


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    # Empty where all is well.
    remedy: str = ""


def examine(recipe: Recipe) -> list[Finding]:
    return [_device(recipe), *_codecs(), *_models(recipe), _database(), *_extras()]


def _device(recipe: Recipe) -> Finding:
    from labelfactory.models.device import choose_device  # It imports torch.

    try:
        device = choose_device(recipe.device, recipe.precision)
    except InputError as error:
        return Finding("device", f"no {recipe.device}", str(error))
    unused = device.is_cpu and recipe.device == "auto" and shutil.which("nvidia-smi")
    remedy = "There is an NVIDIA driver, but torch finds no GPU. Check `nvidia-smi`, and update the driver."
    return Finding("device", f"{device}, with {allotted_cores()} cores", remedy * bool(unused))


def _codecs() -> Iterator[Finding]:
    remedy = "This PyAV was built against another FFmpeg. Install its own wheel:\n  pip install --force-reinstall av"
    for topic, names, mode in (("reading video", _DECODERS, "r"), ("writing video", ("libx264",), "w")):
        lacking = [name for name in names if not _has_codec(name, mode)]
        yield Finding(topic, f"no {', '.join(lacking)}" if lacking else ", ".join(names), remedy * bool(lacking))


def _has_codec(name: str, mode: str) -> bool:
    try:
        av.Codec(name, "r" if mode == "r" else "w")
    except ValueError:
        return False
    return True


def _models(recipe: Recipe) -> Iterator[Finding]:
    present = {role: (name, on_disk(name)) for role, name in models_of(recipe).items()}
    for role, (name, found) in (present | {"hand networks": ("MediaPipe's", hand_files.on_disk())}).items():
        yield Finding(role, f"{name}, {'on' if found else 'not on'} disk", "" if found else _FETCH)


def _database() -> Finding:
    try:
        require_database()
    except InputError as error:
        return Finding("the App's database", "none", str(error))
    return Finding("the App's database", "your own server" if users_server() else str(find_mongod()))


def _extras() -> Iterator[Finding]:
    for name, extra in EXTRAS.items():
        remedy = "" if has_extra(name) else f"Needed only for {extra.purpose}:\n  {install_command(name)}"
        yield Finding(f"extra {name}", "not installed" if remedy else "installed", remedy)
