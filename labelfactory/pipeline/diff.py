"""What changed between two runs, versions or label files."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import counted, folded
from labelfactory.formats.image import LabeledImage, Labels
from labelfactory.formats.pairing import Named, NothingPairedError, pair
from labelfactory.formats.reading import read_labels, without_collecting_garbage
from labelfactory.pipeline.label_pictures import pictures_of
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.versions import is_run, open_run
from labelfactory.quality.changes import Change, changes_between, counts_of, side_by_side
from labelfactory.quality.predictions import common_size, common_sources
from labelfactory.quality.scoring import FrameRef, class_ids_of, scene_in
from labelfactory.report.changes import ChangesPage, Table
from labelfactory.run.decisions import Decisions
from labelfactory.run.outcomes import State, states
from labelfactory.training.model_folder import CARD_NAME

_BOXES_A_BATCH = 20_000
_MAX_LISTED = 30
_NOTHING = Boxes([], name=np.zeros(0, str))
_HEADINGS = {change: f"{change.name.capitalize()} boxes" for change in Change}


@dataclass(frozen=True)
class Diff:
    added: int
    removed: int
    moved: int
    reclassed: int
    unchanged: int
    # The frames that both have, and those that only one has. The boxes on those count as added or removed.
    frames: int
    frames_added: int
    frames_removed: int
    # The same four counts. A reclassed box counts under its new class.
    by_class: dict[str, dict[str, int]]
    by_scene: dict[str, dict[str, int]]

    @property
    def statements(self) -> list[str]:
        changed = ", ".join(f"{getattr(self, change.name.lower()):,} {change.name.lower()}" for change in Change)
        lines = [f"Boxes: {changed} and {self.unchanged:,} unchanged.", f"Both have {counted(self.frames, 'frame')}."]
        for count, side, fate in ((self.frames_added, "new", "added"), (self.frames_removed, "old", "removed")):
            lines += [f"Only the {side} has {counted(count, 'more frame')}, whose boxes count as {fate}."] * bool(count)
        return lines

    @property
    def tables(self) -> list[Table]:
        def table(heading: str, counts: dict[str, dict[str, int]]) -> Table:
            names = sorted(counts, key=lambda name: -sum(counts[name].values()))
            rows = [[name, *counts[name].values()] for name in sorted(names[:_MAX_LISTED])]
            if rest := [list(counts[name].values()) for name in names[_MAX_LISTED:]]:
                rows.append([f"({len(rest):,} more)", *np.sum(rest, axis=0).tolist()])
            return (heading, *(change.name.lower() for change in Change)), rows

        return [table("class", self.by_class), *[table("scene", self.by_scene)] * (len(self.by_scene) > 1)]


@dataclass(frozen=True)
class _Labelled:
    """One side's frame."""

    image: LabeledImage
    ref: FrameRef


_Pair = tuple[_Labelled | None, _Labelled | None]


def diff(old: StrPath, new: StrPath, progress: Progress = SILENT) -> Diff:
    """Count the boxes that were added, removed, moved and reclassed. Each side is a run, `RUN@VERSION` or labels."""
    with diff_with_page(Path(old), Path(new), None, progress) as (result, _):
        return result


@contextmanager
def diff_with_page(
    old: Path, new: Path, media_root: Path | None, progress: Progress
) -> Iterator[tuple[Diff, ChangesPage]]:
    """The page's pictures can be read within the block."""
    with ExitStack() as stack, without_collecting_garbage():
        before, after = _frames_of([old, new], media_root, stack, progress)
        pairs = [(before.get(key), after.get(key)) for key in dict.fromkeys([*after, *before])]
        frames, names = list(map(_frame_of, pairs)), _class_names(before.values(), after.values())
        batches = list(_compared(pairs, np.array([size for _, size in frames]), names))
        changes, total = Boxes.join([own for own, _ in batches]), sum(count for _, count in batches)
        shared = len(before.keys() & after.keys())
        scenes, scene_of = np.unique([ref.scene or ref.place for ref, _ in frames], return_inverse=True)
        counts = counts_of(changes)
        result = Diff(
            **counts,
            unchanged=total - len(changes) + counts["removed"],
            frames=shared,
            frames_added=len(after) - shared,
            frames_removed=len(before) - shared,
            by_class=_counts_by(changes, changes["class_id"], names),
            by_scene=_counts_by(changes, scene_of[changes["frame"]], scenes.tolist()),
        )
        title, sides = f"From {old} to {new}", ("old box", "new box")
        yield result, ChangesPage(title, result.statements, result.tables, sides, _HEADINGS, changes, names, frames)


