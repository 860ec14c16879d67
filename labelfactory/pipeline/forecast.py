"""What a job will need, from a timed sample of it."""

import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from labelfactory.core.arrays import spread
from labelfactory.core.errors import UnreadableError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.engine.base import EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.export.dataset import write_dataset
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media
from labelfactory.pipeline.added_classes import with_added_classes
from labelfactory.pipeline.deciding import fit_decider
from labelfactory.pipeline.given_labels import import_labels
from labelfactory.pipeline.job import describe_job
from labelfactory.pipeline.naming import with_named_classes
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.update import with_sources
from labelfactory.pipeline.users_sources import with_users_sources
from labelfactory.pipeline.worker import Extract, Worker
from labelfactory.quality.audit import Audit
from labelfactory.run.decisions import write_decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, count_frames
from labelfactory.run.frames import Frame, Shortcut, save_frames
from labelfactory.run.job import Job
from labelfactory.run.shards import Shard, shards_of
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

_SHARDS, _SECONDS_A_SHARD = 5, 6


@dataclass(frozen=True)
class Forecast:
    frames: int
    frames_left: int
    frames_timed: int
    # Of the frames that are left, those that the models will process.
    keyframes: int
    # On one worker like the one that was timed.
    extracting_hours: float
    finishing_hours: float
    images: int
    evidence_bytes: int
    dataset_bytes: int
    free_bytes: int
    timed_on: str
    # The job will try a hand-over, which these figures do not count on.
    hands_over: bool = False


@dataclass(frozen=True)
class _Costs:
    """Of one frame, on average."""

    keyframes: float
    extracting_s: float
    evidence_bytes: float
    deciding_s: float
    images: float
    exporting_s: float
    dataset_bytes: float


def forecast(
    media: Media,
    templates: StrPath | None = None,
    out: StrPath | None = None,
    recipe: Recipe | StrPath | None = None,
    sampling: Sampling | None = None,
    progress: Progress = SILENT,
    *,
    labels: StrPath | None = None,
    classes: str | Iterable[str] = (),
    model: StrPath | None = None,
    predictions: StrPath | None = None,
    carry: bool = True,
    engine: EngineName = "local",
) -> Forecast:
    """Takes the arguments of `expand`. The run keeps what is planned and fitted, and its labels stay as they are."""
    if out is None:
        raise TypeError("forecast() needs `out`, the run folder.")
    out = Path(out)
    runner = engine_for(engine, out, progress)
    has_own_source = model is not None or predictions is not None
    request = read_request(
        media, templates, labels, out, recipe, sampling, carry, progress, classes=classes, has_own_source=has_own_source
    )
    with Run(out).writing() as run, runner:
        request = with_users_sources(run, request, model, predictions, progress)
        request = with_named_classes(run, with_added_classes(run, request), runner, progress)
        job = describe_job(run, request, runner, progress)
        selection = run.selection(job)
        if (request.labeled or request.picked) and not run.has_decisions:
            run.save_job(job)
            import_labels(run, job, request, progress)
        with Worker(out, job) as worker:
            job = with_sources(run, job, request, worker, runner, progress)
            left = max((run.unfinished(job, selection, name) for name in job.candidate_sources), key=len)
            timed = partial(_time, worker, job, _typical(left or shards_of(job, selection)))
            costs, frames_timed, timed_on = runner.call(timed, worker.device, progress)
    frames, frames_left = count_frames(selection), sum(map(len, left))
    images = min(frames * costs.images, job.recipe.dataset.max_images or frames)
    exported = images / costs.images if costs.images else 0
    return Forecast(
        frames=frames,
        frames_left=frames_left,
        frames_timed=frames_timed,
        keyframes=round(frames_left * costs.keyframes),
        extracting_hours=frames_left * costs.extracting_s / 3600,
        finishing_hours=(frames * costs.deciding_s + exported * costs.exporting_s) / 3600,
        images=round(images),
        evidence_bytes=round(frames_left * costs.evidence_bytes),
        dataset_bytes=round(exported * costs.dataset_bytes),
        free_bytes=shutil.disk_usage(out).free,
        timed_on=timed_on,
        hands_over=job.recipe.hands_over,
    )


