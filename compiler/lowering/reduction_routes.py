"""The quickest way to reduce aligned rows or columns, in levels that each make them shorter.

Each level waits for the one before, so a route weighs the latency of a level against the work that it saves.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import call, constant, expr
from compiler.ir.nodes import Expr, Mask
from compiler.lowering.builder import Builder
from compiler.lowering.costs import VectorCosts
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, dense
from compiler.lowering.strip import flat_mask
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector import MOST_REPEATS
from isa_spec.machine import BLOCK, MASK_BITS, REPEAT


class Way(Enum):
    HALVES = auto()
    """Combine each row's first `group` elements with the next, and keep the rest."""
    PAIRS = auto()
    """Combine neighbouring repeats, through all rows at once."""
    FLAT = auto()
    """Reduce each `group`, a block or a repeat, to one element: through all rows at once."""
    BY_ROWS = auto()
    """The same, with an instruction for each row."""
    BY_COLUMNS = auto()
    """The same, with a repeat for each row."""


@dataclass(frozen=True)
class Level:
    way: Way
    group: int
    length: int
    """Of the rows that it leaves."""
    pitch: int


@dataclass(frozen=True)
class Route:
    levels: tuple[Level, ...]
    cycles: float
    scratch: int


@lru_cache(maxsize=4096)
def row_route(costs: VectorCosts, dtype: DType, rows: int, cols: int, pitch: int, known: bool = True) -> Route:
    """Unless their length is `known`, rows have from 1 to `cols` elements. The scalar unit finishes integers."""
    routes = [] if dtype.is_float else [Route((), rows * cols * costs.scalar_element / 3, 0)]
    for level, cycles in _levels(costs, dtype, rows, cols, pitch):
        if not known and level.way not in (Way.BY_ROWS, Way.BY_COLUMNS):
            continue
        if level.length == 1:
            routes.append(Route((level,), cycles, 0))
            continue
        rest = row_route(costs, dtype, rows, level.length, level.pitch, known)
        held = rows * dtype.size * sum(each.pitch for each in (level, *rest.levels[:1])) + 2 * BLOCK
        routes.append(Route((level, *rest.levels), cycles + rest.cycles, max(held, rest.scratch)))
    return min(routes, key=lambda route: route.cycles)


