"""Which whole frames to label next, and why.

Frames are dealt out among the scenes, with the most going where labels are unfamiliar or poor and where few frames are
labelled. Within a scene, the next frame is one with much to correct, and unlike those that are labelled or chosen.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array, distances, spread
from labelfactory.core.wording import counted
from labelfactory.media.looks import busyness_of, summary_of
from labelfactory.review.ranking import ranks_in, uncertainty
from labelfactory.run.choice import Tested
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import FrameFile
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.scenes import NextFrame, Scene

USUAL_SIZE = 6
_POOL, _POOL_TIMES, _MAX_LABELED = 2000, 4, 500
# How much a scene needs labels: by its F1 under 1, in these steps and within these bounds. Unfamiliar is the most.
_F1_STEP, _LEAST_NEED, _UNTESTED_NEED, _MOST_NEED = 0.15, 0.5, 2.0, 4.0
# A frame teaches no more of a class beyond so many parts, and a class is rare under so many labelled parts.
_PARTS_THAT_COUNT, _RARE_UNDER = 3, 15
_ODD_BONUS = 2
# A frame keeps two thirds of its worth at this share of the usual distance in its scene from one that is taken.
_REACH = 0.6
# Within about so many seconds a video shows the same parts, however they have moved. A frame there loses up to half.
_SAME_PARTS_S = 3


@dataclass(frozen=True)
class _Candidate:
    frame: NextFrame
    # Its scene, and whether it is among that scene's unfamiliar footage.
    group: tuple[str, bool]
    vector: Array
    # How uncertain its boxes are, how rare their classes, and how much there is to see.
    merits: Array
    is_unfamiliar: bool
    doubtful: int
    class_ids: set[int]


def next_frames(decisions: Decisions, size: int = USUAL_SIZE) -> list[NextFrame]:
    """The best comes first. A longer list begins with the frames that the run's summary names."""
    if decisions.job.is_check:
        return _most_suspected(decisions, size)
    if len(chosen := decisions.listed_frames()) >= size:
        return chosen[:size]
    examples, scenes = _labeled_parts(decisions), {scene.name: scene for scene in decisions.scenes.all}
    pool, labeled = _pool(decisions, examples, max(_POOL, _POOL_TIMES * size), chosen)
    if not pool:
        return chosen
    vectors, merits = np.array([own.vector for own in pool]), np.array([own.merits for own in pool])
    groups = {
        group: np.flatnonzero([own.group == group for own in pool]) for group in dict.fromkeys(o.group for o in pool)
    }
    worth, reach = np.zeros(len(pool)), np.zeros(len(pool))
    for rows in groups.values():
        worth[rows], some = _worth(merits[rows]), vectors[rows[spread(len(rows), 200)]]
        reach[rows] = max(_REACH * float(np.median(distances(some, some))), 1e-3)
    worth *= np.where([own.is_unfamiliar for own in pool], _ODD_BONUS, 1)
    gaps = distances(vectors, np.array(labeled)).min(axis=1) if labeled else np.full(len(pool), np.inf)
    videos, times = np.array([own.frame.digest for own in pool]), np.array([own.frame.time_s or 0 for own in pool])
    rows_of = {(own.frame.source, own.frame.index): row for row, own in enumerate(pool)}
    dealt, waiting = Counter[tuple[str, bool]](), [rows_of[own.source, own.index] for own in chosen]
    is_detected = decisions.job.detector is not None
    while len(chosen) < size and (worth > 0).any():
        if waiting:
            row = waiting.pop()
        else:
            left = {group: rows for group, rows in groups.items() if (worth[rows] > 0).any()}
            rows = left[max(left, key=lambda group: _need(scenes[group[0]], group[1], dealt[group], is_detected))]
            row = rows[(worth[rows] * (1.001 - np.exp(-((gaps[rows] / reach[rows]) ** 2)))).argmax()]
            reason = _reason(pool[row], scenes[pool[row].frame.scene], examples, decisions)
            chosen.append(pool[row].frame.model_copy(update={"reason": reason}))
        worth[row], gaps = 0, np.minimum(gaps, np.linalg.norm(vectors - vectors[row], axis=1))
        worth *= 1 - 0.5 * np.exp(-np.where(videos == videos[row], np.abs(times - times[row]), np.inf) / _SAME_PARTS_S)
        dealt[pool[row].group] += 1
    return chosen


def _most_suspected(decisions: Decisions, size: int) -> list[NextFrame]:
    """In a run of `check` every frame has its labels, so only their likely errors are worth anyone's time."""
    suspects, listed = decisions.verdicts.suspects, []
    for source, frame in decisions.machine_frames(lambda source, index: (source.digest, index) in suspects):
        if decisions.is_open(source, frame.index, frame.time_s):
            place = {"source": source.name, "digest": source.digest, "index": frame.index, "time_s": frame.time_s}
            scene, own = decisions.scenes.name_of(source.digest, frame.index), suspects[source.digest, frame.index]
            listed.append(NextFrame.model_validate(place | {"scene": scene, "reason": counted(len(own), "suspect")}))
    return sorted(listed, key=lambda own: -suspects[own.digest, own.index]["suspicion"].sum())[:size]


def _worth(merits: Array) -> Array:
    """Each merit counts by how it compares with the other frames'."""
    return np.asarray((0.1 + merits / (merits.mean(axis=0) + 1e-9)).mean(axis=1) ** 0.5)


