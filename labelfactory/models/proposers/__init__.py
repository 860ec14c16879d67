"""Open-vocabulary detectors behind one interface."""

from labelfactory.core.recipe import ProposerSettings
from labelfactory.models.device import Device
from labelfactory.models.proposers.base import Proposer
from labelfactory.models.proposers.glip import GlipProposer
from labelfactory.models.proposers.grounding_dino import GroundingDinoProposer
from labelfactory.models.proposers.owl import OwlProposer
from labelfactory.models.store import locate


def load_proposer(settings: ProposerSettings, device: Device) -> Proposer:
    if settings.kind == "glip":
        return GlipProposer(settings, device)
    adapter = OwlProposer if settings.kind in ("owlvit", "owlv2") else GroundingDinoProposer
    return adapter(locate(settings.model), settings.kind, device)
