"""Scenes, familiarity, the frames that are asked for, and a detector's limits, with labelling simulated from the truth.

Each finished measurement is kept in --work, so the same command resumes.
"""

import json
import random
import shutil
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import parser_for, required, table
from benchmarks.long_survey import surveyed
from benchmarks.record import SAMPLING, recordings_in
from benchmarks.replay import scored
from benchmarks.scene_pairs import FAMILIES, Family, Photo, mirrored, photos_of, write_labels, write_photos
from labelfactory.detector.training import DetectorSettings
from labelfactory.labeling.extraction.candidates import thumbnail_of
from labelfactory.media.looks import look_of, miniature
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.detect import detect
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.round_trip import import_review
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.surveying import survey
from labelfactory.pipeline.train import train_detector
from labelfactory.quality.grades import Grade
from labelfactory.quality.matching import right_boxes
from labelfactory.review.next_frames import next_frames
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, in_state

PARTS = ("pairs", "detector", "tenth", "grades", "long")
# A new scene is labelled if its F1 is so far under the first's.
LOSS, DETECTOR_STEPS = 0.15, 200


def frames_of(run: Path, photos: list[Photo]) -> list[tuple]:
    """Each photo with its source and its decided frame."""
    by_name = {Path(source.name).name: (source, frame) for source, frame in Run.open(run).decisions().frames()}
    return [(photo, *by_name[photo.name]) for photo in photos]


def f1_of(run: Path, photos: list[Photo]) -> float:
    names, right, total = Run.open(run).job().class_names, 0, 0
    for photo, _, frame in frames_of(run, photos):
        true = photo.truth.take(np.isin(photo.truth["name"], names))
        true = true.with_columns(class_id=np.array([names.index(name) for name in true["name"]], int))
        found = in_state(frame.boxes, State.ACCEPTED)
        right, total = right + right_boxes(found, true).sum(), total + len(found) + len(true)
    return round(float(2 * right / max(total, 1)), 2)


def seen_as(run: Path, photos: list[Photo]) -> dict:
    """How many of the photos are unfamiliar, and whether the scene that has most of them has a good class."""
    scenes, keys = Run.open(run).decisions().scenes, [(source.digest, 0) for _, source, _ in frames_of(run, photos)]
    usual = Counter(scenes.name_of(*key) for key in keys).most_common(1)[0][0]
    summary = summarise(run)
    grades = next(scene.grades for scene in summary.scenes if scene.name == usual)
    unfamiliar = sum(scenes.is_unfamiliar(*key) for key in keys)
    seen = {"frames": len(keys), "unfamiliar": unfamiliar, "good": Grade.GOOD in grades.values()}
    return seen | {"f1": f1_of(run, photos), "scenes": len(scenes.all), "warns": summary.has_unfamiliar_footage}


def label(run: Path, photos: list[Photo]) -> None:
    import_review(run, write_labels(run / "simulated.json", photos), "simulated", checked=True)
    learn(run)


def label_what_is_asked(run: Path, photos: list[Photo], count: int) -> list[Photo]:
    names = {Path(own.source).name for own in next_frames(Run.open(run).decisions(), count)}
    label(run, asked := [photo for photo in photos if photo.name in names])
    return asked


def without(photos: list[Photo], left_out: list[Photo]) -> list[Photo]:
    return [photo for photo in photos if photo.name not in {own.name for own in left_out}]


