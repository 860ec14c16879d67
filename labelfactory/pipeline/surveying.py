"""The stage after deciding: the run's scenes, each frame's novelty, what was tested where, and what to label next.

It reads the decided frames three times, a file at a time, and keeps a bounded sample of them and a few numbers a frame.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array, distances, save_arrays, spread
from labelfactory.detector.limits import Limits
from labelfactory.labeling.extraction.candidates import look_at
from labelfactory.labeling.known import MAX_KNOWN_FRAMES, KnownFrame, labeled_frames
from labelfactory.media.looks import summary_of
from labelfactory.pipeline.scene_finding import Looks, SampledFrame, Seen, place_of, sample_of, scenes_in
from labelfactory.quality.familiarity import Familiarity
from labelfactory.quality.part_sizes import PartSizes
from labelfactory.quality.stretches import stretches_in
from labelfactory.review.next_frames import next_frames
from labelfactory.run.choice import Tested
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.frames import FrameFile
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, states
from labelfactory.run.scenes import Scene, Scenes, Stretch, Survey, spans_of
from labelfactory.run.verdicts.resolve import FrameKey

# By frame, and then by class id.
Results = Mapping[FrameKey, Mapping[int, Tested]]

# Labelled frames so near in time are left out together.
_MOMENT_S = 2
# Where no frame of a scene is labelled, it is unfamiliar if most of its frames are even near the limit.
_NEAR_LIMIT, _MIN_FRAMES = 0.85, 4
_FRAME = np.dtype(
    [("source", "i4"), ("index", "i4"), ("time", "f8"), ("scene", "i2"), ("novelty", "f4"), ("scale", "f4")]
)


class _Known(NamedTuple):
    looks: Familiarity
    sizes: PartSizes


def survey(run: Run, later: Results, decisions: Decisions, file: Path) -> Survey:
    """`later` has the results on frames that were completed after the trial."""
    job, index = decisions.job, run.decisions_index()
    earlier = Decisions(run.decisions_folder, index, decisions.verdicts).scenes if index and index.survey else None
    labeled = {} if job.detector else {own.key: own for own in labeled_frames(job, decisions.verdicts)}
    sample, looks = sample_of(decisions, labeled)
    names_used = list(earlier.survey.names_used) if earlier else []
    scenes, numbers = scenes_in(sample, earlier, names_used)
    unsampled = _unsampled_looks(run, {key: own.source for key, own in labeled.items() if key not in looks}, earlier)
    homes = _nearest_scenes(looks | unsampled, sample, numbers)
    known = _trained_on(run, job) if job.detector else _labeled(job, labeled, looks | unsampled, homes)
    frames = np.concatenate([_placed(decisions, own, sample, numbers, known) for own in decisions.files()])
    if known:
        _add_sizes(job, frames, known.sizes)
    found, by_source = Survey(scenes=scenes, names_used=names_used), _by_source(decisions, frames)

    # Which scene a labelled frame is in is needed before it is known which frames are unfamiliar.
    found.spans = _spans(frames, by_source, np.zeros(len(frames), bool))
    _add_labels_and_tests(Scenes(file.parent, job, found, {}), decisions, list(labeled), homes, later)
    is_unfamiliar = _judge(scenes, frames)
    found.spans = _spans(frames, by_source, is_unfamiliar)
    for rows in by_source.values():
        if (source := job.sources[frames["source"][rows[0]]]).is_video and is_unfamiliar[rows].any():
            seen = stretches_in(zip(frames["time"][rows].tolist(), is_unfamiliar[rows].tolist(), strict=True))
            found.stretches += [Stretch(source=source.name, start_s=start, end_s=end) for start, end in seen]
    kept = np.concatenate(list(by_source.values()))
    arrays = {"index": frames["index"][kept], "novelty": frames["novelty"][kept].astype(np.float16)}
    arrays |= {f"look {digest} {at}": own.look for (digest, at), own in unsampled.items()}
    save_arrays(file, {"sources": [(digest, len(rows)) for digest, rows in by_source.items()]}, arrays)
    found.next_frames = next_frames(decisions.with_survey(found))
    return found


def _spans(frames: Array, by_source: Mapping[str, Array], is_unfamiliar: Array) -> dict[str, str]:
    indices, scenes = frames["index"], frames["scene"]
    return {digest: spans_of(indices[rows], scenes[rows], is_unfamiliar[rows]) for digest, rows in by_source.items()}


def _unsampled_looks(run: Run, frames: Mapping[FrameKey, Source], earlier: Scenes | None) -> Looks:
    """These are read from the media once, and are then handed from each survey to the next."""
    stored, looks, keys = earlier.stored[1] if earlier else {}, {}, sorted(frames)
    with run.footage() as footage:
        for digest, index in (keys[at] for at in spread(len(keys), MAX_KNOWN_FRAMES)):
            look = stored.get(f"look {digest} {index}")
            if (look := look_at(footage, frames[digest, index], index) if look is None else look) is not None:
                # Each is a moment of its own, since its video's times may be gone.
                looks[digest, index] = Seen(-_MOMENT_S * (1.0 + index), look)
    return looks


def _nearest_scenes(labeled: Looks, sample: Sequence[SampledFrame], scenes: Array) -> dict[FrameKey, int]:
    summaries = np.array([own.summary for own in sample])
    return {key: scenes[distances(summary_of(own.look[None]), summaries).argmin()] for key, own in labeled.items()}


def _labeled(
    job: Job, frames: Mapping[FrameKey, KnownFrame], seen: Looks, scenes: Mapping[FrameKey, int]
) -> _Known | None:
    """A frame that is the only labelled one of its scene is far from the rest, and must not widen the limits."""
    if not seen:
        return None
    moments = {key: f"{key[0]} {own.time_s // _MOMENT_S}" for key, own in seen.items()}
    company = Counter(scene for scene, _ in {(scenes[key], moment) for key, moment in moments.items()})
    looks = Familiarity.of(
        np.array([own.look for own in seen.values()]),
        np.unique(list(moments.values()), return_inverse=True)[1],
        np.array([company[scenes[key]] > 1 for key in seen]),
    )
    sized = [
        (frames[key].boxes, own.longer_side) for key, own in seen.items() if own.longer_side and frames[key].complete
    ]
    return _Known(looks, PartSizes.of(sized, len(job.classes)))


def _trained_on(run: Run, job: Job) -> _Known | None:
    if not (job.detector and (limits := Limits.load(run.plan_folder(job), job.detector.digest))):
        return None
    by_name = dict(zip(job.detector.classes, limits.sizes.by_class.tolist(), strict=True))
    by_class = np.array([by_name.get(name, np.nan) for name in job.class_names])
    return _Known(limits.known, PartSizes(by_class, limits.sizes.scales))


def _placed(
    decisions: Decisions, file: FrameFile, sample: Sequence[SampledFrame], scenes: Array, known: _Known | None
) -> Array:
    """Each frame has the scene of the nearest sampled frame from its camera. Novelty is NaN where it cannot be told."""
    sources, frames = [decisions.sources[name] for name, _ in file.keys], np.zeros(len(file.keys), _FRAME)
    gaps = distances(summary_of(file.looks), np.array([own.summary for own in sample]))
    cameras = np.unique([own.camera for own in (*sources, *(own.source for own in sample))], return_inverse=True)[1]
    frames["scene"] = scenes[
        np.where(cameras[: len(sources), None] == cameras[len(sources) :], gaps, np.inf).argmin(axis=1)
    ]
    frames["source"] = [decisions.source_numbers[name] for name, _ in file.keys]
    frames["index"], frames["time"] = [index for _, index in file.keys], file.times_s()
    frames["novelty"] = np.nan if decisions.job.detector else np.inf
    if known:
        shown, frame_of = states(file.boxes) != State.REJECTED, np.repeat(np.arange(len(frames)), file.counts)
        frames["scale"] = known.sizes.scales_of(file.boxes.take(shown), frame_of[shown], file.longer_sides())
        frames["novelty"] = known.looks.novelty(file.looks)
    frames["novelty"][~file.has_look] = np.nan
    return frames


def _add_sizes(job: Job, frames: Array, sizes: PartSizes) -> None:
    """The frames of one video or folder are judged together."""
    places = np.unique(list(map(place_of, job.sources)), return_inverse=True)[1][frames["source"]]
    order = np.argsort(places, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(places[order])) + 1):
        frames["novelty"][rows] = np.maximum(frames["novelty"][rows], sizes.novelty(frames["scale"][rows]))


def _by_source(decisions: Decisions, frames: Array) -> dict[str, Array]:
    """The rows of each source's frames, by its digest. Of several copies, the first counts."""
    found: dict[str, Array] = {}
    for rows in np.split(np.arange(len(frames)), np.flatnonzero(np.diff(frames["source"])) + 1):
        found.setdefault(decisions.job.sources[frames["source"][rows[0]]].digest, rows)
    return found


