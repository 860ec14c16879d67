"""The steps of making a plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import Progress
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.labeling.sources.proposer import prompts as mining
from labelfactory.labeling.sources.proposer.calibration import PasteScorer, PasteTrial, calibrate_proposals
from labelfactory.labeling.sources.proposer.scenes import Backdrop, count_pastes, paste_scenes
from labelfactory.labeling.templates.embedding import crop_side_for, embed_templates, listed_crops
from labelfactory.labeling.templates.folder import Crop, Templates, part_sides_of
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.model_set import ModelSet
from labelfactory.models.tiling import views_of
from labelfactory.run.footage import Footage, Selection, thinned
from labelfactory.run.job import Job
from labelfactory.run.plan import CANDIDATE_FLOOR, Plan

_BACKDROPS = 8
_MAX_PASTED_CROPS = 20
_MAX_CAPTIONED_CROPS = 10


def make_plan(
    job: Job, templates: Templates, footage: Footage, selection: Selection, models: ModelSet, progress: Progress
) -> Plan:
    recipe = job.recipe
    by_class, listed = job.present_classes, listed_crops(job.present_classes, templates)
    side = recipe.embedder.crop_size or crop_side_for(listed)
    examples = embed_templates(listed, models.embedder, side, progress)

    usable = (np.flatnonzero(examples.usable & (examples.class_ids == class_id)) for class_id in by_class)
    positive = np.concatenate([rows[spread(len(rows), _MAX_PASTED_CROPS)] for rows in usable])
    crops, class_ids = [listed[row][1] for row in positive], examples.class_ids[positive]
    members = {class_id: np.flatnonzero(class_ids == class_id) for class_id in by_class}
    part_sides = part_sides_of([[crops[row] for row in rows] for rows in members.values()])
    backdrops = _backdrops(footage, selection, models, part_sides)
    candidates = _candidates(job, crops, members, models)

    def scorer_of(asked: Sequence[str]) -> PasteScorer:
        with progress.stage("Trying prompts", count_pastes(crops), "crops") as advance:
            trial = PasteTrial.run(paste_scenes(crops, backdrops), models.proposer, asked, advance)
        if not len(trial.fitting_rows()):
            raise InputError(
                "The proposer finds none of the templates when they are pasted on the footage. "
                "Use crops that each show one whole part."
            )
        return PasteScorer(trial, TemplateSimilarity(examples.embeddings[positive], class_ids), models.embedder, side)

    asked = list(dict.fromkeys(text for texts in candidates.values() for text in texts))
    scorer, prompts = scorer_of(asked), []
    with progress.stage("Choosing prompts", len(members), "classes") as advance:
        for class_id, own in members.items():
            prompts += mining.choose_prompts(class_id, candidates[class_id], asked, own, scorer)
            advance(1)

    kept = list(dict.fromkeys(prompt.text for prompt in prompts if prompt.kept))
    if models.proposer.prompts_interact and kept != asked:
        scorer, asked = scorer_of(kept), kept
    proposals = scorer.trial.proposals
    proposals = proposals.with_columns(logits=proposals["logits"][:, [asked.index(text) for text in kept]])
    served = [[prompt.class_id for prompt in prompts if prompt.kept and prompt.text == text] for text in kept]
    digests, prompts_only = [crop.digest for crop in crops], recipe.deciding.method == "cosine"
    calibration = calibrate_proposals(scorer, proposals, class_ids, digests, served, prompts_only)
    return Plan(
        prompts, examples, calibration, scorer.background, scorer.trial.framing(), side, part_sides, CANDIDATE_FLOOR
    )


def with_templates(plan: Plan, job: Job, templates: Templates, models: ModelSet, progress: Progress) -> Plan:
    """The same plan, whose evidence therefore still serves, to be decided with other templates."""
    listed = listed_crops(job.present_classes, templates)
    return replace(plan, examples=embed_templates(listed, models.embedder, plan.crop_side, progress))


def _backdrops(
    footage: Footage, selection: Selection, models: ModelSet, part_sides: tuple[float, float]
) -> list[Backdrop]:
    """Views of frames spread over the footage, as the proposer will see them."""
    random, tile = np.random.default_rng(0), models.recipe.proposer.tiling == "auto"
    for tried in (_BACKDROPS, 64 * _BACKDROPS):
        backdrops: list[Backdrop] = []
        for source, indices in thinned(selection, tried):
            for index in indices[: _BACKDROPS - len(backdrops)].tolist():
                with suppress(UnreadableError):
                    picture = footage.picture(source, index)
                    views = views_of(
                        region_in_pixels(source.roi, picture.size), models.proposer.input_sides, part_sides, tile
                    )
                    view = views[random.integers(max(1, len(views) - 1))]
                    backdrops.append(Backdrop(view.cut_from(picture), view.scale))
        if backdrops:
            return backdrops
    raise InputError(f"No frame of the media can be decoded; the first is {selection[0][0].name}. Check the files.")


def _candidates(
    job: Job, crops: Sequence[Crop], members: Mapping[int, Array], models: ModelSet
) -> dict[int, dict[str, str]]:
    """For each class, its candidate prompts and where each came from."""
    recipe, names = job.recipe, job.class_names
    mined = [class_id for class_id in members if names[class_id] not in recipe.prompts]
    general = [*recipe.mining.words, *(mining.vocabulary() if recipe.mining.vocabulary else [])]
    captions: dict[int, list[str]] = {class_id: [] for class_id in mined}
    if recipe.captioner.model and mined:
        from labelfactory.models.captioner import Captioner  # Slow to import, and the default recipe has none.

        captioner = Captioner(recipe.captioner.model, models.device)
        for class_id in mined:
            rows = members[class_id][~mining.is_held_out(np.arange(len(members[class_id])))]
            images = [crops[row].image for row in rows[:_MAX_CAPTIONED_CROPS]]
            for question in (None, *recipe.captioner.questions):
                captions[class_id] += captioner.describe(images, question)
    return {
        class_id: dict.fromkeys(general, mining.FROM_VOCABULARY)
        | dict.fromkeys(mining.from_captions(captions[class_id]), mining.FROM_CAPTION)
        | {mining.from_class_name(names[class_id]): mining.FROM_NAME}
        if class_id in captions
        else dict.fromkeys(recipe.prompts[names[class_id]], mining.FROM_RECIPE)
        for class_id in members
    }
