"""The real models, loaded once a process and asked each thing once a test run. Most tests show them the same frames.

Answers are files in a folder that lasts for one run, which its workers and their forked commands share.
A test that loads a model itself, and a command that is started afresh, go through none of this.
"""

import hashlib
import os
import pickle
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from labelfactory.core.files import write_atomically
from labelfactory.labeling.sources.dense import training
from labelfactory.models import embedders, model_set, proposers, sam
from labelfactory.models.embedders import Embedder
from labelfactory.models.proposers.owl import OwlProposer
from labelfactory.models.store import locate

# It names the folder. Without it, every answer is fresh.
VARIABLE = "LABELFACTORY_TEST_ANSWERS"
_DEFAULTS = ("google/owlvit-base-patch32", "facebook/dinov2-small")
_QUESTIONS = {OwlProposer: "_propose_batch", Embedder: "_embed_batch", sam.Sam: "_run"}
_models = {}


def remember(patch):
    for module, name in (
        (proposers, "load_proposer"),
        (embedders, "load_embedder"),
        (model_set, "Backbone"),
        (sam, "Sam"),
    ):
        patch.setattr(module, name, _loaded_once(getattr(module, name)))
    for kind, name in _QUESTIONS.items():
        patch.setattr(kind, name, _answered_once(getattr(kind, name)))
    fit_head = training.fit_head
    patch.setattr(training, "fit_head", lambda *given, **more: _recalled(fit_head, "head", *given, **more))


def _loaded_once(load):
    def loaded(model, device):
        name = getattr(model, "model", model)
        # A folder that a test made may change, and is not among the hub's snapshots.
        if not (folder := locate(name) if name in _DEFAULTS else Path(name)).match("snapshots/*"):
            return load(model, device)
        key = load.__name__, str(folder), getattr(model, "kind", ""), str(device)
        _models[key] = _models.get(key) or load(model, device)
        return _models[key]

    return loaded


def _answered_once(ask):
    def answered(model, *question):
        key = next((key for key, own in _models.items() if own is model), None)
        return _recalled(lambda *own: ask(model, *own), key, *question) if key else ask(model, *question)

    return answered


def _recalled(work, name, *given, **more):
    if not (folder := os.environ.get(VARIABLE)):
        return work(*given, **more)
    digest = hashlib.sha256()
    for piece in _pieces([name, given, more]):
        digest.update(piece)
    if (path := Path(folder, digest.hexdigest())).exists():
        return pickle.loads(path.read_bytes())
    write_atomically(path, pickle.dumps(answer := work(*given, **more)))
    return answer


def _pieces(value):
    """Bytes that hold all of a value."""
    if isinstance(value, torch.nn.Module):
        yield from _pieces(value.state_dict())
    elif isinstance(value, torch.Tensor):
        yield from _pieces((str(value.dtype), value.detach().float().cpu().numpy()))
    elif isinstance(value, np.ndarray | Image.Image):
        array = np.asarray(value)
        yield from (repr((array.dtype, array.shape)).encode(), array.tobytes())
    elif isinstance(value, dict) or is_dataclass(value):
        yield from _pieces(list((value if isinstance(value, dict) else vars(value)).items()))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for own in value:
            yield from _pieces(own)
    else:
        assert isinstance(value, str | int | float | torch.dtype | None), type(value)
        yield f"{value!r},".encode()
