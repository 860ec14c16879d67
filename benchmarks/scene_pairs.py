"""Pairs of scenes for `scenes`: a first scene with a few labelled photos, and others that differ from it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from labelfactory.core.boxes import Boxes


@dataclass(frozen=True, eq=False)
class Photo:
    name: str
    open: Callable[[], Image.Image]
    # With the column `name`.
    truth: Boxes
    size: tuple[int, int]
    is_start: bool = False

    def changed(self, prefix: str, change: Callable[[Image.Image], Image.Image], truth: Boxes | None = None) -> "Photo":
        truth = self.truth if truth is None else truth
        return replace(self, name=f"{prefix}-{self.name}", open=lambda: change(self.open()), truth=truth)


@dataclass(frozen=True)
class Family:
    start: list[Photo]
    first: list[Photo]
    # More of the first scene, which no run and no detector learns from.
    spare: list[Photo]
    others: dict[str, list[Photo]]


def photos_of(folder: Path) -> list[Photo]:
    truth, photos = json.loads((folder / "truth.json").read_text()), []
    names = {own["id"]: own["name"] for own in truth["categories"]}
    for image in truth["images"]:
        own = [box for box in truth["annotations"] if box["image_id"] == image["id"]]
        xywh = np.reshape([box["bbox"] for box in own], (-1, 4))
        boxes = Boxes(
            xywh + np.pad(xywh[:, :2], ((0, 0), (2, 0))), name=np.array([names[b["category_id"]] for b in own], str)
        )
        path, index = folder / "media" / image["file_name"], image.get("frame_index")
        name = f"{folder.name}-{path.stem}" + ("" if index is None else f"-{index:04d}") + ".jpg"
        size, is_start = (image["width"], image["height"]), bool(image.get("template_source"))
        photos.append(Photo(name, lambda path=path, index=index: _picture(path, index), boxes, size, is_start))
    return photos


def _picture(path: Path, index: int | None) -> Image.Image:
    if index is None:
        return Image.open(path).convert("RGB")
    with av.open(path) as video:
        return next(frame for at, frame in enumerate(video.decode(video=0)) if at == index).to_image()


def recoloured(photo: Photo) -> Photo:
    return photo.changed("recoloured", lambda own: Image.fromarray(np.asarray(own)[..., [2, 0, 1]]))


def darkened(photo: Photo) -> Photo:
    """To a quarter of the light, with a sensor's noise."""

    def change(own: Image.Image) -> Image.Image:
        dark = np.asarray(ImageEnhance.Brightness(own).enhance(0.25))
        return Image.fromarray((dark + np.random.default_rng(0).normal(0, 4, dark.shape)).clip(0, 255).astype(np.uint8))

    return photo.changed("darkened", change)


def blurred(photo: Photo) -> Photo:
    return photo.changed("blurred", lambda own: own.filter(ImageFilter.GaussianBlur(max(own.size) / 160)))


def nearer(photo: Photo) -> Photo:
    """The middle half, at twice the size. A part keeps its box if a third of it is still in view."""
    width, height = photo.size
    moved = photo.truth.moved((2, 2), (-width / 2, -height / 2))
    seen = moved.with_xyxy(moved.xyxy.clip(0, photo.size * 2))
    middle = (width / 4, height / 4, 3 * width / 4, 3 * height / 4)
    truth = seen.take(3 * seen.sizes.prod(axis=1) >= moved.sizes.prod(axis=1))
    return photo.changed("nearer", lambda own: own.resize(own.size, Image.Resampling.BICUBIC, middle), truth)


def mirrored(photo: Photo, upside_down: bool = False) -> Photo:
    (width, height), xyxy = photo.size, photo.truth.xyxy
    if upside_down:
        return photo.changed(
            "flipped", ImageOps.flip, photo.truth.with_xyxy(xyxy[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, height] * 2)
        )
    return photo.changed(
        "mirrored", ImageOps.mirror, photo.truth.with_xyxy(xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0] * 2)
    )


def _family(photos: list[Photo], changes: list[Callable[[Photo], Photo]], **others: list[Photo]) -> Family:
    """No photo of the first scene comes back, changed, in another."""
    start, rest = [own for own in photos if own.is_start], [own for own in photos if not own.is_start]
    changed = {change.__name__: [change(own) for own in rest[1::2]] for change in changes}
    return Family(start, rest[::2], rest[1::2], others | changed)


def _tools(data: Path) -> Family:
    glare = photos_of(data / "tools-glare")[15:45]
    return _family(photos_of(data / "tools-bench"), [recoloured, darkened, blurred, nearer], glare=glare)


def _bottles(data: Path) -> Family:
    """The first scene has the blue bottles, and six photos of them are labelled."""

    def is_amber(photo: Photo) -> bool:
        red, _, blue = np.moveaxis(np.asarray(photo.open().reduce(4)).astype(int), 2, 0)
        return (red > blue + 40).mean() > 0.005

    photos = photos_of(data / "bottles-caps")
    amber = [own for own in photos if is_amber(own)]
    blue = [replace(own, is_start=at < 6) for at, own in enumerate(own for own in photos if own not in amber)]
    return _family(blue, [darkened, nearer], amber=amber)


def _hands(data: Path) -> Family:
    photos = photos_of(data / "hands-video")
    by_video = {
        name: [own for own in photos if f"-{name}-" in own.name]
        for name in ("window", "wall", "desk", "lobby", "outdoor", "corner")
    }
    first = by_video.pop("window")
    return _family(first, [], **{name: own[:: len(own) // 18][:18] for name, own in by_video.items()})


def _circuits(data: Path) -> Family:
    """The set does not say which group a board is from. Those with the most copper stand in for another group."""
    photos = sorted(photos_of(data / "pcb-defects"), key=lambda own: -np.asarray(own.open().reduce(8)).mean())
    fine = [replace(own, is_start=at < 10) for at, own in enumerate(sorted(photos[:50], key=lambda own: own.name))]
    return _family(fine, [blurred, nearer], wide=photos[50:])


def _boards(data: Path) -> Family:
    return _family(photos_of(data / "board-parts"), [recoloured, darkened, blurred, nearer])


def _logs(data: Path) -> Family:
    """No rule was chosen with these in view."""
    return _family(photos_of(data / "log-ends"), [recoloured, darkened, blurred, nearer])


FAMILIES = {
    "tools": _tools,
    "bottles": _bottles,
    "hands": _hands,
    "circuits": _circuits,
    "boards": _boards,
    "logs": _logs,
}


def write_photos(folder: Path, photos: list[Photo]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        if not (folder / photo.name).exists():
            photo.open().save(folder / photo.name, quality=95)
    return folder


def write_labels(path: Path, photos: list[Photo]) -> Path:
    """What a person who makes no mistake would draw."""
    names = sorted({name for photo in photos for name in photo.truth["name"].tolist()})
    images = [
        {"id": at, "file_name": own.name, "width": own.size[0], "height": own.size[1]} for at, own in enumerate(photos)
    ]
    boxes = [
        {"image_id": at, "category_id": names.index(name) + 1, "bbox": [*box[:2], *size]}
        for at, own in enumerate(photos)
        for name, box, size in zip(own.truth["name"], own.truth.xyxy.tolist(), own.truth.sizes.tolist(), strict=True)
    ]
    categories = [{"id": at, "name": name} for at, name in enumerate(names, 1)]
    annotations = [box | {"id": at} for at, box in enumerate(boxes, 1)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path
