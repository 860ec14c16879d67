"""`templates pick`, `templates cut` and `templates check`."""

import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from labelfactory.cli.options import Media, NoBrowser, Port, RecipeName
from labelfactory.core.errors import InputError
from labelfactory.core.times import parse_time

app = typer.Typer(help="Make and check the crops that say what to find.", no_args_is_help=True)


@app.command()
def pick(
    media: Media,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The templates folder to add to.")] = Path("crops"),
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="A class to draw; repeat it for more.  [default: those in --out]"),
    ] = None,
    frames: Annotated[int, typer.Option(min=1, max=500, metavar="N", help="How many frames to offer.")] = 24,
    no_suggestions: Annotated[
        bool, typer.Option("--no-suggestions", help="Start with empty frames, and no model.")
    ] = False,
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Confirm or draw boxes on varied frames, in the browser. The crops and the frames are saved for `expand`.

    Example: labelfactory templates pick line3/ --class bolt --class washer --out crops
    """
    from labelfactory.cli.announcing import announcer
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.picking import pick_templates

    hint = "Give each part on a frame its box, and press Enter. The page says when you have done enough."
    saved, complete = pick_templates(
        media, out, classes or [], announcer(not no_browser, hint), frames, port, TerminalProgress(), not no_suggestions
    )
    if not saved:
        show("No box was drawn or confirmed, so no template was saved.")
        return
    show(f"Complete frames: {complete}." + " Labels are much better with a few of those." * (not complete) + "\n")
    _show_saved(saved, out)
    command = ["labelfactory", "expand", *media, "--templates", out, "--out", "runs/first", "--sample", 40]
    show(f"  {shlex.join(map(str, command))}")


@app.command()
def cut(
    media: Media,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The templates folder to add to.")],
    boxes: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A file or folder of labels, in any format that is read.")
    ] = None,
    per_class: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many crops of each class to take from --boxes.")
    ] = 10,
    box: Annotated[
        str | None, typer.Option(metavar="L,T,R,B", help="One box: left, top, right and bottom, in pixels.")
    ] = None,
    time: Annotated[str | None, typer.Option("--time", metavar="TIME", help="When --box is seen in a video.")] = None,
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="The class of --box, or _not.")
    ] = None,
) -> None:
    """Cut templates from boxes that you already have.

    Example: labelfactory templates cut photos/ --boxes coco.json --out crops

    Example: labelfactory templates cut line3.mp4 --time 1:23.5 --box 410,220,470,290 --class nut --out crops
    """
    from labelfactory.cli.console import TerminalProgress
    from labelfactory.labeling.templates.cutting import cut_at, cuts_from_file, save_cuts

    if boxes is not None and box is None and time is None and class_name is None:
        cuts = cuts_from_file(media, boxes, per_class, out, TerminalProgress())
    elif boxes is None and box is not None and class_name is not None and len(media) == 1:
        cuts = [cut_at(media[0], None if time is None else parse_time(time), _corners(box), class_name)]
    else:
        raise InputError(
            "Give --boxes alone, or give one video or photo with --box and --class (and --time for a video)."
        )
    _show_saved({path for paths in save_cuts(cuts, out).values() for path in paths}, out)


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The templates folder.")], recipe: RecipeName = "default"
) -> None:
    """Name odd, tiny and duplicate crops, and classes that will be confused.

    Example: labelfactory templates check crops
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.core.recipe import load_recipe
    from labelfactory.pipeline.check import check_folder

    findings = check_folder(folder, load_recipe(recipe), TerminalProgress())
    for finding in findings:
        show(f"{finding.kind}: {finding.message}")
    if not findings:
        show("Nothing wrong was found.")


def _show_saved(crops: set[Path], out: Path) -> None:
    from labelfactory.cli.console import show, show_table

    counts = sorted(Counter(path.parent for path in crops).items())
    show_table(("class", "crops", "folder"), [(folder.name, count, str(folder)) for folder, count in counts])
    show(f"\nNext:\n  labelfactory templates check {shlex.quote(str(out))}")


def _corners(text: str) -> tuple[float, ...]:
    fields = re.split(r"\s*[,;]\s*|\s+", text.strip(" []()"))
    corners = tuple(float(field) for field in fields if re.fullmatch(r"-?\d{1,9}(\.\d*)?", field))
    if len(fields) != 4 or len(corners) != 4 or corners[2] <= corners[0] or corners[3] <= corners[1]:
        raise InputError(
            f"--box {text} is not left,top,right,bottom in pixels, with right after left and bottom after top."
        )
    return corners
