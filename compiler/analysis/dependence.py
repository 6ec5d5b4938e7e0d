"""The dependence graph of each block. It is built afresh from the IR when a pass asks, and never patched.

Nodes are the positions of a block's statements; a loop or branch stands for all that is in it. An edge holds a
`Dependence`. Edges that follow from others through an overwrite are left out.

A block inside any loop is cyclic: a distance of d reaches its d-th next execution, even if that belongs to
another run of the loop. So a conflict is settled in the innermost block that holds both its ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import takewhile

import networkx as nx

from compiler.analysis.access import Access, is_discard, own_accesses
from compiler.analysis.ranges import after, inside, trip_count
from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import Ranges, divides
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Instr, Parallel, Rotate, Stmt, Var, While
from compiler.ir.traverse import assigned_in, blocks_of, leaves, uses
from isa_spec.machine import Memory


class Hazard(StrEnum):
    RAW = "RAW"
    WAR = "WAR"
    WAW = "WAW"


@dataclass(frozen=True)
class Dependence:
    source: Access
    sink: Access
    distance: int

    @property
    def hazard(self) -> Hazard:
        if not self.source.writes:
            return Hazard.WAR
        return Hazard.WAW if self.sink.writes else Hazard.RAW


def drains_all_pipes(stmt: Stmt) -> bool:
    return isinstance(stmt, Instr) and stmt.opcode.mnemonic == "barrier" and stmt.form == ("all",)


class Dependences:
    """The graph of one block, and in `inner[position][branch]` those of the blocks nested in it."""

    def __init__(self, block: Block, ranges: Ranges, owner: Stmt | None = None, loop_depth: int = 0) -> None:
        self.block, self.owner, self.loop_depth = block, owner, loop_depth
        self.inner: list[list[Dependences]] = []
        self.accesses: list[list[Access]] = []
        self._unsettled: list[list[Access]] = []  # conflicts of a statement with its own next execution
        self._deferred_ids: set[int] = set()
        for stmt in block:
            depth = loop_depth + isinstance(stmt, For | While | Parallel)
            inner = [
                Dependences(body, inside(stmt, ranges, branch), stmt, depth)
                for branch, body in enumerate(blocks_of(stmt))
            ]
            accesses = [] if is_discard(stmt) else own_accesses(stmt, ranges)
            everything = accesses + [access for part in inner for access in part._summary(deferred_only=False)]
            left_open = [access for part in inner for access in part._summary(deferred_only=True)]
            two_sided = isinstance(stmt, If) and stmt.then and stmt.orelse
            self.inner.append(inner)
            self.accesses.append(everything)
            self._unsettled.append(everything if two_sided or not inner else left_open)
            ranges = after(stmt, ranges)
        self.ranges = ranges
        self.graph: nx.MultiDiGraph = nx.MultiDiGraph()
        self.graph.add_nodes_from(range(len(block)))
        self._connect()

    @property
    def cyclic(self) -> bool:
        return self.loop_depth > 0

    def edges(self) -> Iterator[tuple[int, int, Dependence]]:
        return iter(self.graph.edges(data="dependence"))

    def walk(self) -> Iterator[Dependences]:
        """This block and all within it, outer ones first."""
        yield self
        for parts in self.inner:
            for part in parts:
                yield from part.walk()

    @cached_property
    def _local(self) -> set[Var]:
        return assigned_in((self.owner,) if self.owner else self.block)

    def _summary(self, deferred_only: bool) -> list[Access]:
        """The block's accesses as its parent sees them, merged by buffer, pipe and direction."""
        if self.block and drains_all_pipes(self.block[0]) and drains_all_pipes(self.block[-1]):
            return []  # nothing outside can overlap it in time
        merged: dict[tuple, Access] = {}
        for access in (access for accesses in self.accesses for access in accesses):
            if not deferred_only or id(access) in self._deferred_ids:
                region = access.region.forget(lambda term: uses(term, self._local), self.ranges)
                key = access.buffer.name, access.pipe, access.writes, access.unit_flagged
                if key in merged:
                    region = region.join(merged[key].region, self.ranges)
                merged[key] = replace(access, region=region, covers=False)
        return list(merged.values())

    def _connect(self) -> None:
        history: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
        for position, accesses in enumerate(self.accesses):
            for access in accesses:
                history[access.buffer].append((position, access))
        for buffer, sinks in history.items():
            others = [entry for other, entries in history.items() if share_bytes(buffer, other) for entry in entries]
            others.sort(key=lambda entry: -entry[0])
            if any(access.writes for _, access in others):
                for position, sink in sinks:
                    self._connect_sink(position, sink, others)

    def _connect_sink(self, position: int, sink: Access, latest_first: list[tuple[int, Access]]) -> None:
        for carried in (False, True) if self.cyclic else (False,):
            overwritten_at = None
            for earlier, source in latest_first:
                if overwritten_at is not None and earlier < overwritten_at:
                    break
                if (earlier >= position and not carried) or not (source.writes or sink.writes):
                    continue
                if carried and earlier == position and not self._meets_itself(position, source, sink):
                    continue
                distance = self._distance(source, sink) if carried else self._now(source, sink)
                if distance is not None:
                    self.graph.add_edge(earlier, position, dependence=Dependence(source, sink, distance))
                    if self._hides_earlier(source, sink):
                        overwritten_at = earlier
            if overwritten_at is not None:
                return

    def _meets_itself(self, position: int, source: Access, sink: Access) -> bool:
        unsettled = {(a.buffer.name, a.pipe, a.writes) for a in self._unsettled[position]}
        return all((a.buffer.name, a.pipe, a.writes) in unsettled for a in (source, sink))

    def _hides_earlier(self, source: Access, sink: Access) -> bool:
        """Whether all that conflicts with `sink` also conflicts with `source`, and so is ordered through it."""
        if source.unit_flagged:
            return False  # its full bits order no third access
        same = source.writes and source.buffer == sink.buffer
        fixed = same and not source.region.terms.terms and source.buffer.memory is not Memory.GM
        return fixed and source.region.contains(sink.region, self.ranges)

    def _now(self, source: Access, sink: Access) -> int | None:
        if source.buffer == sink.buffer:
            return 0 if source.region.meets(sink.region, self.ranges) else None
        return 0 if self._meet_in_memory(source, sink) else None

    def _meet_in_memory(self, source: Access, sink: Access) -> bool:
        def placed(access: Access) -> tuple[int, int]:
            buffer, hull = access.buffer, access.region.hull(self.ranges)
            low, high = (0, buffer.bytes) if buffer.slot else (max(hull.low, 0), min(hull.high, buffer.bytes))
            return (buffer.address or 0) + low, (buffer.address or 0) + high

        (a0, a1), (b0, b1) = placed(source), placed(sink)
        return a0 < b1 and b0 < a1

    def _distance(self, source: Access, sink: Access) -> int | None:
        """The least number of executions after which `sink` may touch what `source` did."""
        if source.buffer != sink.buffer:
            return 1 if self._meet_in_memory(source, sink) else None
        if not source.region.hull(self.ranges).meets(sink.region.hull(self.ranges), self.ranges):
            return None
        for first in takewhile(lambda stmt: isinstance(stmt, Rotate), self.block):
            if isinstance(first, Rotate) and first.slot == source.buffer.slot:
                return first.versions
        loop = self.owner
        if isinstance(loop, If) and loop.then and loop.orelse and source.pipe is sink.pipe:
            return None  # the block around it settles all of a two-sided branch's conflicts, and knows the versions
        if isinstance(loop, If) and source.buffer.slot and source.pipe is sink.pipe:
            self._deferred_ids.update((id(source), id(sink)))  # the block around it knows when the slot changes
            return None
        if not isinstance(loop, For):
            return 1
        in_gm = source.buffer.memory is Memory.GM
        if (in_gm and loop.independent) or (source.pipe is sink.pipe and self._moves_on(source, sink, loop)):
            self._deferred_ids.update((id(source), id(sink)))  # it can still meet itself in the loop's next run
            return None
        steps, period = source.region.slot_distance(sink.region, loop.var, self.ranges, 1)
        trips = trip_count(loop)
        starts_alike = not leaves(loop.start) or divides(period, loop.start)
        in_step = self.loop_depth == 1 or (trips is not None and trips % period == 0 and starts_alike)
        if not in_step and steps > 1 and source.buffer.temporary:
            self._deferred_ids.update((id(source), id(sink)))  # the loop's next run may start on any slot
            return steps
        return steps if in_step else 1

    def _moves_on(self, source: Access, sink: Access, loop: For) -> bool:
        """Whether each iteration takes both accesses past all that the last one touched."""

        def wanders(term: Expr) -> bool:
            return term != loop.var and uses(term, self._local)

        a, b = (access.region.forget(wanders, self.ranges) for access in (source, sink))
        step = abs(a.terms.terms.get(loop.var, 0))
        if a.terms != b.terms:
            return False
        trips = self.ranges[loop.var][1] - self.ranges[loop.var][0] + 1
        across = a == b and 0 < a.width <= step and step * trips <= a.pitch  # columns side by side
        return across or max(a.high, b.high) - min(a.low, b.low) <= step
