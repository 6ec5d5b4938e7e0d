"""Rounding, conversion and the functions whose last bit must not depend on the host."""

import struct
from collections.abc import Callable
from enum import StrEnum

import numpy as np

from isa_spec.dtypes import DType


class Rounding(StrEnum):
    RINT = "rint"
    ROUND = "round"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ODD = "odd"


def wrap(value: int, dtype: DType = DType.I64) -> int:
    """`value` in two's complement at the width of `dtype`."""
    if dtype is DType.BOOL:
        return int(value != 0)
    low = dtype.int_range[0]
    return (value - low) % (1 << dtype.bits) + low


def to_float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def float_bits(value: float) -> int:
    """How a scalar register holds `value`: the bits of a float32, zero-extended."""
    return int(struct.unpack("<I", struct.pack("<f", to_float32(value)))[0])


def bits_float(bits: int) -> float:
    return float(struct.unpack("<f", struct.pack("<I", bits & 0xFFFFFFFF))[0])


def widen(values: np.ndarray, dtype: DType) -> np.ndarray:
    """Floats of any width compute in float32, and round once when they are stored."""
    return values.astype(np.float32, copy=False) if dtype.is_float else values


def greater(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """NaN if either is, and +0 of the two zeros. Between those, NumPy's choice depends on the host."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def lesser(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """NaN if either is, and -0 of the two zeros."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def through_float64(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """A float32 function that is rounded from float64, since libraries disagree in float32."""
    return lambda values: function(values.astype(np.float64)).astype(np.float32)


def convert(values: np.ndarray, src: DType, dst: DType, rounding: Rounding = Rounding.RINT) -> np.ndarray:
    """The vector unit's conversion: integers saturate, NaN becomes 0, and f32 to f32 rounds to an integer."""
    with np.errstate(all="ignore"):
        if not dst.is_float:
            return _saturate(_to_integral(values.astype(np.float64), rounding) if src.is_float else values, dst)
        if src is dst:
            return _to_integral(values.astype(np.float64), rounding).astype(dst.numpy)
        if src.is_float and (rounding is Rounding.RINT or dst.bits > src.bits):
            return values.astype(np.float32, copy=False).astype(dst.numpy)
        return _narrow(values.astype(np.float64) if src.is_float else _sticky_float64(values), dst, rounding)


def _to_integral(values: np.ndarray, rounding: Rounding) -> np.ndarray:
    if rounding is Rounding.ROUND:
        return np.trunc(values + np.copysign(0.5, values))
    return {Rounding.FLOOR: np.floor, Rounding.CEIL: np.ceil, Rounding.TRUNC: np.trunc}.get(rounding, np.rint)(values)


def _saturate(values: np.ndarray, dtype: DType) -> np.ndarray:
    low, high = dtype.int_range
    if values.dtype.kind != "f":
        own = np.iinfo(values.dtype)
        return np.clip(values, max(low, own.min), min(high, own.max)).astype(dtype.numpy)
    inside = np.where((values > low) & (values < high), values, 0).astype(dtype.numpy)
    inside[values <= low] = low
    inside[values >= high] = high
    return inside


def _sticky_float64(values: np.ndarray) -> np.ndarray:
    """Integers as float64, folding bits that would be lost into one so that later rounding sees them."""
    if values.itemsize < 8:
        return values.astype(np.float64)
    sticky = (values >> 12 << 12) | (((values & 0xFFF) != 0).astype(values.dtype) << 11)
    return np.where(np.abs(values.astype(np.float64)) < 2.0**52, values, sticky).astype(np.float64)


_FORMATS = {  # fraction bits, least normal exponent, largest finite value
    DType.F32: (23, -126, float(np.finfo(np.float32).max)),
    DType.F16: (10, -14, 65504.0),
    DType.BF16: (7, -126, float.fromhex("0x1.fep127")),
    DType.E4M3: (3, -6, 448.0),
    DType.E5M2: (2, -14, 57344.0),
}


def largest_finite(dtype: DType) -> float:
    return _FORMATS[dtype][2]


def _narrow(values: np.ndarray, dtype: DType, rounding: Rounding) -> np.ndarray:
    fraction_bits, least_exponent, largest = _FORMATS[dtype]
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, least_exponent) - fraction_bits)
    scaled = values / step
    if rounding is Rounding.ODD:
        cut = np.trunc(scaled)
        steps = np.where((cut != scaled) & (cut % 2 == 0), cut + np.sign(scaled), cut)
    else:
        steps = _to_integral(scaled, rounding)
    result = steps * step
    # A finite value overflows to infinity only in a direction that the mode rounds towards.
    top = np.inf if rounding in (Rounding.RINT, Rounding.ROUND, Rounding.CEIL) else largest
    bottom = -np.inf if rounding in (Rounding.RINT, Rounding.ROUND, Rounding.FLOOR) else -largest
    result = np.where(np.isfinite(values), np.clip(result, bottom, top), values)
    return result.astype(np.float32).astype(dtype.numpy)
