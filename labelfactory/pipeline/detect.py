"""A trained detector on footage, into a run folder."""

from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.core.recipe_file import load_recipe
from labelfactory.detector.card import Card, read_card
from labelfactory.detector.detector import Detector
from labelfactory.detector.looking import DetectorLooker
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.engine.local import run_shards
from labelfactory.labeling.deciding.decider import decide
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MediaFile, find_media
from labelfactory.pipeline.job import require_frames
from labelfactory.pipeline.publishing import publish
from labelfactory.pipeline.summary import Summary, summarise
from labelfactory.report.videos import write_videos
from labelfactory.run.folder import Run
from labelfactory.run.intake import take_in
from labelfactory.run.job import Job, PartClass, TrainedDetector


def detect(
    model: Path,
    media: Sequence[Path],
    out: Path,
    sampling: Sampling | None = None,
    recipe: Recipe | None = None,
    runtime: RuntimeName = "auto",
    video: bool = False,
    progress: Progress = SILENT,
) -> Summary:
    """Of the recipe, only `cameras` and `dataset` apply. Calling it again does only what is missing."""
    card, files = read_card(model), find_media(media, skip=[Run(out).dataset])
    sampling = (sampling or Sampling()).checked()
    with Run(out).writing() as run, run.footage() as footage:
        job = _job(run, model, card, files, sampling, recipe or load_recipe(), progress)
        require_frames(job, selection := footage.select(job.sources, job.sampling))
        evidence = run.evidence(job)
        detector = Detector(model, runtime) if (shards := evidence.unfinished_shards(selection)) else None
        run.save_job(job)
        if detector:
            progress.say(f"Running {card.architecture} with {detector.runtime}.")
            with threadpool_limits(1, "blas"):
                run_shards(DetectorLooker(detector, footage).look, shards, evidence, progress)
        decisions = decide(run, job, selection, progress)
        publish(run, decisions, progress)
        if video:
            write_videos(decisions, footage, run.videos, progress)
        job.finished = True
        run.save_job(job)
        return summarise(run)


def _job(
    run: Run,
    model: Path,
    card: Card,
    files: Sequence[MediaFile],
    sampling: Sampling,
    recipe: Recipe,
    progress: Progress,
) -> Job:
    earlier = run.job() if run.has_job else None
    if earlier and not earlier.detector:
        raise InputError(
            f"{run.folder} is a run of `expand`, whose labels `detect` would replace. Choose another --out."
        )
    sources = take_in(files, recipe.cameras, run.folder, earlier.sources if earlier else [], progress)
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
