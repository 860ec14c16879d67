"""Fitting the dense source on a job's known frames, and trying it on frames that it was not fitted on."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.examples import Example, wholly_ignored
from labelfactory.labeling.sources.dense.scales import choose_scale
from labelfactory.labeling.sources.dense.training import fit_dense
from labelfactory.labeling.trial import Found, evidence_of
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.fit import Fit
from labelfactory.run.footage import Footage
from labelfactory.run.job import Choice, Job

# The frames that are fitted on are held in memory, with their tokens.
_MAX_PIXELS, _MAX_TOKENS, _MIN_FRAMES = 100_000_000, 120_000, 6


def fit_and_try(
    job: Job,
    known: Sequence[KnownFrame],
    by_proposer: Found,
    turn: bool,
    footage: Footage,
    backbone: Backbone,
    progress: Progress,
) -> Fit:
    """It is tried on the known frames by folds, and on the other frames that the proposer was tried on."""
    started, sources = time.perf_counter(), {source.digest: source for source in job.sources}
    others = [KnownFrame(sources[key[0]], key[1]) for key in sorted(by_proposer.keys() - {own.key for own in known})]
    known, pictures = _readable(known, footage)
    class_ids, examples = _examples(known, pictures)
    if len(known) > (count := max(_MIN_FRAMES, int(_MAX_TOKENS / choose_scale(examples).side ** 2))):
        known = known[:count]
        class_ids, examples = _examples(known, pictures[:count])
    fitted = fit_dense(backbone, examples, len(class_ids), turn, job.recipe.dense.effort, progress)
    fit_s = time.perf_counter() - started

    def accepted(boxes: Boxes, example: Example) -> Boxes:
        boxes = boxes.take((boxes["strength"] >= 1) & ~example.is_ignored(boxes))
        return boxes.only("score").with_columns(
            class_id=np.array(class_ids)[boxes["label"]], accepted=np.ones(len(boxes), bool)
        )

    by_dense = dict(zip((frame.key for frame in known), map(accepted, fitted.held_out, examples), strict=True))
    for frame in (others[at] for at in spread(len(others), max(_MIN_FRAMES, count // 3))):
        for picture in _readable([frame], footage)[1]:
            by_dense[frame.key] = accepted(fitted.model.propose(backbone, picture), _example(frame, picture, class_ids))
    choice = Choice(by_class=evidence_of(job, known, by_proposer, by_dense), fit_s=fit_s, frame_s=fitted.frame_s)
    sides = np.concatenate([np.sqrt(example.boxes.sizes.prod(axis=1)) for example in examples])
    lengths = np.concatenate([example.boxes.sizes.max(axis=1) / example.side for example in examples])
    part_patches = float(np.median(lengths) * fitted.model.scale.side)
    return Fit(class_ids, float(np.quantile(sides, 0.25)), part_patches, choice, fitted.model.to_arrays())


def _readable(known: Iterable[KnownFrame], footage: Footage) -> tuple[list[KnownFrame], list[Array]]:
    """The first of the frames that fit in memory, and their pictures."""
    frames: list[KnownFrame] = []
    pictures: list[Array] = []
    for frame in known:
        with suppress(InputError, OSError):  # Extraction reports these.
            pictures.append(np.asarray(footage.picture(frame.source, frame.index)))
            frames.append(frame)
        if sum(picture.size for picture in pictures) > 3 * _MAX_PIXELS:
            break
    return frames, pictures


def _examples(known: Sequence[KnownFrame], pictures: Sequence[Array]) -> tuple[list[int], list[Example]]:
    if not (class_ids := sorted({class_id for frame in known for _, class_id in frame.parts})):
        raise InputError("None of the frames with known parts can be read.")
    return class_ids, [_example(frame, picture, class_ids) for frame, picture in zip(known, pictures, strict=True)]


def _example(frame: KnownFrame, picture: Array, class_ids: list[int]) -> Example:
    height, width = picture.shape[:2]
    left, top, right, bottom = region_in_pixels(frame.source.roi, (width, height))
    outside = Boxes([(0, 0, left, height), (right, 0, width, height), (0, 0, width, top), (0, bottom, width, height)])
    ignored = Boxes.join([Boxes(frame.unsettled), wholly_ignored(outside.clipped(width, height).xyxy)])
    boxes = Boxes(frame.boxes.xyxy, label=np.searchsorted(class_ids, frame.boxes["class_id"]))
    guessed = [(corners, class_ids.index(own)) for corners, own in frame.guessed if own in class_ids]
    guesses = Boxes([corners for corners, _ in guessed], label=np.array([label for _, label in guessed], np.int64))
    return Example(picture, boxes, frame.complete, Boxes(frame.rejected), guesses, ignored)
