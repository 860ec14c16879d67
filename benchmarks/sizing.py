"""What twenty hours of 4K would take on this machine, from `expand --plan` on 16 s of rendered footage.

The camera is fixed. About 25 parts of 40 px are in view, and half of them are on a belt across the picture.
"""

from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from harness import parser_for, table
from PIL import Image
from scipy import ndimage

from labelfactory.core.boxes import Boxes
from labelfactory.core.files import atomic_path
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.recipe import load_recipe
from labelfactory.demo.conveyor import render_templates
from labelfactory.demo.parts import PARTS, draw_belt, draw_thing, lay
from labelfactory.labeling.candidates.proposer import ProposerSource
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.forecast import forecast
from labelfactory.report.videos import BT_601

SIZE, RATE, SIDES, PIXELS_A_FRAME = (3840, 2160), 30, (38, 43), 6
BELT_TOP, BELT_HEIGHT, SECONDS = 900, 300, 16


def render(path: Path, seconds: int, moving: bool) -> None:
    random = np.random.default_rng(0)
    floor, belt = draw_belt(SIZE, random), draw_belt((SIZE[0] + seconds * RATE * PIXELS_A_FRAME, BELT_HEIGHT), random)
    for number, left in enumerate(range(100, belt.width - 100, 300)):
        for surface, top in ((belt, 60 + 120 * (number % 2)), (floor, 200 + 1500 * (number % 2))):
            lay(surface, draw_thing(PARTS[number % 2], int(random.integers(*SIDES)), random), left, top)
    with av.open(path, "w", "mp4") as container:
        options = {"preset": "veryfast", "b": "20M", "g": str(2 * RATE)}
        stream = container.add_stream("libx264", RATE, options, width=SIZE[0], height=SIZE[1])
        stream.codec_context.colorspace = BT_601
        for index in range(seconds * RATE):
            floor.paste(belt, (-index * PIXELS_A_FRAME * moving, BELT_TOP))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(floor))))
        container.mux(stream.encode())


def with_true_boxes(find):
    """Run the proposer for its cost, and put the bright things in the picture in place of its candidates."""

    def found(self, inputs):
        return [
            replace(seen, boxes=bright_things(frame_input.picture))
            for frame_input, seen in zip(inputs, find(self, inputs), strict=True)
        ]

    return found


def bright_things(picture: Image.Image) -> Boxes:
    blobs = ndimage.find_objects(ndimage.label(np.asarray(picture.reduce(4))[..., 0] > 75)[0])
    boxes = Boxes([(x.start, y.start, x.stop, y.stop) for y, x in blobs]).moved((4, 4))
    boxes = boxes.take(boxes.sizes.min(axis=1) >= 16)
    return boxes.with_columns(
        proposal_score=np.ones(len(boxes), np.float32), feature=np.zeros((len(boxes), 512), np.float16)
    )


def main() -> None:
    parser = parser_for(__doc__, "sizing")
    parser.add_argument("--random-weights", action="store_true", help="the models on disk are untrained")
    options = parser.parse_args()
    if options.random_weights:
        ProposerSource.find = with_true_boxes(ProposerSource.find)
    render_templates(options.work / "templates", SIDES)
    recipe, rows = load_recipe(), []
    cases = [
        ("still", 2, True),
        ("moving", 2, True),
        ("still", None, True),
        ("moving", None, True),
        ("moving", None, False),
    ]
    for belt, fps, carry in cases:
        if not (video := options.work / f"{belt}.mp4").exists():
            with atomic_path(video) as partial:
                render(partial, SECONDS, belt == "moving")
        sampling = Sampling(fps=fps)
        own = forecast([video], options.work / "templates", options.work / "run", recipe, sampling, carry=carry)
        times = 20 * 3600 / SECONDS
        rows.append(
            [
                belt,
                ("--every-frame" if fps is None else "default") + " --no-carry" * (not carry),
                f"{own.keyframes / own.frames:.1%}",
                f"{own.extracting_hours * 3600 / own.frames:.3f}",
                f"{own.extracting_hours * times:,.1f}",
                f"{own.evidence_bytes * times / 1e9:.1f}",
                f"{own.dataset_bytes / own.images / 1e6:.1f}",
            ]
        )
    print(f"{own.timed_on} Cores: {allotted_cores()}.\n")
    table(["belt", "options", "looked at", "s a frame", "20 h: hours", "20 h: evidence, GB", "MB an image"], rows)


if __name__ == "__main__":
    main()
