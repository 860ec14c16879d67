"""A device that computes on the CPU, and refuses what CUDA refuses: a CPU tensor among its own, and `.numpy()`.

It says nothing of CUDA's kernels, speed or memory.
"""

import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from labelfactory.models.device import Device

# The number tells it from the plain `meta`, on which transformers builds a model before filling it.
NAME = "meta:1"
_PLACE, _CPU = torch.device(NAME), torch.device("cpu")
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class PretendGpu(Device):
    def autocast(self):
        return nullcontext() if self.dtype == torch.float32 else _Autocast(self.dtype)


@contextmanager
def plugged_in():
    """Yield a list that gets the number of values in each tensor that is copied back to the CPU."""
    with (
        mock.patch("torch.optim.optimizer._get_fused_kernels_supported_devices", return_value=["cpu", "meta"]),
        warnings.catch_warnings(),
        _FromPython(),
        _Kernels() as kernels,
    ):
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")  # Here the copy does happen.
        yield kernels.fetched


class _Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        # A view of a weight must be able to share its version counter, which an inference tensor lacks.
        with torch.inference_mode(False), torch._C.DisableTorchFunction():
            held = cls._make_wrapper_subclass(cls, values.shape, values.stride(), dtype=values.dtype, device=_PLACE)
        held.held = values
        return held

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("The pretend GPU is not plugged in.")


class _Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.fetched = []

    def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
        given, name = tree_leaves((args, kwargs)), kernel.overloadpacket.__name__
        places = [own for own in given if isinstance(own, torch.device)]
        held = {id(own.held): own for own in given if isinstance(own, _Held)}
        if not held and _PLACE not in places:
            return kernel(*args, **kwargs or {})
        checked = (args[0], *args[2:]) if name in _TAKE_CPU_INDICES else given
        strays = [own for own in checked if isinstance(own, torch.Tensor) and not isinstance(own, _Held) and own.ndim]
        if strays and not places and name != "copy_":
            raise RuntimeError(f"Expected all tensors to be on the same device, in {kernel}.")
        args, kwargs = tree_map(_on_cpu, (args, kwargs or {}))
        made = kernel(*args, **kwargs)
        if _CPU in places:
            self.fetched.append(made.numel())
            return made
        return tree_map_only(torch.Tensor, lambda own: _held_as(own, held.get(id(own))), made)


def _on_cpu(value):
    if isinstance(value, _Held):
        return value.held
    return _CPU if isinstance(value, torch.device) else value


def _held_as(values, before):
    """A kernel that works in place gives back the tensor that it was given."""
    return before if before is not None and before.shape == values.shape else _Held(values)


class _FromPython(TorchFunctionMode):
    """Torch turns Python's values into tensors, and back, without a kernel."""

    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == NAME:
            return function(*args, **kwargs | {"device": _CPU}).to(NAME)
        if function is torch.Tensor.tolist:
            return function(args[0].cpu())
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], _Held):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(own) if isinstance(own, list) else own for own in index)
            values = (own if torch.is_tensor(own) else torch.tensor(own, dtype=args[0].dtype) for own in args[2:])
            return function(args[0], index, *values)
        return function(*args, **kwargs)


class _Autocast(TorchFunctionMode):
    def __init__(self, dtype):
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function in (functional.linear, functional.conv2d):
            args = tree_map_only(torch.Tensor, lambda own: own.to(self._dtype), args)
        return function(*args, **kwargs or {})
