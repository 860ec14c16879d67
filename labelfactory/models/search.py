"""Similarity search through FAISS."""

from functools import cache
from typing import Any, ClassVar

import faiss
import numpy as np

from labelfactory.core.arrays import Array


class SimilarityIndex:
    """Exact cosine search over unit vectors, on the job's GPU if FAISS can use it."""

    _gpu: ClassVar[int | None] = None

    @classmethod
    def use_device(cls, device: str) -> None:
        """For the indexes that this process makes from now on. `device` is a recipe's."""
        kind, _, number = device.partition(":")
        cls._gpu = int(number or 0) if kind in ("auto", "cuda") else None

    def __init__(self, vectors: Array) -> None:
        self._index: Any = faiss.IndexFlatIP(vectors.shape[1])
        if self._gpu is not None and self._gpu < faiss.get_num_gpus():
            self._index = faiss.index_cpu_to_gpu(_gpu_resources(), self._gpu, self._index)
        self._index.add(np.ascontiguousarray(vectors, np.float32))

    def nearest(self, queries: Array, count: int) -> tuple[Array, Array]:
        """Return the cosines and positions of each query's nearest vectors, best first."""
        count = min(count, self._index.ntotal)
        if not count or not len(queries):
            return np.zeros((len(queries), count), np.float32), np.zeros((len(queries), count), np.int64)
        cosines, positions = self._index.search(np.ascontiguousarray(queries, np.float32), count)
        return cosines, positions


@cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(64 << 20)  # The default reserves memory that the models need.
    return resources
