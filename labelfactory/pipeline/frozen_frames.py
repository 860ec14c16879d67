"""A run's frozen frames, and scoring on them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import overlapping
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.card import read_card
from labelfactory.detector.seen import SeenFrames
from labelfactory.formats.image import LabeledImage
from labelfactory.labeling.known import fitted_on, taught_places
from labelfactory.pipeline.deciding import fit_decider
from labelfactory.pipeline.worker import Extract, Worker
from labelfactory.quality.evaluation import Scoring
from labelfactory.quality.scoring import FrameRef, ScoredFrame, scene_in
from labelfactory.quality.template_frames import OriginFinder
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdicts, nearness_to

# A true box that lies so exactly where a template was cut from that video is the same part, lying still.
_STILL_IOU = 0.9

# It is asked about a decided frame and its true boxes.
FrameTest = Callable[[Source, Frame, Boxes], bool]


@dataclass(frozen=True)
class FrozenFrame:
    source: Source
    time_s: float | None
    # With the column `name`.
    boxes: Boxes
    # The classes that it was checked for.
    names: list[str]
    key: FrameKey
    ref: FrameRef

    def scored(self, size: tuple[int, int], found: Boxes) -> ScoredFrame:
        return ScoredFrame(
            size, found, LabeledImage(self.source.name, self.boxes), self.source.camera, self.ref, self.key
        )


@dataclass(frozen=True)
class FrozenSet:
    owner: Run
    footage: Footage
    frames: dict[FrameKey, FrozenFrame]

    def scoring(
        self,
        frames: Iterable[ScoredFrame],
        names: list[str],
        not_sampled: int = 0,
        template_frames: int = 0,
        learnt_frames: int = 0,
    ) -> Scoring:
        """Each frame scores only the classes that it was checked for."""
        checked = dict[Hashable, list[str]]({key: own.names for key, own in self.frames.items()})

        def narrowed(frame: ScoredFrame) -> ScoredFrame:
            class_ids = [at for at, name in enumerate(names) if name.casefold() in checked[frame.key]]
            return replace(frame, found=frame.found.take(np.isin(frame.found["class_id"], class_ids)))

        true_names, left_out = set[str]().union(*checked.values()), (not_sampled, template_frames, learnt_frames)
        return Scoring(list(map(narrowed, frames)), names, f"The test set of {self.owner}", true_names, *left_out)


def frozen_frames(owner: Run, decisions: Decisions, footage: Footage) -> FrozenSet:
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
                names, source = [job.class_names[n].casefold() for n in known], sources[key[0]]
                ref = FrameRef.of_source(source, key[1], time_s, footage, scene_in(decisions, source, key[1]))
                frames[key] = FrozenFrame(source, time_s, boxes, names, key, ref)
    if not frames:
        raise InputError(f"{owner} has no test set. Give --truth, or make one with `labelfactory review freeze`.")
    return FrozenSet(owner, footage, frames)


def on_test_set(run: Run, decisions: Decisions, truth: FrozenSet, progress: Progress | None) -> Scoring:
    """The machine's own labels. Test frames that the run did not sample are processed, given a `progress`."""
    verdicts, job = decisions.verdicts, decisions.job
    tests = nearness_to(taught_places(verdicts)), fitted_on(job, verdicts)
    waiting = {key: own for key, own in truth.frames.items() if not any(test(key[0], own.time_s) for test in tests)}
    decided = [
        (frame, waiting.pop((source.digest, frame.index)))
        for source, frame in decisions.machine_frames(lambda source, index: (source.digest, index) in waiting)
    ]
    if waiting and progress is None:
        raise InputError("Some of its frames are no longer sampled, so run `labelfactory eval`.")
    decided += _extract_now(run, decisions, waiting, truth.footage, progress or SILENT)
    is_learnt = learnt_by_detector_of(job, truth.footage, progress or SILENT)
    if not (decided := [(frame, test) for frame, test in decided if not is_learnt(test.source, frame, test.boxes)]):
        raise InputError(
            f"{run} has learnt from every test frame, or from one beside it, so none can score it. "
            + (
                "Its detector was trained on them."
                if job.detector
                else "If it learnt before they were frozen, run the same `expand` again."
            )
        )
    is_origin = template_frame_test(run, job, truth.footage)
    fair = [
        test.scored(frame.size, in_state(frame.boxes, State.ACCEPTED))
        for frame, test in decided
        if not is_origin(test.source, frame, test.boxes)
    ]
    if not fair:
        raise InputError(
            f"Every test frame that is left to score shows one of the templates of {run}, pixel for pixel. "
            "Cut the templates from other frames, or freeze more frames."
        )
    learnt = len(truth.frames) - len(decided)
    return truth.scoring(fair, job.class_names, learnt_frames=learnt, template_frames=len(decided) - len(fair))


