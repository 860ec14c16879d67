"""The labels that `check` was given, with the reviewers' corrections, in the files that they came in."""

import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import sole_writer
from labelfactory.core.geometry import Overlaps, assign
from labelfactory.core.progress import SILENT
from labelfactory.core.replacing import with_receipt
from labelfactory.export.ledger import Ledger
from labelfactory.formats.mending import Label, Mend, mended_files
from labelfactory.formats.pairing import pair
from labelfactory.formats.reading import read_labels, unpacked
from labelfactory.media.sources import walk
from labelfactory.run.decisions import Decisions
from labelfactory.run.outcomes import State, states
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.resolve import REDRAWN_IOU

_LABEL_SUFFIXES = frozenset({".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".labels", ".data"})


@dataclass(frozen=True)
class MendedCounts:
    added: int = 0
    removed: int = 0
    changed: int = 0
    # Labels that stay as they were given: those in dispute or marked as a bad box, and those not found in the files.
    unsettled: int = 0
    not_found: int = 0


def write_mended(decisions: Decisions, out: Path) -> MendedCounts:
    """`out` is a folder, or for labels in one file may be a file with the same ending."""
    job = decisions.job
    if not (job.is_check and job.detector):
        raise InputError("Only a run of `check` has given labels. Choose a --format.")
    if not (given := job.detector.path).exists():
        raise InputError(f"The labels that were checked are no longer at {given}. Put them back, or choose a --format.")
    if out.resolve().is_relative_to(given.resolve()):
        raise InputError(
            f"--out {out} would change the labels that were checked. Choose another, and replace them yourself."
        )
    with unpacked(given) if given.suffix.lower() == ".zip" else nullcontext(given) as path:
        labels = read_labels(path, is_ours=True)
        labels.images = [replace(image, number=number) for number, image in enumerate(labels.images)]
        pairs = pair(labels, [source for source in job.sources if source.readable], SILENT)
        images, mends, counts = {(own.source.name, own.index): own.image for own in pairs}, [], Counter[str]()
        for source, frame in decisions.machine_frames(
            lambda source, index: decisions.verdicts.touches(source.digest, index)
        ):
            changes = _changes(
                frame.boxes, apply_verdicts(frame, source.digest, decisions.verdicts).boxes, job.class_names, counts
            )
            if changes and (image := images.get((source.name, frame.index))):
                mends.append(Mend(image, frame.size, changes))
            else:
                counts["not_found"] += len(changes)
        texts, lost = mended_files(labels, mends)
        files = {own.label_file for own in labels.images if own.label_file and own.label_file.is_file()}
        files |= set(walk(path, _LABEL_SUFFIXES)) if path.is_dir() else {path}
        if path.is_file() and len(files) == 1 and out.suffix.lower() == path.suffix.lower():
            with with_receipt(out) as partial:
                partial.write_bytes(texts[path].encode() if texts else path.read_bytes())
        else:
            _write_folder(out, path if path.is_dir() else path.parent, files, texts, job.run_id)
    return MendedCounts(**counts + Counter(not_found=lost))


def _changes(
    given: Boxes, now: Boxes, names: list[str], counts: Counter[str]
) -> list[tuple[Label | None, Label | None]]:
    """Verdicts keep the given rows in their places, and add theirs after them."""
    changes: list[tuple[Label | None, Label | None]] = []
    now = _with_redrawn_in_place(given, now)
    for row, state in enumerate(states(now).tolist()):
        old = (names[given["class_id"][row]], given.xyxy[row]) if row < len(given) else None
        new = (names[now["class_id"][row]], now.xyxy[row]) if state == State.ACCEPTED else None
        if state == State.DOUBTFUL:
            counts["unsettled"] += 1
        elif bool(old) != bool(new) or (
            old and new and (old[0] != new[0] or not np.allclose(old[1], new[1], atol=0.01))
        ):
            counts["changed" if old and new else "added" if new else "removed"] += 1
            changes.append((old, new))
    return changes


def _with_redrawn_in_place(given: Boxes, now: Boxes) -> Boxes:
    """A box that is moved far is logged as a rejection and a drawing. It is still one entry, with its attributes."""
    rows, state = np.arange(len(now)), states(now)
    gone = rows[(rows < len(given)) & (state == State.REJECTED)]
    drawn = rows[(rows >= len(given)) & (state == State.ACCEPTED)]
    pairs = Overlaps(given.xyxy[gone], now.xyxy[drawn])
    alike = given["class_id"][gone][pairs.own] == now["class_id"][drawn][pairs.other]
    partners = assign(pairs, pairs.iou * (alike & (pairs.iou > REDRAWN_IOU)))
    gone, drawn = gone[partners >= 0], drawn[partners[partners >= 0]]
    rows[gone] = drawn
    return now.take(np.delete(rows, drawn))


def _write_folder(out: Path, root: Path, files: set[Path], texts: dict[Path, str], run_id: str) -> None:
    """A data.yaml may name labels that lie beside its folder."""
    paths = {file: Path(os.path.abspath(file)) for file in files | texts.keys()}
    root = Path(os.path.commonpath([os.path.abspath(root), *paths.values()]))
    names = {file: path.relative_to(root).as_posix() for file, path in paths.items()}
    with sole_writer(out):
        ledger = Ledger(out, f"the mended labels of run {run_id}", names.values())
        try:
            for file, name in sorted(names.items()):
                content = texts[file].encode() if file in texts else file.read_bytes()
                ledger.put_pieces(name, [content])
            ledger.commit()
        finally:
            ledger.discard_staged()
