"""The stage that tries the sources of candidates and weighs them, and when that is worth doing."""

from collections.abc import Collection
from functools import cache, partial
from math import inf

from labelfactory.core.files import fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import duration
from labelfactory.engine.base import Engine
from labelfactory.labeling.known import (
    MAX_KNOWN_FRAMES,
    KnownFrame,
    add_decided_boxes,
    covering,
    fitted_on,
    known_frames,
    nested_classes,
)
from labelfactory.labeling.sources.registry import SOURCES, learning_sources, opened, sources_for
from labelfactory.labeling.templates.locating import locate_templates
from labelfactory.labeling.trial import MIN_PARTS, HeldOut, Trial, TrialFrames, choose, run_trial
from labelfactory.pipeline.request import Request
from labelfactory.pipeline.starting import show_first_labels
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.grades import Grade, graded
from labelfactory.run.choice import Choice, ClassChoice
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, count_frames, thinned
from labelfactory.run.job import JOB_FORMAT, Job
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

# How many frames of which nothing is known are tried: beside known ones, and for a class that has no known part.
_OTHER_FRAMES, _UNKNOWN_FRAMES = 16, 100
# Fewer corrections than this are left to deciding, which learns from them in seconds.
_MIN_CORRECTIONS = 5
# What a fit takes on an ordinary CPU.
_USUAL_FIT_S = 60
_KEPT_CHOICES = 8


def choose_sources(
    run: Run,
    job: Job,
    request: Request | None,
    worker: Worker,
    engine: Engine,
    progress: Progress,
    refit: bool = False,
    budget_s: float | None = None,
) -> Job:
    """Return the job with its choice of sources. They are tried again only if there is reason to."""
    if not learning_sources(job):
        return job.updated(choice=Choice())
    verdicts = run.verdicts(job)
    restored = _without_undone(job, verdicts)
    if restored is not job and (request or (_is_stored(run, restored) and not _extracting_s(run, restored))):
        job = restored
    is_due = refit or _verdicts_want_trial(job, verdicts, bool(request) or _has_news(run, job, verdicts))
    if request and (is_due or not job.choice.is_waiting):
        job = _with_origins(run, job, request, verdicts, worker.footage, progress)
        is_due = is_due or job.choice.basis not in (_basis_of(job), job.origins_key) or not _is_stored(run, job)
    limit_s = inf if budget_s is None else budget_s
    return _tried(run, job, verdicts, worker, engine, progress, refit, limit_s) if is_due else job


def _tried(
    run: Run,
    job: Job,
    verdicts: ResolvedVerdicts,
    worker: Worker,
    engine: Engine,
    progress: Progress,
    refit: bool,
    limit_s: float,
) -> Job:
    """The job after a new trial. No step is begun that would take longer than the limit."""

    def is_in_time(work: str, seconds: float, option: str = "") -> bool:
        if seconds > limit_s:
            progress.say(
                f"{work} would take about {duration(seconds)}. Run the same `expand`{option} when it suits you."
            )
        return seconds <= limit_s

    frames, refitting_s = trial_frames(run, job, verdicts, worker.footage), _refitting_s(run, job)
    if sum(len(frame.parts) for frame in frames.known) < MIN_PARTS:
        if not job.needs_no_fit:
            if job.fits and _is_tainted(job, verdicts):
                progress.say("Too few labelled frames are left for a fit, so the last one stays until `expand` is run.")
            return job
        chosen = _without_trial(run, job, verdicts)
        seconds = 0 if chosen.fits == job.fits else _extracting_s(run, chosen)
        return chosen if is_in_time("Labelling the footage without the fit", seconds) else job
    if not is_in_time("Fitting on the new verdicts and labelling the footage again", refitting_s):
        return job
    if run.has_decisions:
        progress.say(f"The sources are tried again. With a new fit, that takes about {duration(refitting_s)}.")
    elif not job.uses_proposer:
        show_first_labels(run, job, frames, worker, engine, progress)

    def fit(source: str, frames: TrialFrames) -> HeldOut:
        """A source goes on from the job's last fit, unless the user asks for a new one."""
        own = job.updated(choice=Choice()) if refit else job
        return engine.call(partial(worker.fit, own, source, frames), worker.device, progress)

    is_drawn = any(frame.complete for frame in frames.known) or any(own.last.is_placed for own in verdicts)
    trial = run_trial(job, frames, sources_for(job), fit, may_stop=not (refit or is_drawn or job.users_sources))
    chosen = _with_trial(job, trial, verdicts, frames)
    if is_in_time("Labelling the footage with every source that did well", _extracting_s(run, chosen), " with --refit"):
        return chosen
    # A source that had no weight has not seen the footage. Those in use can still take their new fits.
    if in_use := trial.held_out.keys() & job.candidate_sources:
        chosen = _with_trial(job, trial, verdicts, frames, among=in_use)
    return chosen if _extracting_s(run, chosen) <= limit_s else job


