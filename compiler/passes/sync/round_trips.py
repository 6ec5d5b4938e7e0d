"""Drop the flags and "slot free" signals that a round trip through the other core already implies.

    vector: wait scores; load s; work on s; signal weights
    cube:   signal scores; wait weights

The next `scores` cannot come before these `weights` have gone, so nothing else need keep the next load off `s`.

The loops of both cores become one graph of points in time. An edge of weight d says that a point precedes another
d executions later, and an ordering is implied if some other path is no heavier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import networkx as nx

from compiler.analysis.dependence import Dependences
from compiler.ir.build import constant
from compiler.ir.nodes import Call, Expr, For, Instr, Stmt
from compiler.operations.sync import WITHIN_BLOCK
from compiler.passes.sync.order import Link, Tick, at
from compiler.passes.sync.plan import Plan
from isa_spec.machine import Core, Pipe
from isa_spec.record import Effect


@dataclass(frozen=True, eq=False)
class PlannedBlock:
    core: Core
    graph: Dependences
    plan: Plan
    keeps_flags: bool
    """None may be dropped, as when another block uses the same ids."""


@dataclass(frozen=True)
class _Point:
    block: PlannedBlock
    time: int
    pipe: Pipe


@dataclass
class _Counter:
    """The signals and waits of one id in one direction, each with its block and position."""

    sets: list[tuple[PlannedBlock, int]] = field(default_factory=list)
    waits: list[tuple[PlannedBlock, int]] = field(default_factory=list)


def drop_implied(blocks: Sequence[PlannedBlock]) -> set[tuple[Core, Stmt]]:
    """Remove implied flags from the blocks' plans, and return the cross-core instructions that are implied."""
    signals = {edge: counter for counter in _counters(blocks) if (edge := _signal_edge(counter))}
    loops = [loop for loop in _loops(blocks) if any(point.block in loop for edge in signals for point in edge[:2])]
    flags = {_link_edge(block, link): link for loop in loops for block in loop for link in block.plan.order.links}
    graph: nx.MultiDiGraph = nx.MultiDiGraph()
    for source, sink, distance in (*signals, *flags):
        if source.pipe is not Pipe.S:
            graph.add_edge(source, sink, key=distance, weight=distance)
    for loop in loops:
        _add_program_order(graph, loop)
    for edge, link in flags.items():
        block = edge[0].block
        if link.distance and link in block.plan.flags and not block.keeps_flags and _remove_if_implied(graph, *edge):
            del block.plan.flags[link]
    dropped: set[tuple[Core, Stmt]] = set()
    for edge, counter in signals.items():
        own = {(block.core, block.graph.block[position]) for block, position in (*counter.sets, *counter.waits)}
        # An author who primes a counter does so on another line.
        if edge[2] and len(own) == 2 and _remove_if_implied(graph, *edge):
            dropped |= own
    return dropped


def _remove_if_implied(graph: nx.MultiDiGraph, source: _Point, sink: _Point, distance: int) -> bool:
    if not graph.has_edge(source, sink, distance):
        return False
    graph.remove_edge(source, sink, distance)
    if sink in nx.single_source_dijkstra_path_length(graph, source, cutoff=distance):
        return True
    graph.add_edge(source, sink, key=distance, weight=distance)
    return False


def _link_edge(block: PlannedBlock, link: Link) -> tuple[_Point, _Point, int]:
    return _Point(block, link.set_at, link.src), _Point(block, link.wait_at, link.dst), link.distance


