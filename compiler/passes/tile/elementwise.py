"""Tiles for a `Parallel` over whole tensors."""

import math
from dataclasses import replace

from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import ONE, ZERO, constant
from compiler.ir.nodes import Block, Buffer, Expr, Launch, Load, Node, Parallel, Store
from compiler.ir.traverse import find, leaves, rewrite, substitute
from compiler.passes.tile.grid import UNKNOWN_EXTENT, Tiler, bytes_per_lane, even_tile, stepping_vars
from compiler.passes.vectorise.lane_body import is_independent
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK

_PLAIN_LANES = 1024
_LEAST_LANES = 4096  # smaller transfers fall far short of full bandwidth
_TILES_PER_CORE = 4  # so that loads, work and stores overlap
_ROW_UNIT = 256  # lanes: whole repeats, and whole 512-byte requests of 16-bit data


def tile_loop(loop: Parallel, tiler: Tiler) -> Launch:
    loop = _long_axes_only(loop)
    axes, stores = list(zip(loop.vars, loop.extents, strict=True)), find(loop.body, Store)
    steps = [[var for var in stepping_vars(store, loop) or () if var] for store in stores]
    if (
        not steps
        or not axes
        or any(len(own) != len(axes) for own in steps)
        or not is_independent(loop.body, axes, axes, inside(loop, tiler.ranges))
    ):
        return tiler.on_one_core(loop)
    extent_of = dict(axes)  # rows of the first result are the rows of the tile
    loop = _merge_axes(replace(loop, vars=tuple(steps[0]), extents=tuple(extent_of[var] for var in steps[0])), tiler)
    sizes = _tile_sizes(loop, tiler)
    padded = [*(1 for _ in loop.vars[len(sizes) :]), *sizes]
    counts = [ceil_div(extent, size) for extent, size in zip(loop.extents, padded, strict=True)]

    def task(point: list[Expr]) -> Block:
        return tiler.vector_tile(loop, [index * size for index, size in zip(point, padded, strict=True)], sizes)

    return tiler.launch(counts, tiler.blocks_for(counts, tiler.context.platform.vector_cores), 1, task)


def _long_axes_only(loop: Parallel) -> Parallel:
    kept = [(var, extent) for var, extent in zip(loop.vars, loop.extents, strict=True) if extent != ONE]
    body = substitute(loop.body, dict.fromkeys(set(loop.vars) - {var for var, _ in kept}, ZERO))
    return replace(loop, vars=tuple(var for var, _ in kept), extents=tuple(extent for _, extent in kept), body=body)


def _merge_axes(loop: Parallel, tiler: Tiler) -> Parallel:
    """Two axes that every tensor holds contiguously, or not at all, are one: longer copies, and one tail."""
    for axis in reversed(range(len(loop.vars) - 1)):
        merged = _merged(loop, axis, tiler)
        loop = merged or loop
    return loop


def _merged(loop: Parallel, axis: int, tiler: Tiler) -> Parallel | None:
    (outer, inner), length = loop.vars[axis : axis + 2], loop.extents[axis + 1]
    joined = tiler.var(outer.name)
    aliases: dict[tuple[Buffer, int], Buffer] = {}

    def merge(item: Node) -> Node:
        if not isinstance(item, Load | Store) or outer not in item.indices:
            return item
        at, shape = item.indices.index(outer), item.buffer.shape
        if item.indices[at + 1 : at + 2] != (inner,) or shape[at + 1] != length or item.buffer.strides:
            return item
        if (item.buffer, at) not in aliases:
            name = tiler.context.names.fresh(f"{item.buffer.storage.name}_flat")
            flat = (*shape[:at], shape[at] * length, *shape[at + 2 :])
            aliases[item.buffer, at] = replace(item.buffer, name=name, shape=flat, alias_of=item.buffer.storage)
        return replace(
            item, buffer=aliases[item.buffer, at], indices=(*item.indices[:at], joined, *item.indices[at + 2 :])
        )

    body = rewrite(loop.body, merge)
    if any({outer, inner} & leaves(stmt) for stmt in body):
        return None
    extents = (*loop.extents[:axis], loop.extents[axis] * length, *loop.extents[axis + 2 :])
    return replace(loop, vars=(*loop.vars[:axis], joined, *loop.vars[axis + 2 :]), extents=extents, body=body)


def _tile_sizes(loop: Parallel, tiler: Tiler) -> list[int]:
    """The tile along the last two axes, or the only one."""
    extents = [UNKNOWN_EXTENT if constant(extent) is None else constant(extent) or 0 for extent in loop.extents]
    most, cores = tiler.most_lanes(bytes_per_lane(loop)), tiler.context.platform.vector_cores
    share = math.ceil(math.prod(extents) / cores)
    lanes = min(most, max(share // _TILES_PER_CORE, _LEAST_LANES) if tiler.enabled else _PLAIN_LANES)
    if tiler.enabled:  # the same number of tiles on every core
        lanes = even_tile(share, lanes, min(_ROW_UNIT, lanes))
    *outer, cols = extents
    if not outer:
        return [min(lanes, max(cols, 1))]
    widest = lanes if constant(loop.extents[-1]) is not None else min(lanes, 2 * _ROW_UNIT)
    cols = max(cols, 1) if cols <= widest else even_tile(cols, widest, min(_ROW_UNIT, widest))
    return [even_tile(outer[-1], lanes // round_up(cols, BLOCK), 1), cols]
