"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labelfactory.core.errors import InputError
from labelfactory.core.times import parse_rate, parse_time

if TYPE_CHECKING:
    from labelfactory.media.sampling import Sampling

SOURCES_SKIPPED = 3

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, the --out of expand.")]
RecipeName = Annotated[
    str, typer.Option("--recipe", metavar="NAME|FILE", help="default, paper, grounding-dino, or a YAML file.")
]
MediaRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the media is now, if it has moved.")]
MaxImages = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Bound the dataset, balanced by class and camera.")
]
MaxSize = Annotated[int | None, typer.Option(min=32, metavar="PX", help="Shrink dataset images to this longer side.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, metavar="N", help="The App's port.  [default: 5151, or the next free]")
]
NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Only print the App's address.")]
Media = Annotated[list[Path], typer.Argument(metavar="MEDIA", help="Videos, photos and folders of them.")]
Fps = Annotated[str | None, typer.Option(metavar="N", help="Frames a second to sample.  [default: 2]")]
EveryFrame = Annotated[bool, typer.Option("--every-frame", help="Sample every frame.")]
Start = Annotated[str, typer.Option(metavar="TIME", help="Start of each video, as 83.5 or 1:23.5.")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="End of each video.")]


def sampling_of(
    fps: str | None, every_frame: bool, start: str, end: str | None, sample: int | None = None
) -> "Sampling":
    from labelfactory.media.sampling import Sampling

    if fps is not None and every_frame:
        raise InputError("Give --fps or --every-frame, not both.")
    rate = None if every_frame else parse_rate("2" if fps is None else fps)
    return Sampling(fps=rate, start=parse_time(start), end=None if end is None else parse_time(end), sample=sample)
