"""Tiles for a gemm over whole tensors. An epilogue runs on the vector cores while the cube does the next tile."""

import math
from dataclasses import replace
from itertools import product

from compiler.analysis.ranges import inside
from compiler.analysis.regions import share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import ceil_div, compare, maximum
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, call, cast, const, constant, expr, swapped_if, view, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, Launch, Load, Op, Parallel, Stmt, Store, View
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.passes.fuse import forward_stores, identity_indices
from compiler.passes.infer_scopes import check_multiply_types
from compiler.passes.tile.grid import UNKNOWN_EXTENT, Tiler, bytes_per_lane, even_tile
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions import OPCODES
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory

_SIDES = (32, 64, 128, 256)
_PLAIN_SIDE = 64
_ROW_BYTES = 512  # of K in one load: a whole GM request
# Rough rates, used only to rank tiles against each other.
_BYTES_PER_CYCLE, _CYCLES_PER_TILE = 64, 600


def tile_gemm(gemm: Op, epilogue: Parallel | None, tiler: Tiler) -> Launch:
    check_multiply_types(gemm, tiler.context)
    a, b, c = gemm["a"], gemm["b"], gemm["c"]
    if any(share_bytes(c.buffer, operand.buffer) for operand in (a, b)):
        raise CompileError(f"{c.buffer.name} is both the result of this gemm and an operand", gemm.loc)
    *batch, m, n = c.extents
    k = a.extents[-1 - gemm.flag("transpose_a")]
    dtype, accumulator = a.buffer.dtype, accumulator_of(a.buffer.dtype)
    tm, tn, tk = _tile_sizes(tiler, dtype, *(_estimate(extent) for extent in (math.prod(batch, start=ONE), m, n, k)))
    counts = [*batch, ceil_div(m, tm), ceil_div(n, tn)]
    blocks = tiler.blocks_for(counts, tiler.context.platform.cube_cores)
    stores_directly = OPCODES["fixpipe"].supports(tiler.context.platform.arch, accumulator, c.buffer.dtype)
    finished = epilogue is None and gemm.flag("init") and stores_directly
    total = whole(tiler.buffer(f"{c.buffer.name}_l0c", accumulator, (tm, tn), Memory.L0C))

    def task(point: list[Expr]) -> Block:
        *outer, row, col = *point[:-2], point[-2] * tm, point[-1] * tn
        step = tiler.var("k")
        steps = For(step, ZERO, maximum(ceil_div(k, tk), 1, tiler.ranges), (), stages=2, loc=gemm.loc)
        body: list[Stmt] = []
        operands = {}
        for name, place, size, ends in (
            ("a", (row, step * tk), (tm, tk), (m, k)),
            ("b", (step * tk, col), (tk, tn), (k, n)),
        ):
            transposed = gemm.flag(f"transpose_{name}")
            corner, limits = swapped_if(transposed, *place), swapped_if(transposed, *ends)
            shape = swapped_if(transposed, *size)
            source: View = gemm[name]
            operands[name] = whole(tiler.buffer(f"{source.buffer.name}_l1", dtype, shape, Memory.L1))
            region = _tile_of(source, outer, corner, shape, limits, tiler, steps)
            ragged_k = constant(k % tk) != 0 or constant(k) in (
                0,
                None,
            )  # rows and columns past the end are never stored
            body.append(COPY(src=region, dst=operands[name], pad=const(0, dtype) if ragged_k else None, loc=gemm.loc))
        transposes = {name: gemm.flag(name) for name in ("transpose_a", "transpose_b")}
        body.append(GEMM(**operands, c=total, init=compare("eq", step, 0), **transposes, loc=gemm.loc))
        multiply = replace(steps, body=tuple(body))
        if finished:
            return multiply, COPY(
                src=total, dst=_tile_of(c, outer, (row, col), (tm, tn), (m, n), tiler, steps), loc=gemm.loc
            )
        workspace = replace(
            tiler.buffer(f"{c.buffer.name}_tiles", accumulator, (blocks, tm, tn), Memory.GM), handoff=True
        )
        store = COPY(src=total, dst=view(workspace, (tiler.block, 0, 0), (1, tm, tn)), loc=gemm.loc)
        return multiply, store, _finish(gemm, epilogue, workspace, [*outer, row, col], tiler)

    return tiler.launch(counts, blocks, 2, task)


