"""A run's scenes, its unfamiliar footage and the frames to label next, as text."""

import json
import shlex

from labelfactory.cli.console import show, show_table
from labelfactory.core.wording import counted
from labelfactory.pipeline.summary import RunSummary
from labelfactory.quality.scene_table import scene_table
from labelfactory.run.decisions import Decisions

_MAX_STRETCHES = 10
_FRAME_KEYS = ("file_name", "frame_index", "time_s", "scene", "familiar", "novelty")


def show_scenes(summary: RunSummary) -> None:
    show_table(*scene_table(summary.scenes))
    stretches = summary.unfamiliar_stretches if summary.is_detected else []
    for own in stretches[:_MAX_STRETCHES]:
        show(f"Unfamiliar: {own.source} from {own.start_s:.1f} s to {own.end_s:.1f} s.")
    if len(stretches) > _MAX_STRETCHES:
        show(f"`status --json` lists {counted(len(stretches) - _MAX_STRETCHES, 'more span')} of unfamiliar footage.")
    if summary.is_detected and summary.has_unfamiliar_footage:
        show("The detector was not trained on footage like that, so do not rely on its boxes there.")
    show()


def show_frames(decisions: Decisions, as_json: bool) -> None:
    scenes, rows = decisions.scenes, []
    for file in decisions.files():
        for (name, index), time_s in zip(file.keys, file.times_s(), strict=True):
            key = decisions.sources[name].digest, index
            seen = scenes.name_of(*key), scenes.is_familiar(*key), scenes.novelty_of(*key)
            rows.append((name, *((index, time_s) if decisions.sources[name].is_video else (None, None)), *seen))
    if as_json:
        print(json.dumps([dict(zip(_FRAME_KEYS, row, strict=True)) for row in rows], indent=1))
    else:
        cells = [[{True: "yes", False: "no"}[own] if isinstance(own, bool) else own for own in row] for row in rows]
        show_table(_FRAME_KEYS, [["" if own is None else own for own in row] for row in cells])


def show_next_frames(summary: RunSummary) -> None:
    if not summary.next_frames or (summary.is_detected and not summary.has_unfamiliar_footage):
        return
    show()
    if curve := summary.learning_curve:
        show(curve.advice)
    show("If you do go on, label these next:" if curve and curve.can_stop else "Label these next:")
    show_table(("frame", "scene", "why"), [(own.in_words, own.scene, own.reason) for own in summary.next_frames])
    show(f"  labelfactory review open {shlex.quote(str(summary.run))} --next")
