"""Checking the labels on some of a run's frames, with fits that did not see them."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
from threadpoolctl import threadpool_limits

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError, InputError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import inside
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.labeling.checking.ranking import Example, Ranker
from labelfactory.labeling.checking.witness import Case, Sighting
from labelfactory.labeling.known import MAX_KNOWN_FRAMES, KnownFrame, covering
from labelfactory.labeling.sources.base import Resources
from labelfactory.labeling.trial import FOLDS, TrialFrames
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.store import revision
from labelfactory.quality.matching import right_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.fit import FIT_NAME, Fit
from labelfactory.run.folder import Run
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.verdicts.resolve import FrameKey
from labelfactory.run.verdicts.suspects import Problem, Suspects

# What the ranking is learnt on, and so held in memory.
_SAMPLE_FRAMES, _SAMPLE_LABELS = 200, 4000
# The suspects are this share of the labels, which is several times as many as are usually wrong.
_LISTED_SHARE, _MIN_LISTED = 0.15, 10
_HELD_APART = 10


class TooFewFramesError(InputError):
    def __init__(self, frames: int) -> None:
        super().__init__(
            f"A frame is checked by a fit on others, so it takes {FOLDS} frames with boxes. The labels have {frames}."
        )


@dataclass(frozen=True)
class Checked:
    suspects: Suspects
    frames: int
    labels: int
    # Of the fits' boxes against the labels, at their best threshold.
    f1: float


def labelled_frames(decisions: Decisions, wanted: Container[FrameKey] | None = None) -> list[KnownFrame]:
    """Each with its accepted boxes as all of its parts."""
    frames = []
    for source, frame in decisions.frames(
        lambda source, index: (
            source.name in decisions.distinct_sources and (wanted is None or (source.digest, index) in wanted)
        )
    ):
        boxes, unsettled = in_state(frame.boxes, State.ACCEPTED), in_state(frame.boxes, State.DOUBTFUL)
        parts = list(zip(map(tuple, boxes.xyxy.tolist()), boxes["class_id"].tolist(), strict=True))
        frames.append(
            KnownFrame(source, frame.index, parts, unsettled=list(map(tuple, unsettled.xyxy.tolist())), complete=True)
        )
    return frames


def check_frames(run: Run, decisions: Decisions, frames: Sequence[KnownFrame], progress: Progress) -> Checked:
    """The run's own fit serves, if it has one with folds. Otherwise one is made on a sample of the frames."""
    with closing(Resources(run, decisions.job.recipe)) as resources:
        fit = _own_fit(run, decisions) or _new_fit(run, decisions, frames, resources, progress)
        taught = {(digest, index) for digest, index, *_ in fit.taught}
        others = labelled_frames(decisions, (taught & decisions.verdicts.complete.keys()) - {own.key for own in frames})

        from labelfactory.labeling.sources.dense.held_out import FoldHeads  # It imports torch.

        heads = FoldHeads(fit, resources.models.backbone)

        def sighting_of(frame: KnownFrame) -> Sighting:
            return heads.sighting(resources.footage.picture(frame.source, frame.index), *frame.key)

        # NumPy's idle threads would compete with the model's for the same cores.
        with threadpool_limits(1, "blas"):
            return checked_by(sighting_of, frames, others, taught, len(decisions.job.classes), progress)


def checked_by(
    sighting_of: Callable[[KnownFrame], Sighting],
    frames: Sequence[KnownFrame],
    others: Sequence[KnownFrame],
    taught: Container[FrameKey],
    classes: int,
    progress: Progress,
) -> Checked:
    """The ranking is learnt on a sample, in which the `others` may be, and then all of the `frames` stream past it."""
    sample, wanted = _sample_of([*frames, *others], taught), {frame.key for frame in frames}
    rest = [frame for frame in frames if frame.key not in sample]
    labels = sum(len(frame.parts) for frame in frames)
    best = _Best(max(_MIN_LISTED, round(_LISTED_SHARE * labels)))
    with progress.stage("Checking the labels", len(sample) + len(rest), "frames") as advance:

        def sighted(own: Iterable[KnownFrame]) -> Iterator[tuple[KnownFrame, Sighting]]:
            for frame in own:
                with suppress(UnreadableError):
                    yield frame, sighting_of(frame)
                advance(1)

        lots, pool, examples = np.random.default_rng(0), Boxes.join([own.boxes for own in sample.values()]), {}
        for frame, sighting in sighted(sample.values()):
            examples[frame.key] = Example.of(frame.boxes, sighting, pool, lots)
        ranker = Ranker(list(examples.values()), classes)
        cases = chain(
            ((sample[key], own.case) for key, own in examples.items() if key in wanted),
            ((frame, Case.of(frame.boxes, sighting)) for frame, sighting in sighted(rest)),
        )
        for frame, case in cases:
            suspects = ranker.suspects(case)
            is_open = (suspects["problem"] == Problem.MISSING) & frame.is_unsettled(suspects)
            is_hidden = (suspects["problem"] == Problem.MISSING) & _outside_region(suspects, frame.source, case.size)
            best.add(frame.key, suspects.take(~is_open & ~is_hidden))
    return Checked(best.by_frame(), len(frames), labels, _best_f1([own.case for own in examples.values()]))