def trial_frames(run: Run, job: Job, verdicts: ResolvedVerdicts, footage: Footage) -> TrialFrames:
    is_there = cache(footage.is_there)  # Verdicts outlive their footage.
    known = covering([own for own in known_frames(job, verdicts) if is_there(own.source)], MAX_KNOWN_FRAMES)
    if any(not own.last.is_placed for own in verdicts) and (decisions := run.sound_decisions()):
        add_decided_boxes(known, decisions)
    keys = {frame.key for frame in known}
    return TrialFrames(known, [frame for frame in _spread_over(run, job, _OTHER_FRAMES) if frame.key not in keys])


def with_hard_classes(run: Run, job: Job) -> Job:
    """Count the boxes of each class that has no known part and that its source expects to fail on, for its grade."""
    if not learning_sources(job) or job.choice.is_waiting or job.is_before_trials:
        return job
    by_class = {class_id: own for class_id, own in job.choice.by_class.items() if own.leading.examples}
    with opened(run, job, [job.first_source]) as (source,):
        given = {class_id for class_id in job.present_classes if job.classes[class_id].guess_is_sure is None}
        if (untried := given - by_class.keys()) and (hard := untried & source.hard_classes()):
            frames = [own for own in _spread_over(run, job, _UNKNOWN_FRAMES) if not own.source.unfinished]
            trial = Trial(TrialFrames([], frames))
            trial.add(source.name, source.fit(trial.frames, SILENT))
            for class_id in sorted(hard):
                counts = {source.name: trial.counts(source.name, class_id)}
                by_class[class_id] = ClassChoice(weights={source.name: 1}, counts=counts)
    return job.updated(choice=job.choice.model_copy(update={"by_class": by_class}))


def _spread_over(run: Run, job: Job, count: int) -> list[KnownFrame]:
    frames = (KnownFrame(source, index) for source, own in thinned(run.selection(job), count) for index in own.tolist())
    return sorted({frame.key: frame for frame in frames}.values(), key=lambda frame: frame.key)


def _with_origins(
    run: Run, job: Job, request: Request, verdicts: ResolvedVerdicts, footage: Footage, progress: Progress
) -> Job:
    """A picked frame that is not among the media still has templates that the trial must leave out with it."""
    outside = {digest for digest, _ in verdicts.complete} - {source.digest for source in job.sources}
    pictures = [
        source for digest, source in sorted(verdicts.sources.items()) if digest in outside and not source.is_video
    ]
    return locate_templates(job, request.templates, run.selection(job), pictures, footage, progress)


def _with_trial(
    job: Job, trial: Trial, verdicts: ResolvedVerdicts, frames: TrialFrames, among: Collection[str] | None = None
) -> Job:
    choice = Choice(
        fits={source: own.fit for source, own in trial.held_out.items() if own.fit},
        by_class=choose(job, trial, among),
        nests=nested_classes(frames.known),
        basis=_basis_of(job),
        batches=list(verdicts.batches),
        crop_frames=[
            (own.digest, own.time_s) for own in job.origins if not verdicts.is_held_out(own.digest, own.time_s)
        ],
    )
    return _with_choice(job, choice)


def _without_trial(run: Run, job: Job, verdicts: ResolvedVerdicts) -> Job:
    """Too few parts are known for a trial. The last one still holds if it is only its footage that has gone."""
    choice = job.choice
    if not (choice.fits or any(own.leading.examples for own in choice.by_class.values())):
        return job.updated(choice=choice.model_copy(update={"basis": job.origins_key, "is_waiting": False}))
    if choice.basis == _basis_of(job) and _is_stored(run, job) and not _is_tainted(job, verdicts):
        return job
    return _with_choice(job, Choice(basis=job.origins_key, batches=list(verdicts.batches)))


def _with_choice(job: Job, choice: Choice) -> Job:
    earlier = [*job.earlier_choices, job.choice][-_KEPT_CHOICES:]
    return job.updated(format=JOB_FORMAT, choice=choice, earlier_choices=earlier)


