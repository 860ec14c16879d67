"""Summaries and scores as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.filesize import decimal

from labelfactory.cli.console import show, show_table
from labelfactory.cli.scene_tables import show_next_frames, show_scenes
from labelfactory.core.wording import counted
from labelfactory.export.dataset import DatasetCounts
from labelfactory.pipeline.summary import RunSummary
from labelfactory.quality.audit import Audit
from labelfactory.quality.evaluation import Evaluation, Score
from labelfactory.quality.grades import advice_on
from labelfactory.quality.statements import interval, provenance, share, statements

if TYPE_CHECKING:
    from labelfactory.pipeline.forecast import Forecast


def show_summary(summary: RunSummary, asks_for_frames: bool = True) -> None:
    result = summary.result
    if result is None and summary.finished:
        show("The run was finished, but its results cannot be read.")
    elif result is None:
        show(f"Unfinished: {summary.frames_done:,} of {counted(summary.frames_sampled, 'frame')} done.")
        show("Unless it is still running, run the same `expand` or `detect` again to resume.")
    else:
        total = result.total
        show_scenes(summary)
        _show_grades(summary)
        frames = f"{counted(total.frames, 'frame')}{' of a pilot' * summary.pilot}"
        show(f"{counted(total.accepted, 'box')} accepted, on {total.frames_with_boxes:,} of {frames}.")
        show(f"{result.shortcuts}\n".lstrip())
        prompts = {name: ", ".join(f"'{p.text}' {p.score:.2f}" for p in kept) for name, kept in summary.prompts.items()}
        rows = [
            (name, t.accepted, t.doubtful, t.rejected, prompts.get(name, "")) for name, t in result.by_class.items()
        ]
        header = ["class", "accepted", "doubtful", "rejected", *["prompt and score"] * bool(prompts)]
        show_table(header, [row[: len(header)] for row in rows])
        if result.by_camera:
            show()
            by_camera = [(name, t.frames, t.accepted, t.doubtful, t.rejected) for name, t in result.by_camera.items()]
            show_table(("camera", "frames", "accepted", "doubtful", "rejected"), by_camera)
        show()
        if result.dataset:
            place = f"{summary.run}@{summary.version}" if summary.is_past else summary.run / "dataset" / "data.yaml"
            show_dataset(str(place), result.dataset)
        if summary.version and not summary.is_past:
            show(f"Version: {summary.version}")
        if not summary.is_past:
            show(f"Report:  {summary.run / 'report.html'}")
        if result.audit.verdicts or result.audit.complete_frames:
            show("\n".join(["", provenance(result.audit), *statements(result.audit)]))
        if result.unreadable_frames:
            show(f"Unreadable frames: {result.unreadable_frames:,}")
    _show_problems(summary)
    for note in summary.notes:
        show(f"Note: {note}")
    if asks_for_frames:
        show_next_frames(summary)


def _show_grades(summary: RunSummary) -> None:
    if not summary.grades:
        return
    show_table(
        ("class", "grade", "why"), [(name, str(own.grade), own.evidence) for name, own in summary.grade_details.items()]
    )
    for sentence in advice_on(summary.grade_details):
        show(sentence)
    show()


def show_share(summary: RunSummary) -> None:
    show(f"This task is done. The run has {summary.frames_done:,} of {counted(summary.frames_sampled, 'frame')}.")
    _show_problems(summary)
    show("Once all tasks have ended, run the same command without --shard to finish.")


def _show_problems(summary: RunSummary) -> None:
    for name, problem in summary.problems.items():
        show(f"Not read in full: {name}: {problem}.")


def show_forecast(forecast: "Forecast") -> None:
    needed = forecast.evidence_bytes + forecast.dataset_bytes
    show(f"Frames: {forecast.frames:,} sampled, and {forecast.frames_left:,} still to do.")
    show(f"        The models will process about {forecast.keyframes:,} of those.")
    show(f"Time:   about {_hours(forecast.extracting_hours + forecast.finishing_hours)} on one worker.")
    show(f"        Finding candidates takes {_hours(forecast.extracting_hours)} of it, and more workers divide that.")
    show(f"Disk:   about {decimal(needed)}, and {decimal(forecast.free_bytes)} is free.")
    show(
        f"        {decimal(forecast.evidence_bytes)} of evidence, and "
        f"{decimal(forecast.dataset_bytes)} for up to {counted(forecast.images, 'dataset image')}."
    )
    show(f"\nExtrapolated from {counted(forecast.frames_timed, 'frame')}. {forecast.timed_on}")
    if forecast.hands_over:
        show("That is for the large models alone. The job will hand over to a small detector where it can.")
    if needed > forecast.free_bytes:
        show("That may not fit. Bound the dataset with --max-images or --max-size, or choose another --out.")


def _hours(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else f"{hours:.2f} hours ({hours * 60:.1f} minutes)"


def show_dataset(place: str, counts: DatasetCounts) -> None:
    show(f"Dataset: {place}")
    show(
        f"         {counted(counts.train + counts.val, 'image')} ({counts.train:,} train, {counts.val:,} val), "
        f"{counted(counts.boxes, 'box')} "
        f"({counts.masked_boxes:,} doubtful ignored)"
    )
    for reason, count in counts.left_out.items():
        show(f"         {count:,} left out: {reason}")


def show_audit(audit: Audit) -> None:
    if audit.checked:
        figures = {**audit.by_class, "(all)": audit}
        rows = [(name, share(f, audit), interval(f), f.checked, f.wrong) for name, f in figures.items()]
        show_table(("class", "precision", "95% interval", "checked", "wrong"), rows)
        show()
    show("\n".join(statements(audit)))


def show_evaluation(evaluation: Evaluation) -> None:
    show_scores("class", {**evaluation.by_class, "(all)": evaluation.overall})
    if len(evaluation.by_camera) > 1:
        show()
        show_scores("camera", evaluation.by_camera)
    overall = evaluation.overall
    show(
        f"\nPrecision {overall.precision:.3f} and recall {overall.recall:.3f}, "
        f"at IoU 0.5 on {counted(evaluation.frames, 'frame')}."
    )
    for phrase in evaluation.not_scored:
        show(f"Not scored: {phrase}.")


def show_comparison(evaluations: Mapping[str, Evaluation], by_class: bool = True) -> None:
    show_scores("", {name: evaluation.overall for name, evaluation in evaluations.items()})
    classes = sorted({name for evaluation in evaluations.values() for name in evaluation.by_class})
    rows = [
        [name, *(e.by_class[name].f1 if name in e.by_class else "" for e in evaluations.values())] for name in classes
    ]
    if by_class:
        show()
        show_table(("F1 by class", *evaluations), rows)
    for name, evaluation in evaluations.items():
        if evaluation.not_scored:
            show(f"Not scored for {name}: {'; '.join(evaluation.not_scored)}.")


def show_scores(heading: str, scores: Mapping[str, Score]) -> None:
    columns = {"precision": "precision", "recall": "recall", "F1": "f1", "AP50": "ap50", "mAP50-95": "map"}
    columns |= {"mask mAP": "mask_map", "found": "found", "true": "true"}
    cells = {title: [getattr(score, key, None) for score in scores.values()] for title, key in columns.items()}
    shown = {
        title: ["" if cell is None else cell for cell in own] for title, own in cells.items() if set(own) != {None}
    }
    show_table((heading, *shown), list(zip(scores, *shown.values(), strict=True)))
