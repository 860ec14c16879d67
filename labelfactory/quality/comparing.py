"""Putting several models on the same frames and classes, so that their scores can be compared."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted, folded
from labelfactory.quality.evaluation import Evaluation, Scoring
from labelfactory.quality.gate import LOSS_THAT_MATTERS, Difference, Differences, PairedCounts, Verdict, differences_of
from labelfactory.quality.scoring import USUAL_FPS, FrameRef, ScoredFrame, class_ids_of


@dataclass(frozen=True)
class Comparison:
    """A new model against its baseline."""

    new: Evaluation
    baseline: Evaluation
    differences: Differences

    @property
    def verdict(self) -> Verdict:
        return self.differences.verdict

    @property
    def statements(self) -> list[str]:
        """The verdict in sentences. The terminal and the page both use these."""
        overall, scenes = self.differences.overall, self.differences.by_scene
        finding = {
            "better": "The new one is better overall",
            "worse": "The new one is worse overall",
            "not shown": "No difference is shown overall",
        }
        evidence = f"{counted(overall.frames, 'frame')} in {counted(overall.stretches, 'stretch')}"
        lines = [f"{finding[overall.verdict]}: F1 {_change(overall, '95% interval ')}, on {evidence}."]
        if len(scenes) > 1:
            lines += [f"It is worse on {name}: F1 {_change(scenes[name])}." for name in self.differences.worse_scenes]
        if fallen := [name for name, own in self.differences.by_class.items() if own.verdict == "worse"]:
            lines += [f"Classes that fell: {', '.join(fallen)}."] * (len(self.differences.by_class) > 1)
        if overall.too_small:
            times = ((overall.f1 - overall.low) / LOSS_THAT_MATTERS) ** 2
            more = f"about {times:.0f} times as much" if overall.stretches > 5 and times >= 1.5 else "more"
            lines.append(
                f"The test set is too small to tell: it cannot rule out a loss of {-overall.low:.2f}. To show a loss "
                f"of {LOSS_THAT_MATTERS:g}, label {more} footage, on frames that lie far apart."
            )
        elif unsure := [name for name, own in scenes.items() if own.too_small]:
            named = ", ".join(unsure[:5]) + f" and {len(unsure) - 5} more" * (len(unsure) > 5)
            lines.append(f"The test set is too small to rule out a loss of {LOSS_THAT_MATTERS:g} on {named}.")
        return lines


def on_same_frames(scorings: Sequence[Scoring]) -> list[Scoring]:
    """Keep the frames that may score all of them, in one order. A class that only some know is missed by the rest."""
    if len(scorings) == 1:
        return list(scorings)
    by_key = [{frame.key: frame for frame in own.frames} for own in scorings]
    shared = [key for key in by_key[0] if all(key in own for own in by_key)]
    if not shared:
        raise InputError(
            f"No frame of {scorings[0].truth_name} can score all of these, since each is unknown to one of them or was "
            "learnt from. Label frames that none has seen."
        )
    # A run knows a frame's scene and time, where a label file may not.
    refs = {
        key: max((own[key].ref for own in by_key), key=lambda ref: (bool(ref.scene), ref.time_s is not None))
        for key in shared
    }
    shared.sort(key=lambda key: _order(refs[key]))
    names, unlabelled = _shared_classes(scorings)

    def restated(scoring: Scoring, frames: dict[Hashable, ScoredFrame]) -> Scoring:
        ids = class_ids_of(scoring.names, names)
        found = (frames[key].found.with_columns(class_id=ids[frames[key].found["class_id"]]) for key in shared)
        own = [
            replace(frames[key], ref=_shown_as(frames[key].ref, refs[key]), found=boxes.take(boxes["class_id"] >= 0))
            for key, boxes in zip(shared, found, strict=True)
        ]
        unscored = [name for name in unlabelled if name in scoring.names]
        return replace(
            scoring, frames=own, names=names, unshared_frames=len(frames) - len(own), unlabelled_classes=unscored
        )

    return [restated(*pair) for pair in zip(scorings, by_key, strict=True)]


def compared(new: Scoring, baseline: Scoring, scenes: Sequence[str]) -> Comparison:
    """The two are on the same frames, and `scenes` names the scene of each."""
    counts, has_parts = np.zeros((len(new.frames), len(new.names), 2, 2), np.int32), np.zeros(len(new.frames), bool)
    for side, scoring in enumerate((new, baseline)):
        for at, own in enumerate(scoring.judged):
            np.add.at(counts[at, :, side, 0], own.found["class_id"][own.found["right"]], 1)
            np.add.at(counts[at, :, side, 1], np.concatenate([own.found["class_id"], own.wanted["class_id"]]), 1)
            has_parts[at] |= bool(len(own.wanted))
    refs = [frame.ref for frame in new.frames]
    times = [
        np.nan if own.index is None else own.index / USUAL_FPS if own.time_s is None else own.time_s for own in refs
    ]
    places = np.array([own.place for own in refs])
    paired = PairedCounts(counts.reshape(len(refs), -1, 4), has_parts, places, np.array(times), np.array(scenes))
    return Comparison(new.evaluation, baseline.evaluation, differences_of(paired, new.names))


def _shown_as(own: FrameRef, shared: FrameRef) -> FrameRef:
    """A run's page keeps to that run's region of interest."""
    return replace(shared, picture=own.picture) if own.scene else shared


def _shared_classes(scorings: Sequence[Scoring]) -> tuple[list[str], list[str]]:
    """Also return those that only some have and the truth does not label, which would count against them."""
    known = [{folded(name) for name in own.names} for own in scorings]
    wanted = set.intersection(*known) | {folded(name) for name in scorings[0].true_names}
    names = [
        name
        for at, own in enumerate(scorings)
        for name in own.names
        if not any(folded(name) in earlier for earlier in known[:at])
    ]
    return [name for name in names if folded(name) in wanted], [name for name in names if folded(name) not in wanted]


def _order(ref: FrameRef) -> tuple[str, int, int, str]:
    """Photos go by name, with 10.jpg after 9.jpg."""
    return ref.place, ref.index or 0, len(ref.name), ref.name


def _change(own: Difference, interval: str = "") -> str:
    return (
        f"went from {own.baseline:.3f} to {own.new:.3f}, by {own.f1:+.3f} ({interval}{own.low:+.3f} to {own.high:+.3f})"
    )
