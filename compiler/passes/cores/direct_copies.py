"""Turn each copy from L0C to UB, or from UB to L1, into a store to a hidden GM workspace and a load from it.

The workspace mirrors the cube core's buffer, once for each block. The store stands where the copy was written.
The load goes just before the statement that reads the destination, which may be earlier in the text.
"""

from compiler.analysis.access import own_accesses
from compiler.analysis.ranges import inside, trip_count
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear
from compiler.ir.build import ONE, expr
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Launch, Node, Op, Scope, Stmt, View
from compiler.ir.traverse import assigned_in, buffers_in, is_pure, statements, substitute, uses
from compiler.operations.copy import COPY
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

    reader, depth, left_behind, renamed = _load_site(site, everywhere, launch)
    hidden: set[Node] = {launch.sub_block}
    if from_cube:
        if any(uses(view, left_behind) or not _stable(view) for view in substitute((src, dst), renamed)):
            reader, renamed = None, {}
        tile = _hull(src, hidden, ranges)
        store = COPY(src=tile, dst=in_workspace(tile), relu=op.flag("relu"), loc=op.loc)
        load = COPY(src=in_workspace(src), dst=dst, loc=op.loc)
    else:
        tile = _hull(dst, hidden | (left_behind - set(renamed)), ranges)
        store = COPY(src=src, dst=in_workspace(dst), loc=op.loc)
        load = COPY(src=in_workspace(tile), dst=tile, loc=op.loc)
    writer = Core.CUBE if from_cube else Core.VECTOR
    edits.instead[site.path] = Scope(writer, (store,))
    steps: list[Stmt] = [substitute(load, renamed)]
    if not launch.auto_sync:  # the author cannot order a load that they did not write
        steps = [BARRIER(pipe="all", loc=op.loc), *steps, BARRIER(pipe="all", loc=op.loc)]
    place = edits.before[reader.at_depth(depth)] if reader else edits.after[site.at_depth(_hoisted(site, from_cube))]
    place += [Scope(writer.other, (step,)) for step in steps]


def _stable(view: View) -> bool:
    return all(map(is_pure, (*view.origin, *view.extents)))


def _hoisted(site: Site, from_cube: bool) -> int:
    """How far in a load stands that stays by its store: outside loops that only fill L1 row by row."""
    depth, destination = len(site.around), site.stmt["dst"].buffer.storage  # type: ignore[index]
    while depth and not from_cube and isinstance(loop := site.around[depth - 1], For) and trip_count(loop):
        users = [s for s in sites(loop.body) if destination in (buffer.storage for buffer in buffers_in(s.stmt))]
        if len(users) > 1:
            break
        depth -= 1
    return depth


def _load_site(site: Site, everywhere: list[Site], launch: Launch) -> tuple[Site | None, int, set[Node], dict]:
    """The reader to load before and how far in, the variables not in reach there, and those that it renames."""
    op = site.stmt
    assert isinstance(op, Op)
    reader = None if op.flag("in_order") else _reader(site, everywhere)
    if reader:
        own_depth, depth = meeting_depths(site, reader, launch.sub_block)
        if not any(isinstance(stmt, If) for stmt in site.around[own_depth:]):
            shared = shared_depth(site, reader)
            mine, theirs = (
                [s for s in x.around[shared:n] if isinstance(s, For)] for x, n in ((site, own_depth), (reader, depth))
            )
            renamed = {
                a.var: b.var for a, b in zip(mine, theirs, strict=False) if (a.start, a.stop) == (b.start, b.stop)
            }
            later = [s.stmt for s in everywhere if reader.at_depth(depth) <= s.path < site.path]
            return reader, depth, {*assigned_in(site.around[shared : shared + 1]), *assigned_in(later)}, renamed
    depth = _hoisted(site, op["src"].buffer.memory is Memory.L0C)
    return None, 0, {*assigned_in(site.around[depth : depth + 1])}, {}


def _reader(site: Site, everywhere: list[Site]) -> Site | None:
    """The first read of the destination if nothing has written it by then, or else the next one."""
    destination = site.stmt["dst"].buffer.storage  # type: ignore[index]
    written = False
    for other in everywhere:
        if destination not in (buffer.storage for buffer in buffers_in(other.stmt)) or other is site:
            written |= other is site
            continue
        touches = [a for s in statements((other.stmt,)) for a in own_accesses(s, {}) if a.buffer == destination]
        if any(not access.writes for access in touches) and (not written or other.path > site.path):
            return other
        if other.path > site.path:
            return None  # a later write must stay after the load
        written = True
    return None


def _hull(view: View, hidden: set[Node], ranges: Ranges) -> View:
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
