"""The device's `exp`: the simulated vector unit's own function, so that kernels and references agree in every bit."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isa_spec.instructions.scalar import LIBRARY
from tilelang.npu.placement import Function
from tilelang.npu.residence import on_device

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_CHUNK = 1 << 14
"""Elements converted at a time. References take `exp` of tensors of many gigabytes, which float64 would triple."""


@cache
def _table(dtype: Any) -> np.ndarray:
    """The bits of `exp` for each of the 65,536 values of a 16-bit type."""
    every_value = torch.from_numpy(np.arange(1 << 16, dtype=np.uint16)).view(dtype).float().numpy()
    return torch.from_numpy(LIBRARY["exp"](every_value)).to(dtype).view(torch.uint16).numpy()


def _write_exp(source: Tensor, destination: Tensor) -> None:
    source, destination = source.detach(), destination.detach()
    with np.errstate(all="ignore"):
        if source.dtype == torch.float32:
            compute = LIBRARY["exp"]
        else:
            compute = _table(source.dtype).take
            source, destination = source.view(torch.uint16), destination.view(torch.uint16)
        with np.nditer(
            (source.numpy(), destination.numpy()),
            ("external_loop", "buffered", "zerosize_ok"),
            (("readonly",), ("writeonly",)),
            buffersize=_CHUNK,
        ) as chunks:
            for values, results in chunks:
                results[...] = compute(values)


def _exp_of(tensor: Tensor) -> Tensor:
    result = torch.empty_like(tensor)
    _write_exp(tensor, result)
    return result


class _Exp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        result = _exp_of(tensor)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * context.saved_tensors[0]


def _exp(func: Function, /, input: Tensor, **options: Any) -> Tensor:
    if not on_device(input) or input.dtype not in _FLOATS:
        return func(input, **options)
    result = _Exp.apply(input) if input.requires_grad else _exp_of(input)
    out = options.get("out")
    return result if out is None else out.resize_(result.shape).copy_(result)


def _exp_in_place(func: Function, /, input: Tensor) -> Tensor:
    if not on_device(input) or input.dtype not in _FLOATS:
        return func(input)
    if input.requires_grad or not input.is_contiguous():  # `copy_` keeps the history, and refuses expanded tensors
        return input.copy_(_exp(torch.exp, input))
    _write_exp(input, input)
    torch.autograd.graph.increment_version(input)
    return input


HANDLERS: dict[Function, Function] = {
    torch.exp: _exp,
    Tensor.exp: _exp,
    torch.exp_: _exp_in_place,
    Tensor.exp_: _exp_in_place,
}
