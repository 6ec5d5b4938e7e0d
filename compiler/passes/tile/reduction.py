"""Tiles for a reduction over a whole tensor. Each result is made on one core, from pieces of its axis in turn."""

import math
from dataclasses import replace
from functools import partial

from compiler.analysis.ranges import inside
from compiler.errors import CompileError
from compiler.ir.arithmetic import ceil_div, product
from compiler.ir.build import ONE, ZERO, call, cast, constant, swapped_if, view, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, Lanes, Launch, Map, Op, Stmt, View
from compiler.operations.copy import COPY
from compiler.operations.reduce import REDUCE, identity_of
from compiler.passes.tile.grid import UNKNOWN_EXTENT, Tiler, discard, even_tile
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, Memory

_MOST_LANES = 8192
_WIDEST = 2048


def tile_reduction(op: Op, tiler: Tiler) -> Launch:
    src, dst, how = op["src"], op["dst"], op["how"]
    if any(side != whole(side.buffer) for side in (src, dst)):
        raise CompileError("outside T.Kernel a reduction takes whole tensors, not slices", op.loc)
    axis = (constant(op["axis"]) or 0) % len(src.extents)
    outer, length, inner = product(src.extents[:axis]), src.extents[axis], product(src.extents[axis + 1 :])
    along_rows = inner == ONE
    batch, kept = (ONE, outer) if along_rows else (outer, inner)
    order = partial(swapped_if, not along_rows)  # from (results, reduced) to the tensor's own order
    source = _reshaped(src.buffer, (batch, *order(kept, length)), tiler)
    result = _reshaped(dst.buffer, (batch, kept), tiler)
    results, piece = _tile_sizes(tiler, kept, length, batch, along_rows)
    dtype = src.buffer.dtype
    wide = DType.F32 if dtype.is_float else dtype

    def task(point: list[Expr]) -> Block:
        first = point[1] * results
        count = tiler.piece(first, results, kept)

        def line(name: str, kind: DType) -> View:
            return view(tiler.buffer(name, kind, [results], Memory.UB), [0], [count])

        total, out, target = (
            line("total", wide),
            line(f"{dst.buffer.name}_ub", dtype),
            view(result, (point[0], first), (1, count)),
        )
        pieces = For(tiler.var("piece"), ZERO, ceil_div(length, piece), (), stages=2, loc=op.loc)
        tiler.ranges = inside(pieces, tiler.ranges)
        extents = order(count, tiler.piece(pieces.var * piece, piece, length))
        tile, widened = (
            view(tiler.buffer(f"{src.buffer.name}_ub", kind, order(results, piece), Memory.UB), (0, 0), extents)
            for kind in (dtype, wide)
        )
        region = view(source, (point[0], *order(first, pieces.var * piece)), (1, *extents))
        body: list[Stmt] = [discard(tile, op.loc), discard(widened, op.loc), COPY(src=region, dst=tile, loc=op.loc)]
        body += [Map(widened, cast(Lanes(tile), wide), loc=op.loc)] if wide is not dtype else []
        body.append(
            REDUCE(
                src=tile if wide is dtype else widened,
                dst=total,
                how=how,
                axis=int(along_rows),
                accumulate=True,
                loc=op.loc,
            )
        )
        value = Lanes(total)
        earlier: list[Stmt] = [COPY(src=target, dst=out, loc=op.loc)] if op.flag("accumulate") else []
        combined = call(how, cast(Lanes(out), wide), value) if earlier else value
        finish = Map(out, cast(combined, dtype), loc=op.loc), COPY(src=out, dst=target, loc=op.loc)
        start = discard(total, op.loc), discard(out, op.loc), Map(total, identity_of(how, wide), loc=op.loc)
        return *start, replace(pieces, body=tuple(body)), *earlier, *finish

    counts = [batch, ceil_div(kept, results)]
    return tiler.launch(counts, tiler.blocks_for(counts, tiler.context.platform.vector_cores), 1, task)


def _reshaped(buffer: Buffer, shape: tuple[Expr, ...], tiler: Tiler) -> Buffer:
    return replace(buffer, name=tiler.context.names.fresh(f"{buffer.name}_flat"), shape=shape, alias_of=buffer.storage)


def _tile_sizes(tiler: Tiler, kept: Expr, length: Expr, batch: Expr, along_rows: bool) -> tuple[int, int]:
    """How many results a tile makes, and how much of the reduced axis it holds."""
    results, reduced, batches = (
        UNKNOWN_EXTENT if constant(n) is None else max(constant(n) or 0, 1) for n in (kept, length, batch)
    )
    lanes = min(tiler.most_lanes(8), _MOST_LANES)
    share = math.ceil(results / math.ceil(tiler.context.platform.vector_cores / batches))
    if along_rows:
        piece = even_tile(reduced, min(lanes, _WIDEST), BLOCK)
        return even_tile(share, lanes // piece, 1), piece
    width = even_tile(round_up(share, BLOCK), min(lanes, _WIDEST), BLOCK)
    return width, even_tile(reduced, lanes // width, 1)
