"""Which core takes which tile, and in what order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from compiler.ir.arithmetic import Ranges, bounds, ceil_div, index_op, maximum, minimum, product
from compiler.ir.build import ONE, ZERO, constant, expr
from compiler.ir.nodes import Assign, Block, Expr, For, Scope, Stmt, Var
from compiler.passes.dealing import band_start
from compiler.passes.tile.grid import Tiler
from isa_spec.machine import Core
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_MOST_TASKS = 1 << 40  # more than any chip's memory has tiles, and few enough that no index overflows


def digits(number: Expr, counts: Sequence[Expr], ranges: Ranges) -> list[Expr]:
    """A number below the product of `counts` as a point of that grid, the last axis fastest."""
    point: list[Expr] = []
    for count in reversed(counts[1:]):
        divisor = maximum(count, 1, ranges)
        point.insert(0, index_op("floormod", number, divisor, ranges))
        number = index_op("floordiv", number, divisor, ranges)
    return [within(number, counts[0], ranges), *point] if counts else []


def within(index: Expr, count: Expr, ranges: Ranges) -> Expr:
    """An index that is below `count`, written so that later passes can see it."""
    known = constant(count)
    if known == 1:
        return ZERO
    return minimum(index, known - 1, ranges) if known and bounds(index, ranges)[1] >= known else index


def extent_inside(start: Expr, size: int, total: Expr, ranges: Ranges) -> Expr:
    """How much of a tile lies inside an axis, given that its start does."""
    return expr(size) if constant(total % size) == 0 else maximum(minimum(size, total - start, ranges), 1, ranges)


def turns(total: Expr, worker: Expr, workers: int) -> Expr:
    """How many of `total` tasks a worker gets if they are dealt out in turn."""
    return total // workers if constant(total % workers) == 0 else ceil_div(total - worker, workers)


def on_vector_cores(
    counts: Sequence[Expr], blocks: int, stages: int, task: Callable[[list[Expr]], Block], tiler: Tiler
) -> Stmt:
    """A grid of tasks, dealt out to the vector cores of all blocks."""
    workers, worker = blocks * VECTOR_CORES_PER_CUBE, tiler.sub_block * blocks + tiler.block
    trips = turns(product(counts), worker, workers)
    loop = For(tiler.var("task"), ZERO, trips, (), stages=stages, independent=True, loc=tiler.loc)
    with tiler.inside(loop):
        body = task(digits(loop.var * workers + worker, counts, tiler.ranges))
    return Scope(Core.VECTOR, (replace(loop, body=body),), loc=tiler.loc)


@dataclass(frozen=True)
class Place:
    """A task: which matrix of the batch, which part of K, and which tile."""

    batch: list[Expr]
    part: Expr
    row: Expr
    column: Expr


@dataclass(frozen=True)
class Order:
    """Tasks are numbered by matrix, part of K, band of rows, column, and row within the band."""

    batch: Sequence[Expr]
    parts: int
    down: Expr
    across: Expr
    band: Expr
    upwards: bool = False
    """The rows are taken from the last to the first."""

    @property
    def total(self) -> Expr:
        return product([*self.batch, self.parts, self.down, self.across])

    def bound_place(self, number: Expr, tiler: Tiler) -> tuple[Block, Place]:
        """A task's place as variables, with the statements that bind them. `tiler.ranges` gains their ranges.

        The number passes through a mutable variable, or `simplify` would copy the divisions into every address.
        """
        task = Var(tiler.context.names.fresh("task"), mutable=True)
        bindings: list[Stmt] = [Assign(task, number, loc=tiler.loc)]

        def bound(name: str, value: Expr) -> Expr:
            binding, value = tiler.bound(name, value)
            bindings.extend(binding)
            return value

        least, most = bounds(number, tiler.ranges)
        place = self._place(maximum(minimum(task, min(most, _MOST_TASKS)), max(least, 0)), tiler.ranges)
        batch = [bound("matrix", index) for index in place.batch]
        row = self.down - 1 - place.row if self.upwards else place.row
        place = Place(batch, bound("part", place.part), bound("row", row), bound("column", place.column))
        return tuple(bindings), place

    def _place(self, number: Expr, ranges: Ranges) -> Place:
        *batch, part, tile = digits(number, [*self.batch, expr(self.parts), self.down * self.across], ranges)
        if self.band == ONE or self.across == ONE:
            return Place(batch, part, *digits(tile, [self.down, self.across], ranges))
        if self.band == self.down:
            return Place(batch, part, *digits(tile, [self.across, self.down], ranges)[::-1])
        band, rest = digits(tile, [ceil_div(self.down, self.band), self.band * self.across], ranges)
        even = constant(self.down % self.band) == 0
        height = self.band if even else minimum(self.down - band * self.band, self.band, ranges)
        column, row = digits(rest, [self.across, height], ranges)
        return Place(batch, part, within(band * self.band + row, self.down, ranges), column)


@dataclass(frozen=True)
class Share:
    """The tasks of one block: every `blocks`-th, or a run of neighbours."""

    order: Order
    blocks: int
    block: Expr
    in_runs: bool

    @property
    def trips(self) -> Expr:
        return turns(self.order.total, self.block, self.blocks)

    def number(self, trip: Expr) -> Expr:
        if self.in_runs:
            return band_start(self.order.total, self.blocks, self.block) + trip
        return trip * self.blocks + self.block
