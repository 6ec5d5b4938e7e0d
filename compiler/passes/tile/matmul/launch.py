"""The launch that carries out a plan.

    for tile in range(...):                      each block takes its share of the tiles
        for chunk in range(...):                 A and B come to L1, `tile_k` at a time
            for step in range(...):              and go to L0 and are multiplied, `step_k` at a time
        copy(total, C)                           or to the vector cores

Tiles at an edge are loaded, multiplied and stored at their own size. The unit flag orders L0C.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import all_of, any_of, ceil_div, compare, maximum, minimum
from compiler.ir.build import ONE, TRUE, ZERO, call, const, constant, expr, swapped_if, view, whole
from compiler.ir.nodes import Assign, Block, Buffer, Expr, For, If, Launch, Op, Rotate, Scope, Stmt, Var, View
from compiler.operations.convolution import LOAD_TABLE
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.matrix import GEMM, MMA
from compiler.operations.record import with_arguments
from compiler.operations.sync import SYNC_ALL
from compiler.passes.cores.direct_paths import has_direct_paths
from compiler.passes.dealing import prefers_bands
from compiler.passes.simplify import simplify_block
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul import repack
from compiler.passes.tile.matmul.dealing import Order, Place, Reach, turns
from compiler.passes.tile.matmul.epilogue import Epilogue, finish_sums, finish_tile
from compiler.passes.tile.matmul.plan import LEAST_ROOM_FOR_STRIPS, Feed, Plan
from compiler.passes.tile.matmul.repack import Piece, box
from isa_spec import formula
from isa_spec.dtypes import DType
from isa_spec.machine import FRACTAL_ROWS, Core, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE
from isa_spec.unit_flag import WAIT, WAIT_AND_FLIP

_L0 = {"a": Memory.L0A, "b": Memory.L0B}
_PARTIAL_PITCH = 128  # elements, so that rows of sums start on whole requests


@dataclass(frozen=True)
class Layout:
    """What is settled beside the plan."""

    band: int
    bypassed: frozenset[str]
    """The operands that are read past L2."""
    relay_share: float
    """Of UB."""


class Writer:
    def __init__(self, gemm: Op, epilogue: Epilogue, plan: Plan, layout: Layout, tiler: Tiler) -> None:
        self.gemm, self.epilogue, self.plan, self.layout, self.tiler, self.loc = (
            gemm,
            epilogue,
            plan,
            layout,
            tiler,
            gemm.loc,
        )
        *batch, self.m, self.n = gemm["c"].extents
        self.k = gemm["a"].extents[-1 - gemm.flag("transpose_a")]
        self.portable = tiler.context.options.portable
        self.dtype = gemm["a"].buffer.dtype
        down, across = ceil_div(self.m, plan.tile_m), ceil_div(self.n, plan.tile_n)
        parts = constant(ceil_div(self.k, plan.split_k)) if plan.split_k else 1
        band = {"a": ONE, "b": down, None: minimum(down, layout.band) if constant(down) else expr(layout.band)}
        self.order = Order(batch, parts or 1, down, across, band[plan.resident])
        self.sources: dict[str, View] = {name: gemm[name] for name in "ab"}
        self.packed = [name for name in "ab" if plan.feed(name) is Feed.PACK]
        self.sources |= {name: repack.packed_twin(gemm[name], tiler) for name in self.packed}
        cores = tiler.context.platform.cube_cores
        if self.packed or plan.split_k:  # all its blocks meet, so each needs a core of its own
            self.blocks = cores if self.packed else min(cores, constant(self.order.total) or cores)
        else:
            self.blocks = tiler.blocks_for([self.order.total], cores)
        self.total = self._buffer("c", epilogue.product.dtype, (plan.tile_m, plan.tile_n), Memory.L0C)
        self.partials: Buffer | None = None
        if plan.split_k:
            shape = (self.order.parts, *batch, self.m, ceil_div(self.n, _PARTIAL_PITCH) * _PARTIAL_PITCH)
            self.partials = tiler.buffer(f"{gemm['c'].buffer.name}_parts", self.total.dtype, shape, Memory.GM)

    def _buffer(self, operand: str, dtype: DType, shape: tuple[int, ...], memory: Memory) -> Buffer:
        return self.tiler.buffer(f"{self.gemm[operand].buffer.name}_{memory}", dtype, shape, memory)

    def _on_cube(self, *body: Stmt) -> Stmt:
        return Scope(Core.CUBE, body, loc=self.loc)

    def launch(self) -> Launch:
        tiler = self.tiler
        automatic = dict.fromkeys(("auto_sync", "combine", "reuse_memory"), True)
        launch = Launch(
            tiler.block, tiler.sub_block, expr(self.blocks), (), VECTOR_CORES_PER_CUBE, **automatic, loc=self.loc
        )
        ranges = tiler.ranges = inside(launch, tiler.ranges)
        phases = list(self._phases()) if self.packed else []
        body: list[Stmt] = []
        for _, pieces in phases:
            body += [*(repack.pack(piece, self.blocks, tiler) for piece in pieces), repack.announce_packed(tiler)]
        body += self._tiles([first for first, _ in phases])
        if self.partials:
            body += [SYNC_ALL(loc=self.loc), finish_sums(self.epilogue, self.partials, self.blocks, tiler)]
        return replace(launch, body=simplify_block(tuple(body), ranges))

    def _phases(self) -> Iterator[tuple[int, list[Piece]]]:
        """The packing in the order in which it is needed, each phase with the first task that needs it."""
        reaches = [] if self.plan.resident else self.order.reaches(self.blocks)
        if not reaches:
            yield 0, [Piece(self.gemm[name], self.sources[name], name in self.layout.bypassed) for name in self.packed]
        for done, reached in pairwise([Reach(0, 0, 0, 0), *reaches]):
            if pieces := [piece for name in self.packed if (piece := self._piece(name, done, reached))]:
                yield done.tasks, pieces

    def _piece(self, name: str, done: Reach, reached: Reach) -> Piece | None:
        source, flipped = self.gemm[name], self.gemm.flag(f"transpose_{name}") == (name == "a")
        origin, extents = [expr(0) for _ in source.extents], list(source.extents)
        if len(extents) == len(self.order.batch) + 2 > 2 and extents[0] != ONE:
            axis, first, stop = 0, done.matrices, reached.matrices
        else:
            axis, (m, n) = -1 if flipped else -2, (self.plan.tile_m, self.plan.tile_n)
            first, stop = (each.rows * m if name == "a" else each.columns * n for each in (done, reached))
        origin[axis], extents[axis] = expr(first), minimum(stop, extents[axis]) - first
        if (constant(extents[axis]) or 0) <= 0:
            return None
        parts = (box(matrix, origin, extents) for matrix in (source, self.sources[name]))
        return Piece(next(parts), next(parts), name in self.layout.bypassed)

    def _discard(self, tile: View) -> Stmt:
        return DISCARD(view=whole(tile.buffer), any_memory=True, loc=self.loc)

    def _tiles(self, phases: list[int]) -> Iterator[Stmt]:
        tiler, total, block = self.tiler, self.order.total, self.tiler.block
        trips, index = turns(total, block, self.blocks), tiler.var("tile")
        number = index * self.blocks + block
        # A run of neighbours shares the operand that stays, and keeps to one domain of GM.
        if self.plan.resident or (len(phases) < 2 and prefers_bands(tiler.context, self.loc)):
            number = block * (total // self.blocks) + minimum(block, total % self.blocks, tiler.ranges) + index
        loop = For(index, ZERO, trips, (), stages=2, independent=True, loc=self.loc)
        outer, tiler.ranges = tiler.ranges, inside(loop, tiler.ranges)
        bindings, place = self.order.bound_place(number, tiler)
        body = (*bindings, *self._tile(place, self._renews(index, number)))
        tiler.ranges = outer
        if len(phases) < 2:
            yield from (self._on_cube(repack.await_packed(tiler)) for _ in phases)
            yield replace(loop, body=body)
            return
        seen = Var(tiler.context.names.fresh("packed"), mutable=True)

        def awaiting(count: Expr) -> Stmt:
            waits = For(tiler.var("phase"), seen, count, (repack.await_packed(tiler),), loc=self.loc)
            return self._on_cube(waits, Assign(seen, count, loc=self.loc))

        needed = sum((minimum(maximum(number - first + 1, 0), 1) for first in phases[1:]), ONE)
        yield from (replace(loop, body=(awaiting(needed), *body)), awaiting(expr(len(phases))))

    @property
    def _resident_versions(self) -> tuple[int, int]:
        """The chunks of K, and how many copies of them all it takes for loads to run `stages` chunks ahead."""
        chunks = constant(ceil_div(self.k, self.plan.tile_k)) or 1
        return chunks, formula.ceil_div(self.plan.stages, chunks)

    def _renews(self, index: Var, number: Expr) -> Expr:
        """Whether a tile loads the operand that stays: its copy in L1 is not yet the one that it needs."""
        if not self.plan.resident:
            return TRUE
        run, copies = self.order.across if self.plan.resident == "a" else self.order.down, self._resident_versions[1]
        return any_of((compare("lt", index, copies), compare("lt", number % maximum(run, 1), copies)))

    def _tile(self, place: Place, renews: Expr) -> Iterator[Stmt]:
        plan, tiler, folded = self.plan, self.tiler, self.epilogue.folded
        top, left = place.row * plan.tile_m, place.column * plan.tile_n
        size = self._extent(top, plan.tile_m, self.m), self._extent(left, plan.tile_n, self.n)
        sums, corner, lead = view(self.total, (0, 0), size), [*place.batch, top, left], [1] * len(place.batch)
        if not self.portable:
            yield self._on_cube(self._discard(sums))
        bias = None
        if folded and folded.bias and not plan.through_ub:
            bias = whole(tiler.buffer(f"{folded.bias.buffer.name}_bt", self.total.dtype, (plan.tile_n,), Memory.BT))
            yield self._on_cube(*self._load_bias(folded.bias, left, size[1], bias))
        yield self._chunks(place, (top, left), sums, bias, renews)

        def store(target: View, relu: bool = False) -> Op:
            if self.portable:
                return COPY(src=whole(self.total), dst=target, relu=relu, loc=self.loc)
            return COPY(src=sums, dst=target, relu=relu, unit_flag=WAIT_AND_FLIP, packed=True, loc=self.loc)

        if self.partials:
            yield store(view(self.partials, [place.part, *corner], [1, *lead, *size]))
        elif folded and not plan.through_ub:
            yield store(box(folded.out, corner, [*lead, *size]), folded.relu)
        else:
            yield from self._hand_over(size, corner, store)

    def _hand_over(self, size: tuple[Expr, Expr], corner: list[Expr], store: Callable[[View, bool], Op]) -> Block:
        """Each vector core takes half the rows: straight from L0C if the chip can, and otherwise through GM."""
        plan, tiler, folded, dtype = self.plan, self.tiler, self.epilogue.folded, self.epilogue.handed_over
        relu = bool(folded and dtype is not self.total.dtype and folded.relu)
        shape, room = (plan.tile_m // VECTOR_CORES_PER_CUBE, plan.tile_n), 1 - 2 * self.layout.relay_share
        share = shape[0] * shape[1] * dtype.size / tiler.context.platform.capacity[Memory.UB]
        if has_direct_paths(tiler.context) and room - share >= LEAST_ROOM_FOR_STRIPS:
            half = ceil_div(size[0], FRACTAL_ROWS) * (FRACTAL_ROWS // VECTOR_CORES_PER_CUBE)
            own = view(self._buffer("c", dtype, shape, Memory.UB), (0, 0), (half, size[1]))
            part = view(self.total, (tiler.sub_block * half, 0), own.extents)
            copy = with_arguments(store(own, relu), src=part, in_order=True)
            return copy, finish_tile(self.epilogue, whole(own.buffer), half, corner, room - share, tiler)
        name, tiles = f"{self.gemm['c'].buffer.name}_tiles", (self.blocks, plan.tile_m, plan.tile_n)
        workspace = replace(tiler.buffer(name, dtype, tiles, Memory.GM), handoff=True)
        own = view(workspace, (tiler.block, tiler.sub_block * shape[0], 0), (1, *shape))
        copy = store(view(workspace, (tiler.block, 0, 0), (1, *(self.total.shape if self.portable else size))), relu)
        return copy, finish_tile(self.epilogue, own, expr(shape[0]), corner, room, tiler)

    def _extent(self, start: Expr, size: int, total: Expr) -> Expr:
        """How much of a tile lies inside an axis, given that its start does."""
        if constant(total % size) == 0:
            return expr(size)
        return maximum(minimum(size, total - start, self.tiler.ranges), 1, self.tiler.ranges)

    def _load_bias(self, bias: View, left: Expr, width: Expr, table: View) -> Block:
        staged = whole(self.tiler.buffer(f"{bias.buffer.name}_l1", bias.buffer.dtype, (1, self.plan.tile_n), Memory.L1))
        lead = bias.extents[:-1]
        load = COPY(src=box(bias, [*(ZERO for _ in lead), left], [*lead, width]), dst=staged, loc=self.loc)
        return load, LOAD_TABLE(src=staged, dst=table, loc=self.loc)

    def _chunks(self, place: Place, corner: tuple[Expr, Expr], sums: View, bias: View | None, renews: Expr) -> Stmt:
        plan, tiler = self.plan, self.tiler
        first = place.part * plan.split_k
        length = self._extent(first, plan.split_k, self.k) if plan.split_k else maximum(self.k, 1, tiler.ranges)
        count = ceil_div(length, plan.tile_k)
        loop = For(tiler.var("k"), ZERO, count, (), stages=plan.stages, independent=True, loc=self.loc)
        outer, tiler.ranges = tiler.ranges, inside(loop, tiler.ranges)
        start, depth = first + loop.var * plan.tile_k, self._extent(loop.var * plan.tile_k, plan.tile_k, length)
        head: list[Stmt] = []
        loads: list[Stmt] = []
        staged = {}
        for name, at, extent, side in zip("ab", corner, sums.extents, (plan.tile_m, plan.tile_n), strict=True):
            flipped = self.gemm.flag(f"transpose_{name}") == (name == "a")
            shape = swapped_if(flipped, side, plan.tile_k)
            staged[name] = self._buffer(name, self.dtype, shape, Memory.L1)
            source = self._matrix(name, place.batch, swapped_if(flipped, at, start), swapped_if(flipped, extent, depth))
            bypass = name in self.layout.bypassed and plan.feed(name) is not Feed.PACK
            if plan.feed(name) is Feed.RELAY:
                work, source = repack.relay(source, shape, self.blocks, bypass, tiler)
                loads, bypass = [work, *loads], False
            if plan.resident == name:
                chunks, copies = self._resident_versions
                rotation = Rotate(Var(tiler.context.names.fresh("chunk"), mutable=True), chunks * copies, loc=self.loc)
                staged[name] = replace(staged[name], versions=rotation.versions, slot=rotation.slot)
                head.append(self._on_cube(rotation))
                loads.append(If(renews, (self._load(source, staged[name], bypass),), loc=self.loc))
            else:
                loads.append(self._load(source, staged[name], bypass))
        ends = (compare("eq", loop.var, end, tiler.ranges) for end in (0, count - 1))
        steps = self._steps(staged, depth, sums, bias, *ends)
        tiler.ranges = outer
        return replace(loop, body=(*head, *loads, self._on_cube(steps)))

    def _matrix(self, name: str, batch: list[Expr], corner: tuple[Expr, Expr], size: tuple[Expr, Expr]) -> View:
        source = self.sources[name]
        lead = source.extents[:-2]
        long = iter(index for index, extent in zip(batch, self.order.batch, strict=True) if extent != ONE)
        indices = [ZERO if extent == ONE else next(long) for extent in lead]
        return box(source, [*indices, *corner], [*(1 for _ in lead), *size])

    def _load(self, source: View, tile: Buffer, bypass: bool) -> Stmt:
        """With an empty K the result is one product of zeros, since a multiply of nothing would not clear it."""
        if self.portable:  # whole tiles are multiplied, so a ragged K needs zeros
            pad = None if constant(self.k) and constant(self.k % self.plan.tile_k) == 0 else const(0, self.dtype)
            return COPY(src=source, dst=whole(tile), pad=pad, loc=self.loc)
        load = COPY(src=source, dst=whole(tile), l2_bypass=bypass, loc=self.loc)
        nothing = replace(source, extents=(*source.extents[:-1], ZERO))
        zeros = COPY(src=nothing, dst=whole(tile), pad=const(0, self.dtype), loc=self.loc)
        return If(compare("gt", self.k, 0, self.tiler.ranges), (load,), (zeros,), loc=self.loc)

    def _steps(
        self, staged: dict[str, Buffer], depth: Expr, sums: View, bias: View | None, is_first: Expr, is_last: Expr
    ) -> Stmt:
        plan, tiler = self.plan, self.tiler
        if self.portable:
            transposes = {name: self.gemm.flag(name) for name in ("transpose_a", "transpose_b")}
            tiles = {name: whole(tile) for name, tile in staged.items()}
            return GEMM(**tiles, c=whole(self.total), init=is_first, **transposes, loc=self.loc)
        count = ceil_div(depth, plan.step_k)
        loop = For(tiler.var("step"), ZERO, count, (), stages=2, loc=self.loc)
        outer, tiler.ranges = tiler.ranges, inside(loop, tiler.ranges)
        start = loop.var * plan.step_k
        k = self._extent(start, plan.step_k, depth)
        body: list[Stmt] = []
        operands = {}
        for name, extent, side in zip("ab", sums.extents, (plan.tile_m, plan.tile_n), strict=True):
            transposed, is_b = self.gemm.flag(f"transpose_{name}"), name == "b"
            tile = self._buffer(name, self.dtype, swapped_if(is_b, side, plan.step_k), _L0[name])
            operands[name] = view(tile, (0, 0), swapped_if(is_b, extent, k))
            source = view(
                staged[name], swapped_if(transposed != is_b, ZERO, start), swapped_if(transposed != is_b, extent, k)
            )
            load = COPY(src=source, dst=operands[name], transpose=transposed, packed=True, loc=self.loc)
            body += [self._discard(operands[name]), load]
        first, last = (compare("eq", loop.var, end, tiler.ranges) for end in (0, count - 1))
        mode = call("select", all_of((is_last, last)), expr(WAIT_AND_FLIP), expr(WAIT))
        body.append(
            MMA(
                **operands, c=sums, bias=bias, init=all_of((is_first, first)), unit_flag=mode, packed=True, loc=self.loc
            )
        )
        tiler.ranges = outer
        return replace(loop, body=tuple(body))
