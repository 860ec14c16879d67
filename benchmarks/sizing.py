"""What twenty hours of 4K would take on this machine, from `expand --plan` on 16 s of rendered footage.

The camera is fixed. About 25 parts of 40 px are in view, and half of them are on a belt across the picture.
"""

import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image
from scipy import ndimage
from threadpoolctl import threadpool_limits

from benchmarks.harness import parser_for, table
from labelfactory.cli.console import TerminalProgress
from labelfactory.core.boxes import Boxes
from labelfactory.core.files import atomic_path
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import HandOverSettings, load_recipe
from labelfactory.demo.conveyor import render_templates
from labelfactory.demo.parts import PARTS, draw_belt, draw_thing, lay
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.sources.proposer.finder import ProposalFinder
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.deciding import fit_decider
from labelfactory.pipeline.extracting import prepare_sources
from labelfactory.pipeline.forecast import forecast
from labelfactory.pipeline.hand_over import train_student
from labelfactory.pipeline.job import describe_job
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.matching import right_boxes
from labelfactory.report.videos import BT_601
from labelfactory.run.folder import Run
from labelfactory.run.frames import Shortcut
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shards import _MAX_CARRIED_FRAMES, Shard

SIZE, RATE, SIDES, PIXELS_A_FRAME = (3840, 2160), 30, (38, 43), 6
BELT_TOP, BELT_HEIGHT, SECONDS = 900, 300, 16


@cache
def scene(seconds: int) -> tuple[Image.Image, Image.Image, Boxes]:
    """The floor, the belt, and their parts' boxes at the start, with `class_id` and `moves`."""
    random, rows = np.random.default_rng(0), []
    floor, belt = draw_belt(SIZE, random), draw_belt((SIZE[0] + seconds * RATE * PIXELS_A_FRAME, BELT_HEIGHT), random)
    for number, left in enumerate(range(100, belt.width - 100, 300)):
        for surface, top in ((belt, 60 + 120 * (number % 2)), (floor, 200 + 1500 * (number % 2))):
            box = lay(surface, draw_thing(PARTS[number % 2], int(random.integers(*SIDES)), random), left, top)
            rows.append(
                [
                    *np.add(box, [0, BELT_TOP * (surface is belt)] * 2),
                    sorted(PARTS).index(PARTS[number % 2]),
                    surface is belt,
                ]
            )
    rows = np.array(rows)
    return floor, belt, Boxes(rows[:, :4], class_id=rows[:, 4].astype(int), moves=rows[:, 5])


def parts_at(index: int) -> Boxes:
    """Those that are at least half in view, on the moving belt's frame."""
    parts = scene(SECONDS)[2]
    parts = parts.with_xyxy(parts.xyxy - np.outer(parts["moves"], [index * PIXELS_A_FRAME, 0] * 2))
    return parts.take(np.abs(parts.xyxy[:, ::2].mean(axis=1) - SIZE[0] / 2) < SIZE[0] / 2).clipped(*SIZE)


def render(path: Path, seconds: int, moving: bool) -> None:
    floor, belt = scene(seconds)[0].copy(), scene(seconds)[1]
    with av.open(path, "w", "mp4") as container:
        options = {"preset": "veryfast", "b": "20M", "g": str(2 * RATE)}
        stream = container.add_stream("libx264", RATE, options, width=SIZE[0], height=SIZE[1])
        stream.codec_context.colorspace = BT_601
        for index in range(seconds * RATE):
            floor.paste(belt, (-index * PIXELS_A_FRAME * moving, BELT_TOP))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(floor))))
        container.mux(stream.encode())


def with_true_boxes(find):
    """Run the proposer for its cost, and put the bright things in the picture in place of its candidates."""

    def found(self, inputs):
        return [
            replace(seen, boxes=bright_things(frame_input.picture))
            for frame_input, seen in zip(inputs, find(self, inputs), strict=True)
        ]

    return found


def bright_things(picture: Image.Image) -> Boxes:
    blobs = ndimage.find_objects(ndimage.label(np.asarray(picture.reduce(4))[..., 0] > 75)[0])
    boxes = Boxes([(x.start, y.start, x.stop, y.stop) for y, x in blobs]).moved((4, 4))
    boxes = boxes.take(boxes.sizes.min(axis=1) >= 16)
    return boxes.with_columns(
        proposal_score=np.ones(len(boxes), np.float32), feature=np.zeros((len(boxes), 512), np.float16)
    )


