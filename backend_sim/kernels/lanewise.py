"""Kernels of the vector instructions that work lane by lane."""

import inspect
from collections.abc import Callable
from functools import partial

from backend_sim.kernels import transcendental
from backend_sim.kernels.code import BIT, FLOAT, INT32, Value, integer
from backend_sim.kernels.elements import can_convert, convert, encode, rounded_to
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.sweeps import Chunk, for_each_chunk
from isa_spec.dtypes import DType

COMPARISONS = {
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
}


def _float_operand(bits: Value) -> Value:
    return bits.to(INT32).view(FLOAT)


def _operand(chunk: Chunk, name: str) -> Value:
    """The lanes of a vector operand, or the scalar in every lane."""
    if name != "scalar":
        return chunk.read(name)
    o = chunk.frame.o
    return rounded_to(_float_operand(o.scalar) if o.dtype.is_float else o.scalar, o.dtype).splat(chunk.lanes)


def _second(chunk: Chunk) -> Value:
    """b, or the scalar in the instruction that has one in its place."""
    return _operand(chunk, "b" if "b" in chunk.frame.lanes() else "scalar")


def _shift(a: Value, count: Value, left: bool) -> Value:
    """LLVM leaves a shift by the width or more undefined; here every bit goes, as it does for a negative count."""
    last = a.element.width - 1
    count = count.view(count.element, signed=False)
    within = count.minimum(last).view(a.element, a.signed)
    shifted = a << within if left else a >> within
    return shifted if a.signed and not left else (count > last).choose(0, shifted)


FUNCTIONS: dict[str, Callable[..., Value]] = {  # each parameter is named for the operand that it takes
    "vadd": lambda a, b: a + b,
    "vadds": lambda a, scalar: a + scalar,
    "vsub": lambda a, b: a - b,
    "vmul": lambda a, b: a * b,
    "vmuls": lambda a, scalar: a * scalar,
    "vdiv": lambda a, b: a / b,
    "vmax": lambda a, b: a.maximum(b),
    "vmaxs": lambda a, scalar: a.maximum(scalar),
    "vmin": lambda a, b: a.minimum(b),
    "vmins": lambda a, scalar: a.minimum(scalar),
    "vand": lambda a, b: a & b,
    "vor": lambda a, b: a | b,
    "vnot": lambda a: ~a,
    "vshl": lambda a, scalar: _shift(a, scalar, left=True),
    "vshr": lambda a, scalar: _shift(a, scalar, left=False),
    "vabs": lambda a: abs(a),
    "vrelu": lambda a: a.maximum(0),
    "vlrelu": lambda a, scalar: (a < 0).choose(a * scalar, a),
    "vexp": lambda a: transcendental.exp(a),
    "vln": lambda a: transcendental.log(a),
    "vsqrt": lambda a: a.intrinsic("sqrt"),
    "vrec": lambda a: 1 / a,
    "vrsqrt": lambda a: 1 / a.intrinsic("sqrt"),
    "vaxpy": lambda dst, a, scalar: dst + a * scalar,
    "vmla": lambda dst, a, b: dst + a * b,
    "vcopy": lambda a: a,
    "vdup": lambda scalar: scalar,
}


def _apply(function: Callable[..., Value], frame: Frame) -> None:
    def body(chunk: Chunk) -> None:
        operands = (_operand(chunk, name) for name in inspect.signature(function).parameters)
        chunk.write(encode(function(*operands), frame.o.dtype))

    for_each_chunk(frame, body)


for _mnemonic, _function in FUNCTIONS.items():
    kernel(_mnemonic)(partial(_apply, _function))


@kernel("vconv", covers=can_convert)
def vconv(frame: Frame) -> None:
    o = frame.o

    def body(chunk: Chunk) -> None:
        if (o.dtype, o.to) == (DType.I32, DType.F16):
            chunk.write(encode(chunk.read("a").to(FLOAT) * _float_operand(o.deq_scale), o.to))
        else:
            chunk.write(convert(chunk.read("a"), o.dtype, o.to, o.rounding))

    for_each_chunk(frame, body)


@kernel("vcmp", "vcmps")
def compare(frame: Frame) -> None:
    code, dst = frame.code, frame.address("dst")
    code.clear(dst, frame.strided("dst").run)

    def body(chunk: Chunk) -> None:
        holds = COMPARISONS[frame.o.test](chunk.read("a"), _second(chunk))
        packed, address = integer(chunk.lanes), dst + chunk.first // 8
        if chunk.active is not None:  # the last chunk may reach past the footprint, so its spare bits are kept
            holds = holds & chunk.active | code.load(address, packed).view(BIT)
        code.store(address, holds.view(packed))

    for_each_chunk(frame, body)


@kernel("vsel", "vsels")
def select(frame: Frame) -> None:
    width = frame.lanes()["dst"].sweep.width

    def body(chunk: Chunk) -> None:
        first_bit = frame.o.reuse_bits.choose(chunk.first % width, chunk.first)
        chosen = frame.code.load(frame.address("bits") + first_bit // 8, integer(chunk.lanes)).view(BIT)
        chunk.write(encode(chosen.choose(chunk.read("a"), _second(chunk)), frame.o.dtype))

    for_each_chunk(frame, body)


@kernel("vramp")
def vramp(frame: Frame) -> None:
    def body(chunk: Chunk) -> None:
        start = _operand(chunk, "scalar")
        numbers = frame.code.constant(range(chunk.lanes), INT32) + chunk.first.to(INT32)
        chunk.write(encode(start + numbers.view(INT32, signed=False).to(start.element), frame.o.dtype))

    for_each_chunk(frame, body)
