"""Embedding the templates, and setting aside those that show something else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from labelfactory.core.arrays import Array
from labelfactory.core.progress import Progress
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.labeling.templates.folder import Crop, Templates
from labelfactory.run.plan import LOOK_ALIKE, TemplateEmbeddings

if TYPE_CHECKING:
    from labelfactory.models.embedders import Embedder
    from labelfactory.models.patch_tokens import Backbone

_CROP_SIDES = (84, 224)
_PICTURE_SIDE = 96
_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)

# Fewer crops than this cannot outvote one of their number.
_MIN_CROPS_TO_JUDGE = 4
# A crop is odd under this share of its class's usual similarity, or when this much nearer to another class.
_ODD_SHARE = 0.65
_MISFILED_BY = 0.15
# Among classes that look alike, a crop is misfiled if another class claims it this surely, as a share of how surely
# that class claims its own. The classifier is believed only where it errs on at most the second share of the others.
_CLAIMED_SHARE, _MAX_ERROR_SHARE = 2 / 3, 0.1


def crop_side_for(crops: Sequence[tuple[int, Crop]]) -> int:
    """Enlarging a small crop adds cost and no detail, so the embedder's input follows the templates' size."""
    usual = float(np.median([max(crop.size) for class_id, crop in crops if class_id != LOOK_ALIKE]))
    return int(np.clip(28 * round(1.5 * usual / 28), *_CROP_SIDES))


def distinct_crops(by_class: Mapping[int, Sequence[Crop]]) -> list[tuple[int, Crop]]:
    """In an order that their content fixes, so that file names cannot change the plan."""
    unique = {(class_id, crop.digest): crop for class_id, crops in by_class.items() for crop in crops}
    return [(class_id, unique[class_id, digest]) for class_id, digest in sorted(unique)]


def listed_crops(classes: Mapping[int, str], templates: Templates) -> list[tuple[int, Crop]]:
    by_class = {class_id: templates.classes[name] for class_id, name in classes.items()}
    return distinct_crops(by_class | {LOOK_ALIKE: templates.look_alikes})


def embed_templates(
    crops: Sequence[tuple[int, Crop]], embedder: "Embedder | Backbone", side: int, progress: Progress
) -> TemplateEmbeddings:
    rows = []
    with progress.stage("Embedding templates", len(crops), "crops") as advance:
        for _, crop in crops:
            rows.append(embedder.embed([crop.image, *(crop.image.transpose(turn) for turn in _TURNS)], side))
            advance(1)
    embeddings, class_ids = np.stack(rows), np.array([class_id for class_id, _ in crops])
    pictures = np.stack(
        [np.asarray(ImageOps.pad(crop.image, (_PICTURE_SIDE,) * 2, color="white")) for _, crop in crops]
    )
    examples = TemplateEmbeddings(
        [crop.digest for _, crop in crops], class_ids, embeddings, ~find_odd(embeddings, class_ids), pictures
    )
    return replace(examples, usable=examples.usable & ~find_misfiled(examples))


def find_odd(embeddings: Array, class_ids: Array) -> Array:
    similarity = TemplateSimilarity(embeddings, class_ids)
    table = np.nan_to_num(similarity.held_out())
    odd = np.zeros(len(class_ids), bool)
    for column, class_id in enumerate(similarity.classes):
        rows = class_ids == class_id
        if class_id == LOOK_ALIKE or rows.sum() < _MIN_CROPS_TO_JUDGE:
            continue
        own, other = table[rows, column], np.delete(table[rows], column, axis=1).max(axis=1, initial=-1)
        suspects = (own < _ODD_SHARE * np.median(own)) | (other - own > _MISFILED_BY)
        if suspects.mean() < 0.5:
            odd[rows] = suspects
    return odd


def find_misfiled(examples: TemplateEmbeddings) -> Array:
    """Similarity alone misses these where classes differ in little but colour or a mark."""
    rows, misfiled = np.flatnonzero(examples.usable), np.zeros(len(examples.usable), bool)
    embeddings = examples.embeddings[rows]
    classes, own, sizes = np.unique(examples.class_ids[rows], return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return misfiled
    guessed = np.searchsorted(classes, PartClassifier(examples).held_out_guesses)
    similarity, each = np.nan_to_num(TemplateSimilarity(embeddings, own).held_out()), np.arange(len(rows))
    suspects = similarity[each, guessed] > similarity[each, own]
    judged = (classes != LOOK_ALIKE) & (sizes >= _MIN_CROPS_TO_JUDGE) & (np.bincount(own, suspects) < sizes / 2)
    if not (suspects := suspects & judged[own]).any():
        return misfiled
    trusted = examples.usable.copy()
    trusted[rows[suspects]] = False
    logs = PartClassifier(replace(examples, usable=trusted)).log_probabilities(embeddings[:, 0], np.zeros_like(own))
    for row in np.flatnonzero(suspects):
        claim = logs[:, guessed[row]] - logs[:, own[row]]
        misfiled[rows[row]] = claim[row] > _CLAIMED_SHARE * np.median(claim[(own == guessed[row]) & ~suspects])
    rest = examples.usable & ~misfiled
    errors = PartClassifier(replace(examples, usable=rest)).held_out_guesses != examples.class_ids[rest]
    return np.asarray(misfiled & (errors.mean() <= _MAX_ERROR_SHARE))
