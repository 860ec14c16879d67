"""Which frames go into a dataset, and why the others do not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from labelfactory.core.arrays import spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, areas
from labelfactory.core.recipe import DatasetSettings
from labelfactory.export.duplicates import CopyFinder, DuplicateFinder
from labelfactory.export.items import DatasetImage
from labelfactory.export.splits import GAP, SplitEntry, assign_splits
from labelfactory.export.tiles import tiles_of
from labelfactory.quality.audit import Audit
from labelfactory.quality.grades import Grade, grades_of
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shapes import Shapes
from labelfactory.run.versions.past import PastDecisions

TEST_FRAME = "a test frame, or within a second of one"
REPEATS_TEST_FRAME = "near-duplicate of a test frame"
HELD_BACK = "held back for a doubtful box"
MAYBE_NOT_EMPTY = "no box, but a weak class may have been missed"
UNFAMILIAR_EMPTY = "no box, but unlike any labelled frame"
REPEATED = "near-duplicate of another frame"
IN_GAP = "in the gap between train and val"
OVER_LIMIT = "over --max-images"

_MAX_IGNORED_SHARE, _IN_VIEW_SHARE = 0.5, 0.7
# Under `max_images`, frames with no parts get this share, unless there is room to spare.
_EMPTY_SHARE = 0.1
_NO_BOXES = Boxes([])


@dataclass
class DatasetImages:
    """The chosen frames, read from the decisions again on each pass."""

    decisions: Decisions
    settings: DatasetSettings
    # By position among the run's frames.
    splits: dict[int, str]

    def __len__(self) -> int:
        return len(self.splits)

    def __iter__(self) -> Iterator[DatasetImage]:
        return self.with_shapes(None)

    def frames(self) -> Iterator[tuple[Source, Frame]]:
        return self.decisions.frames_at(self.splits)

    def with_shapes(self, shapes: Shapes | None) -> Iterator[DatasetImage]:
        for position, (source, frame) in zip(sorted(self.splits), self.frames(), strict=True):
            item = _item(source, frame)
            yield replace(
                item,
                labels=shapes.of(source, frame) if shapes else item.labels,
                max_size=self.settings.max_size,
                paints=self.settings.doubtful == "mask",
                split=self.splits[position],
                tiles=tiles_of(frame.size, item.labels.xyxy, self.settings.max_size),
            )

    def images(self, shapes: Shapes | None = None) -> Iterator[DatasetImage]:
        """With the tiles of a very long frame in its place."""
        return (image for item in self.with_shapes(shapes) for image in item.images())

    def drop(self, numbers: Iterable[int]) -> None:
        """Leave out the items that came at these places in a pass."""
        positions = sorted(self.splits)
        for number in numbers:
            del self.splits[positions[number]]


@dataclass
class Choice:
    items: DatasetImages
    left_out: Counter[str]


def choose_frames(decisions: Decisions, audit: Audit, settings: DatasetSettings) -> Choice:
    if isinstance(decisions, PastDecisions):
        return _as_published(decisions, settings)
    left_out: Counter[str] = Counter()
    grades = grades_of(decisions, audit)
    # Deciding never reads an audit, so a class that one has failed is taken out here.
    decisions = decisions.without([name for name, own in grades.items() if own.grade == Grade.FAILED])
    entries = _usable(decisions, settings, any(own.misses_parts for own in grades.values()), left_out)
    assign_splits(entries, settings.val_share)
    apart = [entry for entry in entries if entry.split != GAP]
    kept = apart if settings.max_images is None else _bounded(apart, settings.max_images, settings.val_share)
    left_out.update({IN_GAP: len(entries) - len(apart), OVER_LIMIT: len(apart) - len(kept)})
    return Choice(DatasetImages(decisions, settings, {entry.position: entry.split for entry in kept}), +left_out)


def _as_published(past: PastDecisions, settings: DatasetSettings) -> Choice:
    """A version keeps its frames and their splits, whatever rules choose them today. It can only be thinned."""
    decisions, splits = past.without(past.failed), dict(past.splits)
    if settings.max_images is not None and settings.max_images < len(splits):
        entries = [
            SplitEntry(at, source, 0, tuple(_item(source, frame).labels["class_id"].tolist()), "", splits[at])
            for at, (source, frame) in zip(sorted(splits), decisions.frames_at(splits), strict=True)
        ]
        splits = {own.position: own.split for own in _bounded(entries, settings.max_images, settings.val_share)}
    left_out = Counter(past.version.left_out) + Counter({OVER_LIMIT: len(past.splits) - len(splits)})
    return Choice(DatasetImages(decisions, settings, splits), left_out)


def _usable(
    decisions: Decisions, settings: DatasetSettings, misses_parts: bool, left_out: Counter[str]
) -> list[SplitEntry]:
    entries, duplicates, test_frames, copies = [], DuplicateFinder(), DuplicateFinder(), CopyFinder()
    verdicts = decisions.verdicts
    for _, frame in (
        decisions.frames(lambda source, index: (source.digest, index) in verdicts.test) if verdicts.test else ()
    ):
        test_frames.add(frame, in_state(frame.boxes, State.ACCEPTED))
    for position, (source, frame) in enumerate(decisions.frames()):
        item = _item(source, frame)
        seems_empty = not len(item.labels) and (source.digest, frame.index) not in verdicts.complete
        if source.is_video:
            copies.see(source.digest, frame)
        if verdicts.is_held_out(source.digest, frame.time_s):
            left_out[TEST_FRAME] += 1
        elif verdicts.test and test_frames.holds(frame, item.labels):
            left_out[REPEATS_TEST_FRAME] += 1
        elif len(item.ignore_regions) and not _can_be_ignored(item, settings):
            left_out[HELD_BACK] += 1
        elif seems_empty and misses_parts:
            left_out[MAYBE_NOT_EMPTY] += 1
        elif seems_empty and decisions.scenes.may_hide_parts(source.digest, frame.index):
            left_out[UNFAMILIAR_EMPTY] += 1
        elif settings.near_duplicates == "drop" and duplicates.is_repeat(frame, item.labels):
            left_out[REPEATED] += 1
        else:
            class_ids = tuple(item.labels["class_id"].tolist())
            entries.append(SplitEntry(position, source, float(frame.time or 0), class_ids, source.digest))
    originals = copies.originals()
    for entry in entries:
        entry.recording = originals.get(entry.recording, entry.recording)
    return entries


def _item(source: Source, frame: Frame) -> DatasetImage:
    labels = in_state(frame.boxes.only("class_id", "reason", "carried"), State.ACCEPTED)
    ignore_regions = in_state(frame.boxes.only("reason"), State.DOUBTFUL)
    # Without its views into the file that it came from, which would stay in memory with it.
    return DatasetImage(
        source, replace(frame, boxes=_NO_BOXES, thumbnail=_NO_BOXES.xyxy, look=None), labels, ignore_regions
    )


def _can_be_ignored(item: DatasetImage, settings: DatasetSettings) -> bool:
    if settings.doubtful == "hold" or not len(item.labels):
        return False
    if areas(item.ignore_regions.xyxy).sum() > _MAX_IGNORED_SHARE * item.frame.size[0] * item.frame.size[1]:
        return False
    # Labelled parts are never painted over, so a doubtful box mostly inside one would stay in view.
    return not (Overlaps(item.ignore_regions.xyxy, item.labels.xyxy).inside > _IN_VIEW_SHARE).any()


def _bounded(entries: Sequence[SplitEntry], limit: int, val_share: float) -> list[SplitEntry]:
    train, val = ([entry for entry in entries if entry.split == split] for split in ("train", "val"))
    val_count = min(len(val), limit - 1, max(1, round(limit * val_share), limit - len(train)))
    return _balanced(train, limit - val_count) + _balanced(val, val_count)


def _balanced(entries: Sequence[SplitEntry], limit: int) -> list[SplitEntry]:
    """Share the limit equally among pairs of camera and class. A frame counts under its rarest class."""
    frames_of = Counter(class_id for entry in entries for class_id in set(entry.class_ids))
    groups, empty = defaultdict(list), []
    for entry in entries:
        if entry.class_ids:
            groups[entry.source.camera, min(entry.class_ids, key=frames_of.__getitem__)].append(entry)
        else:
            empty.append(entry)
    room = limit - min(len(empty), int(limit * _EMPTY_SHARE))
    kept: list[SplitEntry] = []
    for done, group in enumerate(sorted(groups.values(), key=len)):
        share = -((len(kept) - room) // (len(groups) - done))
        kept += [group[position] for position in spread(len(group), share)]
    return kept + [empty[position] for position in spread(len(empty), limit - len(kept))]