def _extract_now(
    run: Run, decisions: Decisions, wanted: dict[FrameKey, FrozenFrame], footage: Footage, progress: Progress
) -> Iterator[tuple[Frame, FrozenFrame]]:
    if not wanted:
        return
    job, tests = decisions.job, [wanted[key] for key in sorted(wanted)]
    decider = fit_decider(run, job, decisions.verdicts, progress)
    with Worker(run.folder, job) as worker:
        by_source = [
            list(_extracted(worker.extractor(job, name), tests, footage, progress)) for name in job.candidate_sources
        ]
    for test, *frames in zip(tests, *by_source, strict=True):
        yield next(decider.decide(*(iter([frame]) for frame in frames))), test


def _extracted(extract: Extract, tests: Sequence[FrozenFrame], footage: Footage, progress: Progress) -> Iterator[Frame]:
    shard = Shard([(test.source, np.array(test.key[1:])) for test in tests])
    with progress.stage("Processing test frames", len(tests), "frames") as advance:
        for test, seen in zip(tests, extract(shard, footage), strict=True):
            if seen.problem:
                raise InputError(f"A test frame of {test.source.name} cannot be read: {seen.problem}")
            yield seen
            advance(1)


def learnt_by_detector_of(job: Job, footage: Footage, progress: Progress) -> FrameTest:
    """Return a test of whether the detector behind a run's boxes, if any, was trained on or beside a frame."""
    model = job.users_sources["model"] if "model" in job.candidate_sources else job.detector
    if model is None or job.is_check or model.path.suffix.lower() == ".onnx":
        return lambda *_: False
    card = None
    with suppress(InputError):
        card = read_card(model.path)
    if card is None or card.model_digest != model.digest:
        progress.say(f"The run's model is no longer at {model.path}, so frames that it was trained on may be scored.")
        return lambda *_: False
    seen, is_there = SeenFrames(model.path, card), cache(footage.is_there)

    def is_learnt(source: Source, frame: Frame, truth: Boxes) -> bool:
        if seen.has_frame(source.digest, frame.time_s) or seen.has_name(source.name):
            return True
        return (
            is_there(source) and seen.has_pictures and seen.has_copy(footage.picture(source, frame.index), truth.xyxy)
        )

    return is_learnt


def template_frame_test(run: Run, job: Job, footage: Footage) -> FrameTest:
    """Return a test of whether a frame shows one of the templates. Without the media, it goes by the job's origins."""
    templates, is_there = run.stored_templates(job), cache(footage.is_there)
    finder = cache(partial(OriginFinder, templates.pictures)) if templates else None

    def is_origin(source: Source, frame: Frame, truth: Boxes) -> bool:
        cut = [origin for origin in job.origins if origin.digest == source.digest]
        if frame.index in (origin.index for origin in cut):
            return True
        if finder is None or not is_there(source):
            return bool(overlapping(Boxes([origin.corners for origin in cut]).xyxy, truth.xyxy, _STILL_IOU).any())
        # A crop in _not lies on no true box, but it is there because something was proposed in its place.
        others = frame.boxes if job.look_alikes else in_state(frame.boxes, State.ACCEPTED)
        others = others.take(~overlapping(others.xyxy, truth.xyxy, SAME_BOX_IOU))
        places = Boxes.join([truth.only(), others.only()]).clipped(*frame.size)
        return bool(len(places)) and finder().is_origin(footage.picture(source, frame.index), places.xyxy)

    return is_origin
