"""Telling whether a frame is one that a template was cut from."""

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import pixel_bounds

# The coarse search sees each box with this longer side, in a window of this side.
_BOX_SIDE, _WINDOW_SIDE = 20, 44
# A crop's longer side against its box's: people cut a little inside a part, or well around it.
_FRAMINGS = 0.8 * 1.1 ** np.arange(9)
_PLACES_TRIED, _MIN_COARSE_CORRELATION = 3, 0.6
_ALIGNING_MARGIN = 16
# Blurred pictures pull together from further apart, and sharp ones then fit exactly.
_ALIGNING_BLURS = (7, 1)
_ALIGNING = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-5)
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
        self._coarse = [[_resized(crop, _BOX_SIDE * framing) for framing in _FRAMINGS] for crop in self._crops]

    def is_origin(self, picture: Image.Image, xyxy: Array) -> bool:
        """Whether some template shows the picture's own pixels, at or around one of the boxes."""
        if not len(xyxy):
            return False
        grey, scales = picture.convert("L"), (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1, keepdims=True) / _BOX_SIDE
        around = np.tile(xyxy[:, :2] + xyxy[:, 2:], 2) / 2 + _OUTWARDS * scales * _WINDOW_SIDE / 2
        windows = np.vstack([_view(grey, box, (_WINDOW_SIDE, _WINDOW_SIDE)) for box in around])
        for crop, coarse in zip(self._crops, self._coarse, strict=True):
            correlations, places = _best_places(windows, coarse)
            places = places * scales + np.tile(around[:, :2], 2)
            for row in np.argsort(-correlations)[:_PLACES_TRIED]:
                if correlations[row] >= _MIN_COARSE_CORRELATION and _same_detail(grey, places[row], crop):
                    return True
        return False


def _best_places(windows: Array, sizes: list[Array]) -> tuple[Array, Array]:
    """For each of the stacked windows, the best correlation with any size of a crop, and the box that has it."""
    count = len(windows) // _WINDOW_SIDE
    best, places = np.full(count, -1.0), np.zeros((count, 4))
    for crop in sizes:
        height, width = crop.shape
        stacked = np.pad(cv2.matchTemplate(windows, crop, cv2.TM_CCOEFF_NORMED), ((0, height - 1), (0, 0)))
        within = stacked.reshape(count, _WINDOW_SIDE, -1)[:, : _WINDOW_SIDE - height + 1].reshape(count, -1)
        top, left = np.divmod(within.argmax(axis=1), stacked.shape[1])
        better = within.max(axis=1) > best
        best[better] = within.max(axis=1)[better]
        places[better] = np.column_stack([left, top, left + width, top + height])[better]
    return best, places


def _same_detail(grey: Image.Image, box: Array, crop: Array) -> bool:
    (height, width), margin = crop.shape, _ALIGNING_MARGIN
    pixel = (box[2:] - box[:2]) / (width, height)
    view = _view(grey, box + _OUTWARDS * np.tile(pixel, 2) * margin, (width + 2 * margin, height + 2 * margin))
    warp: Array = np.array([[1, 0, margin], [0, 1, margin]], np.float32)
    try:
        for smoothing in _ALIGNING_BLURS:
            warp = cv2.findTransformECC(
                crop, view, warp, cv2.MOTION_AFFINE, _ALIGNING, np.ones(view.shape, np.uint8), smoothing
            )[1]
    except cv2.error:  # It did not converge.
        return False
    aligned = cv2.warpAffine(view, warp, (width, height), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    if max(abs(warp[0, 1]), abs(warp[1, 0])) > _MAX_TURN or abs(aligned.mean() - crop.mean()) > _MAX_LEVEL_CHANGE:
        return False
    # Shape and shading are shared by all parts of a kind, so only the finest detail that both hold is compared.
    blur = max(1, 0.5 / float(pixel.mean()))
    first, second = (
        cv2.GaussianBlur(own, (0, 0), blur) - cv2.GaussianBlur(own, (0, 0), 4 * blur) for own in (crop, aligned)
    )
    return bool(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).max() >= _SAME_DETAIL)


def _view(grey: Image.Image, box: Array, size: tuple[int, int]) -> Array:
    """The box may reach outside the picture, whose edge is then repeated."""
    left, top, right, bottom = pixel_bounds(box + _OUTWARDS)
    rows, columns = np.arange(top, bottom).clip(0, grey.height - 1), np.arange(left, right).clip(0, grey.width - 1)
    inside = np.asarray(grey.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))
    region = Image.fromarray(inside[np.ix_(rows - rows[0], columns - columns[0])])
    return np.asarray(region.resize(size, Image.Resampling.BICUBIC, tuple(box - (left, top) * 2)), np.float32)


def unpadded(picture: Array) -> Array:
    """A template's picture without the white that makes it square."""
    content = picture.min(axis=2) < 255
    rows, columns = np.flatnonzero(content.any(axis=1)), np.flatnonzero(content.any(axis=0))
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else picture


def _resized(crop: Array, side: float) -> Array:
    width, height = np.maximum(2, np.rint(np.array(crop.shape[::-1]) * side / max(crop.shape))).astype(int).tolist()
    return cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
