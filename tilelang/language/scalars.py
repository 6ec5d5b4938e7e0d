"""Run-time scalars: Python's operators over IR expressions, and the rules by which types meet."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import as_index
from compiler.ir.functions import PREDICATES
from compiler.ir.nodes import Call, Const, Expr, Load, Var
from compiler.ir.traverse import find
from isa_spec.dtypes import DType, dtype_named
from tilelang.language.builder import building
from tilelang.language.errors import CompileTypeError
from tilelang.language.sizes import exact

_BITWISE = frozenset({"and", "or", "xor", "shl", "shr"})
_DIVISIONS = frozenset({"floordiv", "floormod", "truncdiv", "truncmod"})


def as_dtype(dtype: Any) -> DType:
    """The type that a string, or a dtype of the language, NumPy or torch, names."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    try:
        return dtype_named(name)
    except ValueError as error:
        raise CompileError(str(error)) from None


class ScalarType(str):
    """`T.float32` and its kind: a dtype's name, the type of a scalar parameter, and a conversion."""

    def __call__(self, value: Any = None) -> Any:
        if value is None:
            return self
        dtype = as_dtype(self)
        return Scalar(convert(float(value) if isinstance(value, str) else value, dtype))

    @property
    def bits(self) -> int:
        return as_dtype(self).bits


def _keeping_value(name: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        result = getattr(int, name)(*operands)
        return StaticInt(result) if type(result) is int else result

    return method


class StaticInt(int):
    """An int with a `value`, which scripts read from the results of `T.ceildiv` and from shapes."""

    @property
    def value(self) -> int:
        return int(self)

    __add__, __radd__ = _keeping_value("__add__"), _keeping_value("__radd__")
    __sub__, __rsub__ = _keeping_value("__sub__"), _keeping_value("__rsub__")
    __mul__, __rmul__ = _keeping_value("__mul__"), _keeping_value("__rmul__")
    __floordiv__, __rfloordiv__ = _keeping_value("__floordiv__"), _keeping_value("__rfloordiv__")
    __mod__, __rmod__ = _keeping_value("__mod__"), _keeping_value("__rmod__")


def _operator(function: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if function in ("eq", "ne") and not is_scalar(other):
            return NotImplemented
        return binary(function, other, self) if swapped else binary(function, self, other)

    return method


class Scalar:
    """A value that has a dtype, and that may be known only at run time."""

    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> ScalarType:
        return ScalarType(self.expr.type.long_name)

    @property
    def value(self) -> int | float:
        if not isinstance(self.expr, Const):
            raise CompileTypeError(f"{self} is not known when the kernel is compiled")
        return self.expr.value

    def astype(self, dtype: Any) -> Scalar:
        return Scalar(convert(self, as_dtype(dtype)))

    def __repr__(self) -> str:
        if isinstance(self.expr, Const | Var):
            return str(self.expr.value) if isinstance(self.expr, Const) else self.expr.name
        return f"a run-time {self.dtype}"

    def __hash__(self) -> int:
        return hash(self.expr)

    def __bool__(self) -> bool:
        test = self.expr
        if isinstance(test, Const):
            return bool(test.value)
        if not building() and isinstance(test, Call) and test.function in ("eq", "ne"):
            return (test.args[0] == test.args[1]) == (test.function == "eq")  # symbols serve as keys of caches
        raise CompileTypeError(
            "Python cannot branch on a run-time value",
            hint="use T.if_then_else, or make the function that branches a T.macro",
        )

    def __index__(self) -> int:
        return operator.index(self.value)  # type: ignore[arg-type]

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __pow__(self, exponent: Any) -> Scalar:
        if isinstance(exponent, int) and 1 <= exponent <= 8:
            return reduce(operator.mul, [self] * exponent)
        if not common_type(self, exponent).is_float:
            raise CompileTypeError("** on run-time integers needs a constant exponent from 1 to 8")
        return binary("pow", self, exponent)

    def __rpow__(self, base: Any) -> Scalar:
        return Scalar(convert(base, common_type(base, self))) ** self

    def __pos__(self) -> Scalar:
        return Scalar(self.expr)

    def __neg__(self) -> Scalar:
        return Scalar(build.call("neg", convert(self, common_type(self, 0))))

    def __abs__(self) -> Scalar:
        return Scalar(build.call("abs", convert(self, common_type(self, 0))))

    def __invert__(self) -> Scalar:
        if self.expr.type.is_float:
            raise CompileTypeError(f"~ needs an integer, not {self.dtype}")
        return Scalar(build.call("not", self.expr))


class Variable(Scalar):
    """The result of `T.alloc_var`. Assigning to its name stores to it."""

    expr: Var
    is_named = False
    """Once it has a name, binding another name to it takes its value."""


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar | numbers.Real | np.bool_)


def is_run_time(value: Any) -> bool:
    return isinstance(value, Scalar) and not isinstance(value.expr, Const)


def _literal(value: Any) -> bool | int | float:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise CompileTypeError(f"expected a number or a run-time scalar, not {describe(value)}")


def describe(value: Any) -> str:
    """A value as an error message names it."""
    text = repr(value)
    return text if len(text) <= 60 and not text.startswith("<") else f"a {type(value).__name__}"


def _wider(a: DType, b: DType) -> DType:
    if a.is_float and b.is_float and a.bits == b.bits and a is not b:
        return DType.F32
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype.is_int, dtype.bits, dtype.is_unsigned))


