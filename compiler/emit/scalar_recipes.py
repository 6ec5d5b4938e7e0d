"""Scalar functions that the scalar unit has no instruction for, in terms of those that it has."""

import math

from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import ONE, ZERO, call, cast, const, constant
from compiler.ir.functions import CONVERSIONS
from compiler.ir.nodes import Call, Const, Expr
from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS
from isa_spec.numerics import Rounding

F32, I64, U64 = DType.F32, DType.I64, DType.U64


def expand(value: Call, ranges: Ranges) -> Expr | None:
    """An equal expression that is nearer the machine; None if the call is already there."""
    if value.function in CONVERSIONS:
        return _convert(value.args[0], value.dtype, CONVERSIONS[value.function])
    if value.function in ("cast", "reinterpret", "select"):
        return None
    if value.args[0].type.is_float:
        result = _float(value.function, *(cast(arg, F32) for arg in value.args))
    else:
        result = _unsigned(value) if U64 in (value.dtype, *(arg.type for arg in value.args)) else None
        result = result or _integer(value, ranges)
    return result and cast(result, value.dtype)


def _float(function: str, x: Expr, y: Expr | None = None) -> Expr | None:
    one = const(1, F32)
    if y is not None:
        quotient = call("floor" if function.startswith("floor") else "trunc", call("div", x, y))
        if function in ("floordiv", "truncdiv"):
            return quotient
        return call("sub", x, call("mul", quotient, y)) if function in ("floormod", "truncmod") else None
    match function:
        case "neg":
            return call("mul", x, const(-1, F32))
        case "abs":
            return call(
                "reinterpret", call("and", call("reinterpret", x, dtype=DType.U32), Const(0x7FFFFFFF)), dtype=F32
            )
        case "reciprocal":
            return call("div", one, x)
        case "rsqrt":
            return call("div", one, call("sqrt", x))
        case "sigmoid":
            return call("div", one, call("add", one, call("exp", call("neg", x))))
        case "isnan":
            return call("ne", x, x)
        case "isinf":
            return call("eq", call("abs", x), const(math.inf, F32))
    return None


def _unsigned(value: Call) -> Expr | None:
    function, args = value.function, value.args
    if function in COMPARISONS:
        return call(function, *(call("xor", cast(arg, I64), Const(-1 << 63)) for arg in args))
    if function in ("min", "max"):
        return call("select", call("lt" if function == "min" else "gt", *args), *args, dtype=U64)
    if function == "floordiv":
        return call("truncdiv", *args, dtype=U64)
    if function in ("floormod", "truncmod"):
        return call("sub", args[0], call("mul", call("truncdiv", *args, dtype=U64), args[1]), dtype=U64)
    return args[0] if function == "abs" else None


def _integer(value: Call, ranges: Ranges) -> Expr | None:
    function, (a, *rest) = value.function, value.args
    if function == "neg":
        return call("sub", ZERO, a, dtype=value.dtype)
    if function == "abs":
        return call("max", a, call("neg", a, dtype=I64), dtype=I64)
    if function == "not":
        return call("xor", a, ONE if value.dtype is DType.BOOL else Const(-1), dtype=value.dtype)
    if function in ("floor", "ceil", "round", "trunc"):
        return a
    if function not in ("floordiv", "floormod"):
        return None
    (b,), divides = rest, function == "floordiv"
    if (known := constant(b)) and known > 0 and known & (known - 1) == 0:
        return (
            call("shr", a, Const(known.bit_length() - 1), dtype=I64)
            if divides
            else call("and", a, Const(known - 1), dtype=I64)
        )
    quotient, remainder = (call(name, a, b, dtype=I64) for name in ("truncdiv", "truncmod"))
    if bounds(a, ranges)[0] >= 0 and bounds(b, ranges)[0] >= 0:
        return quotient if divides else remainder
    # The machine cuts towards zero, which is one too high when the remainder and the divisor differ in sign.
    too_high = call("and", call("ne", remainder, ZERO), call("lt", call("xor", remainder, b), ZERO))
    return quotient - cast(too_high, I64) if divides else remainder + call("select", too_high, b, ZERO, dtype=I64)


def _convert(x: Expr, dtype: DType, rounding: Rounding) -> Expr | None:
    if x.type.is_float and (dtype is x.type or not dtype.is_float):
        return cast(_integral(cast(x, F32), rounding), dtype)
    if dtype.is_float:
        exact = dtype.bits > x.type.bits
        return cast(x, dtype) if exact or rounding is Rounding.RINT else None
    (low, high), (least, greatest) = dtype.int_range, x.type.int_range
    x = call("min", x, const(high, x.type)) if greatest > high else x
    return cast(call("max", x, const(low, x.type)) if least < low else x, dtype)


def _integral(x: Expr, rounding: Rounding) -> Expr:
    if rounding is not Rounding.ROUND:
        return call(rounding if rounding in (Rounding.FLOOR, Rounding.CEIL, Rounding.TRUNC) else "round", x)
    whole = call("trunc", x)
    fraction = call("sub", x, whole)  # twice a fraction of at least a half cuts to 1, with its sign
    return call("select", call("isinf", x), x, call("add", whole, call("trunc", call("add", fraction, fraction))))