def _counters(blocks: Sequence[PlannedBlock]) -> list[_Counter]:
    """None at all if some signal cannot be told from the others, or goes beyond the block."""
    counters: dict[tuple[bool, int], _Counter] = defaultdict(_Counter)
    for block in blocks:
        for position, stmt in enumerate(block.graph.block):
            if isinstance(stmt, Instr) and stmt.opcode.effect in (Effect.SET_CROSS, Effect.WAIT_CROSS):
                number, *mode = (constant(operand) for operand in stmt.operands if isinstance(operand, Expr))
                if number is None or mode not in ([], [WITHIN_BLOCK]):
                    return []
                waits = stmt.opcode.effect is Effect.WAIT_CROSS
                counter = counters[(block.core is Core.CUBE) == waits, number]
                (counter.waits if waits else counter.sets).append((block, position))
    return list(counters.values())


def _signal_edge(counter: _Counter) -> tuple[_Point, _Point, int] | None:
    """For a counter with one signal and one wait in loops, and otherwise only primed and drained."""
    sets, waits = ([site for site in sites if site[0].graph.owner] for sites in (counter.sets, counter.waits))
    if len(sets) != 1 or len(waits) != 1 or not (sets[0][0].graph.cyclic and waits[0][0].graph.cyclic):
        return None
    (sender, sent), (receiver, received) = sets[0], waits[0]
    primed = all(_precedes_loops(*site) for site in counter.sets if site != sets[0])
    drained = all(_follows_loops(*site) for site in counter.waits if site != waits[0])
    if not (primed and drained):
        return None
    signal = sender.graph.block[sent]
    wait = receiver.graph.block[received]
    assert isinstance(signal, Instr) and isinstance(wait, Instr)
    time = at(sent - 1, Tick.AFTER) if sent else at(sent, Tick.DURING)  # nothing comes between these two
    sink = _Point(receiver, at(received, Tick.DURING), wait.opcode.pipe_of(wait.form))
    return _Point(sender, time, signal.opcode.pipe_of(signal.form)), sink, len(counter.sets) - 1


def _precedes_loops(stream: PlannedBlock, position: int) -> bool:
    return not any(stream.graph.inner[:position])


def _follows_loops(stream: PlannedBlock, position: int) -> bool:
    return not any(stream.graph.inner[position:])


def _loops(blocks: Sequence[PlannedBlock]) -> Iterator[dict[PlannedBlock, int]]:
    """The blocks that make up each loop, in order, with the iterations that each runs behind."""
    by_graph = {id(block.graph): block for block in blocks}
    stages: set[PlannedBlock] = set()
    for block in blocks:  # outer ones first
        lags = _stage_lags(block.graph)
        if lags and all(parts[0].block for parts in block.graph.inner):
            loop = {by_graph[id(parts[0])]: lag for parts, lag in zip(block.graph.inner, lags, strict=True)}
            stages.update(loop)
            yield loop
        elif block.graph.cyclic and block not in stages:
            yield {block: 0}


def _stage_lags(graph: Dependences) -> list[int] | None:
    """For the body of a loop whose stages `cores.overlap` has skewed, how far each lags."""
    time, lags, limits = graph.owner, [], set()
    if not isinstance(time, For):
        return None
    for stage in graph.block:
        match stage:
            case For(start=Call("max", (first, start)), stop=Call("min", (beyond, stop))) if beyond == first + 1:
                lags.append(constant(time.var - first))
                limits.add((start, stop))
            case _:
                return None
    known = [lag for lag in lags if lag is not None and lag >= 0]
    covered = known and limits == {(time.start, time.stop - known[-1])}
    return known if covered and lags == sorted(known) else None


def _add_program_order(graph: nx.MultiDiGraph, lags: dict[PlannedBlock, int]) -> None:
    """Each pipe keeps its order, and a wait on S holds back all of them.

    A lagging stage of one iteration precedes an earlier stage only once that is far enough ahead.
    """
    rank = {block: number for number, block in enumerate(lags)}
    for a, b in permutations([point for point in graph if point.block in lags], 2):
        if a.pipe in (b.pipe, Pipe.S):
            later = (rank[a.block], a.time) <= (rank[b.block], b.time)
            graph.add_edge(a, b, key="order", weight=0 if later else lags[a.block] - lags[b.block] + 1)
