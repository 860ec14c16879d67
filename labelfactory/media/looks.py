"""A picture's look: the colour and texture of each of 8 x 8 cells. It needs no model, and takes under a millisecond.

Looks are stored, so a change to `look_of` needs new formats of frames and of detectors. The views below are not stored.
Their weights put a difference that a person would just call another look at about 10.
"""

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.media.line_scans import is_line_scan, tile_length

SIDE, _GRID = 128, 8
# A cell's columns: its mean in CIELAB, its contrast at three scales, and its extremes of the two colour axes.
_LIGHT, _COLOUR, _CONTRAST = 0, slice(1, 3), slice(3, 6)
_CELL_WEIGHTS = np.array([0.3, 0.7, 0.7, 0.6, 0.4, 0.4, 0.5, 0.5, 0.5, 0.5], np.float32)
# Contrast is stored as a logarithm, so that blur takes as much from a faint pattern as from a strong one.
_LOG_SCALE, _NOISE = 20, 2


def miniature(picture: Image.Image, region: tuple[float, float, float, float] | None = None) -> Image.Image:
    """With this filter, a frame gives the same miniature whether or not its decoder has shrunk it first."""
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, region, reducing_gap=2)


def look_of(picture: Image.Image, region: tuple[float, float, float, float] | None = None) -> Array:
    """Return (cells, columns) bytes for an RGB picture, or for a region of it."""
    left, top, right, bottom = region or (0, 0, *picture.size)
    if is_line_scan(size := (right - left, bottom - top)):
        # A dataset has it in tiles, so it gets the look of the one in its middle.
        x, y = (max(0, side - tile_length(size)) / 2 for side in size)
        region = left + x, top + y, right - x, bottom - y
    lab = cv2.cvtColor(np.asarray(miniature(picture, region)), cv2.COLOR_RGB2LAB)
    light, contrasts = lab[..., 0].astype(np.float32), []
    for _ in range(3):
        contrasts.append(_LOG_SCALE * np.log(_shrunk(np.abs(cv2.Laplacian(light, -1)), _GRID) + _NOISE))
        light = _shrunk(light, len(light) // 2)
    colours = _shrunk(lab, 4 * _GRID)[..., 1:].reshape(_GRID, 4, _GRID, 4, 2)
    columns = np.dstack([_shrunk(lab, _GRID), *contrasts, colours.max(axis=(1, 3)), colours.min(axis=(1, 3))])
    return np.asarray(np.rint(columns).astype(np.uint8).reshape(_GRID**2, -1))


def _shrunk(pixels: Array, side: int) -> Array:
    return np.asarray(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA))


def contents_of(looks: Array) -> Array:
    """What the frames show, wherever it lies: (frames, cells, columns)."""
    return np.asarray((looks - np.float32(128)) * _CELL_WEIGHTS)


def exposure_of(looks: Array) -> Array:
    """How the frames were taken, which a passing part hardly changes: their brightness, sharpness and tint."""
    cells = looks.astype(np.float32)
    fine, middle, coarse = (_LOG_SCALE * np.log(np.exp(cells[..., _CONTRAST] / _LOG_SCALE).mean(axis=1))).T
    bright, tint = np.sort(cells[..., _LIGHT], axis=1)[:, -_GRID], (cells[..., _COLOUR].mean(axis=1) - 128) / 2
    return np.column_stack([bright / 4, 3 * (fine - middle), fine - coarse, tint])


def layout_of(looks: Array) -> Array:
    """Where the frames are light and where they are busy, which tells one fixed view from another."""
    cells = contents_of(looks)[..., [_LIGHT, _CONTRAST.start]]
    return np.asarray((cells - cells.mean(axis=1, keepdims=True)).reshape(len(looks), 2 * _GRID**2) / _GRID)


def busyness_of(looks: Array) -> Array:
    """How much there is to see on each frame. An empty belt has the least."""
    return np.asarray(np.exp(looks[..., _CONTRAST] / np.float32(_LOG_SCALE)).mean(axis=(1, 2)))


def summary_of(looks: Array) -> Array:
    """One vector a frame, by whose distances frames are grouped and varied."""
    ranked = np.sort(contents_of(looks), axis=1)[:, [3, _GRID**2 // 2, -4]].reshape(len(looks), -1)
    return np.hstack([exposure_of(looks), ranked / 3, layout_of(looks) / 2])
