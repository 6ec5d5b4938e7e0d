"""The ways to tile a nest that fit in UB, from the quickest."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

from compiler.ir.arithmetic import factor_of
from compiler.ir.build import ONE, ZERO, constant
from compiler.ir.nodes import Buffer, Load, Var
from compiler.ir.traverse import uses
from compiler.options import Context
from compiler.passes.vector_tiles.cost import Clock, Grid, Room
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.program import Form, Passes, Program, Rows, is_misaligned
from compiler.passes.vector_tiles.slots import Assigned, Depths, Reuse, assign
from compiler.passes.vector_tiles.tiles import END_BYTES, FOLDS, Tile, Value
from compiler.passes.vector_tiles.transfers import ALIGNED_BYTES
from compiler.passes.vector_tiles.work import SCALAR_ROW_REPEATS, costs_in
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector_rearrange import TRANSPOSE_SIDE
from isa_spec.machine import BLOCK, REPEAT, Memory

_PLAIN_LANES = 1024
_BAND_BYTES = 3072  # so that an instruction takes as long as the scalar unit needs to issue the next
_REQUEST_BYTES = 512
_EVICTING = 0.2  # of the tensors, that L2 has no room for
_LONG_PIECE_BYTES = 8192  # beside which a line that is read twice is little
_WIDTHS = (64, 128, 256, 512, 1024, 2048)
_UNKNOWN_WIDTH, _UNKNOWN_ELEMENTS = 2048, 1 << 25
"""What symbolic extents are taken to be."""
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

Launches = list[tuple[list[Value], list[Assigned]]]


@dataclass(frozen=True)
class Surroundings:
    """What the rest of the kernel means for some statements."""

    needed: Collection[Buffer]
    """The tensors whose contents matter afterwards."""
    streamed: Collection[Buffer]
    """Those that need not stay in L2 once they are read."""
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Plan:
    nest: Nest
    form: Form
    reuse: Reuse
    depths: Depths | None
    """None if nothing is loaded ahead."""
    tile: Tile
    cores: int
    launches: Launches
    cycles: float = 0
    bytes: int = 0
    vector_cycles: float = 0
    """What its vector work alone would take."""

    def __str__(self) -> str:
        tile, depths = self.tile, self.depths or Depths(1, 1)
        words = [f"{tile.rows}x{tile.cols}", self.form.rows, f"{depths.loads}in{depths.stores}out"]
        words += ["folded"] * self.form.folds + [f"strands{depths.strands}"] * (depths.strands > 0)
        words += [f"lag{depths.exchange}"] * (depths.exchange > 0)
        words += [f"pitch{tile.pitch}"] * (tile.pitch != tile.cols) + [self.form.passes] * (
            self.form.passes is not Passes.ONE
        )
        return "-".join(words + [["apart", "over_loads", "over_work", "in_place"][self.reuse]])


class Planner:
    def __init__(self, nest: Nest, context: Context, around: Surroundings, longest: int = 0) -> None:
        """With `longest`, the reduced axis is symbolic, and plans are for when it has at most that many elements."""
        self.nest, self.context, self.longest = nest, context, longest
        self.costs = costs_in(context)
        self.clock, self.needs = Clock(self.costs, around.read_bytes, around.written_bytes), Room(self.costs)
        self.room = context.platform.capacity[Memory.UB] // context.choices.tile_shrink
        self.has_rows = any(nest.col in step.axes and nest.row not in step.axes for step in nest.flow.steps.values())
        self.sizes = self._assumed_sizes()
        self.accesses = [*nest.inputs.values(), *nest.outputs.values()]
        self.weaves_one_row = bool(nest.weaves) and nest.extents[nest.row] == ONE
        self.turns = any(map(nest.is_turned, self.accesses)) or (bool(nest.weaves) and not self.weaves_one_row)
        """Tiles are whole squares of `TRANSPOSE_SIDE`."""
        widths = [var.dtype.size for var, step in nest.flow.steps.items() if nest.col in step.axes] or [4]
        self.narrowest, self.widest = min(widths), max(widths)
        self._has_scalar_rows = 1 <= self.sizes[nest.col] * self.widest / REPEAT / SCALAR_ROW_REPEATS < 2
        program = cache(lambda form: Program(nest, form, around.streamed, self.clock.overflow > _EVICTING).launches())
        contracts = context.enabled("fuse") and context.enabled("vectorise")
        self._launches = cache(lambda form, reuse: [assign(stages, reuse, contracts) for stages in program(form)])

    def _assumed_sizes(self) -> dict[Var, int]:
        nest = self.nest
        sizes = {axis: constant(extent) or 1 for axis, extent in nest.extents.items()}
        unknown = [axis for axis, extent in nest.extents.items() if not constant(extent)]
        if (
            nest.col in unknown
            and not nest.is_dealt
            and (len(unknown) > 1 or math.prod(sizes.values()) > _UNKNOWN_WIDTH or self.longest)
        ):
            sizes[unknown.pop()] = self.longest or _UNKNOWN_WIDTH
        if unknown:
            sizes[unknown[-1]] = max(_UNKNOWN_ELEMENTS // math.prod(sizes.values()), _UNKNOWN_WIDTH)
        return sizes

    def ranked(self, cores: int, clocked: bool = False) -> list[Plan]:
        """A row that fits is read once, unless there are too few rows for the cores."""
        nest, self._clocked = self.nest, clocked
        whole = nest.along is None or constant(nest.extents[nest.along]) or self.longest
        plans = list(self._plans(Passes.ONE, cores)) if whole else []
        if nest.along and not self.longest and not nest.is_dealt:
            results = math.prod(size for axis, size in self.sizes.items() if axis != nest.along)
            few = nest.along == nest.row or results < (cores if plans else 8 * cores)
            if not plans or nest.along == nest.row:
                plans += self._plans(Passes.PIECES, cores)
            if few and self.sizes[nest.along] > 1 and self._may_share():
                plans += self._plans(Passes.SHARED, cores)
            if self._may_team(cores):
                plans += self._plans(Passes.TEAM, cores)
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
        is_plain = all(map(constant, nest.extents.values())) and not (self.turns or nest.weaves)
        is_allowed = cores > 1 and not context.options.portable and not platform.has_shared_counter
        return is_long and is_needed_again and overlaps and is_plain and is_allowed and self._may_share()

    def _pipelines(self, passes: Passes) -> Sequence[tuple[Reuse, Depths | None]]:
        if not (self.context.enabled("double-buffer") and self.context.choices.most_stages > 1):
            return [(reuse, None) for reuse in (Reuse.WORK, Reuse.LOADS, Reuse.ALL)]
        if passes is Passes.TEAM:
            return [(Reuse.ALL, replace(depths, strands=int(self._clocked))) for depths in _TEAM_DEPTHS]
        if passes is not Passes.ONE:
            return [(reuse, replace(depths, strands=int(self._clocked))) for reuse, depths in _FOR_PIECES]
        if not self._clocked:
            return _PIPELINES
        # Where work widens what is loaded, a result in the load's place saves nothing, and holds up the next load.
        kinds = [(Reuse.WORK, 1), (Reuse.ALL, 2)][: 1 + (self.narrowest == self.widest)]
        return [(reuse, Depths(depth, depth, strands=strands)) for strands in _STRANDS for reuse, depth in kinds]

    def _plans(self, passes: Passes, cores: int) -> Iterator[Plan]:
        hoisting = (True, False) if self._keeps_much(passes) else (True,)
        folding = (False, True) if self._may_fold(passes) else (False,)
        for (rows, unit), hoists, folds in product(self._layouts(passes), hoisting, folding):
            for reuse, depths in self._pipelines(passes):
                form = Form(
                    rows,
                    passes,
                    False,
                    frozenset(),
                    hoists,
                    folds=folds,
                    negates=self._clocked and self._has_scalar_rows,
                )
                draft = Plan(self.nest, form, reuse, depths, Tile(0, 0, 0), cores, [])
                for plan in {plan.tile: plan for plan in self._sized(draft, unit) if plan}.values():
                    yield self._timed(plan)

    def _may_fold(self, passes: Passes) -> bool:
        cols = constant(self.nest.extents[self.nest.col]) or 0
        is_long = cols * DType.F32.size >= _BAND_BYTES * FOLDS // 2
        return passes is Passes.ONE and is_long and bool(self.nest.foldable) and not self.costs.in_registers

    def _keeps_much(self, passes: Passes) -> bool:
        nest = self.nest
        steps = (step for step in nest.flow.steps.values() if not isinstance(step.value, Load))
        has_rows = any(nest.col in step.axes and nest.row not in step.axes for step in steps)
        return passes is Passes.ONE and has_rows and self.sizes[nest.col] * self.widest * 8 > self.room

    def _layouts(self, passes: Passes) -> Iterator[tuple[Rows, int]]:
        """Each with what the pitch is a multiple of."""
        nest, cols = self.nest, self.sizes[self.nest.col]
        block = max(BLOCK // self.narrowest, TRANSPOSE_SIDE * self.turns, TRANSPOSE_SIDE**2 * self.weaves_one_row)
        if nest.is_dealt:
            has_lines = any(access.stride(nest.col) == ONE for access in self.accesses)
            whole = TRANSPOSE_SIDE if has_lines else BLOCK // self.narrowest
            run = whole // math.gcd(whole, 1 if has_lines else self.sizes[nest.row])
            run *= 1 + (run * self.sizes[nest.row] < TRANSPOSE_SIDE)
            yield Rows.DEALT, max(TRANSPOSE_SIDE * run, BLOCK)
            return
        if not self.context.enabled("layout"):
            yield (Rows.PADDED, block) if self.turns else (Rows.DENSE, 1)
            return
        units = [block]
        if 0 < round_up(cols, _REQUEST_BYTES // self.widest) - round_up(cols, block) <= cols // 12:
            units.append(max(_REQUEST_BYTES // self.widest, block))  # rows and versions then keep their banks' phase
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
        """Whether no vector work needs to know where a row starts."""
        nest, cols = self.nest, self.nest.extents[self.nest.col]
        if nest.extents[nest.row] == ONE or not constant(cols) or nest.along == nest.col:
            return False
        computed = [step for step in nest.flow.steps.values() if not isinstance(step.value, Load)]
        if (nest.along and passes is Passes.ONE) or any(uses(step.value, nest.extents) for step in computed):
            return False
        strides = {(access.stride(nest.row), access.stride(nest.col)) for access in self.accesses}
        return strides <= {(cols, ONE), (ZERO, ONE), (ZERO, ZERO)}

    # Sizes

    def _sized(self, draft: Plan, unit: int) -> Iterator[Plan | None]:
        """For some widths, the heights that fit and load the cores evenly; and the same for some heights."""
        nest, passes, cores = self.nest, draft.form.passes, draft.cores
        cores *= max(draft.depths.strands, 1) if draft.depths else 1
        height, width = self.sizes[nest.row], self.sizes[nest.col]
        others = math.prod(self.sizes.values()) // (height * width)
        cuts_rows, cuts_cols = (passes is not Passes.ONE or nest.along != axis for axis in (nest.row, nest.col))
        cuts_cols &= not (draft.form.rows is Rows.DENSE and self.context.enabled("layout"))
        if passes is Passes.TEAM:
            yield from self._team_sizes(draft, unit, height, others)
            return
        if nest.is_dealt:
            sizes = _even(
                width,
                unit,
                self.room // (height * self.narrowest),
                others,
                cores,
                partial(self._fit, draft, unit, height),
            )
            yield from (self._fit(draft, unit, height, cols) for cols in sizes)
            return
        is_known = bool(constant(nest.extents[nest.col]))
        plain = not self.context.enabled("tile")
        widths = [width] if passes is Passes.ONE or nest.along == nest.row or not is_known else []
        while cuts_cols and not is_known and widths[-1] > BLOCK and not self._fit(draft, unit, 1, widths[-1]):
            widths.append(round_up(widths[-1] // 4, BLOCK))
        if cuts_cols and (self.turns or nest.along == nest.row):
            widths += [round_up(math.ceil(width / math.ceil(width / n)), min(n, 64)) for n in _WIDTHS if n < width]
        if cuts_cols and self.turns:  # squares, whose bursts are as long on both sides
            sides = (
                math.isqrt(self.room // (copies * self.widest)) // TRANSPOSE_SIDE * TRANSPOSE_SIDE for copies in (2, 3)
            )
            widths += [side for side in sides if 0 < side < width and side not in widths]
        for cols in widths if cuts_rows and nest.extents[nest.row] != ONE else ():
            sharing = 0 if passes is Passes.PIECES and nest.along == nest.row else others * math.ceil(width / cols)
            for step in self._row_steps(draft, cols, unit):
                limit = _PLAIN_LANES // cols if plain else self.room // (cols * self.narrowest)
                for rows in _even(height, step, limit, sharing, cores, partial(self._fit, draft, unit, cols=cols)):
                    yield self._fit(draft, unit, rows, cols)
        if not cuts_cols and nest.extents[nest.row] == ONE:
            yield self._fit(draft, unit, 1, width)
        few_rows = height == 1 or height * others < 8 * cores
        if cuts_cols and (not cuts_rows or few_rows or (is_known and (width > _WIDTHS[-1] or not widths))):
            heights = {min(height, n) for n in (1, 4, 16)} if cuts_rows else {height}
            for rows in sorted({round_up(n, TRANSPOSE_SIDE if self.turns else 1) for n in heights}):
                sharing = 0 if passes is Passes.PIECES and nest.along == nest.col else others * math.ceil(height / rows)
                limit = _PLAIN_LANES // rows if plain else self.room // (rows * self.narrowest)
                step = max(min(_REQUEST_BYTES // self.narrowest, 1 << max((limit // 16).bit_length() - 1, 0)), BLOCK)
                sizes = _even(width, step, limit, sharing, cores, partial(self._fit, draft, unit, rows))
                window = int(self.context.platform.value("gm.window")) // self.narrowest
                sizes += [n for n in (window // 2, window, 2 * window) if sizes and n < max(sizes) and n % step == 0]
                yield from (self._fit(draft, unit, rows, cols) for cols in sizes)

    def _team_sizes(self, draft: Plan, unit: int, height: int, others: int) -> Iterator[Plan | None]:
        width, cores = self.sizes[self.nest.col], draft.cores
        for parts in sorted({cores // teams for teams in range(1, cores // 2 + 1) if cores % teams <= cores // 16}):
            cols = round_up(math.ceil(width / parts), max(ALIGNED_BYTES // self.narrowest, unit))
            fit = partial(self._fit, draft, unit, cols=cols)
            if cols < width:
                heights = _even(height, 1, self.room // (cols * self.narrowest), others, cores // parts, fit)
                yield from map(fit, heights[:2])

    def _band(self, draft: Plan, pitch: int) -> int:
        """The rows that a band needs to be worth an instruction, and to end on a block; 0 for no bands."""
        nest, is_dense = self.nest, draft.form.rows is Rows.DENSE
        if not (self.has_rows and self.context.enabled("layout") and constant(nest.extents[nest.col])):
            return 0
        is_long = pitch * self.widest >= _BAND_BYTES
        if not is_dense and (
            is_long
            or draft.form.passes is Passes.TEAM
            or nest.along == nest.row
            or nest.is_dealt
            or self.turns
            or self.costs.in_registers
        ):
            return 0
        rows = 1 << (math.ceil(_BAND_BYTES / (pitch * self.widest)) - 1).bit_length()
        band = max(rows, BLOCK // math.gcd(BLOCK, pitch * self.narrowest))
        return band if is_dense or 4 * band <= self.sizes[nest.row] // draft.cores else 0

    def _row_steps(self, draft: Plan, cols: int, unit: int) -> list[int]:
        """What the height must be a multiple of, and what it must be for each tile to start on a sector."""
        pitch = round_up(cols, unit)
        least = max(self._band(draft, pitch), TRANSPOSE_SIDE if self.turns else 1)
        if draft.form.rows is Rows.DENSE and self.context.enabled("layout"):
            least = max(least, BLOCK // math.gcd(BLOCK, pitch * self.narrowest))
        single = [a for a in self.accesses if constant(a.stride(self.nest.row)) == pitch or self.nest.is_turned(a)]
        steps = (factor_of(access.stride(self.nest.row)) * access.buffer.dtype.size for access in single)
        return sorted({least, max(least, ALIGNED_BYTES // math.gcd(ALIGNED_BYTES, *steps))})

    def _fit(self, draft: Plan, unit: int, rows: int, cols: int) -> Plan | None:
        nest, form = self.nest, draft.form
        width = self.sizes[nest.col]
        cols = min(cols, width) if constant(nest.extents[nest.col]) else cols
        if form.rows is Rows.REPAIRED and (width % cols or cols) * self.narrowest < 2 * END_BYTES:
            return None
        pitch = round_up(cols, unit if rows > 1 else max(unit, BLOCK // self.narrowest))
        band = self._band(draft, pitch)
        band = band if band and rows % band == 0 else 0
        counts = self._counts(rows, cols)
        parts, tasks = 1, math.prod(counts.values())
        if form.passes is not Passes.ONE:
            assert nest.along
            tasks //= counts[nest.along]
        if form.passes is Passes.TEAM:
            parts = counts[nest.col]
            draft = replace(draft, cores=min(draft.cores // parts, tasks) * parts)
        if form.passes is Passes.SHARED:
            assert nest.along
            even = draft.cores // (math.gcd(draft.cores, tasks) if tasks > draft.cores // 2 else tasks)
            if (parts := min(even, counts[nest.along])) < 2:
                return None
        tile = Tile(rows, cols, pitch, band or 1, parts, round_up(rows if nest.along == nest.col else pitch, BLOCK))
        abut = all(
            constant(access.stride(nest.row)) in (cols, 0)
            for access in nest.inputs.values()
            if nest.col in access.strides
        )
        has_tails = form.rows is Rows.REPAIRED and not abut and cols * self.narrowest < _LONG_PIECE_BYTES
        form = replace(form, has_tails=has_tails, bands=bool(band), steady=self._steady(counts, draft.cores))
        launches = self._launches(form, draft.reuse)
        last, has_strands = launches[-1][1][-1], draft.depths and draft.depths.strands > 1
        if (has_strands and last.is_crowded) or (
            (has_strands or form.passes is Passes.TEAM) and not last.may_load_ahead
        ):
            return None
        needs = max(self.needs.launch(kept, stages, tile, draft.depths) for kept, stages in launches)
        return replace(draft, form=form, tile=tile, launches=launches, bytes=needs) if needs <= self.room else None

    def _counts(self, rows: int, cols: int) -> dict[Var, int]:
        spans = {self.nest.row: rows, self.nest.col: cols}
        return {axis: math.ceil(size / spans.get(axis, 1)) for axis, size in self.sizes.items()}

    def _steady(self, counts: dict[Var, int], cores: int) -> frozenset[Var]:
        """Tiles are dealt out in turn, so a core keeps its place along axes whose tiles go evenly into the cores."""
        nest = self.nest
        known = {
            axis for axis, extent in nest.extents.items() if constant(extent) or (axis == nest.along and self.longest)
        }
        if len(known) == len(counts) and math.prod(counts.values()) <= cores:
            return frozenset()
        platform = self.context.platform
        steady, period = set(), int(platform.domains == 1 and not platform.has_shared_counter)  # else not in turn
        for axis in reversed(counts):
            period *= counts[axis] if axis in known else 0
            if axis in known and (counts[axis] == 1 or (period and cores % period == 0)):
                steady.add(axis)
        return frozenset(steady)

    def _timed(self, plan: Plan) -> Plan:
        tile, cycles, vector = plan.tile, 0.0, 0.0
        counts = self._counts(tile.rows, tile.cols)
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


def _even(total: int, step: int, limit: int, sharing: int, cores: int, fits: Callable[[int], object]) -> list[int]:
    """Sizes along an axis, from the largest that fits down, each cut so that the last round of tiles is full.

    `sharing` is the number of tiles along the other axes; 0 if one core takes all those along this one.
    """
    steps = range(step, max(min(limit, round_up(total, step)), step) + 1, step)
    fitting = bisect_left(steps, True, key=lambda size: not fits(size))
    sizes: dict[int, None] = {}
    for share in (1, 0.7, 0.5, 0.25, 0.1, 0.03) if fitting else ():
        count = math.ceil(total / steps[int((fitting - 1) * share)])
        if sharing:
            count = math.ceil(count * sharing / cores) * cores // sharing
        sizes[round_up(math.ceil(total / count), step)] = None
    return list(sizes)
