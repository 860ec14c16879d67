"""Measuring the proposer on scenes with pasted templates, to put its scores on the templates' scale."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersections, iou, nms, pixel_bounds
from labelfactory.core.progress import Advance
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.labeling.sources.proposer.proposal_scores import raw_scores
from labelfactory.labeling.sources.proposer.scenes import Scene
from labelfactory.models.embedders import Embedder
from labelfactory.models.proposers.base import Proposer
from labelfactory.quality.matching import MATCH_IOU, average_precision
from labelfactory.run.plan import ProposalCalibration

# A wrong box counts against a proposal score only from among this many of a scene's best.
_RIVALS_A_SCENE = 12

# A rival that is this like the templates, between the background (0) and the templates (1), is probably a real part.
_PROBABLY_REAL = 0.7
_BACKGROUND_CROPS = 32
# Bounds the embedding done for one score: twelve large crops, or many small ones.
_PIXELS_A_SCORE = 12 * 224**2

# Raising each signal's average precision to this power lets a good signal outweigh a fair one several times.
_WEIGHT_POWER = 4
_MIN_SPAN = 1e-3
_BLOCK = 8192


@dataclass(frozen=True)
class PasteTrial:
    scenes: list[Scene]
    # Every proposal, with its `scene`, and the `paste` that it covers (-1 for none) by the `overlap` given.
    proposals: Boxes
    # The example that each paste shows.
    examples: Array
    background_logit: float | None

    @classmethod
    def run(cls, scenes: Iterable[Scene], proposer: Proposer, prompts: Sequence[str], advance: Advance) -> Self:
        seen, parts = [], []
        examples: list[int] = []
        for number, scene in enumerate(scenes):
            boxes = proposer.propose([scene.image], prompts)[0]
            overlaps = iou(boxes.xyxy, scene.pasted.xyxy)
            overlap = overlaps.max(axis=1)
            parts.append(
                boxes.with_columns(
                    scene=np.full(len(boxes), number),
                    paste=np.where(overlap >= MATCH_IOU, overlaps.argmax(axis=1) + len(examples), -1),
                    overlap=overlap,
                    logits=boxes["logits"].astype(np.float16),
                    feature=boxes["feature"].astype(np.float16),
                )
            )
            seen.append(scene)
            examples += scene.pasted["example"].tolist()
            advance(len(scene.pasted))
        return cls(seen, Boxes.join(parts), np.array(examples), proposer.background_logit)

    def best_on_pastes(self, scores: Array) -> Array:
        """Return, for each paste, the best score of the boxes that cover it; minus infinity where none does."""
        covering = self.proposals["paste"] >= 0
        best = np.full((len(self.examples), *scores.shape[1:]), -np.inf, np.float32)
        np.maximum.at(best, self.proposals["paste"][covering], scores[covering])
        return best

    def fitting_rows(self) -> Array:
        """For each paste that was found, the proposal that stands for it: the surest of those that fit well."""
        paste, overlap = self.proposals["paste"], self.proposals["overlap"]
        sureness = self.proposals["logits"].max(axis=1)
        chosen = []
        for number in np.unique(paste[paste >= 0]):
            rows = np.flatnonzero(paste == number)
            rows = rows[overlap[rows] >= min(0.6, 0.85 * overlap[rows].max())]
            chosen.append(rows[sureness[rows].argmax()])
        return np.array(chosen, np.intp)

    def framing(self) -> Array:
        """The usual step from a proposal's edges to the template's own, in shares of the proposal's size."""
        fitting = self.proposals.take(self.fitting_rows())
        pasted = Boxes.join([scene.pasted for scene in self.scenes]).xyxy[fitting["paste"]]
        return np.asarray(np.median((pasted - fitting.xyxy) / np.tile(fitting.sizes, 2), axis=0))

    def rivals(self, scores: Array, pastes: Array) -> Array:
        """The best-scoring boxes that cover no paste, in the scenes that hold the given pastes."""
        scene_of_paste = np.repeat(np.arange(len(self.scenes)), [len(scene.pasted) for scene in self.scenes])
        found = [np.zeros(0, np.intp)]
        for scene in np.unique(scene_of_paste[pastes]):
            rows = np.arange(*np.searchsorted(self.proposals["scene"], [scene, scene + 1]))
            rows = rows[np.argsort(-scores[rows], kind="stable")[: 4 * _RIVALS_A_SCENE]]
            rows = rows[nms(self.proposals.xyxy[rows], scores[rows], MATCH_IOU)]
            found.append(rows[self.proposals["paste"][rows] < 0][:_RIVALS_A_SCENE])
        return np.concatenate(found)


def finding_score(on_pastes: Array, on_rivals: Array) -> float:
    """The average precision of finding the pastes among their rivals."""
    found = on_pastes[np.isfinite(on_pastes)]
    # Rivals come first, so that a proposal score that scores everything alike does not win its ties.
    right = np.arange(len(on_rivals) + len(found)) >= len(on_rivals)
    return average_precision(np.concatenate([on_rivals, found]), right, len(on_pastes))


