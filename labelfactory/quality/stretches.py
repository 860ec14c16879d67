"""Unfamiliar stretches of a video or a stream. One odd frame makes none."""

from collections import deque
from collections.abc import Iterable

# A stretch begins once most of the frames of so many seconds are unfamiliar, and ends after so many with none.
_BEGINS_S, _MIN_FRAMES, _ENDS_S = 2, 3, 5


class StretchFinder:
    def __init__(self) -> None:
        self._recent = deque[tuple[float, bool]]()
        # The times of the first and the last unfamiliar frame of the stretch that is going on.
        self.current: tuple[float, float] | None = None

    def see(self, time_s: float, is_unfamiliar: bool) -> None:
        if self.current and is_unfamiliar:
            self.current = self.current[0], time_s
        elif self.current and time_s - self.current[1] >= _ENDS_S:
            self.current = None
        elif not self.current:
            self._recent.append((time_s, is_unfamiliar))
            while len(self._recent) > _MIN_FRAMES and time_s - self._recent[1][0] >= _BEGINS_S:
                self._recent.popleft()
            odd = [time for time, is_odd in self._recent if is_odd]
            has_waited = len(self._recent) >= _MIN_FRAMES and time_s - self._recent[0][0] >= _BEGINS_S
            if has_waited and len(odd) >= _MIN_FRAMES and 2 * len(odd) > len(self._recent):
                self.current = odd[0], odd[-1]
                self._recent.clear()


def stretches_in(frames: Iterable[tuple[float, bool]]) -> list[tuple[float, float]]:
    """From each frame's time, and whether it is unfamiliar."""
    finder, ends = StretchFinder(), dict[float, float]()
    for time_s, is_unfamiliar in frames:
        finder.see(time_s, is_unfamiliar)
        if finder.current:
            ends[finder.current[0]] = finder.current[1]
    return list(ends.items())
