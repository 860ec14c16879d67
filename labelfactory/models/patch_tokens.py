"""Pictures to maps of patch tokens, with a frozen DINOv2."""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise, product, zip_longest
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.cache import Cache
from labelfactory.core.errors import InputError
from labelfactory.models.compiling import compiled_backbone
from labelfactory.models.cpu_tuning import pack_linear_layers
from labelfactory.models.device import Batcher, Device
from labelfactory.models.pooling import summarise
from labelfactory.models.positions import Place
from labelfactory.models.store import revision

PATCH = 14
LIMIT_VARIABLE, _LIMIT_GB = "LABELFACTORY_TOKENS_GB", 4
# In patches. Attention is quadratic, so a large picture goes through in tiles, whose margins are thrown away.
_TILE, _MARGIN = 24, 1
# On a GPU: the tokens in one pass, and the pictures whose tiles are sorted into passes together.
_GPU_TOKENS, _GPU_PICTURES = 24_000, 128
# The cache is trimmed each time that this share of its limit has been written.
_TRIM_SHARE = 0.05


class Backbone:
    """A CPU keeps its tokens on disk. A GPU computes them sooner than it could read them."""

    def __init__(self, folder: Path, device: Device) -> None:
        self.device, self._batchers = device, dict[tuple[int, ...], Batcher]()
        self._cache, self._used, self._untrimmed = _token_cache(), 0, math.inf
        self._fresh_s, self._fresh_tokens = 0.0, 0
        self._compiled = compiled_backbone(folder, device)
        if self._compiled is None:
            from labelfactory.models.token_network import TokenNetwork  # Importing transformers takes seconds.

            self._network = TokenNetwork(folder).eval()
            self._network.model.to(device.dtype)
            pack_linear_layers(device.take(self._network), device)
        self._positions = (self._compiled or self._network).positions
        self._name = self._compiled.name if self._compiled else f"{revision(str(folder))} {device}"

    @property
    def is_int8(self) -> bool:
        return "int8" in self._name

    @property
    def token_s(self) -> float:
        """The seconds that a CPU has taken for a token that was not in the cache. 0 if there has been none."""
        return self._fresh_s / max(self._fresh_tokens, 1)

    def tokens(self, pictures: Array, places: Sequence[Place] = ()) -> torch.Tensor:
        """Turn uint8 (n, height, width, 3), in whole patches, into (n, rows, columns, channels).

        Windows come with their `places`. Hundreds of them have one size, so the model is compiled for it.
        """
        rows, columns = pictures.shape[1] // PATCH, pictures.shape[2] // PATCH
        return self.all_tokens(pictures, places)[:, -rows * columns :].view(len(pictures), rows, columns, -1)

    def embed(self, crops: Sequence[Image.Image], side: int) -> Array:
        """As an `Embedder` does. `side` is in whole patches."""
        squares = np.stack([np.asarray(crop.resize((side, side), Image.Resampling.BICUBIC)) for crop in crops])
        *middle, last = self.all_tokens(squares).chunk(3, dim=2)
        return np.array(summarise(last, middle[-1:], (side // PATCH) ** 2))

    def all_tokens(self, pictures: Array, places: Sequence[Place] = ()) -> torch.Tensor:
        """(n, tokens, channels), from the class token to the last patch."""
        placed: list[tuple[Array, Place | None]] = list(zip_longest(pictures, places))
        if self.device.is_cpu:
            # A CPU gains nothing from batches, and alone a picture's last digits do not depend on the others.
            tokens = torch.from_numpy(np.stack([self._recalled(*own) for own in placed]))
            return tokens.bfloat16() if self.device.dtype == torch.bfloat16 else tokens
        size = max(1, _GPU_TOKENS * PATCH**2 // (pictures.shape[1] * pictures.shape[2]))
        batcher = self._batchers.setdefault(pictures.shape[1:], Batcher(size))
        return torch.stack(batcher.map(lambda own: self._one_pass(own).unbind(), placed))

    def _inputs(self, placed: Sequence[tuple[Array, Place | None]]) -> tuple[Array, Array]:
        rows, columns = (length // PATCH for length in placed[0][0].shape[:2])
        positions = [self._positions.of(rows, columns, place).numpy() for _, place in placed]
        return np.stack([picture for picture, _ in placed]), np.stack(positions)

    @torch.no_grad()
    def _one_pass(self, placed: Sequence[tuple[Array, Place | None]]) -> torch.Tensor:
        inputs = (torch.tensor(own, device=self.device.name) for own in self._inputs(placed))
        tokens: torch.Tensor = self._network(*inputs)
        return tokens

    def _recalled(self, picture: Array, place: Place | None) -> Array:
        """Fresh tokens are rounded as stored ones are, so that the cache changes no result."""
        picture = np.ascontiguousarray(picture)
        key, placed = [self._name, place, picture.shape, hashlib.sha256(picture.data).hexdigest()], [(picture, place)]
        if (tokens := self._cache.get(key) if self._cache.limit_gb else None) is None:
            run = self._compiled and (self._compiled.for_one_size if place else self._compiled.for_any_size)
            started = time.perf_counter()
            fresh = torch.from_numpy(run(*self._inputs(placed))[0]) if run else self._one_pass(placed)
            self._fresh_s += time.perf_counter() - started
            self._fresh_tokens += fresh.shape[1]
            is_exact = not self._compiled and self.device.dtype == torch.float32
            tokens = (fresh if is_exact else fresh.half())[0].numpy()
            # Hours of video would otherwise push out their own start, and the windows that a refit needs.
            if self._used + tokens.nbytes <= self._cache.limit_gb * 1e9 / 2:
                self._store(key, tokens)
        self._used += tokens.nbytes
        return tokens

    def _store(self, key: object, tokens: Array) -> None:
        self._untrimmed += tokens.nbytes
        if self._untrimmed > (room := _TRIM_SHARE * self._cache.limit_gb * 1e9):
            self._untrimmed = tokens.nbytes
            replace(self._cache, limit_gb=self._cache.limit_gb - room / 1e9).trim()
        self._cache.put(key, tokens)

    def token_maps(self, pictures: Iterable[Array]) -> Iterator[torch.Tensor]:
        """(rows, columns, channels) for each picture, of any size. Tiles are joined here, so no box meets a seam."""
        waiting = iter(pictures)
        while group := list(islice(waiting, 1 if self.device.is_cpu else _GPU_PICTURES)):
            spans = [[_spans(length // PATCH) for length in picture.shape[:2]] for picture in group]
            tiles = [
                picture[top * PATCH : bottom * PATCH, left * PATCH : right * PATCH]
                for picture, own in zip(group, spans, strict=True)
                for (top, bottom, _), (left, right, _) in product(*own)
            ]
            tokens = self._tokens_of_tiles(tiles)
            for down, across in spans:
                bands = [torch.cat([next(tokens)[rows, columns] for *_, columns in across], 1) for *_, rows in down]
                yield torch.cat(bands)

    def _tokens_of_tiles(self, tiles: Sequence[Array]) -> Iterator[torch.Tensor]:
        by_shape = {
            shape: iter(self.tokens(np.stack([tile for tile in tiles if tile.shape == shape])).unbind())
            for shape in dict.fromkeys(tile.shape for tile in tiles)
        }
        return (next(by_shape[tile.shape]) for tile in tiles)


def mean_tokens(token_map: torch.Tensor, bounds: Array) -> Array:
    """The float32 mean within each of some bounds, which are in patches. Only the means leave a GPU."""
    regions = [np.s_[top:bottom, left:right] for left, top, right, bottom in bounds.tolist()]
    if not regions:
        return np.zeros((0, token_map.shape[2]), np.float32)
    if token_map.is_cpu:
        tokens = token_map.float().numpy()
        return np.array([tokens[region].mean(axis=(0, 1)) for region in regions])
    return torch.stack([token_map[region].mean(dim=(0, 1), dtype=torch.float32) for region in regions]).cpu().numpy()


def _token_cache() -> Cache:
    limit = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_LIMIT_GB)
    if not limit.replace(".", "", 1).isdecimal():
        raise InputError(f"{LIMIT_VARIABLE} is '{limit}'. Give a number of gigabytes, or 0 to keep no tokens.")
    return Cache("tokens", float(limit), has_subfolders=True)


def _spans(length: int) -> list[tuple[int, int, slice]]:
    """Each tile's start and end along one side, and the part of it that is kept."""
    edges = np.linspace(0, length, math.ceil(length / _TILE) + 1).round().astype(int).tolist()
    return [
        (first := max(0, start - _MARGIN), min(length, end + _MARGIN), slice(start - first, end - first))
        for start, end in pairwise(edges)
    ]
