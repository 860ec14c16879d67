"""A recipe's models, each loaded when it is first needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import Recipe
from labelfactory.models.device import choose_device
from labelfactory.models.embedders import Embedder, load_embedder
from labelfactory.models.patch_tokens import Backbone
from labelfactory.models.proposers import load_proposer
from labelfactory.models.proposers.base import Proposer
from labelfactory.models.search import SimilarityIndex
from labelfactory.models.store import locate, revision


class ModelSet:
    def __init__(self, recipe: Recipe, revisions: Mapping[str, str] | None = None) -> None:
        """A model that is not the one in `revisions` is refused, since what a run has stored would not fit it."""
        self.recipe, self.revisions = recipe, revisions or {}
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
    def proposer(self) -> Proposer:
        return load_proposer(self.recipe.proposer, self.device)

    @cached_property
    def backbone(self) -> Backbone:
        self._require_same(self.recipe.dense.model, "Restore that copy, or run `expand` again with --refit.")
        return Backbone(locate(self.recipe.dense.model), self.device)

    @cached_property
    def embedder(self) -> Embedder:
        self._require_same(self.recipe.embedder.model, "Restore that copy, or run `expand` again.")
        return load_embedder(self.recipe.embedder.model, self.device)

    def _require_same(self, model: str, remedy: str) -> None:
        if model in self.revisions and revision(model) != self.revisions[model]:
            raise InputError(f"This machine's copy of {model} is not the one that the run was made with. {remedy}")
