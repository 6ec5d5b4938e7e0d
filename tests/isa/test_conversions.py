"""Every form of vconv against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch
from isa_spec.numerics import convert

FORMATS = {  # significant bits, least normal exponent, largest finite value
    DType.F32: (24, -126, (2**24 - 1) * 2**104),
    DType.BF16: (8, -126, (2**8 - 1) * 2**120),
    DType.F16: (11, -14, 65504),
    DType.E5M2: (3, -14, 57344),
    DType.E4M3: (4, -6, 448),
}


def to_integer(x, rounding):
    below, sign = math.floor(x), 1 if x > 0 else -1
    return {
        "rint": round(x),
        "round": sign * math.floor(abs(x) + Fraction(1, 2)),
        "floor": below,
        "ceil": math.ceil(x),
        "trunc": math.trunc(x),
        "odd": below if x == below or below % 2 else below + 1,
    }[rounding]


def to_float(x, dtype, rounding):
    digits, least_exponent, largest = FORMATS[dtype]
    exponent = abs(x).numerator.bit_length() - x.denominator.bit_length()  # denominators are powers of two
    step = Fraction(2) ** (max(exponent, least_exponent) - digits + 1)
    size = abs(to_integer(x / step, rounding) * step)
    if size <= largest:
        return float(size)
    return math.inf if rounding in ("rint", "round", "ceil" if x > 0 else "floor") else float(largest)


def expected(value, src, dst, rounding):
    if dst.is_int:
        low, high = dst.int_range
        whole = 0 if math.isnan(value) else value if math.isinf(value) else to_integer(Fraction(value), rounding)
        return min(max(whole, low), high)
    if math.isfinite(value):
        size = to_integer(Fraction(value), rounding) if src is dst else to_float(Fraction(value), dst, rounding)
        value = math.copysign(size, value)
    return math.nan if dst is DType.E4M3 and math.isinf(value) else value  # e4m3 has no infinity


def inputs(dtype):
    """Random bits, and the same cut short so that they land on, just above and just below ties."""
    rng = np.random.default_rng(dtype.bits)
    bits = rng.integers(0, 256, 150 * dtype.size, np.uint8).view(dtype.raw.numpy)
    one = dtype.raw.numpy.type(1)
    cut = rng.integers(0, dtype.bits, bits.size).astype(bits.dtype)
    ties = (bits >> cut | one) << cut
    edges = [0, 1, 2, 3, 127, 128, 255, 256, 2049, 2051, 32767, 32768, 65504, 65519, 65520, 2**24 + 1, 2**31, 2**62]
    edges += [2**60 + 2**36, 2**60 + 2**36 + 1]
    if dtype.is_float:
        edges += [0.5, 1.5, 2.5, 0.49999997, 127.5, 255.5, 464, 465, 1 + 2**-8, 1 + 2**-11, 2**-25, 1e-45, 3.4e38]
        edges += [2.0**63, math.inf, math.nan]
    with np.errstate(all="ignore"):
        chosen = [(np.array(edges) * sign).astype(dtype.numpy) for sign in (1, -1)]
    return np.concatenate([*(each.view(dtype.numpy) for each in (bits, ties, ties + one, ties - one)), *chosen])


@pytest.mark.parametrize("form", OPCODES["vconv"].forms[Arch.A5], ids=".".join)
def test_conversion_is_exact(form):
    src, dst, rounding = form
    values = inputs(src)
    with np.errstate(all="ignore"):
        numbers, results = (
            array.astype(np.float64 if dtype.is_float else array.dtype).tolist()
            for array, dtype in ((values, src), (convert(values, *form), dst))
        )
    for number, result in zip(numbers, results, strict=True):
        assert repr(result) == repr(expected(number, src, dst, rounding)), number
