"""A run's frozen frames, and scoring on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import overlapping
from labelfactory.core.progress import SILENT, Progress
from labelfactory.formats.image import LabeledImage
from labelfactory.labeling.known import fitted_on, taught_places
from labelfactory.pipeline.deciding import fit_decider
from labelfactory.pipeline.worker import Extract, Worker
from labelfactory.quality.evaluation import Evaluation, ScoredFrame, score_frames
from labelfactory.quality.template_frames import OriginFinder
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import FrameKey, ResolvedVerdicts, nearness_to

# A true box that lies so exactly where a template was cut from that video is the same part, lying still.
_STILL_IOU = 0.9


@dataclass(frozen=True)
class FrozenFrame:
    source: Source
    time_s: float | None
    # With the column `name`.
    boxes: Boxes
    # The classes that it was checked for.
    names: list[str]


def frozen_frames(owner: Run, decisions: Decisions) -> dict[FrameKey, FrozenFrame]:
    """Each frame as it stood when it was last frozen."""
    job, batches = decisions.job, decisions.verdicts.batches
    sources = decisions.verdicts.sources | {source.digest: source for source in job.sources}
    frames = {}
    for count, batch in enumerate(batches.values(), 1):
        marks = (mark for mark in batch.marks if mark.state == "test" and mark.frame_key in decisions.verdicts.test)
        if frozen := {mark.frame_key: mark.time_s for mark in marks}:
            then = ResolvedVerdicts(dict(islice(batches.items(), count)), job)
            for key, time_s in frozen.items():
                parts = [(r.corners, r.class_id) for r in then.by_frame.get(key, []) if r.class_id is not None]
                boxes = Boxes([corners for corners, _ in parts], name=[job.class_names[n] for _, n in parts])
                known = then.complete[key][1].classes if key in then.complete else batch.classes
                frames[key] = FrozenFrame(
                    sources[key[0]], time_s, boxes, [job.class_names[n].casefold() for n in known]
                )
    if not frames:
        raise InputError(
            f"{owner.folder} has no test set. Give --truth, or make one with `labelfactory review freeze`."
        )
    return frames


def score_on_test_set(
    run: Run, decisions: Decisions, owner: Run, truth: dict[FrameKey, FrozenFrame], progress: Progress | None
) -> Evaluation:
    """Score the machine's own labels. Test frames that the run did not sample are processed, given a `progress`."""
    verdicts = decisions.verdicts
    tests = nearness_to(taught_places(verdicts)), fitted_on(decisions.job, verdicts)
    waiting = {key: frame for key, frame in truth.items() if not any(test(key[0], frame.time_s) for test in tests)}
    if not waiting:
        raise InputError(
            f"{run.folder} has learnt from every test frame, or from one beside it, so none can score it. "
            "If it learnt before they were frozen, run the same `expand` again."
        )
    count = len(waiting)
    decided = [
        (source, frame, waiting.pop((source.digest, frame.index)))
        for source, frame in decisions.machine_frames(lambda source, index: (source.digest, index) in waiting)
    ]
    if waiting and progress is None:
        raise InputError("Some of its frames are no longer sampled, so run `labelfactory eval`.")
    decided += _extract_now(run, owner, decisions, waiting, progress or SILENT)
    with owner.footage() as footage:
        is_origin = template_frame_test(run, decisions.job, footage)
        fair = [
            (source, frame, test) for source, frame, test in decided if not is_origin(test.source, frame, test.boxes)
        ]
    if not fair:
        raise InputError(
            f"Every test frame that is left to score shows one of the templates of {run.folder}, pixel for pixel. "
            "Cut the templates from other frames, or freeze more frames."
        )
    scores = scored_on_test_frames(fair, decisions.job.class_names, owner, len(truth) - count)
    return replace(scores, template_frames=len(decided) - len(fair))


def scored_on_test_frames(
    decided: Iterable[tuple[Source, Frame, FrozenFrame]], names: list[str], owner: Run, learnt: int
) -> Evaluation:
    rows = []
    for source, frame, test in decided:
        checked_for = [class_id for class_id, name in enumerate(names) if name.casefold() in test.names]
        found = in_state(frame.boxes.take(np.isin(frame.boxes["class_id"], checked_for)), State.ACCEPTED)
        rows.append(ScoredFrame(frame.size, found, LabeledImage(source.name, test.boxes), source.camera))
    return replace(score_frames(rows, names, f"The test set of {owner.folder}"), learnt_frames=learnt)


def _extract_now(
    run: Run, owner: Run, decisions: Decisions, wanted: dict[FrameKey, FrozenFrame], progress: Progress
) -> Iterator[tuple[Source, Frame, FrozenFrame]]:
    if not wanted:
        return
    job = decisions.job
    decider = fit_decider(run, job, decisions.verdicts, progress)
    with Worker(run.folder, job) as worker:
        by_source = [
            list(extracted_test_frames(worker.extractor(job, name), owner, wanted, progress))
            for name in job.candidate_sources
        ]
    for own in zip(*by_source, strict=True):
        test = own[0][1]
        yield test.source, next(decider.decide(*(iter([frame]) for frame, _ in own))), test


def extracted_test_frames(
    extract: Extract, owner: Run, wanted: dict[FrameKey, FrozenFrame], progress: Progress
) -> Iterator[tuple[Frame, FrozenFrame]]:
    keys = sorted(wanted)
    shard = Shard([(wanted[key].source, np.array(key[1:])) for key in keys])
    with owner.footage() as footage, progress.stage("Processing test frames", len(keys), "frames") as advance:
        for key, seen in zip(keys, extract(shard, footage), strict=True):
            if seen.problem:
                raise InputError(f"A test frame of {wanted[key].source.name} cannot be read: {seen.problem}")
            yield seen, wanted[key]
            advance(1)


def template_frame_test(run: Run, job: Job, footage: Footage) -> Callable[[Source, Frame, Boxes], bool]:
    """Return a test of a decided frame with its true boxes. Without the media, it goes by the job's origins."""
    templates, is_there = run.stored_templates(job), cache(footage.is_there)
    finder = OriginFinder(templates.pictures) if templates else None

    def is_origin(source: Source, frame: Frame, truth: Boxes) -> bool:
        cut = [origin for origin in job.origins if origin.digest == source.digest]
        if frame.index in (origin.index for origin in cut):
            return True
        if finder is None or not is_there(source):
            return bool(overlapping(Boxes([origin.corners for origin in cut]).xyxy, truth.xyxy, _STILL_IOU).any())
        # A crop in _not lies on no true box, but it is there because something was proposed in its place.
        places = Boxes.join([truth.only(), frame.boxes.only()]).clipped(*frame.size)
        return finder.is_origin(footage.picture(source, frame.index), places.xyxy)

    return is_origin
