"""Vector instructions that pack, transpose or gather elements without looking at them. All ignore the mask."""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div
from isa_spec.instructions.vector import MOST_REPEATS, ON_VECTOR_PIPE, REPEATS, WORDS, strides, typed, ub
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.record import Cost, Operands, count, forms, instruction
from isa_spec.undefined import Flow

PATTERNS = {"p1111": (0, 1), "p0101": (0, 2), "p1010": (1, 2)}
PATTERNS |= {"p0001": (0, 4), "p0010": (1, 4), "p0100": (2, 4), "p1000": (3, 4)}
"""The built-in bit masks, each as the first lane that it keeps and the step to the next."""
MOST_PACKED_LANES = MOST_REPEATS * REPEAT // DType.U32.size
TRANSPOSE_SIDE = 16
BLOCKS = REPEAT // BLOCK
"""In a repeat."""
_ANY_UB_SIZE = 1 << 20


def _repeats_over(lanes: Number, dtype: DType) -> Number:
    return ceil_div(lanes * dtype.size, REPEAT)


def _pick_footprints(o: Operands) -> list[Strided]:
    first, step = PATTERNS[o.pattern]
    kept = ceil_div(o.lanes - first, step)
    return [Strided("dst", Use.WRITE, kept * o.dtype.size), Strided("a", Use.READ, o.lanes * o.dtype.size)]


@instruction(
    "vpick",
    ub("dst"),
    ub("a"),
    count("lanes", MOST_PACKED_LANES),
    suffixes=("dtype", "pattern"),
    forms=forms(WORDS, PATTERNS),
    footprints=_pick_footprints,
    cost=Cost("vector_compress", lambda o: _repeats_over(o.lanes, o.dtype)),
    spread=Flow.MOVE,
    **ON_VECTOR_PIPE,
)
def vpick(o: Operands, dst: np.ndarray, a: np.ndarray) -> None:
    """Pack those of a's first `lanes` elements that a built-in bit mask keeps. It ignores the core's mask.

    The pattern covers four lanes, the first on the right, and repeats.
    """
    first, step = PATTERNS[o.pattern]
    dst.view(o.dtype.numpy)[:] = a.view(o.dtype.numpy)[first::step].copy()


def _compress_footprints(o: Operands) -> list[Strided]:
    blocks = ceil_div(o.lanes * o.dtype.size, BLOCK)
    return [
        Strided("dst", Use.UPDATE, o.room * o.dtype.size, discards_old=1),
        Strided("a", Use.READ, BLOCK, ((o.repeat, o.a_rep * BLOCK), (blocks, o.a_blk * BLOCK))),
        Strided("bits", Use.READ, ceil_div(o.lanes, 8), ((o.repeat, o.bits_rep * BLOCK),)),
    ]


@instruction(
    "vcompress",
    ub("dst"),
    ub("a"),
    ub("bits"),
    REPEATS,
    count("lanes", _ANY_UB_SIZE),
    count("room", _ANY_UB_SIZE),
    *strides("a", rep_most=65535),
    count("bits_rep", 255, default=0),
    suffixes=("dtype",),
    forms=typed(WORDS),
    footprints=_compress_footprints,
    cost=Cost("vector_compress", lambda o: o.repeat * _repeats_over(o.lanes, o.dtype)),
    **ON_VECTOR_PIPE,
)
def vcompress(o: Operands, dst: np.ndarray, a: np.ndarray, bits: np.ndarray) -> None:
    """Pack the elements of a whose bit is set, from the first `lanes` of each repeat. It ignores the core's mask.

    At most `room` elements are written, and the rest of dst keeps its value.
    """
    if a.size:
        elements = a.reshape(o.repeat, -1).view(o.dtype.numpy)[:, : o.lanes]
        kept = elements[np.unpackbits(bits, axis=1, count=o.lanes, bitorder="little").astype(bool)][: o.room]
        dst.view(o.dtype.numpy)[: kept.size] = kept


def _square(o: Operands, name: str, use: Use) -> Strided:
    repeat_stride, row_stride = getattr(o, f"{name}_rep"), getattr(o, f"{name}_row")
    loops = (o.repeat, repeat_stride * BLOCK), (TRANSPOSE_SIDE, row_stride * BLOCK)
    return Strided(name, use, TRANSPOSE_SIDE * o.dtype.size, loops)


@instruction(
    "vtranspose",
    ub("dst"),
    ub("a"),
    REPEATS,
    *(count(f"{name}_{stride}", 65535) for name in ("dst", "a") for stride in ("row", "rep")),
    suffixes=("dtype",),
    forms=typed(WORDS),
    footprints=lambda o: [_square(o, "dst", Use.WRITE), _square(o, "a", Use.READ)],
    cost=Cost("vector_transpose", lambda o: o.repeat * _repeats_over(TRANSPOSE_SIDE**2, o.dtype)),
    spread=Flow.MOVE,
    **ON_VECTOR_PIPE,
)
def vtranspose(o: Operands, dst: np.ndarray, a: np.ndarray) -> None:
    """Each repeat transposes a square of 16 by 16 elements. Strides are in blocks. It ignores the mask."""
    dst[:] = a.view(o.dtype.numpy).swapaxes(1, 2).copy().view(np.uint8)


@instruction(
    "vgatherb",
    ub("dst"),
    ub("table"),
    ub("offsets"),
    REPEATS,
    count("table_bytes", _ANY_UB_SIZE),
    *strides("dst"),
    footprints=lambda o: [
        Strided("dst", Use.WRITE, BLOCK, ((o.repeat, o.dst_rep * BLOCK), (BLOCKS, o.dst_blk * BLOCK))),
        Strided("table", Use.READ, o.table_bytes * (o.repeat > 0)),
        Strided("offsets", Use.READ, o.repeat * BLOCKS * DType.U32.size),
    ],
    cost=Cost("vector_gather_block", lambda o: o.repeat),
    **ON_VECTOR_PIPE,
)
def vgatherb(o: Operands, dst: np.ndarray, table: np.ndarray, offsets: np.ndarray) -> None:
    """Block k takes the 32 bytes at the uint32 byte offset `offsets[k]` in the table. It ignores the mask.

    Bytes outside the table are undefined: all ones.
    """
    places = offsets.view(np.uint32).reshape(-1, BLOCKS, 1) + np.arange(BLOCK)
    dst[:] = np.append(table, np.uint8(0xFF))[np.minimum(places, table.size)]
