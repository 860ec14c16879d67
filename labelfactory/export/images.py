"""Writing a dataset's images, on any engine."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Advance, Progress
from labelfactory.engine.base import Engine
from labelfactory.export.items import Item
from labelfactory.export.ledger import Ledger, stage
from labelfactory.run.footage import Footage

_IMAGES_A_TASK = 64


def write_images(
    items: dict[str, Item], ledger: Ledger, footage: Footage, engine: Engine, progress: Progress
) -> list[str]:
    """`items` are by file name. Return the names of those that cannot be decoded."""
    unreadable = []
    with progress.stage("Writing images", len(items), "images") as advance:
        wanted = [(name, item) for name, item in items.items() if not ledger.keeps(name, _key(item))]
        advance(len(items) - len(wanted))
        tasks, done = list(_tasks(wanted)), 0
        for number, digests in engine.map(partial(_stage_images, footage, ledger.staging), tasks, "cpu", advance):
            done += 1
            for name, item in tasks[number]:
                if name in digests:
                    ledger.takes(name, _key(item), digests[name])
                else:
                    unreadable.append(name)
    if done < len(tasks):
        raise InputError("Some images were not written, since their workers kept dying. Run the same command again.")
    return unreadable


def _tasks(wanted: Sequence[tuple[str, Item]]) -> Iterator[list[tuple[str, Item]]]:
    """A task reads one stretch of one video, or some photos."""
    for _, same in groupby(wanted, key=lambda pair: pair[1].source.is_video and pair[1].source.name):
        while task := list(islice(same, _IMAGES_A_TASK)):
            yield task


def _stage_images(footage: Footage, staging: Path, task: list[tuple[str, Item]], advance: Advance) -> dict[str, str]:
    digests = {}
    for name, item in task:
        with suppress(UnreadableError):
            buffer = io.BytesIO()
            item.painted(footage.picture(item.source, item.frame.index)).save(buffer, "JPEG", quality=95)
            digests[name] = stage(staging / name, buffer.getvalue())
        advance(1)
    return digests


def _key(item: Item) -> str:
    painted = [item.masks.xyxy.tolist(), item.labels.xyxy.tolist()] if len(item.masks) else None
    return fingerprint([item.source.look_key, item.frame.index, item.size, painted])
