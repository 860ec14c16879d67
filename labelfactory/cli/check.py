"""`check`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labelfactory.cli.options import CLASS_FAILED, SOURCES_SKIPPED, AsJson, Device, Media, RecipeName
from labelfactory.cli.stopping import resumable
from labelfactory.core.wording import counted

if TYPE_CHECKING:
    from labelfactory.pipeline.check_labels import CheckResult


def check(
    media: Media,
    labels: Annotated[Path, typer.Option("--labels", metavar="LABELS", help="The labels, in any format that is read.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")],
    recipe: RecipeName = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Rank the likely errors in anyone's labels, and make a run in which to review and mend them.

    Example: labelfactory check photos/ --labels vendor.json --out runs/vendor
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.core.recipe import load_recipe
    from labelfactory.pipeline import check_labels

    with resumable():
        result = check_labels.check(media, labels, out, load_recipe(recipe).on(device), TerminalProgress())
    if as_json:
        print(json.dumps(asdict(result), indent=1, default=str))
    else:
        show_suspects(result)
        for name, problem in result.problems.items():
            show(f"Not read in full: {name}: {problem}.")
        folder = shlex.quote(str(out))
        show("\nNext: review them, the likeliest first, and write the mended labels as they came:")
        show(f"  labelfactory review open {folder}\n  labelfactory export {folder} --format given --out mended")
    if result.f1 < check_labels.USEFUL_F1 or result.problems:
        raise typer.Exit(SOURCES_SKIPPED if result.f1 >= check_labels.USEFUL_F1 else CLASS_FAILED)


def show_suspects(result: "CheckResult") -> None:
    from labelfactory.cli.console import show, show_table
    from labelfactory.pipeline.check_labels import USEFUL_F1

    show(f"Checked {counted(result.labels, 'label')} on {counted(result.frames, 'frame')}, by fits on other frames.")
    show(f"Those fits agree with the labels at an F1 of {result.f1:.2f}.\n")
    show_table(
        ("problem", "likely", "listed"), [(name, result.likely[name], own) for name, own in result.suspects.items()]
    )
    show(f"\nSuspects: {result.suspects_file}")
    if result.f1 < USEFUL_F1:
        show("Note: the fits have learnt too little for this list to be trusted. Check more frames at once.")
