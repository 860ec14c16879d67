"""The lines and zones that parts are counted at, as users type them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError

# As text, such as `200,0,200,576` or `gate=200,0,200,576`, or as numbers or pairs of numbers.
Typed = str | Sequence[float] | Sequence[Sequence[float]]
_MAX_POINTS = 200
_ROUNDING = 1e-6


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

    def passes(self, start: Array, end: Array, depth: float, end_depth: float) -> list[tuple[float | None, float]]:
        """For each stretch of a straight way between edges: the share of the way at which it begins, and its depth.

        The last has `end_depth`. The share is None where no edge is passed, as when a part goes round a line's end.
        """
        has_changed = (depth > 0) != (end_depth > 0)
        if not has_changed and (self.is_line or abs(depth + end_depth) > math.dist(start, end)):
            return [(None, end_depth)]
        corners = self.points[: 1 if self.is_line else None]
        edges, way = np.roll(self.points, -1, axis=0)[: len(corners)] - corners, end - start
        with np.errstate(divide="ignore", invalid="ignore"):
            shares, along = (_cross(corners - start, own) / _cross(way, edges) for own in (edges, way))
        is_met = (np.abs(shares - 0.5) <= 0.5 + _ROUNDING) & (np.abs(along - 0.5) <= 0.5 + _ROUNDING)
        if not len(shares := np.unique(shares[is_met].clip(0, 1).round(9))):
            return [(None if self.is_line else 0, end_depth)]
        between = self.depth(start + (shares[:-1] + shares[1:])[:, None] / 2 * way)
        return list(zip(shares.tolist(), [*between.tolist(), end_depth], strict=True))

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
    if _crosses_itself(points):
        meant = ",".join(word for at in _untangled(points) for word in words[2 * at : 2 * at + 2])
        raise InputError(
            f"The edges of the zone '{text}' cross each other. Give its corners in their order round it, "
            f"which is probably {meant}"
        )
    return Place(name.strip() or f"{kind} {number}", points)


def _crossing_edges(points: Array) -> Array:
    """Which edges of a polygon pass through which. Edges that only touch do not."""
    edges, offsets = np.roll(points, -1, axis=0) - points, points - points[:, None]
    sides = _cross(edges[:, None], offsets)
    straddles = sides * np.roll(sides, -1, axis=1) < -_ROUNDING
    return np.asarray(straddles & straddles.T)


def _crosses_itself(points: Array) -> bool:
    """Edges may also cross at a corner, or go round twice. Some place is then circled twice, or the other way round."""
    if len(points) < 4 or _crossing_edges(points).any():
        return len(points) >= 4
    edges = np.roll(points, -1, axis=0) - points
    beside = np.vstack([points + edges * 0.4321 + side * edges[:, ::-1] * (1, -1) for side in (1e-5, -1e-5)])
    bearings = (points - beside[:, None]) @ (1, 1j)
    turns = np.rint(np.angle(np.roll(bearings, -1, axis=1) * bearings.conj()).sum(axis=1) / (2 * np.pi))
    return bool(np.ptp(turns[np.tile(edges.any(axis=1), 2)]) > 1)


def _untangled(points: Array) -> list[int]:
    """An order in which no edges cross. Turning round the corners between two that do makes the outline shorter."""
    order = list(range(len(points)))
    for _ in order:
        if not len(crossing := np.argwhere(_crossing_edges(points[order]))):
            break
        first, second = crossing[0] + 1
        order[first:second] = order[first:second][::-1]
    if _crosses_itself(points[order]):
        distinct = np.sort(np.unique(points, axis=0, return_index=True)[1])
        bearings = (points[distinct] - points[distinct].mean(axis=0)) @ (1, 1j)
        return list(distinct[np.argsort((np.angle(bearings) - np.angle(bearings[0])) % (2 * np.pi))])
    return order


def _cross(first: Array, second: Array) -> Array:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
