"""How a tile of sums leaves L0C: to the result, to the vector cores, or to the parts of a split K."""

from compiler.ir.arithmetic import ceil_div, minimum
from compiler.ir.build import ONE, TRUE, ZERO, expr, view, whole
from compiler.ir.nodes import Block, Buffer, Expr, If, Op, View
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.operations.sync import SYNC_ALL
from compiler.passes.cores.direct_paths import has_direct_paths
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.dealing import Order, Place
from compiler.passes.tile.matmul.epilogue import Epilogue
from compiler.passes.tile.matmul.finishing import finish_sums, finish_tile
from compiler.passes.tile.matmul.plan import RESULT_SLOTS, Plan, goes_straight_to_ub, is_made_by_fixpipe, room_in_ub
from compiler.passes.tile.matmul.problem import Problem, box, part
from compiler.passes.tile.matmul.ring import Ring
from compiler.passes.tile.matmul.rows import Reading, share_rows
from isa_spec.machine import FRACTAL_ROWS, Core, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE
from isa_spec.unit_flag import WAIT_AND_FLIP

_PARTIAL_PITCH = 128  # elements, so that rows of sums start on whole requests


class Results:
    def __init__(
        self, gemm: Op, epilogue: Epilogue, problem: Problem, plan: Plan, order: Order, blocks: int, tiler: Tiler
    ) -> None:
        self.epilogue, self.plan, self.blocks, self.tiler, self.loc = epilogue, plan, blocks, tiler, gemm.loc
        self.name, self.portable = gemm["c"].buffer.name, problem.is_portable
        self.folded = epilogue.folded if is_made_by_fixpipe(plan, problem, tiler.context.platform) else None
        """What the cube core does of the epilogue: all of it, or nothing."""
        self.dtype = self.folded.out.buffer.dtype if self.folded else epilogue.product.dtype
        self.partials: Buffer | None = None
        self.ring: Ring | None = None
        self.platform = platform = tiler.context.platform
        if plan.split_k:
            *lead, n = gemm["c"].extents
            shape = (order.parts, *lead, ceil_div(n, _PARTIAL_PITCH) * _PARTIAL_PITCH)
            self.partials = tiler.buffer(f"{self.name}_parts", self.dtype, shape, Memory.GM)
        elif plan.through_ub and not (
            has_direct_paths(tiler.context) and goes_straight_to_ub(plan, self.dtype.size, platform)
        ):
            self.ring = Ring(
                "c", f"{self.name}_tiles", self.dtype, (plan.tile_m, plan.tile_n), RESULT_SLOTS, blocks, tiler
            )

    def of_sums(self, sums: View, place: Place, left: Expr = ZERO) -> Block:
        """`sums` are those of a task's tile from column `left` on."""
        origin = [*place.batch, place.row * self.plan.tile_m, place.column * self.plan.tile_n + left]
        extents = [*(ONE for _ in place.batch), *sums.extents]
        if self.partials:
            return (self._store(sums, view(self.partials, [place.part, *origin], [1, *extents])),)
        out = box(self.folded.out, origin, extents) if self.folded else None
        if self.ring:
            return self._to_ring(sums, self.ring.slot(Core.CUBE), left, out)
        return (self._store(sums, out),) if out and not self.plan.through_ub else self._straight(sums, origin, out)

    def of_task(self, work: Block, place: Place, height: Expr, width: Expr, exists: Expr = TRUE) -> Block:
        """The cube core's `work` stores all the sums of a task. Then the vector cores take what is in the ring."""
        if not self.ring:
            return work
        plan, tiler, slot = self.plan, self.tiler, self.ring.slot(Core.VECTOR)
        origin = [*place.batch, place.row * plan.tile_m, place.column * plan.tile_n]
        if self.folded:
            size, shape = (self._passed_on(height), width), (plan.tile_m - plan.direct_rows, plan.tile_n)
            out = box(self.folded.out, origin, [*(1 for _ in place.batch), *size])
            finish = share_rows(part(slot, (ZERO, ZERO), size), out, shape, Reading(), tiler)
        else:
            half = plan.tile_m // VECTOR_CORES_PER_CUBE
            own = part(slot, (tiler.sub_block * half, ZERO), (half, plan.tile_n))
            finish = finish_tile(
                self.epilogue, own, (expr(half), expr(plan.tile_n)), origin, room_in_ub(plan, self.platform), tiler
            )
        taking = If(exists, self.ring.holding(Core.VECTOR, finish), loc=self.loc)
        return *self.ring.holding(Core.CUBE, *work, takes=exists, gives=exists), taking

    def after_all_tiles(self) -> Block:
        if not self.partials:
            return ()
        return SYNC_ALL(loc=self.loc), finish_sums(self.epilogue, self.partials, self.blocks, self.tiler)

    def _store(self, sums: View, target: View) -> Op:
        relu = bool(self.folded and self.folded.relu)
        if self.portable:
            return COPY(src=whole(sums.buffer), dst=target, relu=relu, loc=self.loc)
        return COPY(src=sums, dst=target, relu=relu, unit_flag=WAIT_AND_FLIP, packed=True, loc=self.loc)

    def _straight(self, sums: View, origin: list[Expr], out: View | None) -> Block:
        """Each vector core gets half the rows in its own UB."""
        tiler, (height, width), most = self.tiler, sums.extents, self.plan.tile_m // VECTOR_CORES_PER_CUBE
        tile = tiler.buffer(f"{self.name}_ub", self.dtype, (most, self.plan.sum_n), Memory.UB)
        half = ceil_div(height, FRACTAL_ROWS) * (FRACTAL_ROWS // VECTOR_CORES_PER_CUBE)
        own, top = view(tile, (0, 0), (half, width)), tiler.sub_block * half
        copy = with_arguments(self._store(part(sums, (top, ZERO), own.extents), own), in_order=True)
        if not out:
            room = room_in_ub(self.plan, self.platform, self.dtype.size)
            return copy, finish_tile(self.epilogue, whole(tile), (half, width), origin, room, tiler)
        size = minimum(tiler.piece(top, most, height), half), width
        return copy, COPY(src=view(tile, (0, 0), size), dst=part(out, (top, ZERO), size), loc=self.loc)

    def _passed_on(self, height: Expr) -> Expr:
        """How many of a tile's rows go to the vector cores."""
        plan = self.plan
        fractals = ceil_div(ceil_div(height, FRACTAL_ROWS) * (plan.tile_m - plan.direct_rows), plan.tile_m)
        return minimum(fractals * FRACTAL_ROWS, height, self.tiler.ranges) if plan.direct_rows else height

    def _to_ring(self, sums: View, slot: View, left: Expr, out: View | None) -> Block:
        if self.portable:
            return (self._store(sums, slot),)
        height, width = sums.extents
        upper = self._passed_on(height)
        copy = self._store(part(sums, (ZERO, ZERO), (upper, width)), part(slot, (ZERO, left), (upper, width)))
        if not (out and self.plan.direct_rows):
            return (copy,)
        rest = self._store(*(part(each, (upper, ZERO), (height - upper, width)) for each in (sums, out)))
        return tuple(with_arguments(each, packed_rows=height) for each in (copy, rest))
