"""What changed between two sets of decisions on the same frames."""

from dataclasses import dataclass

import numpy as np

from labelfactory.core.geometry import Overlaps, assign
from labelfactory.run.decisions import Decisions, Tally
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU


@dataclass
class Changes:
    before: Tally
    after: Tally
    # Among the boxes that nobody has reviewed.
    gained: int = 0
    lost: int = 0
    reclassified: int = 0
    # Only some stretches of a large run have learnt. The tallies are then still those of the last full pass.
    is_partial: bool = False

    def __str__(self) -> str:
        if self.is_partial:
            return (
                "This run is large, so only its most uncertain stretches have learnt, for the next queue. There, "
                f"learning accepted {self.gained:,} more boxes, dropped {self.lost:,} and reclassified "
                f"{self.reclassified:,}.\nThe dataset, the report and the audit sample wait until the whole run learns."
            )
        return (
            f"Accepted boxes went from {self.before.accepted:,} to {self.after.accepted:,}, "
            f"and doubtful ones from {self.before.doubtful:,} to {self.after.doubtful:,}.\n"
            f"Of the boxes that nobody reviewed, learning accepted {self.gained:,} more, "
            f"dropped {self.lost:,} and reclassified {self.reclassified:,}."
        )


def compare(before: Decisions, after: Decisions) -> Changes:
    changes = Changes(before.counts.total, after.counts.total)
    for (source, old), (_, new) in zip(before.machine_frames(), after.machine_frames(), strict=False):
        columns = ("class_id", "reason")
        if old.boxes.xyxy.shape == new.boxes.xyxy.shape and all(
            np.array_equal(old.boxes[n], new.boxes[n]) for n in columns
        ):
            continue
        # A new fit gives other candidates, so boxes are paired by where they are.
        was, now = (apply_verdicts(frame, source.digest, after.verdicts).boxes for frame in (old, new))
        was, now = (in_state(boxes.take(~reviewed(boxes)), State.ACCEPTED) for boxes in (was, now))
        pairs = Overlaps(was.xyxy, now.xyxy)
        partners = assign(pairs, pairs.iou * (pairs.iou > SAME_BOX_IOU))
        paired = partners >= 0
        changes.gained += len(now) - int(paired.sum())
        changes.lost += len(was) - int(paired.sum())
        changes.reclassified += int((was["class_id"][paired] != now["class_id"][partners[paired]]).sum())
    return changes
