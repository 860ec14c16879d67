"""Options that several commands share."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, ParamSpec

import typer

from labelfactory.core.errors import InputError
from labelfactory.core.extras import require_extra
from labelfactory.core.hardware import DEVICE_NAME
from labelfactory.core.times import parse_rate, parse_time

if TYPE_CHECKING:
    from labelfactory.media.sampling import Sampling
    from labelfactory.run.shards import Share

SOURCES_SKIPPED, CLASS_FAILED, UNFAMILIAR_FOOTAGE, NO_CYCLES = 3, 4, 4, 4
Given = ParamSpec("Given")


def checked_device(typed: str) -> str:
    if not re.fullmatch(DEVICE_NAME, typed.lower()):
        raise InputError(f"--device is auto, cpu, mps, cuda or cuda:N, and not '{typed}'.")
    return typed.lower()


RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, the --out of expand or detect.")]
RecipeName = Annotated[
    str,
    typer.Option(
        "--recipe", metavar="NAME|FILE", help="default, thorough, paper, grounding-dino, hand-over, or a YAML file."
    ),
]
MediaRoot = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the media is, if it has moved or lies apart.")
]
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
MEDIA_OR_URLS = typer.Argument(
    metavar="MEDIA", help="Videos, photos and folders of them, or URLs such as s3://plant/line3."
)
Engine = Annotated[
    Literal["local", "ray"], typer.Option(help="Where the work runs: in this process, or on Ray (see RAY_ADDRESS).")
]
Shrink = Annotated[bool, typer.Option("--shrink", help="Drop the frames of RUN that this command leaves out.")]
Shard = Annotated[
    str | None,
    typer.Option(metavar="I/N", help="As task I of N, only process a share. Then run once without it, to finish."),
]
Fps = Annotated[str | None, typer.Option(metavar="N", help="Frames a second to sample.  [default: 2]")]
EveryFrame = Annotated[bool, typer.Option("--every-frame", help="Sample every frame.")]
Start = Annotated[str, typer.Option(metavar="TIME", help="Start of each video, as 83.5 or 1:23.5.")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="End of each video.")]
ModelOut = Annotated[
    Path, typer.Option("--out", metavar="MODEL", help="The model folder. The same command resumes it.")
]
Networks = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The hand networks' folder or archive, in place of a download.")
]
Iterations = Annotated[int | None, typer.Option(min=1, metavar="N", help="Train for so many batches.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, metavar="N")]
Device = Annotated[str, typer.Option(metavar="NAME", callback=checked_device, help="auto, cpu, mps, cuda or cuda:N.")]
Sample = Annotated[int | None, typer.Option(min=1, metavar="N", help="A pilot on N frames spread over the media.")]
CameraSize = Annotated[
    str | None, typer.Option(metavar="WIDTHxHEIGHT", help="The size of picture to ask a USB camera for, as 1280x720.")
]
Subject = Annotated[str, typer.Option(metavar="NAME", help="Who did the work, for the table's column `subject`.")]
Product = Annotated[str, typer.Option(metavar="NAME", help="What was made, for the table's column `product`.")]
Names = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="A CSV of video,subject,product, where the recordings differ.")
]
TableOut = Annotated[Path, typer.Option("--out", metavar="TABLE", help="The step table to write.")]


def needs(extra: str) -> Callable[[Callable[Given, None]], Callable[Given, None]]:
    """Refuse a command before it imports anything, if the extra is not installed."""

    def guard(command: Callable[Given, None]) -> Callable[Given, None]:
        @wraps(command)
        def guarded(*arguments: Given.args, **options: Given.kwargs) -> None:
            require_extra(extra)
            command(*arguments, **options)

        return guarded

    return guard


def size_of(typed: str | None) -> tuple[int, int] | None:
    if typed is None:
        return None
    if not (given := re.fullmatch(r"\s*([1-9]\d{1,4})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*([1-9]\d{1,4})\s*", typed)):
        raise InputError(f"--camera-size is a width and a height in pixels, as in 1280x720. It is not '{typed}'.")
    return int(given[1]), int(given[2])


def share_of(shard: str | None) -> "Share | None":
    from labelfactory.run.shards import Share

    if shard is None:
        return None
    given = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)
    if not given or not 0 <= int(given[1]) <= int(given[2]) > 0:
        raise InputError(f"--shard is I/N, where I runs from 0 to N-1 or from 1 to N, as in 3/8. It is not '{shard}'.")
    return Share(int(given[1]), int(given[2]))


def sampling_of(
    fps: str | None, every_frame: bool, start: str, end: str | None, sample: int | None = None
) -> "Sampling":
    from labelfactory.media.sampling import Sampling

    if fps is not None and every_frame:
        raise InputError("Give --fps or --every-frame, not both.")
    rate = None if every_frame else parse_rate("2" if fps is None else fps)
    return Sampling(fps=rate, start=parse_time(start), end=None if end is None else parse_time(end), sample=sample)
