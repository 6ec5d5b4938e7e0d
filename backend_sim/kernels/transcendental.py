"""Vector exp and log of float32, equal to the float64 functions rounded.

A float64 polynomial gets within `_TOLERANCE`, which settles the rounding of all but about one value in 2**14.
Only a vector that holds such a value calls the C library.
"""

import math
from collections.abc import Sequence

from backend_sim.kernels.code import DOUBLE, FLOAT, INT32, WORD, Value, Variable

_TOLERANCE = 2.0**-39
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # adding it leaves the nearest integer in a float64's low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_RANGE = 110.0  # beyond it, a float32 result is 0 or infinite


def exp(x: Value) -> Value:
    """exp(x) = 2**n * exp(r), where |r| <= ln(2) / 2. The series' relative error is under 2**-41."""
    wide = (x < -_EXP_RANGE).choose(-_EXP_RANGE, (x > _EXP_RANGE).choose(_EXP_RANGE, x)).to(DOUBLE)
    shifted = wide.intrinsic("fmuladd", 1 / math.log(2), _ROUNDER)
    rest = (shifted - _ROUNDER).intrinsic("fmuladd", -math.log(2), wide)
    power = (shifted.view(WORD) + _EXPONENT_BIAS << _FRACTION_BITS).view(DOUBLE)
    return _settle(power * _polynomial(rest, [1 / math.factorial(n) for n in range(11)]), "exp", x)


def log(x: Value) -> Value:
    """log(2**n * m) = n ln(2) + 2 atanh((m - 1) / (m + 1)), where m is within sqrt(2) of 1. Error under 2**-44."""
    ordinary = (x > 0) & (x < math.inf)
    bits = ordinary.choose(x, 1).to(DOUBLE).view(WORD)
    exponent = bits - _SQRT_HALF_BITS >> _FRACTION_BITS
    mantissa = (bits - (exponent << _FRACTION_BITS)).view(DOUBLE)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(8)])
    result = _settle(exponent.to(INT32).to(DOUBLE).intrinsic("fmuladd", math.log(2), series), "log", x)
    return ordinary.choose(result, x.eq(0).choose(-math.inf, (x < 0).choose(math.nan, x)))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.intrinsic("fmuladd", coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _settle(estimate: Value, function: str, x: Value) -> Value:
    code, lanes = x.code, x.lanes or 1
    inner, outer = ((estimate * (1 + margin)).to(FLOAT) for margin in (-_TOLERANCE, _TOLERANCE))
    result = Variable(inner)
    with code.when((abs(inner) < abs(outer)).any(), likely=False):
        spill = code.local(4 * lanes)
        code.store(spill, x)
        with code.loop(spill + 4 * lanes, start=spill, step=4) as lane:
            code.store(lane, code.load(lane, FLOAT).to(DOUBLE).intrinsic(function).to(FLOAT))
        result.set(code.load(spill, FLOAT, lanes))
    return result.get()
