"""Sending frames to another labelling tool, and taking its corrections back."""

from collections.abc import Callable, Collection
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.formats.pairing import pair, spelt_as
from labelfactory.formats.reading import read_labels
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.review import decisions_under_lock
from labelfactory.review.corrections import ImportCounts, corrections_in
from labelfactory.review.hand_off import TOOLS, HandOff, at_random, positions_of, write_hand_off
from labelfactory.review.next_frames import next_frames
from labelfactory.review.recording import record, reviewer_name
from labelfactory.run.folder import Run
from labelfactory.run.spare_frames import spare_frames


def export_for_review(
    run: Run | StrPath,
    tool: str,
    out: StrPath,
    size: int | None = None,
    random: bool = False,
    progress: Progress = SILENT,
) -> HandOff:
    """Write every sampled frame for `coco`, `cvat` or `label-studio`, or the `size` most worth a person's time.

    With `random`, those are drawn at random, as a test set's should be.
    """
    run, tool = Run.open(run), tool.lower()
    if tool not in TOOLS:
        raise InputError(f"'{tool}' is not a format for review. Choose one of {', '.join(TOOLS)}.")
    if (size is None and random) or (size is not None and size < 1):
        raise InputError("Say how many frames to pick, with a --size of 1 or more.")
    decisions = decisions_of(run, Need.LEARNT, progress)
    positions: Collection[int] = range(decisions.counts.total.frames)
    if size is not None:
        positions = at_random(decisions, size) if random else positions_of(decisions, next_frames(decisions, size))
    if not positions:
        raise InputError(f"Every frame of {run.folder} is complete or in its test set, so none is left to pick.")
    return write_hand_off(run, decisions, positions, tool, Path(out), progress)


def import_review(
    run: Run | StrPath,
    labels: StrPath,
    reviewer: str | None = None,
    test: bool = False,
    progress: Progress = SILENT,
    checked: bool | Callable[[int], bool] = False,
) -> ImportCounts:
    """Log corrected labels as one action. They hold in every export, and `learn` applies them to other boxes.

    Frames that come back unchanged, and boxes that are still flagged as doubtful, are taken only if all is `checked`.
    A function is asked that, with the number of such frames. With `test`, the frames join the test set, as far as the
    footage can spare them, and are not learnt from.
    """
    run, name, given = Run.open(run), reviewer_name(reviewer), read_labels(Path(labels))
    decisions = decisions_of(run, Need.SEEN, progress)
    job = decisions.job
    pairs = pair(given, [source for source in job.sources if source.readable], progress)
    pairs = spelt_as(pairs, list(job.present_classes.values()))
    if callable(checked):  # Not under the lock, since an answer can take long.
        unchanged = corrections_in(pairs, decisions, run.hand_offs, name, False, SILENT).counts.unchanged
        checked = unchanged > 0 and checked(unchanged)
    with decisions_under_lock(run, progress) as decisions:
        taken = corrections_in(pairs, decisions, run.hand_offs, name, checked, progress)
        if taken.counts.not_sampled == len(pairs):
            raise InputError(f"{run.folder} sampled no frame of {labels}. To add them, give it to `expand --labels`.")
        if test and (taken.counts.unchanged or taken.counts.flagged):
            raise InputError(
                f"{labels} has frames that are unchanged or boxes that are still flagged, so nothing was taken. A test "
                "set of just the corrected frames would give too low a score. Once all are looked at, add --checked."
            )
        if test:
            new = [mark.model_copy(update={"state": "test"}) for mark in taken.whole]
            frozen = spare_frames(decisions, [mark for mark in new if mark.frame_key not in decisions.verdicts.test])
            corrected = {mark.frame_key for mark in taken.marks} & decisions.verdicts.test.keys()
            taken.marks += [*frozen, *(mark for mark in new if mark.frame_key in corrected)]
            taken.counts.test_frames = len(frozen) + sum(mark.frame_key in decisions.verdicts.test for mark in new)
        origin = Path(labels).absolute().name
        record(run, decisions.index, name, taken.verdicts, taken.marks, origin=origin, imported=taken.fingerprints)
        frames = {verdict.frame_key for verdict in taken.verdicts}
        taken.counts.disputed = sum(own.disputed for own in run.verdicts(job) if own.last.frame_key in frames)
        return taken.counts
