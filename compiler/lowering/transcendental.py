"""Recipes for the functions of float32 lanes that the vector unit lacks: range reduction, then a polynomial.

The unit has no fused multiply-add. So where a product has to be exact, its factors are cut to half a significand.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from compiler.ir.build import call
from compiler.ir.nodes import Const, Expr
from compiler.ir.traverse import is_lanewise
from compiler.lowering.recipes import convert, number, recipe, reinterpret
from isa_spec.dtypes import DType
from isa_spec.numerics import Rounding

F32, I32 = DType.F32, DType.I32
_FRACTION_BITS, _BIAS, _SIGN_BIT = 23, 127, 31
_HALF_SIGNIFICAND = 12
_BEYOND_ANY_EXPONENT = 160
_LN2 = math.log(2)


def _binary(function: str) -> Callable[[Expr, Expr | float], Expr]:
    def apply(a: Expr, b: Expr | float) -> Expr:
        return call(function, a, b if isinstance(b, Expr) else number(b) if a.type.is_float else Const(b))

    return apply


_add, _sub, _mul, _div, _min, _max = map(_binary, ("add", "sub", "mul", "div", "min", "max"))
_shl, _shr, _and, _eq, _lt = map(_binary, ("shl", "shr", "and", "eq", "lt"))


def _within(x: Expr, bound: float) -> Expr:
    return _min(_max(x, -bound), bound)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """By Horner's rule. The constant term comes first."""
    *lower, highest = coefficients
    total = _mul(x, highest)
    for coefficient in reversed(lower[1:]):
        total = _mul(_add(total, coefficient), x)
    return _add(total, lower[0])


@cache
def _fitted(function: Callable[[float], float], end: float, degree: int) -> list[float]:
    """The polynomial through the Chebyshev points from 0 to `end`, which is close to the best one."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=[0, end])
    return [float(coefficient) for coefficient in series.convert(kind=Polynomial).coef]


def _sign_of(x: Expr) -> Expr:
    """-1 where the sign bit is set, and else 0."""
    return _shr(reinterpret(x, I32), _SIGN_BIT)


def _negated_where_odd(x: Expr, integer: Expr) -> Expr:
    return reinterpret(_add(reinterpret(x, I32), _shl(integer, _SIGN_BIT)), F32)


def _scaled(x: Expr, exponent: Expr) -> Expr:
    """`x * 2**exponent`, in two steps so that each factor is a normal number."""
    half = _shr(exponent, 1)
    for part in (half, _sub(exponent, half)):
        x = _mul(x, reinterpret(_shl(_add(part, _BIAS), _FRACTION_BITS), F32))
    return x


def _pieces(value: float, bits: int, count: int) -> list[float]:
    """Numbers that add up to `value`. Each but the last takes the next `bits` binary places."""
    unit, pieces = 2.0 ** math.frexp(value)[1], []
    for _ in range(count - 1):
        unit /= 1 << bits
        pieces.append(math.floor(value / unit) * unit)
        value -= pieces[-1]
    return [*pieces, value]


_PI_BITS = 11
_PI = _pieces(math.pi, _PI_BITS, 4)


def _reduced(x: Expr, halfway: bool) -> tuple[Expr, Expr]:
    """The distance from the nearest n * pi, or `halfway` from (n + 1/2) * pi, and an integer as odd as n.

    n is found in two parts. Their products with the pieces of pi are exact while x is at most 2**24.
    """
    coarse = _mul(call("round", _mul(x, 1 / (math.pi * 2**_PI_BITS))), 2**_PI_BITS)
    rest = _sub(_sub(x, _mul(coarse, _PI[0])), _mul(coarse, _PI[1]))
    pending = _mul(coarse, _PI[2])
    turns = convert(_mul(_sub(rest, pending), 1 / math.pi), I32, Rounding.FLOOR if halfway else Rounding.RINT)
    fine = _add(convert(turns, F32), 0.5) if halfway else convert(turns, F32)
    rest = _sub(_sub(rest, _mul(fine, _PI[0])), pending)
    rest = _sub(_sub(rest, _mul(fine, _PI[1])), _mul(fine, _PI[2]))
    return _sub(rest, _mul(_add(coarse, fine), _PI[3])), turns


def _sine_past_first_term(square: float) -> float:
    return (math.sin(math.sqrt(square)) / math.sqrt(square) - 1) / square


def _sine_of_small(x: Expr) -> Expr:
    """Up to a little over pi / 2, where it is exactly 1."""
    square = _mul(x, x)
    correction = _polynomial(square, _fitted(_sine_past_first_term, 2.5, degree=3))
    return _within(_add(x, _mul(_mul(x, square), correction)), 1)


@recipe("sin")
def _sin(x: Expr) -> Expr:
    angle, turns = _reduced(call("abs", x), halfway=False)
    return _negated_where_odd(_sine_of_small(angle), _add(turns, _sign_of(x)))


@recipe("cos")
def _cos(x: Expr) -> Expr:
    angle, turns = _reduced(call("abs", x), halfway=True)
    return _negated_where_odd(_sine_of_small(angle), _add(turns, 1))


def _odd_function(x: Expr, near_zero: Callable[[float], float], limit: float, far: Expr) -> Expr:
    """Below `limit` it is `x * near_zero(x * x)`. `far` is its value at the magnitude of x."""
    near = _mul(x, _polynomial(_mul(x, x), _fitted(near_zero, limit**2, degree=6)))
    return call("select", _lt(call("abs", x), limit), near, _negated_where_odd(far, _sign_of(x)))


def _tanh_over_root(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


@recipe("tanh")
def _tanh(x: Expr) -> Expr:
    far = _add(call("div", number(-2), _add(call("exp", _mul(call("abs", x), 2)), 1)), 1)
    return _odd_function(x, _tanh_over_root, 0.625, far)


def _erf_over_root(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc_past_one(excess: float) -> float:
    return math.log(math.erfc(1 + excess))


@recipe("erf")
def _erf(x: Expr) -> Expr:
    last = 3  # from 4 on, erf rounds to 1
    excess = _min(_sub(call("abs", x), 1), last)
    complement = call("exp", _polynomial(excess, _fitted(_log_erfc_past_one, last, degree=8)))
    return _odd_function(x, _erf_over_root, 1, _add(_mul(complement, -1), 1))


def _nearest_exponent(x: Expr) -> Expr:
    return convert(_within(x, _BEYOND_ANY_EXPONENT), I32)


def _power_of_two(whole: Expr, fraction: Expr) -> Expr:
    return _scaled(call("exp", _mul(fraction, _LN2)), whole)


@recipe("exp2")
def _exp2(x: Expr) -> Expr:
    whole = _nearest_exponent(x)
    return _power_of_two(whole, _sub(x, convert(whole, F32)))


def _normalised(x: Expr) -> tuple[Expr, Expr]:
    """An integral e and an m between the square roots of 1/2 and 2, such that x is `m * 2**e`."""
    exponent = _nearest_exponent(_mul(call("log", x), 1 / _LN2))
    return convert(exponent, F32), _scaled(x, _mul(exponent, -1))


@recipe("log2")
def _log2(x: Expr) -> Expr:
    exponent, mantissa = _normalised(x)
    return _add(_mul(call("log", mantissa), 1 / _LN2), exponent)


@recipe("log1p")
def _log1p(x: Expr) -> Expr:
    """The ratio makes up for the rounding of 1 + x."""
    rounded, finite = _add(x, 1), _min(x, 2.0**30)
    ratio = _div(finite, _sub(_add(finite, 1), 1))
    return call("select", _eq(rounded, 1), x, _mul(call("log", rounded), ratio))


def _high_half(x: Expr) -> Expr:
    return reinterpret(_shl(_shr(reinterpret(x, I32), _HALF_SIGNIFICAND), _HALF_SIGNIFICAND), F32)


def _long_log2(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a finite, positive x as half a significand and a remainder.

    It is `2 * atanh(s) / ln 2` for `s = (m - 1) / (m + 1)`, where only the leading term needs the extra bits.
    """
    exponent, mantissa = _normalised(x)
    above, below = _sub(mantissa, 1), _add(mantissa, 1)
    ratio, above_high = _div(above, below), _high_half(above)
    high, square = _high_half(ratio), _mul(ratio, ratio)
    residue = _sub(_sub(_sub(above, _mul(high, 2)), _mul(high, above_high)), _mul(high, _sub(above, above_high)))
    series = _mul(_mul(ratio, square), _polynomial(square, [1 / power for power in range(3, 13, 2)]))
    factor_high, factor_low = _pieces(2 / _LN2, _HALF_SIGNIFICAND, 2)
    major = _mul(high, factor_high)
    minor = _add(_mul(high, factor_low), _mul(_add(_div(residue, below), series), 2 / _LN2))
    leading = _high_half(_add(_add(exponent, major), minor))
    return leading, _add(_add(_sub(exponent, leading), major), minor)


