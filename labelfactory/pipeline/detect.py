"""A trained detector on footage, into a run folder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe, recipe_of
from labelfactory.detector.card import DetectorCard, read_card
from labelfactory.detector.limits import Limits
from labelfactory.detector.runtimes import RuntimeName, require_runtime
from labelfactory.engine.base import Engine, EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media, MediaFile, find_media
from labelfactory.pipeline.fuller_work import (
    files_to_keep,
    job_to_keep,
    require_all_kept,
    turn_to_pilot,
    with_earlier_rates,
)
from labelfactory.pipeline.job import require_frames, sources_of, start_job
from labelfactory.pipeline.summary import RunSummary, summarise
from labelfactory.pipeline.update import update
from labelfactory.report.videos import write_videos
from labelfactory.run.folder import Run
from labelfactory.run.job import Job, PartClass, TrainedDetector
from labelfactory.run.lock import RunLock
from labelfactory.run.shards import Share


def detect(
    model: StrPath,
    media: Media,
    out: StrPath,
    sampling: Sampling | None = None,
    recipe: Recipe | StrPath | None = None,
    runtime: RuntimeName = "auto",
    video: bool = False,
    progress: Progress = SILENT,
    *,
    shrink: bool = False,
    engine: EngineName = "local",
    share: Share | None = None,
) -> RunSummary:
    """Run a trained detector on the media, into the run folder `out`. Calling it again does only what is missing.

    Of the recipe, only `cameras`, `dataset` and `device` apply. The other keywords are as in `expand`.
    """
    model, run = Path(model), Run(out)
    runner = engine_for(engine, run.folder, progress)
    require_runtime(runtime)
    card, files = read_card(model), find_media(media, skip=[run.dataset])
    describe = partial(
        _describe, model, card, files, (sampling or Sampling()).checked(), recipe_of(recipe), shrink, runner, progress
    )
    with RunLock(run, bool(share), progress) as lock, runner:
        if turn_to_pilot(lock, job := describe(run), progress):
            job = describe(lock.run)
        run = start_job(lock, job, [], progress)
        # The run keeps a copy, since it is decided again after review, when the model may be gone.
        if limits := Limits.load(model, card.model_digest):
            limits.save(run.plan_folder(job), card.model_digest)
        job = update(run, job, share=share, lock=lock, runtime=runtime, engine=runner, progress=progress)
        if share:
            return summarise(run, job)
        if video:
            with run.footage() as footage:
                write_videos(run.decisions(), [], footage, run.videos, progress)
        return summarise(run)


def _describe(
    model: Path,
    card: DetectorCard,
    files: Sequence[MediaFile],
    sampling: Sampling,
    recipe: Recipe,
    shrink: bool,
    engine: Engine,
    progress: Progress,
    run: Run,
) -> Job:
    earlier = run.earlier_job()
    if earlier and earlier.command != "detect":
        raise InputError(
            f"{run.folder} is a run of `{earlier.command}`, whose labels `detect` would replace. Choose another --out."
        )
    kept = job_to_keep(run, sampling, shrink)
    sources = sources_of(files, files_to_keep(run, kept, files), recipe, run, earlier, engine, progress)
    # Earlier classes keep their ids, which verdicts refer to.
    given = [PartClass(name=name, crops=[]) for name in card.classes]
    run_id, known = (earlier.run_id, earlier.classes) if earlier else run.log.restore_ids(given)
    names = dict.fromkeys(part.name for part in (*known, *given))
    job = Job(
        run_id=run_id or fingerprint([card.model_digest, [source.digest for source in sources]]),
        classes=[PartClass(name=name, crops=[]) for name in names],
        look_alikes=[],
        sources=sources,
        sampling=sampling,
        recipe=recipe,
        revisions={},
        detector=TrainedDetector(
            path=model.absolute(),
            digest=card.model_digest,
            architecture=card.architecture,
            classes=card.classes,
            threshold=card.threshold,
        ),
    )
    require_frames(job := with_earlier_rates(job, kept), run.selection(job))
    require_all_kept(run, job, kept, files, progress)
    return job
