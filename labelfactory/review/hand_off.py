"""Handing frames to another tool: their pictures, and their boxes in that tool's own form."""

import io
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint, sole_writer
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.progress import Progress
from labelfactory.export.ledger import EDITED_FOLDER, Ledger
from labelfactory.formats import coco, cvat, label_studio
from labelfactory.formats.image import Images, LabeledImage
from labelfactory.formats.pairing import frame_name, plain_name
from labelfactory.review.sent_frames import as_sent, keep_sent
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state, states
from labelfactory.run.pictures import distinct_colour, within_roi
from labelfactory.run.scenes import NextFrame

# Each gives the names and texts of its files, from the images, the class names, their colours and a notice.
TOOLS: dict[str, Callable[[Images, Sequence[str], Sequence[str], str], Iterator[tuple[str, str]]]] = {
    "coco": coco.hand_off_files,
    "cvat": cvat.hand_off_files,
    "label-studio": label_studio.hand_off_files,
}
_IMAGES = "images"
_FOR_BROWSERS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
# What a picture's file may hold besides its pixels, and still be copied as it is.
_HARMLESS = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression", "gamma", "srgb"}


@dataclass(frozen=True)
class HandOff:
    frames: int
    boxes: int
    doubtful: int
    # Beside the pictures.
    files: list[str]


def at_random(decisions: Decisions, size: int) -> set[int]:
    """A test set needs these, since the most worthwhile frames are also the hardest."""
    frames = enumerate(decisions.frames())
    positions = [at for at, (source, frame) in frames if decisions.is_open(source, frame.index, frame.time_s)]
    return set(random.Random(decisions.job.run_id).sample(positions, min(size, len(positions))))


def positions_of(decisions: Decisions, frames: Sequence[NextFrame]) -> set[int]:
    wanted, keys = {(own.source, own.index) for own in frames}, (key for file in decisions.files() for key in file.keys)
    return {position for position, key in enumerate(keys) if key in wanted}


def write_hand_off(
    run: Run, decisions: Decisions, positions: Collection[int], tool: str, out: Path, progress: Progress
) -> HandOff:
    job, images, sent = decisions.job, [], []
    names = list(job.present_classes.values())
    colours = [distinct_colour(class_id) for class_id in job.present_classes]
    with run.footage() as footage, sole_writer(out):
        files = [name for name, _ in TOOLS[tool]([], names, colours, "")]
        ledger = Ledger(out, f"hand-off to {tool} of run {job.run_id}", [_IMAGES, *files])
        try:
            with progress.stage("Writing pictures", len(positions), "frames") as advance:
                for source, frame in decisions.frames_at(positions):
                    image, key = _labeled(source, frame, job.class_names), _picture_key(source, frame)
                    try:
                        if not ledger.keeps(path := f"{_IMAGES}/{image.file_name}", key):
                            ledger.put(path, key, _picture_file(source, frame, image.file_name, footage))
                        images.append(image)
                        sent.append(as_sent(source, frame))
                    except UnreadableError as error:
                        progress.damaged(f"{source.name}: {error}.")
                    advance(1)
            if len({image.file_name for image in images}) < len(images):
                raise InputError(
                    "Two of the pictures would have one name. Rename the photo that is called like a frame."
                )
            for name, text in TOOLS[tool](images, names, colours, job.pilot_notice):
                ledger.put(name, fingerprint(text), text.encode())
            keep_sent(run.hand_offs, decisions, sent)
            edited = ledger.commit()
        finally:
            ledger.discard_staged()
        mark_as_output(out / _IMAGES)
    if edited:
        progress.say(f"Files that may hold corrections ({len(edited)}) were moved to {out / EDITED_FOLDER}.")
    doubtful = sum(int(image.boxes["doubtful"].sum()) for image in images)
    return HandOff(len(images), sum(len(image.boxes) for image in images), doubtful, files)


def _labeled(source: Source, frame: Frame, class_names: Sequence[str]) -> LabeledImage:
    shown = frame.boxes.take(states(frame.boxes) != State.REJECTED)
    names, doubtful = np.array(class_names)[shown["class_id"]], states(shown) == State.DOUBTFUL
    boxes = Boxes(shown.xyxy, name=names, score=shown["score"], doubtful=doubtful)
    if source.is_video:
        return LabeledImage(frame_name(source.name, frame.index), boxes, frame.size, frame.index)
    needs_converting = PurePosixPath(source.name).suffix.lower() not in _FOR_BROWSERS
    return LabeledImage(plain_name(source.name) + ".png" * needs_converting, boxes, frame.size)


def _picture_key(source: Source, frame: Frame) -> str:
    unpainted = [source.roi, in_state(frame.boxes, State.ACCEPTED).xyxy.tolist()] if source.roi else []
    return fingerprint([source.digest, frame.index, *unpainted])


def _picture_file(source: Source, frame: Frame, name: str, footage: Footage) -> bytes:
    """A photo is copied, unless tools could disagree on how to show it, or it says where and by whom it was taken."""
    picture = within_roi(footage.picture(source, frame.index), source, frame.boxes)
    kind = _FOR_BROWSERS[PurePosixPath(name).suffix.lower()]
    if name == plain_name(source.name):
        with footage.locate(source).open("rb") as file:
            content: bytes = file.read()
        with suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(content)) as plain:
            shows_the_same = plain.mode in ("RGB", "L") and plain.convert("RGB").tobytes() == picture.tobytes()
            if shows_the_same and plain.format == kind and plain.info.keys() <= _HARMLESS:
                return content
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(picture)).save(buffer, kind, quality=95, subsampling=0)
    return buffer.getvalue()
