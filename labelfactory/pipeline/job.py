"""The arguments of a command become a run's job. The earlier job stays until the new one is known to be sound."""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import is_intact
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import StrPath, atomic_path, fingerprint
from labelfactory.core.progress import SILENT, Advance, Progress
from labelfactory.core.recipe import Recipe, recipe_of
from labelfactory.core.remote import Location
from labelfactory.core.wording import counted
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import Paired, pair, spelt_as
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.templates.cutting import with_crops_from
from labelfactory.labeling.templates.folder import FRAMES_FOLDER, Templates, load_templates, part_sides_of
from labelfactory.labeling.templates.picked import PickedFrame, read_picked
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MEDIA_SUFFIXES, Media, MediaFile, find_media, locations_of
from labelfactory.models.glip_environment import require_glip
from labelfactory.models.store import revision
from labelfactory.review.importing import GivenFrame, import_frames
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames, take_in
from labelfactory.run.job import Choice, Job, PartClass, Source, assign_class_ids
from labelfactory.run.plan import LOOK_ALIKE, Plan

# Parts that are smaller than this share of a plan's would need other tiles.
_MIN_SIZE_SHARE = 0.75
# A job is long if the large models would process this many times as many frames as a hand-over's sample.
_LONG_FROM_SAMPLES = 20
# Where boxes are carried, they process about this many frames of each second.
_KEYFRAMES_A_SECOND, _USUAL_FPS = 2, 30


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


def read_request(
    media: Media,
    templates: StrPath | None,
    labels: StrPath | None,
    out: StrPath,
    recipe: Recipe | StrPath | None,
    sampling: Sampling | None,
    carry: bool,
    progress: Progress,
) -> Request:
    """Read and check the arguments of `expand`, before the run folder is touched."""
    locations, settings, folder = locations_of(media), recipe_of(recipe), None if templates is None else Path(templates)
    if folder is None and labels is None:
        raise InputError(
            "Say what to find, with --templates, --labels or both. `labelfactory templates pick` makes them."
        )
    if folder and Path(out).resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"--out {out} lies in the templates folder, where it would be read as a class. Choose another --out."
        )
    files = find_media(locations, skip=[*filter(None, [folder]), Run(out).dataset])
    for path in locations:
        if isinstance(path, Path) and path.is_file() and path.suffix.lower() not in MEDIA_SUFFIXES:
            progress.say(f"Ignored {path}: its ending is not that of a known video or photo.")
    crops, labeled = load_templates(folder) if folder else Templates({}, []), []
    if given := None if labels is None else read_labels(Path(labels)):
        labeled = spelt_as(pair(given, files, progress), crops.classes)
        crops = with_crops_from(crops, labeled, given.path)
    picked = read_picked(folder) if folder else []
    sampling = (sampling or Sampling()).checked()
    return Request(files, crops, labeled, picked, bool(given and given.has_tracks), folder, settings, sampling, carry)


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


def describe_job(run: Run, request: Request, engine: Engine, progress: Progress) -> tuple[Job, Selection]:
    earlier = run.earlier_job()
    if earlier and earlier.detector:
        raise InputError(
            f"{run.folder} is a run of `detect`, whose boxes `expand` would replace. Choose another --out."
        )
    if earlier and not (run.has_decisions or is_intact(run.plan_file(earlier)) or run.log.read()):
        earlier = None  # It stopped before doing any work, so it binds nothing.
    recipe = request.recipe
    for name in recipe.prompts:
        if name not in request.templates.classes:
            raise InputError(
                f"The recipe gives prompts for '{name}', which is no class. {suggest(name, request.templates.classes)}"
            )
    given = [
        PartClass(name=name, crops=sorted({crop.digest for crop in crops}))
        for name, crops in request.templates.classes.items()
    ]
    run_id, earlier_classes = (earlier.run_id, earlier.classes) if earlier else run.log.restore_ids(given)
    classes = assign_class_ids(given, earlier_classes)
    sources = sources_of(request.files, recipe, run, earlier, engine, progress)
    contents = [[part.crops for part in classes], [source.digest for source in sources]]
    job = Job(
        run_id=run_id or fingerprint(contents),
        classes=classes,
        look_alikes=sorted({crop.digest for crop in request.templates.look_alikes}),
        sources=sources,
        sampling=request.sampling,
        recipe=recipe,
        carry=request.carry,
        revisions=earlier.revisions if earlier else {},
    )
    frames = given_frames(request, job, run)
    labeled_frames = defaultdict(list, earlier.labeled_frames if earlier else {})
    for digest, index in (frame.frame_key for frame in frames if frame.source in sources):
        labeled_frames[digest] = sorted({*labeled_frames[digest], index})
    job = job.updated(labeled_frames=dict(labeled_frames))
    require_frames(job, selection := run.selection(job))
    if recipe.hand_over.enabled == "auto":
        settings = recipe.hand_over.model_copy(update={"enabled": _is_long(job, selection)})
        job = job.updated(recipe=recipe.model_copy(update={"hand_over": settings}))
    run.log.read_for(job)  # Verdicts that fit none of these classes are refused before any work.
    job = _continuing(run, job, earlier, request.templates)
    # A run with all of its evidence needs no model, not even on disk.
    if not _has_all_evidence(run, job, selection):
        if recipe.proposer.kind == "glip" and engine is LOCAL:  # On a cluster, only the workers need its Python.
            require_glip(recipe.proposer)
        job = _continuing(run, job.updated(revisions=job.revisions | revisions_of(recipe)), earlier, request.templates)
    _mention_unused_cameras(job, progress)
    return job, selection