class PasteScorer:
    def __init__(self, trial: PasteTrial, similarity: TemplateSimilarity, embedder: Embedder, side: int) -> None:
        self.trial, self._similarity, self._embedder, self._side = trial, similarity, embedder, side
        self._is_real: dict[tuple[int, int, int, int, int], bool] = {}
        self.background = embedder.embed(self._random_crops(), side)
        zero, one = similarity.levels(self.background)
        self._real_from = zero + _PROBABLY_REAL * (one - zero)

    def score(self, scores: Array, pastes: Array, on_pastes: Array | None = None) -> float:
        """How well `scores`, one a proposal, finds the given pastes. `on_pastes` replaces its values on them."""
        on_pastes = self.trial.best_on_pastes(scores)[pastes] if on_pastes is None else on_pastes
        rivals = self.trial.rivals(scores, pastes)
        # Rivals below most pastes barely change the score, and are not worth embedding.
        rivals = rivals[np.argsort(-scores[rivals], kind="stable")]
        strong = scores[rivals] >= np.quantile(np.nan_to_num(on_pastes, neginf=-1e3), 0.25)
        strong[_PIXELS_A_SCORE // self._side**2 :] = False
        real = np.zeros(len(rivals), bool)
        real[strong] = self._look_real(rivals[strong])
        return finding_score(on_pastes, scores[rivals[~real]])

    def _look_real(self, rows: Array) -> list[bool]:
        boxes = self.trial.proposals
        keys = [(int(boxes["scene"][row]), *pixel_bounds(boxes.xyxy[row])) for row in rows]
        new = [key for key in dict.fromkeys(keys) if key not in self._is_real]
        vectors = self._embedder.embed([self.trial.scenes[key[0]].image.crop(key[1:]) for key in new], self._side)
        self._is_real.update(
            zip(new, (self._similarity.by_class(vectors).max(axis=1) >= self._real_from).tolist(), strict=True)
        )
        return [self._is_real[key] for key in keys]

    def _random_crops(self) -> list[Image.Image]:
        """Crops the size of the templates, from random places that hold no paste where there are any."""
        random, crops = np.random.default_rng(0), []
        for number in range(_BACKGROUND_CROPS):
            scene = self.trial.scenes[number % len(self.trial.scenes)]
            size = random.choice(scene.pasted.sizes)
            corners = random.uniform(0, np.array(scene.image.size) - size, (20, 2))
            places = np.hstack([corners, corners + size])
            crops.append(
                scene.image.crop(pixel_bounds(places[intersections(places, scene.pasted.xyxy).sum(axis=1).argmin()]))
            )
        return crops


def calibrate_proposals(
    scorer: PasteScorer,
    proposals: Boxes,
    class_ids: Array,
    crops: Sequence[str],
    served: Sequence[Sequence[int]],
    prompts_only: bool,
) -> ProposalCalibration:
    """`proposals` are the trial's, with the kept prompts' logits alone, and `served` gives each prompt's classes.

    `class_ids` and `crops`, which are digests, are those of the trial's examples.
    """
    trial = scorer.trial
    rows = trial.fitting_rows()
    fitting = proposals.take(rows)
    examples = trial.examples[fitting["paste"]]
    feature, classes = fitting["feature"].astype(np.float32), class_ids[examples]
    centre = proposals["feature"].mean(axis=0, dtype=np.float32)
    queries = np.stack([feature[classes == class_id].mean(axis=0) for class_id in np.unique(classes)])

    on_pastes = np.nan_to_num(trial.best_on_pastes(proposals["logits"]), neginf=0)
    levels = np.array(
        [np.median(on_pastes[np.isin(class_ids[trial.examples], own), n]) for n, own in enumerate(served)], np.float32
    )

    held_out = np.empty((len(rows), 3), np.float32)
    for row, (example, class_id) in enumerate(zip(examples, classes, strict=True)):
        others = (classes == class_id) & (examples != example)
        query = feature[others if others.any() else examples == example].mean(axis=0, keepdims=True)
        held_out[row] = raw_scores(fitting.take(slice(row, row + 1)), query, centre, levels)[0]
    held_out[:, 0] = (on_pastes[fitting["paste"]] - levels).max(axis=1)

    blocks = (proposals.take(slice(start, start + _BLOCK)) for start in range(0, len(proposals), _BLOCK))
    everywhere = np.concatenate([raw_scores(block, queries, centre, levels) for block in blocks])
    zero, one = np.median(everywhere, axis=0), np.median(held_out, axis=0)
    if trial.background_logit is not None:  # The median of such a model's boxes is a part, and no background.
        zero[0] = trial.background_logit - levels.min()
    weights = np.array([1, 0, 0], np.float32)
    if feature.shape[1] and not prompts_only:
        scores = [
            scorer.score(everywhere[:, proposal_score], fitting["paste"], held_out[:, proposal_score])
            for proposal_score in range(3)
        ]
        weights = np.array(scores, np.float32) ** _WEIGHT_POWER * (one - zero > _MIN_SPAN) + 1e-9
    pasted = feature, np.unique(classes, return_inverse=True)[1], [crops[example] for example in examples]
    return ProposalCalibration(
        queries, centre, levels, zero, np.maximum(one, zero + _MIN_SPAN), weights / weights.sum(), *pasted
    )
