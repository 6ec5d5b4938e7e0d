"""Elements in memory and in registers. A float of any width is computed with as a float32."""

import math
from collections.abc import Callable, Sequence

from backend_sim.kernels.code import DOUBLE, FLOAT, HALF, INT32, Code, Value, integer
from isa_spec.dtypes import DType
from isa_spec.numerics import Rounding, to_float32

FLOAT8 = (DType.E4M3, DType.E5M2)
COMBINE: dict[str, Callable[[Value, Value], Value]] = {"add": Value.__add__, "max": Value.maximum, "min": Value.minimum}
_TO_INTEGRAL = {
    Rounding.RINT: "rint",
    Rounding.ROUND: "round",
    Rounding.FLOOR: "floor",
    Rounding.CEIL: "ceil",
    Rounding.TRUNC: "trunc",
}


def load_bits(code: Code, address: Value, dtype: DType, lanes: int | None) -> Value:
    return code.load(address, integer(dtype.bits), lanes, signed=False)


def decode(bits: Value, dtype: DType) -> Value:
    """The numbers that these stored bits stand for."""
    bits = bits.view(bits.element, signed=False)
    match dtype:
        case DType.F32:
            return bits.view(FLOAT)
        case DType.F16:
            return bits.view(HALF).to(FLOAT)
        case DType.BF16:
            return (bits.to(INT32) << 16).view(FLOAT)
        case DType.E5M2:
            return decode(bits.to(integer(16)) << 8, DType.F16)
        case DType.E4M3:  # as a float16 whose exponent bias is 8 too high
            wide = bits.to(integer(16))
            scaled = decode((wide & 0x80) << 8 | (wide & 0x7F) << 7, DType.F16)
            return (wide & 0x7F).eq(0x7F).choose(math.nan, scaled * 256)
    return bits.view(bits.element, signed=not dtype.is_unsigned)


def encode(number: Value, dtype: DType) -> Value:
    """The bits that store these numbers. Floats round to nearest even; integers keep their low bits."""
    stored = integer(dtype.bits)
    match dtype:
        case DType.F32:
            return number.view(stored, signed=False)
        case DType.F16:
            return number.to(HALF).view(stored, signed=False)
        case DType.BF16:
            bits = number.view(INT32, signed=False)
            rounded = number.ne(number).choose(bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1))
            return (rounded >> 16).to(stored, signed=False)
    return number.to(stored, signed=False)


def rounded_to(number: Value, dtype: DType) -> Value:
    return decode(encode(number, dtype), dtype)


def can_convert(src: DType, dst: DType, rounding: Rounding) -> bool:
    return dst not in FLOAT8 and (rounding is Rounding.RINT or src is not DType.I64 or dst.is_int)


def convert(number: Value, src: DType, dst: DType, rounding: Rounding) -> Value:
    """The bits of `isa_spec.numerics.convert`."""
    if dst.is_int:
        return encode(_saturate(number.intrinsic(_TO_INTEGRAL[rounding]) if src.is_float else number, src, dst), dst)
    if src is dst:
        return encode(number.intrinsic(_TO_INTEGRAL[rounding]), dst)
    nearest = encode(number.to(FLOAT), dst)
    if rounding is Rounding.RINT:
        return nearest
    return _reround(nearest, number.to(DOUBLE if src is DType.I32 else FLOAT), dst, rounding)


def _saturate(number: Value, src: DType, dst: DType) -> Value:
    low, high = dst.int_range
    if src.is_int:
        return number.maximum(max(low, src.int_range[0])).minimum(min(high, src.int_range[1]))
    inside = (number > low).choose(number.to(integer(max(dst.bits, 32))), low)
    return number.ne(number).choose(0, (number >= to_float32(high)).choose(high, inside))


def _reround(nearest: Value, exact: Value, dtype: DType, rounding: Rounding) -> Value:
    """Step from the nearest float to the neighbour that `rounding` wants: adjacent floats have adjacent bits."""

    def magnitude(bits: Value) -> Value:
        return abs(decode(bits, dtype).to(exact.element))

    size = abs(exact)
    overshot = magnitude(nearest) > size
    inexact = overshot | (magnitude(nearest) < size)
    inner = nearest - overshot
    outer = inner + inexact
    match rounding:
        case Rounding.FLOOR:
            return (exact < 0).choose(outer, inner)
        case Rounding.CEIL:
            return (exact < 0).choose(inner, outer)
        case Rounding.ODD:
            return inner | inexact
        case Rounding.ROUND:
            return (size - magnitude(inner)).eq(magnitude(outer) - size).choose(outer, nearest)
    return inner


def concatenate(vectors: Sequence[Value]) -> Value:
    """Join a power of two of equal vectors."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return first.shuffle(range(2 * (first.lanes or 1)), second)


def split(whole: Value, lanes: int) -> list[Value]:
    return [whole.shuffle(range(first, first + lanes)) for first in range(0, whole.lanes or 1, lanes)]


def transpose(vectors: Sequence[Value], rows: int) -> list[Value]:
    """Transpose a row-major matrix of `rows` rows that is cut into equal vectors; all sizes are powers of two.

    Interleaving the two halves of an array rotates the bits of each element's index by one.
    """
    lanes, half = vectors[0].lanes or 1, len(vectors) // 2
    interleaved = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    orders = interleaved[:lanes], interleaved[lanes:]
    for _ in range(rows.bit_length() - 1):
        vectors = [a.shuffle(order, b) for a, b in zip(vectors[:half], vectors[half:], strict=True) for order in orders]
    return list(vectors)
