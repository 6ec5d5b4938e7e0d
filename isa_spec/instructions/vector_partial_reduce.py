"""Reductions of each block, and those of a repeat that also say where the result was found."""

import numpy as np

from isa_spec.footprint import Footprint, LaneView, Strided, Use
from isa_spec.formula import ceil_div
from isa_spec.instructions.vector import FLOATS, ON_VECTOR_PIPE, REPEATS, lanes, per_repeat, strides, sweep, typed, ub
from isa_spec.instructions.vector_cross_lane import REDUCTIONS, tree_reduce
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK
from isa_spec.record import Operands, count, forms, instruction
from isa_spec.undefined import Flow, LaneTags, mingled

_OPERANDS = (
    ub("dst", align=None),
    ub("a"),
    REPEATS,
    count("dst_stride", 1 << 20),
    *strides("a", blk_most=65535, rep_most=65535),
)
ORDERS = ("value_index", "index_value", "index")


def _footprints(o: Operands, results: int) -> list[Footprint]:
    repeats = (sweep(o).repeats, o.dst_stride * o.dtype.size)
    return [Strided("dst", Use.WRITE, results * o.dtype.size, (repeats,)), lanes(o, "a", Use.READ)]


def _by_block(repeats: np.ndarray) -> np.ndarray:
    return repeats.reshape(len(repeats), BLOCKS, -1)


def _spread_by_block(o: Operands, dst: np.ndarray, a: LaneTags) -> None:
    tags = mingled(_by_block(a.by_repeat(0)).max(2), _by_block(a.by_repeat(0xFF)).min(2))
    dst[:] = tags.repeat(o.dtype.size, axis=1)[:, : dst.shape[1]]


def _block_reduction(name: str) -> None:
    combine, identity = REDUCTIONS[name]

    def meaning(o: Operands, dst: np.ndarray, a: LaneView) -> None:
        results = dst.view(o.dtype.numpy)
        results[:] = tree_reduce(combine, _by_block(a.by_repeat(identity)))[:, : results.shape[1]]

    instruction(
        f"vcg{name}",
        *_OPERANDS,
        suffixes=("dtype",),
        forms=typed(FLOATS),
        footprints=lambda o: _footprints(o, ceil_div(sweep(o).body * o.dtype.size, BLOCK)),
        cost=per_repeat("vector_block_reduce"),
        spread=_spread_by_block,
        doc=f"Reduce each block to one element by `{name}`, pairwise. `dst_stride` is in elements, between repeats.\n\n"
        "In normal mode, blocks past the mask's last lane give no result.",
        **ON_VECTOR_PIPE,
    )(meaning)


def _search(name: str) -> None:
    combine, identity = REDUCTIONS[name]

    def meaning(o: Operands, dst: np.ndarray, a: LaneView) -> None:
        values, raw = a.by_repeat(identity), o.dtype.raw.numpy
        best = tree_reduce(combine, values)
        found = ((values == best[:, None]) | np.isnan(values)) & a.sweep.active()
        parts = {"value": best.view(raw), "index": found.argmax(1).astype(raw)}
        dst.view(raw)[:] = np.stack([parts[part] for part in o.order.split("_")], axis=1)

    instruction(
        f"vcarg{name}",
        *_OPERANDS,
        suffixes=("dtype", "order"),
        forms=forms(FLOATS, ORDERS),
        footprints=lambda o: _footprints(o, len(o.order.split("_"))),
        cost=per_repeat("vector_reduce"),
        spread=Flow.REDUCE,
        doc=f"Find each repeat's `{name}` and the first lane that holds it, and write what the order names.\n\n"
        "The index is an unsigned integer as wide as the value. `dst_stride` is in elements.",
        **ON_VECTOR_PIPE,
    )(meaning)


for _name in REDUCTIONS:
    _block_reduction(_name)
_search("max")
_search("min")
