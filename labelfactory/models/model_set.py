"""A recipe's models, each loaded when it is first needed."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from labelfactory.core.recipe import Recipe
from labelfactory.models.device import choose_device
from labelfactory.models.patch_tokens import Backbone
from labelfactory.models.search import SimilarityIndex
from labelfactory.models.store import locate

# Importing these takes seconds, and the dense source needs neither.
if TYPE_CHECKING:
    from labelfactory.models.embedders import Embedder
    from labelfactory.models.proposers.base import Proposer


class ModelSet:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.device = choose_device(recipe.device, recipe.precision)
        SimilarityIndex.use_device(recipe.device)

    def loaded(self) -> Self:
        """Load the models now, so that their errors are not taken for a source's."""
        _ = self.proposer, self.embedder
        return self

    def close(self) -> None:
        if "proposer" in vars(self):
            self.proposer.close()

    @cached_property
    def proposer(self) -> "Proposer":
        from labelfactory.models.proposers import load_proposer

        return load_proposer(self.recipe.proposer, self.device)

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(locate(self.recipe.dense.model), self.device)

    @cached_property
    def embedder(self) -> "Embedder":
        from labelfactory.models.embedders import load_embedder

        return load_embedder(self.recipe.embedder.model, self.device)
