"""Learning just enough for a large run's next queue: only its most uncertain stretches are decided again."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from threadpoolctl import threadpool_limits

from labelfactory.core.progress import Progress
from labelfactory.labeling.decider import decider_from, fit_decider
from labelfactory.review.ranking import ranks_in, uncertainty
from labelfactory.run.decisions import Decisions, write_next_round
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame

_DECIDED_BOXES = 25_000
# A stretch is worth what its few most uncertain boxes are, since a queue takes no more from one place.
_BOXES_THAT_COUNT = 10


def decide_next_round(run: Run, whole: Decisions, progress: Progress) -> Decisions:
    job, (names, first_track) = whole.job, _most_uncertain(whole)
    if samples := whole.kept_samples():
        decider = decider_from(run, job, samples, whole.verdicts, progress)
    else:
        decider = fit_decider(run, job, run.selection(job), whole.verdicts, progress)
    evidence = run.all_evidence(job)

    def decided(keys: Sequence[tuple[str, int]]) -> Iterator[Frame]:
        for name, own in groupby(keys, key=lambda key: key[0]):
            indices = np.array([index for _, index in own])
            for frame in decider.decide(*(store.read(whole.sources[name], indices) for store in evidence)):
                tracks = frame.boxes["track"]
                yield frame.with_boxes(
                    frame.boxes.with_columns(track=np.where(tracks < 0, -1, tracks + first_track)), name
                )

    with threadpool_limits(1):
        stretches = {name: list(decided(file.keys)) for name, file in zip(names, whole.files(names), strict=True)}
    return write_next_round(run.decisions_folder, whole, stretches)


def _most_uncertain(whole: Decisions) -> tuple[list[str], int]:
    """The files to decide again, in their order, and a track number that no box has."""
    worth, boxes, last_track = [], [], -1
    for file in whole.files():
        worth.append(np.sort(ranks_in(whole, file, 0, uncertainty)["rank"])[-_BOXES_THAT_COUNT:].sum())
        boxes.append(len(file.boxes))
        last_track = max(last_track, int(file.boxes["track"].max(initial=-1)))
    order = np.argsort(-np.array(worth), kind="stable")
    count = 1 + int(np.searchsorted(np.cumsum(np.array(boxes)[order]), _DECIDED_BOXES))
    return [whole.index.files[at] for at in sorted(order[:count])], last_track + 1
