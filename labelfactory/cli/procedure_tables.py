"""A procedure and its check as text."""

from labelfactory.cli.console import show, show_table
from labelfactory.procedure.checking import Check
from labelfactory.procedure.document import works_of
from labelfactory.procedure.instructions import MARKDOWN_NAME, PAGE_NAME, Written


def show_instructions(written: Written) -> None:
    rows = [
        (f"{w.number}. {w.label}", f"{w.usual_s:.1f}", ", ".join(w.objects)) for w in works_of(written.procedure.steps)
    ]
    show_table(("step", "usual, s", "objects"), rows)
    show(f"\nInstructions: {written.page}\nAs Markdown:  {written.markdown}")
    for path, name in ((written.page, PAGE_NAME), (written.markdown, MARKDOWN_NAME)):
        if path.name != name:
            show(f"{name} has been edited, so it is left as it is.")


def show_check(check: Check) -> None:
    for attempt in check.attempts:
        rows = [
            (
                f"{own.number}. {own.label}",
                f"{own.seconds or 0:.1f}",
                f"{own.usual_s:.1f}",
                "; ".join(own.findings) or "done",
            )
            for own in attempt.steps
        ]
        show_table(("step", "took, s", "usual, s", "result"), rows)
        show(f"\n{attempt.verdict}")
    for note in check.notes:
        show(note)
