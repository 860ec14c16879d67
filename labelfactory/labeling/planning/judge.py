"""Scoring a cue on the pasted scenes without blaming it for finding the footage's own parts."""

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import intersections, pixel_bounds
from labelfactory.labeling.likeness import Likeness
from labelfactory.labeling.planning.trial import Trial, finding_score
from labelfactory.models.embedders import Embedder

# A rival that is this like the templates, between the background (0) and the templates (1), is probably a real part.
_PROBABLY_REAL = 0.7
_BACKGROUND_CROPS = 32
# Bounds the embedding done for one score: twelve large crops, or many small ones.
_PIXELS_A_SCORE = 12 * 224**2


class Judge:
    def __init__(self, trial: Trial, likeness: Likeness, embedder: Embedder, side: int) -> None:
        self.trial, self._likeness, self._embedder, self._side = trial, likeness, embedder, side
        self._is_real: dict[tuple[int, int, int, int, int], bool] = {}
        self.background = embedder.embed(self._random_crops(), side)
        zero, one = likeness.levels(self.background)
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
            zip(new, (self._likeness.by_class(vectors).max(axis=1) >= self._real_from).tolist(), strict=True)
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
