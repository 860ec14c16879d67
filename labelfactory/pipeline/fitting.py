"""The stage that fits the dense source and chooses each class's source of candidates, and when it is worth doing."""

import shutil
from functools import cache, partial
from itertools import islice, starmap

from labelfactory.core.arrays import is_intact
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted, duration
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.labeling.known import KnownFrame, add_decided_boxes, fitted_on, known_frames, locate_templates
from labelfactory.labeling.trial import evidence_of, needs_no_help, try_proposer, weighed
from labelfactory.models.store import revision
from labelfactory.pipeline.job import Request
from labelfactory.pipeline.stages import extract_candidates, store_candidates
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.grades import Grade, graded
from labelfactory.run.fit import Fit
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames, selection_of, thinned
from labelfactory.run.job import Choice, Job
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

_MAX_KNOWN_FRAMES = 120
# The proposer is tried on this many of the known frames. Both sources are tried on a few others, spread over the run.
_MAX_TRIED_FRAMES, _OTHER_FRAMES = 60, 16
# With fewer known parts than this, nothing can be both fitted and tested.
_MIN_PARTS = 3
# Fewer corrections than this are left to deciding, which learns from them in seconds.
_MIN_CORRECTIONS = 5
# Learning from verdicts leaves a longer refit to `expand`.
_MAX_REFIT_S = 15 * 60
_KEPT_CHOICES = 8


def prepare_sources(
    run: Run,
    job: Job,
    request: Request,
    selection: Selection,
    worker: Worker,
    engine: Engine,
    refit: bool,
    progress: Progress,
) -> Job:
    """Find the templates in the footage, and choose the sources."""
    job = without_undone(job, run.verdicts(job))
    if job.choice.is_waiting and not refit and not wants_refit(job, run.verdicts(job)):
        return job
    if job.recipe.fits_dense:
        job = locate_templates(job, request.templates, selection, worker.footage, progress)
    return choose_sources(run, job, selection, worker, engine, progress, refit)


def choose_sources(
    run: Run, job: Job, selection: Selection, worker: Worker, engine: Engine, progress: Progress, refit: bool = False
) -> Job:
    """Return the job with its choice of sources. The dense source is fitted again only if there is reason to."""
    if not job.recipe.fits_dense:
        return job.updated(choice=Choice())
    verdicts = run.verdicts(job)
    is_there = cache(worker.footage.is_there)  # Verdicts outlive their footage.
    known = list(islice((own for own in known_frames(job, verdicts) if is_there(own.source)), _MAX_KNOWN_FRAMES))
    if sum(len(frame.parts) for frame in known) < _MIN_PARTS:
        holds = job.choice.basis == basis_of(job) and set(job.choice.batches) <= verdicts.batches.keys()
        if holds and _is_stored(run, job) and not refit and not _has_seen_test_frames(job, verdicts):
            return job
        return job.updated(choice=Choice(batches=list(verdicts.batches)))
    if refit or job.choice.basis != basis_of(job) or not _is_stored(run, job) or wants_refit(job, verdicts):
        if any(not own.last.is_placed for own in verdicts) and (decisions := run.sound_decisions()):
            add_decided_boxes(known, decisions)
        is_drawn = any(frame.complete for frame in known) or any(own.last.is_placed for own in verdicts)
        earlier = [*job.earlier_choices, job.choice][-_KEPT_CHOICES:]
        job = _chosen(run, job, selection, known, not (refit or is_drawn), worker, engine, progress)
        choice = job.choice.model_copy(update={"basis": basis_of(job), "batches": list(verdicts.batches)})
        job = job.updated(format=Job.model_fields["format"].default, choice=choice, earlier_choices=earlier)
    if job.uses_dense and not is_intact(run.fit_templates_file(job)):
        engine.call(partial(worker.embed_templates_densely, job), worker.device, progress)
    return job


def basis_of(job: Job) -> str:
    """Changes when a fit is out of date whatever people have said. A few more crops do not do that."""
    found = {part.name for part in job.classes for origin in job.origins if origin.crop in part.crops}
    classes = [(class_id, name in found) for class_id, name in job.present_classes.items()]
    # A pilot may have shown few of the templates. Twice as many are worth a new fit.
    return fingerprint([job.plan_key, classes, len(job.origins).bit_length(), job.recipe.dense.model_dump()])


def without_undone(job: Job, verdicts: ResolvedVerdicts) -> Job:
    """If its sources were chosen on verdicts that have been undone, go back to the last choice that was not."""
    choices = [*job.earlier_choices, job.choice]
    sound = [at for at, own in enumerate(choices) if own.is_waiting or set(own.batches) <= verdicts.batches.keys()]
    if not sound or sound[-1] == len(job.earlier_choices) or choices[sound[-1]].basis not in ("", job.choice.basis):
        return job
    return job.updated(choice=choices[sound[-1]], earlier_choices=choices[: sound[-1]])