def _is_long(job: Job, selection: Selection) -> bool:
    """Whether a hand-over is sure to save more than it costs. It goes by no timing, so every machine agrees."""
    frames = sum({source.content_key: len(indices) for source, indices in selection}.values())
    if job.carry and (job.sampling.fps or _USUAL_FPS) > _KEYFRAMES_A_SECOND:
        frames = int(frames * _KEYFRAMES_A_SECOND / (job.sampling.fps or _USUAL_FPS))
    return job.recipe.deciding.method == "fused" and frames >= _LONG_FROM_SAMPLES * job.recipe.hand_over.sample


def given_frames(request: Request, job: Job, run: Run) -> list[GivenFrame]:
    """The frames that come with labels. A picked frame whose source is not in the media has its own picture."""
    by_name, by_digest = ({getattr(own, key): own for own in job.sources if own.readable} for key in ("name", "digest"))
    frames = []
    for picked in request.picked:
        source, index = by_digest.get(picked.digest), picked.index
        if source is None and request.templates_folder:
            path = request.templates_folder.absolute() / FRAMES_FOLDER / picked.picture_name
            (source,), index = take_in([MediaFile(picked.picture_name, path)], {}, run.folder, [], SILENT), 0
        if source and source.readable:
            boxes = Boxes([box.corners for box in picked.boxes], name=np.array([box.name for box in picked.boxes], str))
            frames.append(
                GivenFrame(source, LabeledImage(source.name, boxes, None, index), frozenset(picked.complete_for))
            )
    with run.footage() as footage:
        selection = footage.select(job.sources, job.sampling) if request.has_tracks else []
        sampled = {source.name: set(indices.tolist()) for source, indices in selection}
        for own in request.labeled:
            if (source := by_name.get(own.source.name)) is None:
                continue
            count = len(footage.timeline(source)) if source.is_video else 1
            if not 0 <= own.index < count:
                raise InputError(
                    f"The labels name frame {own.index} of {source.name}, which has {counted(count, 'frame')}."
                )
            if not request.has_tracks or own.index in sampled.get(source.name, ()):
                frames.append(
                    GivenFrame(source, own.image, frozenset(job.present_classes.values() if own.is_whole else ()))
                )
    return frames


def import_labels(run: Run, job: Job, request: Request, progress: Progress) -> None:
    if changed := import_frames(run, job, given_frames(request, job, run), progress):
        progress.say(f"Took the labels of {counted(changed, 'frame')}.")


def _continuing(run: Run, job: Job, earlier: Job | None, templates: Templates) -> Job:
    """The job with what still holds of the earlier one's work."""
    job = job.updated(reused_plan="")
    if earlier is None or not set(job.recipe.models) <= set(job.revisions):
        return job
    if not is_intact(run.plan_file(job)) and _can_reuse_plan(run, job, earlier, templates):
        job = job.updated(reused_plan=earlier.plan_key)
    choice = earlier.choice if earlier.format >= 4 else Choice(is_waiting=True, batches=list(run.log.read()))
    if choice.is_waiting and job.own_plan_key != earlier.own_plan_key:
        choice = Choice()
    return job.updated(
        origins=earlier.origins, origins_key=earlier.origins_key, choice=choice, earlier_choices=earlier.earlier_choices
    )


def _can_reuse_plan(run: Run, job: Job, earlier: Job, templates: Templates) -> bool:
    """Whether the earlier plan would find what a new one would: only crops have changed, and not too many."""
    same_crops = job.updated(classes=earlier.classes, look_alikes=earlier.look_alikes)
    names = zip(earlier.class_names, job.class_names, strict=False)
    prompts = {old: job.recipe.prompts[new] for old, new in names if new in job.recipe.prompts}
    same_crops = same_crops.updated(recipe=job.recipe.model_copy(update={"prompts": prompts}))
    if same_crops.own_plan_key != earlier.own_plan_key or not is_intact(path := run.first_plan_file(earlier)):
        return False
    # A student knows only the classes that it was trained on.
    if job.recipe.hands_over and job.present_classes.keys() != earlier.present_classes.keys():
        return False
    plan = Plan.load(path)
    planned = {
        digest: class_id
        for digest, class_id in zip(plan.examples.digests, plan.examples.class_ids, strict=True)
        if class_id != LOOK_ALIKE
    }
    known = [[crop for crop in job.classes[class_id].crops if crop in planned] for class_id in job.present_classes]
    return (
        all(2 * len(own) >= len(job.classes[key].crops) for own, key in zip(known, job.present_classes, strict=True))
        and {planned[crop] for own in known for crop in own} == set(planned.values())
        and part_sides_of(templates.classes.values())[0] >= _MIN_SIZE_SHARE * plan.part_sides[0]
    )


