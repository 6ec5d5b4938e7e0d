"""Keep the vector pipe busy through a loop's body, by ordering its instructions against a clock.

    vadd a; barrier; vexp a           vadd a; set_flag.v.s 0
    vadd b; barrier; vexp b     ->    vadd b; set_flag.v.s 1
                                      wait_flag.v.s 0; vexp a
                                      wait_flag.v.s 1; vexp b

A barrier waits for the last instruction, whichever that is. A flag to the scalar unit waits for just the one that
is needed, while the pipe works on those issued since. These flags only save time: `sync` orders what they do not.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import networkx as nx

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Assign, Block, For, Instr, Node, Op, Stmt, Store, While
from compiler.ir.traverse import assigned_in, leaves, statements
from compiler.operations.sync import FENCE, SET_FLAG, WAIT_FLAG
from compiler.options import Context
from compiler.passes.schedule.interleave import NAME
from compiler.passes.schedule.pieces import Effort, effort_of, in_pieces, unrolled
from isa_spec.code_size import SCALAR_BYTES, instruction_cache_bytes
from isa_spec.dtypes import DType
from isa_spec.machine import EVENT_IDS, Core, Pipe
from isa_spec.platform import Platform
from isa_spec.record import Effect

_SIGNALS = (Effect.SET_CROSS, Effect.WAIT_CROSS)
_SCALARS_PER_INSTRUCTION = 5  # its flags, its mask and an address
_LEAST_PIECE = 2.5
"""In latencies of the vector pipe's simplest work."""
_WEIGHTS_OF_WAITS = (1, 2, 4, 10)
_EARLY = 0.05  # of a trip
_SLIGHT = 4  # cycles


@dataclass(frozen=True)
class _Unit:
    """Statements that stay together."""

    body: Block
    effort: Effort
    reads_results: bool
    """The scalar unit needs what the vector pipe made."""
    earliest: float = 0

    @property
    def is_transfer(self) -> bool:
        return not (self.effort.busy or self.reads_results)


def clocked(loop: For, ranges: Ranges, context: Context) -> For:
    platform, ranges = context.platform, inside(loop, ranges)
    if not all(map(_may_move, statements(loop.body))):
        return loop
    least = _least_piece(platform)
    each = platform.value("instruction_cache.work") + _SCALARS_PER_INSTRUCTION * SCALAR_BYTES
    for straight in (tuple(unrolled(loop.body, context.names)), loop.body):
        body = tuple(piece for stmt in straight for piece in in_pieces(stmt, least, ranges, platform))
        if each * sum(isinstance(s, Instr) for s in statements(body)) < instruction_cache_bytes(platform, Core.VECTOR):
            break
    else:
        context.explain(NAME, "latencies are not hidden: the instruction cache has no room", loop.loc, taken=False)
        return loop
    units, graph = _units(body, ranges, platform)
    units = _released(units, graph) if loop.loads_are_tight else units
    best = min((_Clock(units, graph, platform).run(rank) for rank in _ranks(units, graph)), key=lambda c: c.finish)
    busy = sum(unit.effort.busy for unit in units) / best.finish
    context.explain(
        NAME, f"other work covers the vector pipe's latencies, so that it is about {busy:.0%} busy", loop.loc
    )
    return replace(loop, body=tuple(best.statements()))


def _may_move(stmt: Stmt) -> bool:
    if isinstance(stmt, Instr):
        return stmt.opcode.effect in (Effect.WORK, Effect.REQUIRE, *_SIGNALS)
    if isinstance(stmt, Op):
        return is_discard(stmt) or stmt.operation is FENCE
    return not isinstance(stmt, Store | While) and not (isinstance(stmt, Assign) and stmt.var.mutable)


