"""A FiftyOne dataset of frames, with a field of boxes."""

from collections.abc import Sequence
from datetime import UTC, datetime

import fiftyone as fo
from fiftyone.core.odm import get_db_conn
from pymongo import UpdateOne

from labelfactory.review.app.documents import COMPLETE, FIELD, Collection, Document
from labelfactory.review.pictures import Pictures
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source


def new_dataset(name: str, classes: Sequence[str]) -> fo.Dataset:
    dataset = fo.Dataset(name, persistent=True)
    dataset.media_type = "image"
    dataset.add_sample_field(FIELD, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)
    dataset.add_sample_field(COMPLETE, fo.EmbeddedDocumentField, embedded_doc_type=fo.Classification)
    for path, kind in {"source": fo.StringField, "time_s": fo.FloatField, "position": fo.IntField}.items():
        dataset.add_sample_field(path, kind)
    dataset.classes = {FIELD: list(classes)}
    dataset.app_config.active_fields = fo.ActiveFields(paths=[FIELD, COMPLETE])
    dataset.info["labelfactory_buttons"] = True  # The plugin's bar shows only on such a dataset.
    dataset.save()
    return dataset


def collection_of(dataset: fo.Dataset) -> Collection:
    collection: Collection = get_db_conn()[dataset._sample_collection_name]
    return collection


def add_frames(dataset: fo.Dataset, frames: Sequence[tuple[Source, Frame]], pictures: Pictures) -> list[str]:
    """Add them with no boxes, and return their sample ids."""
    samples = [
        fo.Sample(
            pictures.offer(source, frame.index),
            metadata=fo.ImageMetadata(width=frame.size[0], height=frame.size[1], mime_type="image/jpeg"),
            source=source.name.encode(errors="replace").decode(),
            time_s=frame.time_s,
            position=position,
        )
        for position, (source, frame) in enumerate(frames)
    ]
    return list(dataset.add_samples(samples))


def write_frames(collection: Collection, frames: Sequence[Document]) -> None:
    """Set the given fields of each frame. FiftyOne's own objects would take a minute over twenty thousand boxes."""
    now = {"last_modified_at": datetime.now(UTC)}
    updates = [UpdateOne({"_id": frame["_id"]}, {"$set": frame | now}) for frame in frames]
    if updates:
        collection.bulk_write(updates)
