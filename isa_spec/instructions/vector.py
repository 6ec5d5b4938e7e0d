"""The vector unit's mask, and the instructions that work lane by lane.

Each operand `x` has a block stride `x_blk` and a repeat stride `x_rep`, both in blocks. All sources are read
before the destination is written. Floats compute in float32 and round once, to nearest even. A maximum or
minimum takes -0 to be less than +0.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Footprint, Lanes, LaneView, Strided, Sweep, Use
from isa_spec.formula import Number, ceil_div, choose, maximum, minimum
from isa_spec.instructions.scalar import COMPARISONS, LIBRARY
from isa_spec.machine import BLOCK, REPEAT, Arch, Core, Memory, Pipe
from isa_spec.numerics import Rounding, bits_float, convert, greater, lesser, widen, wrap
from isa_spec.record import Cost, Effect, Form, Kind, Operand, Operands, address, count, instruction
from isa_spec.undefined import Flow, Spread, bitwise_lanes, compare_lanes

F16, BF16, F32 = DType.F16, DType.BF16, DType.F32
I8, I16, I32, I64, U8, U16, U32 = DType.I8, DType.I16, DType.I32, DType.I64, DType.U8, DType.U16, DType.U32
FLOATS = (F16, F32)
WORDS = (U16, U32)
"""Instructions that only move elements are typed by width."""
MOST_REPEATS = 255
REPEATS = count("repeat", MOST_REPEATS)
_BYTEWISE: Mapping[str, Spread] = {"vcopy": Flow.MOVE, **dict.fromkeys(("vand", "vor", "vnot"), bitwise_lanes)}
_SCALAR = Operand("scalar", Kind.VALUE)
_MASK: dict[str, Any] = {"effect": Effect.STATE, "cores": (Core.VECTOR,), "cost": Cost("scalar")}
ON_VECTOR_PIPE: dict[str, Any] = {"pipe": Pipe.V, "cores": (Core.VECTOR,)}


def _low_bits(n: Number) -> Number:
    return choose(n >= 64, -1, (1 << maximum(minimum(n, 63), 0)) - 1)


@instruction("set_mask", count("lanes", 128), **_MASK)
def set_mask(o: Operands) -> dict[str, Number]:
    """Normal mode: every repeat works on its first `lanes` lanes. At launch that is all of them.

    The mask has 128 bits. A repeat of 256 8-bit lanes applies it to each half.
    """
    low, high = _low_bits(o.lanes), _low_bits(o.lanes - 64)
    return {"mask_count": -1, "mask_top": o.lanes, "mask_low": low, "mask_high": high}


def _bit_length(word: Number) -> Number:
    length = 0
    for shift in (32, 16, 8, 4, 2, 1):
        length = length + ((word >> (length + shift - 1)) > 0) * shift
    return choose(word < 0, 64, length)


@instruction("set_mask_bits", Operand("low", Kind.INT), Operand("high", Kind.INT), **_MASK)
def set_mask_bits(o: Operands) -> dict[str, Number]:
    """Normal mode: every repeat works on the lanes whose bit is set. Lane 0 is the least bit of `low`."""
    above = _bit_length(o.high)
    top = choose(above > 0, above + 64, _bit_length(o.low))
    return {"mask_count": -1, "mask_top": top, "mask_low": o.low, "mask_high": o.high}


@instruction("set_mask_count", count("count", (1 << 32) - 1), **_MASK)
def set_mask_count(o: Operands) -> dict[str, Number]:
    """Counter mode: work on `count` lanes in all. The repeats follow from it, and `repeat` is ignored."""
    return {"mask_count": o.count}


@instruction("set_deq_scale", Operand("scale", Kind.FLOAT), **_MASK)
def set_deq_scale(o: Operands) -> dict[str, Number]:
    """Set the factor that `vconv.i32.f16` multiplies by. At launch it is 1."""
    return {"deq_scale": o.scale}


def sweep(o: Operands, *dtypes: DType) -> Sweep:
    """The lanes of an instruction whose operands have these types: the widest one fills a repeat."""
    width = REPEAT // max(dtype.size for dtype in dtypes or (o.dtype,))
    return Sweep(width, o.repeat, o.mask_count, o.mask_top, o.mask_low, o.mask_high)


def lanes(o: Operands, operand: str, use: Use, dtype: DType | None = None, over: Sweep | None = None) -> Lanes:
    blk, rep = getattr(o, f"{operand}_blk"), getattr(o, f"{operand}_rep")
    return Lanes(operand, use, dtype or o.dtype, over or sweep(o), blk, rep)


def ub(name: str, align: int | None = BLOCK) -> Operand:
    return address(name, Memory.UB, align=align)


def strides(*names: str, blk_most: int = 255, rep_most: int = 255) -> list[Operand]:
    return [
        field
        for name in names
        for field in (
            count(f"{name}_blk", blk_most, default=1, least=int(name == "dst")),
            count(f"{name}_rep", rep_most, default=8),
        )
    ]


def typed(both: Iterable[DType], a5_only: Iterable[DType] = ()) -> dict[Arch, tuple[Form, ...]]:
    common = tuple((dtype,) for dtype in both)
    return {Arch.A2: common, Arch.A5: common + tuple((dtype,) for dtype in a5_only)}


def per_repeat(key: str) -> Cost:
    return Cost(key, lambda o: sweep(o).repeats)


def scalar_lane(o: Operands) -> np.ndarray:
    """The scalar operand in the instruction's type."""
    if o.dtype.is_float:
        return np.array(bits_float(o.scalar), np.float32).astype(o.dtype.numpy)
    return np.array(wrap(o.scalar, o.dtype), o.dtype.numpy)


