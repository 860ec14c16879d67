"""The boxes file: every sampled frame and its accepted boxes, in the source's own pixels."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path, write_atomically
from labelfactory.core.shapes import shapes_of
from labelfactory.export.card import CARD_OPENINGS, dataset_card
from labelfactory.formats import coco
from labelfactory.quality.audit import Audit
from labelfactory.run.counted import first_numbers
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import PROVENANCE, Frame, box_ids
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.shapes import Frames, Shapes

Entry = dict[str, Any]
_KIND = "boxes file"


def write_boxes_file(
    decisions: Decisions,
    audit: Audit,
    footage: Footage,
    out: Path,
    make_shapes: Callable[[Frames], Shapes] | None = None,
    version: str = "",
) -> None:
    require_replaceable(out, _KIND)
    card = out.with_suffix(".card.md")
    if not any(_is_free_or_opens_with(card, opening) for opening in CARD_OPENINGS):
        raise InputError(f"{card} exists and is not a dataset card from labelfactory. Choose another --out.")
    shapes = make_shapes(decisions.frames) if make_shapes else None
    images = ({"id": number, **frame_entry(*pair)} for number, pair in enumerate(decisions.frames(), 1))
    # Other runs link their boxes by appearance, which the decisions do not keep.
    joined = first_numbers(decisions, footage) if decisions.job.command == "detect" else {}
    annotations = (
        entry | {"track_id": joined[entry["track_id"]]} if entry.get("track_id") in joined else entry
        for image_id, (source, frame) in enumerate(decisions.frames(), 1)
        for entry in annotations_of(
            source, frame, in_state(frame.boxes, State.ACCEPTED), image_id, shapes.of(source, frame) if shapes else None
        )
    )
    write_coco_form(out, _KIND, decisions.job, images, annotations)
    write_atomically(
        card, dataset_card(decisions, audit, "It holds every sampled frame and every accepted box.", shapes, version)
    )


def require_replaceable(out: Path, kind: str) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. A {kind} is one file: give --out a name that ends in .json.")
    if not _is_free_or_opens_with(out, _opening(kind)):
        raise InputError(f"{out} exists and is not a {kind} from labelfactory. Choose another --out.")


def write_coco_form(out: Path, kind: str, job: Job, images: Iterable[Entry], annotations: Iterable[Entry]) -> None:
    pilot = f', "pilot": {json.dumps(job.pilot_notice)}' * bool(job.pilot_notice)
    with atomic_path(out) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{_opening(kind)}{origin_of(job)}", "format": 2{pilot}}}')
        _write_list(file, "categories", coco.categories(job.class_names))
        _write_list(file, "images", images)
        _write_list(file, "annotations", (entry | {"id": number} for number, entry in enumerate(annotations, 1)))
        file.write("}\n")


def origin_of(job: Job) -> str:
    return "labelled elsewhere" if job.is_check else "model-labelled"


def frame_entry(source: Source, frame: Frame) -> Entry:
    entry: Entry = {"file_name": source.name, "width": frame.size[0], "height": frame.size[1]}
    return entry if frame.time is None else entry | {"frame_index": frame.index, "time_s": frame.time_s}


def annotations_of(
    source: Source, frame: Frame, boxes: Boxes, image_id: int, shaped: Boxes | None = None
) -> Iterator[Entry]:
    """`write_coco_form` numbers them. `shaped` are the same boxes with shapes. Tightening leaves a box its id."""
    shaped = boxes if shaped is None else shaped
    columns = (
        shaped.xyxy,
        boxes["class_id"],
        boxes["score"],
        boxes["track"],
        reviewed(boxes),
        *map(boxes.get, PROVENANCE),
    )
    rows = zip(box_ids(source, frame, boxes), shapes_of(shaped), *(column.tolist() for column in columns), strict=True)
    for box_id, shape, corners, class_id, score, track, by_person, carried, handed_as in rows:
        extra = {"score": round(score, 4), "box_id": box_id, "carried": carried} | (
            {"track_id": track} if track >= 0 else {}
        )
        extra |= {name: True for name, holds in (("reviewed", by_person), ("handed_over", handed_as)) if holds}
        yield coco.annotation(0, image_id, class_id, corners) | extra | coco.shape_keys(shape, frame.size)


def _opening(kind: str) -> str:
    return f'{{"info": {{"description": "labelfactory {kind}, '


def _is_free_or_opens_with(path: Path, opening: str) -> bool:
    if not path.is_file():
        return not path.is_dir()
    with path.open("rb") as earlier:
        return earlier.read(len(opening)) in (b"", opening.encode())


def _write_list(file: IO[str], key: str, entries: Iterable[Entry]) -> None:
    file.write(f',\n"{key}": [')
    for number, entry in enumerate(entries):
        file.write((",\n" if number else "\n") + json.dumps(entry))
    file.write("]")
