"""The videos that a procedure is built from, and the steps in each."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.progress import Progress
from labelfactory.core.steps import BACKGROUND, Step, read_steps
from labelfactory.media.catalogue import by_recording, name_for, require_within
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.alignment import WAITING, align_recording
from labelfactory.procedure.document import MAX_STEPS, StepEntry, numbered_steps
from labelfactory.procedure.matching import Matcher
from labelfactory.procedure.observations import Observations, open_ticks
from labelfactory.procedure.takes import Take, ticks_within, tied
from labelfactory.segmentation.decoding import segments_of

_MAX_VIDEOS = 12


def open_videos(paths: Sequence[Path], progress: Progress) -> list[Ticks]:
    if not 0 < len(paths) <= _MAX_VIDEOS:
        raise InputError(f"A procedure is built from 1 to {_MAX_VIDEOS} videos, and {len(paths)} were given.")
    videos: dict[str, Ticks] = {}
    for ticks in map(open_ticks, paths):
        if (first := videos.setdefault(ticks.digest, ticks)) is not ticks:
            progress.say(f"{ticks.path} is the same video as {first.path}, so it counts once.")
        elif ticks.timeline.damage:
            progress.damaged(f"{ticks.path}: {ticks.timeline.damage}.")
    return list(videos.values())


def rows_of(videos: Sequence[Ticks], table: Path, progress: Progress) -> list[list[Step] | None]:
    """A table of one recording that names none of the videos is taken to be the first's."""
    recordings, first = by_recording(read_steps(table), table), videos[0].path
    names = [name_for(own.path, recordings) for own in videos]
    if not names[0]:
        if len(recordings) > 1 or any(names):
            raise InputError(f"{table} has no recordings called '{first.stem}'.")
        names[0] = only = next(iter(recordings))
        progress.say(
            f"{table} calls its only recording '{recordings[only][0].video}', which is taken to be {first.name}."
        )
    rows: list[list[Step] | None] = []
    for ticks, name in zip(videos, names, strict=True):
        if not name:
            progress.say(f"{table} has no rows for {ticks.path.name}, so its steps are found by matching {first.name}.")
            rows.append(None)
            continue
        if names.count(name) > 1:
            raise InputError(f"'{name}' in {table} fits several of the videos. Give each with its folder there.")
        steps = [step for step in recordings[name] if step.label.casefold() != BACKGROUND]
        if not steps or (not rows and len(steps) > MAX_STEPS):
            raise InputError(
                f"{table} has {len(steps)} steps in {ticks.path.name}. A procedure takes 1 to {MAX_STEPS}."
            )
        require_within(steps[-1], ticks.seconds, table, ticks.timeline.damage)
        rows.append(steps)
        known = {step.label for step in rows[0] or ()}
        for step in (step for step in steps if step.label not in known):
            raise InputError(
                f"{table}, row {step.row}: {first.name} has no step '{step.label}'. "
                f"{suggest(step.label, known)} If it is another step, give first a video that shows them all."
            )
    return rows


def take_of(path: Path, seen: Observations, rows: list[Step] | None, steps: list[Step], expert: Take) -> Take:
    """Tie a further video to the expert's `steps`: by its own `rows` in the table, or else by following it."""
    theirs = [ticks_within(step.start_s, step.end_s, len(expert.expert_ticks)) for step in steps]
    entries = [StepEntry(name=step.label, frames=[(step.start_s, step.end_s)]) for step in steps]
    matcher = Matcher(list(numbered_steps(entries)), [expert], [])
    if rows and matcher.is_same_scene(seen.features).any():
        # Of several steps with one name, a video's second is tied to the expert's second.
        turns = {row.label: cycle([at for at, step in enumerate(steps) if step.label == row.label]) for row in rows}
        count = len(seen.in_view)
        return tied(
            seen.features, [(ticks_within(r.start_s, r.end_s, count), theirs[next(turns[r.label])]) for r in rows]
        )
    aligned = align_recording(seen, matcher)
    # A step that is only guessed at would teach the procedure what another step looks like.
    found = [own for own in segments_of(np.where(aligned.is_evident, aligned.labels, WAITING)) if own[0] != WAITING]
    if not found:
        raise InputError(f"{path} does not show the first video's job from the same place. Leave it out.")
    return tied(seen.features, [(np.arange(start, end), theirs[at]) for at, start, end in found])
