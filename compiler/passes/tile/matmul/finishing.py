"""The vector cores' work on sums of products: a tile's epilogue, and the sum of the parts of a split K."""

import math
from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.arithmetic import minimum
from compiler.ir.build import ONE, ZERO, call, expr, view, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, Load, Op, Parallel, Stmt, Store, View
from compiler.ir.traverse import rewrite_statements
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.passes.tile.grid import Tiler, bytes_per_lane, discard, even_tile
from compiler.passes.tile.matmul.dealing import on_vector_cores
from compiler.passes.tile.matmul.epilogue import Epilogue
from compiler.passes.tile.matmul.problem import size_of
from isa_spec.formula import ceil_div
from isa_spec.machine import Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_ROW_UNIT = 64  # lanes: a whole repeat of sums, and whole sectors of 16-bit results
_LEAST_STRIP_LANES = 4096


def _vector_tile(
    loop: Parallel, starts: list[Expr], sizes: tuple[int, int], tiler: Tiler, ends: tuple[Expr, ...] = ()
) -> Block:
    """Its loads may spoil the rest of each row, or a ragged one would have to be staged."""

    def widened(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Op) and stmt.operation is COPY and "pad" not in stmt.args:
            tile = stmt["dst"]
            if tile.buffer.memory is Memory.UB and stmt["src"].extents[-1] == tile.extents[-1] != ONE:
                stmt = with_arguments(stmt, dst=replace(tile, extents=(*tile.extents[:-1], tile.buffer.shape[-1])))
        yield stmt

    return rewrite_statements(tiler.vector_tile(loop, starts, sizes, ends), widened)


def finish_tile(
    epilogue: Epilogue, own: View, size: tuple[Expr, Expr], corner: list[Expr], room: float, tiler: Tiler
) -> Stmt:
    """Each vector core takes a part of this `size` of a tile of products, in strips, and makes the results from them.

    `own` is where it finds them, and `room` is the share of UB that it may use.
    """
    (half, tile_n), (height, width) = map(size_of, own.extents[-2:]), size
    (row, column), top = epilogue.loop.vars[-2:], corner[-2] + tiler.sub_block * height
    place = (*own.origin[:-2], own.origin[-2] + row - top, column - corner[-1])
    loop = epilogue.reading(Load(own.buffer, place))
    m, n = loop.extents[-2:]
    ends = (
        m if height == expr(half) else minimum(m, top + height, tiler.ranges),
        n if width == expr(tile_n) else minimum(n, corner[-1] + width, tiler.ranges),
    )
    # Several strips overlap their own loads, work and stores, which shows on the last tile.
    lanes = min(int(tiler.most_lanes(bytes_per_lane(loop)) * room), max(half * tile_n // 4, _LEAST_STRIP_LANES))
    rows = max(count for count in range(1, half + 1) if half % count == 0 and (count == 1 or count * tile_n <= lanes))
    strips = For(tiler.var("strip"), ZERO, expr(half // rows), (), stages=2, independent=True, loc=loop.loc)
    with tiler.inside(strips):
        body = _vector_tile(loop, [*corner[:-2], top + strips.var * rows, corner[-1]], (rows, tile_n), tiler, ends)
    return replace(strips, body=body)


def finish_sums(epilogue: Epilogue, partials: Buffer, blocks: int, tiler: Tiler) -> Stmt:
    """All the vector cores share out the result, add up its parts in the order of K, and finish it."""
    loop, parts, dtype = epilogue.loop, partials.dims[0], partials.dtype
    *batch, m, n = (size_of(extent) for extent in loop.extents)
    share = ceil_div(math.prod(batch) * m * n, blocks * VECTOR_CORES_PER_CUBE)
    lanes = min(tiler.most_lanes(bytes_per_lane(loop) + parts * dtype.size), max(share, _ROW_UNIT))
    columns = even_tile(n, lanes, _ROW_UNIT)
    rows = even_tile(m, max(ceil_div(lanes, columns) if lanes == share else lanes // columns, 1), 1)
    counts = [*loop.extents[:-2], expr(ceil_div(m, rows)), expr(ceil_div(n, columns))]
    stack, total = (
        tiler.buffer(f"{partials.name}_ub", dtype, shape, Memory.UB)
        for shape in ((parts, rows, columns), (rows, columns))
    )

    def task(point: list[Expr]) -> Block:
        corner, (row, column) = [*point[:-2], point[-2] * rows, point[-1] * columns], loop.vars[-2:]
        size = tiler.piece(corner[-2], rows, expr(m)), tiler.piece(corner[-1], columns, expr(n))
        loads, sums = (For(tiler.var("part"), expr(first), expr(parts), (), loc=loop.loc) for first in (0, 2))
        source = view(partials, (loads.var, *corner), (1, *(1 for _ in batch), *size))
        load = COPY(src=source, dst=view(stack, (loads.var, 0, 0), (1, rows, columns)), loc=loop.loc)

        def adding(part: Expr, is_first: bool = False) -> Stmt:
            lane = tiler.var("i"), tiler.var("j")
            value = call(
                "add", Load(stack, (ZERO, *lane)) if is_first else Load(total, lane), Load(stack, (part, *lane))
            )
            return Parallel(lane, (size[0], expr(columns)), (Store(total, lane, value, loc=loop.loc),), loc=loop.loc)

        finish = epilogue.reading(Load(total, (row - corner[-2], column - corner[-1])))
        return (
            *(discard(whole(tile), loop.loc) for tile in (stack, total)),
            replace(loads, body=(load,)),
            adding(ONE, is_first=True),
            replace(sums, body=(adding(sums.var),)),
            *_vector_tile(finish, corner, (rows, columns), tiler),
        )

    return on_vector_cores(counts, blocks, 2, task, tiler)