def _lanewise(
    mnemonic: str,
    doc: str,
    inputs: str,
    forms: Mapping[Arch, tuple[Form, ...]],
    function: Callable[..., Any],
    cost: str = "vector_alu",
) -> None:
    """Define `dst = function(*inputs)`. An input is `a` or `b` (a source), `d` (the old dst) or `s` (the scalar)."""
    sources = [name for name in inputs if name in "ab"]

    def footprints(o: Operands) -> list[Footprint]:
        dst = lanes(o, "dst", Use.UPDATE if "d" in inputs else Use.WRITE)
        return [dst, *(lanes(o, name, Use.READ) for name in sources)]

    def meaning(o: Operands, dst: LaneView, *rest: LaneView) -> None:
        views = {"d": dst, **dict(zip(sources, rest, strict=True))}
        values = (scalar_lane(o) if name == "s" else views[name].read() for name in inputs)
        dst.write(np.asarray(function(*(widen(value, o.dtype) for value in values))).astype(o.dtype.numpy))

    instruction(
        mnemonic,
        *(ub(name) for name in ("dst", *sources)),
        *([_SCALAR] if "s" in inputs else []),
        REPEATS,
        *strides("dst", *sources, blk_most=255 if len(sources) == 2 else 65535),
        suffixes=("dtype",),
        forms=forms,
        footprints=footprints,
        cost=per_repeat(cost),
        spread=_BYTEWISE.get(mnemonic, Flow.LANES),
        doc=doc,
        **ON_VECTOR_PIPE,
    )(meaning)


_ARITHMETIC = typed((F16, F32, I16, I32), (BF16, I8, U8, U16, U32))
_FLOAT = typed(FLOATS)
_BITS = typed((U16,), (U8, U32))
_SHIFTS = typed((I16, U16, I32, U32), (I8, U8))
for _name, _text, _function in (
    ("add", "a + {}", np.add),
    ("mul", "a * {}", np.multiply),
    ("max", "the greater of a and {}; NaN if either is", greater),
    ("min", "the lesser of a and {}; NaN if either is", lesser),
):
    _lanewise(f"v{_name}", f"dst = {_text.format('b')}.", "ab", _ARITHMETIC, _function, "vector_arithmetic")
    _lanewise(f"v{_name}s", f"dst = {_text.format('the scalar')}.", "as", _ARITHMETIC, _function, "vector_arithmetic")
