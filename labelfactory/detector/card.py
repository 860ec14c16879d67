"""A detector's model folder: an ONNX file, and a card that says how to run it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.detector.examples import Video
from labelfactory.detector.framing import STRIDE, Framing
from labelfactory.detector.inference import PAD_LEVEL, SAME_OBJECT_IOU
from labelfactory.export.lineage import Lineage
from labelfactory.quality.evaluation import Score
from labelfactory.training.history import History
from labelfactory.training.model_folder import read_model_card

MODEL_NAME = "model.onnx"
# Under this validation F1, a detector is not heard against the foundation models.
USEFUL_F1 = 0.5


class Preprocessing(Framing):
    """Beside the framing, these are for programs that run the model without labelfactory."""

    input: str = "float32 (1, 3, height, width): RGB from 0 to 1, padded at the right and bottom"
    output: str = (
        "(1, 4 + classes, cells): centre x, centre y, width and height in input pixels, then each class's score"
    )
    pad_to_multiple: int = STRIDE
    pad_level: int = PAD_LEVEL
    suppress_iou: float = SAME_OBJECT_IOU


class DetectorCard(KeepsKeys):
    format: Literal[1] = 1
    kind: Literal["detector"] = "detector"
    architecture: str
    classes: list[str] = Field(min_length=1)
    preprocessing: Preprocessing
    # A box is accepted from this score up.
    threshold: Annotated[float, Field(gt=0, le=1), stored_as("cut")]
    dataset_fingerprint: str
    model_digest: str
    train_images: int
    val_images: int
    # What the scores below are measured against, in a sentence.
    scored_against: str
    overall: Score
    by_class: dict[str, Score]
    training: History
    # The times of the frames that it was trained or validated on, by their source's digest. `eval` leaves them out.
    frames_seen: dict[str, list[float]]
    # Older models have neither of these: the videos among those sources, and each dataset that it was trained on.
    videos_seen: dict[str, Video] = Field(default_factory=dict)
    trained_on: list[Lineage] = Field(default_factory=list)
    # The commonest size of its footage, which a camera is asked for. Older models do not say.
    frame_size: tuple[int, int] | None = None


def read_card(folder: Path) -> DetectorCard:
    return read_model_card(folder, DetectorCard, "detector", "train detector", MODEL_NAME)
