"""Copies between a block's cores by the 950's own paths. The writer fills a tile in the reader's memory:

    copy(c, x); x = exp(x)   ->   scope cube:    acquire; copy(c, x); publish
                                  scope vector:  await; x = exp(x); release

The reader holds the tile for a stay: from the copy's arrival to the tile's last use. A destination that is also
used outside its stays cannot be lent like that. In UB the data then lands in a tile of its own, and moves on at once.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.liveness import ALWAYS, Liveness, peak_bytes
from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import Ranges, bounds, divides
from compiler.ir.build import ONE, expr, view, whole
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Buffer, Expr, If, Lanes, Launch, Map, Op, Scope, Stmt, View, While
from compiler.ir.traverse import (
    assigned_in,
    blocks_of,
    buffers_in,
    is_pure,
    operands_of,
    statements,
    substitute,
    uses,
    with_blocks,
)
from compiler.operations.copy import COPY
from compiler.operations.sync import BARRIER, HANDOFF, SYNC_ALL, WAIT_CROSS, Step
from compiler.options import Context
from compiler.passes.cores.arrivals import Crossing, touches
from compiler.passes.cores.sites import Edits, Path, Site, differs_by_core, per_core_values, sites
from isa_spec.formula import round_up
from isa_spec.instructions.direct import VECTOR_CORES
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Arch, Core, Memory

PASS = "assign-cores"


@dataclass(frozen=True)
class _Stay:
    """Statements `first` to `last` of the block at `block`."""

    block: Path
    first: int
    last: int

    def holds(self, path: Path) -> bool:
        depth = len(self.block)
        return path[:depth] == self.block and len(path) > depth and self.first <= path[depth] <= self.last


def has_direct_paths(context: Context) -> bool:
    """Whether a pass may count on them for a copy that they can carry."""
    return _may_use_paths(context) and not context.choices.spill


def _may_use_paths(context: Context) -> bool:
    return context.platform.arch is Arch.A5 and not context.options.portable


class DirectPaths:
    def __init__(self, body: Block, crossings: list[Crossing], launch: Launch, context: Context) -> None:
        self.body, self.launch, self.context = body, launch, context
        self._per_core = per_core_values(launch)
        self._sites = list(sites(body))
        self._routed = {crossing.site.path for crossing in crossings if self._can_route(crossing)}
        self._lent: dict[Path, tuple[_Stay, Buffer]] = {}
        by_destination: dict[Buffer, list[Crossing]] = defaultdict(list)
        for crossing in crossings:
            by_destination[crossing.op["dst"].buffer.storage].append(crossing)
        for destination, own in by_destination.items():
            self._lend(destination, own)
        renamed = {site.path: site.stmt for site in sites(self.body)}
        self.crossings = [replace(each, op=renamed[each.site.path]) for each in crossings]  # type: ignore[arg-type]
        """With the names that their sources have in `body`."""
        self._channels = 0

    # What the paths can carry

    def _can_route(self, crossing: Crossing) -> bool:
        if not _may_use_paths(self.context):
            return False
        if obstacle := self._obstacle(crossing):
            self._explain_detour(crossing, obstacle)
        return obstacle is None

    def _explain_detour(self, crossing: Crossing, why: str) -> None:
        self.context.explain(PASS, f"this copy goes through GM: {why}", crossing.op.loc, taken=False)

    def _obstacle(self, crossing: Crossing) -> str | None:
        op, ranges = crossing.op, crossing.ranges
        src, dst = op["src"], op["dst"]
        if self.context.choices.spill:
            return "on-chip memory is short"
        if _matrix(src) is None or _matrix(src) != _matrix(dst) or src.buffer.dtype.bits < 8:
            return "its two sides are not matrices of one shape"
        if crossing.writer is Core.VECTOR:
            size = src.buffer.dtype.size
            starts = [element_offset(src.buffer, src.origin), dst.origin[-1], src.extents[-1]]
            if not all(divides(BLOCK, n * size) for n in (*starts, *(expr(n) for n in _row_lengths(src)))):
                return f"its rows are not whole {BLOCK}-byte blocks"
            return None if _is_within(dst, ranges) else f"it may pass the edge of {dst.buffer.name}"
        if uses(src, self._per_core - {self.launch.sub_block}) or self._depth(crossing) < crossing.arrival.own_depth:
            return "the cube core cannot tell what each vector core takes"
        parts = self._parts(src, ranges)
        if op.flag("packed"):  # the gemm tiler's: the halves of whole fractals, which leave nothing else of value
            return None
        if not all(_is_within(part, ranges) and divides(FRACTAL_ROWS, part.origin[-1]) for part in parts):
            return f"it may start inside a fractal of {src.buffer.name}, or pass its edge"
        if "unit_flag" in op.args and len(self._sends(op, dst, ranges)) > 1:
            return "the unit flag needs one instruction, and the vector cores do not take equal halves"
        return None

    def _depth(self, crossing: Crossing) -> int:
        """How many of the statements around the copy hold its hand-off. All cores must run those alike."""
        around = crossing.site.around[: crossing.arrival.own_depth]
        return next((n for n, stmt in enumerate(around) if differs_by_core(stmt, self._per_core)), len(around))

    def _parts(self, whole_view: View, ranges: Ranges) -> list[View]:
        """A view as each vector core has it."""

        def for_core(values: tuple[Expr, ...], core: int) -> list[Expr]:
            return [fold(substitute(value, {self.launch.sub_block: expr(core)}), ranges) for value in values]

        cores = range(self.launch.vector_cores)
        return [view(whole_view.buffer, for_core(whole_view.origin, n), for_core(whole_view.extents, n)) for n in cores]

    def _sends(self, op: Op, dst: View, ranges: Ranges) -> list[Op]:
        """The cube core's copies: one for both vector cores if they take the halves of a matrix."""
        sources, targets = self._parts(op["src"], ranges), self._parts(dst, ranges)
        settings = {"relu": op.flag("relu"), "unit_flag": op.args.get("unit_flag"), "packed": op.args.get("packed")}
        first, rank = sources[0], len(sources[0].origin)
        for axis, name in ((rank - 2, "rows"), (rank - 1, "cols")):
            if axis >= 0 and len(sources) > 1 and targets[0] == targets[1]:
                step = [extent if n == axis else expr(0) for n, extent in enumerate(first.extents)]
                if sources[1] == replace(first, origin=tuple(a + b for a, b in zip(first.origin, step, strict=True))):
                    both = replace(first, extents=tuple(a + b for a, b in zip(first.extents, step, strict=True)))
                    return [COPY(src=both, dst=targets[0], receiver=name, **settings, loc=op.loc)]
        pairs = zip(sources, targets, VECTOR_CORES, strict=False)
        return [COPY(src=src, dst=target, receiver=core, **settings, loc=op.loc) for src, target, core in pairs]

    # Which destinations can be lent

    def _lend(self, destination: Buffer, crossings: list[Crossing]) -> None:
        """Give each copy's stay a tile of its own in place of the destination, if nothing can tell."""
        copies = {crossing.site.path for crossing in crossings}
        if not copies <= self._routed:
            return
        users = [site for site in self._sites if touches(site.stmt, destination) and site.path not in copies]
        starts = [self._start(crossing) for crossing in crossings]
        stays = [_stay(start, starts, users) for start in starts]
        outside = [site for site in users if not any(stay.holds(site.path) for stay in stays)]
        if self._fills(destination, crossings):
            unseen = not any(_reads(site, destination) for site in outside)
        else:  # what one copy leaves alone, nothing else may have written
            unseen = destination.memory is Memory.L1 and len(crossings) == 1 and not outside
        changed = destination.memory is Memory.L1 and any(_writes(s, destination) for s in users if s not in outside)
        if not unseen or changed or not self._are_free(destination, stays):
            return
        for crossing, stay in zip(crossings, stays, strict=True):
            name = self.context.names.fresh(destination.name) if outside or len(stays) > 1 else destination.name
            tile = replace(destination, name=name, handoff=True)
            self.body = _renamed(self.body, (), stay, destination, tile)
            self._lent[crossing.site.path] = stay, tile

    def _start(self, crossing: Crossing) -> Path:
        where = crossing.arrival
        if where.reader:
            return where.reader.at_depth(where.depth)
        *block, position = crossing.site.at_depth(self._depth(crossing))
        return (*block, position + 1)

    def _fills(self, destination: Buffer, crossings: list[Crossing]) -> bool:
        is_dense = destination.memory is Memory.L1 or all(
            n * destination.dtype.size % BLOCK == 0 for n in _row_lengths(whole(destination))
        )
        return is_dense and all(c.op.flag("packed") or c.filled(self.launch) == whole(destination) for c in crossings)

    def _are_free(self, destination: Buffer, stays: list[_Stay]) -> bool:
        """Whether the stays are apart, and none can wait for a writer that is waiting for the tile."""
        shared = destination.pinned or any(b.alias_of and b.storage == destination for b in buffers_in(self.body))
        if shared or any(stay.last < stay.first for stay in stays):
            return False
        if any(a is not b and a.holds((*b.block, b.first)) for a in stays for b in stays):
            return False
        waits = (s for s in self._sites if isinstance(s.stmt, Op) and s.stmt.operation in (WAIT_CROSS, SYNC_ALL))
        own = [site.path for site in waits if site.core in (None, Memory(destination.memory).core)]
        return not any(stay.holds(path) for stay in stays for path in own)

    # The hand-offs

    def route(self, crossing: Crossing, edits: Edits) -> bool:
        """False if the copy is left to go through GM."""
        op, path, writer = crossing.op, crossing.site.path, crossing.writer
        if path not in self._routed:
            return False
        if path not in self._lent and writer is Core.VECTOR:
            self._explain_detour(crossing, f"{op['dst'].buffer.name} also holds data from elsewhere, or from earlier")
            return False
        if path in self._lent:
            stay, tile = self._lent[path]
            target = replace(op["dst"], buffer=tile)
        else:
            target = self._landing(crossing)
        self._channels += 1
        depth = self._depth(crossing)
        repeats = any(not isinstance(stmt, If) for stmt in crossing.site.around[:depth])
        fields = {"buffer": target.buffer.name, "channel": self._channels - 1, "capacity": 1 if repeats else None}
        fields["renews"] = op.flag("packed") or self._renews(crossing, depth)

        def marker(step: Step, core: Core) -> list[Stmt]:
            needed = repeats or step in (Step.PUBLISH, Step.AWAIT)
            return [Scope(core, (HANDOFF(step=str(step), **fields, loc=op.loc),))] if needed else []

        if writer is Core.CUBE:
            *others, last = self._sends(op, target, crossing.ranges)
            assert not (others and op.flag("packed"))
        else:
            others, last = [], COPY(src=op["src"], dst=target, loc=op.loc)
        edits.before[crossing.site.at_depth(depth)] += marker(Step.ACQUIRE, writer)
        edits.before[path] += [Scope(writer, (send,)) for send in others]
        edits.instead[path] = Scope(writer, (last,))
        edits.after[crossing.site.at_depth(depth)] += marker(Step.PUBLISH, writer)
        arrive, leave = marker(Step.AWAIT, writer.other), marker(Step.RELEASE, writer.other)
        if path in self._lent:
            edits.before[(*stay.block, stay.first)] += arrive
            edits.after[(*stay.block, stay.last)] += leave
        else:
            self._move_on(crossing, target, arrive, leave, edits)
        self.context.explain(PASS, f"this copy goes straight to {target.buffer.memory.upper()}", op.loc)
        return True

    def _landing(self, crossing: Crossing) -> View:
        dst: View = crossing.op["dst"]
        extents, dtype = (ONE, *dst.extents)[-2:], dst.buffer.dtype
        rows, cols = (max(bounds(extent, crossing.ranges)[1], 1) for extent in extents)
        shape = expr(rows), expr(round_up(cols, BLOCK // dtype.size))
        name = self.context.names.fresh(f"{dst.buffer.name}_landing")
        tile = Buffer(name, dtype, shape, Memory.UB, handoff=True, temporary=True, loc=crossing.op.loc)
        return view(tile, (0, 0), extents)

    def _move_on(self, crossing: Crossing, landing: View, arrive: list[Stmt], leave: list[Stmt], edits: Edits) -> None:
        where, loc = crossing.arrival, crossing.op.loc
        steps: list[Stmt] = [substitute(Map(crossing.op["dst"], Lanes(landing), loc=loc), where.renamed)]
        if not self.launch.auto_sync:  # the author cannot order a move that they did not write
            steps = [BARRIER(pipe="all", loc=loc), *steps, BARRIER(pipe="all", loc=loc)]
        reader, site = where.reader, crossing.site
        place = edits.before[reader.at_depth(where.depth)] if reader else edits.after[site.at_depth(where.depth)]
        place += [*arrive, *(Scope(Core.VECTOR, (step,)) for step in steps), *leave]

    def _renews(self, crossing: Crossing, depth: int) -> bool:
        """Whether every hand-off writes the same elements, so that none leaves the reader those of an earlier one."""
        outer, inner = crossing.site.around[:depth], crossing.site.around[depth:]
        varying = assigned_in(outer[:1]) - assigned_in(inner[:1])
        dst: View = crossing.op["dst"]
        deciding = [*dst.origin, *dst.extents, *(operand for stmt in inner for operand in operands_of(stmt))]
        fixed = all(is_pure(value) and not uses(value, varying) for value in deciding)
        return fixed and not any(isinstance(stmt, While) for stmt in inner)


def can_have_versions(tile: Buffer, versions: int, reader: Block, ranges: Ranges, launch: Launch, room: int) -> bool:
    """Whether a tile that another core fills may have so many versions, and still leave room for the reader's own."""
    markers = (s for s in statements(reader) if isinstance(s, Op) and s.operation is HANDOFF)
    if not all(marker.flag("renews") for marker in markers if marker["buffer"] == tile.name):
        return False
    lifetimes = {b: life for b, life in Liveness(reader, ranges).lifetimes().items() if b.memory is tile.memory}
    if not launch.reuse_memory:
        lifetimes = {b: life if b.temporary else ALWAYS for b, life in lifetimes.items()}
    return peak_bytes(lifetimes, {b: b.bytes * (versions if b == tile else 1) for b in lifetimes}) <= room


def _matrix(box: View) -> tuple[Expr, Expr] | None:
    """The rows and columns of a view that has no other long axis."""
    *leading, rows, cols = (ONE, *box.extents)
    return (rows, cols) if all(extent == ONE for extent in leading) else None


def _row_lengths(box: View) -> list[int]:
    """The length of its buffer's rows, unless the buffer has only one."""
    *leading, cols = box.buffer.dims
    return [cols] if any(extent != 1 for extent in leading) else []


def _is_within(box: View, ranges: Ranges) -> bool:
    axes = zip(box.origin, box.extents, box.buffer.dims, strict=True)
    return all(
        min(bounds(start, ranges)[0], bounds(n, ranges)[0]) >= 0 and bounds(start + n, ranges)[1] <= size
        for start, n, size in axes
    )


def _reads(site: Site, buffer: Buffer) -> bool:
    return any(a.buffer == buffer and not a.writes for stmt in statements((site.stmt,)) for a in own_accesses(stmt, {}))


def _writes(site: Site, buffer: Buffer) -> bool:
    accesses = (a for stmt in statements((site.stmt,)) if not is_discard(stmt) for a in own_accesses(stmt, {}))
    return any(access.buffer == buffer and access.writes for access in accesses)


def _stay(start: Path, starts: list[Path], users: list[Site]) -> _Stay:
    """From `start` to the last use in its block, before the next arrival in that block."""
    block, first, depth = start[:-1], start[-1], len(start) - 1
    later = [other[depth] for other in starts if other[:depth] == block and len(other) > depth and other[depth] > first]
    end = min(later, default=1 << 62)
    used = [site.path[depth] for site in users if _Stay(block, first, end - 1).holds(site.path)]
    return _Stay(block, first, max(used, default=-1))


def _renamed(block: Block, path: Path, stay: _Stay, old: Buffer, new: Buffer) -> Block:
    def visit(position: int, stmt: Stmt) -> Stmt:
        here = (*path, position)
        if stay.holds(here):
            return substitute(stmt, {old: new})
        if stay.block[: len(here)] != here:
            return stmt
        return with_blocks(stmt, (_renamed(body, (*here, n), stay, old, new) for n, body in enumerate(blocks_of(stmt))))

    return tuple(visit(position, stmt) for position, stmt in enumerate(block))