_lanewise("vsub", "dst = a - b.", "ab", _ARITHMETIC, np.subtract, "vector_arithmetic")
_lanewise("vdiv", "dst = a / b.", "ab", _FLOAT, np.divide, "vector_divide")
_lanewise("vand", "dst = a & b.", "ab", _BITS, np.bitwise_and)
_lanewise("vor", "dst = a | b.", "ab", _BITS, np.bitwise_or)
_lanewise("vnot", "dst = ~a.", "a", _BITS, np.invert)
_lanewise("vshl", "dst = a << scalar; 0 once every bit has gone.", "as", _SHIFTS, np.left_shift)
_lanewise("vshr", "dst = a >> scalar, keeping the sign of signed types.", "as", _SHIFTS, np.right_shift)
_lanewise("vabs", "dst = |a|.", "a", _FLOAT, np.abs)
_lanewise("vrelu", "dst = max(a, 0).", "a", typed((F16, F32, I32)), lambda a: greater(a, 0))
_lanewise(
    "vlrelu",
    "dst = a * scalar where a is negative, else a.",
    "as",
    _FLOAT,
    lambda a, s: np.where(a < 0, a * s, a),
)
_lanewise("vexp", "dst = exp(a), rounded from float64.", "a", _FLOAT, LIBRARY["exp"], "vector_divide")
_lanewise("vln", "dst = log(a), rounded from float64.", "a", _FLOAT, LIBRARY["log"], "vector_divide")
_lanewise("vsqrt", "dst = sqrt(a).", "a", _FLOAT, np.sqrt, "vector_divide")
_lanewise(
    "vrec",
    "dst = 1 / a. A card approximates it; here it is exact.",
    "a",
    _FLOAT,
    np.reciprocal,
    "vector_estimate",
)
_lanewise(
    "vrsqrt",
    "dst = 1 / sqrt(a). A card approximates it.",
    "a",
    _FLOAT,
    lambda a: 1 / np.sqrt(a),
    "vector_estimate",
)
_lanewise("vaxpy", "dst += a * scalar.", "das", _FLOAT, lambda d, a, s: d + a * s)
_lanewise("vmla", "dst += a * b.", "dab", _FLOAT, lambda d, a, b: d + a * b, "vector_mla")
_lanewise("vcopy", "dst = a.", "a", typed(WORDS, (U8,)), lambda a: a)
_lanewise("vdup", "dst = scalar.", "s", typed((F16, BF16, F32, I16, U16, I32, U32), (I8, U8)), lambda s: s)


def _conversions(pairs: str) -> tuple[Form, ...]:
    result: list[Form] = []
    for src, dst in (map(DType, pair.split(">")) for pair in pairs.split()):
        exact = (dst.bits > src.bits and (dst.is_float or src.is_int)) or (src.is_int and dst.is_int)
        nearest_only = exact or (src, dst) == (I32, F16) or dst in (DType.E4M3, DType.E5M2)
        modes = [mode for mode in Rounding if mode is not Rounding.ODD or (src, dst) == (F32, F16)]
        result += [(src, dst, mode) for mode in ([Rounding.RINT] if nearest_only else modes)]
    return tuple(result)


_A2_CONVERSIONS = _conversions(
    "f32>f16 f32>bf16 f32>f32 f32>i16 f32>i32 f32>i64 f16>f32 f16>i8 f16>u8 f16>i16 f16>i32 bf16>f32 bf16>i32 "
    "i8>f16 u8>f16 i16>f16 i16>f32 i32>f16 i32>f32 i32>i16 i32>i64 i64>f32 i64>i32"
)
_A5_CONVERSIONS = _conversions("f32>e4m3 f32>e5m2 e4m3>f32 e5m2>f32 i8>i16 i8>i32 i16>i32 u8>u16 u8>u32 u16>u32")


def _conversion_footprints(o: Operands) -> list[Footprint]:
    both = sweep(o, o.dtype, o.to)
    return [lanes(o, "dst", Use.WRITE, o.to, both), lanes(o, "a", Use.READ, o.dtype, both)]


@instruction(
    "vconv",
    ub("dst"),
    ub("a"),
    REPEATS,
    *strides("dst", "a", blk_most=65535),
    suffixes=("dtype", "to", "rounding"),
    forms={Arch.A2: _A2_CONVERSIONS, Arch.A5: _A2_CONVERSIONS + _A5_CONVERSIONS},
    footprints=_conversion_footprints,
    cost=Cost("vector_convert", lambda o: sweep(o, o.dtype, o.to).repeats),
    spread=Flow.LANES,
    **ON_VECTOR_PIPE,
)
def vconv(o: Operands, dst: LaneView, a: LaneView) -> None:
    """Convert a. The wider type fills a repeat, so a dense narrower side has a repeat stride under 8.

    Integers saturate and NaN becomes 0. f32 to f32 rounds to an integral value. i32 to f16 multiplies by
    the core's dequantisation scale.
    """
    if (o.dtype, o.to) == (I32, F16):
        dst.write((a.read().astype(np.float32) * np.float32(bits_float(o.deq_scale))).astype(np.float16))
    else:
        dst.write(convert(a.read(), o.dtype, o.to, o.rounding))


