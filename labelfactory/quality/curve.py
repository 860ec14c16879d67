"""The learning curve: F1 on left-out frames against the number of labelled frames, and whether more would help."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from labelfactory.core.wording import counted
from labelfactory.quality.grades import Grade
from labelfactory.quality.scene_table import SceneSummary
from labelfactory.run.choice import NEAR_PERFECT_F1, Choice, Tested
from labelfactory.run.job import Job

# The curve is flat if twice the frames gain or lose less than these. Under so many frames, chance moves it further.
_FLAT_GAIN, _DIP, _MIN_FLAT_FRAMES = 0.01, 0.03, 20
# Points that are nearer than this ratio of frames say nothing of the slope.
_MIN_RATIO = 1.4


class Point(BaseModel):
    frames: int
    f1: float


class LearningCurve(BaseModel):
    points: list[Point]
    can_stop: bool
    advice: str


def learning_curve(job: Job, scenes: Sequence[SceneSummary]) -> LearningCurve:
    """Each of the run's trials gives a point, and a fit from scratch also gives one for half of its frames."""
    by_frames: dict[int, float] = {}
    for choice in (*job.earlier_choices, job.choice):
        if own := _points_of(choice):
            by_frames = {frames: f1 for frames, f1 in by_frames.items() if frames < max(own)} | own
    points = [Point(frames=frames, f1=round(f1, 3)) for frames, f1 in sorted(by_frames.items())]
    points = points if _points_of(job.choice) else []
    can_stop, advice = _verdict(points, scenes)
    return LearningCurve(points=points, can_stop=can_stop, advice=advice)


def _points_of(choice: Choice) -> dict[int, float]:
    frames = [[own for own in by_class.values() if own.is_complete] for by_class in choice.results().values()]
    if not (count := sum(map(bool, frames))):
        return {}
    # The other point is the leaders', so this one says nothing unless its source leads every class.
    leaders = {own.leader for own in choice.by_class.values()}
    half_f1 = next((fit.half_f1 for source, fit in choice.fits.items() if leaders == {source}), None)
    half = {count // 2: half_f1} if half_f1 is not None and count > 1 else {}
    return half | {count: Tested.total(own for frame in frames for own in frame).score}


def _verdict(points: Sequence[Point], scenes: Sequence[SceneSummary]) -> tuple[bool, str]:
    if not points:
        return False, "Complete a few frames, so that the labels can be tested."
    if lacking := [scene.name for scene in scenes if scene.has_unfamiliar_footage or not scene.tested]:
        return False, f"More labelled frames would help, above all in {', '.join(lacking)}."
    last = points[-1]
    so_far = f"F1 is {last.f1:.2f} from {counted(last.frames, 'labelled frame')}"
    is_good = all(grade == Grade.GOOD for scene in scenes for grade in scene.grades.values())
    if last.f1 >= NEAR_PERFECT_F1:
        if is_good:
            return True, f"You can stop labelling: {so_far}, and every scene is good."
        return False, f"{so_far}. More would help only the classes and scenes that are not yet good."
    if not (earlier := [own for own in points if _MIN_RATIO * own.frames <= last.frames]):
        return False, f"{so_far}. More would probably help, and the next ones will show by how much."
    before = f"{so_far}, and was {earlier[-1].f1:.2f} from {earlier[-1].frames:,}"
    if (gain := (last.f1 - earlier[-1].f1) / math.log2(last.frames / earlier[-1].frames)) >= _FLAT_GAIN:
        return False, f"More labelled frames would help: {before}."
    if last.frames < _MIN_FLAT_FRAMES:
        return False, f"{before}. That is too few frames to tell whether more would help, so label some more."
    if gain < -_DIP:
        return False, f"{before}. The later frames are harder, so more like them would help."
    if not is_good:
        return False, f"{before}. More frames have stopped helping, so check that the labels agree with one another."
    return True, f"You can stop labelling whole frames, since they have stopped helping: {before}."
