"""Operations whose author gives the repeats and strides, as the vector unit takes them.

Each view is a contiguous run from the operand's address to the end of its buffer. Strides named `blk` and `rep` are
in blocks: block b of repeat r lies `r * rep + b * blk` blocks in. The `repeat` count keeps within every run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from compiler.ir.arithmetic import product
from compiler.ir.build import constant
from compiler.ir.nodes import Op, View
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.machine import BLOCK, REPEAT

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

_REDUCERS: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def _elements(core: CoreState, view: View) -> np.ndarray:
    """A run in place, with the padding that ends its buffer."""
    return core.raw(view).view(view.buffer.dtype.numpy)


def _places(core: CoreState, op: Op, name: str, lanes: int | None = None) -> np.ndarray:
    """Where the first `lanes` lanes of an operand lie, shaped (repeats, lanes)."""
    per_block = BLOCK // op[name].buffer.dtype.size
    block, within = np.divmod(np.arange(BLOCKS * per_block if lanes is None else lanes), per_block)
    repeat = np.arange(core.scalar(op["repeat"]))[:, None]
    return (repeat * core.scalar(op[f"{name}_rep"]) + block * core.scalar(op[f"{name}_blk"])) * per_block + within


def _write_results(core: CoreState, op: Op, results: np.ndarray) -> None:
    """Row r of the results goes `r * dst_stride` elements in."""
    repeat, within = np.indices(results.shape)
    _elements(core, op["dst"])[repeat * core.scalar(op["dst_stride"]) + within] = results


def _blocks_at(core: CoreState, op: Op, count: int) -> np.ndarray:
    """The blocks of `src` at the first byte `offsets`, shaped (count, 32)."""
    offsets = core.read_flat(op["offsets"], count).view(np.uint32)
    table = np.append(core.raw(op["src"]), np.uint8(0xFF))
    return table[np.minimum(offsets[:, None] + np.arange(BLOCK), table.size - 1)]


def _filled_use(op: Op, name: str) -> Use | None:
    dst = op["dst"]
    is_dense = (constant(op["dst_blk"]), constant(op["dst_rep"])) == (1, BLOCKS)
    fills = op["repeat"] * REPEAT == product(dst.extents) * dst.buffer.dtype.size
    return Use.WRITE if name == "dst" and is_dense and fills else None


@operation("gather_blocks", src=Use.READ, offsets=Use.READ, dst=Use.UPDATE, narrow_use=_filled_use)
def GATHER_BLOCKS(core: CoreState, op: Op) -> None:
    """Block b of repeat r takes the 32 bytes at byte `offsets[8 * r + b]` of `src`."""
    places = _places(core, op, "dst")
    blocks = _blocks_at(core, op, len(places) * BLOCKS)
    _elements(core, op["dst"])[places] = blocks.view(op["dst"].buffer.dtype.numpy).reshape(places.shape)


@operation("fill_blocks", src=Use.READ, dst=Use.UPDATE, narrow_use=_filled_use)
def FILL_BLOCKS(core: CoreState, op: Op) -> None:
    """Element `8 * r + b` of `src` fills block b of repeat r."""
    places = _places(core, op, "dst")
    values = _elements(core, op["src"])[: len(places) * BLOCKS]
    _elements(core, op["dst"])[places] = values.repeat(places.shape[1] // BLOCKS).reshape(places.shape)


@operation("fill_lanes", dst=Use.UPDATE)
def FILL_LANES(core: CoreState, op: Op) -> None:
    """In each repeat, set the lanes whose bit is set in the 64 `bits` to `value`."""
    bits = core.scalar(op["bits"])
    chosen = [lane for lane in range(64) if bits >> lane & 1]
    _elements(core, op["dst"])[_places(core, op, "dst")[:, chosen]] = core.value(op["value"])[0]


@operation("compress", src=Use.READ, bits=Use.READ, dst=Use.UPDATE)
def COMPRESS(core: CoreState, op: Op) -> None:
    """Of the first `lanes` in each repeat, pack those whose bit is set, while `dst` has room.

    The bits of repeat r start `r * bits_rep` blocks into `bits`.
    """
    places = _places(core, op, "src", core.scalar(op["lanes"]))
    repeat, lane = np.indices(places.shape)
    chosen = core.raw(op["bits"])[repeat * core.scalar(op["bits_rep"]) * BLOCK + lane // 8] >> lane % 8 & 1
    core.write_flat(op["dst"], _elements(core, op["src"])[places[chosen == 1]][: core.box(op["dst"]).size])


def _lanes(core: CoreState, op: Op) -> np.ndarray:
    return _elements(core, op["src"])[_places(core, op, "src", core.scalar(op["lanes"]))]


@operation("reduce_blocks", src=Use.READ, dst=Use.UPDATE)
def REDUCE_BLOCKS(core: CoreState, op: Op) -> None:
    """Reduce, by `how`, each block's share of the first `lanes` of a repeat, to `dst[r * dst_stride + b]`."""
    values = _lanes(core, op)
    if values.size:
        starts = np.arange(0, values.shape[1], BLOCK // values.itemsize)
        _write_results(core, op, _REDUCERS[op["how"]].reduceat(values.astype(np.float64), starts, axis=1))


@operation("reduce_repeats", src=Use.READ, dst=Use.UPDATE)
def REDUCE_REPEATS(core: CoreState, op: Op) -> None:
    """Reduce the first `lanes` of each repeat by `how`, to `dst[r * dst_stride]` and on.

    order: "value", "index", "value_index" or "index_value". An index is the first lane that holds the value, as
        raw unsigned bits.
    """
    values, dtype = _lanes(core, op), op["src"].buffer.dtype
    if values.size:
        parts: dict[str, Any] = {
            "value": _REDUCERS[op["how"]].reduce(values.astype(np.float64), axis=1).astype(dtype.numpy),
            "index": (np.argmax if op["how"] == "max" else np.argmin)(values, axis=1).astype(dtype.raw.numpy),
        }
        _write_results(core, op, np.stack([parts[part].view(dtype.numpy) for part in op["order"].split("_")], axis=1))


@operation("sum_runs", src=Use.READ, dst=Use.UPDATE)
def SUM_RUNS(core: CoreState, op: Op) -> None:
    """`dst[r]` is the sum of the `lanes` elements from `src[r * pitch]`, for a constant `pitch`.

    total: add those sums up too, into `dst[0]`.
    """
    repeat, lane = np.indices((core.scalar(op["repeat"]), core.scalar(op["lanes"])))
    values = _elements(core, op["src"])[repeat * core.scalar(op["pitch"]) + lane].astype(np.float64)
    core.write_flat(op["dst"], np.atleast_1d(values.sum(None if op.flag("total") else 1)))


@operation("interpolate", src=Use.READ, offsets=Use.READ, weights=Use.READ, dst=Use.UPDATE)
def INTERPOLATE(core: CoreState, op: Op) -> None:
    """The first `lanes` of repeat r are a weighted sum of `terms` repeats gathered by block, in float16.

    With `q = r * terms + h`, block b of term h is at byte `offsets[8 * q + b]` of `src`. Its weight is `weights[q]`.

    per_block: the weight is `weights[8 * q + b]`.
    """
    places = _places(core, op, "dst", core.scalar(op["lanes"]))
    repeats, terms, each = len(places), core.scalar(op["terms"]), BLOCKS if op.flag("per_block") else 1
    blocks = _blocks_at(core, op, repeats * terms * BLOCKS).view(np.float16).astype(np.float64)
    weights = core.read_flat(op["weights"], repeats * terms * each).reshape(repeats, terms, each, 1)
    sums = (blocks.reshape(repeats, terms, BLOCKS, BLOCK // 2) * weights).sum(1)
    _elements(core, op["dst"])[places] = sums.reshape(repeats, REPEAT // 2)[:, : places.shape[1]]
