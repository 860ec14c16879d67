"""Where the page of `eval` or `diff` goes, and what it says."""

from collections.abc import Sequence
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.quality.changes import Change
from labelfactory.quality.comparing import Comparison
from labelfactory.quality.evaluation import Scoring
from labelfactory.quality.gate import Difference
from labelfactory.report.changes import ChangesPage, Table, write_changes_page
from labelfactory.run.folder import Run, run_and_version
from labelfactory.training.model_folder import CARD_NAME

_ERRORS = {
    Change.REMOVED: "Missed parts",
    Change.ADDED: "Extra boxes",
    Change.RECLASSED: "Wrong classes",
    Change.MOVED: "Bad boxes",
}


def write_page(page: ChangesPage, asked: Path | None, about: Path, name: str, progress: Progress) -> Path | None:
    """Unless a place is `asked` for, it goes in the run's or the model's folder, or beside the labels, if it can."""
    folder, version = run_and_version(about) or (about, "")
    if Run(folder).has_job or (folder / CARD_NAME).is_file():
        usual = folder / f"{name}{f'-{version}' * bool(version)}.html"
    else:
        folder = folder if folder.name not in ("", "..") else folder.resolve()
        usual = folder.with_name(f"{folder.name if folder.is_dir() else folder.stem}.{name}.html")
    try:
        write_changes_page(asked or usual, page)
    except (InputError, OSError) as error:
        if asked:
            raise
        cause = error.strerror if isinstance(error, OSError) else "that name is taken"
        progress.say(f"No page was written to {usual}: {cause}. Give --page.")
        return None
    return asked or usual


def errors_page(name: str, scoring: Scoring, comparison: Comparison | None) -> ChangesPage:
    evaluation = scoring.evaluation
    scores = {**evaluation.by_class, "(all)": evaluation.overall}
    rows = [(key, own.precision, own.recall, own.f1, own.true) for key, own in scores.items()]
    statements = [f"{scoring.truth_name} scored it on {counted(evaluation.frames, 'frame')}, at an IoU of 0.5."]
    statements += [f"Not scored: {phrase}." for phrase in evaluation.not_scored]
    return ChangesPage(
        f"Errors of {name}",
        [*(comparison.statements if comparison else []), *statements],
        comparison_tables(comparison) if comparison else [(("class", "precision", "recall", "F1", "true"), rows)],
        ("true box", "found box"),
        _ERRORS,
        scoring.errors(),
        scoring.names,
        [(frame.ref, frame.size) for frame in scoring.frames],
        has_scores=True,
    )


def comparison_tables(comparison: Comparison) -> list[Table]:
    def table(heading: str, differences: dict[str, Difference], interval: str) -> Table:
        rows: list[Sequence[object]] = [
            (
                name,
                own.baseline,
                own.new,
                f"{own.f1:+.3f}",
                f"{own.low:+.3f} to {own.high:+.3f}",
                own.frames,
                _word(own),
            )
            for name, own in differences.items()
        ]
        return (heading, "baseline F1", "new F1", "change", interval, "frames", "verdict"), rows

    differences = comparison.differences
    by_class = table("class", {**differences.by_class, "(all)": differences.overall}, "95% interval")
    return [by_class, *[table("scene", differences.by_scene, "joint interval")] * (len(differences.by_scene) > 1)]


def _word(difference: Difference) -> str:
    return "too few to tell" if difference.too_small else difference.verdict
