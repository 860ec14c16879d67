"""The arguments of a command become a run's job. The earlier job stays until the new one is known to be sound."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import SILENT, Advance, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.labeling.templates.folder import Templates, part_sides_of
from labelfactory.media.sources import MediaFile
from labelfactory.models.glip_environment import require_glip
from labelfactory.models.store import revision, revisions_of
from labelfactory.pipeline.fuller_work import require_all_kept, with_earlier_rates, without_repeats
from labelfactory.pipeline.given_labels import borrow_verdicts, given_frames
from labelfactory.pipeline.request import Request
from labelfactory.run.choice import Choice
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, take_in
from labelfactory.run.job import Job, PartClass, Source, assign_class_ids
from labelfactory.run.lock import RunLock
from labelfactory.run.plan import LOOK_ALIKE, Plan

# Parts that are smaller than this share of a plan's would need other tiles.
_MIN_SIZE_SHARE = 0.75
# A job is long if the large models would process this many times as many frames as a hand-over's sample.
_LONG_FROM_SAMPLES = 20
# Where boxes are carried, they process about this many frames of each second.
_KEYFRAMES_A_SECOND, _USUAL_FPS = 2, 30


def describe_job(run: Run, request: Request, engine: Engine, progress: Progress) -> Job:
    earlier = run.earlier_job()
    if earlier and earlier.detector:
        raise InputError(
            f"{run.folder} is a run of `{earlier.command}`, whose boxes `expand` would replace. Choose another --out."
        )
    if earlier and not (run.has_decisions or run.stored_templates(earlier) or run.log.read()):
        earlier = None  # It stopped before doing any work, so it binds nothing.
    recipe = request.recipe
    for name in recipe.prompts:
        if name not in request.templates.classes:
            raise InputError(
                f"The recipe gives prompts for '{name}', which is no class. {suggest(name, request.templates.classes)}"
            )
    given = [
        PartClass(
            name=name, crops=sorted({crop.digest for crop in crops}), guess_is_sure=request.templates.guessed.get(name)
        )
        for name, crops in request.templates.classes.items()
    ]
    run_id, earlier_classes = (earlier.run_id, earlier.classes) if earlier else run.log.restore_ids(given)
    classes = assign_class_ids(given, earlier_classes)
    sources = sources_of(request.files, request.kept_files, recipe, run, earlier, engine, progress)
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
        users_sources=request.users_sources,
    )
    job = with_earlier_rates(job, request.kept_job)
    frames = given_frames(request, job, run)
    labeled_frames = defaultdict(list, earlier.labeled_frames if earlier else {})
    for digest, index in (frame.frame_key for frame in frames if frame.source in sources):
        labeled_frames[digest] = sorted({*labeled_frames[digest], index})
    # Whether such a start needs the proposer after all is settled once its frames are verdicts.
    is_from_frames = not earlier.uses_proposer if earlier else bool(frames or job.users_sources)
    job = job.updated(labeled_frames=dict(labeled_frames), uses_proposer=not (is_from_frames and recipe.fits_dense))
    require_frames(job, selection := run.selection(job))
    require_all_kept(run, job, request.kept_job, request.files, progress)
    if recipe.hand_over.enabled == "auto" or job.users_sources:
        # A run that has begun to hand over goes on, or the student's shards would be done again.
        pays = _is_long(job, selection) and (bool(earlier and earlier.recipe.hands_over) or not _is_on_cuda(recipe))
        settings = recipe.hand_over.model_copy(update={"enabled": pays and not job.users_sources})
        job = job.updated(recipe=recipe.model_copy(update={"hand_over": settings}))
    run.log.read_for(job)  # Verdicts that fit none of these classes are refused before any work.
    job = _continuing(run, job, earlier, request.templates)
    # A run with all of its evidence needs no model, not even on disk.
    if not _has_all_evidence(run, job, selection):
        job = _continuing(run, with_revisions(job, engine), earlier, request.templates)
    _mention_unused_cameras(job, progress)
    return job


def with_revisions(job: Job, engine: Engine) -> Job:
    """This downloads the models of the job's first source."""
    if not job.uses_proposer:
        return job.updated(revisions=job.revisions | {model: revision(model) for model in job.first_models})
    if job.recipe.proposer.kind == "glip" and engine is LOCAL:  # On a cluster, only the workers need its Python.
        require_glip(job.recipe.proposer)
    return job.updated(revisions=job.revisions | revisions_of(job.recipe))


def start_job(lock: RunLock, job: Job, lenders: Sequence[Run], progress: Progress) -> Run:
    """Save the job, with the verdicts that it borrows. A pilot beside fuller work borrows those too."""
    run = lock.run
    for lender in (*lenders, *[lock.first] * (run is not lock.first and bool(lock.first.log.read()))):
        borrow_verdicts(run, job, lender, progress)
    # A task that comes after its job has been finished leaves it finished.
    if not (lock.is_task and (earlier := run.earlier_job()) and _work_of(earlier) == _work_of(job)):
        run.tasks.require_none()
        run.save_job(job)
    return run


