"""Telling whether a frame is one that a template was cut from."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy import fft

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import pixel_bounds


class _Aligning(NamedTuple):
    margin: int
    # Blurred pictures pull together from further apart, and sharp ones then fit exactly.
    blurs: tuple[int, ...]
    max_steps: int
    min_gain: float


# The coarse search sees each box with this longer side, in a window of this side.
_BOX_SIDE, _WINDOW_SIDE = 20, 44
# A crop's longer side against its box's: people cut a little inside a part, or well around it.
_FRAMINGS = 0.8 * 1.1 ** np.arange(9)
# So many fit in a processor's cache, and a crowded frame takes little memory.
_WINDOWS_A_BATCH = 32
_PLACES_TRIED, _MIN_COARSE_CORRELATION = 3, 0.6
_ROUGHLY, _EXACTLY = _Aligning(8, (3, 1), 8, 1e-4), _Aligning(16, (7, 1), 40, 1e-5)
# Aligned roughly at half its size, a crop still correlates with its own pixels at over 0.96, within 2 grey levels.
# That does not hold for one that is then only a few pixels across.
_MIN_ROUGH_CORRELATION, _MAX_ROUGH_LEVEL_CHANGE, _MIN_ROUGH_SIDE = 0.93, 4, 8
# Saving a crop again leaves its fine detail this alike. Another part of the same kind differs more.
_SAME_DETAIL = 0.975
# Nor does it turn the crop, or make it lighter or darker. These are in radians and in grey levels.
_MAX_TURN, _MAX_LEVEL_CHANGE = 0.02, 1.5
_OUTWARDS = np.array([-1, -1, 1, 1])


class OriginFinder:
    """A crop may have been resized and saved again, so it is aligned to the frame before the two are compared."""

    def __init__(self, pictures: Array) -> None:
        """`pictures` are the templates as a plan holds them: square, and padded with white."""
        self._crops = [cv2.cvtColor(unpadded(own), cv2.COLOR_RGB2GRAY).astype(np.float32) for own in pictures]
        self._halves = [_resized(crop, max(crop.shape) / 2) for crop in self._crops]
        self._search = CoarseSearch([[_resized(crop, side) for side in _BOX_SIDE * _FRAMINGS] for crop in self._crops])

    def is_origin(self, picture: Image.Image, xyxy: Array) -> bool:
        """Whether some template shows the picture's own pixels, at or around one of the boxes."""
        if not (len(xyxy) and self._crops):
            return False
        grey, scales = picture.convert("L"), (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1, keepdims=True) / _BOX_SIDE
        around = np.tile(xyxy[:, :2] + xyxy[:, 2:], 2) / 2 + _OUTWARDS * scales * _WINDOW_SIDE / 2
        windows = np.stack([_view(grey, box, (_WINDOW_SIDE, _WINDOW_SIDE)) for box in around])
        correlations, places = self._search.best_places(windows)
        places = places * scales + np.tile(around[:, :2], 2)
        return any(
            _may_be_same(grey, boxes[row], half) and _same_detail(grey, boxes[row], crop)
            for crop, half, own, boxes in zip(self._crops, self._halves, correlations, places, strict=True)
            for row in np.argsort(-own)[:_PLACES_TRIED]
            if own[row] >= _MIN_COARSE_CORRELATION
        )


class CoarseSearch:
    """The correlations of `cv2.matchTemplate`, which would transform and normalise the windows anew for each crop."""

    def __init__(self, crops: Sequence[Sequence[Array]]) -> None:
        """Each crop comes in the same number of sizes."""
        self._sizes = np.array([[own.shape[::-1] for own in sizes] for sizes in crops])
        self._spectra: dict[tuple[int, int], dict[tuple[int, int], Array]] = defaultdict(dict)
        for crop, sizes in enumerate(crops):
            for size, own in enumerate(sizes):
                centred = own - own.mean()
                unit = centred / max(float(np.linalg.norm(centred)), 1e-3)
                self._spectra[own.shape][crop, size] = fft.rfft2(unit, (_WINDOW_SIDE, _WINDOW_SIDE)).conj()

    def best_places(self, windows: Array) -> tuple[Array, Array]:
        """For each crop and each window, the best correlation with any of the crop's sizes, and the box that has it."""
        batches = (windows[start : start + _WINDOWS_A_BATCH] for start in range(0, len(windows), _WINDOWS_A_BATCH))
        correlations, places = zip(*map(self._search, batches), strict=True)
        return np.hstack(correlations), np.hstack(places)

    def _search(self, windows: Array) -> tuple[Array, Array]:
        shape = (*self._sizes.shape[:2], len(windows))
        best, cells, spectra = np.zeros(shape, np.float32), np.zeros(shape, np.int16), fft.rfft2(windows)
        integrals = np.stack([cv2.integral2(own, sdepth=cv2.CV_64F) for own in windows], axis=1)
        for (height, width), crops in self._spectra.items():
            strips = integrals[:, :, height:] - integrals[:, :, :-height]
            sums, squares = strips[..., width:] - strips[..., :-width]
            # Grey levels are whole numbers, so only a flat patch reaches this floor.
            norms = np.sqrt(np.maximum(squares - sums**2 / (height * width), 0.5), dtype=np.float32)
            for at, spectrum in crops.items():
                rows = fft.ifft(spectra * spectrum, axis=1, overwrite_x=True)[:, : norms.shape[1]]
                correlations = (fft.irfft(rows, _WINDOW_SIDE)[..., : norms.shape[2]] / norms).reshape(len(windows), -1)
                cells[at] = correlations.argmax(axis=1)
                best[at] = correlations[np.arange(len(windows)), cells[at]]
        chosen = best.argmax(axis=1, keepdims=True)
        sizes = np.take_along_axis(self._sizes, chosen.swapaxes(1, 2), axis=1)
        top, left = np.divmod(np.take_along_axis(cells, chosen, axis=1)[:, 0], _WINDOW_SIDE + 1 - sizes[..., 0])
        corners = np.stack([left, top], axis=2)
        return best.max(axis=1), np.concatenate([corners, corners + sizes], axis=2)