def _compare(mnemonic: str, against: Operand) -> None:
    sources = ("a", "b") if against.kind is Kind.ADDRESS else ("a",)

    def meaning(o: Operands, dst: np.ndarray, a: LaneView, *b: LaneView) -> None:
        other = b[0].read() if b else scalar_lane(o)
        active = a.sweep.active()
        bits = np.zeros(active.shape, bool)
        bits[active] = COMPARISONS[o.test](widen(a.read(), o.dtype), widen(other, o.dtype))
        dst[:] = np.packbits(bits, bitorder="little")[: dst.size]

    a2 = (*((test, dtype) for test in COMPARISONS for dtype in FLOATS), ("eq", I32))
    a5 = tuple((test, dtype) for test in COMPARISONS for (dtype,) in _ARITHMETIC[Arch.A5] if dtype.size > 1)
    instruction(
        mnemonic,
        ub("dst"),
        ub("a"),
        against,
        REPEATS,
        *strides(*sources),
        suffixes=("test", "dtype"),
        forms={Arch.A2: a2, Arch.A5: a5},
        footprints=lambda o: [
            Strided("dst", Use.WRITE, ceil_div(sweep(o).extent, 8)),
            *(lanes(o, name, Use.READ) for name in sources),
        ],
        cost=per_repeat("vector_alu"),
        spread=compare_lanes,
        doc=f"Compare a with {against.name}. Lane k gives bit k of dst, least bit first; masked lanes give 0.",
        **ON_VECTOR_PIPE,
    )(meaning)


_compare("vcmp", ub("b"))
_compare("vcmps", _SCALAR)


def _select(mnemonic: str, otherwise: Operand) -> None:
    sources = ("a", "b") if otherwise.kind is Kind.ADDRESS else ("a",)

    def footprints(o: Operands) -> list[Footprint]:
        used = choose(o.reuse_bits, minimum(sweep(o).extent, sweep(o).width), sweep(o).extent)
        bits = Strided("bits", Use.READ, ceil_div(used, 8))
        return [lanes(o, "dst", Use.WRITE), bits, *(lanes(o, name, Use.READ) for name in sources)]

    def meaning(o: Operands, dst: LaneView, bits: np.ndarray, a: LaneView, *b: LaneView) -> None:
        active = a.sweep.active()
        chosen = np.resize(np.unpackbits(bits, bitorder="little"), active.shape)[active]
        dst.write(np.where(chosen, a.read(), b[0].read() if b else scalar_lane(o)))

    instruction(
        mnemonic,
        ub("dst"),
        ub("bits"),
        ub("a"),
        otherwise,
        REPEATS,
        *strides("dst", *sources),
        count("reuse_bits", 1, default=0),
        suffixes=("dtype",),
        forms=typed(WORDS),
        footprints=footprints,
        cost=per_repeat("vector_alu"),
        doc=f"Lane k takes a if bit k is 1, else {otherwise.name}. With `reuse_bits` each repeat starts at bit 0.",
        **ON_VECTOR_PIPE,
    )(meaning)


_select("vsel", ub("b"))
_select("vsels", _SCALAR)


@instruction(
    "vramp",
    ub("dst"),
    _SCALAR,
    REPEATS,
    *strides("dst"),
    suffixes=("dtype",),
    forms=typed((F16, F32, I16, I32)),
    footprints=lambda o: [lanes(o, "dst", Use.WRITE)],
    cost=per_repeat("vector_alu"),
    **ON_VECTOR_PIPE,
)
def vramp(o: Operands, dst: LaneView) -> None:
    """dst = scalar + the lane's number, counting on through the repeats."""
    first = widen(scalar_lane(o), o.dtype)
    dst.write((first + np.flatnonzero(dst.sweep.active()).astype(first.dtype)).astype(o.dtype.numpy))
