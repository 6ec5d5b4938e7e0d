"""Arithmetic of threads. Each meaning takes and gives one NumPy element for every lane, in the types of its form."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS, INTEGRAL, LIBRARY
from isa_spec.machine import Arch, Core, Dialect, Pipe
from isa_spec.numerics import Rounding, convert, greater, lesser, widen
from isa_spec.record import Cost, Effect, Kind, Opcode, Operand, Operands, count, instruction
from isa_spec.simt import MOST_STACK

RESULT = Operand("result", Kind.RESULT)
ELEMENTS = tuple(dtype for dtype in DType if dtype is not DType.I4)
INTEGERS = (DType.I32, DType.U32, DType.I64, DType.U64)
FLOATS = (DType.F16, DType.BF16, DType.F32)
NUMBERS = (*INTEGERS, *FLOATS)
ALU, SPECIAL = Cost("simt_alu"), Cost("simt_special")


def thread_instruction(
    mnemonic: str,
    doc: str,
    *operands: Operand,
    effect: Effect = Effect.THREADS,
    cost: Cost = ALU,
    meaning: Callable[..., Any] = lambda o: None,
    **suffixes: Iterable[Any],
) -> Opcode:
    return instruction(
        mnemonic,
        *operands,
        effect=effect,
        pipe=Pipe.V,
        cores=(Core.VECTOR,),
        suffixes=tuple(suffixes),
        forms={Arch.A5: tuple(product(*suffixes.values()))},
        cost=cost,
        doc=doc,
        dialects=(Dialect.SIMT,),
    )(meaning)


def values(*names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Kind.VALUE) for name in names)


def integers(*names: str) -> tuple[Operand, ...]:
    return tuple(Operand(name, Kind.INT) for name in names)


def _lanewise(
    mnemonic: str, doc: str, operands: Iterable[Operand], meaning: Callable[[Operands], Any], **keywords: Any
) -> None:
    thread_instruction(mnemonic, doc, RESULT, *operands, effect=Effect.LANES, meaning=meaning, **keywords)


def _arithmetic(
    mnemonic: str, doc: str, names: str, function: Callable[..., Any], dtypes: Iterable[DType], cost: Cost = ALU
) -> None:
    def meaning(o: Operands) -> np.ndarray:
        return np.asarray(function(*(widen(getattr(o, name), o.dtype) for name in names))).astype(o.dtype.numpy)

    _lanewise(mnemonic, doc, values(*names), meaning, cost=cost, dtype=dtypes)


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def _distance(b: np.ndarray) -> np.ndarray:
    return np.minimum(b.view(f"u{b.itemsize}"), 8 * b.itemsize).astype(b.dtype)


_lanewise("tmov", "Copy a register or a constant.", values("a"), lambda o: o.a, dtype=NUMBERS)
_arithmetic("tadd", "a + b. Integers wrap, and floats round to nearest even.", "ab", np.add, NUMBERS)
_arithmetic("tsub", "a - b.", "ab", np.subtract, NUMBERS)
_arithmetic("tmul", "a * b.", "ab", np.multiply, NUMBERS)
_arithmetic("tmad", "a * b + c, each step rounded.", "abc", lambda a, b, c: a * b + c, (*INTEGERS, DType.F32))
_arithmetic(
    "tmulhi",
    "The high 32 bits of a * b.",
    "ab",
    lambda a, b: a.astype(np.uint64) * b >> np.uint64(32),
    (DType.U32,),
)
_DIVIDE = Cost("simt_divide")
_arithmetic("tdiv", "a / b, rounded towards zero; 0 if b is 0.", "ab", _quotient, INTEGERS, _DIVIDE)
_arithmetic("trem", "The remainder of `tdiv`.", "ab", lambda a, b: a - _quotient(a, b) * b, INTEGERS, _DIVIDE)
_arithmetic("tfdiv", "a / b.", "ab", np.divide, FLOATS, SPECIAL)
_arithmetic("tsqrt", "The square root.", "a", np.sqrt, FLOATS, SPECIAL)
_arithmetic("tmin", "The lesser; NaN if either is.", "ab", lesser, NUMBERS)
_arithmetic("tmax", "The greater; NaN if either is.", "ab", greater, NUMBERS)
_arithmetic("tneg", "-a.", "a", np.negative, NUMBERS)
_arithmetic("tabs", "The magnitude.", "a", np.abs, NUMBERS)
_arithmetic("tand", "Bitwise and.", "ab", np.bitwise_and, INTEGERS)
_arithmetic("tor", "Bitwise or.", "ab", np.bitwise_or, INTEGERS)
_arithmetic("txor", "Bitwise exclusive or.", "ab", np.bitwise_xor, INTEGERS)
_arithmetic("tshl", "a shifted left by b. Beyond its width, 0.", "ab", lambda a, b: a << _distance(b), INTEGERS)
_arithmetic("tshr", "a shifted right by b, keeping any sign.", "ab", lambda a, b: a >> _distance(b), INTEGERS)
_arithmetic("tpopcount", "The number of bits set.", "a", np.bitwise_count, (DType.U32, DType.U64))
_lanewise(
    "tcmp",
    "1 if the comparison holds, else 0. NaN satisfies only `ne`.",
    values("a", "b"),
    lambda o: COMPARISONS[o.test](widen(o.a, o.dtype), widen(o.b, o.dtype)),
    test=COMPARISONS,
    dtype=NUMBERS,
)
_lanewise(
    "tsel",
    "a if the condition is not 0, else b.",
    (*integers("condition"), *values("a", "b")),
    lambda o: np.where(o.condition != 0, o.a, o.b),
    dtype=NUMBERS,
)

_lanewise(
    "tround",
    "Round to an integral float.",
    values("a"),
    lambda o: INTEGRAL[o.rounding](o.a),
    rounding=INTEGRAL,
    dtype=(DType.F32,),
)


def _convert(o: Operands) -> np.ndarray:
    if not o.dtype.is_float and not o.to.is_float:
        return o.a.astype(o.to.numpy)
    single = o.a if o.dtype.is_float else convert(o.a, o.dtype, DType.F32)
    return convert(single, DType.F32, o.to, Rounding.TRUNC) if o.to.is_int else single.astype(o.to.numpy)


_lanewise(
    "tcvt",
    "Convert as C does. Integers wrap and reach floats through float32. Floats cut towards zero and saturate.",
    values("a"),
    _convert,
    to=(dtype for dtype in ELEMENTS if dtype is not DType.BOOL),
    dtype=(*INTEGERS, DType.F32),
)


def _unpack(o: Operands) -> np.ndarray:
    return (
        (o.word.view(np.uint64) >> o.bit.view(np.uint64) % np.uint64(64)).astype(o.dtype.raw.numpy).view(o.dtype.numpy)
    )


def _pack(o: Operands) -> np.ndarray:
    bits = o.a.view(o.dtype.raw.numpy).astype(np.uint64) << o.bit.view(np.uint64) % np.uint64(64)
    return (o.word.view(np.uint64) | bits).astype(o.to.numpy)


_PACKED = tuple(dtype for dtype in ELEMENTS if dtype is not DType.BOOL)
_lanewise("tunpack", "The element that starts at a bit of a word.", integers("word", "bit"), _unpack, dtype=_PACKED)
_lanewise(
    "tpack",
    "A word with the bits of `a` joined to it, from a bit on.",
    (*values("a"), *integers("word", "bit")),
    _pack,
    to=(DType.U32, DType.U64),
    dtype=_PACKED,
)

_ROOM = (count("registers", 127, default=0), count("stack", MOST_STACK, default=0))
_ROUTINE = (
    " It stands for the routine's instructions, and costs as many. While it runs, each thread takes `registers` in all,"
    " and `stack` bytes for what did not fit."
)
_lanewise(
    "tspecial",
    "An exponential or a logarithm.",
    values("a"),
    lambda o: LIBRARY[o.routine](o.a),
    cost=SPECIAL,
    routine=("exp", "exp2", "log", "log2"),
    dtype=(DType.F32,),
)
_lanewise(
    "tlibrary",
    f"Call a routine of the library.{_ROUTINE}",
    (*values("a"), *_ROOM),
    lambda o: LIBRARY[o.routine](o.a),
    cost=Cost("simt_library"),
    routine=("log1p", "tanh", "erf"),
    dtype=(DType.F32,),
)
_lanewise(
    "tpow",
    f"Call the library's pow.{_ROUTINE}",
    (*values("a", "b"), *_ROOM),
    lambda o: (o.a.astype(np.float64) ** o.b).astype(np.float32),
    cost=Cost("simt_library"),
    dtype=(DType.F32,),
)
_lanewise(
    "ttrig",
    f"Call the library's sine or cosine, which reduces any angle exactly.{_ROUTINE}",
    (*values("a"), *_ROOM),
    lambda o: LIBRARY[o.routine](o.a),
    cost=Cost("simt_trigonometry"),
    routine=("sin", "cos"),
    dtype=(DType.F32,),
)
ROUTINE_REGISTERS = {"tlibrary": 8, "tpow": 12, "ttrig": 36}
"""Estimates of what each routine works in, beside its caller's values."""
