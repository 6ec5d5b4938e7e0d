"""The launch that carries out a plan. It has one of two forms.

    for tile in range(...):                  each block takes its share of the tiles
        for chunk in range(...):             A and B come to L1, `tile_k` at a time
            for step in range(...):          and go to L0 and are multiplied, `step_k` at a time
        copy(total, C)                       or to the vector cores

    for run in range(...):                   with `strip_n`: all of K of some columns of B comes to L1
        for tile in range(...):              and all of K of some rows of A
            for strip in range(...):         which are multiplied and stored `strip_n` columns at a time

Tiles at an edge are loaded, multiplied and stored at their own size.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import all_of, any_of, ceil_div, compare, maximum, minimum
from compiler.ir.build import ONE, TRUE, ZERO, call, constant, expr, swapped_if, view, whole
from compiler.ir.nodes import Block, Expr, For, If, Launch, Op, Rotate, Scope, Stmt, Var, View
from compiler.passes.dealing import prefers_bands
from compiler.passes.simplify import simplify_block
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.dealing import Order, Place, Share, extent_inside
from compiler.passes.tile.matmul.epilogue import Epilogue
from compiler.passes.tile.matmul.multiplies import Multiplies
from compiler.passes.tile.matmul.operands import Feeder
from compiler.passes.tile.matmul.plan import Feed, Plan
from compiler.passes.tile.matmul.problem import Problem, part
from compiler.passes.tile.matmul.repack import Packing
from compiler.passes.tile.matmul.results import Results
from compiler.passes.tile.matmul.rows import Reading
from isa_spec import formula
from isa_spec.machine import Core
from isa_spec.platform import VECTOR_CORES_PER_CUBE


class _Task(NamedTuple):
    exists: Expr
    bindings: Block
    place: Place


class Writer:
    def __init__(
        self,
        gemm: Op,
        epilogue: Epilogue,
        problem: Problem,
        plan: Plan,
        band: int,
        readings: Mapping[str, Reading],
        tiler: Tiler,
    ) -> None:
        self.gemm, self.plan, self.tiler, self.loc, self.portable = gemm, plan, tiler, gemm.loc, problem.is_portable
        *batch, self.m, self.n = gemm["c"].extents
        self.k = gemm["a"].extents[-1 - gemm.flag("transpose_a")]
        down, across = ceil_div(self.m, plan.tile_m), ceil_div(self.n, plan.tile_n)
        parts = constant(ceil_div(self.k, plan.split_k)) if plan.split_k else 1
        height = {"a": ONE, "b": down, None: minimum(down, band) if constant(down) else expr(band)}[plan.resident]
        order = Order(batch, parts or 1, down, across, height, upwards=bool(plan.strip_n))
        cores, packs = tiler.context.platform.cube_cores, Feed.PACK in (plan.feed_a, plan.feed_b)
        if packs or plan.split_k:  # all its blocks meet, so each needs a core of its own
            blocks = cores if packs else min(cores, constant(order.total) or cores)
        else:
            blocks = tiler.blocks_for([order.total], cores)
        # A run of neighbours shares the operand that stays, and keeps to one domain of GM.
        in_runs = bool(plan.resident) or (not packs and prefers_bands(tiler.context, self.loc))
        self.share = Share(order, blocks, tiler.block, in_runs)
        self.feeders = [Feeder(name, gemm, plan, self.share, readings[name], tiler) for name in "ab"]
        self.packing = Packing([each for each in self.feeders if each.feed is Feed.PACK], plan, self.share, tiler)
        self.results = Results(gemm, epilogue, problem, plan, order, blocks, tiler)
        folded = self.results.folded
        self.multiplies = Multiplies(gemm, plan, folded.bias if folded else None, tiler)

    def launch(self) -> Launch:
        tiler, share = self.tiler, self.share
        automatic = dict.fromkeys(("auto_sync", "combine", "reuse_memory"), True)
        launch = Launch(
            tiler.block, tiler.sub_block, expr(share.blocks), (), VECTOR_CORES_PER_CUBE, **automatic, loc=self.loc
        )
        tiler.ranges = inside(launch, tiler.ranges)
        body = (
            *(
                stmt
                for feeder in sorted(self.feeders, key=lambda each: not each.stays)
                for stmt in feeder.before_tasks()
            ),
            *self.packing.work(),
            *(self._panels() if self.plan.strip_n else self._tiles()),
            *self.packing.after_all_tasks(),
            *self.results.after_all_tiles(),
        )
        return replace(launch, body=simplify_block(body, tiler.ranges))

    def _place(self, trip: Expr) -> tuple[Block, Place]:
        return self.share.order.bound_place(self.share.number(trip), self.tiler)

    def _size(self, place: Place) -> tuple[Expr, Expr]:
        (m, n), ranges = (self.plan.tile_m, self.plan.tile_n), self.tiler.ranges
        return extent_inside(place.row * m, m, self.m, ranges), extent_inside(place.column * n, n, self.n, ranges)

    def _tiles(self) -> Iterator[Stmt]:
        loop = For(self.tiler.var("tile"), ZERO, self.share.trips, (), stages=2, independent=True, loc=self.loc)
        with self.tiler.inside(loop):
            relaying = [stmt for feeder in self.feeders for stmt in feeder.for_task(loop.var)]
            bindings, place = self._place(loop.var)
            size = self._size(place)
            sums = view(self.multiplies.total, (0, 0), size)
            body = (
                *relaying,
                *bindings,
                *self.multiplies.load_bias(place.column * self.plan.tile_n, size[1]),
                self.multiplies.begin(),
                self._chunks(loop.var, place, sums),
                *self.results.of_task(self.results.of_sums(sums, place), place, *size),
            )
        yield replace(loop, body=body)

    def _chunks(self, trip: Expr, place: Place, sums: View) -> Stmt:
        plan, tiler, first = self.plan, self.tiler, place.part * self.plan.split_k
        length = maximum(self.k, 1, tiler.ranges)
        length = extent_inside(first, plan.split_k, self.k, tiler.ranges) if plan.split_k else length
        loop = For(tiler.var("k"), ZERO, ceil_div(length, plan.tile_k), (), plan.stages, True, loc=self.loc)
        with tiler.inside(loop):
            offset = loop.var * plan.tile_k
            chunk = place, first + offset, extent_inside(offset, plan.tile_k, length, tiler.ranges)
            is_first, is_last = (compare("eq", loop.var, end, tiler.ranges) for end in (0, loop.stop - 1))
            body = [stmt for feeder in self.feeders for stmt in feeder.for_chunk(trip, loop.var, *chunk)]
            body += self.packing.before_chunk(trip, offset)
            tiles = []
            for feeder in self.feeders:
                tile = feeder.in_l1()
                if feeder.stays:
                    copies, slot = plan.copies(feeder.chunks), Var(tiler.context.names.fresh("chunk"), mutable=True)
                    tile = whole(replace(tile.buffer, versions=feeder.chunks * copies, slot=slot))
                    body.insert(0, Scope(Core.CUBE, (Rotate(slot, tile.buffer.versions, loc=self.loc),), loc=self.loc))
                    renews = any_of(compare("lt", n, copies) for n in (trip, self.share.number(trip) % feeder.run))
                    ends = map(all_of, zip(feeder.ends_of_run(trip), (is_first, is_last), strict=True))
                    body += feeder.holding(If(renews, (feeder.load(tile, *chunk),), loc=self.loc), *ends)
                else:
                    body += feeder.holding(feeder.load(tile, *chunk))
                tiles.append(tile)
            body.append(self.multiplies.steps(tiles[0], tiles[1], sums, chunk[2], is_first, is_last))
        return replace(loop, body=tuple(body), load_lead=0 if self.portable else plan.stages - 1)

    def _panels(self) -> Iterator[Stmt]:
        """Each turn loads A for a later tile, so the first turns only load.

        Work that is not wanted has no size: in a branch, it would have to wait for that of the turn before.
        """
        plan, tiler, share, (a, b) = self.plan, self.tiler, self.share, self.feeders
        of_a, of_b, lead = a.in_l1(plan.stages), b.in_l1(), plan.stages - 1
        loop = For(tiler.var("turn"), ZERO, share.trips + lead, (), stages=2, independent=True, loc=self.loc)
        with tiler.inside(loop):
            trip = loop.var - lead
            now, following, loaded = (self._task(each) for each in (trip, trip + 1, loop.var))
            slot, loaded_slot = (replace(of_a, origin=(n % plan.stages, ZERO, ZERO)) for n in (trip, loop.var))
            load = a.load(loaded_slot, loaded.place, ZERO, _if(loaded.exists, self.k))
            renews, size = all_of((following.exists, b.ends_of_run(trip + 1)[0])), self._size(now.place)
            strips = b.holding(
                self._strips(loop.var, slot, of_b, now, following._replace(exists=renews)), renews, renews
            )
            body = (
                *b.for_task(trip),
                *a.for_chunk(trip, ZERO, now.place, ZERO, self.k),
                *now.bindings,
                *following.bindings,
                *loaded.bindings,
                *self.multiplies.load_bias(now.place.column * plan.tile_n, size[1]),
                *a.holding(load, loaded.exists, loaded.exists),
                *self.results.of_task(strips, now.place, *size, now.exists),
            )
        yield replace(loop, body=body)

    def _task(self, trip: Expr) -> _Task:
        trips, ranges = self.share.trips, self.tiler.ranges
        exists = all_of((compare("ge", trip, 0, ranges), compare("lt", trip, trips, ranges)))
        return _Task(exists, *self._place(maximum(minimum(trip, trips - 1, ranges), 0, ranges)))

    def _strips(self, turn: Expr, of_a: View, of_b: View, now: _Task, following: _Task) -> Stmt:
        """Once a strip is through, it is loaded for the `following` task if that needs another B.

        Strips are counted through all turns, which shows `sync` that one meets only its like in the next turn.
        """
        (height, width), strip, tiler, b = self._size(now.place), self.plan.strip_n, self.tiler, self.feeders[1]
        count = formula.ceil_div(self.plan.tile_n, strip)
        loop = For(tiler.var("strip"), turn * count, (turn + 1) * count, (), stages=2, independent=True, loc=self.loc)
        with tiler.inside(loop):
            left = loop.var % count * strip
            has_work = all_of((now.exists, compare("lt", left, width, tiler.ranges)))
            size = _if(has_work, height), extent_inside(left, strip, width, tiler.ranges)
            sums = view(self.multiplies.total, (0, 0), size)
            columns = part(of_b, swapped_if(b.flipped, left, ZERO), swapped_if(b.flipped, strip, self.plan.tile_k))
            body = (
                self.multiplies.begin(left),
                self.multiplies.steps(of_a, columns, sums, self.k, TRUE, TRUE, has_work),
                *self.results.of_sums(sums, now.place, left),
                b.load(columns, following.place, ZERO, _if(following.exists, self.k), (left, strip)),
            )
        return replace(loop, body=body)


def _if(condition: Expr, amount: Expr) -> Expr:
    return call("select", condition, amount, ZERO)
