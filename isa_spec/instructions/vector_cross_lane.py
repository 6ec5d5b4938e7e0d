"""Vector instructions that combine or rearrange lanes."""

from collections.abc import Callable

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Lanes, LaneView, Strided, Use
from isa_spec.instructions.vector import (
    FLOATS,
    ON_VECTOR_PIPE,
    REPEATS,
    WORDS,
    lanes,
    per_repeat,
    strides,
    sweep,
    typed,
    ub,
)
from isa_spec.machine import BLOCK
from isa_spec.numerics import greater, lesser
from isa_spec.record import Cost, Operands, count, instruction
from isa_spec.undefined import Flow

REDUCTIONS: dict[str, tuple[Callable[..., np.ndarray], float]] = {
    "add": (np.add, -0.0),
    "max": (greater, -np.inf),
    "min": (lesser, np.inf),
}
"""Each reduction's operation, and the value that leaves its other operand unchanged."""


def tree_reduce(combine: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
    """Combine neighbours along the last axis until one is left, rounding at every level."""
    while values.shape[-1] > 1:
        values = combine(values[..., 0::2], values[..., 1::2])
    return values[..., 0]


def _repeat_reduction(name: str) -> None:
    combine, identity = REDUCTIONS[name]

    def meaning(o: Operands, dst: np.ndarray, a: LaneView) -> None:
        dst.view(o.dtype.numpy)[:, 0] = tree_reduce(combine, a.by_repeat(identity))

    instruction(
        f"vc{name}",
        ub("dst", align=None),
        ub("a"),
        REPEATS,
        count("dst_stride", 65535, default=1),
        *strides("a", blk_most=65535, rep_most=65535),
        suffixes=("dtype",),
        forms=typed(FLOATS),
        footprints=lambda o: [
            Strided("dst", Use.WRITE, o.dtype.size, ((sweep(o).repeats, o.dst_stride * o.dtype.size),), dtype=o.dtype),
            lanes(o, "a", Use.READ),
        ],
        cost=per_repeat("vector_reduce"),
        spread=Flow.REDUCE,
        doc=f"Reduce each repeat to one element by `{name}`, pairwise. `dst_stride` is in elements.",
        **ON_VECTOR_PIPE,
    )(meaning)


for _name in REDUCTIONS:
    _repeat_reduction(_name)


@instruction(
    "vbrcb",
    ub("dst"),
    ub("a"),
    REPEATS,
    *strides("dst", blk_most=65535, rep_most=4095),
    suffixes=("dtype",),
    forms=typed(WORDS),
    footprints=lambda o: [
        Strided("dst", Use.WRITE, BLOCK, ((o.repeat, o.dst_rep * BLOCK), (8, o.dst_blk * BLOCK))),
        Strided("a", Use.READ, o.repeat * 8 * o.dtype.size),
    ],
    cost=Cost("vector_alu", lambda o: o.repeat),
    spread=Flow.MOVE,
    **ON_VECTOR_PIPE,
)
def vbrcb(o: Operands, dst: np.ndarray, a: np.ndarray) -> None:
    """Each repeat takes the next 8 elements of a, and fills one block with each. It ignores the mask."""
    dst.view(o.dtype.numpy)[:] = a.view(o.dtype.numpy).reshape(-1, 8, 1).copy()


@instruction(
    "vgather",
    ub("dst"),
    ub("table", align=None),
    ub("offsets"),
    REPEATS,
    count("table_bytes", 1 << 20),
    *strides("dst"),
    suffixes=("dtype",),
    forms=typed(WORDS),
    footprints=lambda o: [
        lanes(o, "dst", Use.WRITE),
        Strided("table", Use.READ, o.table_bytes * (sweep(o).repeats > 0)),
        Lanes("offsets", Use.READ, DType.U32, sweep(o), 1, sweep(o).width // 8),
    ],
    cost=Cost("vector_gather", lambda o: sweep(o).extent),
    **ON_VECTOR_PIPE,
)
def vgather(o: Operands, dst: LaneView, table: np.ndarray, offsets: LaneView) -> None:
    """Lane k takes the element at the uint32 byte offset `offsets[k]` in the table.

    Offsets round down to whole elements. A lane whose offset is outside the table is undefined: all ones.
    """
    elements = table[: table.size - table.size % o.dtype.size].view(o.dtype.numpy)
    padded = np.append(elements, ~o.dtype.numpy.type(0))
    dst.write(padded[np.minimum(offsets.read() // o.dtype.size, len(elements))])
