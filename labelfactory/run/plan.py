"""What candidate extraction needs to know about the templates. It is made once and never changed."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from labelfactory.core.arrays import Array, is_intact, load_arrays, save_arrays

_FORMAT = 2
LOOK_ALIKE = -1
# From this proposal score up, a candidate is probably a part.
STRONG_PROPOSAL = 0.8
# A proposal is kept from here up, which is halfway from the usual proposal to the usual template.
CANDIDATE_FLOOR = 0.5
# With less weight than this, a mined word is only the least bad of a poor lot, and would mislead whoever read it.
_TELLING_WEIGHT = 0.2


@dataclass(frozen=True)
class Prompt:
    class_id: int
    text: str
    # recipe, class name, caption or vocabulary.
    origin: str
    # Average precision at finding held-out templates that were pasted on real frames.
    score: float
    kept: bool


@dataclass(frozen=True)
class TemplateEmbeddings:
    """The templates and look-alikes, a row each."""

    digests: list[str]
    class_ids: Array
    # (examples, 4, 3, width): upright, then turned by each quarter.
    embeddings: Array
    # False for a crop that shows something else than the rest of its class.
    usable: Array
    pictures: Array

    def save(self, path: Path) -> None:
        """For a run that has no plan to hold them."""
        save_arrays(path, {"digests": self.digests}, {key: own for key, own in vars(self).items() if key != "digests"})

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path)
        return cls(header["digests"], **arrays)


@dataclass(frozen=True)
class ProposalCalibration:
    """How a proposal is scored from the proposer's output alone."""

    # The mean proposer feature of each class's pasted templates, and of everything in the footage.
    queries: Array
    centre: Array
    # The usual logit of each kept prompt on its own class's templates.
    prompt_levels: Array
    # For each proposal score: its median on everything, its median on held-out templates, and its weight.
    zero: Array
    one: Array
    weights: Array
    # What the queries are the means of, so that a trial can leave some out: each pasted template's feature, the
    # position of its query, and its crop's digest. A plan of format 1 has none.
    pasted: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    pasted_queries: Array = field(default_factory=lambda: np.zeros(0, int))
    pasted_crops: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    prompts: list[Prompt]
    examples: TemplateEmbeddings
    calibration: ProposalCalibration
    # Embeddings of boxes taken at random from the footage.
    background: Array
    # How far to move a proposal's four edges, in shares of its size, to frame it as the templates are framed.
    framing: Array
    crop_side: int
    # In the footage's pixels: the typical side of the smaller parts, and the longest side of the larger ones.
    part_sides: tuple[float, float]
    # A proposal is embedded and stored from this proposal score up.
    floor: float

    @property
    def kept_prompts(self) -> list[str]:
        return list(dict.fromkeys(prompt.text for prompt in self.prompts if prompt.kept))

    @property
    def prompts_with_weight(self) -> list[Prompt]:
        """Those that the proposal score relies on. The first of its weights is the prompts'."""
        has_weight = self.calibration.weights[0] >= _TELLING_WEIGHT
        return [prompt for prompt in self.prompts if prompt.kept and (has_weight or prompt.origin == "recipe")]

    def save(self, path: Path) -> None:
        header = {
            "prompts": [asdict(prompt) for prompt in self.prompts],
            "digests": self.examples.digests,
            "pasted_crops": self.calibration.pasted_crops,
            "crop_side": self.crop_side,
            "part_sides": self.part_sides,
            "floor": self.floor,
        }
        arrays = vars(self.examples) | vars(self.calibration) | {"background": self.background, "framing": self.framing}
        del arrays["digests"], arrays["pasted_crops"]
        save_arrays(path, header, arrays, _FORMAT)

    @staticmethod
    def is_stored(path: Path) -> bool:
        return is_intact(path, _FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path, _FORMAT)
        stored: dict[str, Any] = header | arrays
        examples, calibration = (
            {own.name: stored[own.name] for own in fields(kind) if own.name in stored}
            for kind in (TemplateEmbeddings, ProposalCalibration)
        )
        prompts = [Prompt(**prompt) for prompt in header["prompts"]]
        small, large = header["part_sides"]
        return cls(
            prompts,
            TemplateEmbeddings(**examples),
            ProposalCalibration(**calibration),
            arrays["background"],
            arrays["framing"],
            header["crop_side"],
            (small, large),
            header["floor"],
        )
