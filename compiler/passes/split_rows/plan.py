"""Which statements and buffers are divided: the most that can be.

The graph has a node for each UB buffer and each piece of work, and an edge from x to y where "x stays whole" forces
"y stays whole": from a buffer to the work that writes it, and from work to every buffer that it touches. Whatever
cannot be reached from something that must stay whole is divided. So divided work may read half of a whole buffer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import networkx as nx

from compiler.analysis.ranges import after, inside
from compiler.analysis.taint import reads_any, tainted_by
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Assign, Block, Buffer, For, If, Launch, Parallel, Scope, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, uses
from compiler.passes.cores.sites import Path
from compiler.passes.split_rows.cuts import Cuts, choose_cuts, cut_alike, overlapping
from compiler.passes.split_rows.halves import Halver
from compiler.passes.split_rows.loops import LoopDivider
from compiler.passes.split_rows.touches import Touch, only_writes_outside_ub, own_touches, touches
from isa_spec.machine import Core, Memory

_MUST_STAY_WHOLE = "root"


@dataclass(eq=False)
class Work:
    """Something that the vector cores do: a simple statement, a loop that is divided, or another's heading."""

    stmt: Stmt
    ranges: Ranges
    varying: frozenset[Var]
    """The variables that may differ from one of its runs to the next, or within one."""
    repeats: bool
    share: Stmt | None = None
    """What each core does of it, if it is divided."""
    scratch: set[Buffer] = field(default_factory=set)

    @property
    def touches(self) -> list[Touch]:
        if self.share or isinstance(self.stmt, Parallel):
            return list(touches((self.share or self.stmt,), self.ranges))
        return list(own_touches(self.stmt, self.ranges))

    @property
    def on_first_core(self) -> bool:
        return not self.share and only_writes_outside_ub(self.touches)


@dataclass(frozen=True)
class Plan:
    work: dict[Path, Work]
    divided: Cuts
    obstacles: list[Work]
    """Simple statements that cannot be divided in themselves, whatever their buffers allow."""


def make_plan(launch: Launch, ranges: Ranges) -> Plan:
    planner = _Planner(launch, ranges)
    while True:
        work = dict(planner.work_in(launch.body, (), ranges, None, frozenset(), False))
        whole = nx.descendants(planner.graph_of(list(work.values())), _MUST_STAY_WHOLE)
        failed = {path for path, each in work.items() if each in whole and each.share and isinstance(each.stmt, For)}
        if not failed:
            break
        planner.undivided_loops |= failed  # the statements in them may yet be divided one by one
    obstacles = [each for each in work.values() if not each.share and not blocks_of(each.stmt)]
    for each in work.values():
        each.share = None if each in whole else each.share
    return Plan(work, {buffer: cut for buffer, cut in planner.cuts.items() if buffer not in whole}, obstacles)


class _Planner:
    def __init__(self, launch: Launch, ranges: Ranges) -> None:
        self.launch = launch
        self.cuts = choose_cuts(touches(launch.body, ranges))
        self.undivided_loops: set[Path] = set()
        self._loops = LoopDivider(launch, self.cuts, ranges)
        self._in_ub = [buffer for buffer in buffers_in(launch.body) if buffer.memory is Memory.UB]
        self._vector_values = tainted_by(launch.body, self._in_ub)

    def work_in(
        self, block: Block, path: Path, ranges: Ranges, scope: Core | None, varying: frozenset[Var], repeats: bool
    ) -> Iterator[tuple[Path, Work]]:
        for position, stmt in enumerate(block):
            here, own = (*path, position), varying | assigned_in([stmt])
            work = Work(stmt, ranges, own, repeats)
            if self._runs_on_vector_cores(stmt, scope):
                self._divide(work, here)
                yield here, work
            if not work.share and not isinstance(stmt, Parallel):
                within = stmt.core if isinstance(stmt, Scope) else scope
                within = Core.VECTOR if reads_any(stmt, self._vector_values) else within
                loops = not isinstance(stmt, If | Scope)
                for branch, body in enumerate(blocks_of(stmt)):
                    state = inside(stmt, ranges, branch), within, own if loops else varying, repeats or loops
                    yield from self.work_in(body, (*here, branch), *state)
            ranges = after(stmt, ranges)

    def _runs_on_vector_cores(self, stmt: Stmt, scope: Core | None) -> bool:
        if isinstance(stmt, Assign) or (blocks_of(stmt) and not isinstance(stmt, Parallel)):
            return scope is not Core.CUBE
        if uses(stmt, self._vector_values):
            return True
        if scope is Core.CUBE or any(buffer.memory is not Memory.GM for buffer in buffers_in(stmt)):
            return False
        return scope is Core.VECTOR or isinstance(stmt, Parallel) or not self.launch.combine

    def _divide(self, work: Work, path: Path) -> None:
        if not isinstance(work.stmt, For | Parallel):
            work.share = Halver(self.cuts, self.launch.sub_block, work.ranges).share_of(work.stmt)
        elif path not in self.undivided_loops and (divided := self._loops.share_of(work.stmt, work.ranges)):
            work.share, work.scratch = divided

    def graph_of(self, work: list[Work]) -> "nx.DiGraph[object]":
        graph: nx.DiGraph[object] = nx.DiGraph()
        graph.add_node(_MUST_STAY_WHOLE)
        for each in work:
            if not each.share:
                graph.add_edge(_MUST_STAY_WHOLE, each)
            for touch in each.touches:
                buffer = touch.buffer
                if buffer.memory is Memory.UB:
                    graph.add_edge(each, buffer)
                    if touch.writes and buffer not in each.scratch:
                        graph.add_edge(buffer, each)
                    if buffer not in self.cuts or not self.cuts[buffer].holds(touch, self.launch.sub_block):
                        graph.add_edge(_MUST_STAY_WHOLE, buffer)
        for group in overlapping(self._in_ub):
            nx.add_cycle(graph, group)
            if not cut_alike(group, self.cuts):
                graph.add_edge(_MUST_STAY_WHOLE, group[0])
        return graph
