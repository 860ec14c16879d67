"""Frames that differ, chosen with no model, to draw the first templates on."""

from contextlib import suppress

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import Progress
from labelfactory.run.footage import Footage, Selection, count_frames
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Source


def varied_frames(footage: Footage, selection: Selection, count: int, progress: Progress) -> list[tuple[Source, Frame]]:
    """Start from the most usual frame, and keep taking the one least like those taken, and furthest from them.

    They are returned in that order, so that the first few differ the most.
    """
    frames = []
    with progress.stage("Reading frames", count_frames(selection), "frames") as advance:
        for source, index in ((source, index) for source, indices in selection for index in indices.tolist()):
            with suppress(UnreadableError):
                picture = footage.picture(source, index)
                thumbnail = np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))
                time = footage.timeline(source).time(index) if source.is_video else None
                frames.append((source, Frame(source.name, index, time, picture.size, thumbnail, Boxes([]))))
            advance(1)
    if not frames:
        raise InputError("No frame of the media can be read. Check the files.")
    cells = np.array([frame.thumbnail.ravel() for _, frame in frames], np.float32)
    taken = [int(np.abs(cells - np.median(cells, axis=0)).sum(axis=1).argmin())]
    positions, videos = np.arange(len(frames)), np.array([own.name * own.is_video for own, _ in frames])
    apart, gaps, stretches = np.full(len(frames), np.inf), np.ones(len(frames)), positions * count // len(frames)
    while len(taken) < count:
        apart = np.minimum(apart, np.linalg.norm(cells - cells[last := taken[-1]], axis=1))
        # One event makes a run of frames that are unlike all others, so a stretch of video gives only one.
        if (same := (videos == videos[last]) & (videos != "")).any():
            gap = np.abs(positions - last) / same.sum() * (stretches != stretches[last])
            gaps[same] = np.minimum(gaps, 2 * gap)[same]
        if not (worth := apart * gaps).any():
            break
        taken.append(int(worth.argmax()))
    return [frames[position] for position in taken]
