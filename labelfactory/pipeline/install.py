"""`models fetch`, which copies models for a machine with no internet, and `doctor`, which says what one lacks."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av

from labelfactory.core.errors import InputError
from labelfactory.core.extras import EXTRAS, has_extra, how_to_add, install_command
from labelfactory.core.files import atomic_path, sole_writer
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.models import hand_files
from labelfactory.models.glip_environment import require_glip
from labelfactory.models.store import MOBILENET_V3, MODELS_VARIABLE, RESNET_18, files_of, locate, on_disk
from labelfactory.review.app.launching import require_database, users_server
from labelfactory.review.app.mongod import find_mongod

_DECODERS = ("h264", "hevc", "vp9", "av1", "mjpeg")
_FETCH = (
    "It is downloaded when first needed. With no internet, run `labelfactory models fetch --out DIR` elsewhere, "
    f"and set {MODELS_VARIABLE} to a copy of that folder."
)


def models_of(recipe: Recipe) -> dict[str, str]:
    """Each by what it is for. GLIP's weights are its own environment's."""
    named = {
        "proposer": recipe.proposer.model if recipe.proposer.kind != "glip" else None,
        "embedder": recipe.embedder.model,
        "dense source": recipe.dense.model if recipe.fits_dense else None,
        "masks": recipe.shapes.model,
        "captioner": recipe.captioner.model,
        "backbone": RESNET_18,
        "detector's backbone": MOBILENET_V3,
    }
    return {role: name for role, name in named.items() if name}


def fetch_models(out: Path, recipe: Recipe, others: Sequence[str] = (), progress: Progress = SILENT) -> dict[str, int]:
    """Return the bytes of each model, by its folder within `out`."""
    sizes = {}
    with sole_writer(out):
        for name in dict.fromkeys([*models_of(recipe).values(), *others]):
            if Path(name).is_dir():
                progress.say(f"{name} is a folder of your own, so copy it yourself.")
                continue
            progress.say(f"Fetching {name}.")
            sizes[name] = _copied(files_of(locate(name)), out / name)
        if has_extra("actions"):
            sizes[hand_files.FOLDER] = _copied(hand_files.fetched(progress), out / hand_files.FOLDER)
        else:
            progress.say(f"The hand networks are left out. {how_to_add('actions')}")
    return sizes


def _copied(files: Iterable[Path], folder: Path) -> int:
    """Weights come last, so a folder that has them is whole."""
    total = 0
    for file in sorted(files, key=lambda file: file.suffix == ".safetensors"):
        with atomic_path(folder / file.name) as partial:
            shutil.copyfile(file, partial)
        total += file.stat().st_size
    return total


@dataclass(frozen=True)
class Diagnosis:
    topic: str
    found: str
    # Empty where all is well.
    remedy: str = ""


def examine(recipe: Recipe) -> list[Diagnosis]:
    return [_device(recipe), *_codecs(), *_models(recipe), *_glip(recipe), _database(), *_extras()]


def _device(recipe: Recipe) -> Diagnosis:
    from labelfactory.models.device import choose_device, require_working  # It imports torch.

    try:
        require_working(device := choose_device(recipe.device, recipe.precision))
    except InputError as error:
        return Diagnosis("device", "none that works", str(error))
    unused = device.is_cpu and recipe.device == "auto" and shutil.which("nvidia-smi")
    remedy = "There is an NVIDIA driver, but torch finds no GPU. Check `nvidia-smi`, and update the driver."
    return Diagnosis("device", f"{device}, with {allotted_cores()} cores", remedy * bool(unused))


def _codecs() -> Iterator[Diagnosis]:
    remedy = "This PyAV was built against another FFmpeg. Install its own wheel:\n  pip install --force-reinstall av"
    for topic, names, mode in (("reading video", _DECODERS, "r"), ("writing video", ("libx264",), "w")):
        lacking = [name for name in names if not _has_codec(name, mode)]
        yield Diagnosis(topic, f"no {', '.join(lacking)}" if lacking else ", ".join(names), remedy * bool(lacking))


def _has_codec(name: str, mode: str) -> bool:
    try:
        av.Codec(name, "r" if mode == "r" else "w")
    except ValueError:
        return False
    return True


def _models(recipe: Recipe) -> Iterator[Diagnosis]:
    present = {role: (name, on_disk(name)) for role, name in models_of(recipe).items()}
    for role, (name, found) in (present | {"hand networks": ("MediaPipe's", hand_files.on_disk())}).items():
        yield Diagnosis(role, f"{name}, {'on' if found else 'not on'} disk", "" if found else _FETCH)


def _glip(recipe: Recipe) -> Iterator[Diagnosis]:
    if recipe.proposer.kind == "glip":
        try:
            require_glip(recipe.proposer)
        except InputError as error:
            yield Diagnosis("GLIP's Python", "none that works", str(error))
        else:
            yield Diagnosis("GLIP's Python", str(recipe.proposer.python))


def _database() -> Diagnosis:
    try:
        require_database()
    except InputError as error:
        return Diagnosis("the App's database", "none", str(error))
    return Diagnosis("the App's database", "your own server" if users_server() else str(find_mongod()))


def _extras() -> Iterator[Diagnosis]:
    for name, extra in EXTRAS.items():
        remedy = "" if has_extra(name) else f"Needed only for {extra.purpose}:\n  {install_command(name)}"
        yield Diagnosis(f"extra {name}", "not installed" if remedy else "installed", remedy)
