"""A finished run on real files whose decisions the test chooses, so that no model is needed."""

import shutil
from dataclasses import replace

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media
from labelfactory.run.choice import Choice, ClassChoice, TrialCounts
from labelfactory.run.decisions import Thresholds, write_decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import take_in
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job, PartClass
from labelfactory.run.outcomes import Reason
from labelfactory.run.shards import Shard

ACCEPTED, DOUBTFUL, REJECTED = Reason.LIKE_TEMPLATES, Reason.BETWEEN_CUTS, Reason.UNLIKE_TEMPLATES


def decided_run(folder, rows_of, classes=("gear",), recipe=None, is_tested=False):
    """Media is `folder/media`. `rows_of(name, index)` lists (corners, class id, reason).

    With `is_tested`, each class has passed a trial on complete frames.
    """
    recipe = recipe or load_recipe()
    perfect = TrialCounts(examples=20, found=20, right=20, boxes_and_parts=40)
    passed = ClassChoice(weights={"proposer": 1}, counts={"proposer": perfect}, is_complete=True)
    with Run(folder / "run").writing() as run, run.footage() as footage:
        job = Job(
            run_id=folder.name,
            classes=[PartClass(name=name, crops=[name]) for name in classes],
            look_alikes=[],
            sources=take_in(find_media([folder / "media"]), recipe.cameras, run.folder, [], SILENT),
            sampling=Sampling(fps=None),
            recipe=recipe,
            revisions=dict.fromkeys(recipe.models, ""),
            finished=True,
            choice=Choice(by_class=dict.fromkeys(range(len(classes) * is_tested), passed)),
        )
        run.save_job(job)
        frames = []
        for source, indices in footage.select(job.sources, job.sampling):
            for index in indices.tolist():
                picture, rows = footage.picture(source, index), rows_of(source.name, index)
                corners, class_ids, reasons = (np.array([row[column] for row in rows]) for column in range(3))
                boxes = Boxes(
                    corners,
                    class_id=class_ids.astype(int),
                    reason=reasons.astype(int),
                    score=np.full(len(rows), 0.9),
                    track=np.full(len(rows), -1),
                    part_probability=np.full(len(rows), 0.9),
                    class_probability=np.ones(len(rows)),
                )
                thumbnail = np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).convert("L"))
                time = footage.timeline(source).time(index) if source.is_video else None
                frames.append((source, Frame(source.name, index, time, picture.size, thumbnail, boxes)))
        write_evidence(run.evidence(job, job.first_source), frames)
        write_decisions(run.decisions_folder, job, Thresholds(accept=0.5, reject=0.4), frames, run.verdicts(job))
    return run


def write_evidence(evidence, frames):
    """Random embeddings, in place of any that an earlier call wrote."""
    random, shard = np.random.default_rng(0), Shard([(source, np.array([frame.index])) for source, frame in frames])
    shutil.rmtree(evidence.folder, ignore_errors=True)
    seen = [
        replace(
            f, origin=source.content_key, boxes=Boxes(f.boxes.xyxy, embedding=random.normal(size=(len(f.boxes), 3, 4)))
        )
        for source, f in frames
    ]
    evidence.write(shard, seen)


def write_photos(folder, names, size=(160, 96)):
    """Distinct smooth pictures."""
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        blotches = np.random.default_rng(seed).integers(150, 255, (4, 4, 3), np.uint8)
        Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC).save(folder / name)


def write_dataset(folder, names, labels, entry="train: images/train\n"):
    write_photos(folder / "images" / "train", [f"{number}.png" for number in range(len(labels))])
    (folder / "labels" / "train").mkdir(parents=True)
    for number, text in enumerate(labels):
        (folder / "labels" / "train" / f"{number}.txt").write_text(text)
    (folder / "data.yaml").write_text(f"{entry}names: {names}\n")
    return folder
