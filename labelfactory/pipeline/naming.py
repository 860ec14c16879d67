"""A start from words. A class that has only a name gets templates from the footage, which are kept in the run."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

from labelfactory.core.arrays import is_intact, spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint, short_digest
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.engine.base import Engine
from labelfactory.labeling.sources.base import Resources
from labelfactory.labeling.templates.folder import Crop
from labelfactory.labeling.templates.guessing import Guess, guess_crops
from labelfactory.media.cameras import camera_of, region_in_pixels
from labelfactory.pipeline.request import Request
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames, take_in, thinned

_FRAMES = 20


def with_named_classes(run: Run, request: Request, engine: Engine, progress: Progress) -> Request:
    """The request with templates for each of its names that has none."""
    if not (names := [name for name in request.names if name not in request.templates.classes]):
        return request
    from labelfactory.labeling.sources.proposer.prompts import from_class_name  # It is slow to import.

    recipe = request.recipe
    words = {name: recipe.prompts.get(name) or [from_class_name(name)] for name in names}
    keys = {name: fingerprint([name, own, recipe.proposer.model]) for name, own in words.items()}
    paths = {name: run.fit_folder("words", key) / "crops.safetensors" for name, key in keys.items()}
    if lacking := [name for name in names if not kept_guess(paths[name], request)]:
        files = [request.files[at] for at in spread(len(request.files), _FRAMES)]
        with run.footage() as footage:
            selection = footage.select(take_in(files, recipe.cameras, run.folder, [], SILENT), request.sampling)
        work = partial(_guess, run.folder.absolute(), recipe, thinned(selection, _FRAMES), words)
        guesses = engine.call(work, recipe.device, progress)
        for name in lacking:
            if name not in guesses:
                raise InputError(
                    f"Nothing in the media could be taken for '{name}'. Check that its frames can be read and lie "
                    "between --start and --end, or draw a few parts with `labelfactory templates pick`."
                )
            guesses[name].save(paths[name])
    guessed = {name: Guess.load(path) for name, path in paths.items()}
    classes = request.templates.classes | {name: list(crops_of(name, own)) for name, own in guessed.items()}
    is_sure = {name: own.is_sure for name, own in guessed.items()}
    return replace(
        request, templates=replace(request.templates, classes=classes, guessed={**request.templates.guessed, **is_sure})
    )


def kept_guess(path: Path, request: Request) -> Guess | None:
    """None where it is missing or damaged, or a region of interest has come to hide some of what its crops show."""
    if not is_intact(path):
        return None
    guess, cameras = Guess.load(path), request.recipe.cameras
    files = {file.name: file for file in (*request.files, *request.kept_files)}
    for source, size, bounds in guess.places:
        if source in files and (camera := cameras.get(camera_of(files[source], cameras))):
            left, top, right, bottom = region_in_pixels(camera.roi, size)
            if bounds[0] < left or bounds[1] < top or bounds[2] > right or bounds[3] > bottom:
                return None
    return guess


def _guess(
    folder: Path, recipe: Recipe, selection: Selection, words: Mapping[str, Sequence[str]], progress: Progress
) -> dict[str, Guess]:
    def frames() -> Iterator[tuple[str, Image.Image, tuple[int, int, int, int]]]:
        with progress.stage("Looking for the classes by name", count_frames(selection), "frames") as advance:
            for source, index in ((source, index) for source, indices in selection for index in indices.tolist()):
                with suppress(UnreadableError):
                    picture = resources.footage.picture(source, index)
                    yield source.name, picture, region_in_pixels(source.roi, picture.size)
                advance(1)

    with closing(Resources(Run(folder), recipe)) as resources:
        return guess_crops(frames(), words, resources.models.proposer, recipe.proposer.tiling == "auto")


def crops_of(name: str, guess: Guess) -> Iterator[Crop]:
    for number, pixels in enumerate(guess.crops):
        digest = short_digest(hashlib.sha256(name.encode() + pixels.tobytes()).hexdigest())
        yield Crop.of(f"{name}/guess-{number}.png", digest, Image.fromarray(pixels))
