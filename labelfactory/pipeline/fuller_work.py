"""A later command on a finished run keeps what that run has: its files, their rates, and its place beside a pilot."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf

import numpy as np

from labelfactory.core.errors import InputError, MissingSourceError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MediaFile
from labelfactory.run.folder import Run
from labelfactory.run.footage import count_frames
from labelfactory.run.job import Job, Source
from labelfactory.run.lock import RunLock


def job_to_keep(run: Run, sampling: Sampling, shrink: bool) -> Job | None:
    """The finished full job that a new full one adds to."""
    index = None if shrink or sampling.is_pilot else run.decisions_index()
    return index.job if index and not index.job.sampling.is_pilot else None


def files_to_keep(run: Run, kept: Job | None, files: Sequence[MediaFile]) -> list[MediaFile]:
    """Those of the job's files that are still there and are not given again. Each keeps its name, if that is free."""
    places, names, found = {file.path for file in files}, {file.name for file in files}, []
    with run.footage() as footage:
        for source in (own for own in kept.sources if own.readable and own.location not in places) if kept else ():
            with suppress(MissingSourceError):
                if (path := footage.locate(source)) not in places:
                    name = f"{source.digest[:8]}/{source.name}" if source.name in names else source.name
                    found.append(MediaFile(name, path))
    return found


def without_repeats(sources: Sequence[Source], files: Sequence[MediaFile]) -> list[Source]:
    """Leave out each kept source whose content is among the `files` that were given, under whatever name."""
    names = {file.name for file in files}
    given = {source.digest for source in sources if source.name in names}
    return sorted((own for own in sources if own.name in names or own.digest not in given), key=lambda own: own.name)


def with_earlier_rates(job: Job, kept: Job | None) -> Job:
    """A video that was sampled faster before stays so."""
    if kept is None:
        return job
    videos = {own.digest for own in job.sources if own.is_video} & {own.digest for own in kept.sources}
    rates = {digest: kept.rates.get(digest, kept.sampling.fps) for digest in sorted(videos)}
    return job.updated(rates={key: rate for key, rate in rates.items() if (rate or inf) > (job.sampling.fps or inf)})


def require_all_kept(run: Run, job: Job, kept: Job | None, files: Sequence[MediaFile], progress: Progress) -> None:
    """Refuse a job that has fewer frames of some source all the same. A file may have been renamed or replaced."""
    if kept is None:
        return
    now = {key: len(indices) for source, indices in run.selection(job) for key in (source.digest, source.name)}
    lost = {
        source.name: count
        for source, indices in run.selection(kept)
        if (count := len(indices) - now.get(source.digest, now.get(source.name, 0))) > 0
    }
    if lost:
        raise InputError(
            f"{run.folder} would lose {counted(sum(lost.values()), 'frame')} of {counted(len(lost), 'file')}, such as "
            f"{next(iter(lost))}, which is gone or has changed. Name its new place too, or add --shrink to drop it."
        )
    if others := len(job.sources) - len(files):
        progress.say(
            f"The run keeps {counted(others, 'earlier file')} that this command leaves out. --shrink drops those."
        )
    if job.rates:
        progress.say(f"The run keeps its higher rate for {counted(len(job.rates), 'video')}. --shrink lowers that.")


def turn_to_pilot(lock: RunLock, job: Job, progress: Progress) -> bool:
    """A pilot that would replace fuller work gets a run of its own, which the lock then holds. Return if it has."""
    if not _would_replace_fuller_work(run := lock.run, job):
        return False
    lock.extend_to(run.side_pilot())
    progress.say(f"{run.folder} holds fuller work, which stays. This pilot goes to {lock.run.folder}.")
    return True


def _would_replace_fuller_work(run: Run, job: Job) -> bool:
    """Whether the job is a pilot that leaves out frames of a finished full job, or is smaller than the last pilot."""
    if not job.sampling.is_pilot or run.is_side_pilot or (index := run.decisions_index()) is None:
        return False
    selection = run.selection(job)
    if index.job.sampling.is_pilot:
        return count_frames(selection) < index.counts.total.frames
    sampled = {source.digest: indices for source, indices in selection}
    return not all(
        np.isin(indices, sampled.get(source.digest, [])).all() for source, indices in run.selection(index.job)
    )
