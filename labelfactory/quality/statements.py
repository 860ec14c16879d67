"""An audit in sentences. The terminal, the report and the dataset card all use these."""

from labelfactory.core.wording import counted
from labelfactory.quality.audit import Audit, Precision, Recall


def interval(figure: Precision | Recall) -> str:
    return f"{figure.low:.1%} to {figure.high:.1%}"


def provenance(audit: Audit) -> str:
    if not audit.verdicts and not audit.complete_frames:
        return "Model-labelled by labelfactory. No person has checked these boxes."
    counts = {
        "Boxes with a verdict": audit.verdicts,
        "Of those, disputed": audit.disputed,
        "Frames marked complete": audit.complete_frames,
        "Test frames, kept out of the dataset": audit.test_frames,
    }
    return "Model-labelled by labelfactory, then reviewed in part." + "".join(
        f" {name}: {count:,}." for name, count in counts.items() if count
    )


def statements(audit: Audit) -> list[str]:
    lines = _on_precision(audit)
    if recall := audit.recall:
        lines.append(
            f"Recall {recall.recall:.1%} (95% interval {interval(recall)}), before correction, "
            f"of {counted(recall.parts, 'part')} on {counted(recall.frames, 'complete frame')}."
            + (" The labels have changed since some of those were checked." if recall.stale else "")
        )
    return lines


def _on_precision(audit: Audit) -> list[str]:
    if audit.precision is None:
        return ["Precision is not measured: no audit sample has been checked yet."]
    lines = [
        f"Precision {audit.precision:.1%} (95% interval {interval(audit)}): {audit.wrong:,} wrong in a random "
        f"{audit.checked:,} of the {audit.population:,} accepted boxes that nobody had reviewed."
    ]
    if audit.effective_checks < audit.checked:
        lines.append(f"Some share a track, so they are worth {audit.effective_checks:g} independent checks.")
    if audit.unanswered:
        lines.append(
            f"Boxes of the sample with no verdict: {audit.unanswered:,}. "
            "If they were skipped for being hard, the figure is too high."
        )
    return [*lines, _on_target(audit)]


def _on_target(audit: Audit) -> str:
    target, left = f"{100 * audit.target:g}%", audit.population - audit.checked
    if audit.stale:
        return "This audit is stale: the labels have changed since its sample was drawn. Audit again."
    if not left:
        return "That is all of them, and each wrong one has been corrected."
    if audit.more_checks is None:
        return f"At this rate of errors no number of checks will show {target}. Review more, then audit again."
    if not audit.more_checks:
        return f"That shows a precision of at least {target}."
    if audit.more_checks == left:
        return f"The run has too few distinct parts for a sample to show {target}. Check the other {left:,}."
    return f"Showing {target} needs about {counted(audit.more_checks, 'more check')}, if errors stay this rare."
