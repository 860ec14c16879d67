"""The arguments of `expand`, read and checked before the run folder is touched."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Recipe, recipe_of
from labelfactory.core.remote import Location
from labelfactory.formats.image import Labels
from labelfactory.formats.pairing import Paired, pair, spelt_as
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.templates.cutting import with_crops_from
from labelfactory.labeling.templates.folder import (
    FRAMES_FOLDER,
    LOOK_ALIKE_FOLDER,
    MAX_CLASSES,
    Templates,
    check_class_name,
    load_templates,
)
from labelfactory.labeling.templates.picked import PickedFrame, read_picked
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MEDIA_SUFFIXES, Media, MediaFile, find_media, locations_of
from labelfactory.pipeline.fuller_work import files_to_keep, job_to_keep
from labelfactory.run.folder import Run
from labelfactory.run.job import Job, UsersSource

_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class Request:
    files: list[MediaFile]
    templates: Templates
    # The frames of --labels, and those that `templates pick` kept in the templates folder.
    labeled: list[Paired[MediaFile]]
    picked: list[PickedFrame]
    # Tracks label every frame of a video, and only the sampled ones are taken.
    has_tracks: bool
    templates_folder: Path | None
    recipe: Recipe
    sampling: Sampling
    carry: bool
    # The finished job that this one adds to, and those of its files that were not given again.
    kept_job: Job | None
    kept_files: list[MediaFile]
    # The classes of --class, which need no templates.
    names: Sequence[str] = ()
    # What --labels holds, and the sources of candidates that --model and --predictions have become.
    labels: Labels | None = None
    users_sources: dict[str, UsersSource] = field(default_factory=dict)

    @property
    def unsaved_crops(self) -> set[str]:
        """The names of those that were cut from labels, and so are in no file."""
        folder = self.templates_folder
        return {crop.name for crop in self.templates.crops if not (folder and (folder / crop.name).exists())}


def read_request(
    media: Media,
    templates: StrPath | None,
    labels: StrPath | None,
    out: StrPath,
    recipe: Recipe | StrPath | None,
    sampling: Sampling | None,
    carry: bool,
    progress: Progress,
    shrink: bool = False,
    classes: str | Iterable[str] = (),
    has_own_source: bool = False,
) -> Request:
    locations, settings, folder = locations_of(media), recipe_of(recipe), None if templates is None else Path(templates)
    names = [name.strip() for name in ([classes] if isinstance(classes, str) else classes)]
    if folder is None and labels is None and not names and not has_own_source:
        raise InputError(
            "Say what to find, with --templates, --labels, --class, --model or --predictions. "
            "`labelfactory templates pick` makes the first."
        )
    if folder and Path(out).resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"--out {out} lies in the templates folder, where it would be read as a class. Choose another --out."
        )
    files = find_media(locations, skip=[*filter(None, [folder]), Run(out).dataset])
    for path in locations:
        if isinstance(path, Path) and path.is_file() and path.suffix.lower() not in MEDIA_SUFFIXES:
            progress.say(f"Ignored {path}: its ending is not that of a known video or photo.")
    sampling = (sampling or Sampling()).checked()
    kept_files = files_to_keep(Run(out), kept := job_to_keep(Run(out), sampling, shrink), files)
    crops, labeled = load_templates(folder) if folder else Templates({}, []), []
    names = _new_names(names, crops)
    if given := None if labels is None else read_labels(Path(labels)):
        labeled = spelt_as(pair(given, [*files, *kept_files], progress), [*crops.classes, *names])
        crops = with_crops_from(crops, labeled, given.path)
    picked = read_picked(folder) if folder else []
    has_tracks = bool(given and given.has_tracks)
    return Request(
        files, crops, labeled, picked, has_tracks, folder, settings, sampling, carry, kept, kept_files, names, given
    )


def _new_names(names: Sequence[str], templates: Templates) -> list[str]:
    """Each class once, in whatever letter case it is typed, and none that has templates."""
    new: dict[str, str] = {}
    for name in names:
        check_class_name(name)
        if name.casefold() in (LOOK_ALIKE_FOLDER, FRAMES_FOLDER) or "," in name or len(name) > _MAX_NAME_LENGTH:
            raise InputError(
                f"--class takes the name of one part, of up to {_MAX_NAME_LENGTH} characters, and not '{name[:80]}'. "
                "Repeat the option for each class."
            )
        new.setdefault(name.casefold(), name)
    if len(new) + len(templates.classes) > MAX_CLASSES:
        raise InputError(f"With --class there are over {MAX_CLASSES} classes. Share them among several runs.")
    return [name for folded, name in new.items() if folded not in map(str.casefold, templates.classes)]


def moved_media(media: Media, root: Path, run: Run) -> list[Location]:
    """Look under `root` for MEDIA that is no longer where it was. With no MEDIA, the root is the media."""
    job = run.earlier_job()
    earlier = [source.path for source in job.sources] if job else []
    found: list[Location] = []
    for given in locations_of(media):
        if not isinstance(given, Path):
            found.append(given)
            continue
        was_a_folder = any(Path(os.path.abspath(given)) in path.parents for path in earlier)
        places = [given, root / given, root / given.name, *([root] if was_a_folder else [])]
        found.append(next((place for place in places if place.exists()), given))
    return found or [root]
