"""Where the cube core finds A and B: in place, in packed scratch, or in a ring that its vector cores fill.

A slot of the ring holds one chunk of K, or all of K of an operand that stays in L1. If the vector cores also finish
the tiles, they fill slots some turns ahead, so that neither job waits for the other.
"""

from dataclasses import replace

from compiler.ir.arithmetic import any_of, ceil_div, compare, maximum, minimum
from compiler.ir.build import ONE, TRUE, ZERO, call, const, constant, expr, swapped_if, view
from compiler.ir.nodes import Block, Expr, For, If, Op, Scope, Stmt, View
from compiler.operations.copy import COPY
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.dealing import Place, Share, extent_inside
from compiler.passes.tile.matmul.plan import Feed, Plan
from compiler.passes.tile.matmul.problem import box, part
from compiler.passes.tile.matmul.ring import Ring
from compiler.passes.tile.matmul.rows import Reading, share_rows, touch_rows
from isa_spec import formula
from isa_spec.machine import BLOCK, Core, Memory

_SPARE_SLOTS = 3


class Feeder:
    """Of one operand."""

    def __init__(self, name: str, gemm: Op, plan: Plan, share: Share, reading: Reading, tiler: Tiler) -> None:
        self.name, self.plan, self.share, self.reading, self.tiler = name, plan, share, reading, tiler
        self.operand: View = gemm[name]
        self.loc, self.feed, self.stays = gemm.loc, plan.feed(name), plan.resident == name
        self.flipped = gemm.flag(f"transpose_{name}") == (name == "a")
        """Its rows do not run along K."""
        self.extent, self.k = swapped_if(self.flipped, *self.operand.extents[-2:])
        self.source = _packed_twin(self.operand, tiler) if self.feed is Feed.PACK else self.operand
        self.run = maximum(share.order.across if name == "a" else share.order.down, 1)
        """How many tasks in a row share it, if it stays."""
        self.chunks = constant(ceil_div(self.k, plan.tile_k)) or 1
        self.lead = self._lead()
        """How many turns ahead the vector cores work: tasks if the operand stays, and otherwise chunks."""
        self.ring = self._ring() if self.feed is Feed.RELAY else None

    def _lead(self) -> int:
        """They stay ahead of the loads, which are issued up to `stages` chunks before the multiplies."""
        plan = self.plan
        if self.feed not in (Feed.RELAY, Feed.PREFETCH):
            return 0
        if self.stays:
            return (constant(self.run) or 1) + (2 if plan.strip_n else plan.copies(self.chunks))
        return plan.stages + (self.feed is Feed.PREFETCH) if plan.hands_over or plan.strip_n else 0

    def _ring(self) -> Ring:
        plan, buffer = self.plan, self.operand.buffer
        if self.stays:
            depth, slots = constant(self.k) or 1, formula.ceil_div(self.lead, constant(self.run) or 1) + 1
        else:
            depth, slots = plan.tile_k, max(self.lead + _SPARE_SLOTS, plan.stages + 1)
        shape = swapped_if(self.flipped, plan.side(self.name), depth)
        return Ring(self.name, f"{buffer.name}_relay", buffer.dtype, shape, slots, self.share.blocks, self.tiler)

    def in_l1(self, *lead: int) -> View:
        """New room for a chunk, or for several."""
        shape, buffer = swapped_if(self.flipped, self.plan.side(self.name), self.plan.tile_k), self.operand.buffer
        tile = self.tiler.buffer(f"{buffer.name}_l1", buffer.dtype, (*lead, *shape), Memory.L1)
        return view(tile, [0] * len(tile.shape), (*(1 for _ in lead), *shape))

    def _part(self, place: Place, start: Expr, depth: Expr) -> View:
        lead, side = self.source.extents[:-2], self.plan.side(self.name)
        long = (index for index, extent in zip(place.batch, self.share.order.batch, strict=True) if extent != ONE)
        at = (place.row if self.name == "a" else place.column) * side
        corner = swapped_if(self.flipped, at, start)
        size = swapped_if(self.flipped, extent_inside(at, side, self.extent, self.tiler.ranges), depth)
        return box(
            self.source, [*(ZERO if n == ONE else next(long) for n in lead), *corner], [*(1 for _ in lead), *size]
        )

    def ends_of_run(self, trip: Expr) -> tuple[Expr, Expr]:
        """Whether a task is the first, and the last, of this block's that share the operand that stays."""
        position = self.share.number(trip) % self.run
        first = any_of((compare("eq", trip, 0), compare("eq", position, 0)))
        return first, any_of((compare("eq", trip, self.share.trips - 1), compare("eq", position, self.run - 1)))

    # On the vector cores

    def before_tasks(self) -> Block:
        """The turns by which the vector cores lead. With strips the first turns, which only load, do some of them."""
        return (
            self._ahead(ZERO, expr(self.lead - (self.plan.stages - 1) * bool(self.plan.strip_n))) if self.lead else ()
        )

    def for_task(self, trip: Expr) -> Block:
        """Each task relays its share of what stays in L1 for a later run."""
        return self._ahead(trip + self.lead, trip + self.lead + 1) if self.lead and self.stays else ()

    def for_chunk(self, trip: Expr, index: Expr, place: Place, start: Expr, depth: Expr) -> Block:
        if self.stays or self.feed not in (Feed.RELAY, Feed.PREFETCH):
            return ()
        turn = trip * self.chunks + index + self.lead
        return self._ahead(turn, turn + 1) if self.lead else self._fill(self._part(place, start, depth))

    def _ahead(self, first: Expr, stop: Expr) -> Block:
        share, tiler, each = self.share, self.tiler, 1 if self.stays else self.chunks
        first, stop = maximum(first, 0, tiler.ranges), minimum(stop, share.trips * each, tiler.ranges)
        loop = For(tiler.var("ahead"), first, stop, (), independent=True, loc=self.loc)
        with tiler.inside(loop):
            number = share.number(loop.var // each)
            bindings, place = share.order.bound_place(number, tiler)
            if self.stays:
                (is_first, is_last), position = self.ends_of_run(loop.var), number % self.run
                shares = call("select", is_first, ZERO, position), call("select", is_last, self.run, position + 1)
                work = self._fill(self._part(place, ZERO, self.k), *shares, constant(self.run) or 1)
            else:
                start = loop.var % each * self.plan.tile_k
                work = self._fill(
                    self._part(place, start, extent_inside(start, self.plan.tile_k, self.k, tiler.ranges))
                )
        return (Scope(Core.VECTOR, (replace(loop, body=(*bindings, *work)),), loc=self.loc),)

    def _fill(self, source: View, first: Expr = ZERO, stop: Expr = ONE, shares: int = 1) -> Block:
        """Of so many equal `shares` of the next slot, those from `first` to `stop`."""
        if not self.ring:
            shape = swapped_if(self.flipped, self.plan.side(self.name), self.plan.tile_k)
            return (touch_rows(source, shape, self.tiler),)
        rows = share_rows(
            source, self.ring.slot(Core.VECTOR), self.ring.shape, self.reading, self.tiler, first, stop, shares
        )
        return self.ring.holding(Core.VECTOR, rows, takes=compare("eq", first, 0), gives=compare("eq", stop, shares))

    # On the cube core

    def load(self, tile: View, place: Place, start: Expr, depth: Expr, strip: tuple[Expr, int] | None = None) -> Stmt:
        """With an empty K the result is one product of zeros, since a multiply of nothing would not clear it."""
        source, zero = self._part(place, start, depth), const(0, tile.buffer.dtype)
        if self.ring:
            corner = swapped_if(self.flipped, ZERO, start if self.stays else ZERO)
            source = part(self.ring.slot(Core.CUBE), corner, source.extents[-2:])
        if strip:
            across = self.tiler.piece(*strip, source.extents[-1 if self.flipped else -2])
            source = part(source, swapped_if(self.flipped, strip[0], ZERO), swapped_if(self.flipped, across, depth))
        if self.tiler.context.options.portable:  # whole tiles are multiplied, so a ragged K needs zeros
            pad = None if constant(self.k) and constant(self.k % self.plan.tile_k) == 0 else zero
            return COPY(src=source, dst=tile, pad=pad, loc=self.loc)
        load = COPY(src=source, dst=tile, l2_bypass=self.reading.bypass and self.feed is Feed.DIRECT, loc=self.loc)
        zeros = COPY(src=replace(source, extents=(*source.extents[:-1], ZERO)), dst=tile, pad=zero, loc=self.loc)
        return If(compare("gt", self.k, 0, self.tiler.ranges), (load,), (zeros,), loc=self.loc)

    def holding(self, load: Stmt, takes: Expr = TRUE, gives: Expr = TRUE) -> Block:
        """A load, which may be the first or the last from its slot."""
        return self.ring.holding(Core.CUBE, load, takes=takes, gives=gives) if self.ring else (load,)


def _packed_twin(source: View, tiler: Tiler) -> View:
    """Scratch for an operand, with rows that start on whole requests."""
    dtype = source.buffer.dtype
    unit = int(tiler.context.platform.value("gm.request")) // dtype.size
    columns = constant(source.extents[-1])
    if columns is not None and columns < unit:  # narrow rows that abut move as one burst
        unit = BLOCK // dtype.size
    shape = (*source.extents[:-1], ceil_div(source.extents[-1], unit) * unit)
    return view(tiler.buffer(f"{source.buffer.name}_packed", dtype, shape, Memory.GM), [0] * len(shape), source.extents)
