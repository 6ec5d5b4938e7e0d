"""Reductions along one axis."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import product
from compiler.ir.nodes import Expr, Lanes, Map, Unplaced, View
from compiler.operations.reduce import REDUCE
from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from tilelang.language.allocation import allocate
from tilelang.language.builder import Dialect, Instruction, dialect, portability
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import describe, from_index, index, static_bool, static_int
from tilelang.language.tensors import (
    Slice,
    differ,
    exceeds,
    long_axes,
    region,
    require_one_dtype,
    show_shape,
    size_of,
)

_UNSET: Any = object()
_LONGEST_HALF_SUM = 128
"""The longest float16 row that TileLang-Ascend sums correctly on a card."""


def reduce_sum(
    buffer: Any, out: Any, dim: int = -1, *args: Any, clear: bool = _UNSET, real_shape: Any = None
) -> Instruction:
    """Sum `buffer` along `dim` into the start of `out`, or with `clear=False` add the sums to it.

    `real_shape=[m, n]` takes only the top-left corner. Both options may be given by position, in either order.
    """
    return reduction("add", buffer, out, dim, *_options(args, clear, real_shape))


def reduce_max(
    buffer: Any, out: Any, dim: int = -1, *args: Any, clear: bool = _UNSET, real_shape: Any = None
) -> Instruction:
    """As `reduce_sum`, for the maximum."""
    return reduction("max", buffer, out, dim, *_options(args, clear, real_shape))


def reduce_min(
    buffer: Any, out: Any, dim: int = -1, *args: Any, clear: bool = _UNSET, real_shape: Any = None
) -> Instruction:
    """As `reduce_sum`, for the minimum."""
    return reduction("min", buffer, out, dim, *_options(args, clear, real_shape))


def _options(positional: Sequence[Any], clear: Any, real_shape: Any) -> tuple[bool, Any]:
    clears = [] if clear is _UNSET else [clear]
    shapes = [] if real_shape is None else [real_shape]
    for value in positional:
        if not isinstance(value, bool | list | tuple):
            raise CompileTypeError(f"expected a bool for clear or a list for real_shape, not {describe(value)}")
        (clears if isinstance(value, bool) else shapes).append(value)
    for name, values in (("clear", clears), ("real_shape", shapes)):
        if len(values) > 1:
            raise CompileTypeError(f"{name} is given more than once")
    if shapes and not isinstance(shapes[0], list | tuple):
        raise CompileTypeError(f"real_shape must be a list or a tuple, not {describe(shapes[0])}")
    if clears and not isinstance(clears[0], numbers.Integral):
        raise CompileTypeError(f"clear must be a bool that is known at compile time, not {describe(clears[0])}")
    return not clears or static_bool(clears[0], "clear"), shapes[0] if shapes else None


def reduction(
    how: str, buffer: Any, out: Any, dim: Any, clear: bool, real_shape: Any = None, magnitudes: bool = False
) -> Instruction:
    physical, target = region(buffer, "buffer"), region(out, "out")
    if dialect() is Dialect.ASCEND:
        require_one_dtype(physical, target)
    axis = _axis(physical, static_int(dim, "dim"))
    source = physical if real_shape is None else _corner(physical, real_shape)
    kept = source.extents[:axis] + source.extents[axis + 1 :]
    if dialect() is Dialect.ASCEND:
        suits = _suits_ascend(target, isinstance(out, Slice), source, axis, None if real_shape is None else physical)
    else:
        suits = _same_shape(long_axes(target), [extent for extent in kept if extent != build.ONE])
    if not suits or exceeds(product(kept), size_of(target)):
        raise CompileError(
            f"reducing {show_shape(source.extents)} of {source.buffer.name} along dim {dim} gives "
            f"{show_shape(kept or [build.ONE])}, but the output shape is {show_shape(target.extents)}"
        )
    if how == "add" and source.buffer.dtype is DType.F16:
        if axis < len(source.extents) - 1 or exceeds(source.extents[-1], build.expr(_LONGEST_HALF_SUM)):
            portability(f"a card sums float16 wrongly down columns, and along rows of over {_LONGEST_HALF_SUM}")
    terms = build.cast(Lanes(source), target.buffer.dtype)
    staging = []
    if magnitudes or terms != Lanes(source):
        source = _temporary_like(source, terms.type)
        staging.append(Map(source, build.call("abs", terms) if magnitudes else terms))
    return Instruction(*staging, REDUCE(src=source, dst=target, axis=axis, how=how, accumulate=not clear))


def _temporary_like(source: View, dtype: DType) -> View:
    memory = Memory.GM if dialect() is Dialect.WHOLE_TENSOR else Unplaced.FRAGMENT
    return allocate(list(map(from_index, source.extents)), dtype, memory, f"{source.buffer.name}_terms").view


def _axis(source: View, dim: int) -> int:
    rank = counted = len(source.extents)
    if dialect() is Dialect.ASCEND:
        if not 1 <= rank <= 3 or (rank == 3 and source.extents[0] != build.ONE):
            raise CompileError(
                f"a reduction takes (N,), (M, N) or (1, M, N), not {show_shape(source.extents)} of {source.buffer.name}"
            )
        counted = min(rank, 2)
    if not -counted <= dim < counted:
        raise CompileError(f"dim must be from {-counted} to {counted - 1} for {source.buffer.name}, not {dim}")
    return rank - counted + dim % counted


def _corner(source: View, real_shape: Sequence[Any]) -> View:
    if len(real_shape) != 2:
        raise CompileError(f"real_shape must have two entries, not {len(real_shape)}")
    corner = []
    for given, extent in zip(real_shape, (build.ONE, *source.extents)[-2:], strict=True):
        wanted = index(given, "an entry of real_shape")
        if exceeds(wanted, extent) or exceeds(build.ZERO, wanted):
            raise CompileError(f"real_shape {list(real_shape)} is not within {show_shape(source.extents)}")
        corner.append(build.call("select", build.call("eq", wanted, build.ZERO), extent, wanted, dtype=DType.I64))
    return replace(source, extents=(*source.extents[:-2], *corner)[-len(source.extents) :])


def _same_shape(a: Sequence[Expr], b: Sequence[Expr]) -> bool:
    return len(a) == len(b) and not any(map(differ, a, b))


def _suits_ascend(target: View, is_slice: bool, source: View, axis: int, physical: View | None) -> bool:
    """Whether the output has a shape that TileLang-Ascend takes. `physical` is the source before `real_shape`."""
    if len(source.extents) == 3:
        return True
    shapes: list[tuple[Expr, ...]] = []
    for view in (source, physical or source):
        before, after = view.extents[:axis], view.extents[axis + 1 :]
        shapes += [before + after, (*before, build.ONE, *after)]
    if physical:
        shapes += [physical.extents[-1:], (build.ONE, physical.extents[-1])]
    if is_slice:
        return len(long_axes(target)) <= 1 and any(not differ(size_of(target), product(shape)) for shape in shapes)
    return any(_same_shape(target.extents, shape) for shape in shapes)