def wants_refit(job: Job, verdicts: ResolvedVerdicts) -> bool:
    """Whether the verdicts since the last fit teach something that deciding alone cannot learn."""
    later = [batch for name, batch in verdicts.batches.items() if name not in job.choice.batches]
    if not job.recipe.fits_dense or job.detector:
        return False
    if job.choice.fit and not set(job.choice.batches) <= verdicts.batches.keys():
        return True
    # Such a head would flatter itself on them, and pass what it has learnt there on to the dataset.
    if _has_seen_test_frames(job, verdicts):
        return True
    if not later:
        return False
    given = {id(verdict) for batch in later for verdict in batch.verdicts}
    new = [resolved for resolved in verdicts if id(resolved.last) in given and verdicts.teaches(resolved)]
    marks = {mark.state for batch in later for mark in batch.marks}
    if any(resolved.last.is_placed and resolved.class_id is not None for resolved in new):
        return True
    grades = set(graded(job.choice).values())
    needs_help = job.uses_dense or bool(grades - {Grade.GOOD})
    # Where the dense source works alone, a fit on corrections is mostly a fit on its own boxes, which does harm.
    can_gain = job.uses_proposer or Grade.FAILED in grades
    corrections = sum(resolved.first.machine_class_id != resolved.class_id for resolved in new)
    return needs_help and ("complete" in marks or (can_gain and corrections >= _MIN_CORRECTIONS))


def _has_seen_test_frames(job: Job, verdicts: ResolvedVerdicts) -> bool:
    return bool(verdicts.test) and any(
        starmap(fitted_on(job, verdicts), ((own.digest, own.time_s) for own in verdicts.test.values()))
    )


def refit_if_quick(run: Run, job: Job, progress: Progress) -> Job:
    """Fit the dense source on new verdicts and run it on all frames, unless that would keep a reviewer waiting."""
    verdicts = run.verdicts(job)
    if (restored := without_undone(job, verdicts)) is not job and _has_all_evidence(run, restored):
        job = restored
    if not wants_refit(job, verdicts):
        return job
    selection = run.selection(job)
    if (seconds := _cost_s(run, job, selection)) > _MAX_REFIT_S:
        progress.say(
            f"Fitting the dense source on the new verdicts and running it again would take about {duration(seconds)}. "
            "Run the same `expand` again when that suits you. Until then, the verdicts correct only boxes that were "
            "proposed."
        )
        return job
    try:
        with Worker(run.folder, job) as worker:
            refitted = choose_sources(run, job, selection, worker, LOCAL, progress)
            refitted = extract_candidates(run, refitted, selection, worker, LOCAL, None, progress)
    except InputError as error:
        progress.say(f"The dense source was not fitted on these verdicts: {error}")
        return job
    return refitted if refitted.sources == job.sources else job


def _cost_s(run: Run, job: Job, selection: Selection) -> float:
    """Before any fit, these are the times of an ordinary CPU."""
    index = run.decisions_index()
    frames = count_frames(selection) - (index.counts.carried_frames if index else 0)
    return (job.choice.fit_s or 120) + (job.choice.frame_s or 0.5) * max(0, frames)


def _has_all_evidence(run: Run, job: Job) -> bool:
    if not _is_stored(run, job) or (job.uses_dense and not is_intact(run.fit_templates_file(job))):
        return False
    return not any(run.unfinished(job, run.selection(job), fit=fit) for fit in job.fits_in_use)


def _is_stored(run: Run, job: Job) -> bool:
    return not job.choice.fit or is_intact(run.fit_file(job.choice.fit))


def _chosen(
    run: Run,
    job: Job,
    selection: Selection,
    known: list[KnownFrame],
    may_skip: bool,
    worker: Worker,
    engine: Engine,
    progress: Progress,
) -> Job:
    """Try the proposer, and then fit and try the dense source unless the proposer needs no help."""
    ours = set(job.sources)
    others = ((source, index) for source, own in thinned(selection, _OTHER_FRAMES) for index in own.tolist())
    tried = selection_of(
        [*((own.source, own.index) for own in known[:_MAX_TRIED_FRAMES] if own.source in ours), *others]
    )
    store_candidates(run, job.updated(carry=False), tried, "", worker, engine, None, progress)
    by_proposer = try_proposer(run, job, known, tried)
    if may_skip and needs_no_help(job, by_class := evidence_of(job, known, by_proposer)):
        return job.updated(choice=Choice(by_class=by_class))

    model = job.recipe.dense.model
    job = job.updated(revisions=job.revisions | {model: revision(model)})
    taught = [
        [own.source.content_key, own.index, own.parts, own.rejected, own.unsettled, own.guessed, own.complete]
        for own in known
    ]
    key = fingerprint([job.plan_key, taught, job.revisions[model], job.recipe.dense.effort])
    if not is_intact(run.fit_file(key)):
        shutil.rmtree(run.fit_file(key).parent, ignore_errors=True)  # Shards mean nothing without their head.
        parts, complete = sum(len(frame.parts) for frame in known), sum(frame.complete for frame in known)
        cost = f" With running it on the footage, that takes about {duration(_cost_s(run, job, selection))}."
        progress.say(
            f"Fitting the dense source on {counted(parts, 'known part')} in {counted(len(known), 'frame')} "
            f"({complete} complete).{cost * run.has_decisions}"
        )
        engine.call(partial(worker.fit_dense, job, key, known, by_proposer), worker.device, progress)
    choice = Fit.load(run.fit_file(key)).choice
    return job.updated(choice=choice.model_copy(update={"fit": key, "by_class": weighed(job, choice.by_class)}))
