"""Where a model's files are: a folder that the user names, one from `models fetch`, or the hub's cache."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import huggingface_hub

from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest, fingerprint
from labelfactory.core.recipe import Recipe

# No pickled weights, which can run code, and no second copy in another framework's format.
_WANTED_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]
RESNET_18, MOBILENET_V3 = "timm/resnet18.a1_in1k", "timm/mobilenetv3_large_100.ra_in1k"
# It names a folder from `models fetch`, which is looked in first.
MODELS_VARIABLE = "LABELFACTORY_MODELS"


def fetched_folder(name: str) -> Path | None:
    if not (root := os.environ.get(MODELS_VARIABLE)):
        return None
    if not Path(root).is_dir():
        raise InputError(f"{MODELS_VARIABLE} is {root}, which is not a folder. Check the path, or unset it.")
    return Path(root, name)


def on_disk(model: str) -> Path | None:
    return next((own for own in (Path(model), fetched_folder(model)) if own and _is_complete(own)), None) or _cached(
        model
    )


def files_of(folder: Path) -> list[Path]:
    return [file for pattern in _WANTED_FILES for file in folder.glob(pattern)]


def locate(model: str) -> Path:
    """Return the folder of a local model or hub name. A model already on disk opens no connection."""
    folder = Path(model)
    if not folder.is_dir():
        if folder.is_absolute() or model.startswith("."):
            raise InputError(f"The model folder {model} does not exist. Check the path.")
        folder = on_disk(model) or _download(model)
    if not _is_complete(folder):
        raise InputError(
            f"The model {model} lacks config.json, its .safetensors weights or its processor's config. "
            "Save the model and its processor with `save_pretrained`, and name that folder."
        )
    return folder


def revision(model: str) -> str:
    """Fingerprint a model by its content, so that a copied folder counts as the same model."""
    folder = locate(model)
    files = [folder / "config.json", *sorted(folder.glob("*.safetensors"))]
    return fingerprint([file_digest(file, sampled=True) for file in files])


def revisions_of(recipe: Recipe) -> dict[str, str]:
    # GLIP's files belong to its own environment, so only their names are known here.
    external = (
        {recipe.proposer.model: f"{recipe.proposer.model} {recipe.proposer.weights}"}
        if recipe.proposer.kind == "glip"
        else {}
    )
    return {model: external.get(model) or revision(model) for model in recipe.models}


def require_revisions(stored: Mapping[str, str], present: Mapping[str, str], remedy: str) -> None:
    """What a run has stored fits only the very models that made it."""
    for model, own in present.items():
        if stored.get(model, own) != own:
            raise InputError(
                f"This machine's copy of {model} is not the one that the run was made with. Restore that, or {remedy}."
            )


def is_from_timm(folder: Path) -> bool:
    return "architecture" in json.loads((folder / "config.json").read_bytes())


def _is_complete(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {"model.safetensors"}
    if not all((folder / name).is_file() for name in {"config.json", *weights}):
        return False
    # Another program may have cached the weights without the processor.
    return is_from_timm(folder) or any(folder.glob("*processor_config.json"))


def _cached(model: str) -> Path | None:
    try:
        folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=_WANTED_FILES, local_files_only=True))
    except (OSError, ValueError):
        return None
    return folder if _is_complete(folder) else None


def _download(model: str) -> Path:
    try:
        if model.startswith("timm/"):
            # timm's models are always these two files, and some mirrors serve files without listing them.
            huggingface_hub.hf_hub_download(model, "config.json")
            return Path(huggingface_hub.hf_hub_download(model, "model.safetensors")).parent
        # Weights come last, so their presence shows that no earlier download was cut short.
        small_files = [pattern for pattern in _WANTED_FILES if pattern != "*.safetensors"]
        huggingface_hub.snapshot_download(model, allow_patterns=small_files)
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=_WANTED_FILES))
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model {model} is not on disk and could not be downloaded ({cause}). "
            f"Check the name, or run `labelfactory models fetch` on a connected machine and set {MODELS_VARIABLE}."
        ) from None
