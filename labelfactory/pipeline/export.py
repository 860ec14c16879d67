"""Exporting a run."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from labelfactory.core.errors import BusyError, InputError, MissingSourceError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.engine.base import EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.export.boxes_file import write_boxes_file
from labelfactory.export.dataset import DatasetCounts, read_contents, write_dataset
from labelfactory.formats import FORMATS
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.mended import MendedCounts, write_mended
from labelfactory.pipeline.publishing import write_run_report
from labelfactory.pipeline.shapes import make_shapes
from labelfactory.pipeline.versions import open_run, version_of
from labelfactory.quality.audit import audit_of
from labelfactory.run.folder import Run
from labelfactory.run.versions.past import PastRun


def export_dataset(
    run: Run | StrPath,
    layout: str,
    out: StrPath,
    max_images: int | None = None,
    max_size: int | None = None,
    progress: Progress = SILENT,
    engine: EngineName = "local",
    shapes: bool = False,
) -> DatasetCounts | MendedCounts | None:
    """Write a dataset and return its counts, or with the layout `boxes` write a boxes file. `run` may be `RUN@VERSION`.

    A dataset's layout is `yolo`, `yolo-seg`, `yolo-obb`, `coco` or `voc`. With `shapes`, which two of those imply,
    each box gets a mask and an oriented box, and is tightened if its class is framed tightly. For a run of `check`, the
    layout `given` writes the label files that it was given, with the reviewers' corrections.
    """
    run, layout, out = open_run(run), layout.lower(), Path(out)
    if layout not in (layouts := [*FORMATS, "boxes", "given"]):
        raise InputError(f"'{layout}' is not a format. Choose one of {', '.join(layouts)}.")
    if layout == "boxes" and (max_images or max_size):
        raise InputError(
            "The boxes file lists every sampled frame at full size, so it takes no --max-images or --max-size."
        )
    if layout == "given":
        if max_images or max_size or shapes or isinstance(run, PastRun):
            raise InputError(
                "The given labels are written whole and as they are now, with no limit, shapes or version."
            )
        return write_mended(decisions_of(run, Need.LEARNT, progress), out)
    decisions, counts = decisions_of(run, Need.LEARNT, progress), None
    audit, version = audit_of(decisions, run.queues.read()), version_of(run, decisions)
    with run.footage() as footage, engine_for(engine, run.folder if layout == "boxes" else out, progress) as workers:
        make = partial(make_shapes, run, decisions, footage, workers, progress) if has_shapes(layout, shapes) else None
        if layout == "boxes":
            write_boxes_file(decisions, audit, footage, out, make, version)
        else:
            settings = decisions.job.recipe.dataset.bounded(max_images, max_size)
            write = partial(write_dataset, make_shapes=make, version_for=lambda *_: version)
            counts = write(decisions, audit, footage, layout, out, settings, progress, workers)
    if make and not isinstance(run, PastRun):
        # If the run is busy, its writer ends by writing the report. Without the media, the last report stays.
        with suppress(BusyError, MissingSourceError), run.writing():
            contents = read_contents(run.dataset)
            write_run_report(run, run.decisions(), contents.counts if contents else None)
    return counts


def has_shapes(layout: str, asked: bool) -> bool:
    return asked or layout.lower() in ("yolo-seg", "yolo-obb")