def _units(body: Block, ranges: Ranges, platform: Platform) -> tuple[list[_Unit], nx.DiGraph]:
    """An edge with `waits` needs its source complete, and any other only issued."""
    dependences = Dependences(body, ranges)
    efforts = [effort_of(stmt, ranges, platform) for stmt in body]
    groups = _groups(body, efforts, dependences.graph, _least_piece(platform))
    number_of = {position: number for number, group in enumerate(groups) for position in group}
    units = [
        _Unit(
            tuple(body[position] for position in group),
            sum((efforts[position] for position in group), Effort()),
            any(access.pipe is Pipe.S for position in group for access in dependences.accesses[position]),
        )
        for group in groups
    ]
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(range(len(units)))
    graph.add_edges_from((number_of[a], number_of[b]) for a, b in _orderings(body, dependences, ranges))
    for source, sink, edge in dependences.edges():
        graph.add_edge(number_of[source], number_of[sink])
        if edge.source.pipe is Pipe.V and edge.sink.pipe in (Pipe.V, Pipe.S):
            graph.edges[number_of[source], number_of[sink]]["waits"] = True
    if any(isinstance(stmt, Instr) and stmt.opcode.effect in _SIGNALS for stmt in body):
        nx.add_path(graph, [number for number, unit in enumerate(units) if unit.is_transfer])
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return units, graph


def _released(units: list[_Unit], graph: nx.DiGraph) -> list[_Unit]:
    """Work that follows no other starts on a load of the last trip, which is timed for its place in the text."""
    starts = list(accumulate((unit.effort.busy for unit in units), initial=0.0))
    return [
        unit
        if any(units[earlier].effort.busy for earlier in graph.pred[number])
        else replace(unit, earliest=starts[number] - _EARLY * starts[-1])
        for number, unit in enumerate(units)
    ]


def _least_piece(platform: Platform) -> float:
    return _LEAST_PIECE * platform.value("cost.vector_alu.latency")


def _groups(body: Block, efforts: list[Effort], graph: nx.MultiDiGraph, least: float) -> list[list[int]]:
    """A binding or a discard goes with what follows it. Transfers stay in their runs, and short rows in pieces."""
    groups: list[list[int]] = []
    pending: list[int] = []
    for position, stmt in enumerate(body):
        pending.append(position)
        if (is_discard(stmt) or isinstance(stmt, Assign)) and position < len(body) - 1:
            continue
        last = groups[-1] if groups else []
        before, busy = sum(efforts[each].busy for each in last), efforts[position].busy
        is_apart = not any(graph.has_edge(one, other) for one in last for other in pending)
        is_row = bool(last) and efforts[last[-1]] == efforts[position] and busy > efforts[position].scalar / 2
        if last and (before == busy == 0 or (is_row and is_apart and before < least)):
            last += pending
        else:
            groups.append(pending)
        pending = []
    return groups


def _orderings(body: Block, dependences: Dependences, ranges: Ranges) -> Iterator[tuple[int, int]]:
    """A variable is bound before it is used, and a discard keeps its place among the uses of its bytes."""
    bound: dict[Node, int] = {}
    touched = [
        own_accesses(s, ranges) if is_discard(s) else own for s, own in zip(body, dependences.accesses, strict=True)
    ]
    for position, stmt in enumerate(body):
        yield from ((bound[leaf], position) for leaf in leaves(stmt) if leaf in bound)
        bound |= dict.fromkeys(assigned_in((stmt,)), position)
        for own in touched[position] if is_discard(stmt) else ():
            for other, accesses in enumerate(touched):
                if any(each.buffer == own.buffer and each.region.meets(own.region, ranges) for each in accesses):
                    yield min(position, other), max(position, other)


def _ranks(units: list[_Unit], graph: nx.DiGraph) -> Iterator[list[float]]:
    """Some orders of preference, the most urgent lowest.

    Short instructions come first, since they take next to nothing and start a wait. Long ones are urgent by the work
    and the waits that hang on them, so that those with no wait ahead are kept to cover the others'.
    """
    for weight in _WEIGHTS_OF_WAITS:
        paths = [0.0] * len(units)
        for number, unit in reversed(list(enumerate(units))):
            wait = max(unit.effort.latency - unit.effort.busy / 2, 0)
            paths[number] = unit.effort.busy + weight * wait + max((paths[sink] for sink in graph[number]), default=0)
        lead = max(paths)
        for short in (lead, 0):
            yield [-path - short * (u.effort.busy < u.effort.latency) for path, u in zip(paths, units, strict=True)]
    yield list(range(len(units)))


