"""Expand each `gemm` into a loop over K that stages slices of its L1 operands through L0A and L0B.

    gemm(a, b, c)   ->   for step in range(2) stages=2:
                             copy(a[:, step * 64 : step * 64 + 64], a_l0); copy(b[...], b_l0); mma(a_l0, b_l0, c)

A slice takes at most half of its L0 memory, so that the loop can be double-buffered.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compiler.errors import CompileError
from compiler.ir.arithmetic import all_of, compare
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, constant, expr, swapped_if, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Kernel, Launch, Op, Stmt, Var, View
from compiler.ir.traverse import map_blocks, map_launches
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.matrix import GEMM, MMA
from compiler.operations.sync import FENCE
from compiler.options import Context
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory

_DEEPEST_STEP = 128


def run(kernel: Kernel, context: Context) -> Kernel:
    def visit(block: Block, launch: Launch, overlapped: bool) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Op) and stmt.operation in (GEMM, MMA) and not stmt.flag("packed"):
                yield from _restart(stmt)
            if isinstance(stmt, Op) and stmt.operation is GEMM:
                yield from _expand(stmt, stmt.flag("fenced") and not overlapped, context)
            else:
                # Loads cannot run ahead of a multiply that waits for all earlier loads.
                inner = overlapped or (launch.auto_sync and isinstance(stmt, For) and stmt.stages > 1)
                yield map_blocks(stmt, partial(visit, launch=launch, overlapped=inner))

    def expand(launch: Launch) -> Launch:
        unfenced = launch.auto_sync and context.may_overrule("thin-sync")
        return replace(launch, body=tuple(visit(launch.body, launch, unfenced)))

    return map_launches(kernel, expand)


def _restart(op: Op) -> Iterator[Stmt]:
    init, discard = op.args.get("init", FALSE), DISCARD(view=op["c"], loc=op.loc)
    if init != FALSE:
        yield discard if init == TRUE else If(init, (discard,), loc=op.loc)


def _expand(op: Op, fenced: bool, context: Context) -> Iterator[Stmt]:
    a, c = op["a"], op["c"]
    sizes = [constant(extent) for extent in (*(ONE, *c.extents)[-2:], (ONE, *a.extents)[-1 - op.flag("transpose_a")])]
    if None in sizes:
        raise CompileError(
            "the extents of a multiply must be constants", op.loc, "a short load fills the tile with zeros"
        )
    m, n, k = (size or 0 for size in sizes)
    size = a.buffer.dtype.size
    unit = max(FRACTAL_ROWS, BLOCK // size)
    half = min(context.platform.capacity[Memory.L0A], context.platform.capacity[Memory.L0B]) // 2
    widest = max(half // (unit * size) // unit * unit, unit)
    step = min(half // (round_up(min(max(m, n), widest), unit) * size) // unit * unit, _DEEPEST_STEP)
    step = max(step, unit)
    context.explain("stage", f"the operands go to L0 in slices of {min(step, k)} along K", op.loc)
    if fenced:
        reason = "T.gemm_v0 does so unless it is in a T.Pipelined loop under automatic sync"
        context.explain("stage", f"later loads wait for this product: {reason}", op.loc, taken=False)
        yield from (FENCE(src=src, dst=dst, loc=op.loc) for src, dst in (("mte2", "mte1"), ("fix", "m")))
    for row in range(0, m, widest):
        for col in range(0, n, widest):
            tile = _window(c, False, expr(row), expr(col), min(widest, m - row), min(widest, n - col))
            for first, trips, depth in ((0, k // step, step), (k // step * step, 1, k % step)):
                if trips and depth:
                    yield _steps(op, tile, (row, col, first), trips, depth, context)
    if fenced:
        yield from (FENCE(src="m", dst=dst, loc=op.loc) for dst in ("mte2", "fix"))


def _steps(op: Op, tile: View, corner: tuple[int, int, int], trips: int, depth: int, context: Context) -> For:
    (row, col, first), (m, n) = corner, (constant(extent) or 0 for extent in (ONE, *tile.extents)[-2:])
    index = Var(context.names.fresh("step"))
    k = index * depth + first if trips > 1 else expr(first)
    body: list[Stmt] = []
    staged = {}
    for name, memory, origin, shape in (
        ("a", Memory.L0A, (expr(row), k), (m, depth)),
        ("b", Memory.L0B, (k, expr(col)), (depth, n)),
    ):
        source, transposed = op[name], op.flag(f"transpose_{name}")
        own = context.names.fresh(f"{source.buffer.name}_{memory}")
        staged[name] = whole(
            Buffer(own, source.buffer.dtype, tuple(map(expr, shape)), memory, temporary=True, loc=op.loc)
        )
        body.append(
            COPY(src=_window(source, transposed, *origin, *shape), dst=staged[name], transpose=transposed, loc=op.loc)
        )
    init = all_of([op.args.get("init", FALSE), compare("eq", k, 0, {index: (0, trips - 1)})])
    return For(index, ZERO, expr(trips), (*body, MMA(**staged, c=tile, init=init, loc=op.loc)), stages=2, loc=op.loc)


def _window(view: View, transposed: bool, row: Expr, col: Expr, rows: int, cols: int) -> View:
    """Part of a view's matrix, given as it would be if it were not stored transposed."""
    moves = swapped_if(transposed, row, col)[-len(view.origin) :]
    extents = swapped_if(transposed, expr(rows), expr(cols))[-len(view.origin) :]
    corner = (start + move for start, move in zip(view.origin[-2:], moves, strict=True))
    return View(view.buffer, (*view.origin[:-2], *corner), (*view.extents[:-2], *extents))
