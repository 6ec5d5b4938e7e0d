"""Edits to a kernel's source IR that its author could make in the text. They are timed, and never run for values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import ZERO, Names, cast, constant, expr
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Exit,
    Expr,
    For,
    Kernel,
    Launch,
    Load,
    Op,
    Parallel,
    Stmt,
    Store,
    Var,
    View,
)
from compiler.ir.traverse import (
    find,
    map_launches,
    names_in,
    rewrite,
    rewrite_statements,
    statements,
    substitute,
    update_buffers,
    uses,
)
from compiler.operations.copy import COPY
from compiler.operations.sync import BARRIER, SET_FLAG, WAIT_FLAG
from compiler.passes.overrule.launches import repeated
from isa_spec.listing import Location
from isa_spec.machine import Memory

AUTOMATIC_SYNC = "let TL_ASCEND_AUTO_SYNC place the flags"


def hand_sync(kernel: Kernel) -> list[Op]:
    """The author's flags and barriers within a core."""
    return [op for op in find(kernel, Op) if op.operation in (BARRIER, SET_FLAG, WAIT_FLAG)]


def without(kernel: Kernel, unwanted: Collection[Stmt]) -> Kernel:
    return replace(kernel, body=rewrite_statements(kernel.body, lambda stmt: () if stmt in unwanted else (stmt,)))


def with_automatic_sync(kernel: Kernel) -> Kernel:
    return map_launches(without(kernel, set(hand_sync(kernel))), lambda launch: replace(launch, auto_sync=True))


def is_automatic(kernel: Kernel) -> bool:
    return all(launch.auto_sync for launch in find(kernel, Launch))


def unpinned(kernel: Kernel) -> Kernel:
    return update_buffers(kernel, lambda each: replace(each, address=None, pinned=False) if each.pinned else each)


def loads_in(block: Block) -> list[Op]:
    """The copies that feed a compute unit."""
    copies = (stmt for stmt in statements(block) if isinstance(stmt, Op) and stmt.operation is COPY)
    return [op for op in copies if op["src"].buffer.memory in (Memory.GM, Memory.L1)]


def with_stages(kernel: Kernel, stages: Mapping[For, int]) -> Kernel:
    by_place = {(loop.var, loop.loc): count for loop, count in stages.items()}
    return _with_loops(kernel, lambda loop: replace(loop, stages=by_place.get((loop.var, loop.loc), loop.stages)))


def _with_loops(kernel: Kernel, change: Callable[[For], Stmt]) -> Kernel:
    return replace(kernel, body=rewrite_statements(kernel.body, lambda s: (change(s) if isinstance(s, For) else s,)))


def persistent(kernel: Kernel, place: Location | None, cores: int) -> Kernel:
    """The launch at `place` with one block a core, each going through its share of the blocks in a pipelined loop."""
    names = Names(names_in(kernel))

    def change(launch: Launch) -> Launch:
        if launch.loc != place:
            return launch
        core, turn = (Var(names.fresh(name), launch.block.dtype) for name in ("core", "turn"))
        body = (Assign(launch.block, cast(turn * cores + core, launch.block.dtype), loc=place), *launch.body)
        return repeated(
            replace(launch, block=core, blocks=expr(cores)), body, turn, ceil_div(launch.blocks - core, cores)
        )

    return map_launches(kernel, change)


def is_element_loop(stmt: Stmt) -> bool:
    """A loop that only loads, computes and stores single elements."""
    inside = list(statements([stmt]))
    is_plain = all(isinstance(each, For | Parallel | Store | Assign) or hasattr(each, "condition") for each in inside)
    return isinstance(stmt, For | Parallel) and is_plain and bool(find(stmt, Store) or find(stmt, Load))


def in_parallel(kernel: Kernel, loops: Collection[Stmt]) -> Kernel:
    """With `loops` as `T.Parallel`, and a perfect nest of two of them as one."""
    chosen = {(loop.var, loop.loc) for loop in loops if isinstance(loop, For)}

    def change(loop: For) -> Stmt:
        carries = any(each.var.mutable for each in find(loop, Assign)) or find(loop, Exit)
        if (loop.var, loop.loc) not in chosen or carries:
            return loop
        body = substitute(loop.body, {loop.var: cast(loop.var + loop.start, loop.var.dtype)})
        body, extent = loop.body if loop.start == ZERO else body, loop.stop - loop.start
        match body:
            case (Parallel(vars=(var,), extents=(inner,)) as nested,) if not uses(inner, [loop.var]):
                return Parallel((loop.var, var), (extent, inner), nested.body, loc=loop.loc)
        return loop if find(body, Parallel) else Parallel((loop.var,), (extent,), body, loc=loop.loc)

    return _with_loops(kernel, change)


def with_padded_rows(kernel: Kernel, widths: Mapping[str, int], tiles_too: bool) -> Kernel:
    """With the named tensors' rows this wide. With `tiles_too`, whatever spans a whole row spans the padding."""
    tensors = [each for each in kernel.params if isinstance(each, Buffer) and each.name in widths]
    wider = {each.shape[-1]: expr(widths[each.name]) for each in tensors}

    def widened(extents: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return (*extents[:-1], wider.get(expr(constant(extents[-1]) or 0), extents[-1])) if extents else extents

    def buffer(each: Buffer) -> Buffer:
        if each.name in widths:
            return replace(each, shape=(*each.shape[:-1], expr(widths[each.name])))
        return replace(each, shape=widened(each.shape)) if tiles_too else each

    def node(each: Any) -> Any:
        return replace(each, extents=widened(each.extents)) if isinstance(each, View | Parallel) else each

    padded = update_buffers(kernel, buffer)
    return rewrite(padded, node) if tiles_too else padded
