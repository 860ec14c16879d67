"""The proposer's answers on the pasted scenes, from which prompts and cues are measured."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import best_of_overlaps, iou
from labelfactory.core.progress import Advance
from labelfactory.labeling.planning.scenes import Scene
from labelfactory.models.proposers.base import Proposer
from labelfactory.quality.matching import MATCH_IOU, average_precision

# A wrong box counts against a cue only from among this many of a scene's best.
_RIVALS_A_SCENE = 12


@dataclass(frozen=True)
class Trial:
    scenes: list[Scene]
    # Every proposal, with its `scene`, and the `paste` that it covers (-1 for none) by the `overlap` given.
    proposals: Boxes
    # The example that each paste shows.
    examples: Array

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
        return cls(seen, Boxes.join(parts), np.array(examples))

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
            rows = rows[best_of_overlaps(self.proposals.xyxy[rows], scores[rows], MATCH_IOU)]
            found.append(rows[self.proposals["paste"][rows] < 0][:_RIVALS_A_SCENE])
        return np.concatenate(found)


def finding_score(on_pastes: Array, on_rivals: Array) -> float:
    """The average precision of finding the pastes among their rivals."""
    found = on_pastes[np.isfinite(on_pastes)]
    # Rivals come first, so that a cue that scores everything alike does not win its ties.
    right = np.arange(len(on_rivals) + len(found)) >= len(on_rivals)
    return average_precision(np.concatenate([on_rivals, found]), right, len(on_pastes))