def _typical(shards: Sequence[Shard]) -> list[tuple[Shard, int]]:
    """The shards that hold evenly spread frames, each with how many of those it holds."""
    ends = np.cumsum([len(shard) for shard in shards])
    numbers = np.searchsorted(ends, spread(ends[-1], _SHARDS), side="right")
    return [(shards[number], len(list(same))) for number, same in groupby(numbers)]


class _Timed(NamedTuple):
    """The start of a shard, from one source of candidates."""

    frames: list[Frame]
    seconds_a_frame: float


def _time(worker: Worker, job: Job, shards: Sequence[tuple[Shard, int]], progress: Progress) -> tuple[_Costs, int, str]:
    extractors = [
        worker.extractor(job, name, Shortcut.allowed_in(job) & ~Shortcut.HANDED_OVER) for name in job.candidate_sources
    ]
    timed = []
    with threadpool_limits(1, "blas"), progress.stage("Timing a sample", len(shards), "places") as advance:
        for extract in extractors:  # The first pass through a model is slow.
            list(extract(Shard([(source, indices[:1]) for source, indices in shards[0][0].parts[:1]]), worker.footage))
        for shard, weight in shards:
            timed.append(
                [_time_start(extract, shard, worker.footage, _SECONDS_A_SHARD * weight) for extract in extractors]
            )
            advance(1)
    costs = _finishing_costs(worker, job, [shard for shard, _ in shards], timed)
    mean = np.average([list(vars(own).values()) for own in costs], axis=0, weights=[weight for _, weight in shards])
    return _Costs(*mean.tolist()), sum(len(own[0].frames) for own in timed), worker.describe(job)


def _time_start(extract: Extract, shard: Shard, footage: Footage, enough_s: float) -> _Timed:
    # Some videos can be entered only at their start, which a whole job pays for once.
    with suppress(UnreadableError):
        footage.picture(*next(iter(shard)))
    started, frames, seconds = time.perf_counter(), [], 0.0
    for frame in extract(shard, footage):
        # Frames come in bursts, so stop before the first of a burst.
        if (now := time.perf_counter() - started) > seconds + 0.01 and seconds > enough_s:
            break
        frames.append(frame)
        seconds = now
    return _Timed(frames, seconds / len(frames))


def _finishing_costs(
    worker: Worker, job: Job, shards: Sequence[Shard], timed: Sequence[Sequence[_Timed]]
) -> list[_Costs]:
    """Store, decide and export each shard's frames for real, in a folder that is then thrown away."""
    verdicts, costs = ResolvedVerdicts({}, job), []
    samples = [
        [f for own in source for f in own.frames if len(f.boxes) and not f.shortcut & Shortcut.CARRIED]
        for source in zip(*timed, strict=True)
    ]
    decider = fit_decider(worker.run, job, verdicts, SILENT, samples)
    settings = job.recipe.dataset.model_copy(update={"max_images": None, "val_share": 0})
    for shard, by_source in zip(shards, timed, strict=True):
        count = min(len(own.frames) for own in by_source)
        evidence = [own.frames[:count] for own in by_source]
        with tempfile.TemporaryDirectory() as name:
            scratch, started = Path(name), time.perf_counter()
            pairs = zip(shard, decider.decide(*map(iter, evidence)), strict=False)
            decided = [(source, frame.with_boxes(frame.boxes, source.name)) for (source, _), frame in pairs]
            decisions = write_decisions(scratch / "decisions", job, decider.thresholds, decided, verdicts)
            deciding_s = time.perf_counter() - started
            counts = write_dataset(decisions, Audit(), worker.footage, "yolo", scratch / "dataset", settings)
            exporting_s = time.perf_counter() - started - deciding_s
            for number, frames in enumerate(evidence):
                save_frames(scratch / f"shard-{number}", frames)
            keyframes = sum(not frame.shortcut & Shortcut.CARRIED for frame in evidence[0])
            extracting_s = count * sum(own.seconds_a_frame for own in by_source)
            stored, images = _bytes_in(scratch, "shard-*", "decisions/*/*"), _bytes_in(scratch, "dataset/*/*/*")
            totals = (keyframes, extracting_s, stored, deciding_s, counts.train, exporting_s, images)
            costs.append(_Costs(*(total / count for total in totals)))
    return costs


def _bytes_in(folder: Path, *patterns: str) -> int:
    return sum(path.stat().st_size for pattern in patterns for path in folder.glob(pattern))
