"""The CPU time of a frame after the fit, and of every frame of a video, beside a plain OWL-ViT loop."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

from benchmarks.harness import parser_for, python, required, table
from benchmarks.speed import write_frames
from labelfactory.cli.options import CLASS_FAILED
from labelfactory.core.arrays import spread

SETS = ("blood-cells", "bottles-caps", "tools-bench")
_PLAIN_FRAMES, _VIDEO_LABELS = 8, 5


def seconds_of(*arguments: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if subprocess.run([sys.executable, *map(str, arguments)], capture_output=True).returncode not in (0, CLASS_FAILED):
        sys.exit(f"This failed: {' '.join(map(str, arguments))}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def plain_frame_s(shared: Path, folder: Path, work: Path) -> float:
    """The difference of two runs, which leaves out loading the model."""
    loop = [shared / "bin/plain-loop", folder / "media", "--out", work / "plain.json", "--classes"]
    loop += [path.name for path in (folder / "templates").iterdir()]
    one, more = (seconds_of(*loop, "--limit", count) for count in (1, 1 + _PLAIN_FRAMES))
    return (more - one) / _PLAIN_FRAMES


def new_frame_s(folder: Path, run: Path, work: Path) -> float:
    """Mirrored copies of the photos are added, first one and then the rest. The time includes deciding and export."""
    photos, times = sorted((folder / "media").iterdir()), []
    expand = ["-m", "labelfactory", "expand", folder / "media", "--labels", folder / "start.json", "--out", run]
    if not run.exists():
        seconds_of(*expand)
    (added := work / "added").mkdir()
    for batch in (photos[:1], photos[1:]):
        for photo in batch:
            Image.open(photo).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(added / f"new-{photo.name}", quality=95)
        times.append(seconds_of(*expand, added))
    return (times[1] - times[0]) / (len(photos) - 2)


def video_row(shared: Path, work: Path) -> list[str]:
    """The whole command, with its fit. The labelled frames are not scored."""
    folder, run = shared / "data/boxes/pets-people", work / "pets-people"
    truth = json.loads((folder / "truth.json").read_text())
    labelled = [truth["images"][at] for at in spread(len(truth["images"]), _VIDEO_LABELS)]
    write_frames(truth, labelled, work / "start.json")
    write_frames(truth, [image for image in truth["images"] if image not in labelled], work / "rest.json")
    start = ["--labels", work / "start.json", "--every-frame", "--out", run]
    seconds = seconds_of("-m", "labelfactory", "expand", folder / "media", *start)
    python("-m", "labelfactory", "export", run, "--format", "boxes", "--out", boxes := work / "boxes.json")
    f1 = json.loads(python(shared / "bin/score", "boxes", work / "rest.json", boxes))["f1"]
    own = seconds / len(json.loads(boxes.read_text())["images"])
    return row(f"pets-people, every frame, with the fit (F1 {f1})", own, plain_frame_s(shared, folder, work))


def row(name: str, own: float, plain: float) -> list[str]:
    return [name, f"{own:.3f}", f"{plain:.2f}", f"{plain / own:.1f}"]


def main() -> None:
    parser = parser_for(__doc__, "frame_rate")
    parser.add_argument("--fitted", type=Path, help="a commit's folder of `speed`, whose runs save fitting again")
    options, rows = parser.parse_args(), []
    shutil.rmtree(options.work, ignore_errors=True)
    os.environ.update(OMP_NUM_THREADS="1", LABELFACTORY_TOKENS_GB="0")
    for name in SETS:
        folder, work = required(options.shared / "data/boxes" / name), options.work / name
        work.mkdir(parents=True)
        if options.fitted and (fitted := options.fitted / f"{name}.labels/run").exists():
            shutil.copytree(fitted, work / "run")
        rows.append(row(name, new_frame_s(folder, work / "run", work), plain_frame_s(options.shared, folder, work)))
    rows.append(video_row(options.shared, options.work))
    table(["footage", "s a frame", "plain-loop, s a frame", "times as fast"], rows)


if __name__ == "__main__":
    main()
