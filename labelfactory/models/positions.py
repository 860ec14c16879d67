"""DINOv2's position embeddings, for a whole picture or for a piece of a larger one.

DINOv2 stretches them over whatever it is given, so its tokens tell how large a thing is beside that picture. A head
that is fitted on small windows would then misjudge sizes on large tiles, by up to a third.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch.nn.functional import interpolate

_KEPT_GRIDS = 48


class Place(NamedTuple):
    """Where a picture lies in an imagined square one, in patches."""

    side: int
    top: int
    left: int


class Positions:
    def __init__(self, table: torch.Tensor, antialias: bool) -> None:
        """`table` is (rows, columns, channels), as the model was trained with it."""
        self.table, self.antialias = table, antialias
        self._stretched = lru_cache(_KEPT_GRIDS)(self._stretch)

    def of(self, rows: int, columns: int, place: Place | None = None) -> torch.Tensor:
        """(patches, channels)"""
        if place is None:
            return self._stretched(rows, columns).flatten(0, 1)
        return self._stretched(place.side, place.side)[place.top :, place.left :][:rows, :columns].flatten(0, 1)

    def _stretch(self, rows: int, columns: int) -> torch.Tensor:
        table = self.table.permute(2, 0, 1)[None]
        stretched: torch.Tensor = interpolate(table, (rows, columns), mode="bicubic", antialias=self.antialias)
        return stretched[0].permute(1, 2, 0).contiguous()
