"""report.html of a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from labelfactory.core.files import write_atomically
from labelfactory.quality import statements
from labelfactory.quality.audit import Audit
from labelfactory.quality.curve import Point, learning_curve
from labelfactory.quality.evaluation import Evaluation
from labelfactory.quality.grades import advice_on, grades_of
from labelfactory.quality.scene_table import scene_summaries, scene_table
from labelfactory.report.charts import Chart
from labelfactory.report.pages import render
from labelfactory.report.samples import take_samples
from labelfactory.report.scene_pictures import frame_pictures, scene_pictures
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.outcomes import State
from labelfactory.run.pictures import STATE_COLOURS, data_url
from labelfactory.run.plan import LOOK_ALIKE, Plan, TemplateEmbeddings
from labelfactory.run.shapes import Shapes

_TEMPLATES_A_CLASS = 12


def write_report(
    path: Path,
    decisions: Decisions,
    audit: Audit,
    plan: Plan | None,
    templates: TemplateEmbeddings | None,
    footage: Footage,
    dataset: Mapping[str, object] | None,
    notes: Sequence[str],
    shapes: Shapes | None,
    test_set: Evaluation | str | None,
) -> None:
    """`dataset` holds the counts of the exported dataset, and `notes` are things for the user to act on.

    `test_set` is its score, or the reason why it has none.
    """
    scenes = scene_summaries(decisions, audit)
    curve = None if decisions.job.detector else learning_curve(decisions.job, scenes)
    listed = decisions.listed_frames() if curve or decisions.scenes.has_unfamiliar_footage else []
    page = render(
        "run_report.html",
        scenes=scenes,
        scene_rows=scene_table(scenes),
        scene_pictures=scene_pictures(decisions, footage),
        stretches=decisions.scenes.survey.stretches if decisions.job.detector else [],
        next_frames=list(zip(listed, frame_pictures(decisions, footage, listed), strict=True)),
        curve=curve,
        curve_chart=_chart_of(curve.points) if curve and curve.points else None,
        grades=(grades := grades_of(decisions, audit)),
        advice=advice_on(grades),
        audit=audit,
        words=statements,
        job=decisions.job,
        counts=decisions.counts,
        thresholds=decisions.thresholds,
        plan=plan,
        templates=template_pictures(templates),
        look_alike=LOOK_ALIKE,
        samples=take_samples(decisions, footage, shapes),
        shapes=shapes and shapes.index,
        dataset=dataset,
        test_set=test_set,
        notes=notes,
        states=list(State),
        colours=STATE_COLOURS,
    )
    write_atomically(path, page)


def _chart_of(points: Sequence[Point]) -> Chart:
    frames, scores = [own.frames for own in points], [own.f1 for own in points]
    chart = Chart.of("F1 on left-out frames", "labelled frames", frames, {"F1": scores}, 1)
    return replace(chart, has_dots=True)


def template_pictures(examples: TemplateEmbeddings | None) -> dict[int, list[tuple[str, bool]]]:
    """By class id, each as a data URL, with whether it is in use."""
    if examples is None:
        return {}
    shown: dict[int, list[tuple[str, bool]]] = defaultdict(list)
    for class_id, picture, usable in zip(
        examples.class_ids.tolist(), examples.pictures, examples.usable.tolist(), strict=True
    ):
        if len(shown[class_id]) < _TEMPLATES_A_CLASS or not usable:
            shown[class_id].append((data_url(Image.fromarray(picture)), usable))
    return dict(shown)
