"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
