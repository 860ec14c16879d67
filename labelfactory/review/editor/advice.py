"""Telling the person whether another frame is worth labelling."""

from collections.abc import Mapping, Sequence
from statistics import mean

from labelfactory.core.wording import counted

WANTED_EXAMPLES = 10
# One frame may be easy by luck.
_LATEST = 3
_NEARLY_ALL, _SMALL_GAIN, _ENOUGH_FRAMES = 0.9, 0.02, 10


def advice_on(examples: Mapping[str, int], right: Sequence[float]) -> tuple[bool, str]:
    """Whether to stop, and why. `right` has the share of each completed frame that needed no work, oldest first."""
    if few := [name for name, count in examples.items() if count < WANTED_EXAMPLES]:
        named = few[0] if len(few) == 1 else "each class"
        return False, f"Go on, until you have {WANTED_EXAMPLES} examples of {named}."
    if len(right) < _LATEST:
        return False, f"Go on for at least {counted(_LATEST - len(right), 'more frame')}."
    latest = mean(right[-_LATEST:])
    if latest >= _NEARLY_ALL:
        return True, f"You can stop. Your last {_LATEST} frames were {latest:.0%} right already."
    if len(right) >= _ENOUGH_FRAMES and latest <= mean(right[-2 * _LATEST : -_LATEST]) + _SMALL_GAIN:
        return True, f"You can stop. The suggestions have stayed near {latest:.0%} right, so more frames add little."
    return False, f"Go on. Your last {_LATEST} frames were {latest:.0%} right already, and more should raise that."
