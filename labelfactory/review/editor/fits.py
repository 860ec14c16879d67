"""The editor's quick fit of the dense source, on the frames that are complete so far."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import cut_out
from labelfactory.core.progress import SILENT
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.known import KnownFrame, covering
from labelfactory.labeling.sources.dense.decoding import Features, extract_features, read_cells
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.model import DenseModel
from labelfactory.labeling.sources.dense.training import quick_fit
from labelfactory.labeling.templates.embedding import embed_templates
from labelfactory.labeling.templates.folder import Crop
from labelfactory.models.patch_tokens import PATCH, Backbone
from labelfactory.review.editor.assistant import Lesson, Part
from labelfactory.review.editor.frames import OfferedFrame

# The pictures that are fitted on are held in memory.
_MAX_PIXELS, _MIN_FRAMES, _MAX_FRAMES = 60_000_000, 6, 24
# Enough to see whether turning a part changes its class.
_POSE_CROPS, _POSE_SIDE = 6, 4 * PATCH

ReadPicture = Callable[[OfferedFrame], Image.Image]


@dataclass(frozen=True)
class NamedModel:
    model: DenseModel
    # For each of the head's outputs.
    names: tuple[str, ...]

    @classmethod
    def fitted(
        cls, backbone: Backbone, lessons: Sequence[Lesson], names: tuple[str, ...], read: ReadPicture, last: Self | None
    ) -> Self:
        """On the latest lessons, and on enough others to show each class."""
        frames = {(own.frame.source.digest, own.frame.index): own.frame for own in lessons}
        known = [known_frame(own.frame, own.parts, names, complete=True) for own in reversed(lessons)]
        count = np.clip(_MAX_PIXELS // max(np.prod(own.size) for own in frames.values()), _MIN_FRAMES, _MAX_FRAMES)
        examples = [
            Example.of(frame, np.asarray(read(frames[frame.key])), list(range(len(names))))
            for frame in reversed(covering(known, int(count)))
        ]
        start = last.model if last and last.names == names else None
        return cls(quick_fit(backbone, examples, len(names), start, _may_turn(backbone, examples)), names)

    def look_at(self, backbone: Backbone, picture: Image.Image) -> tuple[Boxes, Boxes]:
        """Its candidates, with `name` and `strength`, and each cell's box, with `name` and `score`."""
        (features,) = extract_features(backbone, [np.asarray(picture)], self.model.scale)
        found = self.model.label(backbone, np.asarray(picture), features)
        return self._named(found.only("label", "strength")), self._named(self._cells(backbone, features))

    def _named(self, boxes: Boxes) -> Boxes:
        return boxes.with_columns(name=np.take(self.names, boxes["label"]))

    def _cells(self, backbone: Backbone, features: Features) -> Boxes:
        levels = []
        for tokens in features.levels:
            (cells,) = read_cells(self.model.head, tokens[None], backbone.device)
            levels.append(cells.moved(features.size / (np.array(tokens.shape[1::-1]) * PATCH)))
        return Boxes.join(levels).clipped(*features.size)


def known_frame(frame: OfferedFrame, parts: Sequence[Part], names: Sequence[str], complete: bool) -> KnownFrame:
    return KnownFrame(frame.source, frame.index, [(own, names.index(name)) for own, name in parts], complete=complete)


def _may_turn(backbone: Backbone, examples: Sequence[Example]) -> bool:
    """Not where pose is what tells the classes apart."""
    crops, counts = [], Counter[int]()
    for example in examples:
        for box, label in zip(example.boxes.xyxy, example.boxes["label"].tolist(), strict=True):
            counts[label] += 1
            if counts[label] <= _POSE_CROPS:
                crops.append((label, Crop.of("", "", Image.fromarray(cut_out(example.picture, box)))))
    crops.sort(key=lambda own: own[0])  # The classifier deals them into folds in turn.
    return len(counts) == 1 or PartClassifier(embed_templates(crops, backbone, _POSE_SIDE, SILENT)).turns > 1
