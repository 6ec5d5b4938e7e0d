"""Element-wise arithmetic. The destination comes first, and may be a source too."""

from collections.abc import Callable
from functools import partial
from typing import Any

from compiler.ir import build
from compiler.ir.nodes import Expr, Lanes, View
from tilelang.language.builder import Instruction, portability
from tilelang.language.scalars import convert
from tilelang.language.tensors import region, require_one_dtype
from tilelang.language.tile.operands import (
    element_barrier,
    element_wise,
    flat_region,
    limited_count,
    matching,
    on_first,
    require_floats,
    require_integers,
    second_operand,
)

_Check = Callable[[View, str], None]


def _target(dst: Any, name: str, check: _Check | None) -> View:
    target = flat_region(dst, "dst")
    if check:
        check(target, f"T.tile.{name}")
    return target


def _named(function: Any, name: str, doc: str) -> Callable[..., Instruction]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(
    name: str, function: str, check: _Check | None = None, on_integers: str | None = None
) -> Callable[..., Instruction]:
    def operation(dst: Any, src0: Any, src1: Any) -> Instruction:
        target = _target(dst, name, check)
        left, right = Lanes(matching(target, src0, "src0")), second_operand(target, src1, "src1")
        compute = partial(build.call, on_integers if on_integers and target.buffer.dtype.is_int else function)
        return Instruction(*element_barrier(src1), element_wise(target, compute, left, right))

    return _named(operation, name, f"`dst = {function}(src0, src1)`, where `src1` is a region, a scalar or an element.")


def _apply(name: str, dst: Any, src: Any, compute: Callable[[Expr], Expr], check: _Check | None) -> Instruction:
    target = _target(dst, name, check)
    return Instruction(element_wise(target, compute, Lanes(matching(target, src, "the source"))))


def _unary(name: str, function: str, check: _Check | None = require_floats) -> Callable[..., Instruction]:
    def operation(dst: Any, src0: Any) -> Instruction:
        return _apply(name, dst, src0, partial(build.call, function), check)

    return _named(operation, name, f"`dst = {function}(src0)`.")


def _with_scalar(function: str, scalar: Any) -> Callable[[Expr], Expr]:
    return lambda lanes: build.call(function, lanes, convert(scalar, lanes.type))


add = _binary("add", "add")
sub = _binary("sub", "sub")
mul = _binary("mul", "mul")
div = _binary("div", "div", on_integers="truncdiv")
max = _binary("max", "max")
min = _binary("min", "min")
pow = _binary("pow", "pow")
bitwise_and = _binary("bitwise_and", "and", require_integers)
bitwise_or = _binary("bitwise_or", "or", require_integers)
bitwise_xor = _binary("bitwise_xor", "xor", require_integers)

exp = _unary("exp", "exp")
ln = _unary("ln", "log")
sqrt = _unary("sqrt", "sqrt")
rsqrt = _unary("rsqrt", "rsqrt")
reciprocal = _unary("reciprocal", "reciprocal")
abs = _unary("abs", "abs", None)
bitwise_not = _unary("bitwise_not", "not", require_integers)


def relu(dst: Any, src0: Any) -> Instruction:
    return _apply("relu", dst, src0, _with_scalar("max", 0), None)


def leaky_relu(dst: Any, src0: Any, scalar_value: Any) -> Instruction:
    """Negative elements are multiplied by `scalar_value`."""

    def compute(x: Expr) -> Expr:
        return build.call("select", _with_scalar("lt", 0)(x), _with_scalar("mul", scalar_value)(x), x)

    return _apply("leaky_relu", dst, src0, compute, require_floats)


def sin(dst: Any, src: Any) -> Instruction:
    return _apply("sin", dst, src, partial(build.call, "sin"), require_floats)


def cos(dst: Any, src: Any) -> Instruction:
    return _apply("cos", dst, src, partial(build.call, "cos"), require_floats)


def sigmoid(dst: Any, src: Any) -> Instruction:
    return _apply("sigmoid", dst, src, partial(build.call, "sigmoid"), require_floats)


def silu(dst: Any, src: Any) -> Instruction:
    """`dst = src * sigmoid(src)`."""
    if region(dst, "dst") == region(src, "src"):
        portability("on a card the source and the destination of T.tile.silu must not overlap")
    return _apply("silu", dst, src, lambda x: build.call("mul", x, build.call("sigmoid", x)), require_floats)


def bitwise_lshift(dst: Any, src0: Any, scalarValue: Any) -> Instruction:
    return _apply("bitwise_lshift", dst, src0, _with_scalar("shl", scalarValue), require_integers)


def bitwise_rshift(dst: Any, src0: Any, scalarValue: Any) -> Instruction:
    """The shift is arithmetic for signed types."""
    return _apply("bitwise_rshift", dst, src0, _with_scalar("shr", scalarValue), require_integers)


def _add_product(total: Expr, a: Expr, b: Expr) -> Expr:
    return build.call("add", total, build.call("mul", a, b))


def axpy(dst: Any, src0: Any, scalar_value: Any) -> Instruction:
    """`dst += scalar_value * src0`."""
    target = flat_region(dst, "dst")
    factors = Lanes(matching(target, src0, "src0")), convert(scalar_value, target.buffer.dtype)
    return Instruction(element_wise(target, _add_product, Lanes(target), *factors))


def mul_add_dst(dst: Any, src0: Any, src1: Any) -> Instruction:
    """`dst += src0 * src1`."""
    target = flat_region(dst, "dst")
    factors = Lanes(matching(target, src0, "src0")), second_operand(target, src1, "src1")
    return Instruction(element_wise(target, _add_product, Lanes(target), *factors))


def clamp(out: Any, buffer: Any, min_scalar: Any, max_scalar: Any, count: Any) -> Instruction:
    """Bound the first `count` elements from both sides."""
    at_least, at_most = _with_scalar("max", min_scalar), _with_scalar("min", max_scalar)
    return on_first(count, out, buffer, lambda x: at_most(at_least(x)))


def clamp_max(out: Any, buffer: Any, scalar_value: Any, count: Any) -> Instruction:
    """Bound the first `count` elements from above."""
    return on_first(count, out, buffer, _with_scalar("min", scalar_value))


def clamp_min(out: Any, buffer: Any, scalar_value: Any, count: Any) -> Instruction:
    """Bound the first `count` elements from below."""
    return on_first(count, out, buffer, _with_scalar("max", scalar_value))


def round(out: Any, buffer: Any, count: Any) -> Instruction:
    """Round the first `count` elements to integral values, ties to even."""
    require_floats(region(out, "out"), "T.tile.round")
    return on_first(count, out, buffer, partial(build.call, "round"))


def abs_experiment(dst: Any, src: Any, count: Any) -> Instruction:
    """`abs` of the first `count` elements."""
    return on_first(count, dst, src, partial(build.call, "abs"))


def mins_experiment(dst: Any, src: Any, scalarValue: Any, count: Any) -> Instruction:
    """`min` with a scalar, of the first `count` elements."""
    return clamp_max(dst, src, scalarValue, count)


def sub_experiment(dst: Any, src0: Any, src1: Any, count: Any) -> Instruction:
    """`sub` of the first `count` elements."""
    target, left, right = views = flat_region(dst, "dst"), flat_region(src0, "src0"), flat_region(src1, "src1")
    require_one_dtype(*views)
    lanes = limited_count(count, *views)
    return Instruction(element_wise(target, partial(build.call, "sub"), Lanes(left), Lanes(right), count=lanes))
