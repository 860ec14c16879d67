"""report.html of a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from labelfactory.core.files import write_atomically
from labelfactory.quality import statements
from labelfactory.quality.audit import Audit
from labelfactory.quality.evaluation import Evaluation
from labelfactory.quality.grades import advice_on, grades_of
from labelfactory.report.pages import render
from labelfactory.report.samples import take_samples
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
    page = render(
        "run_report.html",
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