def _work_of(job: Job) -> object:
    """What must agree for two tasks to make the same shards. Machines may mount the media at different paths."""
    sources = [(source.name, source.content_key, source.readable) for source in job.sources]
    return job.own_plan_key, sources, job.labeled_frames, job.sampling, job.rates, job.carry, job.recipe.hand_over


def _is_long(job: Job, selection: Selection) -> bool:
    """Whether a hand-over on a CPU is sure to save more than it costs. It goes by no timing, so machines agree."""
    frames = sum({source.content_key: len(indices) for source, indices in selection}.values())
    if job.carry and (job.sampling.fps or _USUAL_FPS) > _KEYFRAMES_A_SECOND:
        frames = int(frames * _KEYFRAMES_A_SECOND / (job.sampling.fps or _USUAL_FPS))
    return job.recipe.deciding.method == "fused" and frames >= _LONG_FROM_SAMPLES * job.recipe.hand_over.sample


def _is_on_cuda(recipe: Recipe) -> bool:
    """There the teacher is quick, and the student would run on the CPU unless ONNX Runtime has CUDA."""
    from labelfactory.models.device import device_name  # It imports torch.

    return device_name(recipe.device).startswith("cuda")


def _continuing(run: Run, job: Job, earlier: Job | None, templates: Templates) -> Job:
    """The job with what still holds of the earlier one's work."""
    job = job.updated(reused_plan="")
    if earlier is None or not set(job.first_models) <= set(job.revisions):
        return job
    if not Plan.is_stored(run.plan_file(job)) and _can_reuse_plan(run, job, earlier, templates):
        job = job.updated(reused_plan=earlier.plan_key)
    choice = Choice(is_waiting=True, batches=list(run.log.read())) if earlier.is_before_trials else earlier.choice
    ours, theirs = ({name: own.key for name, own in each.users_sources.items()} for each in (job, earlier))
    if ours != theirs:  # The earlier trials weighed other sources.
        return job.updated(origins=earlier.origins, origins_key=earlier.origins_key)
    if choice.is_waiting and job.own_plan_key != earlier.own_plan_key:
        choice = Choice()
    return job.updated(
        origins=earlier.origins, origins_key=earlier.origins_key, choice=choice, earlier_choices=earlier.earlier_choices
    )


def _can_reuse_plan(run: Run, job: Job, earlier: Job, templates: Templates) -> bool:
    """Whether the earlier plan would find what a new one would: only crops have changed, and not too many."""
    if not (job.uses_proposer and earlier.uses_proposer):
        return False
    same_crops = job.updated(classes=earlier.classes, look_alikes=earlier.look_alikes)
    names = zip(earlier.class_names, job.class_names, strict=False)
    prompts = {old: job.recipe.prompts[new] for old, new in names if new in job.recipe.prompts}
    same_crops = same_crops.updated(recipe=job.recipe.model_copy(update={"prompts": prompts}))
    if same_crops.own_plan_key != earlier.own_plan_key or not Plan.is_stored(path := run.first_plan_file(earlier)):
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
    given: Sequence[MediaFile],
    kept: Sequence[MediaFile],
    recipe: Recipe,
    run: Run,
    earlier: Job | None,
    engine: Engine,
    progress: Progress,
) -> list[Source]:
    """Finding a video's frame times reads all of it, so a cluster's workers do that for the new ones."""
    files, known = [*given, *kept], list(earlier.sources) if earlier else []
    places = {source.location for source in known}
    if engine is not LOCAL and len(new := [[file] for file in files if file.is_video and file.path not in places]) > 1:
        with progress.stage("Reading videos", len(new), "files") as advance:
            work = partial(_take_in, run.folder.absolute())
            known += [source for _, own in engine.map(work, new, "cpu", advance) for source in own]
    sources = without_repeats(take_in(files, recipe.cameras, run.folder, known, progress), given)
    _require_same_regions(sources, recipe, earlier.sources if earlier else [], run)
    return sources


def _require_same_regions(sources: Sequence[Source], recipe: Recipe, earlier: Sequence[Source], run: Run) -> None:
    """A recipe that was merely left out would put what a region of interest hides into the dataset and the report."""
    hidden = {own.digest for own in earlier if own.roi} - {own.digest for own in earlier if not own.roi}
    for source in sources:
        if source.readable and source.digest in hidden and source.camera not in recipe.cameras:
            raise InputError(
                f"{source.name} has a region of interest in {run.folder}, and this command would show all of it. "
                "Give the --recipe that names its camera. To lift the region, name the camera there with no `roi`."
            )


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


def _has_all_evidence(run: Run, job: Job, selection: Selection) -> bool:
    if not set(job.first_models) <= set(job.revisions) or not run.stored_templates(job):
        return False
    return not any(run.unfinished(job, selection, name) for name in job.candidate_sources)


def _mention_unused_cameras(job: Job, progress: Progress) -> None:
    used = {source.camera for source in job.sources}
    for camera in job.recipe.cameras:
        if camera not in used:
            progress.say(f"No source matches the paths of the camera '{camera}'.")
