"""Checking a templates folder without any footage."""

from pathlib import Path

from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.labeling.templates.checking import Finding, check_templates
from labelfactory.labeling.templates.examples import crop_side_for, distinct_crops, embed_examples
from labelfactory.labeling.templates.folder import load_templates
from labelfactory.run.plan import LOOK_ALIKE


def check_folder(folder: Path, recipe: Recipe, progress: Progress = SILENT) -> list[Finding]:
    templates = load_templates(folder)

    from labelfactory.labeling.toolkit import Toolkit  # After the folder is known to be sound, since it imports torch.

    crops = distinct_crops(dict(enumerate(templates.classes.values())) | {LOOK_ALIKE: templates.look_alikes})
    side = recipe.embedder.crop_size or crop_side_for(crops)
    return check_templates(
        templates, list(templates.classes), embed_examples(crops, Toolkit(recipe).embedder, side, progress)
    )
