"""Fit on a bounded sample of the evidence, then stream through all of it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labelfactory.core.progress import Progress
from labelfactory.labeling.deciding.cosine import CosineDecider
from labelfactory.labeling.deciding.fused import FusedDecider
from labelfactory.run.decisions import Cuts
from labelfactory.run.evidence import Evidence
from labelfactory.run.footage import Selection, count_frames, thinned
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.plan import Plan

_SAMPLE_FRAMES = 2000
_SAMPLE_BOXES = 12_000


def decide(
    job: Job, plan: Plan, evidence: Evidence, selection: Selection, progress: Progress
) -> tuple[Cuts, Iterator[tuple[Source, Frame]]]:
    settings = job.recipe.deciding
    decider = (
        CosineDecider(plan, settings)
        if settings.method == "cosine"
        else FusedDecider(plan, _sample(evidence, selection), settings)
    )

    def decided() -> Iterator[tuple[Source, Frame]]:
        with progress.stage("Deciding", count_frames(selection), "frames") as advance:
            for source, indices in selection:
                for frame in decider.decide(evidence.read(source, indices)):
                    yield source, replace(frame, origin=source.name)
                    advance(1)

    return decider.cuts, decided()


def _sample(evidence: Evidence, selection: Selection) -> list[Frame]:
    """Frames with boxes, spread over the run. Content sets the order, so file names and copies change nothing."""
    distinct = {source.look_key: (source, indices) for source, indices in selection}
    frames = (
        frame
        for pair in thinned([distinct[key] for key in sorted(distinct)], _SAMPLE_FRAMES)
        for frame in evidence.read(*pair)
    )
    kept: list[Frame] = []
    step, boxes = 1, 0
    for number, frame in enumerate(frame for frame in frames if len(frame.boxes)):
        if number % step == 0:
            # A copy, since a slice would keep its whole shard in memory.
            kept.append(replace(frame, boxes=frame.boxes.take(np.arange(len(frame.boxes)))))
            boxes += len(frame.boxes)
        if boxes > _SAMPLE_BOXES and len(kept) > 1:
            kept, step = kept[::2], 2 * step
            boxes = sum(len(frame.boxes) for frame in kept)
    return kept
