"""The stored form of arrays: a safetensors file with a versioned JSON header."""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import write_atomically

Array = NDArray[Any]


def save_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array], version: int = 1) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    stored = {"format": version, **header}
    stored["checksum"] = _checksum(stored, contiguous)
    write_atomically(path, save(contiguous, {"header": json.dumps(stored)}))


def load_arrays(path: Path, version: int = 1, header_only: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays. Their content is checked, unless the file is from before it had a checksum."""
    with (
        suppress(SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError),
        safe_open(path, "numpy") as file,
    ):
        header = json.loads(file.metadata()["header"])
        require_format(path, header["format"], version)
        arrays = {name: file.get_tensor(name) for name in ([] if header_only else file.keys())}
        checksum = header.pop("checksum", None)
        if header_only or checksum is None or checksum == _checksum(header, arrays):
            del header["format"]
            return header, arrays
    raise DamagedFileError(f"{path} is damaged or missing. Run the command that made it again.")


def is_intact(path: Path, version: int = 1) -> bool:
    try:
        load_arrays(path, version)
    except DamagedFileError:
        return False
    return True


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


def require_format(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format {found}, and this labelfactory reads up to {known}. Upgrade labelfactory.")


def unit(vectors: Array) -> Array:
    """Scale each vector along the last axis to length one, as float32."""
    vectors = np.asarray(vectors, np.float32)
    result: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return result


def spread(count: int, wanted: int) -> list[int]:
    """Return up to `wanted` positions in range(count), each at the middle of an equal share."""
    if wanted >= count:
        return list(range(count))
    return [(2 * share + 1) * count // (2 * wanted) for share in range(wanted)]


def distances(first: Array, second: Array) -> Array:
    """The Euclidean distance from each row of the first to each row of the second."""
    squares = (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)
    return np.asarray(np.sqrt(squares.clip(0)))


def far_apart(vectors: Array, wanted: int, taken: Sequence[int] = (0,)) -> list[int]:
    """Add the row that is furthest from those taken, until there are `wanted` or every row repeats one of them."""
    rows = list(taken)
    gaps = distances(vectors, vectors[rows]).min(axis=1)
    gaps[rows] = 0
    while len(rows) < wanted and gaps.any():
        rows.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(vectors - vectors[rows[-1]], axis=1))
    return rows