@dataclass
class Bench:
    name: str
    family: Family
    work: Path

    def kept(self, name: str, measure: Callable[[], dict]) -> dict:
        if not (path := self.work / f"{name}.json").exists():
            print(f"{self.name}: {name}", file=sys.stderr, flush=True)
            result = measure()
            path.write_text(json.dumps(result))
        return json.loads(path.read_text())

    def expanded(self, name: str, *folders: Path) -> Path:
        """The first scene's run, or a copy of it with these folders for media."""
        family, first = self.family, self.work / "first.run"
        media = write_photos(self.work / "first", family.start + family.first)
        labels = write_labels(self.work / "start.json", family.start)
        expand(media, out=first, labels=labels)
        if not folders:
            return first
        shutil.rmtree(run := self.work / f"{name}.run", ignore_errors=True)
        expand(list(folders), out=shutil.copytree(first, run), labels=labels, shrink=True)
        return run

    def pair(self, other: str) -> dict:
        family, new = self.family, self.family.others[other]
        mixed = self.expanded("mixed", write_photos(self.work / f"with-{other}", family.start + family.first + new))
        run = self.expanded(other, self.work / "first", write_photos(self.work / other, new))
        result = {"first": seen_as(run, family.first), "new": seen_as(run, new), "mixed": seen_as(mixed, new)}
        if result["new"]["f1"] < result["first"]["f1"] - LOSS:
            shutil.rmtree(mixed)
            before = shutil.copytree(run, mixed)
            asked = label_what_is_asked(run, family.first + new, 6)
            first, rest = without(family.first, asked), without(new, asked)
            result["after"] = {"asked": len(new) - len(rest), "new": f1_of(run, rest), "first": f1_of(run, first)}
            result["after"]["first before"] = f1_of(before, first)
        return result

    def detected(self) -> dict:
        model, family, result = self.work / "model", self.family, {}
        if not (model / "card.json").exists():
            folder = write_photos(self.work / "taught", taught := family.start + family.first)
            train_detector(write_labels(folder / "labels.json", taught), model, DetectorSettings(steps=DETECTOR_STEPS))
        for name, photos in {"first": family.spare, **family.others}.items():
            shutil.rmtree(run := self.work / "detected.run", ignore_errors=True)
            detect(model, write_photos(self.work / ("spare" if name == "first" else name), photos), run)
            result[name] = seen_as(run, photos)
        return result

    def tenth(self, other: str) -> dict:
        """The first scene is made nine times as large as the new one, with mirrored copies."""
        family = self.family
        plain = family.first + family.spare
        first = [*plain, *map(mirrored, plain), *(mirrored(own, upside_down=True) for own in plain)]
        new = family.others[other][: (len(first) + len(family.start)) // 9]
        folders = (
            write_photos(self.work / "nine", family.start + first),
            write_photos(self.work / f"tenth-{other}", new),
        )
        start, runs, labeled = self.expanded(f"tenth-{other}", *folders), {}, []
        for arm in ("six asked", "ten asked", "twenty random", "twenty random again"):
            shutil.rmtree(run := self.work / f"{other} {arm}.run", ignore_errors=True)
            runs[arm] = shutil.copytree(runs["six asked"] if arm == "ten asked" else start, run)
            if "asked" in arm:
                labeled += label_what_is_asked(run, first + new, 6 if arm == "six asked" else 4)
            else:
                label(run, drawn := random.Random(arm).sample(first + new, 20))
                labeled += drawn
        # A mirrored copy of a labelled photo is as good as labelled.
        seen = {own.name.removeprefix("mirrored-").removeprefix("flipped-") for own in labeled}
        first = [own for own in first if own.name.removeprefix("mirrored-").removeprefix("flipped-") not in seen]
        # The new scene is scored on further photos, which are in no arm's footage.
        spare = write_photos(self.work / f"rest-{other}", rest := without(family.others[other], new))
        result = {}
        for arm, run in {"none": start, **runs}.items():
            expand([*folders, spare], out=run, labels=self.work / "start.json")
            result[arm] = [f1_of(run, first), f1_of(run, rest + without(new, labeled))]
        return result


def share(seen: dict) -> str:
    return f"{seen['unfamiliar']} of {seen['frames']}"


def show_pairs(benches: list[Bench]) -> None:
    pairs = {
        f"{bench.name}, {other}": bench.kept(f"pair {other}", lambda bench=bench, other=other: bench.pair(other))
        for bench in benches
        for other in bench.family.others
    }
    rows = [
        [
            name,
            own["first"]["f1"],
            own["new"]["f1"],
            share(own["first"]),
            *(cell for key in ("new", "mixed") for cell in (share(own[key]), own[key]["good"])),
        ]
        for name, own in pairs.items()
    ]
    header = ["pair", "first F1", "new F1", "first unfamiliar", "new unfamiliar", "new good"]
    table([*header, "in one folder: unfamiliar", "good"], rows)
    rows = [
        [name, after["asked"], own["new"]["f1"], after["new"], after["first before"], after["first"]]
        for name, own in pairs.items()
        if (after := own.get("after"))
    ]
    table(["pair", "of six, in the new scene", "new F1 before", "after", "first F1 before", "after"], rows)


def show_detectors(benches: list[Bench]) -> None:
    rows = [
        [f"{bench.name}, {name}", own["f1"], share(own), 4 * own["warns"]]
        for bench in benches
        for name, own in bench.kept("detector", bench.detected).items()
    ]
    table(["detector and scene", "F1", "unfamiliar", "exit"], rows)


def cpu_s(work: Callable[[], object], times: int = 1) -> float:
    started = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - started) / times


