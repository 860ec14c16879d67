"""`--model` and `--predictions`: which classes a run takes from them, and templates for those that have none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath, fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import folded
from labelfactory.detector import ultralytics_onnx
from labelfactory.detector.detector import Detector
from labelfactory.formats.image import Labels
from labelfactory.formats.pairing import pair
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.labeling.sources.users import FLOOR, digest_of, load_model
from labelfactory.labeling.templates.folder import MAX_CLASSES, check_class_name
from labelfactory.labeling.templates.guessing import CutFrom, Guess, cut
from labelfactory.pipeline.given_boxes import given_boxes, used_classes
from labelfactory.pipeline.naming import crops_of, kept_guess
from labelfactory.pipeline.request import Request
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, count_frames, take_in, thinned
from labelfactory.run.given_boxes import GIVEN_NAME
from labelfactory.run.job import Source, UsersSource

# A model looks at so many frames for the classes that have no templates.
_FRAMES, _CROPS, _CROPS_A_FRAME, _MIN_SIDE = 200, 10, 2, 8

# A frame, and a source's boxes on it. A `class_id` is a position among the classes that the run takes from it.
_Seen = tuple[Source, int, Boxes]


def with_users_sources(
    run: Run, request: Request, model: StrPath | None, predictions: StrPath | None, progress: Progress
) -> Request:
    """A run with no templates, labels or names takes all of their classes. Any other has just its own."""
    wanted = [*request.templates.classes, *request.names]
    with run.footage() as footage:
        if model:
            request = _with_model(run, request, Path(model), wanted, footage, progress)
        if predictions:
            request = _with_predictions(run, request, Path(predictions), wanted, footage, progress)
    if (model or predictions) and not (request.templates.classes or request.names):
        raise InputError(
            f"Nothing was found in the media by {model or predictions}. Label a few frames with "
            "`labelfactory templates pick`, and give those too."
        )
    return request


def _with_model(
    run: Run, request: Request, path: Path, wanted: Sequence[str], footage: Footage, progress: Progress
) -> Request:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in (".pt", ".pth"):
        raise InputError(
            f"{path} is a pickle, which is not read. Export it with `yolo export model={path.name} format=onnx`."
        )
    model = load_model(path, request.recipe.device)
    names, threshold = (
        (model.card.classes, model.card.threshold)
        if isinstance(model, Detector)
        else (model.classes, ultralytics_onnx.THRESHOLD)
    )
    taken = _taken(names, wanted, request, path, progress)
    own = UsersSource(
        path=path.absolute(),
        digest=digest_of(model, path),
        classes=[*taken.values()],
        outputs=[*taken],
        threshold=threshold,
    )

    def seen() -> Iterator[_Seen]:
        files = [request.files[at] for at in spread(len(request.files), _FRAMES)]
        sources = take_in(files, request.recipe.cameras, run.folder, [], SILENT)
        selection = thinned(footage.select(sources, request.sampling), _FRAMES)
        with progress.stage("Looking for the model's classes", count_frames(selection), "frames") as advance:
            for source, index in ((source, index) for source, indices in selection for index in indices.tolist()):
                with suppress(UnreadableError):
                    picture = footage.picture(source, index)
                    yield source, index, in_region(own.taken_from(model.find(picture, FLOOR)), source, picture.size)
                advance(1)

    return _with_source(run, request, "model", own, seen, footage, progress)


def _with_predictions(
    run: Run, request: Request, path: Path, wanted: Sequence[str], footage: Footage, progress: Progress
) -> Request:
    labels = read_labels(path, request.labels or Labels(path))
    pairs = pair(labels, [*request.files, *request.kept_files], progress, with_implied=True)
    taken = _taken(names := used_classes(labels), wanted, request, path, progress)
    earlier, files = run.earlier_job(), list(dict.fromkeys(own.source for own in pairs))
    sources = take_in(files, request.recipe.cameras, run.folder, earlier.sources if earlier else [], SILENT)
    boxes = given_boxes(
        labels, pairs, {own.name: own for own in sources}, [names[at] for at in taken], footage, progress
    )
    scores = np.concatenate([[], *(own["score"] for own in boxes.frames.values())])
    if not ((scores >= 0) & (scores <= 1)).all():
        raise InputError(f"{path} has scores from {scores.min():g} to {scores.max():g}. They must lie from 0 to 1.")
    # A tool that has cut its boxes off higher up has chosen its threshold.
    threshold = min(max(ultralytics_onnx.THRESHOLD, 0.9 * float(scores.min(initial=1))), 0.5)
    own = UsersSource(
        path=path.absolute(), digest=boxes.digest, classes=[*taken.values()], threshold=round(threshold, 2)
    )
    by_digest = {source.digest: source for source in sources}

    def seen() -> Iterator[_Seen]:
        return ((by_digest[digest], index, found) for (digest, index), found in sorted(boxes.frames.items()))

    request = _with_source(run, request, "predictions", own, seen, footage, progress)
    if kept := request.users_sources.get("predictions"):
        positions = kept.model_copy(update={"outputs": list(map(own.classes.index, kept.classes))})
        frames = {key: positions.taken_from(found) for key, found in boxes.frames.items()}
        replace(boxes, classes=kept.classes, frames=frames).save(run.fit_folder("predictions", kept.key) / GIVEN_NAME)
    return request


def _taken(
    names: Sequence[str], wanted: Sequence[str], request: Request, path: Path, progress: Progress
) -> dict[int, str]:
    """By its position among `names`, the run's spelling of each class that it takes."""
    spellings = {folded(name): name for name in (*request.templates.classes, *wanted)}
    taken: dict[str, int] = {}
    for at, name in enumerate(names):
        if not wanted or folded(name) in map(folded, wanted):
            check_class_name(name)
            taken.setdefault(spellings.setdefault(folded(name), name), at)
    if not taken:
        raise InputError(
            f"{path} has the classes {_some(names) or '(none)'}, and the run has {_some(wanted) or 'no others'}. "
            "Make the names agree."
        )
    if len(taken) > MAX_CLASSES:
        raise InputError(f"{path} has over {MAX_CLASSES} classes. Name those that you want with --class.")
    if others := [name for at, name in enumerate(names) if at not in taken.values()]:
        progress.say(f"Classes of {path.name} that the run does not have, and so are not labelled: {_some(others)}.")
    return {at: name for name, at in taken.items()}


