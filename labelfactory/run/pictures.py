"""Pictures of frames and boxes, for pages and notebooks."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import pixel_bounds
from labelfactory.core.shapes import shapes_of
from labelfactory.media.cameras import region_in_pixels
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state, states

# The grey that YOLO trainers pad with, so a detector already learns that it means nothing.
IGNORE_COLOUR = (114, 114, 114)
STATE_COLOURS = {State.ACCEPTED: "#1a9850", State.DOUBTFUL: "#f0a000", State.REJECTED: "#8a8f98"}
_CROP_SIDE = 112
_CONTEXT, _MIN_CONTEXT_PX, _CONTEXT_SIDE = 2.2, 96, 224
_FRAME_SIDE = 800
_MASK_OPACITY = 130
# In a crowd, names would hide the parts.
_MAX_NAMED_BOXES = 12


def as_jpeg(image: Image.Image, quality: int = 80) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def data_url(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(image)).decode()}"


def shrunk(picture: Image.Image, side: int) -> Image.Image:
    """A copy whose longer side is at most `side`."""
    return ImageOps.contain(picture, (min(side, max(picture.size)),) * 2)


def painted_out(
    picture: Image.Image, ignore_regions: Array, labels: Array, region: tuple[int, int, int, int] | None = None
) -> Image.Image:
    """A copy that is grey in the ignore regions and outside the region, except where a label lies."""
    result = Image.new("RGB", picture.size, IGNORE_COLOUR)
    result.paste(picture.crop(region), region)
    for box in ignore_regions:
        result.paste(IGNORE_COLOUR, pixel_bounds(box))
    for bounds in map(pixel_bounds, labels):
        result.paste(picture.crop(bounds), bounds)
    return result


def within_roi(picture: Image.Image, source: Source, boxes: Boxes) -> Image.Image:
    """What may be shown of a frame: its region of interest, and any part that a person has accepted outside it."""
    if source.roi is None:
        return picture
    accepted = in_state(boxes, State.ACCEPTED).xyxy
    return painted_out(picture, accepted[:0], accepted, region_in_pixels(source.roi, picture.size))


def crop_of(picture: Image.Image, box: Array) -> Image.Image:
    return ImageOps.pad(picture.crop(pixel_bounds(box)), (_CROP_SIDE, _CROP_SIDE), color="white")


def in_context(
    picture: Image.Image, box: Array, side: int = _CONTEXT_SIDE, outlines: Sequence[tuple[Array, str]] = ()
) -> Image.Image:
    """A box drawn amid its surroundings, which show whether it fits the part. Its outline shows on any colour.

    `outlines` are boxes within it, with their colours, to draw in its place. The first is outermost.
    """
    reach = min(max(_CONTEXT * (box[2:] - box[:2]).max(), _MIN_CONTEXT_PX), max(picture.size))
    room = np.subtract(picture.size, reach)
    corner = np.clip((box[:2] + box[2:] - reach) / 2, np.minimum(room / 2, 0), np.maximum(room, room / 2))
    left, top, right, bottom = pixel_bounds(np.concatenate([corner, corner + reach]))
    square = picture.crop((left, top, right, bottom)).resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(square)
    for depth, (own, colour) in enumerate(reversed(outlines or [(box, "#ffe600")])):
        drawn = (own - (left, top) * 2) * side / np.tile((right - left, bottom - top), 2)
        for ink, out, width in (("black", 3 + 3 * depth, 4), (colour, 2 + 3 * depth, 2)):
            pen.rectangle((drawn + np.array([-out, -out, out, out])).tolist(), outline=ink, width=width)
    return square


def with_boxes(
    picture: Image.Image, boxes: Boxes, class_names: Sequence[str], side: int = _FRAME_SIDE, by_class: bool = False
) -> Image.Image:
    """A copy, with a longer side of `side`, and its accepted and doubtful boxes drawn in the colours of those states.

    With `by_class`, each class has the colour that it has in the editor.
    """
    small = ImageOps.contain(picture, (side, side))
    shown = boxes.take(states(boxes) != State.REJECTED).moved(
        (small.width / picture.width, small.height / picture.height)
    )
    pen, font = ImageDraw.Draw(small), ImageFont.load_default(16)
    for box, class_id, state in zip(shown.xyxy.tolist(), shown["class_id"], states(shown), strict=True):
        colour = distinct_colour(class_id) if by_class else STATE_COLOURS[state]
        pen.rectangle(np.add(box, [-1, -1, 1, 1]).tolist(), outline="black", width=int(by_class))
        pen.rectangle(box, outline=colour, width=3 if len(shown) <= _MAX_NAMED_BOXES or by_class else 2)
        # The built-in font has Latin letters only.
        name = class_names[class_id] if class_names[class_id].isascii() else f"class {class_id}"
        if len(shown) <= _MAX_NAMED_BOXES:
            pen.text(
                (box[0], max(0, box[1] - 19)),
                name,
                "black" if by_class else "white",
                font,
                stroke_width=2,
                stroke_fill=colour,
            )
    return small


def with_masks(picture: Image.Image, boxes: Boxes) -> Image.Image:
    """A copy with each mask tinted, so that neighbours differ, and each oriented box drawn in the same colour."""
    result = picture.copy()
    for row, shape in enumerate(shapes_of(boxes)):
        colour = distinct_colour(row)
        if shape.has_outline and (mask := shape.pixels(picture.size)).area:
            result.paste(colour, mask.bounds, Image.fromarray(mask.pixels * np.uint8(_MASK_OPACITY)))
        if shape.oriented is not None:
            width = max(1, round(max(picture.size) / _FRAME_SIDE))
            ImageDraw.Draw(result).line(shape.oriented[[0, 1, 2, 3, 0]].ravel().tolist(), colour, width)
    return result


def distinct_colour(number: int) -> str:
    """Steps of the golden angle keep any few numbers far apart in hue."""
    return "#" + bytes(ImageColor.getrgb(f"hsv({(200 + 137.5 * number) % 360:.0f},85%,95%)")).hex()