def _positive_power(x: Expr, y: Expr) -> Expr:
    (log_high, log_low), y_high = _long_log2(x), _high_half(y)
    major, minor = _mul(y_high, log_high), _add(_mul(_sub(y, y_high), log_high), _mul(y, log_low))
    whole = _nearest_exponent(_add(major, minor))
    return _power_of_two(whole, _add(_sub(major, convert(whole, F32)), minor))


def _in_every_lane(value: Expr, like: Expr) -> Expr:
    if is_lanewise(value):
        return value
    return reinterpret(_add(_mul(reinterpret(like, I32), 0), reinterpret(value, I32)), F32)


@recipe("pow")
def _pow(x: Expr, y: Expr) -> Expr:
    if isinstance(y, Const) and y.value in (2, 3, 4):
        square = _mul(x, x)
        return square if y.value == 2 else _mul(square, x if y.value == 3 else square)
    x, y = _in_every_lane(x, y), _in_every_lane(y, x)
    y = _within(y, 2**31 - 128)  # an even int32, by which every power of a base other than 1 is 0 or infinite
    base = call("abs", x)
    logarithm = call("log", base)
    is_ordinary = _lt(call("abs", logarithm), math.inf)
    size = call("select", is_ordinary, _positive_power(base, y), call("exp", _mul(logarithm, y)))
    of_integer = _negated_where_odd(size, _and(convert(y, I32), _sign_of(x)))
    of_fraction = call("select", call("and", is_ordinary, _lt(x, 0)), number(math.nan), size)
    result = call("select", _eq(call("round", y), y), of_integer, of_fraction)
    return call("select", call("or", _eq(x, 1), _eq(y, 0)), number(1), result)
