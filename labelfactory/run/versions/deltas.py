"""Storing a table of whole numbers, or a JSON object, as its difference from an earlier one."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from labelfactory.core.arrays import Array

# Columns of int32, with one row for each thing.
Table = dict[str, Array]

_BYTES = 4


def table_delta(table: Table, keys: Array, earlier: Table, earlier_keys: Array) -> bytes:
    """A row is stored as its difference from the earlier row with its key. The keys only decide how small that is."""
    order = np.argsort(earlier_keys, kind="stable")
    places = np.searchsorted(earlier_keys[order], keys)
    is_kept = places < len(order)
    is_kept[is_kept] = earlier_keys[order[places[is_kept]]] == keys[is_kept]
    rows = order[places[is_kept]]
    columns = [np.array([len(keys)]), is_kept, np.diff(rows, prepend=-1) - 1]
    for name in sorted(table):
        columns += [table[name][is_kept] - earlier[name][rows], table[name][~is_kept]]
    packer, pieces = zlib.compressobj(strategy=zlib.Z_RLE), []
    for column in columns:
        signed = column.astype(np.int32)
        # Small differences of either sign leave the upper bytes 0, and each byte is packed with its like.
        for plane in ((signed << 1) ^ (signed >> 31)).astype("<i4").view(np.uint8).reshape(-1, _BYTES).T:
            pieces += [packer.compress(plane.tobytes()), packer.flush(zlib.Z_BLOCK)]
    return b"".join([*pieces, packer.flush()])


def table_from(delta: bytes, earlier: Table) -> Table:
    left = np.frombuffer(zlib.decompress(delta), np.uint8)

    def next_column(count: int) -> Array:
        nonlocal left
        planes, left, folded = left[: _BYTES * count], left[_BYTES * count :], np.zeros(count, np.uint32)
        for number, plane in enumerate(planes.reshape(_BYTES, count)):
            if plane.any():
                folded |= plane.astype(np.uint32) << np.uint32(8 * number)
        return ((folded >> 1) ^ -(folded & 1)).view(np.int32) if folded.any() else folded.view(np.int32)

    is_kept = next_column(int(next_column(1)[0])).astype(bool)
    kept, new = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
    rows, table = np.cumsum(next_column(len(kept)) + 1) - 1, {}
    for name in sorted(earlier):
        table[name] = np.empty(len(is_kept), np.int32)
        table[name][kept] = earlier[name][rows] + next_column(len(kept))
        table[name][new] = next_column(len(new))
    return table


def json_delta(content: Mapping[str, Any], earlier: Mapping[str, Any]) -> bytes:
    return zlib.compress(json.dumps(_changes(content, earlier), separators=(",", ":")).encode(), 9)


def json_from(delta: bytes, earlier: Mapping[str, Any]) -> dict[str, Any]:
    return _changed(earlier, json.loads(zlib.decompress(delta)))


def _changes(content: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Each key that differs has its new value in a list, an empty list if it is gone, or an object of changes."""
    changes: dict[str, Any] = {key: [] for key in earlier if key not in content}
    for key, value in content.items():
        before = earlier.get(key)
        if isinstance(value, dict) and isinstance(before, dict) and _keeps_order(value, before):
            changes |= {key: inner} if (inner := _changes(value, before)) else {}
        elif key not in earlier or value != before or isinstance(value, dict):  # Its keys may be in another order.
            changes[key] = [value]
    return changes


def _keeps_order(content: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    kept = [key for key in earlier if key in content]
    return list(content)[: len(kept)] == kept


def _changed(earlier: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    content = dict(earlier)
    for key, change in changes.items():
        if isinstance(change, dict):
            content[key] = _changed(content[key], change)
        elif change:
            content[key] = change[0]
        else:
            del content[key]
    return content
