"""The micro-ops that compute. Tests hold them to the meanings in `isa_spec.instructions.scalar`."""

from backend_sim.engine.codes import Op
from backend_sim.native.intrinsics import (
    call_real,
    ceil,
    divide,
    f32_bits,
    f32_from_bits,
    floor,
    logical_shift_right,
    popcount,
    sqrt,
    wrap,
)

_SIGN = 1 << 31
_INFINITY = 0x7F800000
_LARGEST = (1 << 63) - 1
_TWO_52, _TWO_63, _HALF_BIAS = 2.0**52, 2.0**63, 2.0**112


def compute(op: int, a: int, b: int) -> int:
    match op:
        case Op.ADD:
            return wrap(a + b)
        case Op.SUBTRACT:
            return wrap(a - b)
        case Op.MULTIPLY:
            return wrap(a * b)
        case Op.AND:
            return a & b
        case Op.OR:
            return a | b
        case Op.XOR:
            return a ^ b
        case Op.MIN:
            return min(a, b)
        case Op.MAX:
            return max(a, b)
        case Op.SHIFT_LEFT:
            return wrap(a << (b & 63))
        case Op.SHIFT_RIGHT:
            return a >> (b & 63)
        case Op.LESS:
            return int(a < b)
        case Op.LESS_EQUAL:
            return int(a <= b)
        case Op.EQUAL:
            return int(a == b)
        case Op.NOT_EQUAL:
            return int(a != b)
        case Op.FLOOR_DIVIDE:
            return wrap(a // b) if b != 0 else 0
        case Op.MODULO:
            return a % b if b != 0 else 0
        case Op.DIVIDE:
            return _quotient(a, b)
        case Op.REMAINDER:
            return wrap(a - _quotient(a, b) * b)
        case Op.SHIFT_ZEROS:
            return logical_shift_right(a, b & 63)
        case Op.POPCOUNT:
            return popcount(a)
    return _compute_float(op, a, b)


def _quotient(a: int, b: int) -> int:
    if b == 0:
        return 0
    return wrap(a // b + int(a % b != 0 and (a < 0) != (b < 0)))


def _compute_float(op: int, a: int, b: int) -> int:
    """A float64 holds more than twice a float32's digits, so rounding twice gives the same as rounding once."""
    x, y = f32_from_bits(a), f32_from_bits(b)
    match op:
        case Op.FADD:
            return f32_bits(x + y)
        case Op.FSUBTRACT:
            return f32_bits(x - y)
        case Op.FMULTIPLY:
            return f32_bits(x * y)
        case Op.FDIVIDE:
            return f32_bits(divide(x, y))
        case Op.FMIN:
            return f32_bits(x) | (b & _SIGN) if x == y else f32_bits(x if x < y or x != x else y)
        case Op.FMAX:
            return f32_bits(x) & b if x == y else f32_bits(x if x > y or x != x else y)
        case Op.FLESS:
            return int(x < y)
        case Op.FLESS_EQUAL:
            return int(x <= y)
        case Op.FEQUAL:
            return int(x == y)
        case Op.FSQRT:
            return f32_bits(sqrt(x))
        case Op.FCALL:
            return f32_bits(call_real(b, x))
        case Op.FLOOR:
            return f32_bits(floor(x))
        case Op.CEIL:
            return f32_bits(ceil(x))
        case Op.TRUNCATE:
            return f32_bits(ceil(x) if x < 0 else floor(x))
        case Op.NEAREST:
            return f32_bits(_nearest_even(abs(x))) | (a & _SIGN)
        case Op.INT_TO_FLOAT:
            return _int_to_float(a)
        case Op.FLOAT_TO_INT:
            return _float_to_int(x)
        case Op.TO_HALF:
            return _to_half(a & (_SIGN - 1)) | (a & _SIGN) >> 16
        case Op.FROM_HALF:
            return _from_half(a & 0x7FFF) | (a & 0x8000) << 16
        case Op.TO_BFLOAT:
            return (0x7FC0 if x != x else _shift_to_even(a & (_SIGN - 1), 16)) | (a & _SIGN) >> 16
    raise ValueError("unknown micro-op")


def _nearest_even(magnitude: float) -> float:
    return magnitude + _TWO_52 - _TWO_52 if magnitude < _TWO_52 else magnitude


def _int_to_float(value: int) -> int:
    if not -(1 << 53) <= value <= 1 << 53:
        value = value >> 12 << 12 | int(value & 0xFFF != 0) << 11  # a sticky bit, so that float64 is exact
    return f32_bits(float(value))


def _float_to_int(x: float) -> int:
    if x != x:
        return 0
    if abs(x) >= _TWO_63:
        return _LARGEST if x > 0 else -_LARGEST - 1
    return int(x)


def _shift_to_even(value: int, bits: int) -> int:
    return (value + (1 << bits - 1) - 1 + (value >> bits & 1)) >> bits


def _to_half(magnitude: int) -> int:
    if magnitude > _INFINITY:
        return 0x7E00 | magnitude >> 13 & 0x3FF
    if magnitude < 113 << 23:  # subnormal as a half
        return int(_nearest_even(f32_from_bits(magnitude) * (1 << 24)))
    return min(_shift_to_even(magnitude - (112 << 23), 13), 0x7C00)


def _from_half(magnitude: int) -> int:
    if magnitude >= 0x7C00:
        return _INFINITY | (magnitude & 0x3FF) << 13
    return f32_bits(f32_from_bits(magnitude << 13) * _HALF_BIAS)
