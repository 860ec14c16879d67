"""Commands on crowded frames: trays of small parts, each drawn by a simulated reviewer. No model runs."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import cpu_seconds, parser_for, table
from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media
from labelfactory.review.recording import record
from labelfactory.run.decisions import Thresholds, write_decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import take_in
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job, PartClass
from labelfactory.run.outcomes import Reason
from labelfactory.run.verdicts.log import FrameMark, Place, Verdict

PITCH, SIDE = 20, 15


def build(work: Path, count: int, frames: int) -> Run:
    """On each frame the machine's boxes are a pixel off the drawn ones, and the frame is marked complete."""
    across = int(np.ceil(count**0.5))
    corners = PITCH * np.column_stack(np.divmod(np.arange(count), across))
    drawn, size = np.hstack([corners, corners + SIDE]), (PITCH * across,) * 2
    shutil.rmtree(work, ignore_errors=True)
    (work / "media").mkdir(parents=True)
    for number in range(frames):
        Image.new("L", size, number).save(work / "media" / f"{number}.png")
    ones, recipe = np.ones(count), load_recipe()
    boxes = Boxes(drawn + 1, score=ones, part_probability=ones, class_probability=ones).with_columns(
        class_id=np.zeros(count, int), reason=np.full(count, Reason.LIKE_TEMPLATES), track=np.full(count, -1)
    )
    with Run(work / "run").writing() as run:
        job = Job(
            run_id="crowded",
            classes=[PartClass(name="part", crops=["part"])],
            look_alikes=[],
            sources=take_in(find_media([work / "media"]), {}, run.folder, [], SILENT),
            sampling=Sampling(),
            recipe=recipe,
            revisions=dict.fromkeys(recipe.models, ""),
            finished=True,
        )
        run.save_job(job)
        thumbnail = np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
        decided = [(source, Frame(source.name, 0, None, size, thumbnail, boxes)) for source in job.sources]
        decide = partial(write_decisions, run.decisions_folder, job, Thresholds(accept=0.5, reject=0.4), decided)
        decide(run.verdicts(job))
        for place in (dict(Place(digest=source.digest, index=0, time_s=None)) for source in job.sources):
            parts = [Verdict(**place, box_id=f"d{box}", shown=None, corners=box, class_id=0) for box in drawn.tolist()]
            record(run, run.decisions().index, "simulated", parts, [FrameMark(**place, state="complete")], session="1")
        # Or `export` would first learn from the verdicts.
        decide(run.verdicts(job))
    return run


def main() -> None:
    parser = parser_for(__doc__, "crowded")
    parser.add_argument("--boxes", type=int, nargs="+", default=[200, 2000, 10_000], help="on each frame")
    parser.add_argument("--frames", type=int, default=3)
    options, rows = parser.parse_args(), []
    for count in options.boxes:
        work = options.work / str(count)
        run = build(work, count, options.frames).folder
        status = cpu_seconds("status", run)
        rows.append([f"{count:,}", status, cpu_seconds("export", run, "--format", "boxes", "--out", work / "b.json")])
    table(["boxes a frame", "`status`, CPU time", "`export --format boxes`, CPU time"], rows)


if __name__ == "__main__":
    main()
