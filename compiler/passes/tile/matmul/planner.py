"""The plans that fit a chip's memories, ranked by their cost, and the order in which cores take tiles."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from compiler.lowering.cube_copies import ND2NZ_PITCH
from compiler.passes.tile.matmul.cost import L2_SHARE, Model
from compiler.passes.tile.matmul.plan import Feed, Plan
from compiler.passes.tile.matmul.problem import Operand, Problem
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, EVENT_IDS, FRACTAL_ROWS, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform

_MOST_PLANS = 24
_MOST_COSTED = 3000
_SAMENESS = 0.015
_LONGEST_SIDE = 1024
_PLAIN_SIDE = 64
_MOST_STAGES = EVENT_IDS // 2
_CHUNK_BYTES = (128, 256, 512, 1024, 2048, 4096)  # of K in one load
_DEEPEST_STEP_BYTES = 1024
_LEAST_SPLIT_BYTES = 512
_SLOW = 1.3  # rows that take this much longer than aligned ones may be worth a detour
_RELAY_SHARE = 4  # of UB, for one version of the relayed tiles
_ACCUMULATOR = DType.F32.size


def unit_of(dtype: DType) -> int:
    """Tiles are multiples of this on every side, so that they are whole fractals whichever way they are stored."""
    return max(FRACTAL_ROWS, BLOCK // dtype.size)


def plain_plan(problem: Problem, platform: Platform) -> Plan:
    """Small tiles, and nothing clever."""
    unit, size = unit_of(problem.dtype), problem.dtype.size
    side = _PLAIN_SIDE
    while side > unit and (
        side * side * _ACCUMULATOR > platform.capacity[Memory.L0C] or not _step(side, side, size, platform)
    ):
        side //= 2
    m, n, k = (min(side, round_up(extent, unit)) for extent in (problem.m, problem.n, problem.k))
    step = min(_step(m, n, size, platform) or unit, k)
    return Plan(m, n, k, step, through_ub=not problem.result.from_l0c or _bias_overflows(problem, n, platform))


@lru_cache(maxsize=64)
def ranked_plans(problem: Problem, platform: Platform) -> tuple[tuple[Plan, float], ...]:
    """Each with its microseconds. Shapes are tried in the order of a floor under their cost, until none can win."""
    model = Model(platform, problem)
    best: dict[tuple, tuple[Plan, float]] = {}
    least, costed = math.inf, 0
    for floor, shape in sorted(
        ((model.multiplies(s), s) for s in _shapes(problem, platform)), key=lambda each: each[0]
    ):
        if floor > 1.1 * least or costed > _MOST_COSTED:
            break
        for plan in _completions(shape, model):
            cycles, costed = model.cycles(plan), costed + 1
            kind = plan.tile_m, plan.tile_n, plan.resident, plan.split_k, plan.feed_a, plan.feed_b, plan.through_ub
            if kind not in best or cycles < best[kind][1]:
                best[kind] = plan, cycles
            least = min(least, cycles)
    plans = _varied(sorted(best.values(), key=lambda each: each[1]))[:_MOST_PLANS]
    if not plans:
        plans = [(plain := plain_plan(problem, platform), model.cycles(plain))]
    return tuple((plan, cycles / platform.clock_mhz) for plan, cycles in plans)


def _varied(plans: list[tuple[Plan, float]]) -> list[tuple[Plan, float]]:
    """Plans of one kind, or with one tile, err alike. So each counts as a little dearer than the one before."""
    seen: Counter[tuple] = Counter()
    handicapped = []
    for plan, cycles in plans:
        kind = plan.resident, bool(plan.split_k), plan.feed_a, plan.feed_b, plan.through_ub
        traits = kind, (plan.tile_m, plan.tile_n)
        handicapped.append(cycles * (1 + _SAMENESS * sum(seen[trait] for trait in traits)))
        seen.update(traits)
    return [each for _, each in sorted(zip(handicapped, plans, strict=True), key=lambda pair: pair[0])]


def _sides(extent: int, along_rows: bool, problem: Problem, platform: Platform) -> list[int]:
    """Sides that cut an extent evenly. Where a matrix's rows are cut, multiples of a sector keep tiles aligned."""
    unit = unit_of(problem.dtype)
    grain = max(int(platform.value("gm.sector")) // problem.dtype.size, unit)
    whole = round_up(extent, unit)
    sides = {side for side in (unit << n for n in range(7)) if side < whole}
    step = grain if along_rows else unit
    for most in range(step, min(whole, _LONGEST_SIDE) + 1, step):
        sides.add(round_up(ceil_div(extent, ceil_div(extent, most)), step))
    return sorted(side for side in {*sides, whole} if side <= min(whole, _LONGEST_SIDE))


def _step(m: int, n: int, size: int, platform: Platform) -> int:
    """The deepest multiply of which L0 holds two, as a power of two; 0 if there is none."""
    room = min(platform.capacity[Memory.L0A] // m, platform.capacity[Memory.L0B] // n) // 2
    depth = 1 << min(room, _DEEPEST_STEP_BYTES).bit_length() >> 1
    return depth // size if depth >= max(BLOCK, FRACTAL_ROWS * size) else 0


def _shapes(problem: Problem, platform: Platform) -> Iterator[Plan]:
    """Tiles of the result, with what stays in L1 and how K is split. The rest of each plan is yet to be chosen."""
    size, cores = problem.dtype.size, platform.cube_cores
    largest = platform.capacity[Memory.L0C] // _ACCUMULATOR
    smallest = min(largest // 8, problem.batch * problem.m * problem.n // (8 * cores))
    heights, widths = (
        _sides(problem.m, not problem.a.along_k, problem, platform),
        _sides(problem.n, True, problem, platform),
    )
    for m, n in product(heights, widths):
        thin = (m == heights[-1] and 4 * n >= widths[-1]) or (n == widths[-1] and 4 * m >= heights[-1])
        step = _step(m, n, size, platform)
        if not step or m * n > largest or (m * n < smallest and not thin):
            continue
        shape = Plan(m, n, step, step)
        yield shape
        if problem.is_portable:
            continue
        down, across = ceil_div(problem.m, m), ceil_div(problem.n, n)
        tiles = problem.batch * down * across
        for name, side, uses in (("a", m, across), ("b", n, down)):
            fits = side * problem.k * size < platform.capacity[Memory.L1]
            if problem.k_is_known and fits and uses > 1 and tiles > cores:
                yield replace(shape, resident=name)
        if problem.is_static and tiles < 3 * cores:
            counts = {min(rounds * cores // tiles, cores) for rounds in (1, 2, 3)} | {cores // tiles // 2}
            depths = {round_up(ceil_div(problem.k, count), _LEAST_SPLIT_BYTES // size) for count in counts if count}
            yield from (replace(shape, split_k=depth) for depth in sorted(depths) if depth < problem.k)


def _bias_overflows(problem: Problem, columns: int, platform: Platform) -> bool:
    return problem.result.has_bias and columns * _ACCUMULATOR > platform.capacity[Memory.BT]


def _completions(shape: Plan, model: Model) -> Iterator[Plan]:
    problem, platform = model.problem, model.platform
    result, size = problem.result, problem.dtype.size
    routes = [True]
    if result.from_l0c and not shape.split_k and not _bias_overflows(problem, shape.tile_n, platform):
        slow = model.slowdown("l0c_to_gm", result.rows, min(shape.tile_n, problem.n) * result.rows.element) > _SLOW
        routes = [False, True] if slow else [False]
    feeds_a, feeds_b = (list(_feeds(name, shape, model)) for name in "ab")
    depth = round_up(shape.split_k or problem.k, unit_of(problem.dtype))
    chunks = {min(length // size, depth) for length in _CHUNK_BYTES if length // size >= min(shape.step_k, 128 // size)}
    fitting = [(k, stages) for k in sorted(chunks) if (stages := _stages(shape, k, problem, platform)) > 1]
    for (k, stages), feed_a, feed_b, through_ub in product(fitting[-3:], feeds_a, feeds_b, routes):
        plan = Plan(
            shape.tile_m,
            shape.tile_n,
            k,
            min(shape.step_k, k),
            stages,
            shape.resident,
            shape.split_k,
            feed_a,
            feed_b,
            through_ub,
        )
        if relayed_bytes(plan, problem) <= platform.capacity[Memory.UB] // _RELAY_SHARE:
            yield plan


def relayed_bytes(plan: Plan, problem: Problem) -> int:
    """What each vector core holds of one chunk."""
    sides = (side for name, side in (("a", plan.tile_m), ("b", plan.tile_n)) if plan.feed(name) is Feed.RELAY)
    return sum(sides) * plan.tile_k * problem.dtype.size // VECTOR_CORES_PER_CUBE


def _feeds(name: str, shape: Plan, model: Model) -> Iterator[Feed]:
    problem = model.problem
    operand: Operand = getattr(problem, name)
    side, extent, other, other_side = (
        (shape.tile_m, problem.m, problem.n, shape.tile_n)
        if name == "a"
        else (shape.tile_n, problem.n, problem.m, shape.tile_m)
    )
    width = min(problem.k * problem.dtype.size, 512) if operand.along_k else min(side, extent) * problem.dtype.size
    yield Feed.DIRECT
    if not problem.is_portable and model.slowdown("gm_to_l1", operand.rows, width) > _SLOW:
        reread = other > other_side or operand.matrices < problem.batch
        if reread and (problem.k if operand.along_k else extent) < ND2NZ_PITCH - 512:
            yield Feed.PACK
        if shape.resident != name and other <= 4 * other_side and problem.k_is_known:
            yield Feed.RELAY


def _stages(shape: Plan, tile_k: int, problem: Problem, platform: Platform) -> int:
    """How many chunks L1 has room for, beside what stays there."""
    chunk = {"a": shape.tile_m * tile_k * problem.dtype.size, "b": shape.tile_n * tile_k * problem.dtype.size}
    room = platform.capacity[Memory.L1] - problem.result.has_bias * FRACTAL_ROWS * shape.tile_n * _ACCUMULATOR
    chunks = ceil_div(problem.k, tile_k)
    for stages in range(_MOST_STAGES, 0, -1):
        versions = {name: round_up(stages, chunks) if name == shape.resident else stages for name in chunk}
        if sum(chunk[name] * versions[name] for name in chunk) <= room:
            return stages
    return 0


def ranked_bands(problem: Problem, plan: Plan, platform: Platform) -> list[int]:
    """How many rows of tiles the cores finish, column by column, before they go on to the next rows.

    A squarish wave of tiles reads the least at a time. If B does not stay in L2, each band reads it again, so then
    bands are as tall as L2 allows, unless the multiplies hide even those loads.
    """
    down, size = ceil_div(problem.m, plan.tile_m), problem.dtype.size
    room = L2_SHARE * platform.l2_bytes
    square = max(round(math.sqrt(platform.cube_cores * plan.tile_n / plan.tile_m)), 1)
    tallest = max(int(room / (plan.tile_m * problem.k * size)), square)
    rereading_is_free = problem.n * problem.k * size <= room or Model(platform, problem).hides_misses(plan, square)
    heights = [square, tallest] if rereading_is_free else [tallest, square]
    even = (ceil_div(down, ceil_div(down, height)) for height in (*heights, tallest // 2 or 1, 2 * square, 1))
    return list(dict.fromkeys(even))
