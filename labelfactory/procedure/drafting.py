"""A first procedure, from what was seen in the expert's video."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import ruptures
import yaml
from scipy import ndimage

from labelfactory.core.arrays import Array
from labelfactory.core.steps import Step
from labelfactory.procedure.document import FORMAT, MAX_STEPS
from labelfactory.procedure.matching import FeatureNormalizer, smoothed
from labelfactory.procedure.observations import FPS, Observations, joined

# A change of step must explain this much, times the root of the ticks: longer jobs get longer steps.
_PENALTY, _MIN_STEP_S, _MAX_POINTS = 0.5, 1.4, 3000
# An object that comes or goes counts as much as a wholly different picture.
_OBJECT_WEIGHT = 1.0
# A step needs the objects that are in view for this share of it. Its picture is the sharpest of its typical frames.
_NEEDED, _TYPICAL = 0.6, 0.3
_HELP = """\
# Edit this file, then run `labelfactory procedure render` on its folder.
# start, stop: the objects that are in view when work may begin, and when it is finished.
# frames, picture: times in the expert's video. Add `seconds` if a step usually takes more or less than its frames.
# A step may hold `steps` of its own, in place of its frames.
"""


def changes_of_step(observations: Observations) -> list[tuple[int, int]]:
    """Each step's first tick, and the tick after its last."""
    steady = ndimage.median_filter(observations.in_view.astype(np.float32), (2 * FPS - 1, 1), mode="nearest")
    pool = -(-len(steady) // _MAX_POINTS)
    signal = np.hstack([_vectors(observations), _OBJECT_WEIGHT * steady])[::pool]
    if len(signal) < 2 * (shortest := max(2, round(_MIN_STEP_S * FPS / pool))):
        return [(0, len(steady))]
    search = ruptures.KernelCPD("linear", min_size=shortest).fit(signal)
    ends = search.predict(pen=_PENALTY * len(steady) ** 0.5 / pool)
    ends = ends if len(ends) <= MAX_STEPS else search.predict(n_bkps=MAX_STEPS - 1)
    return list(pairwise([0, *(int(end) * pool for end in ends[:-1]), len(steady)]))


def unnamed_steps(observations: Observations, classes: Sequence[str]) -> list[Step]:
    """Each is named for the objects that it brings in, or else for those in view, or else by its number."""
    steps, before = list[Step](), list[str]()
    for number, (start, end) in enumerate(changes_of_step(observations), 1):
        objects = _needed(observations.in_view[start:end], classes)
        new = " and ".join(name for name in objects if name not in before)
        name = (
            f"Work with the {new}" if new else f"Work on the {' and '.join(objects)}" if objects else f"Step {number}"
        )
        name += f" (step {number})" * any(step.label == name for step in steps)
        steps.append(Step("", start / FPS, end / FPS, name))
        before = objects
    return steps


def draft(
    title: str, steps: Sequence[Step], observations: Observations, sharpness: Array, classes: Sequence[str]
) -> dict[str, Any]:
    """`sharpness` is each tick's, and NaN at those where objects were not looked for."""
    vectors, entries = _vectors(observations), []
    for step in steps:
        start = min(round(step.start_s * FPS), len(vectors) - 1)
        ticks = np.arange(start, np.clip(round(step.end_s * FPS), start + 1, len(vectors)))
        objects, words = _needed(observations.in_view[ticks], classes), step.label.replace("_", " ").strip()
        complete = observations.in_view[ticks][:, np.isin(classes, objects)].all(axis=1) & np.isfinite(sharpness[ticks])
        ranked = ticks[np.argsort(-(vectors[ticks] @ vectors[ticks].mean(axis=0) + 2 * complete))]
        typical = ranked[: max(1, round(_TYPICAL * complete.sum()))]
        entries.append(
            {
                "name": step.label,
                "text": words[:1].upper() + words[1:] + "." * words[-1:].isalnum(),
                "objects": objects,
                "frames": f"{step.start_s:.10g} to {step.end_s:.10g}",
                "picture": int(typical[sharpness[typical].argmax()]) / FPS,
            }
        )
    start_with, stop_with = (list(entries[at]["objects"]) for at in (0, -1))  # type: ignore[call-overload]
    return {"format": FORMAT, "title": title, "start": start_with, "stop": stop_with, "steps": entries}


def as_yaml(drafted: dict[str, Any]) -> str:
    class Writer(yaml.SafeDumper):
        def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
            return super().represent_sequence(tag, sequence, all(isinstance(item, str) for item in sequence))

    return _HELP + yaml.dump(drafted, Dumper=Writer, sort_keys=False, allow_unicode=True, width=120)


def _vectors(observations: Observations) -> Array:
    return FeatureNormalizer(observations.features).of(smoothed(joined(observations.features)))


def _needed(in_view: Array, classes: Sequence[str]) -> list[str]:
    return [name for name, share in zip(classes, in_view.mean(axis=0), strict=True) if share >= _NEEDED]