def _levels(costs: VectorCosts, dtype: DType, rows: int, cols: int, pitch: int) -> Iterator[tuple[Level, float]]:
    block, width = BLOCK // dtype.size, REPEAT // dtype.size
    repeats = math.ceil(cols / width)
    for key, group in (("vector_block_reduce", block), ("vector_reduce", width)) if dtype.is_float else ():
        length, latency = math.ceil(cols / group), costs.latency(key)
        room = 1 if length == 1 else round_up(repeats * width // group, block)
        yield Level(Way.BY_COLUMNS, group, length, room), repeats * costs.instruction(key, dtype, rows) + latency
        if repeats > 1:
            yield Level(Way.BY_ROWS, group, length, room), rows * costs.instruction(key, dtype, repeats) + latency
        in_step = pitch % (group * block) == 0 if length > 1 else pitch == group and rows * pitch % width == 0
        if cols % group == 0 and in_step:
            cycles = costs.instruction(key, dtype, math.ceil(rows * pitch / width)) + latency
            yield Level(Way.FLAT, group, length, pitch // group), cycles
    blocks_are_quick = costs.rate("vector_block_reduce", dtype) >= costs.rate("vector_arithmetic", dtype)
    if cols < 2 * block or dtype.size not in (2, 4) or (dtype.is_float and blocks_are_quick and repeats > 2):
        return
    step = costs.step("vector_arithmetic", dtype, sources=2)
    if cols == pitch and cols % (2 * width) == 0:
        yield Level(Way.PAIRS, width, cols // 2, cols // 2), costs.run(step, rows * cols // 2) + step.latency
        return
    half = cols // (2 * block) * block
    if repeats >= 16:  # sources an odd number of repeats apart lie in different groups of banks
        half -= (half - width) % (2 * width)
    rest = costs.matrix(costs.step("vector_alu", dtype), rows, cols - 2 * half) if cols > 2 * half else 0
    level = Level(Way.HALVES, half, cols - half, round_up(cols - half, block))
    yield level, costs.matrix(step, rows, half) + rest + step.latency


def follow_rows(
    b: Builder, route: Route, how: str, results: Operand, source: Operand, rows: int, cols: Expr
) -> tuple[Operand, Expr]:
    """Returns the rows that are left, and their length."""
    for level in route.levels:
        target = results
        if level.length > 1:  # a last, partial repeat of blocks still writes all its results
            target = dense(b.temporary(source.dtype, rows * level.pitch + BLOCK // source.dtype.size, name="partial"))
        target = target.with_strides(level.pitch, 1)
        if level.way is Way.HALVES:
            _halve(b, how, target, source, rows, b.greatest(cols), level.group)
        elif level.way is Way.PAIRS:
            first = source.with_strides(2 * level.group, 1)
            value = call(how, first, first.moved(0, level.group))
            compute(b, [rows * level.length // level.group, level.group], target.with_strides(level.group, 1), value)
        else:
            _reduce_groups(b, level, how, target, source, rows, cols)
        source, cols = target, ceil_div(cols, level.group) if constant(cols) is None else expr(level.length)
    return source, cols


def _halve(b: Builder, how: str, target: Operand, source: Operand, rows: int, cols: int, half: int) -> None:
    compute(b, [rows, half], target, call(how, source, source.moved(0, half)))
    if cols > 2 * half:
        compute(b, [rows, cols - 2 * half], target.moved(0, half), source.moved(0, 2 * half))


def _reduce_groups(b: Builder, level: Level, how: str, target: Operand, source: Operand, rows: int, cols: Expr) -> None:
    dtype, pitch = source.dtype, source.strides[0]
    width = REPEAT // dtype.size
    name, results = f"{'vc' if level.group == width else 'vcg'}{how}.{dtype}", width // level.group
    if level.way is Way.BY_COLUMNS:
        for row, height in b.chunks(rows, MOST_REPEATS):
            for col, lanes in b.chunks(cols, width, unroll=4):
                addresses = target.moved(row, col // level.group).address, source.moved(row, col).address
                mask = Mask(expr(MASK_BITS) if lanes == expr(width) else lanes)
                strides = {"dst_stride": level.pitch, "a_rep": pitch * dtype.size // BLOCK}
                b.instr(name, *addresses, repeat=height, mask=mask, **strides)
        return
    runs, lanes = (1, (rows - 1) * pitch + cols) if level.way is Way.FLAT else (rows, cols)
    mask, repeats = flat_mask(lanes, dtype)
    with b.loop(runs, "row") as row:
        addresses = target.moved(row).address, source.moved(row).address
        b.instr(name, *addresses, repeat=repeats, dst_stride=results, mask=mask)


def column_route(costs: VectorCosts, dtype: DType, rows: int, cols: int) -> Route:
    """What `follow_columns` takes."""
    step, cycles, held = costs.step("vector_arithmetic", dtype, sources=2), 0.0, []
    while rows > 1:
        cycles += 1.5 * costs.run(step, rows // 2 * cols) + rows % 2 * costs.run(step, cols) + step.latency
        rows -= rows // 2
        held.append(rows * round_up(cols * dtype.size, BLOCK))
    return Route((), cycles, sum(held[:-1][:2]))


def follow_columns(b: Builder, how: str, results: Operand, source: Operand, rows: int, cols: int) -> None:
    """Fold the lower rows onto the upper ones until one is left."""
    pitch = round_up(cols, BLOCK // source.dtype.size)
    while True:
        half = rows // 2
        target = results if rows <= 2 else dense(b.temporary(source.dtype, rows - half, pitch, name="partial"))
        target = target.with_strides(pitch, 1)
        if half:
            shape = [half * cols] if source.strides[0] == pitch == cols else [half, cols]
            into, upper, lower = (
                x.with_strides(*x.strides[-len(shape) :]) for x in (target, source, source.moved(half))
            )
            compute(b, shape, into, call(how, upper, lower))
        if rows % 2:
            compute(b, [cols], target.moved(half).with_strides(1), source.moved(rows - 1).with_strides(1))
        if rows <= 2:
            return
        source, rows = target, rows - half