def _estimate(extent: Expr) -> int:
    known = constant(extent)
    return UNKNOWN_EXTENT if known is None else max(known, 1)


def _tile_of(
    source: View, batch: list[Expr], corner: tuple, shape: tuple, limits: tuple, tiler: Tiler, loop: For
) -> View:
    """One tile of an operand. A copy stops at the tensor's edge by itself, but not at that of a slice."""
    *lead, _, _ = source.extents
    indices = [ZERO if extent == ONE else index for extent, index in zip(lead[::-1], batch[::-1], strict=False)][::-1]
    indices = [*(ZERO for _ in lead[len(indices) :]), *indices]
    origin = [start + index for start, index in zip(source.origin, (*indices, *corner), strict=True)]
    outer, tiler.ranges = tiler.ranges, inside(loop, tiler.ranges)
    at_edge = [
        start + extent == size
        for start, extent, size in zip(source.origin, source.extents, source.buffer.shape, strict=True)
    ]
    extents = [
        size if edge else tiler.piece(at, size, limit)
        for at, size, limit, edge in zip(corner, shape, limits, at_edge[-2:], strict=True)
    ]
    tiler.ranges = outer
    return view(source.buffer, origin, [*(1 for _ in lead), *extents])


def _tile_sizes(tiler: Tiler, dtype: DType, batch: int, m: int, n: int, k: int) -> tuple[int, int, int]:
    platform, unit = tiler.context.platform, max(FRACTAL_ROWS, BLOCK // dtype.size)

    def cycles(tile: tuple[int, int]) -> float:
        rows, cols = tile
        rounds = math.ceil(batch * math.ceil(m / rows) * math.ceil(n / cols) / platform.cube_cores)
        multiply = rows * cols * dtype.size / (FRACTAL_ROWS * FRACTAL_ROWS * BLOCK)
        load = (rows + cols) * dtype.size / _BYTES_PER_CYCLE
        return rounds * (k * max(multiply, load) + rows * cols * 2 / _BYTES_PER_CYCLE + _CYCLES_PER_TILE)

    sides = _SIDES if tiler.enabled else (_PLAIN_SIDE,)
    tiles = product(*(sorted({min(side, round_up(extent, unit)) for side in sides}) for extent in (m, n)))
    fitting = [(rows, cols) for rows, cols in tiles if rows * cols * 4 <= platform.capacity[Memory.L0C]]
    tm, tn = min(fitting or [(unit, unit)], key=cycles)
    deepest = min(platform.capacity[Memory.L1] // (2 * (tm + tn)), _ROW_BYTES) // dtype.size
    return (
        tm,
        tn,
        even_tile(k, deepest if tiler.enabled else _PLAIN_SIDE, unit if k <= deepest else min(4 * unit, deepest)),
    )


def _finish(gemm: Op, epilogue: Parallel | None, workspace: Buffer, corner: list[Expr], tiler: Tiler) -> Stmt:
    """Each vector core takes half the rows of a tile of products, in strips, and makes the results from them."""
    c, (_, tm, tn) = gemm["c"], workspace.dims
    loop = epilogue or Parallel(tuple(tiler.var("i") for _ in c.extents), c.extents, (), loc=gemm.loc)
    own = tuple(start + index for start, index in zip(c.origin, identity_indices(loop), strict=True))
    value: Expr = Load(workspace, (tiler.block, loop.vars[-2] - corner[-2], loop.vars[-1] - corner[-1]))
    init = gemm.args.get("init", FALSE)
    if init != TRUE:
        value = call("select", init, value, call("add", cast(Load(c.buffer, own), workspace.dtype), value))
    loop = replace(loop, body=(Store(c.buffer, own, cast(value, c.buffer.dtype), loc=gemm.loc), *loop.body))
    loop = forward_stores(loop, {c.buffer} - tiler.needed, tiler.context.names)
    half = tm // 2
    rows = max(
        size
        for size in range(1, half + 1)
        if half % size == 0 and (size == 1 or size * tn <= tiler.most_lanes(bytes_per_lane(loop)))
    )
    strips = For(tiler.var("strip"), ZERO, expr(half // rows), (), stages=2, independent=True, loc=loop.loc)
    tiler.ranges = inside(strips, tiler.ranges)
    first_row = corner[-2] + tiler.sub_block * half + strips.var * rows
    return replace(strips, body=tiler.vector_tile(loop, [*corner[:-2], first_row, corner[-1]], (rows, tn)))
