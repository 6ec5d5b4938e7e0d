"""Arrays with gaps between their rows, for `T.StridedTensor` parameters. The simulator takes the run that they span."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from isa_spec.dtypes import DType
from isa_spec.listing import Tensor, are_apart, evaluate
from tilelang.errors import ArgumentError
from tilelang.runtime import tensors
from tilelang.runtime.tensors import format_shape

Layout = tuple[tuple[int, ...], tuple[int, ...]]
"""A shape, and strides in elements."""


def declared(tensor: Tensor, sizes: Mapping[str, int]) -> Layout:
    shape, strides = (tuple(evaluate(n, sizes) for n in each) for each in (tensor.view_shape, tensor.view_strides))
    if 0 not in shape and not are_apart(zip(strides, shape, strict=True)):
        raise ArgumentError(
            f"{tensor.name} would have {_described((shape, strides))}, so its rows overlap or run backwards"
        )
    return shape, strides


def _described(layout: Layout) -> str:
    return f"shape {format_shape(layout[0])} and strides {format_shape(layout[1])}"


def layout_of(value: Any) -> Layout:
    if isinstance(value, np.ndarray):
        if any(stride % value.itemsize for stride in value.strides):
            raise ArgumentError(f"an array's strides must be whole elements, not {value.strides} bytes")
        return value.shape, tuple(stride // value.itemsize for stride in value.strides)
    return tuple(value.shape), tuple(value.stride())


def _span(layout: Layout) -> int:
    return (
        0 if 0 in layout[0] else 1 + sum((extent - 1) * max(stride, 0) for extent, stride in zip(*layout, strict=True))
    )


def _arranged(value: Any, layout: Layout) -> Any:
    shape, strides = layout
    if isinstance(value, np.ndarray):
        return as_strided(value.view(f"V{value.itemsize}"), shape, [n * value.itemsize for n in strides]).view(
            value.dtype
        )
    return value.as_strided(shape, strides)


def as_memory(tensor: Tensor, value: Any) -> np.ndarray:
    """The run from an argument's first element to its last."""
    if isinstance(value, np.ndarray) or tensors.is_torch(value):
        layout = layout_of(value)
        if any(stride < 0 and extent > 1 for extent, stride in zip(*layout, strict=True)):
            raise ArgumentError(f"{tensor.name} has {_described(layout)}, but strides cannot be negative")
        value = _arranged(value, ((_span(layout),), (1,)))
    return tensors.as_memory(tensor.name, tensor.dtype, value)


def bind_symbols(tensor: Tensor, value: Any, sizes: dict[str, Any]) -> None:
    shape, strides = layout_of(value)
    if len(shape) == len(tensor.view_shape):
        pitches = (stride if extent > 1 else max(stride, 1) for extent, stride in zip(shape, strides, strict=True))
        for extent, size in zip((*tensor.view_shape, *tensor.view_strides), (*shape, *pitches), strict=True):
            if isinstance(extent, str):
                sizes.setdefault(extent, size)


def require_layout(tensor: Tensor, value: Any, sizes: Mapping[str, int]) -> None:
    """The argument must have the declared strides, or be the whole run, gaps and all."""
    wanted, (shape, strides) = declared(tensor, sizes), layout_of(value)
    steps_agree = all(a == b or extent <= 1 for a, b, extent in zip(wanted[1], strides, shape, strict=False))
    if not (shape == wanted[0] and (steps_agree or 0 in shape)) and (shape, strides) != ((_span(wanted),), (1,)):
        raise ArgumentError(
            f"{tensor.name} is declared with {_described(wanted)}, but has {_described((shape, strides))}"
        )


def seen(tensor: Tensor, run: Any, sizes: Mapping[str, int]) -> Any:
    """What the caller sees of a tensor's memory."""
    return _arranged(run, declared(tensor, sizes)) if tensor.view_shape else run


def copy_of(array: np.ndarray, layout: Layout | None = None) -> np.ndarray:
    """A copy with the same strides, or with these."""
    if layout is None and array.flags.c_contiguous:
        return array.copy()
    layout = layout or layout_of(array)
    result = _arranged(np.zeros(_span(layout), array.dtype), layout)
    result[...] = array
    return result


def as_numpy(value: Any) -> Any:
    """A torch tensor as an array of the same type and strides, over the same bytes. Anything else as it is."""
    if not tensors.is_torch(value):
        return value
    with tensors.bypassing_torch_hooks():
        dtype = next((each for each in DType if tensors.torch_dtype(each) is value.dtype), None)
        if dtype is None:
            raise ArgumentError(f"no kernel takes a tensor of {value.dtype}")
        layout = layout_of(value)
        return _arranged(tensors.as_memory("a tensor", dtype, _arranged(value, ((_span(layout),), (1,)))), layout)
