"""Divide the vector work of a launch that is written for whole tiles between the block's two vector cores.

Every buffer has its memory, and pure bindings are inlined. Afterwards no launch has `whole_tiles`, and the values
are those that one vector core would give:

    x: ub f32[64, 128]                       x: ub f32[32, 128]
    copy(A[r +: 64, :], x)             ->    copy(A[r + vid * 32 +: 32, :], x)
    reduce(x, top, axis=1)                   reduce(x, top, axis=1)

What cannot be divided stays whole on both cores, and core 0 alone stores it. Where the cores might touch one GM
element out of order they meet. If nothing is divided, or meeting would not be enough, the launch has one core.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from compiler.analysis.ranges import inside, kernel_ranges
from compiler.ir.arithmetic import Ranges, bounds, compare
from compiler.ir.build import constant, expr
from compiler.ir.nodes import (
    Address,
    Block,
    Buffer,
    Expr,
    If,
    Kernel,
    Launch,
    Load,
    Map,
    Op,
    Parallel,
    Scope,
    Stmt,
    Store,
    Var,
    View,
)
from compiler.ir.traverse import (
    blocks_of,
    find,
    map_blocks,
    map_launches,
    rewrite,
    update_buffers,
    with_blocks,
)
from compiler.operations import sync
from compiler.operations.reduce import REDUCE
from compiler.operations.threads import CALL_THREADS
from compiler.options import Context
from compiler.passes.cores.sites import Path
from compiler.passes.split_rows.conflicts import conflicts_in
from compiler.passes.split_rows.cuts import Cuts, trim_masks
from compiler.passes.split_rows.plan import Plan, Work, make_plan
from compiler.passes.split_rows.touches import only_writes_outside_ub, touches
from isa_spec.machine import CROSS_IDS, Core, Memory


def run(kernel: Kernel, context: Context) -> Kernel:
    ranges = kernel_ranges(kernel)
    return map_launches(kernel, lambda launch: _split(launch, ranges, context) if launch.whole_tiles else launch)


def _split(launch: Launch, outer: Ranges, context: Context) -> Launch:
    on_one_core = replace(launch, whole_tiles=False, vector_cores=1)
    hand_written = any(address.buffer.memory is Memory.GM for address in find(launch, Address))
    has_threads = any(op.operation is CALL_THREADS for op in find(launch, Op))
    if hand_written or has_threads or "split-rows" in context.options.disabled:
        return on_one_core
    if not context.choices.halve:
        message = "one vector core does it all: two could undo each other's scalar stores to one cache line"
        context.explain("split-rows", message, launch.loc, taken=False)
        return on_one_core
    launch = replace(launch, body=trim_masks(launch.body), whole_tiles=False, vector_cores=2)
    ranges = inside(launch, outer)
    plan = make_plan(launch, ranges)
    _note_card_faults(plan, context)
    for work in plan.obstacles:
        context.kept_whole |= {t.buffer.name: work.stmt.loc for t in work.touches if t.buffer.memory is Memory.UB}
    if not any(work.share for work in plan.work.values()):
        if plan.obstacles:
            context.explain(
                "split-rows", "one vector core does it all: this needs whole tiles", plan.obstacles[0].stmt.loc, False
            )
        return on_one_core
    conflicts = list(conflicts_in(plan.work.values(), launch.sub_block))
    flag = _free_cross_flag(launch, ranges)
    if conflicts and (flag is None or not all(conflict.can_be_ordered for conflict in conflicts)):
        message = "one vector core does it all: two could not keep their accesses to this tensor in order"
        context.explain("split-rows", message, conflicts[0].writer.stmt.loc, taken=False)
        return on_one_core
    context.explain("split-rows", "the two vector cores each take half of the work", launch.loc)
    context.halved = True
    writer = _Writer(plan, launch.sub_block, {conflict.writer for conflict in conflicts}, flag)
    return replace(launch, body=_in_halves(tuple(writer.block(launch.body, ())), plan.divided, launch.sub_block))


def one_half(launch: Launch, half: Var, ranges: Ranges) -> Block | None:
    """The body for the half of each tile that `half` selects, if the halves can run in any order."""
    launch = replace(launch, body=trim_masks(launch.body), sub_block=half)
    plan = make_plan(launch, ranges)
    if not plan.divided or any(conflicts_in(plan.work.values(), half)):
        return None
    return _in_halves(tuple(_Writer(plan, half, set(), None).block(launch.body, ())), plan.divided, half)


def _free_cross_flag(launch: Launch, ranges: Ranges) -> int | None:
    taken = [bounds(op["id"], ranges) for op in find(launch, Op) if op.operation in (sync.SET_CROSS, sync.WAIT_CROSS)]
    return next((flag for flag in range(CROSS_IDS) if not any(low <= flag <= high for low, high in taken)), None)


@dataclass(frozen=True)
class _Writer:
    plan: Plan
    core: Var
    fenced: set[Work]
    flag: int | None

    def block(self, block: Block, path: Path) -> Iterator[Stmt]:
        for position, stmt in enumerate(block):
            here = (*path, position)
            work = self.plan.work.get(here)
            if work and (work.share or isinstance(stmt, Parallel) or not blocks_of(stmt)):
                meeting = [self._meeting(stmt)] * (work in self.fenced)
                yield from (*meeting, work.share or self._undivided(stmt, work.ranges), *meeting)
            else:
                inner = (tuple(self.block(body, (*here, branch))) for branch, body in enumerate(blocks_of(stmt)))
                yield with_blocks(stmt, inner)

    def _undivided(self, stmt: Stmt, ranges: Ranges) -> Stmt:
        if only_writes_outside_ub(touches((stmt,), ranges)):
            return If(compare("eq", self.core, 0), (stmt,), loc=stmt.loc)
        return map_blocks(stmt, lambda body: (self._undivided(inner, ranges) for inner in body))

    def _meeting(self, stmt: Stmt) -> Stmt:
        steps = (
            sync.BARRIER(pipe="all", loc=stmt.loc),
            sync.SET_CROSS(pipe="mte3", id=self.flag, mode=sync.VECTOR_PAIR, loc=stmt.loc),
            sync.WAIT_CROSS(id=self.flag, loc=stmt.loc),
        )
        return Scope(Core.VECTOR, steps, loc=stmt.loc)


def _in_halves(body: Block, divided: Cuts, core: Var) -> Block:
    """Shrink each divided buffer to one core's part, and count its places from the start of that part."""

    def local(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        cut = divided[buffer]
        return tuple(index - core * cut.half if axis == cut.axis else index for axis, index in enumerate(indices))

    def rebased(node: Any) -> Any:
        if isinstance(node, View) and node.buffer in divided:
            return replace(node, origin=local(node.buffer, node.origin))
        if isinstance(node, Load | Store) and node.buffer in divided:
            return replace(node, indices=local(node.buffer, node.indices))
        return node

    by_name = {buffer.name: cut for buffer, cut in divided.items()}

    def shrunk(buffer: Buffer) -> Buffer:
        cut = by_name.get(buffer.name)
        shape = (expr(cut.half) if cut and axis == cut.axis else size for axis, size in enumerate(buffer.shape))
        return replace(buffer, shape=tuple(shape))

    return update_buffers(rewrite(body, rebased), shrunk)


def _note_card_faults(plan: Plan, context: Context) -> None:
    """A card halves axis 0 of everything, whether or not that is right."""
    for work in plan.work.values():
        stmt = work.stmt
        if isinstance(stmt, Op) and stmt.operation is REDUCE and constant(stmt["axis"]) == 0:
            context.portability("with threads=2, a card reduces each half of axis 0 by itself", stmt.loc)
        if isinstance(stmt, Map) and stmt.count is not None and not stmt.packed:
            context.portability("with threads=2, a card may miscount an operation on part of a tile", stmt.loc)
    for buffer, cut in plan.divided.items():
        if buffer.dims[cut.axis] % 2:
            context.portability(f"with threads=2, a card cannot halve the odd extent of {buffer.name}", buffer.loc)
