"""Deciding and review on a million boxes, made by repeating the demo's evidence, with noise, along a long video."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fractions import Fraction
from multiprocessing import get_context
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.harness import agree_with, labelfactory, parser_for, table
from labelfactory.core.files import shipped
from labelfactory.core.progress import SILENT
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media
from labelfactory.pipeline.deciding import decide
from labelfactory.report.videos import BT_601
from labelfactory.run.folder import Run
from labelfactory.run.footage import take_in
from labelfactory.run.frames import Frame
from labelfactory.run.shards import shards_of

RATE = 2


def picture_of(index: int) -> np.ndarray:
    """A small grey picture that no other frame has, so that none is dropped as a duplicate."""
    return np.random.default_rng(index).integers(0, 256, (4, 4), np.uint8).repeat(4, 0).repeat(4, 1)


def write_video(path: Path, frames: int, size: tuple[int, int]) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "ultrafast"}, width=size[0], height=size[1])
        stream.codec_context.colorspace = BT_601
        planes = np.full((size[1] * 3 // 2, size[0]), 128, np.uint8)
        for index in range(frames):
            planes[: size[1]] = cv2.resize(picture_of(index), size, interpolation=cv2.INTER_NEAREST)
            frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def build(work: Path, boxes: int) -> Run:
    render_conveyor(work / "conveyor.mp4", work / "truth.json")
    # In a process of its own, or the later ones would inherit its peak memory.
    labelfactory("expand", work / "conveyor.mp4", "--templates", shipped("templates"), "--out", work / "demo")
    demo, run = Run.open(work / "demo"), Run(work / "run")
    job = demo.job()
    seen = list(demo.evidence(job, job.first_source).read(*demo.selection(job)[0]))
    plan = demo.plan(job)
    write_video(work / "long.mp4", -(-boxes // sum(len(f.boxes) for f in seen)) * len(seen), seen[0].size)
    with run.writing():
        sources = take_in(find_media([work / "long.mp4"]), {}, run.folder, [], SILENT)
        job = job.updated(sources=sources, sampling=Sampling())
        run.save_job(job)
        plan.save(run.plan_file(job))
        selection, evidence = run.selection(job), run.evidence(job, job.first_source)
        random = np.random.default_rng(0)
        for shard in shards_of(job, selection):
            frames = [
                replace(
                    varied(seen[index % len(seen)], random),
                    origin=source.content_key,
                    index=index,
                    thumbnail=picture_of(index),
                    time=Fraction(index, RATE),
                )
                for source, index in shard
            ]
            evidence.write(shard, frames)
    return run


def varied(frame: Frame, random: np.random.Generator) -> Frame:
    """No two boxes share an embedding, as none do where nothing is carried."""
    noisy = {}
    for name in ("embedding", "feature"):
        column = frame.boxes[name]
        noisy[name] = (column + 0.004 * (random.random(column.shape, np.float32) - 0.5)).astype(np.float16)
    return frame.with_boxes(frame.boxes.with_columns(**noisy))


def decide_alone(folder: Path) -> tuple[float, float]:
    started, run = time.perf_counter(), Run(folder)
    decide(run, run.job(), SILENT)
    run.refreshing.unlink()  # Or the next command would write the dataset first.
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def time_open(run: Run) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "labelfactory", "review", "open", str(run.folder), "--no-browser"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if "press Ctrl-C" in line)
    seconds = time.perf_counter() - started
    process.send_signal(signal.SIGINT)
    return seconds, os.wait4(process.pid, 0)[2].ru_maxrss / 1e6


def main() -> None:
    parser = parser_for(__doc__, "large")
    parser.add_argument("--boxes", type=int, default=1_000_000, help="each million needs 4 GB of disk")
    parser.add_argument("--no-dataset", action="store_true", help="leave out the full pass, which writes every image")
    options = parser.parse_args()
    run = Run(options.work / "run")
    run = run if run.has_decisions else build(options.work, options.boxes)
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        rows = [["deciding", "{:.0f} s, in {:.1f} GB".format(*fresh.submit(decide_alone, run.folder).result())]]
    total = run.decisions().counts.total
    print(f"{total.accepted + total.doubtful + total.rejected:,} boxes on {total.frames:,} frames.\n")
    seconds, gigabytes = time_open(run)
    rows.append(["`review open`, until the App answers", f"{seconds:.0f} s, in {gigabytes:.1f} GB"])

    def timed(name: str, *arguments: object) -> None:
        rows.append([f"`review {name}`", f"{labelfactory('review', name, run.folder, *arguments):.0f} s"])

    timed("queue", "--out", options.work / "queue.json")
    agree_with(options.work / "queue.json", options.work / "verdicts.csv")
    timed("apply", options.work / "verdicts.csv")
    timed("queue", "--out", options.work / "queue.json")
    if not options.no_dataset:
        timed("pull")
    table(["command", "time"], rows)


if __name__ == "__main__":
    main()
