"""Conversions between float16 and int4. Lane k of the int4 side is nibble k from its address, low nibble first."""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import LaneView, Strided, Use
from isa_spec.formula import ceil_div
from isa_spec.instructions.vector import ON_VECTOR_PIPE, REPEATS, lanes, per_repeat, strides, sweep, ub
from isa_spec.numerics import Rounding, convert
from isa_spec.record import Operands, forms, instruction
from isa_spec.undefined import LaneTags

_HALVES = (DType.F16,)


def _nibbles(o: Operands, name: str, use: Use) -> Strided:
    return Strided(name, use, ceil_div(sweep(o).extent, 2))


def _spread_from_nibbles(o: Operands, dst: LaneTags, a: np.ndarray) -> None:
    dst.write(a[np.flatnonzero(dst.lanes.sweep.active()) // 2])


@instruction(
    "vconv_from_i4",
    ub("dst"),
    ub("a"),
    REPEATS,
    *strides("dst", blk_most=65535),
    suffixes=("dtype",),
    forms=forms(_HALVES),
    footprints=lambda o: [lanes(o, "dst", Use.WRITE), _nibbles(o, "a", Use.READ)],
    cost=per_repeat("vector_convert"),
    spread=_spread_from_nibbles,
    **ON_VECTOR_PIPE,
)
def vconv_from_i4(o: Operands, dst: LaneView, a: np.ndarray) -> None:
    """Lane k takes the signed value of nibble k of a, low nibble first."""
    lane = np.flatnonzero(dst.sweep.active())
    nibbles = a[lane // 2] >> lane % 2 * 4 & 15
    dst.write(((nibbles ^ 8) - 8).astype(o.dtype.numpy))


def _spread_to_nibbles(o: Operands, dst: np.ndarray, a: LaneTags) -> None:
    dst[:] = a.by_repeat(0).reshape(-1, 2).max(1)[: dst.size]


@instruction(
    "vconv_to_i4",
    ub("dst"),
    ub("a"),
    REPEATS,
    *strides("a", blk_most=65535),
    suffixes=("dtype", "rounding"),
    forms=forms(_HALVES, (mode for mode in Rounding if mode is not Rounding.ODD)),
    footprints=lambda o: [_nibbles(o, "dst", Use.WRITE), lanes(o, "a", Use.READ)],
    cost=per_repeat("vector_convert"),
    spread=_spread_to_nibbles,
    **ON_VECTOR_PIPE,
)
def vconv_to_i4(o: Operands, dst: np.ndarray, a: LaneView) -> None:
    """Lane k gives nibble k of dst, low nibble first. It saturates; NaN and masked lanes give 0."""
    whole = convert(a.by_repeat(0), o.dtype, DType.I8, o.rounding).clip(*DType.I4.int_range)
    pairs = whole.view(np.uint8).reshape(-1, 2)[: dst.size] & 15
    dst[:] = pairs[:, 0] | pairs[:, 1] << 4
