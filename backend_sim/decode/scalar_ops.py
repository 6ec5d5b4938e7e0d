"""The scalar instructions that have a native path. The host runs the record's meaning for any other."""

import ctypes
from collections.abc import Callable

from backend_sim.decode.symbols import Term, apply
from backend_sim.engine.codes import Op
from isa_spec.dtypes import DType
from isa_spec.formula import choose
from isa_spec.record import Operands

_BINARY = {
    "add": Op.ADD,
    "sub": Op.SUBTRACT,
    "mul": Op.MULTIPLY,
    "div": Op.DIVIDE,
    "rem": Op.REMAINDER,
    "min": Op.MIN,
    "max": Op.MAX,
    "and": Op.AND,
    "or": Op.OR,
    "xor": Op.XOR,
    "shl": Op.SHIFT_LEFT,
    "shr": Op.SHIFT_RIGHT,
    "shru": Op.SHIFT_ZEROS,
    "fadd": Op.FADD,
    "fsub": Op.FSUBTRACT,
    "fmul": Op.FMULTIPLY,
    "fdiv": Op.FDIVIDE,
    "fmin": Op.FMIN,
    "fmax": Op.FMAX,
}
_UNARY: dict[tuple[object, ...], int] = {
    ("mov",): Op.ADD,
    ("fmov",): Op.ADD,
    ("popcount",): Op.POPCOUNT,
    ("fsqrt",): Op.FSQRT,
    ("fround", "rint"): Op.NEAREST,
    ("fround", "floor"): Op.FLOOR,
    ("fround", "ceil"): Op.CEIL,
    ("fround", "trunc"): Op.TRUNCATE,
    ("itof", DType.I64): Op.INT_TO_FLOAT,
    ("ftoi", DType.I64): Op.FLOAT_TO_INT,
    ("narrow", DType.F16): Op.TO_HALF,
    ("narrow", DType.BF16): Op.TO_BFLOAT,
    ("widen", DType.F16): Op.FROM_HALF,
}


def _compare(o: Operands, less: int = Op.LESS, less_equal: int = Op.LESS_EQUAL, equal: int = Op.EQUAL) -> Term:
    if o.test == "ne":
        return apply(Op.NOT_EQUAL, o.a, o.b) if equal == Op.EQUAL else 1 - apply(equal, o.a, o.b)
    op = {"eq": equal, "lt": less, "gt": less}.get(o.test, less_equal)
    return apply(op, o.b, o.a) if o.test in ("gt", "ge") else apply(op, o.a, o.b)


def _extend(o: Operands) -> Term:
    spare = 64 - o.dtype.bits
    return apply(Op.SHIFT_ZEROS if o.dtype.is_unsigned else Op.SHIFT_RIGHT, apply(Op.SHIFT_LEFT, o.a, spare), spare)


def _call_library(o: Operands) -> "Term | None":
    try:
        routine = getattr(ctypes.CDLL(None), o.routine)
    except (AttributeError, OSError, TypeError):  # not every system has the C library's symbols in the process
        return None
    return apply(Op.FCALL, o.a, ctypes.cast(routine, ctypes.c_void_p).value or 0)


_OTHERS: dict[str, Callable[[Operands], "Term | None"]] = {
    "sel": lambda o: choose(o.condition, o.a, o.b),
    "cmp": _compare,
    "fcmp": lambda o: _compare(o, Op.FLESS, Op.FLESS_EQUAL, Op.FEQUAL),
    "ext": _extend,
    "fcall": _call_library,
    "widen": lambda o: (o.a & 0xFFFF) << 16 if o.dtype is DType.BF16 else None,
    "jump": lambda o: 1,
    "branch": _compare,
    "require": lambda o: apply(Op.NOT_EQUAL, o.condition),
}


def native_meaning(mnemonic: str, form: tuple[object, ...], o: Operands) -> "Term | None":
    """What the instruction's meaning returns, as a formula."""
    if mnemonic in _BINARY:
        return apply(_BINARY[mnemonic], o.a, o.b)
    if (op := _UNARY.get((mnemonic, *form))) is not None:
        return apply(op, o.a)
    return _OTHERS[mnemonic](o) if mnemonic in _OTHERS else None
