"""Operands whose rows the cube core reads slowly, copied by all the vector cores to scratch that it reads fast.

They go in phases, in the order of need: first those of the first wave of tiles, a part of K at a time. The vector cores
never wait. Each tells its cube core of every phase, and the cube cores meet before they first read it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from compiler.ir import arithmetic
from compiler.ir.arithmetic import compare, maximum, minimum
from compiler.ir.build import ONE, ZERO, call, constant, expr, instr, swapped_if
from compiler.ir.nodes import Assign, Block, Expr, For, Scope, Stmt, Var
from compiler.operations.sync import ACROSS_BLOCKS, SET_CROSS, WAIT_CROSS
from compiler.passes.tile.grid import Tiler, even_tile
from compiler.passes.tile.matmul.dealing import Share, on_vector_cores
from compiler.passes.tile.matmul.operands import Feeder
from compiler.passes.tile.matmul.plan import STRIP_STAGES, Plan, first_phase_depth
from compiler.passes.tile.matmul.problem import box, size_of
from compiler.passes.tile.matmul.rows import move_rows
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, Core, Memory, Pipe
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_TILE_SHARE = 8  # of UB, for each version of a tile that is being packed
_LEAST_ROW_BYTES = 2048
_PHASE_WAVES = (1, 2, 4, 10)
_ALL_PACKED, _PACKED = 0, 1
"""The cross-core flags among the cube cores, and from a block's vector cores to its cube core."""


class _Reach(NamedTuple):
    """How many matrices of the first batch axis, and rows and columns of tiles, the first `waves` of tasks read."""

    waves: int
    matrices: int
    rows: int
    columns: int


class _Phase(NamedTuple):
    """It packs what lies between two reaches, or all if there are none, and of that a range of K."""

    reaches: tuple[_Reach, _Reach] | None
    start: Expr
    stop: Expr


