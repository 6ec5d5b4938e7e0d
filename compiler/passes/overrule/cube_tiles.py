"""Cut a product along K where its operands do not fit twice. The sums keep their order.

    copy(A[r, k +: 512], a); copy(B[k +: 512, c], b)      for part in range(2), stages=3:
    gemm(a, b, c, init)                               ->      copy(A[r, k + part * 256 +: 256], a); copy(...)
                                                              gemm(a, b, c, init and part == 0)

An `mma` whose own loads fill L0 first becomes a `gemm`, for `stage` to cut.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from compiler.analysis.access import is_requirement
from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Ranges, all_of, compare
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, expr, swapped_if, whole
from compiler.ir.nodes import Block, Buffer, For, Launch, Op, Stmt, Var, View
from compiler.ir.traverse import blocks_of, buffers_in, operands_of, statements, with_blocks
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM, MMA
from compiler.operations.record import with_arguments
from compiler.options import Change, Context
from isa_spec.machine import BLOCK, Memory

NAME = "retile"
_MOST_PARTS = 8
_STAGES = 3
_Cut = Callable[[Op, dict[str, Op], Ranges, Context], Stmt | None]


def cut_products(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    for cut in (_as_gemm, _in_parts):
        users = Counter(b.storage for stmt in statements(launch.body) for b in buffers_in(operands_of(stmt)))
        launch = replace(launch, body=_visit(launch.body, cut, users, ranges, context))
    return launch


def _visit(block: Block, cut: _Cut, users: Counter[Buffer], ranges: Ranges, context: Context) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        inner = (_visit(body, cut, users, inside(stmt, ranges, n), context) for n, body in enumerate(blocks_of(stmt)))
        stmt = with_blocks(stmt, inner)
        loads = _own_loads(stmt, result, users)
        if isinstance(stmt, Op) and loads and (new := cut(stmt, loads, ranges, context)):
            result, stmt = [other for other in result if other not in loads.values()], new
        result.append(stmt)
        ranges = after(stmt, ranges)
    return tuple(result)


def _own_loads(product: Stmt, before: list[Stmt], users: Counter[Buffer]) -> dict[str, Op] | None:
    """The two copies just before a product, if they fill its operands and nothing else uses those."""
    if not (isinstance(product, Op) and product.operation in (GEMM, MMA)):
        return None
    recent = [stmt for stmt in before if not is_requirement(stmt)][-2:]
    copies = {stmt["dst"]: stmt for stmt in recent if isinstance(stmt, Op) and stmt.operation is COPY}
    for tile in (product["a"], product["b"]):
        buffer = tile.buffer
        plain = tile == whole(buffer) and len(buffer.shape) == 2 and not buffer.pinned and not buffer.alias_of
        if not plain or tile not in copies or users[buffer] != 2 or len(copies) != 2:
            return None
    return {name: copies[product[name]] for name in "ab"} if product["a"] != product["b"] else None


def _as_gemm(mma: Op, loads: dict[str, Op], ranges: Ranges, context: Context) -> Stmt | None:
    tiles = [mma[name].buffer for name in "ab"]
    fit_twice = all(2 * tile.bytes <= context.platform.capacity[tile.memory] for tile in tiles)
    if mma.operation is not MMA or fit_twice or not set(mma.args) <= {"a", "b", "c", "init"}:
        return None
    arguments: dict[str, View | bool] = {}
    for name, load in loads.items():
        source, transposed = load["src"], load.flag("transpose")
        extents = (*(ONE for _ in source.extents[:-2]), *swapped_if(transposed, *load["dst"].extents))
        if source.buffer.memory is not Memory.L1 or len(extents) != len(source.origin):
            return None
        ends = zip(source.origin, extents, source.buffer.shape, strict=True)
        if any(compare("le", start + extent, size, ranges) != TRUE for start, extent, size in ends):
            return None
        arguments |= {name: replace(source, extents=extents), f"transpose_{name}": transposed}
    change = Change(NAME, "l0_parts", "load L0 in smaller slices, and double-buffer those", mma.loc, ("thin-sync",))
    if context.overrule(change, ["sliced"], "as_written") == "as_written":
        return None
    context.explain(NAME, "the operands go to L0 in slices, so that they fit there twice", mma.loc)
    return GEMM(**arguments, c=mma["c"], init=mma.args.get("init"), loc=mma.loc)


def _in_parts(gemm: Op, loads: dict[str, Op], ranges: Ranges, context: Context) -> Stmt | None:
    along = {name: -1 if gemm.flag(f"transpose_{name}") == (name == "b") else -2 for name in "ab"}
    size = sum(gemm[name].buffer.bytes for name in "ab")
    depth, room = gemm["a"].buffer.dims[along["a"]], context.platform.capacity[Memory.L1]
    if gemm.operation is not GEMM or 2 * size <= room or gemm["b"].buffer.dims[along["b"]] != depth:
        return None
    for load in loads.values():
        source, shape = load["src"], load["dst"].extents
        lead = all(extent == ONE for extent in source.extents[:-2])
        if source.buffer.memory is not Memory.GM or source.buffer.handoff or not lead or source.extents[-2:] != shape:
            return None
    counts = [n for n in range(2, _MOST_PARTS + 1) if depth % (n * BLOCK) == 0 and 2 * size <= n * room][:2]
    summary = "load K in smaller parts, and double-buffer those"
    parts = context.overrule(Change(NAME, "k_parts", summary, gemm.loc, ("thin-sync",)), counts, 1) if counts else 1
    if parts == 1:
        return None
    context.explain(NAME, f"K is loaded in {parts} parts, so that the operands fit in L1 twice", gemm.loc)
    part, length = Var(context.names.fresh("part")), depth // parts
    tiles = {name: _shortened(gemm[name].buffer, along[name], length, context) for name in "ab"}
    body = [
        with_arguments(load, src=_slice(load["src"], along[name], part, length), dst=tiles[name])
        for name, load in loads.items()
    ]
    init = all_of((gemm.args.get("init", FALSE), compare("eq", part, 0)))
    return For(part, ZERO, expr(parts), (*body, with_arguments(gemm, **tiles, init=init)), _STAGES, loc=gemm.loc)


def _shortened(tile: Buffer, axis: int, length: int, context: Context) -> View:
    shape = swapped_if(axis == -1, expr(length), tile.shape[-1 if axis == -2 else -2])
    return whole(replace(tile, name=context.names.fresh(f"{tile.name}_part"), shape=shape, temporary=True))


def _slice(source: View, axis: int, part: Var, length: int) -> View:
    origin, extents = list(source.origin), list(source.extents)
    origin[axis], extents[axis] = origin[axis] + part * length, expr(length)
    return View(source.buffer, tuple(origin), tuple(extents))
