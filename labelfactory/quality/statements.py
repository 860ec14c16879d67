"""An audit in sentences. The terminal, the report and the dataset card all use these."""

from labelfactory.core.wording import counted
from labelfactory.quality.audit import Audit, Precision, Recall

OWN_ORIGIN, GIVEN_ORIGIN = "Model-labelled by labelfactory", "Labelled elsewhere and checked by labelfactory"


def interval(figure: Precision | Recall) -> str:
    return f"{figure.low:.1%} to {figure.high:.1%}"


def share(figure: Precision, audit: Audit) -> str:
    """While part of the sample is unanswered, the share of right answers says nothing by itself."""
    return "open" if audit.unanswered else f"{figure.precision:.1%}"


def provenance(audit: Audit) -> str:
    origin = GIVEN_ORIGIN if audit.are_given else OWN_ORIGIN
    if not audit.verdicts and not audit.complete_frames:
        return f"{origin}." + " No person has checked these boxes." * (not audit.are_given)
    counts = {
        "Boxes with a verdict": audit.verdicts,
        "Of those, disputed": audit.disputed,
        "Frames marked complete": audit.complete_frames,
        "Test frames, kept out of the dataset": audit.test_frames,
    }
    return f"{origin}, then reviewed in part." + "".join(
        f" {name}: {count:,}." for name, count in counts.items() if count
    )


def statements(audit: Audit) -> list[str]:
    lines = _on_precision(audit)
    if recall := audit.recall:
        lines.append(
            f"Recall {recall.recall:.1%} (95% interval {interval(recall)}), before correction, "
            f"of {counted(recall.parts, 'part')} on {counted(recall.frames, 'random frame')}."
            + (" The labels have changed since some of those were checked." if recall.stale else "")
        )
    elif audit.random_frames_complete < audit.random_frames:
        lines.append(
            "Recall is not measured until every frame of the editor's list 'Check in full' is complete. "
            f"So far that is {audit.random_frames_complete} of {audit.random_frames}."
        )
    return lines


def _on_precision(audit: Audit) -> list[str]:
    if audit.precision is None and audit.unanswered < audit.sampled:
        return [
            f"Precision is not measured yet: {audit.sampled - audit.unanswered:,} of the audit sample's "
            f"{audit.sampled:,} boxes were judged outside its view. Judge the rest in the view 'Audit sample'."
        ]
    if audit.precision is None:
        return ["Precision is not measured: no audit sample has been checked yet."]
    if audit.unanswered:
        return [
            f"Precision is between {audit.low:.1%} and {audit.high:.1%} (95% interval), whatever the unanswered boxes "
            f"turn out to be. Of a random {audit.sampled:,} of the {audit.population:,} accepted boxes that nobody had "
            f"reviewed, {audit.checked - audit.wrong:,} were right, {audit.wrong:,} wrong, and {audit.unanswered:,} "
            "unanswered.",
            _on_target(audit),
        ]
    lines = [
        f"Precision {audit.precision:.1%} (95% interval {interval(audit)}): {audit.wrong:,} wrong in a random "
        f"{audit.checked:,} of the {audit.population:,} accepted boxes that nobody had reviewed."
    ]
    if audit.effective_checks < audit.checked:
        lines.append(f"Some share a track, so they are worth {audit.effective_checks:g} independent checks.")
    return [*lines, _on_target(audit)]


def _on_target(audit: Audit) -> str:
    target, left = f"the target of {100 * audit.target:g}%", audit.population - audit.checked
    if audit.stale:
        return "This audit is stale: the labels have changed since its sample was drawn. Audit again."
    if not left:
        return "That is all of them, and each wrong one has been corrected."
    if audit.unanswered and audit.more_checks != 0:
        return f"That does not show {target}. Answer the rest of the sample, which narrows the interval."
    if audit.more_checks is None:
        return f"At this rate of errors no number of checks will show {target}. Review more, then audit again."
    if not audit.more_checks:
        return f"That shows a precision of at least {target}."
    if audit.more_checks == left:
        return f"The run has too few distinct parts for a sample to show {target}. Check the other {left:,}."
    return f"Showing {target} needs about {counted(audit.more_checks, 'more check')}, if errors stay this rare."
