"""Keeping each class's id while its folder is renamed, and others come and go."""

from collections.abc import Sequence

from labelfactory.core.errors import InputError
from labelfactory.labeling.templates.folder import Templates
from labelfactory.run.job import PartClass


def assign_class_ids(templates: Templates, earlier: Sequence[PartClass]) -> list[PartClass]:
    """Return the classes in id order. A new name over a vanished class's crops is that class, renamed."""
    waiting = {name: sorted({crop.digest for crop in crops}) for name, crops in templates.classes.items()}
    names: dict[int, str] = {}
    # Unchanged crops come before names, so that two folders that swap names keep their ids.
    for matches in (_same_crops, _same_name, _shared_crops):
        for class_id, part in enumerate(earlier):
            free = [name for name in waiting if name not in names.values() and matches(part, name, waiting[name])]
            if class_id not in names and free:
                names[class_id] = part.name if part.name in free else free[0]
    if earlier and not names:
        raise InputError(
            f"This run labels {', '.join(part.name for part in earlier)}, and these templates share no class with it. "
            "Choose another --out."
        )
    classes = []
    for class_id, part in enumerate(earlier):
        if class_id in names:
            classes.append(PartClass(name=names[class_id], crops=waiting[names[class_id]]))
        else:
            classes.append(
                PartClass(name=f"{part.name} (removed {class_id})" if part.name in waiting else part.name, crops=[])
            )
    return classes + [
        PartClass(name=name, crops=crops) for name, crops in waiting.items() if name not in names.values()
    ]


def _same_crops(part: PartClass, name: str, crops: list[str]) -> bool:
    return part.crops == crops


def _same_name(part: PartClass, name: str, crops: list[str]) -> bool:
    return part.name == name


def _shared_crops(part: PartClass, name: str, crops: list[str]) -> bool:
    return not set(part.crops).isdisjoint(crops)
