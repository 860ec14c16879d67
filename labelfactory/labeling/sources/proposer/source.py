"""The open-vocabulary proposer as a source of candidates. It works from a plan, and so needs no known frame."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, MissingSourceError
from labelfactory.core.geometry import pixel_bounds
from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.decider import SourceDecider
from labelfactory.labeling.deciding.batch import CandidateBatch, sample_of
from labelfactory.labeling.deciding.reviewed import NO_PART, Lesson, crop_key, kept_lessons
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput
from labelfactory.labeling.extraction.extractor import Embedded
from labelfactory.labeling.known import KnownFrame, nested_classes
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.labeling.sources.proposer.cosine import CosineScorer
from labelfactory.labeling.sources.proposer.finder import ProposalFinder
from labelfactory.labeling.sources.proposer.proposal_scores import rescored, without_pastes
from labelfactory.labeling.sources.proposer.scoring import FusedScorer
from labelfactory.labeling.templates.folder import Templates
from labelfactory.labeling.trial import FOLDS, HeldOut, TrialFrames
from labelfactory.models.store import require_revisions, revision, revisions_of
from labelfactory.run.evidence import Evidence
from labelfactory.run.footage import Selection, selection_of
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, states
from labelfactory.run.plan import Plan
from labelfactory.run.verdicts.resolve import ResolvedVerdict, ResolvedVerdicts

if TYPE_CHECKING:
    from labelfactory.models.embedders import Embedder
    from labelfactory.models.model_set import ModelSet

_MAX_TRIED_FRAMES = 60
# Under this average precision on its pasted templates, a class is barely found.
_MIN_PASTED_AP = 0.3


class ProposerSource(CandidateSource):
    name, title, frame_s = "proposer", "the proposer", 1.0

    @classmethod
    def applies_to(cls, job: Job) -> bool:
        return job.first_source == cls.name

    @cached_property
    def plan(self) -> Plan:
        return self.run.plan(self.job)

    @cached_property
    def _models(self) -> "ModelSet":
        require_revisions(self.job.revisions, revisions_of(self.job.recipe), "run `expand` again")
        return self.resources.models

    @property
    def is_prepared(self) -> bool:
        return Plan.is_stored(self.run.plan_file(self.job))

    def prepare(self, templates: Templates | None, progress: Progress) -> None:
        from labelfactory.labeling.sources.proposer.planner import make_plan, with_templates  # It imports torch.

        run, job, folder = self.run, self.job, self.run.plan_folder(self.job)
        if templates is None:
            raise InputError(f"{run.plan_file(job)} is damaged or missing. Run the same `expand` again.")
        if job.reused_plan:
            progress.say("The templates have changed little, so the stored candidates are used again.")
            plan = with_templates(Plan.load(run.first_plan_file(job)), job, templates, self._models, progress)
        else:
            if any(folder.glob("*")):
                # Shards mean nothing without the plan that they were made under, which a backup may still hold.
                folder.rename(folder.with_name(f"{folder.name}-without-plan-{time.time_ns()}"))
            progress.say("Choosing prompts for the templates.")
            plan = make_plan(job, templates, self.resources.footage, run.selection(job), self._models, progress)
        plan.save(run.plan_file(job))

    def load(self) -> None:
        self._models.loaded()

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        return Embedded(ProposalFinder(self.plan, self._models), self.embed).find(inputs)

    @property
    def part_side(self) -> float:
        return self.plan.part_sides[0]

    def embed(self, crops: Sequence[Image.Image]) -> Array:
        return self._embedder.embed(crops, self.plan.crop_side)

    @cached_property
    def _embedder(self) -> "Embedder":
        """A box that a reviewer drew needs only this model."""
        model = self.job.recipe.embedder.model
        require_revisions(self.job.revisions, {model: revision(model)}, "run `expand` again")
        return self.resources.models.embedder

    def adopt(self, found: Boxes, class_ids: Array) -> Boxes:
        return found.with_columns(feature=np.tile(self.plan.calibration.centre.astype(np.float16), (len(found), 1)))

    def hard_classes(self) -> set[int]:
        prompts = self.plan.prompts
        return {own.class_id for own in prompts} - {own.class_id for own in prompts if own.score >= _MIN_PASTED_AP}

    def scorer(self, sample: CandidateBatch, verdicts: ResolvedVerdicts, progress: Progress) -> Scorer:
        settings, lessons = self.job.recipe.deciding, self._lessons(verdicts, progress)
        if settings.method == "cosine":
            return CosineScorer(self.plan, settings.min_cosine, lessons)
        return FusedScorer(self.plan, sample, lessons, self.job.choice.nests)

    def fit(self, frames: TrialFrames, progress: Progress) -> HeldOut:
        """Its candidates are found once. Each fold is then decided without that fold's templates and verdicts."""
        frames, verdicts = frames.narrowed(_MAX_TRIED_FRAMES), self.run.verdicts(self.job)
        tried = selection_of((own.source, own.index) for own in (*frames.known, *frames.others))
        evidence = self._evidence_for(tried, progress)
        stored = [(source, np.setdiff1d(own, evidence.missing(source, own))) for source, own in tried]
        sample, lessons = sample_of(evidence, stored, verdicts), self._lessons(verdicts, SILENT)
        nests, held_out = nested_classes(frames.known) if frames.known else self.job.choice.nests, HeldOut()
        folds = [[frame for frame, own in frames.folds if own == fold] for fold in range(FOLDS)]
        for fold in filter(None, (*folds, frames.others)):
            plan = self._plan_without(fold)
            left_out = {(key, own.index) for own in fold for key in (own.source.digest, own.source.content_key)}
            taught = [own for own in lessons if (own.frame.origin, own.frame.index) not in left_out]
            decider = SourceDecider(FusedScorer(plan, CandidateBatch(sample), taught, nests), 0, uses_tracks=False)
            for own in fold:
                for _, frame in evidence.read_some([(own.source, own.index)]):
                    if not frame.problem:
                        frame = frame.with_boxes(rescored(frame.boxes, self.plan.calibration, plan.calibration))
                        boxes = next(decider.decide(iter([frame]))).boxes
                        boxes = boxes.with_columns(accepted=states(boxes) == State.ACCEPTED)
                        held_out.add(own, boxes.take(states(boxes) != State.REJECTED))
        return held_out

    def _evidence_for(self, tried: Selection, progress: Progress) -> Evidence:
        shards, afresh = self.run.unfinished(self.job, tried, self.name), Evidence(self.run.plan_folder(self.job))
        with progress.stage("Trying the proposer", sum(map(len, shards)), "frames") as advance:
            for shard in shards:
                frames, found = self.extract(shard, self.resources.footage), []
                with suppress(MissingSourceError, OSError):  # Extraction reports these.
                    found = list(frames)
                if found:
                    afresh.write(shard, found)
                advance(len(shard))
        return self.run.evidence(self.job, self.name)

    def _plan_without(self, fold: Sequence[KnownFrame]) -> Plan:
        """As if the fold's crops had never been given. A class needs some templates, even if they flatter it."""
        examples, crops = self.plan.examples, [crop for frame in fold for crop in frame.crops]
        usable = examples.usable & ~np.isin(examples.digests, crops)
        usable |= examples.usable & ~np.isin(examples.class_ids, examples.class_ids[usable])
        calibration = without_pastes(self.plan.calibration, crops)
        return replace(self.plan, examples=replace(examples, usable=usable), calibration=calibration)

    def _lessons(self, verdicts: ResolvedVerdicts, progress: Progress) -> list[Lesson]:
        store, evidence = self.run.reviewed_frames(self.job, self.plan), self.run.evidence(self.job, self.name)
        lessons = kept_lessons(self.job, verdicts, evidence, store, lambda own: self._embedded(own, verdicts, progress))
        # A class that was added in the editor has no templates, so its parts are none of the proposer's.
        added = [class_id for class_id, part in enumerate(self.job.classes) if part.is_added]
        return [
            replace(own, class_ids=np.where(np.isin(own.class_ids, added), NO_PART, own.class_ids)) for own in lessons
        ]

    def _embedded(
        self, wanted: Sequence[ResolvedVerdict], verdicts: ResolvedVerdicts, progress: Progress
    ) -> list[Frame]:
        """The proposer has said nothing about these boxes, so they get its floor and its mean feature."""
        sources, frames, problem = verdicts.sources | {source.digest: source for source in self.job.sources}, [], ""
        with progress.stage("Embedding reviewers' boxes", len(wanted), "boxes") as advance:
            for resolved in sorted(wanted, key=lambda resolved: resolved.last.frame_key):
                advance(1)
                try:
                    picture = self.resources.footage.picture(sources[resolved.last.digest], resolved.last.index)
                except InputError as error:
                    problem = str(error)
                    continue
                embedding = self.embed([picture.crop(pixel_bounds(np.array(resolved.corners)))]).astype(np.float16)
                boxes = Boxes(
                    [resolved.corners], proposal_score=np.full(1, self.plan.floor, np.float32), embedding=embedding
                )
                thumbnail = np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
                frames.append(Frame(*crop_key(resolved), None, picture.size, thumbnail, self.adopt(boxes, np.zeros(1))))
        if problem:
            progress.say(f"Verdicts that stand but cannot be learnt from: {len(wanted) - len(frames)}. {problem}")
        return frames
