"""Issue a pipelined loop's loads one iteration early, when its work would keep the scalar unit from them.

    for i in range(n):              load(0)
        load(i); work(i)      ->    for i in range(n):
                                        if i + 1 < n: load(i + 1)
                                        work(i)

The scalar unit issues in order, and stops at a full queue or to read an element. Each pipe still gets its
instructions in the same order, so the flags are planned for the loop as it was, and then move with the loads.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compiler.analysis.access import is_requirement, own_accesses
from compiler.analysis.dependence import Dependences, drains_all_pipes
from compiler.analysis.ranges import trip_count
from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import Ranges, compare
from compiler.ir.build import Names
from compiler.ir.nodes import Assign, Block, Expr, For, If, Instr, Op, Rotate, Stmt, Var, While
from compiler.ir.traverse import assigned_in, buffers_in, is_pure, leaves, statements, substitute
from compiler.passes.sync.author_ids import is_authors_flag
from compiler.passes.sync.order import Tick, at
from compiler.passes.sync.plan import Plan
from isa_spec.machine import Memory, Pipe
from isa_spec.record import Effect


def leading_loads(graph: Dependences, queue_depth: int) -> int:
    """How many of a loop's first statements are loads that can, and should, go an iteration early."""
    loop, block = graph.owner, graph.block
    if not (
        isinstance(loop, For) and block and isinstance(block[0], Rotate) and is_pure(loop.start) and is_pure(loop.stop)
    ):
        return 0
    loading = [n for n, accesses in enumerate(graph.accesses) if any(access.pipe is Pipe.MTE2 for access in accesses)]
    count = loading[-1] + 1 if loading else 0
    if not count or trip_count(loop) in (0, 1) or not _is_long(block[count:], graph.ranges, queue_depth):
        return 0
    moving, rest = statements(block[1:count]), list(statements(block[count:]))
    only_loads = all(access.pipe is Pipe.MTE2 for accesses in graph.accesses[:count] for access in accesses)
    if not only_loads or any(map(drains_all_pipes, block[:count])):
        return 0
    if not all(_can_move(stmt, block[0].slot, graph.ranges) for stmt in moving):
        return 0
    if any(
        isinstance(stmt, Instr) and stmt.opcode.effect not in (Effect.WORK, Effect.REQUIRE, Effect.BARRIER)
        for stmt in rest
    ):
        return 0
    if any(isinstance(s, Op) and is_authors_flag(s) and Pipe.MTE2 in (s["src"], s["dst"]) for s in rest):
        return 0  # it would no longer come before the next iteration's loads
    hidden = (access for stmt in rest for access in own_accesses(stmt, graph.ranges))
    loaded = {buffer.storage for buffer in buffers_in(block[:count]) if buffer.memory is Memory.GM}
    if not loop.independent and any(access.writes and access.buffer in loaded for access in hidden):
        return 0
    too_soon = any(source >= count > sink and edge.distance < 2 for source, sink, edge in graph.edges())
    tiles = [buffer.storage for buffer in buffers_in(block[:count]) if buffer.memory is not Memory.GM]
    overlaid = any(other.storage != tile and share_bytes(tile, other) for tile in tiles for other in buffers_in(block))
    return 0 if too_soon or overlaid else count


def _is_long(work: Block, ranges: Ranges, queue_depth: int) -> bool:
    """Dependent instructions take two places in the queue, with their barrier."""
    every = list(statements(work))
    reads_elements = any(a.pipe is Pipe.S for stmt in every if buffers_in(stmt) for a in own_accesses(stmt, ranges))
    return reads_elements or any(isinstance(stmt, For | While) for stmt in every) or 2 * len(every) > queue_depth


def _can_move(stmt: Stmt, slot: Var, ranges: Ranges) -> bool:
    """It touches only this iteration's versions, and nothing that the work may change."""
    if not isinstance(stmt, Assign | If | For | Instr):
        return False
    if isinstance(stmt, Instr) and stmt.opcode.effect not in (Effect.WORK, Effect.BARRIER) and not is_requirement(stmt):
        return False
    if any(isinstance(leaf, Var) and leaf.mutable for leaf in leaves(stmt)):
        return False
    return all(
        access.pipe is not Pipe.S
        and (not access.writes if access.buffer.memory is Memory.GM else access.buffer.slot == slot)
        for access in own_accesses(stmt, ranges)
    )


def can_move_flags(plan: Plan) -> bool:
    """Whether all sync among the loads is the load pipe's own, and none waits for the work that they now precede."""
    end = at(plan.order.prefetched, Tick.STALL)
    for link in (*plan.flags, *plan.stalls, *plan.barriers):
        if (link.src is Pipe.MTE2) != (link.set_at < end) or (link.dst is Pipe.MTE2) != (link.wait_at < end):
            return False
        if link.dst is Pipe.MTE2 is not link.src and link.distance < 2:
            return False
    return True


def prefetching(
    loop: For, loads: Block, work: Block, phases: Sequence[Rotate], afresh: bool, names: Names
) -> Iterator[Stmt]:
    """`loads` start with the rotation of their buffers. `phases` are those of the event ids, which end the work.

    If the loop starts `afresh`, its first loads wait for nothing.
    """
    rotation, *rest = loads
    assert isinstance(rotation, Rotate)

    def early(index: Expr, rotations: Sequence[Rotate], moved: Iterable[Stmt]) -> Stmt:
        bound = sorted(assigned_in(rest), key=lambda var: var.name)
        own = {var: replace(var, name=names.fresh(var.name)) for var in bound if not var.mutable}
        saved = {each.slot: Var(names.fresh(f"{each.slot.name}_now")) for each in rotations}
        body = (
            *(Assign(copy, slot, loc=loop.loc) for slot, copy in saved.items()),
            *rotations,
            *substitute(tuple(moved), {**own, loop.var: index}),
            *(Assign(slot, copy, loc=loop.loc) for slot, copy in saved.items()),
        )
        return If(compare("lt", index, loop.stop), body, loc=loop.loc)

    bindings = (stmt for stmt in rest if isinstance(stmt, Assign))
    not_waiting = (stmt for stmt in rest if not (isinstance(stmt, Instr) and stmt.opcode.effect is Effect.WAIT_FLAG))
    yield early(loop.start, [rotation], not_waiting if afresh else rest)
    yield replace(loop, body=(rotation, early(loop.var + 1, [rotation, *phases], rest), *bindings, *work, *phases))