def _may_be_same(grey: Image.Image, box: Array, half: Array) -> bool:
    """Nearly every place shows another part, and this tells most of them at a fraction of the cost."""
    if min(half.shape) < _MIN_ROUGH_SIDE:
        return True
    if (found := _aligned(grey, box, half, _ROUGHLY)) is None:
        return False
    level_change = float(abs(found[0].mean() - half.mean()))
    return level_change <= _MAX_ROUGH_LEVEL_CHANGE and _correlation(half, found[0]) >= _MIN_ROUGH_CORRELATION


def _same_detail(grey: Image.Image, box: Array, crop: Array) -> bool:
    if (found := _aligned(grey, box, crop, _EXACTLY)) is None:
        return False
    aligned, turn = found
    if turn > _MAX_TURN or abs(aligned.mean() - crop.mean()) > _MAX_LEVEL_CHANGE:
        return False
    # Shape and shading are shared by all parts of a kind, so only the finest detail that both hold is compared.
    blur = max(1, 0.5 / float(np.mean((box[2:] - box[:2]) / crop.shape[::-1])))
    details = (cv2.GaussianBlur(own, (0, 0), blur) - cv2.GaussianBlur(own, (0, 0), 4 * blur) for own in (crop, aligned))
    return _correlation(*details) >= _SAME_DETAIL


def _aligned(grey: Image.Image, box: Array, crop: Array, how: _Aligning) -> tuple[Array, float] | None:
    """The pixels at about the box, laid over the crop's, and how far they were turned. None if they do not converge."""
    (height, width), margin = crop.shape, how.margin
    pixel = (box[2:] - box[:2]) / (width, height)
    view = _view(grey, box + _OUTWARDS * np.tile(pixel, 2) * margin, (width + 2 * margin, height + 2 * margin))
    warp: Array = np.array([[1, 0, margin], [0, 1, margin]], np.float32)
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, how.max_steps, how.min_gain)
    try:
        for blur in how.blurs:
            warp = cv2.findTransformECC(
                crop, view, warp, cv2.MOTION_AFFINE, until, np.ones(view.shape, np.uint8), blur
            )[1]
    except cv2.error:
        return None
    aligned = cv2.warpAffine(view, warp, (width, height), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    return aligned, max(abs(warp[0, 1]), abs(warp[1, 0]))


def _correlation(first: Array, second: Array) -> float:
    return float(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).max())


def _view(grey: Image.Image, box: Array, size: tuple[int, int]) -> Array:
    """The box may reach outside the picture, whose edge is then repeated."""
    left, top, right, bottom = pixel_bounds(box + _OUTWARDS)
    rows, columns = np.arange(top, bottom).clip(0, grey.height - 1), np.arange(left, right).clip(0, grey.width - 1)
    region = grey.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
    if region.size != (len(columns), len(rows)):
        region = Image.fromarray(np.asarray(region).take(rows - rows[0], axis=0).take(columns - columns[0], axis=1))
    return np.asarray(region.resize(size, Image.Resampling.BICUBIC, tuple(box - (left, top) * 2)), np.float32)


def unpadded(picture: Array) -> Array:
    """A template's picture without the white that makes it square."""
    content = picture.min(axis=2) < 255
    rows, columns = np.flatnonzero(content.any(axis=1)), np.flatnonzero(content.any(axis=0))
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else picture


def _resized(crop: Array, side: float) -> Array:
    width, height = np.maximum(2, np.rint(np.array(crop.shape[::-1]) * side / max(crop.shape))).astype(int).tolist()
    return cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
