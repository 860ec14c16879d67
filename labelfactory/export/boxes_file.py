"""The boxes file: every sampled frame and its accepted boxes, in the source's own pixels."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path
from labelfactory.export import coco
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state

_OPENING = '{"info": {"description": "labelfactory boxes file, model-labelled"'


def write_boxes_file(decisions: Decisions, out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. The boxes format is one file: give --out a name such as boxes.json.")
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as earlier:
            if earlier.read(len(_OPENING)) != _OPENING.encode():
                raise InputError(f"{out} exists and is not a boxes file from labelfactory. Choose another --out.")
    with atomic_path(out) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{_OPENING}, "format": 1}}')
        _write_list(file, "categories", coco.categories(decisions.job.class_names))
        _write_list(file, "images", ({"id": n, **frame_entry(*pair)} for n, pair in enumerate(decisions.frames(), 1)))
        _write_list(file, "annotations", _annotations(decisions))
        file.write("}\n")


def frame_entry(source: Source, frame: Frame) -> dict[str, Any]:
    entry: dict[str, Any] = {"file_name": source.name, "width": frame.size[0], "height": frame.size[1]}
    return entry if frame.time is None else entry | {"frame_index": frame.index, "time_s": float(frame.time)}


def _annotations(decisions: Decisions) -> Iterator[dict[str, Any]]:
    number = 0
    for image_id, (source, frame) in enumerate(decisions.frames(), 1):
        boxes = in_state(frame.boxes, State.ACCEPTED)
        columns = (boxes.xyxy, boxes["class_id"], boxes["score"], boxes["track"])
        rows = zip(box_ids(source, frame, boxes), *(column.tolist() for column in columns), strict=True)
        for box_id, corners, class_id, score, track in rows:
            number += 1
            extra = {"score": round(score, 4), "box_id": box_id} | ({"track_id": track} if track >= 0 else {})
            yield coco.annotation(number, image_id, class_id, corners) | extra


def _write_list(file: IO[str], key: str, entries: Iterable[dict[str, Any]]) -> None:
    file.write(f',\n"{key}": [')
    for number, entry in enumerate(entries):
        file.write((",\n" if number else "\n") + json.dumps(entry))
    file.write("]")
