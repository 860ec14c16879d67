"""`expand --every-frame` on smooth footage, beside a plain OWL-ViT loop. Run nothing else meanwhile."""

import json
import shutil
from pathlib import Path

from benchmarks.harness import parser_for, python, required, table, timed
from labelfactory.core.boxes import Boxes
from labelfactory.quality.matching import right_boxes
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, in_state

PLAIN_LOOP_FRAMES = 40


def accepted(run: Path) -> dict[int, Boxes]:
    return {frame.index: in_state(frame.boxes, State.ACCEPTED) for _, frame in Run.open(run).decisions().frames()}


def f1_against(run: Path, reference: Path) -> float:
    found, truth = accepted(run), accepted(reference)
    right = sum(right_boxes(found[index], boxes).sum() for index, boxes in truth.items())
    return 2 * right / sum(len(found[index]) + len(boxes) for index, boxes in truth.items())


def main() -> None:
    parser = parser_for(__doc__, "carrying")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    shared, work = options.shared, options.work
    pets, clips = shared / "data/boxes/pets-people", shared / "data/clips"
    required(pets)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    rows, recipe = [], work / "recipe.yaml"
    recipe.write_text(f"precision: {options.precision}\n")
    for name, media, templates in (
        ("pets-people", pets / "media", pets / "templates"),
        ("bottles", clips / "bottle-detection.mp4", clips / "bottle-templates"),
    ):
        job, run, boxes = (
            ["expand", media, "--templates", templates, "--recipe", recipe],
            work / name,
            work / f"{name}.json",
        )
        classes = [path.name for path in templates.iterdir()]
        loop = [shared / "bin/plain-loop", media, "--classes", *classes, "--limit", PLAIN_LOOP_FRAMES]
        plain = json.loads(python(*loop, "--out", work / "plain.json"))["seconds_a_frame"]
        seconds, _ = timed([*job, "--out", run, "--every-frame"], work / "log.txt")
        counts = Run.open(run).decisions().counts
        if name == "bottles":
            # It has 179/6 frames a second, so this is every tenth.
            timed([*job, "--out", work / "tenth", "--no-carry", "--fps", "179/60"], work / "log.txt")
            f1 = f1_against(run, work / "tenth")
        else:
            python("-m", "labelfactory", "export", run, "--format", "boxes", "--out", boxes)
            f1 = json.loads(python(shared / "bin/score", "boxes", pets / "truth.json", boxes))["f1"]
        frames = counts.total.frames
        ours, looks = seconds / frames, f"{frames - counts.carried_frames} of {frames:,}"
        rows.append([name, looks, f"{ours:.3f}", f"{plain:.2f}", f"{plain / ours:.1f}", f"{f1:.3f}"])
    table(["footage", "frames processed", "s a frame", "plain-loop, s a frame", "times as fast", "F1"], rows)


if __name__ == "__main__":
    main()
