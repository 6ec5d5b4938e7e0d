"""The arithmetic of atomics and warp reductions, one element at a time."""

from backend_sim.engine.arithmetic import compute
from backend_sim.engine.codes import Op
from backend_sim.native.intrinsics import wrap
from backend_sim.simt.state import How, Number

_LOW = 0xFFFFFFFF
_SIGN = -(1 << 63)


def to_row(number: int, bits: int) -> int:
    """From how memory holds an element to how a row does."""
    match number:
        case Number.I32:
            return wrap(bits << 32) >> 32
        case Number.U32 | Number.F32:
            return bits & _LOW
        case Number.F16:
            return compute(Op.FROM_HALF, bits & 0xFFFF, 0)
        case Number.BF16:
            return (bits & 0xFFFF) << 16
    return bits


def to_memory(number: int, value: int) -> int:
    if number in (Number.F16, Number.BF16):
        return compute(Op.TO_HALF if number == Number.F16 else Op.TO_BFLOAT, value, 0)
    return value


def rounded(number: int, value: int) -> int:
    return to_row(number, to_memory(number, value))


def combine(how: int, number: int, old: int, value: int, expected: int) -> int:
    """The new value, before it is rounded or wrapped."""
    if how == How.EXCH or how == How.CAS:
        return value if how == How.EXCH or old == expected else old
    if number >= Number.F16:
        if how == How.ADD or how == How.SUB:
            return compute(Op.FADD if how == How.ADD else Op.FSUBTRACT, old, value)
        return compute(Op.FMIN if how == How.MIN else Op.FMAX, old, value)
    flip = _SIGN if number == Number.U64 else 0
    is_below = old ^ flip < value ^ flip
    match how:
        case How.ADD:
            return wrap(old + value)
        case How.SUB:
            return wrap(old - value)
        case How.MIN:
            return old if is_below else value
        case How.MAX:
            return value if is_below else old
        case How.AND:
            return old & value
        case How.OR:
            return old | value
        case How.XOR:
            return old ^ value
        case How.INC:
            return wrap(old + 1) if is_below else 0
    return value if old == 0 or not (is_below or old == value) else wrap(old - 1)
