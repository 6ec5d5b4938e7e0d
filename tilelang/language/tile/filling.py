"""Operations that make values from nothing but scalars."""

from typing import Any

from compiler.ir import build
from compiler.ir.nodes import Expr, Load, Map
from isa_spec.dtypes import DType
from tilelang.language.builder import Instruction
from tilelang.language.scalars import Scalar, convert
from tilelang.language.tensors import Tensor, size_of
from tilelang.language.tile.operands import element_wise, flat_region, limited_count


def fill(buffer: Any, value: Any) -> Instruction:
    """Set every element to a scalar. A buffer of one element stands for that element."""
    target = flat_region(buffer, "buffer")
    if isinstance(value, Tensor) and size_of(value.view) == build.ONE:
        value = Scalar(Load(value.buffer, value.view.origin))
    return Instruction(Map(target, convert(value, target.buffer.dtype)))


def clear(buffer: Any) -> Instruction:
    """Set every element to 0."""
    return fill(buffer, 0)


def _progression(dtype: DType, first: Any, difference: Any) -> Expr:
    working = DType.F32 if dtype.is_float else dtype  # a narrower float cannot count the lanes
    start, step = (build.cast(convert(value, dtype), working) for value in (first, difference))
    offset = build.cast(build.LANE, working)
    if step != build.const(1, working):
        offset = build.call("mul", offset, step)
    return build.cast(build.call("add", offset, start), dtype)


def createvecindex(dst: Any, firstValue: Any) -> Instruction:
    """`dst[k] = firstValue + k`."""
    target = flat_region(dst, "dst")
    return Instruction(Map(target, _progression(target.buffer.dtype, firstValue, 1)))


def arith_progression(buffer: Any, first_value: Any, diff_value: Any, count: Any) -> Instruction:
    """`buffer[k] = first_value + k * diff_value`, for k below `count`."""
    target = flat_region(buffer, "buffer")
    value = _progression(target.buffer.dtype, first_value, diff_value)
    return Instruction(element_wise(target, lambda: value, count=limited_count(count, target)))
