"""Writing a dataset folder in any of the formats."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from labelfactory.core.files import fingerprint, sole_writer
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import DatasetSettings
from labelfactory.core.shapes import shapes_of
from labelfactory.core.wording import counted
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.export.boxes_file import frame_entry, origin_of
from labelfactory.export.card import CARD_NAME, dataset_card
from labelfactory.export.choosing import DatasetImages, choose_frames
from labelfactory.export.images import write_images
from labelfactory.export.items import DatasetImage
from labelfactory.export.ledger import EDITED_FOLDER, Ledger
from labelfactory.export.lineage import Lineage
from labelfactory.formats import FORMATS
from labelfactory.formats.image import LabeledImage
from labelfactory.quality.audit import Audit
from labelfactory.report.scene_pictures import scene_pictures
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import WITHHELD_ENTRY
from labelfactory.run.footage import Footage
from labelfactory.run.outcomes import reviewed
from labelfactory.run.shapes import Frames, Shapes

CONTENTS_NAME = "contents.json"
_UNREADABLE = "could not be decoded for export"


class DatasetCounts(BaseModel):
    train: int
    val: int
    boxes: int
    masked_boxes: int
    left_out: dict[str, int]


def write_dataset(
    decisions: Decisions,
    audit: Audit,
    footage: Footage,
    layout_name: str,
    out: Path,
    settings: DatasetSettings,
    progress: Progress = SILENT,
    engine: Engine = LOCAL,
    is_ours: bool = False,
    make_shapes: Callable[[Frames], Shapes] | None = None,
    version_for: Callable[[Mapping[int, str], DatasetCounts], str] | None = None,
) -> DatasetCounts:
    """Write or update the dataset in `out`. Images that would come out the same are left in place.

    `is_ours` says that `out` is the run's own dataset folder, whatever its list of files says. With `make_shapes`, the
    chosen frames' boxes get shapes. `version_for` names the labels' version, given the split of each chosen frame.
    """
    layout, class_names = FORMATS[layout_name], decisions.job.class_names

    def path_of(item: DatasetImage) -> str:
        return layout.image_path(item.labeled(class_names))

    with sole_writer(out):
        names = [*layout.FOLDERS, layout.ENTRY, CONTENTS_NAME, CARD_NAME]
        ledger = Ledger(out, f"{layout_name} of run {decisions.job.run_id}", names, is_ours)
        choice = choose_frames(decisions, audit, settings)
        try:
            items = choice.items
            if unreadable := write_images(items, path_of, ledger, footage, engine, progress):
                choice.left_out[_UNREADABLE] = len(unreadable)
                items.drop(unreadable)
            counts, shapes = _count(items, choice.left_out), make_shapes(items.frames) if make_shapes else None
            lineage = Lineage.of(decisions, version_for(items.splits, counts) if version_for else "")
            ledger.put_pieces(CONTENTS_NAME, map(str.encode, _contents(items, shapes, path_of, counts, lineage)))
            holds = (
                f"It holds {counted(counts.train, 'training image')} and {counted(counts.val, 'validation image')}, "
                f"with {counted(counts.boxes, 'box')}."
            )
            pictures = scene_pictures(decisions, footage)
            _put_text(ledger, CARD_NAME, dataset_card(decisions, audit, holds, shapes, lineage.version, pictures))
            for name, text in layout.label_files(_AsLabeled(items, shapes), class_names, decisions.job.pilot_notice):
                _put_text(ledger, name, text)
            ledger.retire(WITHHELD_ENTRY, layout.ENTRY)
            edited = ledger.commit()
        finally:
            ledger.discard_staged()
        for folder in layout.FOLDERS:
            (out / folder).mkdir(parents=True, exist_ok=True)
        # Ultralytics' cache notices only changes in file size, and would serve the old labels.
        for split in ("train", "val") if layout_name.startswith("yolo") else ():
            (out / "labels" / f"{split}.cache").unlink(missing_ok=True)
    if edited:
        progress.say(f"Files that may hold your changes ({len(edited)}) were moved to {out / EDITED_FOLDER}.")
    return counts


@dataclass(frozen=True)
class _AsLabeled:
    items: DatasetImages
    shapes: Shapes | None

    def __iter__(self) -> Iterator[LabeledImage]:
        class_names = self.items.decisions.job.class_names
        return (item.labeled(class_names) for item in self.items.images(self.shapes))


class Contents(BaseModel):
    counts: DatasetCounts
    # A fingerprint of the verdicts that had been learnt from.
    log_key: str = ""
    pilot: str = ""
    # An older dataset has none.
    lineage: Lineage | None = None


def read_contents(dataset: Path) -> Contents | None:
    """None where the file is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        return Contents.model_validate(json.loads((dataset / CONTENTS_NAME).read_bytes()))
    return None


def _put_text(ledger: Ledger, name: str, text: str) -> None:
    ledger.put(name, fingerprint(text), text.encode())


def _contents(
    items: DatasetImages,
    shapes: Shapes | None,
    name_of: Callable[[DatasetImage], str],
    counts: DatasetCounts,
    lineage: Lineage,
) -> Iterator[str]:
    opening = {"format": 1, "labels": origin_of(items.decisions.job), "classes": items.decisions.job.class_names}
    opening |= {"counts": counts.model_dump(), "log_key": items.decisions.index.log_key}
    opening |= {"lineage": lineage.model_dump(exclude={"name"})}
    opening |= {"pilot": notice} if (notice := items.decisions.job.pilot_notice) else {}
    yield json.dumps(opening, indent=1).removesuffix("\n}") + ',\n "images": {'
    for number, item in enumerate(items.images(shapes)):
        yield f"{',' * bool(number)}\n  {json.dumps(name_of(item))}: {json.dumps(_origin(item))}"
    yield "\n }\n}"


def _origin(item: DatasetImage) -> dict[str, Any]:
    masked = item.in_exported_pixels(item.ignore_regions).xyxy.astype(float).round(1).tolist()
    rows = [row for row, shape in enumerate(shapes_of(item.labels)) if shape.disagrees]
    return (
        frame_entry(item.source, item.frame)
        | ({} if item.tile is None else {"tile": item.window})
        | ({"mask_disagrees": rows} if rows else {})
        | {
            "digest": item.source.digest,
            "camera": item.source.camera,
            "split": item.split,
            "masked": masked,
            "reviewed_boxes": int(reviewed(item.labels).sum()),
            "carried_boxes": int(item.labels.get("carried").sum()),
        }
    )


def _count(items: DatasetImages, left_out: Counter[str]) -> DatasetCounts:
    totals: Counter[str] = Counter()
    for item in items.images():
        totals.update({item.split: 1, "boxes": len(item.labels), "masked_boxes": len(item.ignore_regions)})
    return DatasetCounts(
        **{name: totals[name] for name in ("train", "val", "boxes", "masked_boxes")}, left_out=left_out
    )
