"""Scoring a cue on the pasted scenes without blaming it for finding the footage's own parts."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import intersections, pixel_bounds
from labelfactory.labeling.likeness import Likeness
from labelfactory.labeling.planning.trial import Trial, finding_score

Embed = Callable[[Sequence[Image.Image]], Array]

# A rival that is this like the templates, between the background (0) and the templates (1), is probably a real part.
_PROBABLY_REAL = 0.7
_BACKGROUND_CROPS = 32


class Judge:
    def __init__(self, trial: Trial, likeness: Likeness, embed: Embed) -> None:
        self.trial, self._likeness, self._embed = trial, likeness, embed
        self._is_real: dict[tuple[int, ...], bool] = {}
        self.background = embed(self._random_crops())
        zero, one = likeness.levels(self.background)
        self._real_from = zero + _PROBABLY_REAL * (one - zero)

    def score(self, scores: Array, pastes: Array, on_pastes: Array | None = None) -> float:
        """How well `scores`, one a proposal, finds the given pastes. `on_pastes` replaces its values on them."""
        on_pastes = self.trial.best_on_pastes(scores)[pastes] if on_pastes is None else on_pastes
        rivals = self.trial.rivals(scores, pastes)
        # Rivals below most pastes barely change the score, and are not worth embedding.
        strong = scores[rivals] >= np.quantile(np.nan_to_num(on_pastes, neginf=-1e3), 0.25)
        real = np.zeros(len(rivals), bool)
        real[strong] = self._look_real(rivals[strong])
        return finding_score(on_pastes, scores[rivals[~real]])

    def _look_real(self, rows: Array) -> list[bool]:
        boxes = self.trial.proposals
        keys = [(int(boxes["scene"][row]), *pixel_bounds(boxes.xyxy[row])) for row in rows]
        new = [key for key in dict.fromkeys(keys) if key not in self._is_real]
        vectors = self._embed([self.trial.scenes[scene].image.crop(tuple(bounds)) for scene, *bounds in new])
        self._is_real.update(zip(new, (self._likeness.by_class(vectors).max(axis=1) >= self._real_from).tolist(), strict=True))
        return [self._is_real[key] for key in keys]

    def _random_crops(self) -> list[Image.Image]:
        """Crops the size of the templates, from random places that hold no paste where there are any."""
        random, crops = np.random.default_rng(0), []
        for number in range(_BACKGROUND_CROPS):
            scene = self.trial.scenes[number % len(self.trial.scenes)]
            size = random.choice(scene.pasted.sizes)
            corners = random.uniform(0, np.array(scene.image.size) - size, (20, 2))
            places = np.hstack([corners, corners + size])
            crops.append(scene.image.crop(pixel_bounds(places[intersections(places, scene.pasted.xyxy).sum(axis=1).argmin()])))
        return crops
