"""The arguments of `expand`, read and checked before the run folder is touched."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Recipe
from labelfactory.labeling.templates.folder import Templates, load_templates
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MEDIA_SUFFIXES, MediaFile, find_media
from labelfactory.run.folder import Run


@dataclass(frozen=True)
class Request:
    files: list[MediaFile]
    templates: Templates
    recipe: Recipe
    sampling: Sampling


def read_request(
    media: Sequence[Path], templates: Path, out: Path, recipe: Recipe, sampling: Sampling, progress: Progress
) -> Request:
    if out.resolve().is_relative_to(templates.resolve()):
        raise InputError(
            f"--out {out} lies in the templates folder, where it would be read as a class. Choose another --out."
        )
    files = find_media(media, skip=[templates, Run(out).dataset])
    for path in media:
        if path.is_file() and path.suffix.lower() not in MEDIA_SUFFIXES:
            progress.say(f"Ignored {path}: its ending is not that of a known video or photo.")
    return Request(files, load_templates(templates), recipe, sampling.checked())


def moved_media(media: Sequence[Path], root: Path, run: Run) -> list[Path]:
    """Look under `root` for MEDIA that is no longer where it was. With no MEDIA, the root is the media."""
    earlier = [source.path for source in run.job().sources] if run.has_job else []
    found = []
    for given in media:
        was_a_folder = any(Path(os.path.abspath(given)) in path.parents for path in earlier)
        places = [given, root / given, root / given.name, *([root] if was_a_folder else [])]
        found.append(next((place for place in places if place.exists()), given))
    return found or [root]
