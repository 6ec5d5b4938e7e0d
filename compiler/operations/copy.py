"""Copies between memories."""

from __future__ import annotations

import math
from dataclasses import replace
from operator import add, sub
from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.build import ZERO, long_axes
from compiler.ir.functions import cast
from compiler.ir.nodes import Op, View
from compiler.operations.record import operation, with_arguments
from isa_spec.footprint import Use
from isa_spec.instructions.vector_cross_lane import REDUCTIONS
from isa_spec.machine import Memory
from isa_spec.numerics import widen

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState
    from compiler.interpreter.memory import Box, Indices


def _copy_use(op: Op, name: str) -> Use | None:
    fills_region = op["src"].buffer.memory is not Memory.GM or "pad" in op.args or op["dst"].buffer.temporary
    return Use.WRITE if name == "dst" and fills_region and "atomic" not in op.args else None


@operation("copy", src=Use.READ, dst=Use.UPDATE, narrow_use=_copy_use)
def COPY(core: CoreState, op: Op) -> None:
    """Copy `src` to `dst`. Where one side is GM its extents, clamped to the declared shape, say how much moves.

    pad: in a load from GM, the value for the rest of the destination view; always 0 for L1, where a short
        copy to a tile's origin first zeroes the whole tile. Without it the rest is undefined.
    relu: from L0C, apply max(x, 0).
    transpose: from L1 to L0, `dst[i, j] = src[j, i]`. The destination's extents give the size on this path.
    atomic: "add", to add into GM.
    l2_bypass: to or from GM, allocate nothing in L2. It changes no value.
    whole_blocks: from GM to UB, leave the rest of each row's first and last blocks undefined.
    unit_flag: from L0C, the mode of the fixpipe's unit flag, an integer expression. It only orders.
    packed: to L0A or L0B, or from L0C: see `mma`.
    packed_rows: from L0C to GM, the rows of the packed matrix of which this moves only some.
    whole_tile: from L1 to L0A, use the one instruction that reorders a whole tile. It changes no value.
    receiver: from L0C to UB on the cube core, who gets it: "v0", "v1", or each half of the "rows" or "cols".
    """
    if "receiver" in op.args:
        return _send(core, op)
    src, dst = op["src"], op["dst"]
    path = core.memory_of(src.buffer), core.memory_of(dst.buffer)
    if path[0] is Memory.GM:
        sources, targets = _paired(core, src, dst)
        moving = core.inside(src.buffer, sources)
    elif path[1] is Memory.GM:
        targets, sources = _paired(core, dst, src)
        moving = np.ones((), bool)
    else:
        sources, targets = _paired_on_chip(core, op, path)
        moving = np.ones((), bool)
    if path[1] is Memory.GM:
        moving = moving & core.inside(dst.buffer, targets)
    reading = core.inside(src.buffer, sources) if path[0] is Memory.L1 else moving  # L0 tiles may pass the edge
    values = _converted(core, op, core.load_where(src.buffer, sources, moving & reading), path)
    if "atomic" in op.args:
        dtype = dst.buffer.dtype
        held = core.load_where(dst.buffer, targets, moving)
        values = REDUCTIONS[op["atomic"]][0](widen(held, dtype), widen(values, dtype))
    elif path[0] is Memory.GM:
        _pad(core, op, int(np.broadcast_to(moving, values.shape).sum()))
    return core.store_where(dst.buffer, targets, values, moving)


def _send(core: CoreState, op: Op) -> None:
    src, receiver = op["src"], op["receiver"]
    parts = {int(receiver == "v1"): src}
    if receiver in ("rows", "cols"):
        axis = len(src.origin) - 1 - (receiver == "rows")
        step = [extent // 2 if n == axis else ZERO for n, extent in enumerate(src.extents)]
        half = replace(src, extents=tuple(map(sub, src.extents, step)))
        parts = {0: half, 1: replace(half, origin=tuple(map(add, src.origin, step)))}
    for number, part in parts.items():
        COPY.meaning(core.reaching(number), with_arguments(op, src=part, receiver=None))


def _paired(core: CoreState, leader: View, follower: View) -> tuple[Indices, Indices]:
    """Every element of `leader`, and for each the element that it meets when laid on `follower` from the top-left."""
    lead, follow = core.box(leader), core.box(follower)
    own, other = long_axes(leader), long_axes(follower)
    last = len(lead.extents) - 1
    if len(other) > 1 and own and own[-1] != last and len(own) < len(other):
        own.append(last)  # a column stays a column where the other side has rows
    fits = all(lead.extents[a] <= follow.extents[b] for a, b in zip(own[::-1], other[::-1], strict=False))
    if len(own) != len(other) and not (1 < len(own) < len(other) and fits):
        return lead.indices(), follow.indices_at(np.arange(lead.size).reshape(lead.extents))
    steps = dict(zip(other[::-1], (np.indices(lead.extents, sparse=True)[axis] for axis in own[::-1]), strict=False))
    return lead.indices(), [np.asarray(first + steps.get(axis, 0)) for axis, first in enumerate(follow.origin)]


def _paired_on_chip(core: CoreState, op: Op, path: tuple[Memory, Memory]) -> tuple[Indices, Indices]:
    src, dst = core.box(op["src"]), core.box(op["dst"])
    if path[0] is Memory.L1:
        rows, cols = np.indices((1, 1, *dst.extents)[-2:], sparse=True)
        steps = [np.zeros((), int)] * len(src.origin) + ([cols, rows] if op.flag("transpose") else [rows, cols])
        sources = [np.asarray(first + step) for first, step in zip(src.origin, steps[-len(src.origin) :], strict=True)]
        return sources, dst.indices_at(rows * cols.size + cols)
    if path == (Memory.UB, Memory.UB) and _is_contiguous(src) and _is_contiguous(dst):
        positions = np.arange(min(src.size, dst.size))
        return src.indices_at(positions), dst.indices_at(positions)
    if path[1] is Memory.L1:
        return _paired(core, op["src"], op["dst"])
    return _paired(core, op["dst"], op["src"])[::-1]


def _is_contiguous(box: Box) -> bool:
    outermost = next((axis for axis, extent in enumerate(box.extents) if extent != 1), len(box.extents))
    return box.extents[outermost + 1 :] == box.buffer.dims[outermost + 1 :]


def _converted(core: CoreState, op: Op, values: np.ndarray, path: tuple[Memory, Memory]) -> np.ndarray:
    src, dst = op["src"].buffer.dtype, op["dst"].buffer.dtype
    if op.flag("relu") and path[0] is Memory.L0C:
        values = np.maximum(values, values.dtype.type(0))
    if src is not dst and core.kind is not None and path == (Memory.UB, Memory.UB):
        return core.convert(values, src, dst)
    return cast(values, src, dst)


def _pad(core: CoreState, op: Op, moved: int) -> None:
    """Set all that a load from GM does not cover, by setting the whole destination before the data lands."""
    dst = core.box(op["dst"])
    buffer, memory = dst.buffer, core.memory_of(dst.buffer)
    if "pad" not in op.args and memory is not Memory.GM:
        return core.spoil(dst)
    if memory is Memory.L1 and not any(dst.origin[-2:]) and moved < math.prod(buffer.dims[-2:]):
        dst = replace(dst, extents=(*dst.extents[:-2], *buffer.dims[-2:]))
    indices = dst.indices()
    padding = cast(core.value(op["pad"]), op["pad"].type, buffer.dtype)[0] if "pad" in op.args else 0
    return core.store_where(buffer, indices, padding, core.inside(buffer, indices))
