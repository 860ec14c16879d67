"""Checking a templates folder without any footage."""

from pathlib import Path

from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.labeling.templates.checking import TemplateFinding, check_templates
from labelfactory.labeling.templates.embedding import crop_side_for, distinct_crops, embed_templates
from labelfactory.labeling.templates.folder import load_templates
from labelfactory.run.plan import LOOK_ALIKE


def check_folder(folder: Path, recipe: Recipe, progress: Progress = SILENT) -> list[TemplateFinding]:
    templates = load_templates(folder)

    from labelfactory.models.model_set import (
        ModelSet,  # After the folder is known to be sound, since it imports torch.
    )

    crops = distinct_crops(dict(enumerate(templates.classes.values())) | {LOOK_ALIKE: templates.look_alikes})
    side = recipe.embedder.crop_size or crop_side_for(crops)
    return check_templates(
        templates, list(templates.classes), embed_templates(crops, ModelSet(recipe).embedder, side, progress)
    )
