"""The forms that a nest's plan can take, each in its sizes, from the quickest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product

from compiler.ir.build import ONE, ZERO, constant
from compiler.ir.nodes import Load
from compiler.ir.traverse import uses
from compiler.options import Context
from compiler.passes.vector_tiles.cost import Clock, Grid
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.plan import Plan, Surroundings
from compiler.passes.vector_tiles.program import Form, Passes, Program, Rows, is_misaligned
from compiler.passes.vector_tiles.sizes import BAND_BYTES, REQUEST_BYTES, Sizer
from compiler.passes.vector_tiles.slots import Depths, Reuse, assign
from compiler.passes.vector_tiles.tiles import END_BYTES, FOLDS, Tile
from compiler.passes.vector_tiles.work import SCALAR_ROW_REPEATS, costs_in
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector_rearrange import TRANSPOSE_SIDE
from isa_spec.machine import BLOCK, REPEAT

_EVICTING = 0.2  # of the tensors, that L2 has no room for
_PIPELINES: Sequence[tuple[Reuse, Depths | None]] = (
    (Reuse.WORK, Depths(1, 1)),
    (Reuse.WORK, Depths(2, 1)),
    (Reuse.WORK, Depths(2, 2)),
    (Reuse.LOADS, Depths(1, 1)),
    (Reuse.LOADS, Depths(2, 1)),
    (Reuse.STORES, Depths(1, 1)),
    (Reuse.ALL, Depths(1, 1)),
    (Reuse.ALL, Depths(2, 2)),
    (Reuse.ALL, Depths(3, 2)),
)
_FOR_PIECES = ((Reuse.WORK, Depths(2, 2)), (Reuse.ALL, Depths(3, 2)))  # which can be as small as need be
_STRANDS = (1, 2, 3)
_TEAM_DEPTHS = (Depths(2, 2, 1), Depths(3, 2, 1), Depths(2, 2, 2))
_LONG_ROW = 1 / 6
"""Of UB. A row that takes less can be held by one core, with room to spare for the next."""


class Planner:
    def __init__(self, nest: Nest, context: Context, around: Surroundings, room: int, longest: int = 0) -> None:
        """With `longest`, the reduced axis is symbolic, and plans are for when it has at most that many elements."""
        self.nest, self.context, self.room, self.longest = nest, context, room, longest
        self.costs = costs_in(context)
        self.clock = Clock(self.costs, around.read_bytes, around.written_bytes)
        program = cache(lambda form: Program(nest, form, around.streamed, self.clock.overflow > _EVICTING).launches())
        contracts = context.enabled("fuse") and context.enabled("vectorise")
        launches = cache(lambda form, reuse: [assign(stages, reuse, contracts) for stages in program(form)])
        self.sizer = Sizer(nest, context, launches, room, longest)
        self.sizes, self.narrowest, self.widest = self.sizer.sizes, self.sizer.narrowest, self.sizer.widest

    def ranked(self, cores: int, clocked: bool = False) -> list[Plan]:
        """A row that fits is read once, unless there are too few rows for the cores."""
        nest, plans_of = self.nest, partial(self._plans, cores=cores, clocked=clocked)
        whole = nest.along is None or constant(nest.extents[nest.along]) or self.longest
        plans = list(plans_of(Passes.ONE)) if whole else []
        if nest.along and not self.longest and not nest.is_dealt:
            results = math.prod(size for axis, size in self.sizes.items() if axis != nest.along)
            few = nest.along == nest.row or results < (cores if plans else 8 * cores)
            if not plans or nest.along == nest.row:
                plans += plans_of(Passes.PIECES)
            if few and self.sizes[nest.along] > 1 and self._may_share():
                plans += plans_of(Passes.SHARED)
            if self._may_team(cores):
                plans += plans_of(Passes.TEAM)
        return sorted(plans, key=lambda plan: (plan.cycles, plan.bytes))

    def _may_share(self) -> bool:
        """A line that one core rewrites must not be one that the others still read."""
        nest = self.nest
        lines = {access.buffer.storage for access in nest.outputs.values() if nest.along not in access.strides}
        read = {access.buffer.storage for access in nest.inputs.values()}
        return len(lines) == len(nest.outputs) or not lines & read

    def _may_team(self, cores: int) -> bool:
        """A team meets at barriers, so all its cores must run at once, and go round their loop equally often."""
        nest, context, platform = self.nest, self.context, self.context.platform
        is_long = nest.along == nest.col and self.sizes[nest.col] * self.widest > _LONG_ROW * self.room
        is_needed_again = any(nest.along in access.strides for access in nest.outputs.values())
        overlaps = context.enabled("double-buffer") and context.choices.most_stages > 1 and platform.has_flags
        is_plain = all(map(constant, nest.extents.values())) and not (self.sizer.turns or nest.weaves)
        is_placed = platform.has_shared_counter or platform.domains > 1  # a row is then one core's
        is_allowed = cores > 1 and not context.options.portable and not is_placed
        return is_long and is_needed_again and overlaps and is_plain and is_allowed and self._may_share()

    def _pipelines(self, passes: Passes, clocked: bool) -> Sequence[tuple[Reuse, Depths | None]]:
        if not (self.context.enabled("double-buffer") and self.context.choices.most_stages > 1):
            return [(reuse, None) for reuse in (Reuse.WORK, Reuse.LOADS, Reuse.ALL)]
        if passes is Passes.TEAM:
            return [(Reuse.ALL, replace(depths, strands=int(clocked))) for depths in _TEAM_DEPTHS]
        if passes is not Passes.ONE:
            return [(reuse, replace(depths, strands=int(clocked))) for reuse, depths in _FOR_PIECES]
        if not clocked:
            return _PIPELINES
        # Where work widens what is loaded, a result in the load's place saves nothing, and holds up the next load.
        deeper = (Reuse.ALL, Depths(2, 2)) if self.narrowest == self.widest else (Reuse.WORK, Depths(2, 1))
        kinds = (Reuse.WORK, Depths(1, 1)), deeper
        return [(reuse, replace(depths, strands=strands)) for strands in _STRANDS for reuse, depths in kinds]

    def _plans(self, passes: Passes, cores: int, clocked: bool) -> Iterator[Plan]:
        hoisting = (True, False) if self._keeps_much(passes) else (True,)
        folding = (False, True) if self._may_fold(passes) else (False,)
        negates = clocked and 1 <= self.sizes[self.nest.col] * self.widest / REPEAT / SCALAR_ROW_REPEATS < 2
        for (rows, unit), hoists, folds in product(self._layouts(passes), hoisting, folding):
            stretches = rows is Rows.DENSE and self.context.enabled("layout")
            plain = Form(rows, passes, False, frozenset(), hoists, folds=folds, negates=negates, stretches=stretches)
            for reuse, depths in self._pipelines(passes, clocked):
                interleaved = clocked and bool(depths and (depths.strands > 1 or depths.exchange))
                form = replace(plain, interleaved=interleaved)
                draft = Plan(self.nest, form, reuse, depths, Tile(0, 0, 0), cores, [])
                yield from map(self._timed, self.sizer.sized(draft, unit))

    def _may_fold(self, passes: Passes) -> bool:
        cols = constant(self.nest.extents[self.nest.col]) or 0
        is_long = cols * DType.F32.size >= BAND_BYTES * FOLDS // 2
        return passes is Passes.ONE and is_long and bool(self.nest.foldable) and not self.costs.in_registers

    def _keeps_much(self, passes: Passes) -> bool:
        nest = self.nest
        steps = (step for step in nest.flow.steps.values() if not isinstance(step.value, Load))
        has_rows = any(nest.col in step.axes and nest.row not in step.axes for step in steps)
        return passes is Passes.ONE and has_rows and self.sizes[nest.col] * self.widest * 8 > self.room

    def _layouts(self, passes: Passes) -> Iterator[tuple[Rows, int]]:
        """Each with what the pitch is a multiple of."""
        nest, cols = self.nest, self.sizes[self.nest.col]
        block = max(
            BLOCK // self.narrowest, TRANSPOSE_SIDE * self.sizer.turns, TRANSPOSE_SIDE**2 * self.sizer.weaves_one_row
        )
        if nest.is_dealt:
            has_lines = any(access.stride(nest.col) == ONE for access in self.sizer.accesses)
            whole = TRANSPOSE_SIDE if has_lines else BLOCK // self.narrowest
            run = whole // math.gcd(whole, 1 if has_lines else self.sizes[nest.row])
            run *= 1 + (run * self.sizes[nest.row] < TRANSPOSE_SIDE)
            yield Rows.DEALT, max(TRANSPOSE_SIDE * run, BLOCK)
            return
        if not self.context.enabled("layout"):
            yield (Rows.PADDED, block) if self.sizer.turns else (Rows.DENSE, 1)
            return
        units = [block]
        extra = round_up(cols, REQUEST_BYTES // self.widest) - round_up(cols, block)
        if 0 < extra <= cols // 12 and not self.sizer.turns:
            units.append(max(REQUEST_BYTES // self.widest, block))  # rows and versions then keep their banks' phase
        yield from ((Rows.PADDED, unit) for unit in units)
        long_rows = (constant(nest.extents[nest.col]) or 0) * self.narrowest >= 4 * END_BYTES
        if (
            long_rows
            and not self.context.options.portable
            and any(is_misaligned(nest, access) for access in nest.inputs.values())
        ):
            yield from ((Rows.REPAIRED, unit) for unit in units)
        if cols % block and self._may_be_dense(passes):
            yield Rows.DENSE, 1

    def _may_be_dense(self, passes: Passes) -> bool:
        """Whether no vector work, but the stretching of a column, needs to know where a row starts."""
        nest, cols = self.nest, self.nest.extents[self.nest.col]
        if nest.extents[nest.row] == ONE or not constant(cols) or nest.along == nest.col:
            return False
        computed = [step for step in nest.flow.steps.values() if not isinstance(step.value, Load)]
        if (nest.along and passes is Passes.ONE) or any(uses(step.value, nest.extents) for step in computed):
            return False
        strides = {(access.stride(nest.row), access.stride(nest.col)) for access in self.sizer.accesses}
        may_stretch = all(var.dtype.size in (2, 4) for var in nest.flow.steps) and not self.context.options.portable
        return strides <= {(cols, ONE), (ZERO, ONE), (ZERO, ZERO), *[(ONE, ZERO)] * may_stretch}

    def _timed(self, plan: Plan) -> Plan:
        tile, cycles, vector = plan.tile, 0.0, 0.0
        counts = self.sizer.counts_of(tile.rows, tile.cols)
        pieces = counts.pop(self.nest.along) if self.nest.along and plan.form.passes is not Passes.ONE else 0
        if plan.form.passes is Passes.TEAM:
            assert plan.depths
            grid = Grid(math.prod(counts.values()) * pieces, plan.cores, 0)
            stages = plan.launches[0][1]
            cycles = self.clock.launch(stages, tile, grid, plan.depths, True)
            return replace(plan, cycles=cycles, vector_cycles=self.clock.vector(stages, tile, grid))
        for number, (_, stages) in enumerate(plan.launches):
            parts = tile.parts if any(stage.repeats for stage in stages) else 1
            tasks = math.prod(counts.values()) * parts
            grid = Grid(tasks, min(tasks, plan.cores), math.ceil(pieces / parts))
            cycles += self.clock.launch(stages, tile, grid, plan.depths, number == 0)
            vector += self.clock.vector(stages, tile, grid)
        return replace(plan, cycles=cycles, vector_cycles=vector)
