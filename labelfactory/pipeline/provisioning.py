"""`models fetch`: the models that a recipe needs, copied into a folder for a machine with no internet."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from labelfactory.core.extras import has_extra, how_to_add
from labelfactory.core.files import atomic_path, sole_writer
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.models import hand_files
from labelfactory.models.store import RESNET_18, files_of, locate


def models_of(recipe: Recipe) -> dict[str, str]:
    """Each by what it is for. GLIP's weights are its own environment's."""
    named = {
        "proposer": recipe.proposer.model if recipe.proposer.kind != "glip" else None,
        "embedder": recipe.embedder.model,
        "captioner": recipe.captioner.model,
        "backbone": RESNET_18,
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
            sizes[hand_files.FOLDER] = _copied(hand_files.fetched(), out / hand_files.FOLDER)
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
