"""The stage after deciding: the run's scenes, each frame's novelty, what was tested where, and what to label next.

It reads the decided frames three times, a file at a time, and keeps a bounded sample of them and a few numbers a frame.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, distances, save_arrays, spread
from labelfactory.detector.limits import Limits
from labelfactory.labeling.extraction.candidates import look_at
from labelfactory.labeling.known import MAX_KNOWN_FRAMES, labeled_frames
from labelfactory.media.looks import summary_of
from labelfactory.pipeline.scene_finding import Looks, SampledFrame, sample_of, scenes_in
from labelfactory.quality.familiarity import Familiarity
from labelfactory.quality.stretches import stretches_in
from labelfactory.review.next_frames import next_frames
from labelfactory.run.choice import Tested
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.frames import FrameFile
from labelfactory.run.job import Source
from labelfactory.run.scenes import Scene, Scenes, Stretch, Survey, spans_of
from labelfactory.run.verdicts.resolve import FrameKey

# By frame, and then by class id.
Results = Mapping[FrameKey, Mapping[int, Tested]]

# Labelled frames so near in time are left out together.
_MOMENT_S = 2
# Where no frame of a scene is labelled, it is unfamiliar if most of its frames are even near the limit.
_NEAR_LIMIT, _MIN_FRAMES = 0.85, 4
_FRAME = np.dtype([("source", "i4"), ("index", "i4"), ("time", "f8"), ("scene", "i2"), ("novelty", "f4")])


def survey(run: Run, later: Results, decisions: Decisions, file: Path) -> Survey:
    """`later` has the results on frames that were completed after the trial."""
    job, index = decisions.job, run.decisions_index()
    earlier = Decisions(run.decisions_folder, index, decisions.verdicts).scenes if index and index.survey else None
    labeled = {} if job.detector else {own.key: own.source for own in labeled_frames(job, decisions.verdicts)}
    sample, looks = sample_of(decisions, labeled)
    names_used = list(earlier.survey.names_used) if earlier else []
    scenes, numbers = scenes_in(sample, earlier, names_used)
    unsampled = _unsampled_looks(run, {key: own for key, own in labeled.items() if key not in looks}, earlier)
    homes = _nearest_scenes(looks | unsampled, sample, numbers)
    if job.detector:
        known = limits.known if (limits := Limits.load(run.plan_folder(job), job.detector.digest)) else None
    else:
        known = _familiarity(looks | unsampled, homes)
    frames = np.concatenate([_placed(decisions, own, sample, numbers, known) for own in decisions.files()])
    found = Survey(scenes=scenes, names_used=names_used)
    by_source = _by_source(decisions, frames)

    # Which scene a labelled frame is in is needed before it is known which frames are unfamiliar.
    found.spans = {
        digest: spans_of(frames["index"][rows], frames["scene"][rows], np.zeros(len(rows), bool))
        for digest, rows in by_source.items()
    }
    _add_labels_and_tests(Scenes(file.parent, job, found, {}), decisions, list(labeled), homes, later)
    is_unfamiliar = _judge(scenes, frames)
    for digest, rows in by_source.items():
        own, source = frames[rows], job.sources[frames["source"][rows[0]]]
        found.spans[digest] = spans_of(own["index"], own["scene"], is_unfamiliar[rows])
        if source.is_video and is_unfamiliar[rows].any():
            seen = stretches_in(zip(own["time"].tolist(), is_unfamiliar[rows].tolist(), strict=True))
            found.stretches += [Stretch(source=source.name, start_s=start, end_s=end) for start, end in seen]
    kept = frames[np.concatenate(list(by_source.values()))]
    arrays = {"index": kept["index"], "novelty": kept["novelty"].astype(np.float16)}
    arrays |= {f"look {digest} {at}": look for (digest, at), (_, look) in unsampled.items()}
    save_arrays(file, {"sources": [(digest, len(rows)) for digest, rows in by_source.items()]}, arrays)
    found.next_frames = next_frames(decisions.with_survey(found))
    return found


def _unsampled_looks(run: Run, frames: Mapping[FrameKey, Source], earlier: Scenes | None) -> Looks:
    """These are read from the media once, and are then handed from each survey to the next."""
    stored, looks, keys = earlier.stored[1] if earlier else {}, {}, sorted(frames)
    with run.footage() as footage:
        for digest, index in (keys[at] for at in spread(len(keys), MAX_KNOWN_FRAMES)):
            look = stored.get(f"look {digest} {index}")
            if (look := look_at(footage, frames[digest, index], index) if look is None else look) is not None:
                # Each is a moment of its own, since its video's times may be gone.
                looks[digest, index] = -_MOMENT_S * (1.0 + index), look
    return looks


def _nearest_scenes(labeled: Looks, sample: Sequence[SampledFrame], scenes: Array) -> dict[FrameKey, int]:
    summaries = np.array([own.summary for own in sample])
    return {key: scenes[distances(summary_of(look[None]), summaries).argmin()] for key, (_, look) in labeled.items()}


def _familiarity(labeled: Looks, scenes: Mapping[FrameKey, int]) -> Familiarity | None:
    """A frame that is the only labelled one of its scene is far from the rest, and must not widen the limits."""
    if not labeled:
        return None
    moments = {key: f"{key[0]} {time_s // _MOMENT_S}" for key, (time_s, _) in labeled.items()}
    company = Counter(scene for scene, _ in {(scenes[key], moment) for key, moment in moments.items()})
    return Familiarity.of(
        np.array([look for _, look in labeled.values()]),
        np.unique(list(moments.values()), return_inverse=True)[1],
        np.array([company[scenes[key]] > 1 for key in labeled]),
    )


def _placed(
    decisions: Decisions, file: FrameFile, sample: Sequence[SampledFrame], scenes: Array, known: Familiarity | None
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
    novelty = known.novelty(file.looks) if known else np.nan if decisions.job.detector else np.inf
    frames["novelty"] = np.where(file.has_look, novelty, np.nan)
    return frames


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
