"""A trained detector on footage, into a run folder."""

from collections.abc import Sequence
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.core.recipe_file import load_recipe
from labelfactory.detector.card import Card, read_card
from labelfactory.detector.runtimes import RuntimeName, require_runtime
from labelfactory.engine.base import Engine, EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media, MediaFile, find_media
from labelfactory.pipeline.job import require_frames, sources_of
from labelfactory.pipeline.looking import look_at_rest
from labelfactory.pipeline.station import Station
from labelfactory.pipeline.summary import Summary, summarise
from labelfactory.pipeline.turn import Turn
from labelfactory.report.videos import write_videos
from labelfactory.run.folder import Run
from labelfactory.run.job import Job, PartClass, TrainedDetector
from labelfactory.run.shards import Share


def detect(
    model: Path,
    media: Media,
    out: Path,
    sampling: Sampling | None = None,
    recipe: Recipe | None = None,
    runtime: RuntimeName = "auto",
    video: bool = False,
    progress: Progress = SILENT,
    *,
    engine: EngineName = "local",
    share: Share | None = None,
) -> Summary:
    """Of the recipe, only `cameras` and `dataset` apply. `engine` and `share` are as in `expand`.

    Calling it again does only what is missing.
    """
    run, workers = Run(out), engine_for(engine, out, progress)
    require_runtime(runtime)
    card, files = read_card(model), find_media(media, skip=[run.dataset])
    sampling = (sampling or Sampling()).checked()
    with Turn(run, bool(share), progress) as turn, workers:
        job = _job(run, model, card, files, sampling, recipe or load_recipe(), workers, progress)
        require_frames(job, selection := run.selection(job))
        turn.begin(job)
        turn.let_other_tasks_in()
        with Station(out, job, runtime) as station:
            look_at_rest(run, job, selection, station, workers, share, progress)
        if not share:
            decisions = turn.finish(job, workers)
            if video:
                with run.footage() as footage:
                    write_videos(decisions, footage, run.videos, progress)
        return summarise(run, job)


def _job(
    run: Run,
    model: Path,
    card: Card,
    files: Sequence[MediaFile],
    sampling: Sampling,
    recipe: Recipe,
    engine: Engine,
    progress: Progress,
) -> Job:
    earlier = run.job() if run.has_job else None
    if earlier and not earlier.detector:
        raise InputError(
            f"{run.folder} is a run of `expand`, whose labels `detect` would replace. Choose another --out."
        )
    sources = sources_of(files, recipe, run, earlier, engine, progress)
    # Earlier classes keep their ids, which verdicts refer to.
    names = dict.fromkeys([*(earlier.class_names if earlier else []), *card.classes])
    return Job(
        run_id=earlier.run_id if earlier else fingerprint([card.model_digest, [source.digest for source in sources]]),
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
            cut=card.cut,
        ),
    )
