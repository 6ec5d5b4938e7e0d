"""Calls that the device accepts and CPU torch rejects."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilelang.npu.placement import Function
from tilelang.npu.residence import on_device, storage_of


def _class_loss(func: Function, /, input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if target.dtype == torch.int32 and (on_device(input) or on_device(target)):
        target = target.long()
    return func(input, target, *args, **kwargs)


def _set_item(func: Function, tensor: Tensor, index: Any, value: Any, /) -> None:
    if isinstance(value, Tensor):
        value = _apart_from(tensor, value)
    elif type(value) is int and 128 <= value <= 255 and tensor.dtype == torch.int8 and on_device(tensor):
        value -= 256
    func(tensor, index, value)


def _copy(func: Function, tensor: Tensor, /, other: Any, *args: Any, **kwargs: Any) -> Tensor:
    return func(tensor, _apart_from(tensor, other) if isinstance(other, Tensor) else other, *args, **kwargs)


def _apart_from(destination: Tensor, source: Tensor) -> Tensor:
    """The source, copied if writing the destination might change it midway."""
    storage = storage_of(destination)
    return source.clone() if storage is not None and storage.on_npu and storage is storage_of(source) else source


def _order(func: Function, /, input: Any, other: Any, **options: Any) -> Tensor:
    if isinstance(input, Tensor) and input.dtype in _WIDE_UNSIGNED and on_device(input):
        is_same_kind = isinstance(other, int) or (isinstance(other, Tensor) and other.dtype == input.dtype)
        if is_same_kind:
            input, other = _signed_in_order(input, input.dtype), _signed_in_order(other, input.dtype)
    return func(input, other, **options)


def _signed_in_order(value: Any, dtype: Any) -> Any:
    """An int64 that sorts as the unsigned value does."""
    offset = -(1 << 63) if dtype == torch.uint64 else 0
    return value + offset if isinstance(value, int) else value.long() ^ offset


_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_ORDERINGS = ("lt", "le", "gt", "ge")

HANDLERS: dict[Function, Function] = {
    functional.cross_entropy: _class_loss,
    functional.nll_loss: _class_loss,
    Tensor.__setitem__: _set_item,
    Tensor.copy_: _copy,
    **{getattr(owner, name): _order for name in _ORDERINGS for owner in (torch, Tensor)},
    **{getattr(Tensor, f"__{name}__"): _order for name in _ORDERINGS},
}