def show_detector_time(work: Path, video: Path) -> None:
    """A frame's thumbnail is made from the miniature that its look needs, so only the difference counts."""
    shutil.rmtree((run := Run(work / "timed.run")).folder, ignore_errors=True)
    whole = cpu_s(lambda: detect(work / "model", video, run.folder, Sampling(fps=None)))
    frames = (decisions := run.decisions()).counts.total.frames
    with run.footage() as footage:
        picture = footage.picture(decisions.job.sources[0], 0)
    looking = cpu_s(lambda: (thumbnail_of(small := miniature(picture)), look_of(small)), 200)
    looking -= cpu_s(lambda: thumbnail_of(picture), 200)
    surveying = cpu_s(lambda: survey(run, {}, decisions, work / "novelty")) / frames
    cells = [f"{1000 * own:.2f}" for own in (whole / frames, looking, surveying)]
    header = ["ms a frame: all of detect", "its look", "the survey", "share"]
    table(header, [[*cells, f"{(looking + surveying) * frames / whole:.1%}"]])


def show_grades(options) -> None:
    bands = {"under 0.2": (-1, 0.2), "0.2 to 0.6": (0.2, 0.6), "0.6 to 0.85": (0.6, 0.8505), "over 0.85": (0.8505, 2)}
    classes, unfamiliar, frames = [], 0, 0
    for own in recordings_in(Namespace(shared=options.shared, sets=None, work=options.work / "grades")):
        templates, labels = own.templates_and_labels
        summary = expand(own.data / "media", templates, own.run.folder, sampling=SAMPLING, labels=labels)
        scores = scored(own.run.decisions(), summary.grades, own.data / "truth.json")["classes"]
        print(own, scores, file=sys.stderr)
        classes += scores.values()
        unfamiliar += sum(scene.unfamiliar_frames for scene in summary.scenes if scene.labeled_frames)
        frames += sum(scene.frames - scene.labeled_frames for scene in summary.scenes if scene.labeled_frames)
    rows = [
        [band, *(sum(low <= f1 < high and own == grade for f1, own in classes) for grade in Grade)]
        for band, (low, high) in bands.items()
    ]
    table(["classes by true F1", *Grade], rows)
    print(f"In scenes that have labelled frames, {unfamiliar} of the other {frames} frames are unfamiliar.")


def main() -> None:
    parser = parser_for(__doc__, "scenes")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    data = required(options.shared / "data/boxes")
    benches = [Bench(name, FAMILIES[name](data), options.work / name) for name in options.families]
    for bench in benches:
        bench.work.mkdir(parents=True, exist_ok=True)
    if "pairs" in options.parts:
        show_pairs(benches)
    if "detector" in options.parts:
        show_detectors(benches)
        show_detector_time(benches[0].work, data / "pets-people/media")
    if "tenth" in options.parts:
        others = {"tools": "glare"}
        rows = [
            [f"{bench.name}, {arm}", first, new, f"{0.9 * first + 0.1 * new:.3f}"]
            for bench in benches
            if bench.name in others
            for arm, (first, new) in bench.kept("tenth", lambda bench=bench: bench.tenth(others[bench.name])).items()
        ]
        table(["frames labelled", "first F1", "new F1", "weighted nine to one"], rows)
    if "long" in options.parts:
        sets = [photos_of(data / name)[:50] for name in ("tools-bench", "tools-glare", "bottles-caps")]
        looks = [np.array([look_of(own.open()) for own in photos]) for photos in sets]
        header = ["hours", "frames", "CPU seconds", "peak MB", "frames of each scene"]
        table(header, [surveyed(hours, looks) for hours in (2, 20)])
    if "grades" in options.parts:
        show_grades(options)


if __name__ == "__main__":
    main()