def _with_source(
    run: Run,
    request: Request,
    name: str,
    own: UsersSource,
    seen: Callable[[], Iterable[_Seen]],
    footage: Footage,
    progress: Progress,
) -> Request:
    """A class with no templates gets the source's surest boxes. Those are kept, so that more footage changes none."""
    lacking = {at: each for at, each in enumerate(own.classes) if each not in request.templates.classes}
    paths = {
        at: run.fit_folder("words", fingerprint([each, name])) / "crops.safetensors" for at, each in lacking.items()
    }
    if sought := [at for at, path in paths.items() if not kept_guess(path, request)]:
        for at, cuts in _surest_crops(seen(), sought, own.threshold, footage).items():
            Guess.of(cuts, is_sure=True).save(paths[at])
    guessed = {lacking[at]: guess for at, path in paths.items() if (guess := kept_guess(path, request))}
    named = set(map(folded, request.names))
    if absent := [each for each in lacking.values() if each not in guessed and folded(each) not in named]:
        progress.say(
            f"Not labelled, since {own.path.name} finds none on the frames that were looked at: {_some(absent)}. "
            "To keep a class, name each one with --class, or label a frame of it."
        )
    kept = [at for at, each in enumerate(own.classes) if each not in absent]
    own = own.model_copy(
        update={
            "classes": [own.classes[at] for at in kept],
            "outputs": [own.outputs[at] for at in kept] if own.outputs else [],
        }
    )
    classes = request.templates.classes | {each: list(crops_of(each, guess)) for each, guess in guessed.items()}
    templates = replace(
        request.templates, classes=classes, guessed={**request.templates.guessed, **dict.fromkeys(guessed, True)}
    )
    return replace(request, templates=templates, users_sources=request.users_sources | ({name: own} if kept else {}))


def _surest_crops(
    seen: Iterable[_Seen], sought: Sequence[int], threshold: float, footage: Footage
) -> dict[int, list[tuple[Array, CutFrom]]]:
    best: dict[int, list[tuple[float, Source, int, Array]]] = {at: [] for at in sought}
    for source, index, boxes in seen:
        boxes = boxes.take((boxes["score"] >= threshold) & (boxes.sizes >= 1).all(axis=1))
        for at in set(boxes["class_id"].tolist()) & best.keys():
            own = boxes.take(boxes["class_id"] == at)
            worth = own["score"] + (own.sizes >= _MIN_SIDE).all(axis=1)
            best[at] += [
                (float(worth[row]), source, index, own.xyxy[row]) for row in np.argsort(-worth)[:_CROPS_A_FRAME]
            ]
            best[at] = sorted(best[at], key=lambda each: -each[0])[:_CROPS]
        if all(len(own) == _CROPS for own in best.values()):
            break
    crops: dict[int, list[tuple[Array, CutFrom]]] = {}
    for at, source, index, box in ((at, *own[1:]) for at, chosen in best.items() for own in chosen):
        with suppress(UnreadableError):
            picture = footage.picture(source, index)
            if len(shown := in_region(Boxes([box]), source, picture.size)):
                crops.setdefault(at, []).append(cut(source.name, picture, shown.xyxy[0]))
    return crops


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
