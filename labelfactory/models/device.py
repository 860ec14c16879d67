"""Choosing the device and precision, and batching within its memory."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self, TypeVar

import torch

from labelfactory.core.errors import InputError
from labelfactory.core.hardware import allotted_cores
from labelfactory.models.memory import is_out_of_memory

Item = TypeVar("Item")
Result = TypeVar("Result")
Module = TypeVar("Module", bound=torch.nn.Module)
# Turing cards with no tensor cores, on which float16 gives NaNs.
_UNSOUND_IN_FLOAT16 = re.compile(r"GTX 16\d0|\bT(400|500|550|600|1000|1200|2000)\b")


@dataclass(frozen=True)
class Device:
    name: str
    dtype: torch.dtype
    # No precision was asked for, so a CPU may run the dense source's backbone in whatever is quickest.
    is_auto: bool = field(default=False, compare=False)

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def has_bfloat16(self) -> bool:
        """Whether it is a GPU that computes in bfloat16. Torch's own test asks the current GPU, and not this one."""
        return self.name.startswith("cuda") and torch.cuda.get_device_capability(self.name)[0] >= 8

    def without_float16(self) -> Self:
        """For a fit that does not scale its loss, whose small gradients a GPU's float16 would round to zero."""
        return replace(self, dtype=torch.float32) if self.dtype == torch.float16 and not self.is_cpu else self

    def wait(self) -> None:
        """A GPU works behind the program, so a timing must wait for it. Reading a value does."""
        torch.zeros((), device=self.name).item()

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(torch.device(self.name).type, self.dtype, enabled=self.dtype != torch.float32)

    def take(self, module: Module) -> Module:
        """Move a model here, or say that it does not fit."""
        try:
            return module.to(self.name)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        raise InputError(
            f"{type(module).__name__} does not fit in the memory of {self.name}. Free the device, use a smaller model, "
            "or choose the device `cpu`."
        )

    def narrow(self, module: torch.nn.Module) -> None:
        """Store linear layers as `autocast` would cast them on every call. Sums and norms stay float32."""
        for layer in module.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(self.dtype)

    def prepare(self, make: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Cut or resize pictures for a model. One core cannot keep a GPU busy."""
        if self.is_cpu:
            return list(map(make, items))
        with ThreadPoolExecutor(allotted_cores()) as threads:
            return list(threads.map(make, items))

    def __str__(self) -> str:
        return f"{self.name}, {str(self.dtype).removeprefix('torch.')}"


def choose_device(device: str = "auto", precision: str = "auto") -> Device:
    """Prefer CUDA, then MPS, then the CPU, in 16 bits only where the hardware has them."""
    torch.set_num_threads(min(torch.get_num_threads(), allotted_cores()))
    device = device_name(device)
    kind, _, number = device.partition(":")
    if not _is_listed(kind) or (number and int(number) >= torch.cuda.device_count()):
        raise InputError(f"Torch does not find the device {device} here. Use `auto`, or run `labelfactory doctor`.")
    if kind == "cuda" and not torch.cuda.is_available():
        require_working(Device(device, torch.float32))  # It fails with CUDA's own reason.
    is_auto = precision == "auto"
    chosen = Device(device, fastest_dtype(device) if is_auto else getattr(torch, precision), is_auto)
    if not chosen.is_cpu:
        require_working(chosen)
    return chosen


def device_name(device: str) -> str:
    """What a recipe's device comes to on this machine. It starts no GPU."""
    return next(name for name in ("cuda", "mps", "cpu") if _is_listed(name)) if device == "auto" else device


def _is_listed(kind: str) -> bool:
    """A GPU whose driver is too old is counted but not available. Passing over it would leave a long job to the CPU."""
    if kind == "cuda":
        return torch.cuda.is_available() or torch.cuda.device_count() > 0
    return kind == "cpu" or torch.backends.mps.is_available()


@cache
def require_working(device: Device) -> None:
    """Torch lists a GPU that it has no kernels for, or whose driver is too old. Only running one shows that."""
    try:
        ones = torch.ones(1, 8, 8, 8, device=device.name)
        with device.autocast():
            sums = torch.nn.functional.conv2d(ones, ones[..., :2, :2]) @ ones[0, 0, :7, :7]
        cause = "" if bool((sums == 8 * 2 * 2 * 7).all()) else "it gave a wrong sum"
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
    if cause:
        needs = " This torch needs a GPU of compute capability 7.5 or more, and a driver for CUDA 13."
        hiding, is_cuda = ", or set CUDA_VISIBLE_DEVICES=-1", device.name.startswith("cuda")
        raise InputError(
            f"A model cannot run on {device} ({cause}).{needs * is_cuda} "
            f"To do without it, choose the device `cpu`{hiding * is_cuda}."
        )


def fastest_dtype(device: str) -> torch.dtype:
    if device.startswith("cuda"):
        return torch.float32 if _UNSOUND_IN_FLOAT16.search(torch.cuda.get_device_name(device)) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    if device == "cpu" and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")):
        return torch.bfloat16
    return torch.float32


class Batcher:
    """Runs items in batches, and halves the batch for good each time memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def map(self, run: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(items):
            batch = items[len(results) : len(results) + self.size]
            try:
                results.extend(run(batch))
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if len(batch) == 1:
                raise InputError(
                    "The model runs out of memory on one picture. Free the device, or use a smaller model."
                )
            self.size = len(batch) // 2
            # Outside the handler, whose traceback still holds the failed batch's tensors.
            torch.cuda.empty_cache()
        return results