def _basis_of(job: Job) -> str:
    """Changes when a choice is out of date whatever people have said. A few more crops do not do that."""
    digests = {source.digest for source in job.sources}
    crops = [origin.crop for origin in job.origins if origin.digest in digests]
    classes = [(class_id, not set(crops).isdisjoint(job.classes[class_id].crops)) for class_id in job.present_classes]
    # A pilot may have shown few of the templates. Twice as many are worth a new fit.
    return fingerprint([job.plan_key, classes, len(crops).bit_length(), job.recipe.dense.model_dump()])


def _without_undone(job: Job, verdicts: ResolvedVerdicts) -> Job:
    """If its sources were chosen on verdicts that have been undone, go back to the last choice that was not."""
    choices = [*job.earlier_choices, job.choice]
    sound = [at for at, own in enumerate(choices) if own.is_waiting or set(own.batches) <= verdicts.batches.keys()]
    if (
        not sound
        or sound[-1] == len(job.earlier_choices)
        or not (job.needs_no_fit or choices[sound[-1]].fits)
        or choices[sound[-1]].basis not in ("", job.origins_key, job.choice.basis, _basis_of(job))
    ):
        return job
    return job.updated(choice=choices[sound[-1]], earlier_choices=choices[: sound[-1]])


def _has_news(run: Run, job: Job, verdicts: ResolvedVerdicts) -> bool:
    index = run.decisions_index()
    return not job.is_before_trials and index is not None and index.log_key != verdicts.key


def _verdicts_want_trial(job: Job, verdicts: ResolvedVerdicts, tries_untried: bool) -> bool:
    """Whether the verdicts since the last trial teach something that deciding alone cannot learn."""
    choice = job.choice
    if _is_tainted(job, verdicts):
        return True
    new = verdicts.taught_since(choice.batches)
    if any(resolved.last.is_placed and resolved.class_id is not None for resolved in new):
        return True
    grades = graded(choice)
    needs_help = bool(job.fits) or any(grade != Grade.GOOD for grade in grades.values())
    later = (mark for name, batch in verdicts.batches.items() if name not in choice.batches for mark in batch.marks)
    if any(mark.state in ("complete", "released") for mark in later) and (
        needs_help or (tries_untried and job.present_classes.keys() - grades)
    ):
        return True
    # Where fitted sources work alone, a fit on corrections is mostly a fit on their own boxes, which does harm.
    can_gain = job.fits.keys() != set(job.candidate_sources) or Grade.FAILED in grades.values()
    corrections = sum(resolved.first.machine_class_id != resolved.class_id for resolved in new)
    return needs_help and can_gain and corrections >= _MIN_CORRECTIONS


def _is_tainted(job: Job, verdicts: ResolvedVerdicts) -> bool:
    """Whether the choice rests on verdicts that have been undone, or its fit has seen what are now test frames."""
    if not job.choice.is_waiting and not set(job.choice.batches) <= verdicts.batches.keys():
        return True
    has_seen = fitted_on(job, verdicts) if verdicts.test else None
    return has_seen is not None and any(has_seen(mark.digest, mark.time_s) for mark in verdicts.test.values())


def _is_stored(run: Run, job: Job) -> bool:
    with opened(run, job, list(job.choice.fits)) as sources:
        return all(source.is_stored for source in sources)


def _frames_s(run: Run, job: Job, source: str, frames: int) -> float:
    """The models pass over as many frames as were carried last time."""
    index, fit = run.decisions_index(), job.choice.fits.get(source)
    processed = 1 - index.counts.carried_frames / max(index.counts.total.frames, 1) if index else 1
    return processed * frames * ((fit and fit.frame_s) or SOURCES[source].frame_s)


def _extracting_s(run: Run, job: Job) -> float:
    selection = run.selection(job)
    left = {source: sum(map(len, run.unfinished(job, selection, source))) for source in job.candidate_sources}
    return sum(_frames_s(run, job, source, frames) for source, frames in left.items())


def _refitting_s(run: Run, job: Job) -> float:
    """Each source that learns is fitted anew, and must then see every frame."""
    frames, fits = count_frames(run.selection(job)), job.choice.fits
    return sum(
        ((source in fits and fits[source].fit_s) or _USUAL_FIT_S) + _frames_s(run, job, source, frames)
        for source in learning_sources(job)
    )
