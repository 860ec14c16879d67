"""Several cameras' videos of one recording. Their paths differ only in the camera's name."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.times import parse_time
from labelfactory.media.video import VIDEO_SUFFIXES


def parse_cameras(typed: Sequence[str]) -> dict[str, float]:
    """Each is NAME, or NAME=OFFSET."""
    cameras = {}
    for name, _, offset in (text.partition("=") for text in typed):
        if not name.strip() or name.strip() in cameras:
            raise InputError("Each --camera needs a name of its own, as in: --camera top --camera side=1.5")
        sign, size = (-1, offset.strip()[1:]) if offset.strip().startswith("-") else (1, offset.strip().lstrip("+"))
        cameras[name.strip()] = sign * float(parse_time(size or "0"))
    first = next(iter(cameras.values()), 0)
    return {name: offset - first for name, offset in cameras.items()}


def camera_of(path: Path, cameras: Sequence[str]) -> str | None:
    """The camera named last in the path, as a folder or a word of a name."""
    found = _mentions(path, cameras)
    return next(name for name in cameras if name.casefold() == found[-1][0].casefold()) if found else None


def views_of(path: Path, cameras: Sequence[str]) -> list[Path]:
    """`path` is the first camera's video."""
    if camera_of(path, cameras) != cameras[0]:
        raise InputError(f"{path} is not named for the first camera, '{cameras[0]}', nor in a folder of that name.")
    found = [path]
    for camera in cameras[1:]:
        text, mention = str(path.with_suffix("")), _mentions(path, cameras)[-1]
        stem = Path(text[: mention.start()] + camera + text[mention.end() :])
        files = [own for own in stem.parent.glob(f"{glob.escape(stem.name)}.*") if own.stem == stem.name]
        if not (videos := sorted(own for own in files if own.suffix.lower() in VIDEO_SUFFIXES)):
            raise InputError(f"{path} has no partner from the camera '{camera}', which would be {stem}{path.suffix}.")
        found.append(videos[0])
    return found


def _mentions(path: Path, cameras: Sequence[str]) -> list[re.Match[str]]:
    names = "|".join(map(re.escape, sorted(cameras, key=len, reverse=True)))
    return list(re.finditer(rf"(?i)(?<![^\W_])(?:{names})(?![^\W_])", str(path.with_suffix(""))))
