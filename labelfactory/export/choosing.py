"""Which frames go into a dataset, and why the others do not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from labelfactory.core.arrays import spread
from labelfactory.core.geometry import areas, share_inside
from labelfactory.core.recipe import DatasetSettings
from labelfactory.export.duplicates import DuplicateFinder
from labelfactory.export.items import Item
from labelfactory.export.splits import GAP, assign_splits
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state

HELD_BACK = "held back for a doubtful box"
REPEATED = "near-duplicate of another frame"
IN_GAP = "in the gap between train and val"
OVER_LIMIT = "over --max-images"

_MAX_MASKED_SHARE = 0.5
# Under `max_images`, frames with no parts get this share, unless there is room to spare.
_EMPTY_SHARE = 0.1


@dataclass
class Choice:
    items: list[Item]
    left_out: Counter[str]


def choose_frames(frames: Iterable[tuple[Source, Frame]], settings: DatasetSettings) -> Choice:
    items, finder = [], DuplicateFinder()
    left_out: Counter[str] = Counter()
    for source, frame in frames:
        labels, masks = in_state(frame.boxes, State.ACCEPTED), in_state(frame.boxes, State.DOUBTFUL)
        item = Item(source, frame, labels, masks, settings.max_size)
        if len(masks) and (settings.doubtful == "hold" or not _worth_masking(item)):
            left_out[HELD_BACK] += 1
        elif finder.is_repeat(item) and settings.near_duplicates == "drop":
            left_out[REPEATED] += 1
        else:
            items.append(item)
    finder.name_recordings(items)
    assign_splits(items, settings.val_share)
    apart = [item for item in items if item.split != GAP]
    kept = apart if settings.max_images is None else _bounded(apart, settings.max_images, settings.val_share)
    left_out.update({IN_GAP: len(items) - len(apart), OVER_LIMIT: len(apart) - len(kept)})
    return Choice(kept, +left_out)


def _worth_masking(item: Item) -> bool:
    if not len(item.labels):
        return False
    if areas(item.masks.xyxy).sum() > _MAX_MASKED_SHARE * item.frame.size[0] * item.frame.size[1]:
        return False
    # Labelled parts are never painted over, so a doubtful box mostly inside one would stay in view.
    # In a crowd that is unavoidable, and one such box among many labels is a small harm.
    in_view = (share_inside(item.masks.xyxy, item.labels.xyxy).max(axis=1) > 0.7).sum()
    return bool(in_view * 10 <= len(item.labels))


def _bounded(items: Sequence[Item], limit: int, val_share: float) -> list[Item]:
    train, val = ([item for item in items if item.split == split] for split in ("train", "val"))
    val_count = min(len(val), limit - 1, max(1, round(limit * val_share), limit - len(train)))
    kept = {id(item) for item in _balanced(train, limit - val_count) + _balanced(val, val_count)}
    return [item for item in items if id(item) in kept]


def _balanced(items: Sequence[Item], limit: int) -> list[Item]:
    """Share the limit equally among pairs of camera and class. A frame counts under its rarest class."""
    frames_of = Counter(class_id for item in items for class_id in set(item.labels["class_id"].tolist()))
    groups, empty = defaultdict(list), []
    for item in items:
        if len(item.labels):
            groups[item.source.camera, min(item.labels["class_id"].tolist(), key=frames_of.__getitem__)].append(item)
        else:
            empty.append(item)
    room = limit - min(len(empty), int(limit * _EMPTY_SHARE))
    kept: list[Item] = []
    for done, group in enumerate(sorted(groups.values(), key=len)):
        share = -((len(kept) - room) // (len(groups) - done))
        kept += [group[position] for position in spread(len(group), share)]
    return kept + [empty[position] for position in spread(len(empty), limit - len(kept))]
