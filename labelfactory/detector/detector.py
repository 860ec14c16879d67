"""A trained detector, on one picture or a stream of them."""

import time
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.files import StrPath
from labelfactory.detector.card import MODEL_NAME, read_card
from labelfactory.detector.inference import find_boxes
from labelfactory.detector.limits import Limits
from labelfactory.detector.runtimes import RuntimeName, load_runtime
from labelfactory.media.prefetch import prefetched
from labelfactory.tracking.tracker import Tracker

Picture = Image.Image | Array
# Shares of the threshold. A box is doubtful from the first, and is stored from the second, for review to bring back.
DOUBTFUL_SHARE, FLOOR_SHARE = 0.75, 0.5


class Detector:
    """Needs no torch. A picture is a Pillow image or an RGB array of (height, width, 3) bytes."""

    def __init__(self, folder: StrPath, runtime: RuntimeName = "auto", callers: int = 1, device: str = "auto") -> None:
        """`callers` is how many threads will use it at once. More give more frames, but each frame takes longer.

        `device` is as in a recipe. It runs on the CPU unless ONNX Runtime has CUDA.
        """
        self.card, self.callers = read_card(Path(folder)), callers
        self.limits = Limits.load(Path(folder), self.card.model_digest)
        self.runtime, self._infer = load_runtime(Path(folder, MODEL_NAME), runtime, callers, device)

    def find(self, picture: Picture, threshold: float | None = None) -> Boxes:
        """Return boxes, best first, with the columns `score` and `class_id`. `threshold` replaces the card's."""
        threshold = self.card.threshold if threshold is None else threshold
        return find_boxes(_as_rgb(picture), self._infer, self.card.preprocessing, threshold)

    def novelty(self, picture: Picture, found: Boxes | None = None) -> float | None:
        """How far a picture lies from its training images. Over 1 is unfamiliar. An older model gives None.

        The sizes of its parts count too, so give the boxes that were `found` on it, or they are sought again.
        """
        if self.limits is None:
            return None
        return self.limits.novelty(_as_rgb(picture), self.find(picture) if found is None else found)

    def find_within(self, picture: Image.Image, bounds: tuple[int, int, int, int], threshold: float) -> Boxes:
        """Look at only a piece of an RGB picture, at the scale that the whole would have."""
        piece, framing = picture.crop(bounds), self.card.preprocessing
        sides = {"long_side": max(1, round(framing.scale(picture.size) * max(piece.size))), "short_side": None}
        found = find_boxes(piece, self._infer, framing.model_copy(update=sides), threshold)
        return found.moved(shift=bounds[:2])

    def follow(self, pictures: Iterable[Picture], fps: float | None = None) -> Iterator[tuple[Picture, Boxes]]:
        """Yield each picture with its boxes, which also have the column `track`. The next is fetched meanwhile.

        Without `fps`, a picture's time is when it arrived, as suits a camera.
        """

        def timed() -> Generator[tuple[Fraction, Picture], None, None]:
            for number, picture in enumerate(pictures):
                yield Fraction(number / fps if fps else time.perf_counter()), picture

        tracker = Tracker()
        for now, picture in prefetched(timed()):
            size = picture.size if isinstance(picture, Image.Image) else (picture.shape[1], picture.shape[0])
            yield picture, tracker.update(self.find(picture), now, size=size)


def _as_rgb(picture: Picture) -> Image.Image:
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    return image if image.mode == "RGB" else image.convert("RGB")
