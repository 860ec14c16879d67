"""Small pictures of the frames that stand for scenes, and of those to label next."""

from collections.abc import Sequence
from contextlib import suppress

from labelfactory.core.errors import InputError
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.pictures import data_url, shrunk, with_boxes, within_roi
from labelfactory.run.scenes import NamedFrame

_SCENE_SIDE, _FRAME_SIDE = 176, 480


def scene_pictures(decisions: Decisions, footage: Footage) -> dict[str, str]:
    """Data URLs, by the scene's name. A scene whose frame cannot be read has none."""
    shown = {scene.name: scene.shown for scene in decisions.scenes.all if scene.shown}
    pictures = frame_pictures(decisions, footage, list(shown.values()), boxed=False)
    return {name: picture for name, picture in zip(shown, pictures, strict=True) if picture}


def frame_pictures(
    decisions: Decisions, footage: Footage, frames: Sequence[NamedFrame], boxed: bool = True
) -> list[str]:
    """A data URL for each, which is empty where it cannot be read."""
    urls = {(own.source, own.index): "" for own in frames}
    for source, frame in decisions.frames(lambda source, index: (source.name, index) in urls) if urls else ():
        with suppress(InputError):
            picture = within_roi(footage.picture(source, frame.index), source, frame.boxes)
            names = decisions.job.class_names
            small = with_boxes(picture, frame.boxes, names, _FRAME_SIDE) if boxed else shrunk(picture, _SCENE_SIDE)
            urls[source.name, frame.index] = data_url(small)
    return [urls[own.source, own.index] for own in frames]
