"""`recognize`: frames in, timed actions out, as they happen."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from labelfactory.actions.card import ActionCard, read_card
from labelfactory.actions.hands.finder import HandFinder, HandSettings, by_side, normalized_points
from labelfactory.actions.hands.tracking import HANDS, HandTracker
from labelfactory.actions.windows import blended, vote
from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step
from labelfactory.media.prefetch import prefetched
from labelfactory.media.streams import MAX_GAP_S

# Each moment is voted on by the windows within this share of a window's length, either way.
_VOTING_REACH = 0.25


class Recognizer:
    def __init__(self, model: StrPath, hands: HandSettings | None = None, progress: Progress = SILENT) -> None:
        model = Path(model)
        self.card = read_card(model, "actions")
        if not self.card.windowing.window:
            raise InputError(f"{model} was trained with --window 0, so it can only classify spans that it is given.")
        self._finder = HandFinder(hands or HandSettings(), progress)
        self._finder.new_tracker()  # Load the networks before a camera's clock starts.
        self.frames = self.frames_with_hands = 0
        # These import torch.
        from labelfactory.actions.learning.networks import load_network, probabilities_of
        from labelfactory.models.device import choose_device

        choose_device("cpu")
        network = load_network(model, self.card)
        self._probabilities = lambda window: probabilities_of(network, window[None])[0]

    def actions(self, stream: Generator[tuple[int, float, Array], None, None], name: str) -> Iterator[Step]:
        """Yield each action about three quarters of a window after it has ended. Time with no hand has no action."""
        moments = at_even_rate(self._hands_in(stream, self._finder.new_tracker()), self.card.windowing.fps)
        return actions_in(moments, self.card, self._probabilities, name)

    def _hands_in(
        self, stream: Generator[tuple[int, float, Array], None, None], hand_tracker: HandTracker
    ) -> Iterator[tuple[float, Array]]:
        for _, time, frame in prefetched(stream):
            hands, aspect = hand_tracker.step(frame, time), frame.shape[1] / frame.shape[0]
            points = by_side(hands, frame)
            if self.card.windowing.hands < HANDS:
                # It gets the one that has been followed longest.
                points = normalized_points(hands[0], frame)[None] if hands else points[:1]
            self.frames += 1
            self.frames_with_hands += bool(hands)
            yield time, (points * (aspect, 1, aspect)).astype(np.float32)


def at_even_rate(timed: Iterable[tuple[float, Array]], fps: float) -> Iterator[Array]:
    """Blend neighbouring frames, as the windows in training do. During an outage, there is no hand."""
    tick, before = 0, None
    for time, points in timed:
        earlier_time, earlier = before or (time - 1, points)
        while time - earlier_time > MAX_GAP_S and tick / fps < time - 1e-6:
            yield np.full_like(points, np.nan)
            tick += 1
        while tick / fps <= time + 1e-6:
            yield blended(earlier, points, np.float32((tick / fps - earlier_time) / max(time - earlier_time, 1e-6)))
            tick += 1
        before = time, points


def actions_in(
    moments: Iterable[Array], card: ActionCard, probabilities_of: Callable[[Array], Array], name: str
) -> Iterator[Step]:
    """`moments` are (hands, 21, 3) landmarks at the model's rate."""
    windowing, reach = card.windowing, round(_VOTING_REACH * card.windowing.window)
    before = -int(windowing.offsets[0])
    # A window with no hand has no vote. Reading those of a long outage would keep the next frames waiting.
    read = (
        np.append(probabilities_of(window), 1)
        if np.isfinite(window[max(0, before - reach) : before + reach + 1]).any()
        else np.zeros(len(card.classes) + 1)
        for window in _around(moments, before, int(windowing.offsets[-1]))
    )
    start = 0
    for winner, votes in groupby(
        (_voted(near, reach) for near in _around(read, reach, reach)), key=lambda vote: vote[0]
    ):
        length, total = 0, 0.0
        for _, confidence in votes:
            length, total = length + 1, total + confidence
        if winner is not None:
            times = (round(moment / windowing.fps, 3) for moment in (start, start + length))
            yield Step(name, next(times), next(times), card.classes[winner], confidence=round(total / length, 3))
        start += length


def _voted(near: Array, middle: int) -> tuple[int | None, float]:
    """Each row is a window's probabilities, and then whether a hand is near its middle."""
    return vote(near[near[:, -1] > 0, :-1]) if near[middle, -1] else (None, 0)


def _around(items: Iterable[Array], before: int, after: int) -> Iterator[Array]:
    """Each item with its neighbours, as soon as those are known. The first and last stand in for what is not there."""
    held: deque[Array] = deque(maxlen=before + 1 + after)
    count = 0
    for count, item in enumerate(items, 1):
        held.extend([item] * (1 if held else before + 1))
        if count > after:
            yield np.stack(held)
    for missing in range(1, after + 1) if count else ():
        held.append(held[-1])
        if count + missing > after:
            yield np.stack(held)