def loop(clip: Path, path: Path, times: int) -> None:
    """The same packets again and again, which takes no encoding."""
    with av.open(path, "w", "mp4") as container:
        for turn in range(times):
            with av.open(clip) as source:
                given = source.streams.video[0]
                stream = container.streams.video[0] if turn else container.add_stream_from_template(given)
                for packet in source.demux(given):
                    if packet.dts is not None:
                        packet.pts, packet.dts = (own + turn * given.duration for own in (packet.pts, packet.dts))
                        packet.stream = stream
                        container.mux(packet)


def handed_over(work: Path, sample: int, minutes: float) -> None:
    """A student learns from the moving belt, and then labels one shard of 20 hours, spot checks and all."""
    if not (video := work / "looped.mp4").exists():
        with atomic_path(video) as partial:
            loop(work / "moving.mp4", partial, _MAX_CARRIED_FRAMES // (2 * SECONDS))
    settings = HandOverSettings(enabled=True, sample=sample, minutes=minutes)
    recipe, run = load_recipe().model_copy(update={"hand_over": settings}), Run(work / "handed-over")
    request = read_request(video, work / "templates", None, run.folder, recipe, None, True, SILENT)
    with run.writing():
        job = describe_job(run, request, LOCAL, SILENT)
        with Worker(run.folder, job) as worker:
            prepare_sources(run, job, [job.first_source], request.templates, worker, LOCAL, SILENT)
            train_student(run, job, worker, LOCAL, TerminalProgress())
            decider, rows = fit_decider(run, job, run.verdicts(job), SILENT), []
            (source, indices), whole = run.selection(job)[0], Shortcut.allowed_in(job)
            for name, allowed, own in (
                ("teacher", whole & ~Shortcut.HANDED_OVER, indices[: 2 * SECONDS]),
                ("hand-over", whole, indices),
            ):
                started = time.perf_counter()
                with threadpool_limits(1, "blas"):
                    frames = list(
                        worker.extractor(job, job.first_source, allowed)(Shard([(source, own)]), worker.footage)
                    )
                seconds, marks, parts = (time.perf_counter() - started) / len(frames), [], 0
                for frame in list(decider.decide(iter(frames)))[: 2 * SECONDS]:
                    true, found = parts_at(frame.index), in_state(frame.boxes, State.ACCEPTED)
                    marks, parts = [*marks, *right_boxes(found, true).tolist()], parts + len(true)
                kept = np.mean([bool(frame.shortcut & Shortcut.HANDED_OVER) for frame in frames])
                f1 = 2 * sum(marks) / (len(marks) + parts)
                rows.append([name, f"{kept:.0%}", f"{seconds:.3f}", f"{seconds * 40:.0f}", f"{f1:.3f}"])
    table(["moving belt", "frames by the student", "s a frame", "20 h: hours", "F1"], rows)


def main() -> None:
    parser = parser_for(__doc__, "sizing")
    parser.add_argument("--random-weights", action="store_true", help="the models on disk are untrained")
    parser.add_argument("--sample", type=int, default=30, help="of the hand-over, up to 128")
    parser.add_argument("--minutes", type=float, default=3, help="of the student's training")
    parser.add_argument("--only-hand-over", action="store_true")
    options = parser.parse_args()
    if options.random_weights:
        ProposalFinder.find = with_true_boxes(ProposalFinder.find)
    render_templates(options.work / "templates", SIDES)
    recipe, rows = load_recipe(), []
    cases = [
        ("still", 2, True),
        ("moving", 2, True),
        ("still", None, True),
        ("moving", None, True),
        ("moving", None, False),
    ]
    for belt in ("moving", "still")[: 2 - options.only_hand_over]:
        if not (video := options.work / f"{belt}.mp4").exists():
            with atomic_path(video) as partial:
                render(partial, SECONDS, belt == "moving")
    if not options.random_weights:
        handed_over(options.work, options.sample, options.minutes)
    if options.only_hand_over:
        return
    for belt, fps, carry in cases:
        video, sampling = options.work / f"{belt}.mp4", Sampling(fps=fps)
        own = forecast([video], options.work / "templates", options.work / "run", recipe, sampling, carry=carry)
        times = 20 * 3600 / SECONDS
        rows.append(
            [
                belt,
                ("--every-frame" if fps is None else "default") + " --no-carry" * (not carry),
                f"{own.keyframes / own.frames:.1%}",
                f"{own.extracting_hours * 3600 / own.frames:.3f}",
                f"{own.extracting_hours * times:,.1f}",
                f"{own.evidence_bytes * times / 1e9:.1f}",
                f"{own.dataset_bytes / own.images / 1e6:.1f}",
            ]
        )
    print(f"{own.timed_on} Cores: {allotted_cores()}.\n")
    table(["belt", "options", "looked at", "s a frame", "20 h: hours", "20 h: evidence, GB", "MB an image"], rows)


if __name__ == "__main__":
    main()
