"""Products of 16-bit floats are computed in float32 and rounded once.

On the device, that is how the chip rounds. On the host it is for speed: torch's 16-bit loops are many times slower.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilelang.npu import ordered
from tilelang.npu.placement import Function
from tilelang.npu.residence import any_on_device, storage_of, tensors_in

_NARROW = (torch.float16, torch.bfloat16)
_WORTH_WIDENING = 4096
"""Host products whose operands all have fewer elements than this are left to torch."""


def _widening(in_order: Function | None = None) -> Function:
    """A handler that runs a call in float32: through `in_order` on the device, and otherwise through torch."""

    def handler(func: Function, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Tensor) and args[0].dtype not in _NARROW:
            return func(*args, **kwargs)
        operands = list(tensors_in((*args, *kwargs.values())))
        dtype = _narrow_dtype(operands)
        is_device_call = any_on_device(operands)
        if dtype is None or not (is_device_call or any(tensor.numel() >= _WORTH_WIDENING for tensor in operands)):
            return func(*args, **kwargs)

        out = kwargs.pop("out", None)
        compute = in_order if is_device_call and in_order else func
        wide = compute(*_widen(args), **{name: _widen(value) for name, value in kwargs.items()})
        if func in _IN_PLACE:
            return args[0].copy_(wide)
        if out is not None:
            return out.resize_(wide.shape).copy_(wide)
        return wide.to(dtype)

    return handler


def _narrow_dtype(operands: list[Tensor]) -> Any:
    """The 16-bit type of all the operands but masks. None leaves the call, and any complaint about it, to torch."""
    dtypes = {tensor.dtype for tensor in operands} - {torch.bool}
    if len(dtypes) != 1 or torch.is_autocast_enabled("cpu"):
        return None
    dtype = dtypes.pop()
    is_ordinary = dtype in _NARROW and all(tensor.is_cpu and storage_of(tensor) is not None for tensor in operands)
    return dtype if is_ordinary else None


def _widen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in _NARROW else value
    return [_widen(each) for each in value] if isinstance(value, list | tuple) else value


_IN_PLACE = (Tensor.addmm_, Tensor.baddbmm_)
_IN_ORDER: dict[Function, tuple[Function, ...]] = {
    ordered.matmul: (torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__),
    ordered.mm: (torch.mm, Tensor.mm),
    ordered.bmm: (torch.bmm, Tensor.bmm),
    ordered.addmm: (torch.addmm, Tensor.addmm, Tensor.addmm_),
    ordered.baddbmm: (torch.baddbmm, Tensor.baddbmm, Tensor.baddbmm_),
    ordered.linear: (functional.linear,),
    ordered.einsum: (torch.einsum,),
}
_IN_ANY_ORDER = (
    torch.addbmm,
    torch.tensordot,
    functional.conv1d,
    functional.conv2d,
    functional.conv3d,
    functional.conv_transpose1d,
    functional.conv_transpose2d,
    functional.conv_transpose3d,
    functional.scaled_dot_product_attention,
)

HANDLERS: dict[Function, Function] = {
    **{func: _widening(in_order) for in_order, funcs in _IN_ORDER.items() for func in funcs},
    **dict.fromkeys(_IN_ANY_ORDER, _widening()),
}
