"""The tiles that fit in UB, for one form of a plan."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from compiler.ir.arithmetic import factor_of
from compiler.ir.build import ONE, constant
from compiler.ir.nodes import Var
from compiler.options import Context
from compiler.passes.vector_tiles.cost import Room
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.plan import Launches, Plan
from compiler.passes.vector_tiles.program import Form, Passes, Rows
from compiler.passes.vector_tiles.slots import Reuse
from compiler.passes.vector_tiles.tiles import ALIGNED_BYTES, END_BYTES, Tile
from compiler.passes.vector_tiles.work import costs_in
from isa_spec.formula import round_up
from isa_spec.instructions.vector_rearrange import TRANSPOSE_SIDE
from isa_spec.machine import BLOCK

_PLAIN_LANES = 1024
BAND_BYTES = 3072  # so that an instruction takes as long as the scalar unit needs to issue the next
REQUEST_BYTES = 512
_LONG_PIECE_BYTES = 8192  # beside which a line that is read twice is little
_WIDTHS = (64, 128, 256, 512, 768, 1024, 2048)
_UNKNOWN_WIDTH, _UNKNOWN_ELEMENTS = 2048, 1 << 25
"""What symbolic extents are taken to be."""


class Sizer:
    def __init__(
        self, nest: Nest, context: Context, launches: Callable[[Form, Reuse], Launches], room: int, longest: int
    ) -> None:
        self.nest, self.context, self._launches, self.room, self.longest = nest, context, launches, room, longest
        self.costs = costs_in(context)
        self.needs = Room(self.costs)
        self.has_rows = any(nest.col in step.axes and nest.row not in step.axes for step in nest.flow.steps.values())
        self.sizes = self._assumed_sizes()
        self.accesses = [*nest.inputs.values(), *nest.outputs.values()]
        self.weaves_one_row = bool(nest.weaves) and nest.extents[nest.row] == ONE
        self.turns = any(map(nest.is_turned, self.accesses)) or (bool(nest.weaves) and not self.weaves_one_row)
        """Tiles are whole squares of `TRANSPOSE_SIDE`."""
        widths = [var.dtype.size for var, step in nest.flow.steps.items() if nest.col in step.axes] or [4]
        self.narrowest, self.widest = min(widths), max(widths)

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

    def sized(self, draft: Plan, unit: int) -> Iterable[Plan]:
        """`unit` is what the pitch is a multiple of."""
        nest, cores = self.nest, draft.cores * (max(draft.depths.strands, 1) if draft.depths else 1)
        height, width = self.sizes[nest.row], self.sizes[nest.col]
        others = math.prod(self.sizes.values()) // (height * width)
        if draft.form.passes is Passes.TEAM:
            plans = self._team_sizes(draft, unit, height, others)
        elif nest.is_dealt:
            fit = partial(self._fit, draft, unit, height)
            plans = map(fit, _even(width, unit, self.room // (height * self.narrowest), others, cores, fit))
        else:
            plans = self._cut_sizes(draft, unit, others, cores)
        return {plan.tile: plan for plan in plans if plan}.values()

    def _cut_sizes(self, draft: Plan, unit: int, others: int, cores: int) -> Iterator[Plan | None]:
        """For some widths, the heights that fit and load the cores evenly; and the same for some heights."""
        nest, passes = self.nest, draft.form.passes
        height, width = self.sizes[nest.row], self.sizes[nest.col]
        cuts_rows, cuts_cols = (passes is not Passes.ONE or nest.along != axis for axis in (nest.row, nest.col))
        cuts_cols &= not (draft.form.rows is Rows.DENSE and self.context.enabled("layout"))
        is_known = bool(constant(nest.extents[nest.col]))
        plain = not self.context.enabled("tile")
        widths = [width] if passes is Passes.ONE or nest.along == nest.row or not is_known else []
        while cuts_cols and not is_known and widths[-1] > BLOCK and not self._fit(draft, unit, 1, widths[-1]):
            widths.append(round_up(widths[-1] // 4, BLOCK))
        if cuts_cols and (self.turns or nest.along == nest.row):
            widths += [round_up(math.ceil(width / math.ceil(width / n)), min(n, 64)) for n in _WIDTHS if n < width]
        if cuts_cols and self.turns:  # squares, whose bursts are as long on both sides
            step = ALIGNED_BYTES // self.narrowest if draft.form.rows is Rows.REPAIRED else TRANSPOSE_SIDE
            sides = {math.isqrt(self.room // (copies * self.widest)) // step * step: None for copies in (2, 3, 4)}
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
                step = max(min(REQUEST_BYTES // self.narrowest, 1 << max((limit // 16).bit_length() - 1, 0)), BLOCK)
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
        is_long = pitch * self.widest >= BAND_BYTES
        if not is_dense and (
            is_long
            or draft.form.passes is Passes.TEAM
            or nest.along == nest.row
            or nest.is_dealt
            or self.turns
            or self.costs.in_registers
        ):
            return 0
        rows = 1 << (math.ceil(BAND_BYTES / (pitch * self.widest)) - 1).bit_length()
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
        is_short = (width % cols or cols) * self.narrowest < 2 * END_BYTES
        if form.rows is Rows.REPAIRED and is_short and not all(map(nest.is_turned, nest.inputs.values())):
            return None
        pitch = round_up(cols, unit if rows > 1 else max(unit, BLOCK // self.narrowest))
        band = self._band(draft, pitch)
        band = band if band and rows % band == 0 else 0
        counts = self.counts_of(rows, cols)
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

    def counts_of(self, rows: int, cols: int) -> dict[Var, int]:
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
