"""Issue each load from GM as early in its block as the dependence graph allows.

    vexp a, a; vadd b, a, a; copy_gm_ub c, X   ->   copy_gm_ub c, X; vexp a, a; vadd b, a, a

The scalar unit issues in order and stalls on a full queue, so a load that stands behind a long run of vector
work starts late.
"""

from compiler.analysis.access import is_discard, pipe_of
from compiler.analysis.dependence import Dependences
from compiler.ir.nodes import Block, Instr, Stmt
from compiler.ir.traverse import blocks_of, buffers_in, statements, with_blocks
from compiler.options import Context
from isa_spec.machine import Pipe
from isa_spec.record import Effect


def hoist_loads(graph: Dependences, context: Context) -> Block:
    order: list[int] = []
    for position, stmt in enumerate(graph.block):
        place = len(order)
        moving = [position]
        if isinstance(stmt, Instr) and stmt.opcode.effect is Effect.WORK and pipe_of(stmt) is Pipe.MTE2:
            if order and is_discard(graph.block[order[-1]]) and _share_buffers(graph.block[order[-1]], stmt):
                moving.insert(0, order.pop())  # its destination's life starts with it
            needs = {source for source, sink, edge in graph.edges() if sink == position and not edge.distance}
            place = len(order)
            while place and order[place - 1] not in needs and _can_pass(graph.block[order[place - 1]], stmt):
                place -= 1
            if not all(is_discard(graph.block[passed]) for passed in order[place:]):
                context.explain("schedule", "this load is issued before work that it does not depend on", stmt.loc)
        order[place:place] = moving
    inner = [[hoist_loads(part, context) for part in parts] for parts in graph.inner]
    return tuple(with_blocks(graph.block[position], inner[position]) for position in order)


def _share_buffers(a: Stmt, b: Stmt) -> bool:
    return bool({buffer.storage for buffer in buffers_in(a)} & {buffer.storage for buffer in buffers_in(b)})


def _can_pass(other: Stmt, load: Stmt) -> bool:
    """Whether `other` is only work on other pipes: no binding, signal or change of state."""

    def is_plain(stmt: Stmt) -> bool:
        if isinstance(stmt, Instr):
            return stmt.opcode.effect is Effect.WORK and pipe_of(stmt) is not Pipe.MTE2
        return bool(blocks_of(stmt)) or is_discard(stmt)

    return all(map(is_plain, statements((other,)))) and not _share_buffers(other, load)