def _adopt(dtype: DType, literal: bool | int | float) -> DType:
    """The type in which `literal` meets `dtype`. An integer that the type cannot hold widens it."""
    if dtype.is_float or isinstance(literal, bool):
        return dtype
    if isinstance(literal, float):
        return DType.F32
    for candidate in (dtype, DType.I32, DType.I64, DType.U64):
        low, high = candidate.int_range
        if candidate.is_int and low <= literal <= high:
            return _wider(dtype, candidate)
    raise CompileError(f"{literal} does not fit in 64 bits")


def common_type(*values: Any) -> DType:
    """The type in which scalars meet."""
    typed = reduce(_wider, (value.expr.type for value in values if isinstance(value, Scalar)), DType.BOOL)
    literals = [_literal(value) for value in values if not isinstance(value, Scalar)]
    return reduce(_adopt, literals, typed)


def convert(value: Any, dtype: DType) -> Expr:
    """A scalar converted as C would."""
    return build.cast(value.expr, dtype) if isinstance(value, Scalar) else build.const(_literal(value), dtype)


def as_expr(value: Any) -> Expr:
    """A scalar in its own type."""
    return convert(value, common_type(value))


def truth(value: Any) -> Expr:
    """A scalar as a condition."""
    test = as_expr(value)
    return test if test.type is DType.BOOL else build.call("ne", test, build.const(0, test.type))


def binary(function: str, left: Any, right: Any) -> Scalar:
    dtype = common_type(left, right)
    if function == "div" and not dtype.is_float:
        raise CompileTypeError("/ is ambiguous on integers", hint="use //, or convert one side with T.float32")
    if function in _BITWISE and dtype.is_float:
        raise CompileTypeError(f"bitwise operators need integers, not {dtype.long_name}")
    if dtype is DType.BOOL and function not in ("and", "or", "xor"):
        dtype = DType.I32
    a, b = convert(left, dtype), convert(right, dtype)
    if function in _DIVISIONS and build.constant(b) == 0:
        raise CompileError("integer division by zero")
    return Scalar(build.call(function, a, b, dtype=DType.BOOL if function in PREDICATES else dtype))


def select(condition: Any, chosen: Any, other: Any) -> Scalar:
    dtype = common_type(chosen, other)
    return Scalar(build.call("select", truth(condition), convert(chosen, dtype), convert(other, dtype), dtype=dtype))


def logical(function: str, left: Expr, right: Expr) -> Expr:
    """`and` or `or` of two conditions. The right one reads memory only if the left one leaves the answer open."""
    decisive = build.FALSE if function == "and" else build.TRUE
    for known, other in ((left, right), (right, left)):
        if isinstance(known, Const):
            return decisive if known == decisive else other
    if not find(right, Load):
        return build.call(function, left, right)
    return build.call("select", left, *((right, decisive) if function == "and" else (decisive, right)))


def _integer(value: Any, what: str) -> Expr:
    if not is_scalar(value) or common_type(value).is_float:
        raise CompileTypeError(f"{what} must be an integer, not {describe(value)}")
    return convert(value, common_type(value, 0))


def index(value: Any, what: str = "an index") -> Expr:
    """An integer scalar whose sums and products do not wrap."""
    return as_index(_integer(value, what))


def size(value: Any, what: str) -> Expr:
    """An integer scalar in which nothing wraps, so that equal sizes tend to be equal expressions."""
    return exact(_integer(value, what))


def static_int(value: Any, what: str) -> int:
    """An integer that is known when the kernel is compiled."""
    known = build.constant(size(value, what))
    if known is None:
        raise CompileError(f"{what} must be known when the kernel is compiled")
    return known


def static_bool(value: Any, what: str) -> bool:
    if is_run_time(value):
        raise CompileError(f"{what} must be known when the kernel is compiled")
    return bool(value)


def from_index(value: Expr) -> StaticInt | Scalar:
    """An integer expression as a kernel's own code sees it."""
    known = build.constant(value)
    return Scalar(value) if known is None else StaticInt(known)
