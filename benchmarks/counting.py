"""Counts at three lines and the tracks' IDF1 on pets-people, beside ByteTrack. Run detector.py first, for its model.

ByteTrack is Roboflow's. It asks for another build of OpenCV, so: uv pip install --no-deps trackers pydeprecate
"""

import json
from collections import Counter, defaultdict
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

import labelfactory as lf
from benchmarks.harness import parser_for, required, table
from labelfactory.core.geometry import iou
from labelfactory.run.outcomes import State, in_state

XS, RATE = (200, 384, 600), 10


def read_truth(path) -> dict[int, lf.Boxes]:
    truth, by_image = json.loads(path.read_text()), defaultdict(list)
    for box in truth["annotations"]:
        by_image[box["image_id"]].append([*box["bbox"], box["track_id"]])
    rows = {image["frame_index"]: np.reshape(by_image[image["id"]], (-1, 5)) for image in truth["images"]}
    return {
        at: lf.Boxes(np.hstack([own[:, :2], own[:, :2] + own[:, 2:4]]), track=own[:, 4]) for at, own in rows.items()
    }


def idf1(found: dict[int, lf.Boxes], truth: dict[int, lf.Boxes]) -> float:
    """Each true track gets one found track, so that the most boxes match at an IoU of 0.5 (Ristani et al., 2016)."""
    shared, frames = Counter(), found.keys() & truth.keys()
    for at in frames:
        rows, columns = np.nonzero(iou(truth[at].xyxy, found[at].xyxy) >= 0.5)
        shared.update(zip(truth[at]["track"][rows].tolist(), found[at]["track"][columns].tolist(), strict=True))
    rows, columns = (np.unique(own, return_inverse=True)[1] for own in zip(*shared, strict=True))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    counts[rows, columns] = list(shared.values())
    return (
        2
        * counts[linear_sum_assignment(counts, maximize=True)].sum()
        / sum(len(found[at]) + len(truth[at]) for at in frames)
    )


def crossings(frames: dict[int, lf.Boxes]) -> list[int]:
    """Every change of side by a track's centre, with no allowance for trembling."""
    paths = defaultdict(list)
    for at in sorted(frames):
        for track, box in zip(frames[at]["track"].tolist(), frames[at].xyxy, strict=True):
            paths[track].append((box[0] + box[2]) / 2)
    return [sum((a < x) != (b < x) for path in paths.values() for a, b in pairwise(path)) for x in XS]


def by_bytetrack(frames: dict[int, lf.Boxes], threshold: float, fps: int) -> dict[int, lf.Boxes]:
    """It gets the weak boxes too, and the same two seconds of memory. Only accepted boxes are scored."""
    from trackers import ByteTrackTracker

    # Its memory is in frames of a video at 30 a second.
    tracker = ByteTrackTracker(60, fps, threshold, high_conf_det_threshold=threshold)
    found = {at: tracker.update(own.only("score", "class_id").to_supervision()) for at, own in frames.items()}
    kept = {
        at: own[(own.confidence >= threshold) & (own.tracker_id >= 0)] if len(own) else own for at, own in found.items()
    }
    return {at: lf.Boxes(own.xyxy, track=own.tracker_id if len(own) else []) for at, own in kept.items()}


def main() -> None:
    options = parser_for(__doc__, "detector/pets-people").parse_args()
    pets, model = required(options.shared / "data/boxes/pets-people"), required(options.work / "default")
    truth = read_truth(pets / "truth.json")
    rows = [["truth", "", "", *crossings(truth)]]
    for fps in (RATE, 2):
        run = lf.Run.open(lf.detect(model, pets / "media", options.work / f"counted-{fps}", lf.Sampling(fps=fps)).run)
        lf.learn(run)  # A run from before has the tracks of the tracker as it was then.
        frames = {frame.index: frame.boxes for _, frame in run.decisions().frames()}
        events = Counter(event.where for event in lf.count(run, [f"{x}={x},0,{x},576" for x in XS]).events)
        ours = {at: in_state(own, State.ACCEPTED) for at, own in frames.items()}
        rows.append(["labelfactory", fps, f"{idf1(ours, truth):.3f}", *(events[str(x)] for x in XS)])
        if find_spec("trackers"):
            theirs = by_bytetrack(frames, run.job().detector.threshold, fps)
            rows.append(["ByteTrack", fps, f"{idf1(theirs, truth):.3f}", *crossings(theirs)])
    table(["tracker", "frames a second", "IDF1", *(f"crossings of x = {x}" for x in XS)], rows)


if __name__ == "__main__":
    main()
