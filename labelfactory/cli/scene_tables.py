"""A run's scenes, its unfamiliar footage and the frames to label next, as text."""

import shlex

from labelfactory.cli.console import show, show_table
from labelfactory.core.wording import counted
from labelfactory.pipeline.summary import RunSummary
from labelfactory.quality.scene_table import scene_table

_MAX_STRETCHES = 10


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


def show_next_frames(summary: RunSummary) -> None:
    if not summary.next_frames or (summary.is_detected and not summary.has_unfamiliar_footage):
        return
    show()
    if curve := summary.learning_curve:
        show(curve.advice)
    show("If you do go on, label these next:" if curve and curve.can_stop else "Label these next:")
    show_table(("frame", "scene", "why"), [(own.in_words, own.scene, own.reason) for own in summary.next_frames])
    show(f"  labelfactory review export {shlex.quote(str(summary.run))} --format coco --size 6 --out next")