def _add_labels_and_tests(
    scenes: Scenes, decisions: Decisions, labeled: Sequence[FrameKey], homes: Mapping[FrameKey, int], later: Results
) -> None:
    """A tested frame that is not among the media speaks for the scene that it looks most like."""

    def add(totals: dict[int, Tested], class_id: int, tested: Tested) -> None:
        totals[class_id] = Tested.total([totals.get(class_id, Tested()), tested])

    for scene in filter(None, (scenes.scene_of(*key) for key in labeled)):
        scene.labeled_frames += 1
    for key, by_class in (*decisions.job.choice.results().items(), *later.items()):
        if own := scenes.scene_of(*key) or (scenes.all[homes[key]] if key in homes else None):
            for class_id, tested in by_class.items():
                add(own.tested, class_id, tested)
    for class_id, tested in (pair for by_class in later.values() for pair in by_class.items()):
        add(scenes.survey.later, class_id, tested)


def _judge(scenes: Sequence[Scene], frames: Array) -> Array:
    """Fill in each scene's counts, and return which frames are unfamiliar."""
    is_unfamiliar: Array = frames["novelty"] > 1
    for number, scene in enumerate(scenes):
        rows = frames["scene"] == number
        scene.frames, novelty = int(rows.sum()), frames["novelty"][rows & ~np.isnan(frames["novelty"])]
        if len(novelty):
            usual = float(np.quantile(novelty, 0.5, method="higher"))
            is_new = not scene.labeled_frames and len(novelty) >= _MIN_FRAMES
            scene.familiar, scene.novelty = (
                usual <= (_NEAR_LIMIT if is_new else 1),
                round(usual, 2) if np.isfinite(usual) else None,
            )
            is_unfamiliar |= rows & (is_new and not scene.familiar)
        scene.unfamiliar_frames = int(is_unfamiliar[rows].sum())
    return is_unfamiliar
