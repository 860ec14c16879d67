"""The stored form of arrays: a safetensors file with a versioned JSON header."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from labelfactory.core.errors import InputError
from labelfactory.core.files import write_atomically

Array = NDArray[Any]


class DamagedFileError(InputError):
    """A stored file that something other than labelfactory has cut short or changed."""


def save_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array], version: int = 1) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(path, save(contiguous, {"header": json.dumps({"format": version, **header})}))


def load_arrays(
    path: Path, names: Iterable[str] | None = None, version: int = 1
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the named arrays, or all of them. The file is memory-mapped, so the rest costs nothing."""
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["header"])
            require_format(path, header.pop("format"), version)
            return header, {name: file.get_tensor(name) for name in (file.keys() if names is None else names)}
    except (SafetensorError, FileNotFoundError):
        raise DamagedFileError(f"{path} is damaged or missing. Run the command that made it again.") from None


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
