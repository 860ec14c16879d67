"""What every proposer promises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.models.device import Batcher

# The logit of a prompt that a model says nothing about.
NO_SIGN = -12.0


class Proposer(ABC):
    """Finds boxes that might be objects. It ranks them, and never chooses among them."""

    # The longest and shortest sides, in pixels, that the model takes without shrinking.
    input_sides: tuple[int, int]
    # Whether a prompt's logits depend on which other prompts are asked with it.
    prompts_interact: bool
    # For a model that returns only its best boxes: the logit of a usual box that it leaves out.
    background_logit: float | None = None

    def __init__(self, batch: int) -> None:
        self._batcher = Batcher(batch)

    def propose(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Boxes]:
        """Return finite boxes inside each image, in its own pixels, with these float32 columns:

        - `logits` (boxes, prompts): one column a prompt, however many and however long the prompts are;
        - `feature` (boxes, d): a unit vector that describes the box, where d is 0 for a model that has none;
        - `shift` and `gain`: `(feature @ query + shift) * gain` is the logit of any unit query.
        """
        found: dict[int, Boxes] = {}
        for size in dict.fromkeys(image.size for image in images):
            alike = {at: image for at, image in enumerate(images) if image.size == size}
            answers = self._batcher.map(lambda batch: self._propose_batch(batch, prompts), list(alike.values()))
            found.update(zip(alike, answers, strict=True))
        return [_completed(found[at]).clipped(*image.size) for at, image in enumerate(images)]

    def close(self) -> None:  # noqa: B027
        """Free anything that outlives the object, such as another process."""

    @abstractmethod
    def _propose_batch(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Boxes]:
        """Return boxes with at least `logits`, for images of one size."""


def _completed(boxes: Boxes) -> Boxes:
    if "feature" in boxes.columns:
        return boxes
    zeros = np.zeros(len(boxes), np.float32)
    return boxes.with_columns(feature=np.zeros((len(boxes), 0), np.float32), shift=zeros, gain=zeros)


def join_prompt_chunks(chunks: Sequence[Boxes]) -> Boxes:
    """Join passes that each asked some of the prompts. A box has `NO_SIGN` for the prompts of other passes."""
    widths = [chunk["logits"].shape[1] for chunk in chunks]
    padded = []
    for number, chunk in enumerate(chunks):
        around = (sum(widths[:number]), sum(widths[number + 1 :]))
        padded.append(chunk.with_columns(logits=np.pad(chunk["logits"], ((0, 0), around), constant_values=NO_SIGN)))
    return Boxes.join(padded)
