"""When each on-chip buffer of a stream holds something that may yet be read."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from compiler.analysis.access import own_accesses
from compiler.analysis.ranges import after, inside, trip_count
from compiler.analysis.regions import Region, share_bytes, whole_region
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Buffer, Const, Expr, For, If, Parallel, Stmt, Var, While
from compiler.ir.traverse import assigned_in, blocks_of, statements, substitute, uses
from isa_spec.machine import Memory

Regions = dict[Buffer, list[Region]]


@dataclass
class Flow:
    """What a block may read before it writes it, and what it is sure to overwrite."""

    exposed: Regions = field(default_factory=lambda: defaultdict(list))
    killed: Regions = field(default_factory=lambda: defaultdict(list))

    def read(self, buffer: Buffer, region: Region, ranges: Ranges) -> None:
        if not self.has_killed(buffer, region, ranges):
            self.exposed[buffer].append(region)

    def has_killed(self, buffer: Buffer, region: Region, ranges: Ranges) -> bool:
        everything = whole_region(buffer)
        return any(kill == everything or kill.contains(region, ranges) for kill in self.killed.get(buffer, ()))

    def kill(self, buffer: Buffer, region: Region) -> None:
        apart = []
        for other in self.killed[buffer]:
            if other.terms == region.terms and other.low <= region.high and region.low <= other.high:
                region = Region(region.terms, min(region.low, other.low), max(region.high, other.high))
            else:
                apart.append(other)
        self.killed[buffer] = [*apart, region]

    def then(self, later: "Flow", ranges: Ranges) -> None:
        for buffer, regions in later.exposed.items():
            for region in regions:
                self.read(buffer, region, ranges)
        for buffer, regions in later.killed.items():
            for region in regions:
                self.kill(buffer, region)


@dataclass(frozen=True)
class Lifetime:
    """From one statement to another, numbered in the order of the text."""

    first: int
    last: int

    def overlaps(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last

    def __or__(self, other: "Lifetime") -> "Lifetime":
        return Lifetime(min(self.first, other.first), max(self.last, other.last))


ALWAYS = Lifetime(0, 1 << 60)


class Liveness:
    def __init__(self, stream: Block, ranges: Ranges) -> None:
        self.touched: dict[Buffer, Lifetime] = {}
        """From each buffer's first access to its last."""
        self.written: dict[Buffer, None] = {}
        self.loops: dict[int, tuple[Lifetime, Flow]] = {}
        """By the `id` of a loop: its extent, and the flow of one iteration."""
        self._position = 0
        self.exposed_at_start = self._flow(stream, ranges, {}).exposed

    def lifetimes(self) -> dict[Buffer, Lifetime]:
        result = {}
        for buffer, touched in self.touched.items():
            lifetime = touched
            for extent, iteration in self.loops.values():
                outlasts = touched.overlaps(extent) and touched.last > extent.last
                renewed = buffer.versions == 1 and iteration.has_killed(buffer, whole_region(buffer), {})
                if (outlasts and not renewed) or buffer in iteration.exposed:
                    lifetime |= extent
            borrows = any(other != buffer and share_bytes(buffer, other) for other in self.touched if buffer.pinned)
            if buffer.handoff:  # another core may fill it at any time
                lifetime = ALWAYS
            result[buffer] = lifetime | Lifetime(0, 0) if borrows and buffer in self.exposed_at_start else lifetime
        return result

    def _flow(self, block: Block, ranges: Ranges, first_trip: Mapping[Var, Expr]) -> Flow:
        """With variables in `first_trip` this is a second look, which settles branches and records nothing."""
        flow = Flow()
        for stmt in block:
            self._position += not first_trip
            for access in own_accesses(stmt, ranges):
                buffer = access.buffer
                if buffer.memory is Memory.GM:
                    continue
                if not first_trip:
                    here = Lifetime(self._position, self._position)
                    self.touched[buffer] = self.touched.get(buffer, here) | here
                if access.writes:
                    self.written[buffer] = None
                if access.covers:
                    flow.kill(buffer, access.region)
                elif not access.writes:
                    flow.read(buffer, access.region, ranges)
            if blocks_of(stmt):
                flow.then(self._nested(stmt, ranges, first_trip), ranges)
            ranges = after(stmt, ranges)
        local = assigned_in(block) if any(r.terms.terms for rs in flow.exposed.values() for r in rs) else set()
        for regions in flow.exposed.values():
            regions[:] = [region.forget(lambda term: uses(term, local), ranges) for region in regions]
        return flow

    def _nested(self, stmt: Stmt, ranges: Ranges, first_trip: Mapping[Var, Expr]) -> Flow:
        if isinstance(stmt, If) and first_trip:
            condition = fold(substitute(stmt.condition, first_trip), ranges)
            if isinstance(condition, Const):
                return self._flow(stmt.then if condition.value else stmt.orelse, ranges, first_trip)
        start = self._position
        parts = [self._flow(body, inside(stmt, ranges, n), first_trip) for n, body in enumerate(blocks_of(stmt))]
        if isinstance(stmt, For | While | Parallel) and not first_trip:
            self.loops[id(stmt)] = Lifetime(start, self._position), parts[0]
        result = Flow()
        if isinstance(stmt, For):
            result = self._whole_loop(stmt, parts[0], ranges, first_trip)
        elif isinstance(stmt, If):
            for part in parts:
                result.then(Flow(exposed=part.exposed), ranges)
            for buffer, regions in parts[0].killed.items():
                result.killed[buffer] = [r for r in regions if parts[1].has_killed(buffer, r, ranges)]
        else:
            result.then(Flow(exposed=parts[0].exposed), ranges)
        return result

    def _whole_loop(self, loop: For, iteration: Flow, ranges: Ranges, first_trip: Mapping[Var, Expr]) -> Flow:
        inner = inside(loop, ranges)
        peeled = Flow()
        if any(isinstance(stmt, If) and uses(stmt.condition, [loop.var]) for stmt in statements(loop.body)):
            peeled = self._flow(loop.body, inner, {**first_trip, loop.var: loop.start})  # such as `if k == 0: fill`

        def varies(term: Expr) -> bool:
            return uses(term, [loop.var])

        result, runs = Flow(), bounds(loop.stop - loop.start, ranges)[0] > 0
        for part in (peeled, iteration):
            for buffer, regions in part.exposed.items():
                for region in regions:
                    result.read(buffer, region.forget(varies, inner), inner)
            for buffer, regions in part.killed.items():
                for region in regions:
                    if not any(map(varies, region.terms.terms)):
                        result.kill(buffer, region)
                    elif part is iteration and (swept := _swept(region, loop)):
                        result.kill(buffer, swept)
        return result if runs else Flow(exposed=result.exposed)


def _swept(region: Region, loop: For) -> Region | None:
    """All that a loop overwrites, if each iteration starts where the last one ended."""
    step, trips = region.terms.terms.get(loop.var, 0), trip_count(loop)
    rest = region.terms - Linear({loop.var: step})
    if not trips or not 0 < step <= region.high - region.low or any(uses(term, [loop.var]) for term in rest.terms):
        return None
    start = linear(loop.start) * step
    return Region(
        rest + Linear(start.terms), region.low + start.offset, region.high + start.offset + (trips - 1) * step
    )


def peak_bytes(lifetimes: Mapping[Buffer, Lifetime], sizes: Mapping[Buffer, int]) -> int:
    """The most bytes that the buffers in `sizes` need at one time."""
    starts = {lifetimes[buffer].first for buffer in sizes}
    moments = (Lifetime(start, start) for start in starts)
    return max((sum(n for b, n in sizes.items() if lifetimes[b].overlaps(now)) for now in moments), default=0)
