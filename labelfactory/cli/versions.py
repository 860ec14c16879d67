"""`versions` and `diff`."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from labelfactory.cli.options import AsJson, MediaRoot, RunFolder
from labelfactory.cli.results import Page


def versions(run: RunFolder, as_json: AsJson = False) -> None:
    """List the datasets that a run has published. RUN@VERSION stands for one wherever a run is only read.

    Example: labelfactory versions runs/line3
    """
    from labelfactory.cli.console import say, show, show_table
    from labelfactory.pipeline.versions import list_versions, open_run

    listed = list_versions(opened := open_run(run))
    for path in opened.versions.damaged():
        say(f"{path} is damaged, and is not listed. Restore it from a copy.")
    if as_json:
        print(json.dumps([version.model_dump(mode="json") for version in listed], indent=1))
    elif not listed:
        show(f"{run} has published no dataset yet. Finish its `expand`, or if `detect` made it, review it first.")
    else:
        rows = [
            (
                own.version,
                f"{own.at.astimezone():%Y-%m-%d %H:%M}",
                own.train,
                own.val,
                own.boxes,
                _in_brief(own.grades),
                own.cause,
            )
            for own in listed
        ]
        show_table(("version", "time", "train", "val", "boxes", "grades", "cause"), rows)


def diff(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="A run, RUN@VERSION, or labels in any format that is read.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same.")],
    page: Page = None,
    as_json: AsJson = False,
    media_root: MediaRoot = None,
) -> None:
    """Count the boxes that were added, removed, moved and reclassed, and write a page that shows some.

    Example: labelfactory diff runs/line3@3f9c2a71be runs/line3
    """
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.pipeline.diff import diff_with_page
    from labelfactory.pipeline.pages import write_page
    from labelfactory.report.changes import require_free

    if page:
        require_free(page)
    with diff_with_page(old, new, media_root, progress := TerminalProgress()) as (result, content):
        written = write_page(content, page, new, "diff", progress)
    if as_json:
        print(json.dumps(asdict(result) | {"page": written and str(written)}, indent=1))
        return
    for table in result.tables:
        show_table(*table)
        show()
    show("\n".join([*result.statements, *[f"Pictures: {written}"] * bool(written)]))


def _in_brief(grades: dict[str, str]) -> str:
    return ", ".join(f"{count} {grade}" for grade, count in Counter(grades.values()).most_common())