def _need(scene: Scene, is_unfamiliar: bool, dealt: int, is_detected: bool) -> float:
    if is_unfamiliar:
        return float(_MOST_NEED * scene.unfamiliar_frames**0.5 / (1 + dealt))
    if is_detected:  # It was trained on many frames like these.
        return float(_LEAST_NEED * scene.frames**0.5 / (USUAL_SIZE + dealt))
    tested = Tested.total(scene.tested.values())
    need = np.clip((1 - tested.score) / _F1_STEP, _LEAST_NEED, _MOST_NEED) if tested.parts else _UNTESTED_NEED
    return float(need * (scene.frames - scene.unfamiliar_frames) ** 0.5 / (1 + scene.labeled_frames + dealt))


def _labeled_parts(decisions: Decisions) -> Array:
    """By class id. The crops that were cut from labels are among the verdicts, so the greater count is taken."""
    job, verdicts = decisions.job, decisions.verdicts
    taught = [own.class_id for own in verdicts if own.class_id is not None and verdicts.teaches(own)]
    crops = [len(part.crops) * (part.guess_is_sure is None) for part in job.classes]
    return np.asarray(np.maximum(np.bincount(taught, minlength=len(job.classes)), crops))


def _pool(
    decisions: Decisions, examples: Array, size: int, kept: Sequence[NextFrame]
) -> tuple[list[_Candidate], list[Array]]:
    """The best open frames of each group in each stretch of the run, and the vectors of frames that are complete."""
    pool: list[_Candidate] = []
    labeled: list[Array] = []
    scenes, wanted = decisions.scenes, {(own.source, own.index) for own in kept}
    for file in decisions.files():
        (merits, parts, doubtful), vectors = _merits(decisions, file, examples), _vectors(file)
        times, room = file.times_s(), Counter[tuple[str, bool]]()
        for at in np.argsort(-_worth(merits), kind="stable").tolist():
            source, index = decisions.sources[file.keys[at][0]], file.keys[at][1]
            time_s = times[at] if source.is_video else None
            if (source.digest, index) in decisions.verdicts.complete and len(labeled) < _MAX_LABELED:
                labeled.append(vectors[at].copy())
            if not decisions.is_open(source, index, time_s) or not (scene := scenes.scene_of(source.digest, index)):
                continue
            is_unfamiliar = scenes.is_unfamiliar(source.digest, index)
            group = scene.name, is_unfamiliar and scene.has_unfamiliar_footage
            if room[group] * len(decisions.index.files) < size or file.keys[at] in wanted:
                room[group] += 1
                place = {"source": source.name, "digest": source.digest, "index": index, "time_s": time_s}
                frame = NextFrame.model_validate(place | {"scene": scene.name, "reason": ""})
                shown = int(doubtful[at]), set(np.flatnonzero(parts[at]).tolist())
                pool.append(_Candidate(frame, group, vectors[at].copy(), merits[at].copy(), is_unfamiliar, *shown))
    return pool, labeled


def _merits(decisions: Decisions, file: FrameFile, examples: Array) -> tuple[Array, Array, Array]:
    """Each frame's merits, how many parts of each class it seems to show, and its number of doubtful boxes."""
    boxes, count = ranks_in(decisions, file, 0, uncertainty), len(file.keys)
    shown = boxes.take((states(boxes) != State.REJECTED) | (boxes["reason"] == Reason.CLASS_FAILED))
    parts = np.zeros((count, len(examples)))
    np.add.at(parts, (shown["at"], shown["class_id"]), 1)
    doubt = np.bincount(boxes["at"], np.minimum(boxes["rank"], 1), count)
    rarity = np.minimum(parts, _PARTS_THAT_COUNT) @ (1 / (examples + _PARTS_THAT_COUNT))
    # Where the machine finds nothing, only the picture says which frames have parts on them.
    merits = np.column_stack([doubt, rarity, busyness_of(file.looks) ** 2])
    return merits, parts, np.bincount(boxes["at"][states(boxes) == State.DOUBTFUL], minlength=count)


def _vectors(file: FrameFile) -> Array:
    """The thumbnail also serves frames that were stored without a look."""
    return np.hstack(
        [summary_of(file.looks), file.thumbnails[:, ::2, ::2].reshape(len(file.keys), -1) / np.float32(48)]
    )


def _reason(own: _Candidate, scene: Scene, examples: Array, decisions: Decisions) -> str:
    job, reasons = decisions.job, []
    if own.is_unfamiliar and job.detector:
        reasons.append("unlike what the detector was trained on")
    elif own.is_unfamiliar:
        has_labels = any(other.novelty is not None for other in decisions.scenes.all)
        reasons.append("unlike any labelled frame" if has_labels else "no frame is labelled yet")
    elif decisions.scenes.is_surveyed and not scene.labeled_frames and not job.detector:
        reasons.append("its scene has no labelled frame")
    rarest = min(own.class_ids, key=examples.__getitem__, default=None)
    if rarest is not None and examples[rarest] < min(_RARE_UNDER, examples.max() / 2):
        reasons.append(f"may show {job.class_names[rarest]}, which has {counted(int(examples[rarest]), 'example')}")
    if own.doubtful:
        reasons.append(counted(own.doubtful, "doubtful box"))
    return "; ".join(reasons) or "differs from the frames that are labelled or chosen"
