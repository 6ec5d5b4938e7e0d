"""List scheduling of the vector pipe: put independent instructions between a result and its use.

    a = f(x); a = g(a); b = f(y); b = g(b)   ->   a = f(x); b = f(y); a = g(a); b = g(b)

A dependent instruction needs a barrier, which waits out the pipe's latency. In the order of their depth in the
dependence graph, all the instructions of one depth share a barrier.
"""

from collections.abc import Iterator
from itertools import groupby, product

import networkx as nx

from compiler.analysis.access import is_discard, own_accesses, pipe_of
from compiler.analysis.dependence import Dependences
from compiler.analysis.liveness import ALWAYS, Liveness, peak_bytes
from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, Instr, Stmt
from compiler.ir.traverse import blocks_of, buffers_in, with_blocks
from compiler.options import Context, Decision
from isa_spec.machine import Memory, Pipe
from isa_spec.record import Effect

NAME = "schedule"
_WINDOW = 96  # statements that are ordered together, which bounds both the analysis and how long a temporary lives


def interleave(stream: Block, ranges: Ranges, reuse_memory: bool, context: Context) -> Block:
    decisions: list[Decision] = []
    result = tuple(_block(stream, ranges, decisions))
    if not decisions:
        return stream
    if _needed_bytes(result, ranges, reuse_memory) > context.platform.capacity[Memory.UB]:
        message = "independent instructions are not interleaved: UB has no room for their temporaries at once"
        context.explain(NAME, message, decisions[0].loc, taken=False)
        return stream
    context.decisions += decisions
    return result


def _needed_bytes(stream: Block, ranges: Ranges, reuse_memory: bool) -> int:
    lifetimes = Liveness(stream, ranges).lifetimes()
    lifetimes = {buffer: life if reuse_memory or buffer.temporary else ALWAYS for buffer, life in lifetimes.items()}
    return peak_bytes(lifetimes, {buffer: buffer.bytes for buffer in lifetimes if buffer.memory is Memory.UB})


def is_vector_work(stmt: Stmt) -> bool:
    """What states its own mask, and so depends on no state that an instruction before it sets."""
    if not isinstance(stmt, Instr):
        return is_discard(stmt)
    return stmt.opcode.effect is Effect.WORK and pipe_of(stmt) is Pipe.V and stmt.mask is not None


def _block(block: Block, ranges: Ranges, decisions: list[Decision]) -> Iterator[Stmt]:
    for is_run, group in groupby(block, is_vector_work):
        run = tuple(group)
        if is_run:
            for start in range(0, len(run), _WINDOW):
                yield from _by_depth(run[start : start + _WINDOW], ranges, decisions)
            continue
        for stmt in run:
            inner = (_block(body, inside(stmt, ranges, n), decisions) for n, body in enumerate(blocks_of(stmt)))
            yield with_blocks(stmt, map(tuple, inner))
            ranges = after(stmt, ranges)


def _by_depth(run: Block, ranges: Ranges, decisions: list[Decision]) -> Block:
    work = [position for position, stmt in enumerate(run) if not is_discard(stmt)]
    if len(work) < 4 or any(buffer.storage.pinned for buffer in buffers_in(run)):
        return run
    graph: nx.DiGraph = nx.DiGraph(Dependences(run, ranges).graph)
    before = _barriers(work, graph)
    touched = [own_accesses(stmt, ranges) for stmt in run]

    def meet(one: int, other: int) -> bool:
        pairs = product(touched[one], touched[other])
        return any(a.buffer == b.buffer and a.region.meets(b.region, ranges) for a, b in pairs)

    for position in set(range(len(run))).difference(work):  # a discard keeps its place among the uses of its bytes
        others = (other for other in range(len(run)) if other != position and meet(position, other))
        graph.add_edges_from((min(position, other), max(position, other)) for other in others)
    depth: dict[int, int] = {}
    for position in range(len(run)):
        depth[position] = max((depth[other] + (other in work) for other in graph.pred[position]), default=0)
    for position in sorted(set(range(len(run))).difference(work), reverse=True):  # and goes as late as it can
        depth[position] = min((depth[other] for other in graph.succ[position]), default=len(run))
    order = sorted(depth, key=lambda position: (depth[position], position))
    barriers = _barriers([position for position in order if position in work], graph)
    if barriers >= before:
        return run
    message = f"independent instructions are interleaved, so that {barriers} wait for a result instead of {before}"
    decisions.append(Decision(NAME, message, run[work[0]].loc))
    return tuple(run[position] for position in order)


def _barriers(order: list[int], graph: nx.DiGraph) -> int:
    count, running = 0, set[int]()
    for position in order:
        if not running.isdisjoint(graph.pred[position]):
            count, running = count + 1, set()
        running.add(position)
    return count