def _frames_of(
    paths: Sequence[Path], media_root: Path | None, stack: ExitStack, progress: Progress
) -> list[dict[Hashable, _Labelled]]:
    """Each side's frames, under keys that both share. Two runs know a frame by its content, and labels by its name."""
    if model := next((path for path in paths if (path / CARD_NAME).is_file()), None):
        raise InputError(
            f"{model} is a model, and has no boxes. Compare two models with `labelfactory eval --baseline`."
        )
    runs = {at: open_run(path, media_root) for at, path in enumerate(paths) if is_run(path)}
    decided = {at: decisions_of(run, Need.LEARNT, progress) for at, run in runs.items()}
    labels = {at: read_labels(path) for at, path in enumerate(paths) if at not in runs}
    sides: dict[int, dict[Hashable, _Labelled]] = {}
    for at, decisions in decided.items():
        footage, names, sides[at] = stack.enter_context(runs[at].footage()), np.array(decisions.job.class_names), {}
        for source, frame in decisions.frames():
            rows = states(frame.boxes) == State.ACCEPTED
            boxes = Boxes(frame.boxes.xyxy[rows], name=names[frame.boxes["class_id"][rows]])
            ref = FrameRef.of_source(
                source, frame.index, frame.time_s, footage, scene_in(decisions, source, frame.index)
            )
            key = source.name if labels else (source.digest, source.copy_number), frame.index
            sides[at][key] = _Labelled(LabeledImage(source.name, boxes, frame.size), ref)
    for at, keys in _keys_of(labels, decided).items():
        pictures = stack.enter_context(pictures_of(paths[at], media_root))
        sides[at] = {key: _Labelled(image, FrameRef.of_image(image, pictures)) for key, image in keys.items()}
    if not any(sides.values()):
        raise InputError(f"Neither {paths[0]} nor {paths[1]} has a frame.")
    return [sides[0], sides[1]]


def _keys_of(labels: dict[int, Labels], decided: dict[int, Decisions]) -> dict[int, dict[Hashable, LabeledImage]]:
    done = {at: [own for own in each.images if own.status != "not done"] for at, each in labels.items()}
    keyed: dict[int, dict[Hashable, LabeledImage]] = {at: {} for at in labels}
    if len(labels) == 2:
        # Most names are spelt alike on both sides, and pairing takes much longer than this.
        spelt = [Counter((own.file_name, own.frame_index) for own in images) for images in done.values()]
        alike = {key for key, count in spelt[0].items() if count == spelt[1][key] == 1}
        for at, images in done.items():
            keyed[at] = {
                ("", own.file_name, own.frame_index): own for own in images if (own.file_name, own.frame_index) in alike
            }
            done[at] = [own for own in images if (own.file_name, own.frame_index) not in alike]
    rest = {at: replace(labels[at], images=[replace(own, number=n) for n, own in enumerate(done[at])]) for at in labels}
    sources: Sequence[Named] = [source for own in decided.values() for source in own.job.sources if source.readable]
    if len(labels) == 2:
        sources = common_sources(*rest.values()) if all(done.values()) else []
    for at, own in rest.items():
        try:
            pairs = pair(own, sources, SILENT, with_implied=True) if sources and own.images else []
        except NothingPairedError:
            pairs = []
        found = {each.image.number: (each.source.name, each.index) for each in pairs}
        keyed[at] |= {found.get(image.number, (at, image.number)): image for image in own.images}
    return keyed


def _frame_of(pair: _Pair) -> tuple[FrameRef, tuple[int, int]]:
    present = [own for own in reversed(pair) if own]
    ref = max((own.ref for own in present), key=lambda own: bool(own.scene))
    return ref, common_size(present[0].image, present[-1].image)


def _class_names(old: Iterable[_Labelled], new: Iterable[_Labelled]) -> list[str]:
    """A name that the new side only spells in another letter case is the same class."""
    was, now = (set[str]().union(*(own.image.boxes["name"].tolist() for own in side)) for side in (old, new))
    spelt = set(map(folded, now))
    return sorted(now | {name for name in was if folded(name) not in spelt})


def _compared(pairs: Sequence[_Pair], sizes: Array, names: Sequence[str]) -> Iterator[tuple[Boxes, int]]:
    """Yield the changes on a batch of frames, and how many boxes the new side has there."""

    def joined(side: int, batch: Array) -> Boxes:
        boxes = side_by_side([_boxes_at(pairs[at][side], tuple(sizes[at].tolist())) for at in batch], "name")
        frames, class_ids = batch[boxes["frame"]], class_ids_of(boxes["name"].tolist(), names)
        boxes = Boxes(
            boxes.xyxy.clip(0, np.tile(sizes[frames], 2)), frame=frames, class_id=class_ids, score=boxes["score"]
        )
        return boxes.take((boxes.sizes > 0).all(axis=1))

    counts = np.cumsum([sum(len(own.image.boxes) for own in pair if own) for pair in pairs])
    for batch in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(counts // _BOXES_A_BATCH)) + 1):
        yield changes_between(joined(0, batch), after := joined(1, batch)), len(after)


def _boxes_at(own: _Labelled | None, size: tuple[int, int]) -> Boxes:
    if own is None:
        return _NOTHING
    return own.image.boxes if own.image.size in (size, None) else own.image.at_size(size).boxes


def _counts_by(changes: Boxes, groups: Array, names: Sequence[str]) -> dict[str, dict[str, int]]:
    table = np.bincount(groups * len(Change) + changes["change"], minlength=len(names) * len(Change))
    kinds = [change.name.lower() for change in Change]
    return {
        name: dict(zip(kinds, row, strict=True))
        for name, row in zip(names, table.reshape(-1, len(Change)).tolist(), strict=True)
    }
