"""Writing a dataset's images, on any engine."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Advance, Progress
from labelfactory.engine.base import Engine
from labelfactory.export.choosing import DatasetImages
from labelfactory.export.items import DatasetImage
from labelfactory.export.ledger import Ledger, stage
from labelfactory.run.footage import Footage

_IMAGES_A_TASK = 64
# Only this many images' labels are in memory at a time.
_IMAGES_A_ROUND = 20_000


class _Wanted(NamedTuple):
    number: int
    name: str
    item: DatasetImage


def write_images(
    items: DatasetImages,
    name_of: Callable[[DatasetImage], str],
    ledger: Ledger,
    footage: Footage,
    engine: Engine,
    progress: Progress,
) -> list[int]:
    """Return the places among `items` of those that cannot be decoded."""
    named = (_Wanted(number, name_of(own), own) for number, item in enumerate(items) for own in item.images())
    unreadable = set()
    with progress.stage("Writing images", len(items), "images") as advance:
        while batch := list(islice(named, _IMAGES_A_ROUND)):
            wanted = [image for image in batch if not ledger.keeps(image.name, _key(image.item))]
            advance(_frames_in(batch) - _frames_in(wanted))
            tasks = list(_tasks(wanted))
            staged = dict(engine.map(partial(_stage_images, footage, ledger.staging), tasks, "cpu", advance))
            if len(staged) < len(tasks):
                raise InputError("Some images were not written, since their workers kept dying. Run it again.")
            for number, digests in staged.items():
                for image in tasks[number]:
                    if image.name in digests:
                        ledger.takes(image.name, _key(image.item), digests[image.name])
                    else:
                        unreadable.add(image.number)
    return sorted(unreadable)


def _tasks(wanted: Sequence[_Wanted]) -> Iterator[list[_Wanted]]:
    """A task reads one stretch of one video, or some photos."""
    for _, group in groupby(wanted, key=lambda image: image.item.source.is_video and image.item.source.name):
        same = list(group)
        yield from (same[at : at + _IMAGES_A_TASK] for at in range(0, len(same), _IMAGES_A_TASK))


def _stage_images(footage: Footage, staging: Path, task: list[_Wanted], advance: Advance) -> dict[str, str]:
    digests = {}
    for (source, index), own in groupby(task, key=lambda image: (image.item.source, image.item.frame.index)):
        images = list(own)
        with suppress(UnreadableError):
            picture = footage.picture(source, index)
            for _, name, item in images:
                item.painted(picture).save(buffer := io.BytesIO(), "JPEG", quality=95)
                digests[name] = stage(staging / name, [buffer.getvalue()])
        advance(_frames_in(images))
    return digests


def _frames_in(images: Sequence[_Wanted]) -> int:
    return sum(not image.item.tile for image in images)


def _key(item: DatasetImage) -> str:
    painted = [item.painted_regions.tolist(), item.labels.xyxy.tolist()] if len(item.painted_regions) else None
    return fingerprint(
        [item.source.content_key, item.frame.index, item.size, painted, *[item.window] * bool(item.tiles)]
    )
