"""The one box type that passes between packages."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from labelfactory.core.arrays import Array

if TYPE_CHECKING:
    import pandas
    import supervision

_FLAGS = np.zeros(0, bool)
# Our columns, and what supervision calls them. It keeps any others in `data`.
_SUPERVISION_FIELDS = {"score": "confidence", "class_id": "class_id", "track": "tracker_id"}


class Boxes:
    """Float pixel xyxy boxes on an upright picture, with named columns of one row a box.

    >>> boxes = Boxes([[0, 0, 4, 4], [2, 2, 9, 9]], score=[0.2, 0.9])
    >>> boxes.take(boxes["score"] > 0.5).xyxy.tolist()
    [[2.0, 2.0, 9.0, 9.0]]
    """

    def __init__(self, xyxy: ArrayLike, **columns: ArrayLike) -> None:
        corners = np.asarray(xyxy, np.float32)
        self.xyxy: Array = corners.reshape(0, 4) if corners.size == 0 else corners
        if self.xyxy.ndim != 2 or self.xyxy.shape[1] != 4:
            raise ValueError(f"xyxy must have shape (n, 4), not {self.xyxy.shape}")
        self.columns: dict[str, Array] = {name: np.asarray(column) for name, column in columns.items()}
        for name, column in self.columns.items():
            if column.shape[:1] != (len(self),):
                raise ValueError(f"column {name} must have {len(self)} rows, not shape {column.shape}")

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Stack one or more parts. A column that some of them lack is 0 there."""
        kinds = {name: column for part in parts for name, column in part.columns.items()}
        columns = {name: np.concatenate([part.get(name, kind) for part in parts]) for name, kind in kinds.items()}
        return cls(np.concatenate([part.xyxy for part in parts]), **columns)

    @classmethod
    def from_supervision(cls, detections: "supervision.Detections") -> Self:
        """`confidence` becomes the column `score`, `tracker_id` becomes `track`, and `class_name` becomes `name`."""
        columns = {"name" if name == "class_name" else name: column for name, column in detections.data.items()}
        columns |= {name: getattr(detections, theirs) for name, theirs in _SUPERVISION_FIELDS.items()}
        return cls(detections.xyxy, **{name: column for name, column in columns.items() if column is not None})

    def to_supervision(self) -> "supervision.Detections":
        """The reverse of `from_supervision`. It needs the package supervision."""
        import supervision

        data = {"class_name" if name == "name" else name: column.copy() for name, column in self.columns.items()}
        fields = {theirs: data.pop(name) for name, theirs in _SUPERVISION_FIELDS.items() if name in data}
        return supervision.Detections(self.xyxy.copy(), **fields, data=data)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row a box: `x1`, `y1`, `x2`, `y2`, and each column that has one value a box."""
        import pandas

        corners = dict(zip(("x1", "y1", "x2", "y2"), self.xyxy.T, strict=True))
        return pandas.DataFrame(corners | {name: column for name, column in self.columns.items() if column.ndim == 1})

    def __repr__(self) -> str:
        return f"Boxes({len(self)}: {', '.join(['xyxy', *self.columns])})"

    def _repr_html_(self) -> str:
        return str(self.to_pandas().to_html(max_rows=60))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def get(self, name: str, like: Array = _FLAGS) -> Array:
        """A column that may be absent, and is then zeros of the same kind as `like`."""
        return self.columns[name] if name in self.columns else np.zeros((len(self), *like.shape[1:]), like.dtype)

    def take(self, rows: Array | np.bool_ | slice) -> Self:
        """Select rows of every column by mask, positions or slice."""
        taken = object.__new__(type(self))  # The shapes need no second check, and this is called for every frame.
        taken.xyxy, taken.columns = self.xyxy[rows], {name: column[rows] for name, column in self.columns.items()}
        return taken

    def split(self, counts: Iterable[int]) -> list[Self]:
        """Undo `join`, given each part's length."""
        return [self.take(slice(start, end)) for start, end in pairwise(accumulate(counts, initial=0))]

    def with_columns(self, **columns: ArrayLike) -> Self:
        return type(self)(self.xyxy, **{**self.columns, **columns})

    def only(self, *names: str) -> Self:
        """Keep those of the named columns that there are."""
        return type(self)(self.xyxy, **{name: self[name] for name in names if name in self.columns})

    def with_xyxy(self, xyxy: ArrayLike) -> Self:
        """The same rows at other corners. Every change of geometry goes through here."""
        return type(self)(xyxy, **self.columns)

    def blanks_at(self, xyxy: ArrayLike, **columns: ArrayLike) -> Self:
        """New boxes with these boxes' columns, to be joined to them. A column that is not given is 0."""
        count = len(type(self)(xyxy))
        filled = {
            name: np.full((count, *column.shape[1:]), columns.get(name, 0), column.dtype)
            for name, column in self.columns.items()
        }
        return type(self)(xyxy, **filled)

    def moved(self, scale: tuple[float, float] = (1, 1), shift: tuple[float, float] = (0, 0)) -> Self:
        """Scale about the origin, then shift."""
        return self.with_xyxy(self.xyxy * np.tile(scale, 2) + np.tile(shift, 2))

    def clipped(self, width: float, height: float) -> Self:
        return self.within((0, 0, width, height))

    def within(self, region: tuple[float, float, float, float]) -> Self:
        """Clip to the region, and drop boxes that are not finite or are left under a pixel wide or high."""
        finite = self.take(np.isfinite(self.xyxy).all(axis=1))
        inside = finite.with_xyxy(finite.xyxy.clip(region[:2] * 2, region[2:] * 2))
        return inside.take((inside.sizes >= 1).all(axis=1))

    @property
    def centres(self) -> Array:
        result: Array = (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2
        return result

    @property
    def sizes(self) -> Array:
        """Width and height of each box."""
        result: Array = self.xyxy[:, 2:] - self.xyxy[:, :2]
        return result
