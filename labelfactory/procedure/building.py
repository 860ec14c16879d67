"""`procedure build`: experts' videos in, and a procedure with its instructions out."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from labelfactory.core.arrays import Array
from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import StrPath, file_digest, paths_of, sole_writer, write_atomically
from labelfactory.core.outputs import is_output, mark_as_output, require_absent, require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.yaml_file import YamlFile
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.document import require_known_format
from labelfactory.procedure.drafting import as_yaml, draft, unnamed_steps
from labelfactory.procedure.experts import open_videos, rows_of, take_of
from labelfactory.procedure.folder import (
    REFERENCE_NAME,
    YAML_NAME,
    ProcedureFolder,
    Reference,
    objects_copy,
    other_video_copies,
    video_copy,
)
from labelfactory.procedure.instructions import Instructions, write_instructions
from labelfactory.procedure.library import best_matches, library_files
from labelfactory.procedure.objects.finder import ObjectFinder
from labelfactory.procedure.observations import FPS, detection_interval, observe
from labelfactory.procedure.signing import is_edited, write_unless_edited
from labelfactory.procedure.takes import Take
from labelfactory.report.videos import write_video
from labelfactory.run.pictures import shrunk
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import work_area_of
from labelfactory.segmentation.features.videos import VideoFeatures
from labelfactory.segmentation.settings import FeatureSettings

_COPY_FPS, _COPY_SIDE = 2 * FPS, 1280


@dataclass(frozen=True)
class BuiltProcedure:
    # Beside procedure.yaml, if a person has edited that.
    draft: Path
    instructions: Instructions


def build(
    video: StrPath | Iterable[StrPath],
    out: StrPath,
    table: StrPath | None = None,
    objects: StrPath | None = None,
    library: StrPath | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
    title: str = "",
) -> BuiltProcedure:
    """The first video gives the steps and their pictures, and any others show how people differ in doing them.

    `objects` is a detector's or a classifier's folder.
    """
    table, objects, library = (Path(own) if own else None for own in (table, objects, library))
    videos, out, files = open_videos(paths_of(video), progress), Path(out), library_files(library) if library else []
    _require_ours(out)
    ticks, rows = videos[0], rows_of(videos, table, progress) if table else [None] * len(videos)
    earlier = _edited_earlier(out, ticks)
    if not objects and earlier and earlier.objects_digest:
        objects = objects_copy(out, earlier.objects_digest)
    finder, extractor = ObjectFinder(objects, device) if objects else None, FeatureExtractor(FeatureSettings(), device)
    with sole_writer(out):
        activities, classes = (
            [VideoFeatures(own, extractor).activity for own in videos],
            finder.classes if finder else [],
        )
        work_area = work_area_of(activities)
        observations = observe(ticks, extractor, work_area, finder, progress)
        steps = rows[0] or unnamed_steps(observations, classes)
        takes = [Take(observations.features, np.arange(ticks.count))]
        for other, its_rows in zip(videos[1:], rows[1:], strict=True):
            seen = observe(other, extractor, work_area, None, progress)
            takes.append(take_of(other.path, seen, its_rows, steps, takes[0]))
        mark_as_output(out / "expert")
        sharpness = _copied(ticks, video_copy(out, ticks.digest), progress)
        sharpness[np.arange(len(sharpness)) % detection_interval(finder) > 0] = np.nan
        drafted = draft(title or ticks.path.stem, steps, observations, sharpness, classes)
        if files:
            _illustrate(drafted["steps"], ticks, files, out, device)
        for file in finder.files if finder else ():
            write_atomically(objects_copy(out, finder.digest) / file.name, file.read_bytes())  # type: ignore[union-attr]
        digests = ticks.digest, extractor.digests["backbone"], finder.digest if finder else ""
        Reference(*digests, float(ticks.seconds), takes, np.mean(activities, axis=0), work_area).save(out)
        for old in other_video_copies(out, ticks.digest):
            old.unlink()
        written, folder = write_unless_edited(out / YAML_NAME, as_yaml(drafted)), ProcedureFolder(out, device)
        folder.finder = finder  # It is the same model as the folder's copy, and may be loaded already.
        return BuiltProcedure(written, write_instructions(folder))


def _require_ours(out: Path) -> None:
    require_folder(out)
    if (out / YAML_NAME).is_file() and not is_edited(out / YAML_NAME):
        require_known_format(YamlFile(out / YAML_NAME, fold_keys=True))
    if (out / REFERENCE_NAME).exists():
        # Loading refuses a later format. A damaged file is what building again mends.
        with suppress(DamagedFileError):
            Reference.load(out)
    else:
        folders = (out / "expert", out / "pictures")
        require_absent((own for own in folders if not is_output(own) and any(own.glob("*"))), "a procedure")


def _edited_earlier(out: Path, ticks: Ticks) -> Reference | None:
    if not is_edited(out / YAML_NAME) or not (out / REFERENCE_NAME).exists():
        return None
    if (earlier := Reference.load(out)).video_digest != ticks.digest:
        raise InputError(f"{out / YAML_NAME} has been edited, and its times are another video's. Choose another --out.")
    return earlier


def _copied(ticks: Ticks, copy: Path, progress: Progress) -> Array:
    """Write a small copy, from which pictures are made after any edit. Return each tick's sharpness."""
    sharpness: list[float] = []

    def frames() -> Iterator[tuple[Fraction, Image.Image]]:
        count = ticks.count * _COPY_FPS // FPS
        with progress.stage("Copying the video", count, "frames") as advance:
            for at, picture in enumerate(ticks.pictures(np.arange(count) * FPS / _COPY_FPS)):
                small = shrunk(picture, _COPY_SIDE)
                if not at * FPS % _COPY_FPS:
                    sharpness.append(cv2.Laplacian(np.asarray(small.convert("L")), cv2.CV_32F).var())
                yield Fraction(at, _COPY_FPS), small
                advance(1)

    write_video(copy, frames())
    return np.array(sharpness)


def _illustrate(entries: list[dict[str, Any]], ticks: Ticks, files: list[Path], out: Path, device: str) -> None:
    frames = [ImageOps.contain(own, (448, 448)) for own in ticks.pictures(round(e["picture"] * FPS) for e in entries)]
    for entry, file in zip(entries, best_matches(frames, files, device), strict=True):
        entry["illustration"] = f"illustrations/{file.stem[:60]}-{file_digest(file)[:6]}{file.suffix}"
        if not (out / entry["illustration"]).exists():
            write_atomically(out / entry["illustration"], file.read_bytes())
