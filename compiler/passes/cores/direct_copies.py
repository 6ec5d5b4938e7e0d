"""Turn each copy from L0C to UB, or from UB to L1, into a store to a hidden GM workspace and a load from it.

The workspace mirrors the cube core's buffer, once for each block. The store stands where the copy was written.
The load goes just before the statement that reads the destination, which may be earlier in the text.
"""

from dataclasses import dataclass, field, replace

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.ranges import inside, trip_count
from compiler.analysis.regions import whole_region
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear
from compiler.ir.build import ONE, ZERO, expr
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Launch, Op, Scope, Stmt, Var, View
from compiler.ir.traverse import assigned_in, buffers_in, is_pure, statements, substitute, uses
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.operations.sync import BARRIER
from compiler.options import Context
from compiler.passes.cores.sites import Edits, Site, meeting_depths, shared_depth, sites
from isa_spec.machine import Core, Memory


def is_direct_copy(stmt: Stmt) -> bool:
    if not isinstance(stmt, Op) or stmt.operation is not COPY:
        return False
    return {stmt["src"].buffer.memory.core, stmt["dst"].buffer.memory.core} == set(Core)


def route_through_gm(body: Block, launch: Launch, ranges: Ranges, context: Context) -> Block:
    everywhere = list(sites(body))
    edits = Edits()
    for site in everywhere:
        if is_direct_copy(site.stmt):
            _route(site, everywhere, launch, ranges, context, edits)
    return edits.apply(body) if edits.instead else body


def _route(site: Site, everywhere: list[Site], launch: Launch, ranges: Ranges, context: Context, edits: Edits) -> None:
    op = site.stmt
    assert isinstance(op, Op)
    src, dst = op["src"], op["dst"]
    for stmt in site.around:
        ranges = inside(stmt, ranges)
    from_cube = src.buffer.memory is Memory.L0C
    mirrored = src if from_cube else dst
    name = context.names.fresh(f"{mirrored.buffer.name}_workspace")
    shape = (launch.blocks, *mirrored.buffer.shape)
    workspace = Buffer(name, dst.buffer.dtype, shape, Memory.GM, handoff=True, temporary=True, loc=op.loc)

    def in_workspace(view: View) -> View:
        return View(workspace, (launch.block, *view.origin), (ONE, *view.extents))

    # An origin that may change before the load is not mirrored, so that the load is free to move.
    moves = from_cube and not _stable(src) and not uses(src, [launch.sub_block])
    if moves:
        src = replace(src, origin=(ZERO,) * len(src.origin))
    reading = with_arguments(op, src=src)
    where = (not op.flag("in_order") and _by_its_reader(site, reading, everywhere, launch)) or _by_its_store(site, dst)
    if from_cube:
        tile = _hull(src, {launch.sub_block}, ranges)
        store = COPY(src=op["src"] if moves else tile, dst=in_workspace(tile), relu=op.flag("relu"), loc=op.loc)
        load = COPY(src=in_workspace(src), dst=dst, loc=op.loc)
    else:
        tile = _hull(dst, {launch.sub_block, *where.out_of_reach}, ranges)
        store = COPY(src=src, dst=in_workspace(dst), loc=op.loc)
        load = COPY(src=in_workspace(tile), dst=tile, loc=op.loc)
    writer = Core.CUBE if from_cube else Core.VECTOR
    edits.instead[site.path] = Scope(writer, (store,))
    steps: list[Stmt] = [substitute(load, where.renamed)]
    if not launch.auto_sync:  # the author cannot order a load that they did not write
        steps = [BARRIER(pipe="all", loc=op.loc), *steps, BARRIER(pipe="all", loc=op.loc)]
    place = (
        edits.before[where.reader.at_depth(where.depth)] if where.reader else edits.after[site.at_depth(where.depth)]
    )
    place += [Scope(writer.other, (step,)) for step in steps]


def _stable(view: View) -> bool:
    return all(map(is_pure, (*view.origin, *view.extents)))


def _touches(stmt: Stmt, buffer: Buffer) -> bool:
    return any(named.storage == buffer for named in buffers_in(stmt))


def _only_user_within(outer: Stmt, destination: Buffer) -> bool:
    return sum(_touches(site.stmt, destination) for site in sites((outer,))) == 1


@dataclass(frozen=True)
class _LoadSite:
    """Before `reader`, or without one after the store, inside the first `depth` statements around it."""

    reader: Site | None
    depth: int
    out_of_reach: set[Var]
    renamed: dict[Var, Var] = field(default_factory=dict)
    """The store's loop variables, and those of the loops around the reader that count the same."""


def _by_its_store(site: Site, dst: View) -> _LoadSite:
    """It stays there, but outside loops that only fill L1 row by row."""
    depth = len(site.around)
    while depth and dst.buffer.memory is Memory.L1:
        loop = site.around[depth - 1]
        if not (isinstance(loop, For) and trip_count(loop) and _only_user_within(loop, dst.buffer.storage)):
            break
        depth -= 1
    return _LoadSite(None, depth, {*assigned_in(site.around[depth : depth + 1])})


def _by_its_reader(site: Site, op: Op, everywhere: list[Site], launch: Launch) -> _LoadSite | None:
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
    return _LoadSite(reader, depth, out_of_reach, renamed)


def _reader(site: Site, destination: Buffer, everywhere: list[Site]) -> Site | None:
    """The first read of the destination if nothing has written it by then, or else the next one."""
    written = False
    for other in (other for other in everywhere if _touches(other.stmt, destination)):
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


def _hull(view: View, hidden: set[Var], ranges: Ranges) -> View:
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
