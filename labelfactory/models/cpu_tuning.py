"""Two changes that make a transformer quicker on an x86 CPU. They move its answers only by rounding."""

from functools import partial
from typing import Any

import torch

from labelfactory.models.device import Device, fastest_dtype

# Plain attention holds a table of tokens by tokens.
_MAX_PLAIN_TOKENS = 600


def pack_linear_layers(module: torch.nn.Module, device: Device) -> None:
    """Lay out each weight for oneDNN once. Torch does so on every call in bfloat16, and in float32 does not use it."""
    if not (device.is_cpu and torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return
    if device.dtype != torch.float32 and not (device.dtype == torch.bfloat16 == fastest_dtype("cpu")):
        return
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
            layer.forward = partial(_packed_linear, packed, layer.bias)  # type: ignore[method-assign]


def choose_attention(model: Any, tokens: int, device: Device) -> None:
    """In bfloat16, torch's fused attention takes twice as long as the plain kind. `model` is from transformers."""
    if device.is_cpu and device.dtype == torch.bfloat16:
        model.set_attn_implementation(
            "eager" if tokens <= _MAX_PLAIN_TOKENS else model.get_correct_attn_implementation(None)
        )


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs.to(weight.dtype), weight, bias, "none", [], "")
