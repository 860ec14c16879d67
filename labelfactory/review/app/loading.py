"""Putting a run in the App: its queues, as much else as loads in a moment, and the saved views."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import fiftyone as fo
from bson import Binary, ObjectId
from fiftyone.core.utils import serialize_numpy_array

from labelfactory.core.arrays import spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import shapes_of
from labelfactory.review.app.datasets import add_frames, new_dataset
from labelfactory.review.app.documents import (
    FIELD,
    MASKS_FIELD,
    REJECTED_FIELD,
    Document,
    as_fields,
    completeness,
    in_shares,
    new_box,
)
from labelfactory.review.app.edits import LoadedBox, LoadedFrame
from labelfactory.review.pictures import Pictures
from labelfactory.review.ranking import RankedBox
from labelfactory.review.recording import shown_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason, State
from labelfactory.run.pictures import STATE_COLOURS
from labelfactory.run.shapes import Shapes
from labelfactory.run.spare_frames import random_frames

_MAX_FRAMES, _MAX_BOXES = 1000, 15_000
_MASK_SIDE, _MASK_COLOUR = 96, "#4aa8ff"
PANEL, WORKSPACE = "labelfactory_review", "review"
EDITOR_PANEL, EDITOR_WORKSPACE = "labelfactory_editor", "editor"
_ATTRIBUTES = {
    **dict.fromkeys(("state", "reason", "verdict", "purpose", "whole_track"), fo.StringField),
    **dict.fromkeys(("carried", "mask_disagrees"), fo.BooleanField),
    **dict.fromkeys(("track", "queue", "audit"), fo.IntField),
}


@dataclass(frozen=True)
class Load:
    frames: list[tuple[Source, Frame]]
    # By sample id, in the same order.
    loaded: dict[str, LoadedFrame]
    documents: list[Document]


def review_dataset(name: str, job: Job, has_masks: bool) -> fo.Dataset:
    dataset = new_dataset(name, list(job.present_classes.values()))
    dataset.add_sample_field(REJECTED_FIELD, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)
    fields = (FIELD, REJECTED_FIELD)
    for field in fields:
        for attribute, kind in _ATTRIBUTES.items():
            dataset.add_sample_field(f"{field}.detections.{attribute}", kind)
    dataset.add_sample_field("check_in_full", fo.BooleanField)
    if has_masks:
        dataset.add_sample_field(MASKS_FIELD, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)
        dataset.add_sample_field(f"{MASKS_FIELD}.detections.kind", fo.StringField)
        dataset.app_config.active_fields.paths.append(MASKS_FIELD)
    colours = STATE_COLOURS | {State.REJECTED: "#d73027"}
    by_state = [{"value": state.name.lower(), "color": colour} for state, colour in colours.items()]
    dataset.app_config.color_scheme = fo.ColorScheme(
        color_by="value",
        opacity=0.5 if has_masks else 0.7,  # A mask must not hide the colour of its part.
        fields=[{"path": field, "colorByAttribute": "state", "valueColors": by_state} for field in fields]
        + [{"path": MASKS_FIELD, "valueColors": [{"value": "mask", "color": _MASK_COLOUR}], "colorByAttribute": "kind"}]
        * has_masks,
    )
    dataset.info[PANEL] = True  # The panels show only on such a dataset.
    dataset.save()
    tabs = [fo.Panel(type=kind, pinned=True) for kind in ("Samples", PANEL, EDITOR_PANEL)]
    for workspace, tab in zip(("samples", WORKSPACE, EDITOR_WORKSPACE), tabs, strict=True):
        dataset.save_workspace(workspace, fo.Space(children=tabs, active_child=tab.component_id))
    return dataset


def load_frames(
    dataset: fo.Dataset,
    decisions: Decisions,
    queues: Mapping[str, Sequence[RankedBox]],
    pictures: Pictures,
    shapes: Shapes | None,
) -> Load:
    """Add the frames, and return their boxes to be written. `queues` are keyed by the attribute that ranks them."""
    ranks: dict[str, dict[str, int]] = {}
    for attribute, picks in queues.items():
        for rank, pick in enumerate(picks, 1):
            ranks.setdefault(pick.box.box_id, {})[attribute] = rank
    queued = {pick.box.frame_key for picks in queues.values() for pick in picks}
    frames, in_full = _choose(
        decisions, queued | {(own.digest, own.index) for own in (shapes.index.disagreeing if shapes else [])}
    )
    load, names = Load(frames, {}, []), decisions.job.class_names
    for sample_id, (source, frame) in zip(add_frames(dataset, frames, pictures), frames, strict=True):
        key, boxes, documents = (source.digest, frame.index), {}, []
        columns = (frame.boxes.get(name) for name in ("class_id", "score", "reason", "track", "carried"))
        rows = zip(shown_boxes(source, frame), *(c.tolist() for c in columns), strict=True)
        for box, class_id, score, code, track, carried in rows:
            label_id, reason = ObjectId(), Reason(code)
            boxes[str(label_id)] = LoadedBox(box=box, class_id=class_id, state=reason.state)
            document = new_box(label_id) | {
                "label": names[class_id],
                "bounding_box": in_shares(box.shown, frame.size),
                "confidence": round(score, 2),
                "state": reason.state.name.lower(),
                "reason": reason.text,
                "carried": carried,
            }
            documents.append(document | ({"track": track} if track >= 0 else {}) | ranks.get(box.box_id, {}))
        masks = _masks(shapes.of(source, frame), documents, frame.size) if shapes else []
        complete = key in decisions.verdicts.complete
        load.loaded[sample_id] = LoadedFrame(
            digest=key[0], index=key[1], time_s=frame.time_s, size=frame.size, complete=complete, boxes=boxes
        )
        flags = completeness(complete) | {"check_in_full": key in in_full}
        flags |= {MASKS_FIELD: {"_cls": "Detections", "detections": masks}} if masks else {}
        load.documents.append({"_id": ObjectId(sample_id), **flags, **as_fields(documents)})
    return load


def _masks(shaped: Boxes, boxes: Sequence[Document], size: tuple[int, int]) -> list[Document]:
    """Each names its box. The App stretches a mask over its bounds, so a large one need not be sent whole."""
    masks = []
    for box, shape in zip((own for own in boxes if own["state"] == "accepted"), shapes_of(shaped), strict=True):
        if shape.has_outline and (mask := shape.pixels(size)).area:
            step, box["mask_disagrees"] = max(1, max(mask.pixels.shape) // _MASK_SIDE), shape.disagrees
            pixels = Binary(serialize_numpy_array(mask.pixels[::step, ::step]))
            masks.append(
                new_box()
                | {"kind": "mask", "box": str(box["_id"]), "bounding_box": in_shares(mask.bounds, size), "mask": pixels}
            )
    return masks


def _choose(
    decisions: Decisions, queued: set[tuple[str, int]]
) -> tuple[list[tuple[Source, Frame]], set[tuple[str, int]]]:
    """Return the queues' frames with an even spread of the others, and a random few to check in full."""
    total = decisions.counts.total
    boxes_a_frame = max(1, (total.accepted + total.doubtful + total.rejected) / max(1, total.frames))
    evenly = set(spread(total.frames, min(_MAX_FRAMES, int(_MAX_BOXES / boxes_a_frame))))
    in_full, positions = {place.frame_key for place in random_frames(decisions)}, itertools.count()

    def wanted(source: Source, index: int) -> bool:
        key, position = (source.digest, index), next(positions)
        chosen = position in evenly or key in in_full or key in queued or key in decisions.verdicts.complete
        return chosen and source.name in decisions.distinct_sources

    frames = {(source.digest, frame.index): (source, frame.detached()) for source, frame in decisions.frames(wanted)}
    return sorted(frames.values(), key=lambda own: (_by_numbers(own[0].name), own[1].index)), in_full


def _by_numbers(name: str) -> list[str]:
    """A key by which frame2 comes before frame10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
