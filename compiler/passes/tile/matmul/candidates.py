"""The plans that fit a chip's memories: shapes first, and then the ways to complete each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from compiler.lowering.cube_copies import ND2NZ_PITCH
from compiler.passes.tile.matmul.demands import Chip
from compiler.passes.tile.matmul.plan import MOST_STAGES, STRIP_SHARE, Feed, Plan, is_made_by_fixpipe
from compiler.passes.tile.matmul.problem import Operand, Problem
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, EVENT_IDS, FRACTAL_ROWS, Arch, Memory
from isa_spec.platform import Platform

_LONGEST_SIDE = 1024
_PLAIN_SIDE = 64
_CHUNK_BYTES = (128, 256, 512, 1024, 2048, 4096)  # of K in one load
_DEEPEST_STEP_BYTES = 1024
_LEAST_SPLIT_BYTES = 512
_SLOW = 1.3  # rows that take this much longer than aligned ones may be worth a detour
_FEW_READERS = 4
_STRIPS = (128, 192, 256)
_ACCUMULATOR = DType.F32.size


def _unit_of(dtype: DType) -> int:
    """Tiles are multiples of this on every side, so that they are whole fractals whichever way they are stored."""
    return max(FRACTAL_ROWS, BLOCK // dtype.size)


def plain_plan(problem: Problem, platform: Platform) -> Plan:
    """Small tiles, and nothing clever."""
    unit, size = _unit_of(problem.dtype), problem.dtype.size
    side = _PLAIN_SIDE
    while side > unit and (
        side * side * _ACCUMULATOR > platform.capacity[Memory.L0C] or not _step(side, side, size, platform)
    ):
        side //= 2
    m, n, k = (min(side, round_up(extent, unit)) for extent in (problem.m, problem.n, problem.k))
    step = min(_step(m, n, size, platform) or unit, k)
    plan = Plan(m, n, k, step)
    return replace(plan, through_ub=not is_made_by_fixpipe(plan, problem, platform))


def _sides(extent: int, along_rows: bool, problem: Problem, platform: Platform) -> list[int]:
    """Sides that cut an extent evenly. Where a matrix's rows are cut, multiples of a sector keep tiles aligned."""
    unit = _unit_of(problem.dtype)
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


