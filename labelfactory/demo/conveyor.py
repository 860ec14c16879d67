"""The conveyor video, its truth, and the crops that are shipped in templates/."""

import json
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.files import atomic_path, write_atomically
from labelfactory.demo.parts import DISTRACTORS, PARTS, draw_belt, draw_thing, lay
from labelfactory.formats import coco

SIZE = (640, 384)
FPS = 10
_PIXELS_A_FRAME = 12
_PART_SIDES = (70, 96)
_LANES = (50, 150, 245)
_RAIL = 34
# A part counts as present once this share of it is in view.
_VISIBLE_SHARE = 0.4


def render_conveyor(video: Path, truth: Path, seconds: int = 20, seed: int = 1) -> None:
    """Write the video, and a boxes file with the true boxes of every frame."""
    belt, parts = _loaded_belt(SIZE[0] + seconds * FPS * _PIXELS_A_FRAME, np.random.default_rng(seed))
    images, annotations = [], list[dict[str, object]]()
    with atomic_path(video) as partial, av.open(str(partial), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"crf": "20", "threads": "1"})
        stream.width, stream.height = SIZE
        for index in range(seconds * FPS):
            left = belt.width - SIZE[0] - index * _PIXELS_A_FRAME
            frame = with_rails(belt.crop((left, 0, left + SIZE[0], SIZE[1])))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame))))
            images.append(
                {"id": index, "file_name": video.name, "frame_index": index, "width": SIZE[0], "height": SIZE[1]}
            )
            seen = parts.moved(shift=(-left, 0)).clipped(*SIZE)
            seen = seen.take(seen.sizes[:, 0] >= _VISIBLE_SHARE * seen["width"])
            for class_id, corners in zip(seen["class_id"].tolist(), seen.xyxy.tolist(), strict=True):
                annotations.append(coco.annotation(len(annotations) + 1, index, class_id, corners))
        container.mux(stream.encode())
    write_atomically(
        truth, json.dumps({"images": images, "annotations": annotations, "categories": coco.categories(PARTS)})
    )


def render_templates(
    folder: Path, sides: tuple[int, int] = _PART_SIDES, count: int = 10, kinds: Iterable[str] = PARTS
) -> None:
    """Write crops of parts that are in no video."""
    random = np.random.default_rng(0)
    for kind in kinds:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in range(1, count + 1):
            belt = draw_belt((2 * sides[1],) * 2, random)
            box = lay(belt, draw_thing(kind, int(random.integers(*sides)), random), sides[1] // 4, sides[1] // 4)
            belt.crop(box).save(folder / kind / f"{number:02d}.jpg", quality=92)


def _loaded_belt(length: int, random: np.random.Generator) -> tuple[Image.Image, Boxes]:
    belt = draw_belt((length, SIZE[1]), random)
    corners, class_ids = [], []
    for lane in _LANES:
        left = int(random.integers(0, 200))
        while left < length - 2 * _PART_SIDES[1]:
            kind = str(random.choice(PARTS if random.random() < 0.65 else DISTRACTORS))
            thing = draw_thing(kind, int(random.integers(*_PART_SIDES)), random)
            box = lay(belt, thing, left, lane + (_PART_SIDES[1] - thing.height) // 2)
            if kind in PARTS:
                corners.append(box)
                class_ids.append(PARTS.index(kind))
            left += int(random.integers(150, 380))
    parts = Boxes(corners, class_id=class_ids)
    return belt, parts.with_columns(width=parts.sizes[:, 0])


def with_rails(frame: Image.Image) -> Image.Image:
    shade = (120 + 60 * np.sin(np.linspace(0.3, 3, _RAIL))).astype(np.uint8)
    rail = Image.fromarray(np.tile(shade[:, None], (1, SIZE[0])))
    for top in (0, SIZE[1] - _RAIL):
        frame.paste(rail, (0, top))
    return frame
