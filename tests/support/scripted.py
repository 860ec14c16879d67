"""Sources of candidates that need no model: they find plain squares by colour, as well as a test tells them to."""

import json
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np
from PIL import Image, ImageDraw

from labelfactory.core.boxes import Boxes
from labelfactory.core.files import fingerprint, write_atomically
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.extraction.candidates import Candidates, in_region
from labelfactory.labeling.extraction.extractor import CandidateExtractor
from labelfactory.labeling.sources import registry
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.labeling.trial import HeldOut
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media
from labelfactory.pipeline.update import update
from labelfactory.run.choice import Fitted
from labelfactory.run.folder import Run
from labelfactory.run.footage import take_in
from labelfactory.run.frames import Shortcut
from labelfactory.run.job import Job, PartClass

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}
RED, BLUE = range(2)
SURE, DOUBTFUL = 1.0, 0.7


class Guesser(CandidateSource):
    """It stands in the proposer's place, and gives each class the score in `scores`, or no box."""

    name, title, part_side = "proposer", "the guesser", 20
    scores: ClassVar = {RED: SURE, BLUE: SURE}
    hard: ClassVar = set()
    seen: ClassVar = []

    @classmethod
    def applies_to(cls, job):
        return True

    @cached_property
    def extractor(self):
        return CandidateExtractor(self, self.part_side, on_cpu=True)

    def describe(self):
        return "No model."

    def hard_classes(self):
        return self.hard

    def fit(self, frames, progress):
        return HeldOut({frame.key: self._held_out(frame, self.scores) for frame in (*frames.known, *frames.others)})

    def find(self, inputs):
        self.seen.extend((self.name, own.source.name) for own in inputs)
        found = (in_region(self._squares(own.picture, self._scores()), own.source, own.picture.size) for own in inputs)
        return [Candidates(boxes, 0, Shortcut.NONE) for boxes in found]

    def embed(self, crops):
        return np.full((len(crops), 3, 4), 0.5, np.float32)

    def scorer(self, sample, verdicts, progress):
        return Scorer(np.arange(len(self.job.classes)), sample)

    def _scores(self):
        return self.scores

    def _squares(self, picture, scores):
        rows = []
        for class_id, score in scores.items():
            is_coloured = (np.asarray(picture) == list(COLOURS.values())[class_id]).all(axis=2)
            stats = cv2.connectedComponentsWithStats(is_coloured.astype(np.uint8))[2][1:]
            rows += [(x, y, x + width, y + height, class_id, score) for x, y, width, height, _ in stats]
        table = np.reshape(rows, (-1, 6))
        return Boxes(
            table[:, :4], class_id=table[:, 4].astype(int), proposal_score=table[:, 5], embedding=self.embed(rows)
        )

    def _held_out(self, frame, scores):
        boxes = self._squares(self.resources.footage.picture(frame.source, frame.index), scores)
        score = boxes["proposal_score"]
        return boxes.only("class_id").with_columns(score=score, accepted=score == SURE)


class Learner(Guesser):
    """It finds the classes that it has been shown, unless they are among those that it is `blind` to."""

    name, title = "learner", "the learner"
    blind: ClassVar = set()

    def fit(self, frames, progress):
        def taught_by(known):
            return {class_id: SURE for frame in known for _, class_id in frame.parts if class_id not in self.blind}

        held_out = {frame.key: self._held_out(frame, taught_by(frames.known)) for frame in frames.others}
        for frame, fold in frames.folds:
            held_out[frame.key] = self._held_out(frame, taught_by(own for own, other in frames.folds if other != fold))
        key = fingerprint([sorted(taught_by(frames.known)), [frame.key for frame in frames.known]])
        write_atomically(self.run.fit_folder(self.name, key) / "taught", json.dumps(list(taught_by(frames.known))))
        return HeldOut(held_out, Fitted(key=key))

    def _scores(self):
        return dict.fromkeys(json.loads((self.run.evidence_folder(self.job, self.name) / "taught").read_text()), SURE)


def use_scripted_sources(monkeypatch):
    for name in list(registry.SOURCES):
        monkeypatch.delitem(registry.SOURCES, name)
    for source in (Guesser, Learner):
        monkeypatch.setitem(registry.SOURCES, source.name, source)


def square_at(slot):
    return 10 + 30 * slot, 20, 30 + 30 * slot, 40


def scripted_run(folder, photos):
    """A finished run. Each photo is a list of class ids, whose squares lie at `square_at` their positions."""
    (folder / "media").mkdir(parents=True)
    for number, class_ids in enumerate(photos):
        picture = Image.new("RGB", (240, 60), (100 + number,) * 3)
        for slot, class_id in enumerate(class_ids):
            left, top, right, bottom = square_at(slot)
            ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), list(COLOURS.values())[class_id])
        picture.save(folder / "media" / f"{number:02d}.png")
    with Run(folder / "run").writing() as run:
        recipe = load_recipe()
        job = Job(
            run_id="scripted",
            classes=[PartClass(name=name, crops=[name]) for name in COLOURS],
            look_alikes=[],
            sources=take_in(find_media([folder / "media"]), {}, run.folder, [], SILENT),
            sampling=Sampling(),
            recipe=recipe,
            revisions=dict.fromkeys(recipe.models, ""),
        )
        run.save_job(job)
        update(run, job)
    return run
