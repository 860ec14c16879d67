"""The time and memory of grouping and choosing on many hours of video, from decisions that are made up."""

import tempfile
import time
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import load_recipe
from labelfactory.media.cameras import NO_CAMERA
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.surveying import survey
from labelfactory.run.decisions import Thresholds, write_decisions
from labelfactory.run.folder import Run
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job, Origin, PartClass, Source
from labelfactory.run.outcomes import Reason

FRAMES_AN_HOUR, BOXES = 7200, 8
# In the last video, two minutes are of a scene that is nowhere else.
SHORT_SCENE = range(3000, 3240)


def surveyed(hours: int, scenes: list[np.ndarray]) -> list:
    """Each hour is a video of one of two scenes, whose looks are drawn from those given, with noise."""
    random, thumbnail = np.random.default_rng(0), np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
    place = {"path": "gone", "path_from_run": "gone", "size": 0, "modified_ns": 0, "camera": NO_CAMERA, "roi": None}
    sources = [Source(name=f"{hour}.mp4", digest=f"{hour:032x}", is_video=True, **place) for hour in range(hours)]
    labeled = [
        Origin(crop=f"{at}", digest=sources[0].digest, index=at, time_s=at / 2, corners=(0, 0, 9, 9))
        for at in range(0, FRAMES_AN_HOUR, 240)
    ]
    classes = [PartClass(name="part", crops=[own.crop for own in labeled])]
    settings = {"look_alikes": [], "sampling": Sampling(), "recipe": load_recipe(), "revisions": {}}
    job = Job(run_id="long", classes=classes, sources=sources, origins=labeled, **settings)

    def frames():
        for hour, source in enumerate(sources):
            for index in range(FRAMES_AN_HOUR):
                looks = scenes[2 if hour == hours - 1 and index in SHORT_SCENE else hour % 2]
                look = looks[random.integers(len(looks))] + random.integers(0, 2, looks.shape[1:], np.uint8)
                chances = random.uniform(0.3, 1, BOXES)
                boxes = Boxes(
                    np.arange(BOXES)[:, None] * 20 + [0, 0, 15, 15],
                    score=chances,
                    part_probability=chances,
                    class_probability=np.ones(BOXES),
                    class_id=np.zeros(BOXES, int),
                    track=np.full(BOXES, -1),
                    reason=np.where(chances > 0.4, Reason.FOUND_BY_DENSE, Reason.BETWEEN_CUTS),
                )
                yield source, Frame(source.name, index, Fraction(index, 2), (640, 480), thumbnail, boxes, look=look)

    with tempfile.TemporaryDirectory() as folder:
        run, thresholds = Run(folder), Thresholds(accept=0.4, reject=0.3)
        decisions = write_decisions(run.decisions_folder, job, thresholds, frames(), run.verdicts(job))
        started = time.process_time()
        found = survey(run, {}, decisions, Path(folder, "novelty"))
        seconds = time.process_time() - started
        tracemalloc.start()
        survey(run, {}, decisions, Path(folder, "novelty"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    sizes = ", ".join(f"{scene.frames:,}" for scene in found.scenes)
    return [hours, f"{hours * FRAMES_AN_HOUR:,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}", sizes]