def sources_of(
    files: Sequence[MediaFile], recipe: Recipe, run: Run, earlier: Job | None, engine: Engine, progress: Progress
) -> list[Source]:
    """Finding a video's frame times reads all of it, so a cluster's workers do that for the new ones."""
    known = list(earlier.sources) if earlier else []
    places = {source.location for source in known}
    if engine is not LOCAL and len(new := [[file] for file in files if file.is_video and file.path not in places]) > 1:
        with progress.stage("Reading videos", len(new), "files") as advance:
            work = partial(_take_in, run.folder.absolute())
            known += [source for _, own in engine.map(work, new, "cpu", advance) for source in own]
    return take_in(files, recipe.cameras, run.folder, known, progress)


def _take_in(folder: Path, files: list[MediaFile], _: Advance) -> list[Source]:
    return take_in(files, {}, folder, [], SILENT)


def require_frames(job: Job, selection: Selection) -> None:
    if not any(source.readable for source in job.sources):
        problems = "".join(f"\n  {source.name}: {source.problem}" for source in job.sources[:20])
        raise InputError(f"None of the media can be read:{problems}")
    if not selection:
        raise InputError(
            "No sampled frame lies between --start and --end. Check them against the length of the videos."
        )


def would_replace_fuller_work(run: Run, job: Job, selection: Selection) -> bool:
    """Whether the job is a pilot that leaves out frames of a finished full job, or is smaller than the last pilot."""
    if not job.sampling.is_pilot or run.is_side_pilot or (index := run.decisions_index()) is None:
        return False
    if index.job.sampling.is_pilot:
        return count_frames(selection) < index.counts.total.frames
    sampled = {source.digest: indices for source, indices in selection}
    return not all(
        np.isin(indices, sampled.get(source.digest, [])).all() for source, indices in run.selection(index.job)
    )


def require_no_shrinking(run: Run, job: Job, selection: Selection) -> None:
    """Refuse a full job that has fewer frames of a source than the finished one. A file may be renamed or replaced."""
    if job.sampling.is_pilot or (index := run.decisions_index()) is None or index.job.sampling.is_pilot:
        return
    now = {key: len(indices) for source, indices in selection for key in (source.digest, source.name)}
    lost = {
        source.name: count
        for source, indices in run.selection(index.job)
        if (count := len(indices) - now.get(source.digest, now.get(source.name, 0))) > 0
    }
    if lost:
        raise InputError(
            f"This command would take {counted(sum(lost.values()), 'frame')} out of {run.folder}, from "
            f"{counted(len(lost), 'source')} such as {next(iter(lost))}. The run was sampled at {index.job.sampling}. "
            "Give its earlier media and rate too, or choose another --out, or add --shrink to drop those frames."
        )


def _has_all_evidence(run: Run, job: Job, selection: Selection) -> bool:
    if not set(job.recipe.models) <= set(job.revisions) or not is_intact(run.plan_file(job)):
        return False
    return not any(run.unfinished(job, selection, fit=fit) for fit in job.fits_in_use)


def revisions_of(recipe: Recipe) -> dict[str, str]:
    # GLIP's files belong to its own environment, so only their names are known here.
    external = (
        {recipe.proposer.model: f"{recipe.proposer.model} {recipe.proposer.weights}"}
        if recipe.proposer.kind == "glip"
        else {}
    )
    return {model: external.get(model) or revision(model) for model in recipe.models}


def _mention_unused_cameras(job: Job, progress: Progress) -> None:
    used = {source.camera for source in job.sources}
    for camera in job.recipe.cameras:
        if camera not in used:
            progress.say(f"No source matches the paths of the camera '{camera}'.")


def borrow_verdicts(run: Run, job: Job, lender: Run, progress: Progress) -> None:
    """Copy the lender's log and the evidence that it teaches from, so that the lender may later be deleted."""
    their_job = lender.job()
    batches, theirs = lender.log.read_for(their_job), their_job.present_classes
    if not batches:
        raise InputError(f"{lender.folder} has no verdicts. Review it first, or leave out --verdicts.")
    ours = {name: class_id for class_id, name in job.present_classes.items()}
    ids = {class_id: ours[name] for class_id, name in theirs.items() if name in ours}
    if not ids:
        raise InputError(
            f"{lender.folder} labels {', '.join(theirs.values())}, and these templates share no class name with it."
        )
    if lacking := [name for name in theirs.values() if name not in ours]:
        progress.say(f"Boxes of {', '.join(lacking)} in {lender.folder} count as rejected: this run has no such class.")
    for path in (lender.review / "evidence").glob("*/*.safetensors"):
        if not (copy := run.review / path.relative_to(lender.review)).exists():
            with atomic_path(copy) as partial:
                shutil.copyfile(path, partial)
    undos = {name: batch for name, batch in lender.log.entries().items() if batch.undoes}
    run.log.borrow({name: batch.for_job(job, ids) for name, batch in (batches | undos).items()})
