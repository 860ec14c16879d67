"""More like this: the parts on one frame that are like a few examples on it."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, cell_centres, inside, overlapping, paired_iou, suppress
from labelfactory.core.recipe import Region
from labelfactory.labeling.sources.dense.decoding import Features, decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.model import embed_boxes
from labelfactory.labeling.sources.dense.scales import Scale, choose_scale
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.windows import Augmentations, make_windows
from labelfactory.models.patch_tokens import Backbone
from labelfactory.review.editor.pointing import Outliner

_SAME_PART_IOU = 0.35
# SAM is trusted where a click on each of a few examples gives back its box this well.
_TRIED_EXAMPLES, _OUTLINED_IOU = 3, 0.6
# A patch is tried if it is this far from the frame's least alike patches towards its most alike.
_SEED_FROM, _MAX_SEEDS = 0.6, 300
_MIN_SCORE, _SURE_SCORE, _MAX_SIZE_GAP, _STRAY_SIZE_GAP = 0.7, 0.85, 0.4, 0.9
# A fit on one frame must end while the person waits.
_TOKENS, _STEPS = 6000, 60
# As shares of the fit's best score among the parts that it was not given, or of the last if that is higher.
_SHOWN_FROM, _SURE_FROM, _LEAST_BEST = 0.6, 0.8, 0.25


def more_like(backbone: Backbone, outliner: Outliner | None, example: Example) -> Boxes:
    """With the column `doubtful`. The example's rejected boxes are parts of other classes.

    Parts that have an outline are outlined. For the others, such as flaws, the dense source is fitted on this frame.
    """
    (features,) = extract_features(backbone, [example.picture], scale := choose_scale([example]))
    drawn = [tuple(box) for box in example.boxes.xyxy.tolist()]
    if outliner and _can_outline(outliner, drawn):
        found = _outlined(outliner, features, example.boxes, outliner.margin_of(drawn))
    else:
        found = _fitted(backbone, features, example, scale)
    return found.take(~overlapping(found.xyxy, example.rejected.xyxy, _SAME_PART_IOU))


def _can_outline(outliner: Outliner, drawn: Sequence[Region]) -> bool:
    if not len(tried := Boxes(outliner.in_view(drawn)[-_TRIED_EXAMPLES:])):
        return False
    again = Boxes.join([outliner.outline_at(own, outliner.margin_of(drawn), tried.sizes) for own in tried.centres])
    return bool(np.median(paired_iou(again.xyxy, tried.xyxy)) >= _OUTLINED_IOU)


def _outlined(outliner: Outliner, features: Features, examples: Boxes, margin: float) -> Boxes:
    """Click on the patch that is most like an example, leave out the patches in its part, and go on."""
    points, likeness = _patches(features, examples)
    least, most = np.quantile(likeness, [0.05, 0.98])
    is_open = (likeness >= least + _SEED_FROM * (most - least)) & inside(points, np.array([outliner.region]))
    is_open &= ~inside(points, examples.xyxy)
    outlines = [Boxes([], score=[], gap=[])]
    while is_open.any() and len(outlines) <= _MAX_SEEDS:
        point = points[at := np.flatnonzero(is_open)[likeness[is_open].argmax()]]
        outlines.append(own := outliner.outline_at(point, margin, examples.sizes))
        # An outline of something far larger must not hide the parts within it.
        near = np.abs(points - point).max(axis=1) < examples.sizes.min() / 2
        is_open &= ~(near if own["gap"][0] > _STRAY_SIZE_GAP else inside(points, own.xyxy, 0.95 / (1 + 2 * margin)))
        is_open[at] = False
    found = Boxes.join(outlines).clipped(*features.size)
    found = found.take((found["score"] >= _MIN_SCORE) & (found["gap"] <= _MAX_SIZE_GAP))
    pairs = Overlaps((found := found.take(~overlapping(found.xyxy, examples.xyxy, _SAME_PART_IOU))).xyxy)
    clashes = (pairs.iou > _SAME_PART_IOU) | (np.maximum(pairs.inside, pairs.around) > NESTED_SHARE)
    return found.with_columns(doubtful=found["score"] < _SURE_SCORE).take(~suppress(pairs, clashes, found["score"]))


def _patches(features: Features, examples: Boxes) -> tuple[Array, Array]:
    """Each patch's centre, and its greatest similarity to an example in the backbone's last two depths."""
    tokens, known = features.levels[0].float().cpu().numpy(), embed_boxes(features, examples)[:, :2]
    rows, columns = tokens.shape[:2]
    own = unit(tokens.reshape(rows * columns, 3, -1)[:, :0:-1])
    points = cell_centres(rows, columns) * features.size / (columns, rows)
    return points, (own.reshape(len(own), -1) @ known.reshape(len(known), -1).T).max(axis=1)


def _fitted(backbone: Backbone, features: Features, example: Example, scale: Scale) -> Boxes:
    windows = make_windows(backbone, [example], scale, _TOKENS, Augmentations(turn=True, mirror=True, recolour=False))
    targets = make_targets(windows, [example], 1)
    found = decode(
        fit_head(windows, targets, np.arange(len(targets)), _STEPS, backbone.device), features, backbone.device
    )
    found = found.take(~overlapping(found.xyxy, example.boxes.xyxy, _SAME_PART_IOU))
    shares = found["score"] / found["score"].max(initial=_LEAST_BEST)
    return found.with_columns(doubtful=shares < _SURE_FROM).take(shares >= _SHOWN_FROM)
