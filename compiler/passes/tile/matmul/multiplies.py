"""From L1 to sums in L0C: the steps along K, and the bias."""

from dataclasses import replace

from compiler.ir.arithmetic import all_of, ceil_div, compare
from compiler.ir.build import TRUE, ZERO, call, expr, swapped_if, view, whole
from compiler.ir.nodes import Buffer, Expr, For, Op, Scope, Stmt, View
from compiler.operations.convolution import LOAD_TABLE
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.matrix import GEMM, MMA
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.dealing import extent_inside
from compiler.passes.tile.matmul.plan import MOST_STAGES, Plan
from compiler.passes.tile.matmul.problem import part
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import Core, Memory
from isa_spec.unit_flag import WAIT, WAIT_AND_FLIP

_L0 = {"a": Memory.L0A, "b": Memory.L0B}


class Multiplies:
    def __init__(self, gemm: Op, plan: Plan, bias: View | None, tiler: Tiler) -> None:
        self.gemm, self.plan, self.bias, self.tiler, self.loc = gemm, plan, bias, tiler, gemm.loc
        self.sides = plan.tile_m, plan.sum_n
        dtype = accumulator_of(gemm["a"].buffer.dtype)
        self.total = self._buffer(gemm["c"], dtype, self.sides, Memory.L0C)
        if bias:
            self.staged_bias = self._buffer(bias, bias.buffer.dtype, (1, round_up(plan.tile_n, plan.sum_n)), Memory.L1)
            self.table = self._buffer(bias, dtype, (plan.sum_n,), Memory.BT)

    def _buffer(self, of: View, dtype: DType, shape: tuple[int, ...], memory: Memory) -> Buffer:
        return self.tiler.buffer(f"{of.buffer.name}_{memory}", dtype, shape, memory)

    def _on_cube(self, *body: Stmt) -> Stmt:
        return Scope(Core.CUBE, body, loc=self.loc)

    def _discard(self, tile: Buffer) -> Stmt:
        return DISCARD(view=whole(tile), any_memory=True, loc=self.loc)

    def load_bias(self, left: Expr, width: Expr) -> list[Stmt]:
        """That of a tile, to L1."""
        if not self.bias:
            return []
        lead = self.bias.extents[:-1]
        source = view(self.bias.buffer, [*self.bias.origin[:-1], self.bias.origin[-1] + left], [*lead, width])
        return [self._on_cube(COPY(src=source, dst=whole(self.staged_bias), loc=self.loc))]

    def begin(self, left: Expr = ZERO) -> Stmt:
        """New sums, from column `left` of the tile."""
        steps = [] if self.tiler.context.options.portable else [self._discard(self.total)]
        if self.bias:
            source = view(self.staged_bias, (0, left), (1, self.plan.sum_n))
            steps.append(LOAD_TABLE(src=source, dst=whole(self.table), loc=self.loc))
        return self._on_cube(*steps)

    def steps(
        self, a: View, b: View, sums: View, depth: Expr, is_first: Expr, is_last: Expr, runs: Expr = TRUE
    ) -> Stmt:
        """`a` and `b` start at this chunk's corners in L1. The unit flag orders L0C."""
        plan, tiler = self.plan, self.tiler
        if tiler.context.options.portable:
            transposes = {name: self.gemm.flag(name) for name in ("transpose_a", "transpose_b")}
            return self._on_cube(GEMM(a=a, b=b, c=whole(self.total), init=is_first, **transposes, loc=self.loc))
        count = ceil_div(depth, plan.step_k)
        loop = For(tiler.var("step"), ZERO, call("select", runs, count, ZERO), (), stages=MOST_STAGES, loc=self.loc)
        with tiler.inside(loop):
            start = loop.var * plan.step_k
            k = extent_inside(start, plan.step_k, depth, tiler.ranges)
            first, last = (compare("eq", loop.var, end, tiler.ranges) for end in (0, count - 1))
        body: list[Stmt] = []
        operands = {}
        for name, staged, extent, side in zip("ab", (a, b), sums.extents, self.sides, strict=True):
            transposed, is_b = self.gemm.flag(f"transpose_{name}"), name == "b"
            tile = self._buffer(self.gemm[name], staged.buffer.dtype, swapped_if(is_b, side, plan.step_k), _L0[name])
            operands[name] = view(tile, (0, 0), swapped_if(is_b, extent, k))
            source = part(
                staged, swapped_if(transposed != is_b, ZERO, start), swapped_if(transposed != is_b, extent, k)
            )
            load = COPY(src=source, dst=operands[name], transpose=transposed, packed=True, loc=self.loc)
            body += [self._discard(tile), load]
        mode = call("select", all_of((is_last, last)), expr(WAIT_AND_FLIP), expr(WAIT))
        bias, init = whole(self.table) if self.bias else None, all_of((is_first, first))
        body.append(MMA(**operands, c=sums, bias=bias, init=init, unit_flag=mode, packed=True, loc=self.loc))
        return self._on_cube(replace(loop, body=tuple(body)))
