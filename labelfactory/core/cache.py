"""What models have computed, on disk, by the content of what it was made from. Any of it may be deleted at any time."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import cached_assets_path

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.files import fingerprint

CACHE_VARIABLE = "LABELFACTORY_CACHE"


def cache_folder(kind: str) -> Path:
    """Each kind has a file ending of its own, so they can share the folder that a user names."""
    given = os.environ.get(CACHE_VARIABLE)
    return Path(given) if given else cached_assets_path("labelfactory", kind)


@dataclass(frozen=True)
class Cache:
    kind: str
    limit_gb: float
    # Thousands of files are spread over subfolders, since each write lists its folder.
    has_subfolders: bool = False

    def get(self, key: object) -> Array | None:
        values = None
        with suppress(DamagedFileError, OSError):
            values = load_arrays(path := self._path(key))[1]["values"]
            os.utime(path)
        return values

    def put(self, key: object, values: Array) -> None:
        """A full or read-only disk costs only time."""
        with suppress(OSError):
            save_arrays(self._path(key), {}, {"values": values})

    def trim(self) -> None:
        """Past the limit, delete the files that have gone unused for longest."""
        left, pattern = self.limit_gb * 1e9, f"{self.kind}/*/" * self.has_subfolders + f"*.{self.kind}"
        with suppress(OSError):  # Another command is trimming.
            files = [(path.stat(), path) for path in cache_folder(self.kind).glob(pattern)]
            for stat, path in sorted(files, key=lambda own: -own[0].st_mtime):
                if (left := left - stat.st_size) < 0:
                    path.unlink()

    def _path(self, key: object) -> Path:
        name = f"{fingerprint(key)}.{self.kind}"
        return cache_folder(self.kind).joinpath(*(self.kind, name[:2]) * self.has_subfolders, name)


FEATURES = Cache("features", limit_gb=20)
