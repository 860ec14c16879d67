"""The real models, loaded once and never asked the same thing twice. Most tests show them the same frames."""

import copy
import hashlib

from labelfactory.models import model_set
from labelfactory.models.embedders import Embedder
from labelfactory.models.proposers.owl import OwlProposer

_DEFAULTS = ("google/owlvit-base-patch32", "facebook/dinov2-small")
_models, _answers = {}, {}
fresh = False


def remember(patch):
    for name in ("load_proposer", "load_embedder"):
        patch.setattr(model_set, name, _loaded_once(getattr(model_set, name)))
    for kind, name in ((OwlProposer, "_propose_batch"), (Embedder, "_embed_batch")):
        patch.setattr(kind, name, _answered_once(getattr(kind, name)))


def _loaded_once(load):
    def loaded(model, device):
        if (name := getattr(model, "model", model)) not in _DEFAULTS:
            return load(model, device)
        key = name, getattr(model, "kind", ""), device
        _models[key] = _models.get(key) or load(model, device)
        return _models[key]

    return loaded


def _answered_once(ask):
    def answered(model, pictures, question):
        if fresh or model not in _models.values():
            return ask(model, pictures, question)
        key = model, repr(question), *((own.size, hashlib.sha256(own.tobytes()).digest()) for own in pictures)
        _answers[key] = _answers.get(key) or ask(model, pictures, question)
        return copy.deepcopy(_answers[key])

    return answered