class Packing:
    def __init__(self, feeders: Sequence[Feeder], plan: Plan, share: Share, tiler: Tiler) -> None:
        self.feeders, self.plan, self.share, self.tiler, self.loc = feeders, plan, share, tiler, tiler.loc
        self.phases = self._phases() if feeders else []
        self._seen = Var(tiler.context.names.fresh("packed"), mutable=True)

    def _phases(self) -> list[_Phase]:
        plan, feeder = self.plan, self.feeders[0]
        k, waves = constant(feeder.k), ceil_div(constant(self.share.order.total) or 0, self.share.blocks)
        if not (k and waves) or plan.split_k or plan.strip_n:
            return [_Phase(None, ZERO, feeder.k)]
        counts = sorted({min(count, waves) for count in (*_PHASE_WAVES, waves)})
        first, *later = pairwise([_Reach(0, 0, 0, 0), *(self._reach(count) for count in counts)])
        depth = first_phase_depth(plan, k, feeder.operand.buffer.dtype.size)
        phases = [_Phase(first, expr(start), expr(min(start + depth, k))) for start in range(0, k, depth)]
        phases += (_Phase(reaches, ZERO, feeder.k) for reaches in later)
        return [phase for phase in phases if any(ZERO not in self._box(each, phase)[1] for each in self.feeders)]

    def _reach(self, waves: int) -> _Reach:
        order, blocks = self.share.order, self.share.blocks
        total, down, across, band = (size_of(each) for each in (order.total, order.down, order.across, order.band))
        matrices, tasks = size_of(order.batch[0]) if order.batch else 1, min(waves * blocks, total)
        if self.share.in_runs:  # only if all blocks begin at the start of a run do they read the other operand in step
            run = across if self.plan.resident == "a" else down
            count = min(waves, run) if total == down * across and not total % (run * blocks) else run
            return _Reach(waves, matrices, *((down, count) if self.plan.resident == "a" else (count, across)))
        if total > down * across:
            return _Reach(waves, ceil_div(tasks, total // matrices), down, across)
        return _Reach(waves, 1, min(ceil_div(tasks, band * across) * band, down), min(ceil_div(tasks, band), across))

    def _box(self, feeder: Feeder, phase: _Phase) -> tuple[list[Expr], list[Expr]]:
        """The origin and the extents of a phase's part of an operand."""
        *batch, _, _ = feeder.operand.extents
        origin: list[Expr] = [*(ZERO for _ in batch), *swapped_if(feeder.flipped, ZERO, phase.start)]
        extents = [*batch, *swapped_if(feeder.flipped, feeder.extent, phase.stop - phase.start)]
        if phase.reaches:
            if len(batch) == len(self.share.order.batch) > 0 and batch[0] != ONE:
                axis, (first, stop) = 0, (each.matrices for each in phase.reaches)
            else:
                axis, side = -1 if feeder.flipped else -2, self.plan.side(feeder.name)
                first, stop = (side * (each.rows if feeder.name == "a" else each.columns) for each in phase.reaches)
            origin[axis], extents[axis] = expr(first), maximum(minimum(stop, extents[axis]) - first, 0)
        return origin, extents

    def work(self) -> Block:
        if not self.phases:
            return ()
        loop = For(self.tiler.var("phase"), ZERO, expr(len(self.phases)), (), independent=True, loc=self.loc)
        with self.tiler.inside(loop):
            body = [stmt for feeder in self.feeders for stmt in self._pack(feeder, loop.var)]
        body.append(SET_CROSS(pipe="mte3", id=_PACKED, loc=self.loc))
        packing = Scope(Core.VECTOR, (replace(loop, body=tuple(body)),), loc=self.loc)
        return (packing, *self._awaiting(ONE)) if len(self.phases) == 1 else (packing,)

    def _pack(self, feeder: Feeder, phase: Expr) -> Block:
        tiler, boxes = self.tiler, [self._box(feeder, each) for each in self.phases]
        bindings: list[Stmt] = []

        def by_phase(values: Sequence[Expr]) -> Expr:
            value = values[-1]
            for number in reversed(range(len(values) - 1)):
                value = call("select", compare("eq", phase, number), values[number], value)
            binding, value = tiler.bound("packing", value)
            bindings.extend(binding)
            return value

        start, (*batch, height, width) = (
            [by_phase(axis) for axis in zip(*side, strict=True)] for side in zip(*boxes, strict=True)
        )
        rows, columns = self._tile(feeder, [extents for _, extents in boxes if ZERO not in extents])

        def task(point: list[Expr]) -> Block:
            corner = [*point[:-2], point[-2] * rows, point[-1] * columns]
            size = [
                *(ONE for _ in batch),
                tiler.piece(corner[-2], rows, height),
                tiler.piece(corner[-1], columns, width),
            ]
            origin = [first + step for first, step in zip(start, corner, strict=True)]
            source, packed = (box(matrix, origin, size) for matrix in (feeder.operand, feeder.source))
            return move_rows(source, packed, (rows, columns), feeder.reading, tiler)

        counts = [*batch, arithmetic.ceil_div(height, rows), arithmetic.ceil_div(width, columns)]
        return *bindings, on_vector_cores(counts, self.share.blocks, STRIP_STAGES, task, tiler)

    def _tile(self, feeder: Feeder, boxes: Sequence[Sequence[Expr]]) -> tuple[int, int]:
        """The rows and columns that a vector core moves at a time. All have a share of the first phase."""
        context, size = self.tiler.context, feeder.operand.buffer.dtype.size
        *batch, height, width = map(size_of, boxes[0] if boxes else feeder.operand.extents)
        widest = max((size_of(extents[-1]) for extents in boxes), default=width)
        most = max(
            context.platform.capacity[Memory.UB] // _TILE_SHARE // context.choices.tile_shrink // size, 2 * BLOCK
        )
        unit = min(int(context.platform.value("gm.request")) // size, most // 2 // BLOCK * BLOCK)
        columns = even_tile(max(width, _LEAST_ROW_BYTES // size), most // 2, unit)
        columns = min(columns, round_up(widest, BLOCK // size))
        share = ceil_div(
            math.prod(batch) * height * ceil_div(width, columns), self.share.blocks * VECTOR_CORES_PER_CUBE
        )
        return max(even_tile(share, most // (columns + feeder.reading.margins(self.tiler) // size), 1), 2), columns

    def before_chunk(self, trip: Expr, start: Expr) -> Block:
        """The cube core's waits before it loads the chunk that has this `start` in K."""
        if len(self.phases) < 2:
            return ()
        k = self.feeders[0].k
        firsts = (phase.reaches[0].waves * k + phase.start for phase in self.phases if phase.reaches)
        return self._awaiting(sum((minimum(maximum(trip * k + start - first + 1, 0), 1) for first in firsts), ZERO))

    def after_all_tasks(self) -> Block:
        return self._awaiting(expr(len(self.phases))) if len(self.phases) > 1 else ()

    def _awaiting(self, count: Expr) -> tuple[Stmt]:
        """The signal passes on what the wait before it learnt, so it goes through an idle pipe and follows no work."""
        meeting = (
            WAIT_CROSS(id=_PACKED, loc=self.loc),
            instr(f"set_cross.{Pipe.MTE3}", _ALL_PACKED, mode=ACROSS_BLOCKS, loc=self.loc),
            WAIT_CROSS(id=_ALL_PACKED, loc=self.loc),
        )
        waits = For(self.tiler.var("phase"), self._seen, count, meeting, loc=self.loc)
        return (Scope(Core.CUBE, (waits, Assign(self._seen, count, loc=self.loc)), loc=self.loc),)
