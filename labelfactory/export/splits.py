"""Train and validation sets that share no recording, or are a gap apart in time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from labelfactory.core.files import fingerprint
from labelfactory.export.items import Item

GAP = "gap"
# A long recording gives a validation block every ten minutes, so that both sets see the whole shift.
_CYCLE_S = 600
_GAP_RANGE_S = (1, 10)
_PHOTO_BLOCKS = 20


def assign_splits(items: Sequence[Item], val_share: float) -> None:
    """Set each item's `split` to train, val or `GAP`, camera by camera."""
    if not val_share:
        return
    recordings = _grouped(items, lambda item: item.recording)
    left_to_train = _class_counts(items)
    by_camera = defaultdict(list)
    for recording in recordings:
        by_camera[recording[0].source.camera, recording[0].source.is_video].append(recording)
    for (_, is_video), own in by_camera.items():
        wanted = val_share * sum(map(len, own))
        whole = _choose(own if is_video else _photo_blocks(own), wanted, left_to_train)
        if is_video and sum(map(len, whole)) < wanted / 3:
            for recording in own:
                _split_by_time(recording, val_share)
            continue
        for unit in whole:
            left_to_train -= _class_counts(unit)
            for item in unit:
                item.split = "val"


def _choose(units: Sequence[list[Item]], wanted: float, left_to_train: Counter[int]) -> list[list[Item]]:
    """Take whole units in an order that their content fixes, so that new media seldom moves an old unit."""
    half = sum(map(len, units)) / 2
    chosen: list[list[Item]] = []
    taken, left = 0, left_to_train.copy()
    for unit in sorted(units, key=lambda unit: (len(unit) > 2 * wanted, fingerprint(unit[0].recording))):
        classes = _class_counts(unit)
        starves_a_class = any(count >= left[class_id] for class_id, count in classes.items())
        comes_nearer = not taken or taken + len(unit) / 2 <= wanted
        if comes_nearer and taken + len(unit) <= half and not starves_a_class:
            chosen.append(unit)
            taken += len(unit)
            left -= classes
    return chosen


def _photo_blocks(photos: Sequence[list[Item]]) -> list[list[Item]]:
    """Photos with neighbouring names are often taken seconds apart, so they stay together."""
    length = math.ceil(len(photos) / _PHOTO_BLOCKS)
    by_folder = defaultdict(list)
    for copies in photos:
        by_folder[PurePosixPath(copies[0].source.name).parent].append(copies)
    return [
        [item for copies in folder[start : start + length] for item in copies]
        for folder in by_folder.values()
        for start in range(0, len(folder), length)
    ]


def _split_by_time(recording: list[Item], val_share: float) -> None:
    ordered = sorted(recording, key=_time)
    span = _time(ordered[-1]) - _time(ordered[0])
    gap = min(max(span / 20, _GAP_RANGE_S[0]), _GAP_RANGE_S[1])
    cycles = max(1, min(round(span / _CYCLE_S), len(ordered) // 20))
    for cycle in range(cycles):
        start, end = (len(ordered) * edge // cycles for edge in (cycle, cycle + 1))
        first = end - max(1, round((end - start) * val_share))
        opens, closes = _time(ordered[first]), _time(ordered[end - 1])
        if opens - _time(ordered[start]) <= gap:
            continue  # Nothing would be left to train on.
        for item in ordered[start : 2 * end - start]:
            if opens <= _time(item) <= closes:
                item.split = "val"
            elif opens - gap <= _time(item) <= closes + gap and item.split == "train":
                item.split = GAP


def _time(item: Item) -> float:
    return float(item.frame.time or 0)


def _class_counts(items: Iterable[Item]) -> Counter[int]:
    return Counter(class_id for item in items for class_id in item.labels["class_id"].tolist())


def _grouped(items: Iterable[Item], key: Callable[[Item], str]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
