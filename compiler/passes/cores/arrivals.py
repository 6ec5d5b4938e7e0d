"""Where a copy from one kind of core to the other takes effect.

It leaves where it is written, and arrives just before the statement that reads the destination, which may be
earlier in the text.
"""

from dataclasses import dataclass, field, replace

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.ranges import inside, trip_count
from compiler.analysis.regions import whole_region
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear
from compiler.ir.build import ZERO, expr
from compiler.ir.nodes import Buffer, Expr, For, If, Launch, Op, Stmt, Var, View
from compiler.ir.traverse import assigned_in, buffers_in, is_pure, statements, uses
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.passes.cores.sites import Site, meeting_depths, shared_depth, sites
from isa_spec.machine import Core, Memory


@dataclass(frozen=True)
class Crossing:
    """A copy from L0C to UB or from UB to L1."""

    site: Site
    op: Op
    arrival: "Arrival"
    ranges: Ranges
    """As they are at the copy."""

    @classmethod
    def at(cls, site: Site, everywhere: list[Site], launch: Launch, ranges: Ranges) -> "Crossing":
        op = site.stmt
        assert isinstance(op, Op)
        for stmt in site.around:
            ranges = inside(stmt, ranges)
        reading = with_arguments(op, src=mirrored_source(op, launch))
        moved = None if op.flag("in_order") else _by_its_reader(site, reading, everywhere, launch)
        return cls(site, op, moved or _by_its_store(site, op["dst"]), ranges)

    @property
    def writer(self) -> Core:
        return Core.CUBE if self.op["src"].buffer.memory is Memory.L0C else Core.VECTOR

    def filled(self, launch: Launch) -> View:
        """The box of the destination that one arrival replaces."""
        hidden = {launch.sub_block, *self.arrival.out_of_reach}
        return self.op["dst"] if self.writer is Core.CUBE else hull(self.op["dst"], hidden, self.ranges)


def mirrored_source(op: Op, launch: Launch) -> View:
    """The source, without an origin in L0C that may change before the arrival, so that this is free to move."""
    src: View = op["src"]
    moves = src.buffer.memory is Memory.L0C and not _stable(src) and not uses(src, [launch.sub_block])
    return replace(src, origin=(ZERO,) * len(src.origin)) if moves else src


def lost_writes(crossing: Crossing, everywhere: list[Site]) -> list[Site]:
    """The writes to the destination that follow the copy in the text, and precede its arrival."""
    reader, destination = crossing.arrival.reader, crossing.op["dst"].buffer.storage
    between = (other for other in everywhere if reader and crossing.site.path < other.path < reader.path)
    return [other for other in between if touches(other.stmt, destination) and not is_discard(other.stmt)]


def _stable(view: View) -> bool:
    return all(map(is_pure, (*view.origin, *view.extents)))


def touches(stmt: Stmt, buffer: Buffer) -> bool:
    return any(named.storage == buffer for named in buffers_in(stmt))


def _only_user_within(outer: Stmt, destination: Buffer) -> bool:
    return sum(touches(site.stmt, destination) for site in sites((outer,))) == 1


@dataclass(frozen=True)
class Arrival:
    """Before `reader`, or without one after the copy, inside the first `depth` statements around it."""

    reader: Site | None
    depth: int
    own_depth: int
    """How many of the statements around the copy run once for each arrival."""
    out_of_reach: set[Var]
    renamed: dict[Var, Var] = field(default_factory=dict)
    """The store's loop variables, and those of the loops around the reader that count the same."""


def _by_its_store(site: Site, dst: View) -> Arrival:
    """It stays there, but outside loops that only fill L1 row by row."""
    depth = len(site.around)
    while depth and dst.buffer.memory is Memory.L1:
        loop = site.around[depth - 1]
        if not (isinstance(loop, For) and trip_count(loop) and _only_user_within(loop, dst.buffer.storage)):
            break
        depth -= 1
    return Arrival(None, depth, depth, {*assigned_in(site.around[depth : depth + 1])})


def _by_its_reader(site: Site, op: Op, everywhere: list[Site], launch: Launch) -> Arrival | None:
    """None if no statement reads the destination, or if the load cannot move there and still mean the same."""
    destination = op["dst"].buffer.storage
    reader = _reader(site, destination, everywhere)
    if reader is None:
        return None
    shared, (own_depth, depth) = shared_depth(site, reader), meeting_depths(site, reader, launch)
    if any(isinstance(stmt, If) for stmt in site.around[own_depth:]):
        return None  # the store may not happen
    if not all(_only_user_within(loop, destination) for loop in site.around[shared : shared + 1]):
        return None  # the loop's next iteration needs it sooner
    loops = (
        [s for s in around if isinstance(s, For)]
        for around in (site.around[shared:own_depth], reader.around[shared:depth])
    )
    renamed = {a.var: b.var for a, b in zip(*loops, strict=False) if (a.start, a.stop) == (b.start, b.stop)}
    later = [other.stmt for other in everywhere if reader.at_depth(depth) <= other.path < site.path]
    out_of_reach = {*assigned_in((*site.around[shared : shared + 1], *later))} - set(renamed)
    if op["src"].buffer.memory is Memory.L0C and any(uses(v, out_of_reach) or not _stable(v) for v, _ in COPY.uses(op)):
        return None  # it must land exactly where it was told to
    return Arrival(reader, depth, own_depth, out_of_reach, renamed)


def _reader(site: Site, destination: Buffer, everywhere: list[Site]) -> Site | None:
    """The first read of the destination if nothing has written it by then, or else the next one."""
    written = False
    for other in (other for other in everywhere if touches(other.stmt, destination)):
        accesses = [access for stmt in statements((other.stmt,)) for access in own_accesses(stmt, {})]
        reads = any(access.buffer == destination and not access.writes for access in accesses)
        if reads and (not written or other.path > site.path):
            return other
        # A card loads after any write. That is followed only where the copy would otherwise have no effect at all.
        erases = any(a.buffer == destination and a.covers and a.region == whole_region(destination) for a in accesses)
        if other.path > site.path and not (erases and shared_depth(site, other) == len(other.around)):
            return None
        written |= not is_discard(other.stmt)
    return None


def hull(view: View, hidden: set[Var], ranges: Ranges) -> View:
    """The box that holds `view` for every value of the hidden variables."""
    origin: list[Expr] = []
    extents: list[Expr] = []
    for start, extent, size in zip(view.origin, view.extents, view.buffer.dims, strict=True):
        form = linear(start)
        varying = Linear({term: n for term, n in form.terms.items() if uses(term, hidden) or not is_pure(term)})
        if varying.terms or uses(extent, hidden):
            low, high = bounds(varying.to_expr(), ranges)
            start, length = (form - varying).to_expr() + low, high - low + bounds(extent, ranges)[1]
            start, extent = (start, expr(length)) if length < size else (expr(0), expr(size))
        origin.append(start)
        extents.append(extent)
    return View(view.buffer, tuple(origin), tuple(extents))
