"""labelfactory: from ten crops of a part and hours of video to a YOLO dataset.

The names here are the public API, which docs/python.md describes. Each is imported when it is first used, so that
importing the package is quick and loads no torch.
"""

import importlib
import os
from typing import TYPE_CHECKING

# The hub client reads this when it is first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from labelfactory.actions.classifying import classify
    from labelfactory.actions.hands.extracting import find_hands
    from labelfactory.actions.hands.finder import HandSettings
    from labelfactory.actions.recognizing import Recognizer
    from labelfactory.actions.settings import ActionSettings
    from labelfactory.actions.training import pretrain, train_actions
    from labelfactory.core.boxes import Boxes
    from labelfactory.core.errors import InputError
    from labelfactory.core.progress import Progress
    from labelfactory.core.recipe import Recipe, load_recipe
    from labelfactory.core.steps import Step, read_steps, write_steps
    from labelfactory.detector.detector import Detector
    from labelfactory.detector.training import DetectorSettings
    from labelfactory.media.retiming import retime
    from labelfactory.media.sampling import Sampling
    from labelfactory.pipeline.check_labels import check, check_import
    from labelfactory.pipeline.count import count
    from labelfactory.pipeline.detect import detect
    from labelfactory.pipeline.diff import diff
    from labelfactory.pipeline.evaluate import compare, evaluate
    from labelfactory.pipeline.expand import expand
    from labelfactory.pipeline.export import export_dataset
    from labelfactory.pipeline.forecast import forecast
    from labelfactory.pipeline.learning import learn
    from labelfactory.pipeline.live import Watcher
    from labelfactory.pipeline.review import audit, redo, review_history, take_verdicts, undo, write_queue
    from labelfactory.pipeline.round_trip import export_for_review, import_review
    from labelfactory.pipeline.summary import RunSummary, summarise
    from labelfactory.pipeline.totals import live_totals
    from labelfactory.pipeline.train import train_detector
    from labelfactory.pipeline.versions import list_versions, open_run
    from labelfactory.procedure.building import build as build_procedure
    from labelfactory.procedure.following import Follower
    from labelfactory.run.folder import Run
    from labelfactory.run.labels import LabeledFrame
    from labelfactory.run.outcomes import State
    from labelfactory.segmentation.segmenting import segment
    from labelfactory.segmentation.settings import FeatureSettings, SegmenterSettings
    from labelfactory.segmentation.training import train_segmenter
    from labelfactory.station.cycles import find_cycles
    from labelfactory.study.statistics import PrecisionTarget
    from labelfactory.study.studying import StudySettings
    from labelfactory.study.studying import study as time_study
    from labelfactory.study.summary import StudySummary
    from labelfactory.tracking.tracker import Tracker

__all__ = [
    "ActionSettings",
    "Boxes",
    "Detector",
    "DetectorSettings",
    "FeatureSettings",
    "Follower",
    "HandSettings",
    "InputError",
    "LabeledFrame",
    "PrecisionTarget",
    "Progress",
    "Recipe",
    "Recognizer",
    "Run",
    "RunSummary",
    "Sampling",
    "SegmenterSettings",
    "State",
    "Step",
    "StudySettings",
    "StudySummary",
    "Tracker",
    "Watcher",
    "audit",
    "build_procedure",
    "check",
    "check_import",
    "classify",
    "compare",
    "count",
    "detect",
    "diff",
    "evaluate",
    "expand",
    "export_dataset",
    "export_for_review",
    "find_cycles",
    "find_hands",
    "forecast",
    "import_review",
    "learn",
    "list_versions",
    "live_totals",
    "load_recipe",
    "open_run",
    "pretrain",
    "read_steps",
    "redo",
    "retime",
    "review_history",
    "segment",
    "summarise",
    "take_verdicts",
    "time_study",
    "train_actions",
    "train_detector",
    "train_segmenter",
    "undo",
    "write_queue",
    "write_steps",
]

# No name may be that of a subpackage, since importing the subpackage would replace it.
_ORIGINS = {
    "Boxes": "core.boxes.Boxes",
    "InputError": "core.errors.InputError",
    "Progress": "core.progress.Progress",
    "Recipe": "core.recipe.Recipe",
    "load_recipe": "core.recipe.load_recipe",
    "Step": "core.steps.Step",
    "read_steps": "core.steps.read_steps",
    "write_steps": "core.steps.write_steps",
    "Sampling": "media.sampling.Sampling",
    "Run": "run.folder.Run",
    "LabeledFrame": "run.labels.LabeledFrame",
    "State": "run.outcomes.State",
    "Tracker": "tracking.tracker.Tracker",
    "expand": "pipeline.expand.expand",
    "forecast": "pipeline.forecast.forecast",
    "RunSummary": "pipeline.summary.RunSummary",
    "summarise": "pipeline.summary.summarise",
    "export_dataset": "pipeline.export.export_dataset",
    "evaluate": "pipeline.evaluate.evaluate",
    "check": "pipeline.check_labels.check",
    "check_import": "pipeline.check_labels.check_import",
    "compare": "pipeline.evaluate.compare",
    "diff": "pipeline.diff.diff",
    "list_versions": "pipeline.versions.list_versions",
    "open_run": "pipeline.versions.open_run",
    "audit": "pipeline.review.audit",
    "take_verdicts": "pipeline.review.take_verdicts",
    "write_queue": "pipeline.review.write_queue",
    "review_history": "pipeline.review.review_history",
    "undo": "pipeline.review.undo",
    "redo": "pipeline.review.redo",
    "export_for_review": "pipeline.round_trip.export_for_review",
    "import_review": "pipeline.round_trip.import_review",
    "learn": "pipeline.learning.learn",
    "train_detector": "pipeline.train.train_detector",
    "detect": "pipeline.detect.detect",
    "count": "pipeline.count.count",
    "Watcher": "pipeline.live.Watcher",
    "live_totals": "pipeline.totals.live_totals",
    "retime": "media.retiming.retime",
    "Detector": "detector.detector.Detector",
    "DetectorSettings": "detector.training.DetectorSettings",
    "find_hands": "actions.hands.extracting.find_hands",
    "pretrain": "actions.training.pretrain",
    "train_actions": "actions.training.train_actions",
    "classify": "actions.classifying.classify",
    "Recognizer": "actions.recognizing.Recognizer",
    "train_segmenter": "segmentation.training.train_segmenter",
    "segment": "segmentation.segmenting.segment",
    "find_cycles": "station.cycles.find_cycles",
    "time_study": "study.studying.study",
    "build_procedure": "procedure.building.build",
    "Follower": "procedure.following.Follower",
    "HandSettings": "actions.hands.finder.HandSettings",
    "ActionSettings": "actions.settings.ActionSettings",
    "SegmenterSettings": "segmentation.settings.SegmenterSettings",
    "FeatureSettings": "segmentation.settings.FeatureSettings",
    "StudySettings": "study.studying.StudySettings",
    "PrecisionTarget": "study.statistics.PrecisionTarget",
    "StudySummary": "study.summary.StudySummary",
}

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _ORIGINS:
            raise AttributeError(f"module 'labelfactory' has no attribute '{name}'")
        module, _, attribute = _ORIGINS[name].rpartition(".")
        return getattr(importlib.import_module(f"labelfactory.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
