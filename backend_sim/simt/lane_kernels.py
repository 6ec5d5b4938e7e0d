"""Native kernels for a warp's arithmetic. The tests hold every form to its record."""

import operator
from collections.abc import Callable
from typing import Any

from backend_sim.kernels import elements
from backend_sim.kernels.code import BIT, DOUBLE, FLOAT, INT32, WORD, Code, Value, integer
from backend_sim.simt.lanes import MASK, RESULT, sources_of, type_of
from isa_spec.dtypes import DType
from isa_spec.numerics import Rounding
from isa_spec.record import Form, Opcode, Operand, Operands
from isa_spec.simt import WARP, result_type


def module(name: str, opcode: Opcode, form: Form) -> object:
    code, dtype = Code(name), result_type(opcode, form)

    def read(position: int, operand: Operand) -> Value:
        own, row = type_of(operand, opcode, form), code.load(code.argument(position), WORD, WARP)
        return row.to(INT32).view(FLOAT) if own.is_float else row.to(integer(own.bits), not own.is_unsigned)

    o = Operands(**dict(zip(opcode.suffixes, form, strict=True)))
    result = _FORMULAS[opcode.mnemonic](o, *(read(*each) for each in enumerate(sources_of(opcode), 1)))
    if dtype.is_float:
        rounded = result if opcode.mnemonic == "tunpack" else elements.rounded_to(result, dtype)
        result = rounded.view(INT32, signed=False)
    elif dtype is not DType.BOOL:
        result = result.to(integer(dtype.bits), not dtype.is_unsigned)
    active, target = code.argument(MASK).to(INT32).view(BIT), code.argument(RESULT)
    code.store(target, active.choose(result.to(WORD), code.load(target, WORD, WARP)))
    code.leave(0)
    return code.module


def _quotient(o: Operands, a: Value, b: Value) -> Value:
    """LLVM leaves a zero divisor undefined, and the least integer over -1."""
    builder, negates = a.code.builder, b.eq(-1) & a.signed
    divisor = (b.eq(0) | negates).choose(1, b)
    quotient = a.like((builder.sdiv if a.signed else builder.udiv)(a.ir, divisor.ir))
    return b.eq(0).choose(0, negates.choose(0 - a, quotient))


def _shift(o: Operands, a: Value, b: Value, left: bool) -> Value:
    distance, top = b.view(b.element, signed=False), o.dtype.bits - 1
    within = a.like(distance.minimum(top).ir)
    if not left and a.signed:
        return a >> within
    return (distance > top).choose(0, a << within if left else a >> within)


def _through_double(routine: str, *values: Value) -> Value:
    code, wide = values[0].code, [value.to(DOUBLE) for value in values]
    lanes = [values[0].like(code.call(routine, DOUBLE, *(each[lane].ir for each in wide))) for lane in range(WARP)]
    return code.pack(lanes).to(FLOAT)


def _convert(o: Operands, a: Value) -> Value:
    if o.to.is_float or not o.dtype.is_float:
        return a.to(FLOAT) if o.to.is_float else a
    if not o.to.is_unsigned:
        return elements.convert(a, DType.F32, o.to, Rounding.TRUNC)
    inside = a.to(integer(max(o.to.bits, 32)), signed=False)
    return (a > 0).choose((a >= float(o.to.int_range[1])).choose(o.to.int_range[1], inside), 0)


def _unpack(o: Operands, word: Value, bit: Value) -> Value:
    return elements.decode((word.view(word.element, False) >> (bit & 63)).to(integer(o.dtype.bits)), o.dtype)


def _pack(o: Operands, a: Value, word: Value, bit: Value) -> Value:
    return word | elements.encode(a, o.dtype).to(word.element) << (bit & 63)


def _high_product(o: Operands, a: Value, b: Value) -> Value:
    return a.to(WORD, False) * b.to(WORD, False) >> 32


def _negated(a: Value) -> Value:
    return a.like(a.code.builder.fneg(a.ir)) if a.is_float else 0 - a


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda o, *values: function(*values)


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{f"t{name}": _plain(getattr(operator, name)) for name in ("add", "sub", "mul", "xor")},
    "tmov": lambda o, a: a,
    "tand": _plain(operator.and_),
    "tor": _plain(operator.or_),
    "tmad": lambda o, a, b, c: a * b + c,
    "tmulhi": _high_product,
    "tdiv": _quotient,
    "trem": lambda o, a, b: a - _quotient(o, a, b) * b,
    "tfdiv": _plain(operator.truediv),
    "tsqrt": lambda o, a: a.intrinsic("sqrt"),
    "tmin": lambda o, a, b: a.minimum(b),
    "tmax": lambda o, a, b: a.maximum(b),
    "tneg": _plain(_negated),
    "tabs": lambda o, a: abs(a) if a.is_float else a.maximum(0 - a) if a.signed else a,
    "tshl": lambda o, a, b: _shift(o, a, b, left=True),
    "tshr": lambda o, a, b: _shift(o, a, b, left=False),
    "tpopcount": lambda o, a: a.intrinsic("ctpop"),
    "tcmp": lambda o, a, b: getattr(a, o.test)(b) if o.test in ("eq", "ne") else getattr(operator, o.test)(a, b),
    "tsel": lambda o, condition, a, b: condition.choose(a, b),
    "tround": lambda o, a: a.intrinsic(o.rounding),
    "tcvt": _convert,
    "tunpack": _unpack,
    "tpack": _pack,
    **dict.fromkeys(("tspecial", "tlibrary", "ttrig"), lambda o, a: _through_double(o.routine, a)),
    "tpow": lambda o, a, b: _through_double("pow", a, b),
}