class _Best:
    """The likeliest errors so far."""

    def __init__(self, wanted: int) -> None:
        self._wanted, self._keys, self._held = wanted, list[FrameKey](), list[Boxes]()

    def add(self, key: FrameKey, suspects: Boxes) -> None:
        self._held.append(suspects.with_columns(frame=np.full(len(suspects), len(self._keys))))
        self._keys.append(key)
        # Small arrays that are kept for each frame stop the heap from reusing the model's large ones.
        if len(self._held) > _HELD_APART:
            self._held = [self._joined()]

    def by_frame(self) -> Suspects:
        if not self._held:
            return {}
        boxes = self._joined()
        frames, counts = np.unique(boxes.columns.pop("frame"), return_counts=True)
        return dict(zip((self._keys[at] for at in frames), boxes.split(counts.tolist()), strict=False))

    def _joined(self) -> Boxes:
        boxes = Boxes.join(self._held)
        return boxes.take(np.sort(np.argsort(-boxes["suspicion"], kind="stable")[: self._wanted]))


def _outside_region(boxes: Boxes, source: Source, size: tuple[int, int]) -> Array:
    return ~inside(boxes.centres, np.array([region_in_pixels(source.roi, size)]))


def _own_fit(run: Run, decisions: Decisions) -> Fit | None:
    job = decisions.job
    if (fitted := job.choice.fits.get("dense")) is None or fitted.models != _models_of(job):
        return None
    with suppress(DamagedFileError):
        fit = Fit.load(run.evidence_folder(job, "dense") / FIT_NAME)
        # One frame alone is cut into halves, so that every fold has seen it.
        return fit if len({(digest, index) for digest, index, *_ in fit.taught}) == len(fit.taught) >= FOLDS else None
    return None


def _new_fit(
    run: Run, decisions: Decisions, frames: Sequence[KnownFrame], resources: Resources, progress: Progress
) -> Fit:
    job, with_parts = decisions.job, sum(bool(frame.parts) for frame in frames)
    if with_parts < FOLDS:
        raise TooFewFramesError(with_parts)
    # In a random order, so that however few of them the fit can afford, they come from all over the footage.
    shuffled = sorted(frames, key=lambda own: (not own.parts, fingerprint(own.key)))
    known = covering(shuffled, MAX_KNOWN_FRAMES)
    key = fingerprint(
        [[own.source.content_key, own.index, own.parts] for own in known] + [_models_of(job), job.recipe.dense.effort]
    )
    if not Fit.is_stored(path := run.fit_folder("check", key) / FIT_NAME):
        from labelfactory.labeling.sources.dense.trying import fit_and_try  # It imports torch.

        progress.say(f"Fitting on {counted(len(known), 'frame')}, in {FOLDS} folds.")
        backbone, effort = resources.models.backbone, job.recipe.dense.effort
        with threadpool_limits(1, "blas"):
            fit_and_try(TrialFrames(known, []), resources.footage, backbone, False, effort, progress).save(path)
    return Fit.load(path)


def _models_of(job: Job) -> dict[str, str]:
    return {job.recipe.dense.model: revision(job.recipe.dense.model)}


def _sample_of(frames: Sequence[KnownFrame], taught: Container[FrameKey]) -> dict[FrameKey, KnownFrame]:
    """The frames of the fit come first, since they show every class. It is in the order in which they can be read."""
    ordered = sorted(frames, key=lambda own: (own.key not in taught, fingerprint(own.key)))[:_SAMPLE_FRAMES]
    count = max(2 * FOLDS, int(np.searchsorted(np.cumsum([len(own.parts) for own in ordered]), _SAMPLE_LABELS)) + 1)
    return {
        own.key: own
        for own in sorted(covering(ordered, count) if count < len(ordered) else ordered, key=lambda own: own.key)
    }


def _best_f1(cases: Sequence[Case]) -> float:
    scores = np.concatenate([own.found["score"] for own in cases])
    right = np.concatenate([right_boxes(own.found, own.labels) for own in cases])[np.argsort(-scores)].cumsum()
    f1 = 2 * right / (np.arange(1, len(right) + 1) + sum(len(own.labels) for own in cases))
    return round(float(f1.max(initial=0)), 3)