def shapes(problem: Problem, platform: Platform) -> Iterator[Plan]:
    """Tiles of the result, with what stays in L1 and how K is split. The rest of each plan is yet to be chosen."""
    size, cores = problem.dtype.size, platform.cube_cores
    largest = platform.capacity[Memory.L0C] // _ACCUMULATOR
    smallest = min(largest // 8, problem.batch * problem.m * problem.n // (8 * cores))
    sector = platform.value("gm.sector")
    heights = _sides(problem.m, not problem.a.along_k, problem, platform)
    widths = _sides(problem.n, True, problem, platform)
    if problem.result.rows.alignment < sector and problem.n <= _LONGEST_SIDE:  # few tiles, so even ones matter most
        widths = sorted({*widths, *_sides(problem.n, False, problem, platform)})
    if problem.is_static and not problem.is_portable:
        yield from _in_strips(heights, problem, platform)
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


def _in_strips(heights: list[int], problem: Problem, platform: Platform) -> Iterator[Plan]:
    """Where K is so short that L1 holds all of it for more columns than L0C does. Each strip takes an event id."""
    size, unit = problem.dtype.size, _unit_of(problem.dtype)
    k, most = round_up(problem.k, unit), EVENT_IDS - 3 - 2 * problem.result.has_bias
    for m, strip in product(heights, _STRIPS):
        step, area = _step(m, strip, size, platform), m * strip * _ACCUMULATOR
        fitting = (platform.capacity[Memory.L1] - 2 * m * k * size - strip * _bias_bytes(problem)) // (
            k * size + _bias_bytes(problem)
        )
        widest = min(fitting // unit * unit, most * strip)
        if step and platform.capacity[Memory.L0C] // 4 < area <= platform.capacity[Memory.L0C] and widest > strip:
            n = round_up(ceil_div(problem.n, ceil_div(problem.n, widest)), unit)
            n = n if n >= problem.n or round_up(n, strip) > widest else round_up(n, strip)
            tiles = problem.batch * ceil_div(problem.m, m) * ceil_div(problem.n, n)
            if n > strip and problem.m > m and tiles > platform.cube_cores:
                yield Plan(m, n, k, _dividing(step, k, size), resident="b", strip_n=strip)


def _bias_bytes(problem: Problem) -> int:
    """In L1, for each column."""
    return problem.result.has_bias * FRACTAL_ROWS * _ACCUMULATOR


def _dividing(step: int, k: int, size: int) -> int:
    """A short last step would leave the matrix unit waiting for the next long load."""
    return next((n for n in (step, step // 2) if k % n == 0 and n * size >= _CHUNK_BYTES[0]), min(step, k))


def chunkings(shape: Plan, problem: Problem, platform: Platform) -> list[Plan]:
    """The longest few chunks of K of which L1 holds at least two, the likeliest first."""
    if shape.strip_n:
        return [shape]
    size, depth = problem.dtype.size, round_up(shape.split_k or problem.k, _unit_of(problem.dtype))
    chunks = {min(length // size, depth) for length in _CHUNK_BYTES if length // size >= min(shape.step_k, 128 // size)}
    plans = [
        replace(shape, tile_k=k, step_k=_dividing(shape.step_k, k, size), stages=stages)
        for k in sorted(chunks)
        if (stages := _stages(shape, k, problem, platform)) > 1
    ]
    return sorted(plans[-3:], key=lambda plan: (plan.tile_k * size < 256, plan.stages == 2, -plan.tile_k))


def _stages(shape: Plan, tile_k: int, problem: Problem, platform: Platform) -> int:
    """How many chunks L1 has room for, beside what stays there."""
    chunk = {"a": shape.tile_m * tile_k * problem.dtype.size, "b": shape.tile_n * tile_k * problem.dtype.size}
    room = platform.capacity[Memory.L1] - _bias_bytes(problem) * shape.tile_n
    chunks = ceil_div(problem.k, tile_k)
    for stages in range(MOST_STAGES, 0, -1):
        versions = {name: round_up(stages, chunks) if name == shape.resident else stages for name in chunk}
        if sum(chunk[name] * versions[name] for name in chunk) <= room:
            return stages
    return 0


def routings(plan: Plan, chip: Chip) -> Iterator[Plan]:
    """The ways to L1 and from L0C that may pay."""
    problem, result = chip.problem, chip.problem.result
    routes = [replace(plan, through_ub=True)]
    if is_made_by_fixpipe(plan, problem, chip.platform):
        slow = chip.slowdown("l0c_to_gm", result.rows, min(plan.sum_n, problem.n) * result.rows.element) > _SLOW
        routes = [plan, *routes] if slow else [plan]
        two_sums = 2 * plan.tile_m * plan.sum_n * _ACCUMULATOR <= chip.platform.capacity[Memory.L0C]
        if slow and two_sums and chip.platform.arch is Arch.A2 and not problem.is_portable:
            half = plan.tile_m // (2 * FRACTAL_ROWS) * FRACTAL_ROWS
            routes += [replace(plan, through_ub=True, direct_rows=half)] * bool(half)
    for route, feed_a, feed_b in product(routes, _feeds("a", plan, chip), _feeds("b", plan, chip)):
        # Only work for the cube core keeps the vector cores from prefetching so far ahead that it is evicted.
        relayed = Feed.RELAY in (feed_a, feed_b) and not plan.resident
        if Feed.PREFETCH not in (feed_a, feed_b) or route.hands_over or relayed:
            yield replace(route, feed_a=feed_a, feed_b=feed_b)


def sharings(plan: Plan) -> list[Plan]:
    """With a little more and a little less for the fixpipe to store."""
    rows = (plan.direct_rows + more for more in (-FRACTAL_ROWS, FRACTAL_ROWS) if plan.direct_rows)
    return [replace(plan, direct_rows=each) for each in rows if 0 < each < plan.tile_m]


def _feeds(name: str, plan: Plan, chip: Chip) -> Iterator[Feed]:
    problem, size = chip.problem, chip.problem.dtype.size
    operand: Operand = getattr(problem, name)
    extent, other = (problem.m, problem.n) if name == "a" else (problem.n, problem.m)
    readers = ceil_div(other, plan.side("b" if name == "a" else "a")) * problem.batch // operand.matrices
    length = problem.k if operand.along_k else extent
    width = min(length * size, chip.request if operand.along_k else plan.side(name) * size)
    yield Feed.DIRECT
    if problem.is_portable:
        return
    slow = chip.slowdown("gm_to_l1", operand.rows, width) > _SLOW
    if slow and readers > 1 and length < ND2NZ_PITCH - 512:
        yield Feed.PACK
    if plan.resident == name:
        row = (problem.k if operand.along_k else plan.side(name)) * size
        if (
            problem.is_static
            and (slow or problem.batch > 1)
            and row <= chip.platform.capacity[Memory.UB] // STRIP_SHARE
        ):
            yield Feed.RELAY
    elif readers <= _FEW_READERS and problem.k_is_known:
        yield Feed.RELAY
        if not slow and chip.value("gm.line") > chip.sector:
            yield Feed.PREFETCH
