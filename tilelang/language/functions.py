"""Scalar functions. On Python numbers the integer ones give Python numbers, so they also work outside kernels."""

import builtins
import math
import numbers
from collections.abc import Callable
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from isa_spec.dtypes import DType
from isa_spec.numerics import largest_finite
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import (
    Scalar,
    StaticInt,
    as_dtype,
    as_expr,
    binary,
    common_type,
    convert,
    is_run_time,
    logical,
    select,
    truth,
)


def _static(value: Any) -> Any:
    return StaticInt(value) if isinstance(value, numbers.Integral) else value


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, numbers.Real) for value in values)


def ceildiv(lhs: Any, rhs: Any) -> Any:
    """`lhs / rhs`, rounded up."""
    if _are_numbers(lhs, rhs):
        return StaticInt(-(-lhs // rhs))
    if not is_run_time(rhs) and rhs < 0:
        return -(-lhs // rhs)
    return (lhs + (rhs - 1)) // rhs


def floordiv(a: Any, b: Any) -> Any:
    return _static(a // b)


def floormod(a: Any, b: Any) -> Any:
    return _static(a % b)


def truncdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded towards zero."""
    result = binary("truncdiv", a, b)
    return _static(result.value) if _are_numbers(a, b) else result


def truncmod(a: Any, b: Any) -> Any:
    """The remainder of `truncdiv`, which has the sign of `a`."""
    result = binary("truncmod", a, b)
    return _static(result.value) if _are_numbers(a, b) else result


def min(a: Any, b: Any) -> Any:
    return _static(builtins.min(a, b)) if _are_numbers(a, b) else binary("min", a, b)


def max(a: Any, b: Any) -> Any:
    return _static(builtins.max(a, b)) if _are_numbers(a, b) else binary("max", a, b)


def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    return min(max(dst, min_val), max_val)


def abs(x: Any) -> Any:
    return _static(builtins.abs(x))


def shift_left(x: Any, y: Any) -> Any:
    return _static(x << y)


def shift_right(x: Any, y: Any) -> Any:
    return _static(x >> y)


def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t` if `cond` holds, else `f`. Only the chosen side is evaluated."""
    if _are_numbers(t, f) and not is_run_time(cond):
        return _static(t if cond else f)
    return select(cond, t, f)


def And(a: Any, b: Any) -> Scalar:
    return Scalar(logical("and", truth(a), truth(b)))


def Or(a: Any, b: Any) -> Scalar:
    return Scalar(logical("or", truth(a), truth(b)))


def Not(a: Any) -> Scalar:
    return Scalar(build.call("not", truth(a)))


def cast(value: Any, dtype: Any) -> Scalar:
    """Convert as C does: a float is cut towards zero, and an integer wraps."""
    return Scalar(convert(value, as_dtype(dtype)))


def Cast(dtype: Any, value: Any) -> Scalar:
    return cast(value, dtype)


def reinterpret(dtype: Any, value: Any) -> Scalar:
    """The bits of `value`, as another type of the same width."""
    source, target = as_expr(value), as_dtype(dtype)
    if source.type.bits != target.bits:
        raise CompileTypeError(f"{source.type.long_name} and {target.long_name} differ in width")
    if source.type.is_float or target.is_float:
        return Scalar(source if source.type is target else build.call("reinterpret", source, dtype=target))
    return Scalar(build.cast(source, target))


def infinity(dtype: Any) -> Scalar:
    target = as_dtype(dtype)
    if not target.is_float or target is DType.E4M3:
        raise CompileError(f"{target.long_name} has no infinity", hint="use T.max_value")
    return Scalar(build.const(math.inf, target))


def min_value(dtype: Any) -> Scalar:
    """The lowest finite value of a type."""
    target = as_dtype(dtype)
    return Scalar(build.const(-largest_finite(target) if target.is_float else target.int_range[0], target))


def max_value(dtype: Any) -> Scalar:
    """The highest finite value of a type."""
    target = as_dtype(dtype)
    return Scalar(build.const(largest_finite(target) if target.is_float else target.int_range[1], target))


def _float_type(*values: Any) -> DType:
    return common_type(*values, 0.0)


def _on_floats(function: str) -> Callable[[Any], Scalar]:
    def apply(x: Any) -> Scalar:
        return Scalar(build.call(function, convert(x, _float_type(x))))

    apply.__name__ = apply.__qualname__ = function
    return apply


def _to_integral(function: str) -> Callable[[Any], Scalar]:
    def apply(x: Any) -> Scalar:
        value = as_expr(x)
        return Scalar(build.call(function, value) if value.type.is_float else value)

    apply.__name__ = apply.__qualname__ = function
    return apply


exp, exp2, log, log2, log1p = map(_on_floats, ("exp", "exp2", "log", "log2", "log1p"))
sqrt, rsqrt, sin, cos, tanh = map(_on_floats, ("sqrt", "rsqrt", "sin", "cos", "tanh"))
sigmoid, erf, isnan, isinf = map(_on_floats, ("sigmoid", "erf", "isnan", "isinf"))
floor, ceil, round, trunc = map(_to_integral, ("floor", "ceil", "round", "trunc"))


def pow(x: Any, y: Any) -> Scalar:
    dtype = _float_type(x, y)
    return Scalar(build.call("pow", convert(x, dtype), convert(y, dtype)))


def popcount(x: Any) -> Scalar:
    value = as_expr(x)
    if not value.type.is_int:
        raise CompileTypeError(f"T.popcount needs an integer, not {value.type.long_name}")
    return Scalar(build.call("popcount", value))
