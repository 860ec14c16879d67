"""The lines and zones that parts are counted at, as users type them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError

# As text, such as `200,0,200,576` or `gate=200,0,200,576`, or as numbers or pairs of numbers.
Typed = str | Sequence[float] | Sequence[Sequence[float]]
_MAX_POINTS = 200


@dataclass(frozen=True, eq=False)
class Place:
    """A line has two points, and a zone has more."""

    name: str
    points: Array

    @property
    def is_line(self) -> bool:
        return len(self.points) == 2

    def depth(self, centres: Array) -> Array:
        """How far each point lies inside a zone, or to the right of a line or below it. The other side is negative."""
        if self.is_line:
            return np.asarray((centres - self.points[0]) @ self._normal)
        edges, offsets = np.roll(self.points, -1, axis=0) - self.points, centres[:, None] - self.points
        along = ((offsets * edges).sum(axis=2) / (edges**2).sum(axis=1).clip(1e-9)).clip(0, 1)
        distance = np.linalg.norm(offsets - along[..., None] * edges, axis=2).min(axis=1)
        beside = (offsets[..., 1] < 0) != (offsets[..., 1] < edges[:, 1])
        ahead = (edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0]) * edges[:, 1] > 0
        return np.asarray(np.where((beside & ahead).sum(axis=1) % 2, distance, -distance))

    def breadth(self, sizes: Array) -> Array:
        """Each box's length across the line, or else its shorter side."""
        return np.asarray(sizes @ np.abs(self._normal) if self.is_line else sizes.min(axis=1))

    def holds_crossing(self, point: Array) -> bool:
        """A part may pass beyond the ends of a line."""
        start, step = self.points[0], self.points[1] - self.points[0]
        return not self.is_line or bool(0 <= (point - start) @ step <= step @ step)

    def event(self, to_positive: bool) -> str:
        if not self.is_line:
            return "enter" if to_positive else "exit"
        ways = ("left", "right") if abs(self._normal[0]) >= abs(self._normal[1]) else ("up", "down")
        return f"cross {ways[to_positive]}"

    def require_in_view(self, size: tuple[int, int], source: str) -> None:
        if (self.points.min(axis=0) >= size).any() or (self.points.max(axis=0) <= 0).any():
            raise InputError(
                f"{self.name} lies outside {source}, which is {size[0]} x {size[1]}. Give x and y in its pixels, from "
                "the top left corner."
            )

    @property
    def _normal(self) -> Array:
        """It points right or down, whichever way round the line was given."""
        x, y = self.points[1] - self.points[0]
        normal = np.array([y, -x]) / np.hypot(x, y)
        return np.asarray(normal * np.sign(normal[np.abs(normal).argmax()]))


def places_of(lines: Sequence[Typed] = (), zones: Sequence[Typed] = ()) -> list[Place]:
    """One that is given no name is called like `line 2`."""
    kinds = (("line", lines), ("zone", zones))
    places = [_place(kind, number, own) for kind, given in kinds for number, own in enumerate(given, 1)]
    if len({place.name for place in places}) < len(places):
        raise InputError("Two lines or zones have one name. Give each its own.")
    return places


def _place(kind: str, number: int, typed: Typed) -> Place:
    name, _, text = (typed if isinstance(typed, str) else ",".join(map(str, np.ravel(typed)))).rpartition("=")
    wanted = "X1,Y1,X2,Y2" if kind == "line" else f"X1,Y1,X2,Y2,X3,Y3 and so on, for up to {_MAX_POINTS} corners"
    words = re.findall(r"[^\s,;()\[\]]+", text)
    counts = [4] if kind == "line" else range(6, 2 * _MAX_POINTS + 1, 2)
    if len(words) not in counts or not all(re.fullmatch(r"[-+]?(\d{1,6}\.?\d*|\.\d+)", word) for word in words):
        raise InputError(f"A {kind} is {wanted}, in pixels and with a point for decimals. It is not '{text[:80]}'.")
    points = np.array(words, float).reshape(-1, 2)
    if np.abs(points).max() <= 1:
        raise InputError(f"The {kind} '{text}' looks like shares of the picture. Give it in pixels.")
    if np.linalg.matrix_rank(points - points[0]) < (1 if kind == "line" else 2):
        raise InputError(f"The {kind} '{text}' has no {'length' if kind == 'line' else 'area'}. Check its points.")
    return Place(name.strip() or f"{kind} {number}", points)
