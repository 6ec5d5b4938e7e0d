"""The scalar unit. Registers are 64 bits wide and start at 0; a float32 is held as its bits, zero-extended."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.machine import Memory
from isa_spec.numerics import bits_float, convert, float_bits, greater, lesser, through_float64, wrap
from isa_spec.record import Cost, Effect, Kind, Operand, Operands, address, forms, instruction

_RESULT = Operand("result", Kind.RESULT)
_UNSIGNED = (1 << 64) - 1
_SIMPLE = Cost("scalar")
_NARROW_FLOATS = (DType.F16, DType.BF16, DType.E4M3, DType.E5M2)
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def _ints(*names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Kind.INT) for name in names)


def _floats(*names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Kind.FLOAT) for name in names)


def _compute(
    mnemonic: str,
    doc: str,
    operands: tuple[Operand, ...],
    meaning: Callable[[Operands], int],
    cost: Cost = _SIMPLE,
    **suffixes: Any,
) -> None:
    instruction(
        mnemonic,
        _RESULT,
        *operands,
        effect=Effect.COMPUTE,
        suffixes=tuple(suffixes),
        forms=forms(*suffixes.values()),
        cost=cost,
        doc=doc,
    )(lambda o: wrap(int(meaning(o))))


def _binary(mnemonic: str, doc: str, function: Callable[[int, int], int], cost: Cost = _SIMPLE) -> None:
    _compute(mnemonic, doc, _ints("a", "b"), lambda o: function(o.a, o.b), cost)


def _quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_DIVIDE = Cost("scalar_divide")
_compute("mov", "Copy a register or a constant.", _ints("a"), lambda o: o.a)
_compute("fmov", "Load a float32 constant.", _floats("a"), lambda o: o.a)
_binary("add", "a + b, wrapping at 64 bits.", operator.add)
_binary("sub", "a - b.", operator.sub)
_binary("mul", "a * b.", operator.mul)
_binary("div", "a / b, rounded towards zero; 0 if b is 0.", _quotient, _DIVIDE)
_binary("rem", "The remainder of `div`, with the sign of a.", lambda a, b: a - _quotient(a, b) * b, _DIVIDE)
_binary(
    "divu",
    "a / b, both unsigned; 0 if b is 0.",
    lambda a, b: _quotient(a & _UNSIGNED, b & _UNSIGNED),
    _DIVIDE,
)
_binary("min", "The lesser of a and b.", min)
_binary("max", "The greater of a and b.", max)
_binary("and", "Bitwise and.", operator.and_)
_binary("or", "Bitwise or.", operator.or_)
_binary("xor", "Bitwise exclusive or.", operator.xor)
_binary("shl", "a shifted left by b modulo 64.", lambda a, b: a << (b & 63))
_binary("shr", "a shifted right by b modulo 64, keeping its sign.", lambda a, b: a >> (b & 63))
_binary("shru", "a shifted right by b modulo 64, filling with zeros.", lambda a, b: (a & _UNSIGNED) >> (b & 63))
_compute("popcount", "The number of bits set in a.", _ints("a"), lambda o: (o.a & _UNSIGNED).bit_count())
_compute(
    "sel",
    "a if the condition is not 0, else b.",
    _ints("condition", "a", "b"),
    lambda o: o.a if o.condition else o.b,
)
_compute(
    "cmp",
    "1 if the signed comparison of a with b holds, else 0.",
    _ints("a", "b"),
    lambda o: COMPARISONS[o.test](o.a, o.b),
    test=COMPARISONS,
)
_compute(
    "ext",
    "Keep the low bits of a that the type holds, and extend them to 64.",
    _ints("a"),
    lambda o: wrap(o.a, o.dtype),
    dtype=(DType.I8, DType.I16, DType.I32, DType.U8, DType.U16, DType.U32),
)


def _on_floats(function: Callable[..., Any], *bits: int) -> int:
    with np.errstate(all="ignore"):
        return float_bits(float(function(*(np.float32(bits_float(value)) for value in bits))))


def _float_binary(mnemonic: str, doc: str, function: Callable[..., Any], cost: str = "scalar_float") -> None:
    _compute(mnemonic, doc, _floats("a", "b"), lambda o: _on_floats(function, o.a, o.b), Cost(cost))


_FLOAT = Cost("scalar_float")
_float_binary("fadd", "a + b in float32.", np.add)
_float_binary("fsub", "a - b in float32.", np.subtract)
_float_binary("fmul", "a * b in float32.", np.multiply)
_float_binary("fdiv", "a / b in float32.", np.divide, "scalar_divide")
_float_binary("fmin", "The lesser float; NaN if either is, and -0 of the two zeros.", lesser)
_float_binary("fmax", "The greater float; NaN if either is, and +0 of the two zeros.", greater)
_float_binary("fpow", "The C library's pow.", lambda a, b: np.float64(a) ** np.float64(b), "scalar_library")
_compute("fsqrt", "The square root of a float.", _floats("a"), lambda o: _on_floats(np.sqrt, o.a), _DIVIDE)
_compute(
    "fcmp",
    "1 if the comparison of two floats holds, else 0. NaN satisfies only `ne`.",
    _floats("a", "b"),
    lambda o: COMPARISONS[o.test](bits_float(o.a), bits_float(o.b)),
    _FLOAT,
    test=COMPARISONS,
)

INTEGRAL = {"rint": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
_compute(
    "fround",
    "Round a float to an integral float.",
    _floats("a"),
    lambda o: _on_floats(INTEGRAL[o.rounding], o.a),
    _FLOAT,
    rounding=INTEGRAL,
)

LIBRARY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    name: through_float64(np.vectorize(math.erf, otypes=[float]) if name == "erf" else getattr(np, name))
    for name in ("exp", "exp2", "log", "log2", "log1p", "sin", "cos", "tanh", "erf")
}
_compute(
    "fcall",
    "Call a routine of the C library on a float. It stands for the routine's instructions, and costs as many.",
    _floats("a"),
    lambda o: _on_floats(LIBRARY[o.routine], o.a),
    Cost("scalar_library"),
    routine=LIBRARY,
)


def _int_to_float(o: Operands) -> int:
    return float_bits(float(convert(np.array([wrap(o.a, o.dtype)], o.dtype.numpy), o.dtype, DType.F32)[0]))


def _float_to_int(o: Operands) -> int:
    value = bits_float(o.a)
    low, high = o.dtype.int_range
    return 0 if math.isnan(value) else int(max(low, min(high, value)))


def _narrow(o: Operands) -> int:
    return int(convert(np.array([bits_float(o.a)], np.float32), DType.F32, o.dtype).view(o.dtype.raw.numpy)[0])


def _widen(o: Operands) -> int:
    raw = np.array([wrap(o.a, o.dtype.raw)], o.dtype.raw.numpy)
    return float_bits(float(raw.view(o.dtype.numpy)[0]))


_WORDS = (DType.I64, DType.U64)
_compute("itof", "An integer as the nearest float32.", _ints("a"), _int_to_float, _FLOAT, dtype=_WORDS)
_compute(
    "ftoi",
    "A float32 cut towards zero. It saturates, and NaN gives 0.",
    _floats("a"),
    _float_to_int,
    _FLOAT,
    dtype=_WORDS,
)
_compute(
    "narrow",
    "The bits of a float32 rounded to a narrower float.",
    _floats("a"),
    _narrow,
    _FLOAT,
    dtype=_NARROW_FLOATS,
)
_compute("widen", "The bits of a narrow float as a float32.", _ints("a"), _widen, _FLOAT, dtype=_NARROW_FLOATS)

_ELEMENTS = forms(dtype for dtype in DType if dtype is not DType.I4)


@instruction(
    "ld",
    _RESULT,
    address("src", Memory.GM, Memory.UB, align=None),
    effect=Effect.ELEMENT,
    suffixes=("dtype",),
    forms=_ELEMENTS,
    footprints=lambda o: [Strided("src", Use.READ, o.dtype.size)],
    cost=Cost("scalar_memory"),
)
def load(o: Operands, src: np.ndarray) -> int:
    """Load one element; signed integers are sign-extended, and floats arrive as their own bits.

    It is complete before the next instruction issues, so later writes to the element need no flag.
    """
    return wrap(int.from_bytes(src.tobytes(), "little", signed=o.dtype.is_int and not o.dtype.is_unsigned))


@instruction(
    "st",
    address("dst", Memory.GM, Memory.UB, align=None),
    Operand("bits", Kind.INT),
    effect=Effect.ELEMENT,
    suffixes=("dtype",),
    forms=_ELEMENTS,
    footprints=lambda o: [Strided("dst", Use.WRITE, o.dtype.size)],
    cost=Cost("scalar_memory"),
)
def store(o: Operands, dst: np.ndarray) -> None:
    """Store a register's low bits as one element.

    Another pipe sees it after a flag from S. A store to GM goes through the core's data cache.
    """
    dst[:] = np.frombuffer((o.bits & _UNSIGNED).to_bytes(8, "little"), np.uint8, dst.size)


@instruction("jump", Operand("target", Kind.LABEL), effect=Effect.JUMP, cost=Cost("scalar_branch"))
def jump(o: Operands) -> bool:
    """Go to a label."""
    return True


@instruction(
    "branch",
    *_ints("a", "b"),
    Operand("target", Kind.LABEL),
    effect=Effect.JUMP,
    suffixes=("test",),
    forms=forms(COMPARISONS),
    cost=Cost("scalar_branch"),
)
def branch(o: Operands) -> bool:
    """Go to a label if the signed comparison of a with b holds."""
    return bool(COMPARISONS[o.test](o.a, o.b))


@instruction(
    "require",
    *_ints("condition"),
    Operand("message", Kind.TEXT),
    effect=Effect.REQUIRE,
    suffixes=("fault",),
    forms=forms(("misaligned", "out_of_bounds", "portability")),
    cost=_SIMPLE,
)
def require(o: Operands) -> bool:
    """Report the message as a finding if the condition is 0. That stops the run, except for `portability`."""
    return bool(o.condition)
