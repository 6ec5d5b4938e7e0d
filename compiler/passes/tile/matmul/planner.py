"""Plans ranked by their cost, and the order in which cores take tiles."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from compiler.passes.tile.matmul.candidates import chunkings, plain_plan, routings, shapes, sharings
from compiler.passes.tile.matmul.cost import Model
from compiler.passes.tile.matmul.plan import L2_SHARE, Plan
from compiler.passes.tile.matmul.problem import Problem
from compiler.passes.variety import varied
from isa_spec.formula import ceil_div
from isa_spec.platform import Platform

_MOST_PLANS = 24
_MOST_COSTED = 3000
_REFINED = 3  # of a shape's routings
_NEAR = 1.25  # of the best so far: a dearer one is refined only if it is its shape's best
_SAMENESS = 0.015


@lru_cache(maxsize=64)
def ranked_plans(problem: Problem, platform: Platform) -> tuple[tuple[Plan, float], ...]:
    """Each with its microseconds. Shapes are tried in the order of their floors, and skipped if they cannot win."""
    model = Model(platform, problem)
    best: dict[tuple, tuple[Plan, float]] = {}
    least, costed = math.inf, 0
    floors = ((model.floor(shape), shape) for shape in shapes(problem, platform))
    for floor, shape in sorted(floors, key=lambda each: math.hypot(*each[0])):
        if max(floor) > 1.1 * least or costed > _MOST_COSTED:
            continue
        for plan, cycles in _completions(shape, model, least):
            kind, costed = (
                (plan.tile_m, plan.tile_n, plan.strip_n, plan.split_k, plan.direct_rows, plan.kind),
                costed + 1,
            )
            if kind not in best or cycles < best[kind][1]:
                best[kind] = plan, cycles
            least = min(least, cycles)
    times = dict(best.values()) or {(plain := plain_plan(problem, platform)): model.cycles(plain)}
    return tuple((plan, times[plan] / platform.clock_mhz) for plan in varied(times, _traits, _MOST_PLANS))


def _completions(shape: Plan, model: Model, least: float) -> Iterator[tuple[Plan, float]]:
    """Every way in and out with one chunk of K, and then the best of those with the other chunks and shares."""
    chunked = chunkings(shape, model.problem, model.platform)
    routed = [(plan, model.cycles(plan)) for first in chunked[:1] for plan in routings(first, model)]
    yield from routed
    for rank, (plan, cycles) in enumerate(sorted(routed, key=lambda each: each[1])[:_REFINED]):
        if not rank or cycles < _NEAR * least:
            others = (replace(plan, tile_k=each.tile_k, step_k=each.step_k, stages=each.stages) for each in chunked[1:])
            yield from ((other, model.cycles(other)) for other in (*others, *sharings(plan)))


def _traits(plan: Plan) -> list[tuple[object, float]]:
    return [(plan.kind, _SAMENESS), ((plan.tile_m, plan.tile_n), _SAMENESS)]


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
