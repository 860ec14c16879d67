"""The main job: templates and footage in, a dataset and a report out."""

from collections.abc import Iterable

from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.engine.base import EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media
from labelfactory.pipeline.added_classes import with_added_classes
from labelfactory.pipeline.fuller_work import turn_to_pilot
from labelfactory.pipeline.given_labels import import_labels
from labelfactory.pipeline.job import describe_job, start_job
from labelfactory.pipeline.naming import with_named_classes
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.summary import RunSummary, summarise
from labelfactory.pipeline.update import update
from labelfactory.pipeline.users_sources import with_users_sources
from labelfactory.run.folder import Run
from labelfactory.run.lock import RunLock
from labelfactory.run.shards import Share


def expand(
    media: Media,
    templates: StrPath | None = None,
    out: StrPath | None = None,
    recipe: Recipe | StrPath | None = None,
    sampling: Sampling | None = None,
    progress: Progress = SILENT,
    verdicts: StrPath | Iterable[StrPath] = (),
    *,
    labels: StrPath | None = None,
    classes: str | Iterable[str] = (),
    model: StrPath | None = None,
    predictions: StrPath | None = None,
    refit: bool = False,
    shrink: bool = False,
    carry: bool = True,
    engine: EngineName = "local",
    share: Share | None = None,
) -> RunSummary:
    """Label the media and write `out/dataset` and `out/report.html`. Calling it again does only what is missing.

    It needs `templates`, `labels` for some of the frames, the names of `classes`, or the user's own `model` or
    `predictions`, in any mix. `refit` fits the dense source again.
    A finished run keeps the frames that it has, unless `shrink` drops those that this call leaves out.
    The run learns from its own verdicts, and from those of the runs in `verdicts`. With a `share`, it only extracts
    candidates from that part of the frames, while other calls do theirs.
    """
    if out is None:
        raise TypeError("expand() needs `out`, the run folder.")
    run, lenders = Run(out), [Run.open(folder) for folder in paths_of(verdicts)]
    runner = engine_for(engine, run.folder, progress)
    has_own_source = model is not None or predictions is not None
    request = read_request(
        media, templates, labels, out, recipe, sampling, carry, progress, shrink, classes, has_own_source=has_own_source
    )
    with RunLock(run, bool(share), progress) as lock, runner:
        request = with_users_sources(run, request, model, predictions, progress)
        request = with_named_classes(run, with_added_classes(run, request), runner, progress)
        job = describe_job(run, request, runner, progress)
        if turn_to_pilot(lock, job, progress):
            job = describe_job(lock.run, request, runner, progress)
        run = start_job(lock, job, lenders, progress)
        import_labels(run, job, request, progress)
        job = update(run, job, request, refit=refit, share=share, lock=lock, engine=runner, progress=progress)
        return summarise(run, job if share else None)
