"""Simplifying scalar expressions, given what is known of their variables."""

from collections.abc import Collection
from typing import Any, TypeVar

from compiler.ir.arithmetic import Ranges, all_of, any_of, as_index, bounds, compare, index_op, linear
from compiler.ir.build import call, expr
from compiler.ir.nodes import Address, Buffer, Call, Const, Expr, Load, Node, Store, Var, View
from compiler.ir.traverse import is_lanewise, leaves, map_children
from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS

N = TypeVar("N", bound=Node)

_RING = ("add", "sub", "mul", "neg", "cast")
"""What gives the same low bits whether or not its operands have wrapped."""


def fold(root: N, ranges: Ranges, data: Collection[Var] = ()) -> Any:
    """Fold constants, decide what the ranges decide, and put integer arithmetic in its normal form.

    Arithmetic that cannot overflow becomes exact 64-bit arithmetic. What works on loaded values, or on the
    variables in `data`, keeps its width: it may yet become vector work.
    """
    done: dict[Node, Node] = {}

    def visit(current: Any) -> Any:
        if current not in done:
            done[current] = _fold_node(map_children(current, visit), ranges, data)
        return done[current]

    return visit(root)


def _fold_node(current: Node, ranges: Ranges, data: Collection[Var]) -> Node:
    match current:
        case Var() if current in ranges and ranges[current][0] == ranges[current][1]:
            return Const(ranges[current][0], current.dtype)
        case View():
            return View(current.buffer, _indices(current.origin), _indices(current.extents))
        case Load():
            return Load(current.buffer, _indices(current.indices))
        case Store():
            return Store(current.buffer, _indices(current.indices), current.value, loc=current.loc)
        case Address():
            return Address(current.buffer, as_index(current.offset))
        case Call() if current.args:
            folded = call(current.function, *current.args, dtype=current.dtype)
            return _fold_call(folded, ranges, data) if isinstance(folded, Call) and folded.args else folded
    return current


def _indices(values: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(map(as_index, values))


def _fold_call(value: Call, ranges: Ranges, data: Collection[Var]) -> Expr:
    function, args, dtype = value.function, value.args, value.dtype
    if dtype is DType.BOOL and function in ("and", "or"):
        return all_of(args) if function == "and" else any_of(args)
    if is_lanewise(value) or not all(arg.type.is_int and arg.type is not DType.U64 for arg in args):
        return value
    if function not in _RING and any(_may_wrap(arg, ranges) for arg in args):
        return value
    if function in COMPARISONS:
        return compare(function, args[0], args[1], ranges)
    holds_data = any(isinstance(leaf, Buffer) or leaf in data for leaf in leaves(value))
    if not dtype.is_int or dtype is DType.U64 or (holds_data and dtype is not DType.I64):
        return value
    if function in _RING:
        exact = [_unwrapped(arg, dtype) for arg in args]
        if function != "cast":
            exact = [0 - exact[0] if function == "neg" else index_op(function, exact[0], exact[1])]
        return _wrapped(exact[0], dtype, ranges)
    if function in ("floordiv", "floormod", "min", "max"):
        return _wrapped(index_op(function, args[0], args[1], ranges), dtype, ranges)
    return value


def _may_wrap(value: Expr, ranges: Ranges) -> bool:
    """Whether a sum or product may pass 64 bits, as a hash does, so that its terms say nothing of its size."""
    return value not in linear(value).terms and bounds(value, ranges) == DType.I64.int_range


def _unwrapped(value: Expr, dtype: DType) -> Expr:
    """An operand of arithmetic that wraps to `dtype`, without wrapping of its own that makes no difference."""
    if not isinstance(value, Call) or value.function != "cast" or value.dtype.bits < dtype.bits:
        return value
    (inner,) = value.args
    return inner if inner.type.is_int and inner.type is not DType.U64 else value


def _wrapped(value: Expr, dtype: DType, ranges: Ranges) -> Expr:
    (low, high), (least, greatest) = bounds(value, ranges), dtype.int_range
    if least <= low and high <= greatest:
        return expr(low) if low == high else value
    return call("cast", value, dtype=dtype)