class _Clock:
    """Issues, at each step, the most urgent of the units that would leave the vector pipe idle for least."""

    def __init__(self, units: list[_Unit], graph: nx.DiGraph, platform: Platform) -> None:
        self.units, self.graph = units, graph
        self.sync = 1 / platform.rate("sync", DType.I32)
        self.flag_latency, self.issue = platform.value("core.flag_latency"), platform.value("core.issue")
        self.order: list[int] = []
        self.done: list[float] = []
        """For each place in the order, when all vector work up to it is complete."""
        self.needs = dict.fromkeys(graph, -1)
        """The last place that each unit waits for."""
        self.scalar = self.vector = 0.0
        self.seen = self.drained = -1
        """The places up to which the scalar unit, and the vector pipe, know all to be complete."""
        self.flags: dict[int, tuple[int, int]] = {}
        """By the place that waits: the place after which it is set, and its id."""
        self.free_from = [0] * (EVENT_IDS - 1)  # `sync` may need one

    @property
    def finish(self) -> float:
        return max(self.done[-1], self.scalar)

    def run(self, rank: Sequence[float]) -> "_Clock":
        unmet = dict(self.graph.in_degree)
        ready = [number for number, count in unmet.items() if not count]
        while ready:
            ways = {number: self._quickest(number) for number in ready}
            idle = {
                n: max(ways[n][0], self.units[n].earliest - self.vector) * (not self.units[n].is_transfer)
                for n in ready
            }
            prompt = (number for number in ready if idle[number] <= min(idle.values()) + _SLIGHT)
            number = min(prompt, key=lambda number: (not self.units[number].is_transfer, rank[number]))
            self._issue(number, ways[number][1])
            ready.remove(number)
            for sink, edge in self.graph[number].items():
                if "waits" in edge:
                    self.needs[sink] = len(self.order) - 1
                unmet[sink] -= 1
                ready += [sink] * (not unmet[sink])
        return self

    def _set_after(self, number: int) -> int:
        """It takes in all that is complete by then, which spares later units their own flags."""
        place = max(self.needs[number], min(self.free_from))
        return max(place, bisect_right(self.done, self.scalar - self.flag_latency) - 1)

    def _flag_seen(self, number: int) -> float:
        return max(self.scalar + self.sync, self.done[self._set_after(number)] + self.flag_latency) + self.sync

    def _quickest(self, number: int) -> tuple[float, bool]:
        """How long the vector pipe would idle for a unit, and whether it then waits for a flag."""
        unit, needed = self.units[number], self.needs[number]
        # After a short instruction, the next must be on its way as well.
        issue = self.issue + max(self.issue - unit.effort.busy, 0)
        if unit.is_transfer:
            return 0, False
        if needed <= (self.seen if unit.reads_results else max(self.seen, self.drained)):
            return max(self.scalar + issue - self.vector, 0), False
        flagged = max(self._flag_seen(number) + issue - self.vector, 0)
        barred = max(self.scalar + self.sync + issue, self.done[-1]) - self.vector
        return (flagged, True) if unit.reads_results or flagged < barred else (barred, False)

    def _issue(self, number: int, flagged: bool) -> None:
        effort, place = self.units[number].effort, len(self.order)
        if flagged:
            self.scalar, self.seen = self._flag_seen(number), self._set_after(number)
            event = self.free_from.index(min(self.free_from))
            self.flags[place], self.free_from[event] = (self.seen, event), place
        elif self.needs[number] > max(self.seen, self.drained):
            self.scalar, self.vector, self.drained = self.scalar + self.sync, self.done[-1], place - 1
        done = self.done[-1] if self.done else 0
        if effort.busy:
            first = self.scalar + min(effort.scalar, 2 * self.issue)
            self.vector = max(max(self.vector, first) + effort.busy, self.scalar + effort.scalar)
            done = max(done, self.vector + effort.latency)
        self.scalar += effort.scalar
        self.order.append(number)
        self.done.append(done)

    def statements(self) -> Iterator[Stmt]:
        for place, number in enumerate(self.order):
            body = self.units[number].body
            set_flag, wait_flag = (
                partial(flag, src=str(Pipe.V), dst=str(Pipe.S), loc=body[-1].loc) for flag in (SET_FLAG, WAIT_FLAG)
            )
            if place in self.flags:
                yield wait_flag(id=self.flags[place][1])
            yield from body
            yield from (set_flag(id=event) for after, event in self.flags.values() if after == place)
