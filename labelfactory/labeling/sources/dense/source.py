"""The dense source: a small head on a frozen backbone's patch tokens, fitted on the job's known frames."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, is_intact, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.classifier import ALL_TURNS, PartClassifier
from labelfactory.labeling.deciding.reviewed import Lesson, lessons_since_fit
from labelfactory.labeling.deciding.scorer import Scorer, proposal_scores
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput, in_region
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.labeling.templates.embedding import embed_templates, listed_crops
from labelfactory.labeling.templates.folder import Templates
from labelfactory.labeling.trial import HeldOut, TrialFrames
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.store import require_revisions, revision
from labelfactory.quality.template_frames import unpadded
from labelfactory.run.choice import Fitted
from labelfactory.run.fit import FIT_NAME, Fit
from labelfactory.run.frames import Shortcut
from labelfactory.run.job import Job
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import CANDIDATE_FLOOR, TemplateEmbeddings
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

if TYPE_CHECKING:
    from labelfactory.labeling.sources.dense.model import DenseModel
    from labelfactory.models.patch_tokens import Backbone


# The templates are only checked and compared, for which this is detail enough.
_CROP_SIDE = 84


class DenseSource(CandidateSource):
    name, title = "dense", "the dense source"

    @classmethod
    def applies_to(cls, job: Job) -> bool:
        return job.recipe.fits_dense and not job.detector

    def fit(self, frames: TrialFrames, progress: Progress) -> HeldOut:
        settings, known = self.job.recipe.dense, frames.known
        taught = [
            [own.source.content_key, own.index, own.parts, own.rejected, own.unsettled, own.guessed, own.complete]
            for own in known
        ]
        models = {settings.model: revision(settings.model)}
        turn, last, earlier = self._turn, self._fitted, None
        key = fingerprint([taught, models, settings.effort, turn])
        is_held_out = self.run.verdicts(self.job).is_held_out

        def has_seen_test_frames(fit: Fit) -> bool:
            return any(is_held_out(*own) for own in fit.guessed_on)

        if last and last.models == models and self.is_stored and not Fit.is_stored(self._path_of(key)):
            key, earlier = fingerprint([key, "refit"]), None if has_seen_test_frames(self._fit) else self._fit
        while Fit.is_stored(self._path_of(key)) and has_seen_test_frames(Fit.load(self._path_of(key))):
            key = fingerprint([key, "without test frames"])
        if not Fit.is_stored(path := self._path_of(key)):
            from labelfactory.labeling.sources.dense.trying import fit_and_try  # It imports torch.

            shutil.rmtree(path.parent, ignore_errors=True)  # Shards mean nothing without their head.
            parts, complete = sum(len(own.parts) for own in known), sum(own.complete for own in known)
            progress.say(
                f"Fitting the dense source on {counted(parts, 'known part')} in {counted(len(known), 'frame')} "
                f"({complete} complete)."
            )
            footage, backbone = self.resources.footage, self.resources.models.backbone
            fit = fit_and_try(frames, footage, backbone, turn, settings.effort, progress, earlier, is_held_out)
            fit.save(path)
        fit = Fit.load(path)
        figures = {name: getattr(fit, name) for name in ("fit_s", "frame_s", "half_f1", "guessed_on")}
        return HeldOut(fit.held_out, Fitted(key=key, models=models, **figures))

    def glance(self, frames: TrialFrames) -> HeldOut:
        from labelfactory.labeling.sources.dense.trying import label_quickly  # It imports torch.

        return label_quickly(frames, self.resources.footage, self.resources.models.backbone, self._turn)

    def _path_of(self, key: str) -> Path:
        return self.run.fit_folder(self.name, key) / FIT_NAME

    @property
    def _templates(self) -> TemplateEmbeddings:
        return self.run.templates(self.job)

    @property
    def _turn(self) -> bool:
        return PartClassifier(self._templates).turns > 1

    @property
    def _fitted(self) -> Fitted | None:
        return self.job.choice.fits.get(self.name)

    @cached_property
    def _fit(self) -> Fit:
        return Fit.load(self.run.evidence_folder(self.job, self.name) / FIT_NAME)

    @cached_property
    def _networks(self) -> tuple["DenseModel", "Backbone"]:
        from labelfactory.labeling.sources.dense.model import DenseModel  # It imports torch.

        model = self.job.recipe.dense.model
        require_revisions(self.job.choice.fits[self.name].models, {model: revision(model)}, "run `expand` with --refit")
        backbone = self.resources.models.backbone
        return DenseModel.from_arrays(self._fit.arrays, backbone.device), backbone

    def load(self) -> None:
        _ = self._networks

    @property
    def is_stored(self) -> bool:
        return Fit.is_stored(self.run.evidence_folder(self.job, self.name) / FIT_NAME)

    @property
    def is_prepared(self) -> bool:
        has_templates = self.run.stored_templates(self.job) is not None
        return has_templates and (not self._fitted or is_intact(self.run.templates_file(self.job, self.name)))

    def prepare(self, templates: Templates | None, progress: Progress) -> None:
        """Where it is the first source, it also embeds the templates, so that the run needs no other model."""
        run, job = self.run, self.job
        if run.stored_templates(job) is None:
            if templates is None:
                raise InputError(f"{run.plan_file(job)} is damaged or missing. Run the same `expand` again.")
            crops, backbone = listed_crops(job.present_classes, templates), self.resources.models.backbone
            embed_templates(crops, backbone, _CROP_SIDE, progress).save(run.plan_file(job))
        if self._fitted:
            embeddings = self.embed([Image.fromarray(unpadded(picture)) for picture in self._templates.pictures])
            save_arrays(run.templates_file(job, self.name), {}, {"embeddings": embeddings})

    def describe(self) -> str:
        backbone = self.resources.models.backbone
        return f"Models: {', '.join(self.job.models)} ({'cpu, int8' if backbone.is_int8 else backbone.device})."

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        model, backbone = self._networks
        pictures = [np.asarray(own.picture) for own in inputs]
        regions = [region_in_pixels(own.source.roi, own.picture.size) for own in inputs]
        return list(map(self._candidates, inputs, model.propose(backbone, pictures, regions)))

    def _candidates(self, frame: FrameInput, found: Boxes) -> Candidates:
        boxes = found.only().with_columns(
            proposal_score=proposal_scores(found["strength"]), embedding=found["embedding"].astype(np.float16)
        )
        if "unusual" in found.columns:
            boxes = boxes.with_columns(unusual=found["unusual"] > 0)
        boxes = self.adopt(boxes, np.array(self._fit.class_ids, np.int32)[found["label"]])
        kept = in_region(boxes.take(boxes["proposal_score"] >= CANDIDATE_FLOOR), frame.source, frame.picture.size)
        return Candidates(kept, len(found) - len(kept), Shortcut.NONE)

    @property
    def part_side(self) -> float:
        return self._fit.part_side

    def embed(self, crops: Sequence[Image.Image]) -> Array:
        model, backbone = self._networks
        return model.embed_alone(backbone, [np.asarray(crop) for crop in crops], self._fit.part_patches)

    def adopt(self, found: Boxes, class_ids: Array) -> Boxes:
        return found.with_columns(dense_class=class_ids)

    def scorer(self, sample: CandidateBatch, verdicts: ResolvedVerdicts, progress: Progress) -> Scorer:
        embeddings = load_arrays(self.run.templates_file(self.job, self.name))[1]["embeddings"]
        templates = replace(self._templates, embeddings=np.repeat(embeddings[:, None], ALL_TURNS, axis=1))
        lessons = lessons_since_fit(self.job, verdicts, self.run.evidence(self.job, self.name), "dense_class")
        return _DenseScorer(len(self.job.classes), templates, sample, lessons)


class _DenseScorer(Scorer):
    """The head has said what each box is. The templates, as the backbone embeds them, only tell look-alikes."""

    found, too_weak = Reason.FOUND_BY_DENSE, Reason.WEAKLY_FOUND_BY_DENSE

    def __init__(
        self, classes: int, templates: TemplateEmbeddings, sample: CandidateBatch, lessons: Sequence[Lesson]
    ) -> None:
        super().__init__(np.arange(classes), sample, lessons)
        self._classifier = PartClassifier(templates)

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        return self.surely(batch.boxes["dense_class"]), self._classifier.look_alikes(batch.boxes["embedding"])
