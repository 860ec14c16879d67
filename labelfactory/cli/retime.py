"""`retime`."""

from pathlib import Path
from typing import Annotated

import typer

from labelfactory.cli.options import Media
from labelfactory.core.times import parse_rate
from labelfactory.core.wording import counted


def retime(
    media: Media,
    fps: Annotated[str, typer.Option(metavar="N", help="The frames a second at which the videos were recorded.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the copies.")],
) -> None:
    """Copy videos that state no frame rate, or a wrong one, into MP4 files with the right times.

    Example: labelfactory retime recorder/ --fps 12.5 --out timed/
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.media import retiming

    copies = retiming.retime(media, parse_rate(fps), out, progress := TerminalProgress())
    show(f"Copied {counted(len(copies), 'video')} to {out}. Use them in place of the originals.")
    progress.exit_if_damaged()
