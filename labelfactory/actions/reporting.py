"""report.html of an action model, or of a pretrained one."""

from pathlib import Path

from labelfactory.actions.card import Card
from labelfactory.core.files import write_atomically
from labelfactory.report.charts import Chart
from labelfactory.report.pages import render


def write_actions_report(path: Path, card: Card) -> None:
    checks, best = card.training.checks, card.training.best_step
    steps, quality = (
        [check.step for check in checks],
        "Chance of the right label" if card.classes else "R² of masked values",
    )
    charts = [
        Chart.of("Training loss", "step", steps, {"loss": [check.loss for check in checks]}, marker=best),
        Chart.of(quality, "step", steps, {"held out": [max(0, check.quality) for check in checks]}, 1, best),
    ]
    write_atomically(path, render("actions_report.html", card=card, charts=charts))
