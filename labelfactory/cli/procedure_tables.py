"""A procedure and its check as text."""

from labelfactory.cli.console import show, show_table
from labelfactory.procedure.checking import ProcedureCheck
from labelfactory.procedure.document import numbered_steps
from labelfactory.procedure.instructions import MARKDOWN_NAME, PAGE_NAME, Instructions


def show_instructions(instructions: Instructions) -> None:
    rows = [
        (f"{w.number}. {w.label}", f"{w.usual_s:.1f}", ", ".join(w.objects))
        for w in numbered_steps(instructions.procedure.steps)
    ]
    show_table(("step", "usual, s", "objects"), rows)
    show(f"\nInstructions: {instructions.page}\nAs Markdown:  {instructions.markdown}")
    for path, name in ((instructions.page, PAGE_NAME), (instructions.markdown, MARKDOWN_NAME)):
        if path.name != name:
            show(f"{name} has been edited, so it is left as it is.")


def show_check(check: ProcedureCheck) -> None:
    for attempt in check.attempts:
        if attempt.video != check.video:
            show(f"\n{attempt.video}")
        rows = [
            (
                f"{own.number}. {own.label}",
                f"{own.seconds:.1f}" if own.seconds else "",
                f"{own.usual_s:.1f}",
                "; ".join(own.deviations) or "done",
            )
            for own in attempt.steps
        ]
        show_table(("step", "took, s", "usual, s", "result"), rows)
        show(f"\n{attempt.summary}")
    for note in check.notes:
        show(note)
