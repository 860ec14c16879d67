"""Errors in the count on a family of simulated belts, beside ByteTrack with supervision's LineZone.

ByteTrack is Roboflow's. It asks for another build of OpenCV, so: uv pip install --no-deps trackers pydeprecate
"""

import time
from collections import defaultdict
from importlib.util import find_spec

import numpy as np
from simulated_belts import CLASSES, KINDS, PARTS, SimulatedBelt, crossings, errors, simulated_belt

from benchmarks.harness import parser_for, table
from labelfactory.core.boxes import Boxes

# The tracker's constants were chosen on seeds below this.
FIRST_SEED = 1000


def by_labelfactory(belt: SimulatedBelt, frames: list[Boxes]) -> dict[str, np.ndarray]:
    return {"labelfactory": crossings(belt, frames)}


def by_bytetrack(belt: SimulatedBelt, frames: list[Boxes]) -> dict[str, np.ndarray]:
    """With two seconds of memory. LineZone goes by a box's four corners unless it is told to go by the centre."""
    import supervision as sv
    from trackers import ByteTrackTracker

    # It counts only boxes that lie wholly between its ends. Drawn downwards, it has `in` to the right.
    ends = sv.Point(belt.line_x, -belt.height), sv.Point(belt.line_x, 2 * belt.height)
    lines = {"corners": sv.LineZone(*ends), "centre": sv.LineZone(*ends, triggering_anchors=[sv.Position.CENTER])}
    tracker = ByteTrackTracker(60, belt.fps)
    for boxes in frames:
        found = tracker.update(boxes.only("class_id").with_columns(score=np.full(len(boxes), 0.9)).to_supervision())
        found = found[found.tracker_id >= 0] if len(found) else found
        for line in lines.values():
            line.trigger(found)
    return {
        f"ByteTrack, {name}": np.array(
            [
                [own.get(at, 0) for at in range(len(CLASSES))]
                for own in (line.in_count_per_class, line.out_count_per_class)
            ]
        )
        for name, line in lines.items()
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--belts", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    wrong, seconds, frame_count = defaultdict(lambda: np.zeros(len(KINDS) + 1, int)), defaultdict(float), 0
    for seed in range(options.first_seed, options.first_seed + options.belts):
        belt = simulated_belt(seed)
        frame_count += len(belt.frames)
        for boxes, frames in (("exact", belt.frames), ("faulty", belt.faulty_frames(seed))):
            for count in (by_labelfactory, by_bytetrack)[: 2 if find_spec("trackers") else 1]:
                started = time.process_time()
                for name, counts in count(belt, frames).items():
                    figures = (*counts[:: 1 if belt.goes_right else -1], belt.parts, belt.returns)
                    wrong[boxes, name][KINDS.index(belt.kind)] += errors(*figures)
                    wrong[boxes, name][-1] += errors(*(own.sum() for own in figures))
                    seconds[boxes, name] += time.process_time() - started
    print(f"{options.belts * PARTS:,} parts in {frame_count:,} frames.\n")
    rows = [
        [*key, *own[:-1], own[:-1].sum(), f"{own[:-1].sum() / options.belts / PARTS:.2%}", own[-1]]
        for key, own in wrong.items()
    ]
    rows = [[*row, f"{1000 * seconds[key] / frame_count:.1f}"] for row, key in zip(rows, wrong, strict=True)]
    table(["boxes", "counter", *KINDS, "errors", "of the parts", "errors with no regard to class", "ms a frame"], rows)


if __name__ == "__main__":
    main()
