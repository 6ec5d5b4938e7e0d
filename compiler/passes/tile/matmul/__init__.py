"""Tiles for a gemm over whole tensors: rank the plans that fit, take one, and write its launch."""

import math

from compiler.analysis.regions import share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import compare
from compiler.ir.build import TRUE, constant
from compiler.ir.nodes import Launch, Op, Parallel, Store
from compiler.ir.traverse import find
from compiler.passes.infer_scopes import check_multiply_types
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.batches import stacked
from compiler.passes.tile.matmul.candidates import plain_plan
from compiler.passes.tile.matmul.demands import packed_width, relayed_width
from compiler.passes.tile.matmul.epilogue import Epilogue, epilogue_of
from compiler.passes.tile.matmul.explain import explain_plan
from compiler.passes.tile.matmul.launch import Writer
from compiler.passes.tile.matmul.plan import L2_SHARE, Feed, Plan
from compiler.passes.tile.matmul.planner import ranked_bands, ranked_plans
from compiler.passes.tile.matmul.problem import Operand, Problem, Rows, size_of
from compiler.passes.tile.matmul.rows import Reading
from compiler.passes.tile.matmul.transfers import Transfers
from isa_spec.formula import ceil_div
from isa_spec.platform import Platform

_WORTH_TIMING_US = (25, 700)
"""A shorter product gains too little from a search, and a longer one takes too long to time."""
_RIVALS = {1: (5, 1.1), 2: (10, 1.25)}
"""By opt_level: how many plans are timed at most, and how much dearer than the first they may be reckoned."""


def tile_gemm(gemm: Op, after: Parallel | None, tiler: Tiler) -> Launch:
    context = tiler.context
    check_multiply_types(gemm, context)
    if any(share_bytes(gemm["c"].buffer, gemm[name].buffer) for name in "ab"):
        raise CompileError(f"{gemm['c'].buffer.name} is both the result of this gemm and an operand", gemm.loc)
    if tiler.enabled and not context.options.portable:
        gemm, after = stacked(gemm, after, tiler)
    epilogue = epilogue_of(gemm, after, tiler)
    problem, platform = _problem(gemm, epilogue, context.options.portable), context.platform
    if not tiler.enabled:
        readings = {name: Reading() for name in "ab"}
        return Writer(gemm, epilogue, problem, plain_plan(problem, platform), 1, readings, tiler).launch()
    ranked = ranked_plans(problem, platform)
    if not context.enabled("double-buffer") or context.choices.most_stages < 2:
        ranked = tuple(each for each in ranked if not each[0].resident) or ((plain_plan(problem, platform), 0),)
    (most, margin), least = _RIVALS[min(context.options.opt_level, 2)], ranked[0][1]
    worth_timing = _WORTH_TIMING_US[0] <= least <= _WORTH_TIMING_US[1]
    timed = min(sum(duration <= least * margin for _, duration in ranked), most) if worth_timing else 1
    plan = context.choose("tile", "gemm_tile", [plan for plan, _ in ranked], gemm.loc, timed)
    band = 1
    if not plan.resident and problem.m > plan.tile_m and problem.n > plan.tile_n:
        band = context.choose("tile", "gemm_band", ranked_bands(problem, plan, platform), gemm.loc, timed=1)
    writer = Writer(gemm, epilogue, problem, plan, band, _readings(problem, plan, platform), tiler)
    explain_plan(writer, problem, ranked)
    return writer.launch()


def _problem(gemm: Op, epilogue: Epilogue, is_portable: bool) -> Problem:
    a, c = gemm["a"], gemm["c"]
    k = a.extents[-1 - gemm.flag("transpose_a")]
    *batch, m, n = map(size_of, c.extents)
    operands = (_operand(gemm, name, epilogue) for name in "ab")
    is_static = all(constant(extent) for extent in (*c.extents, k))
    return Problem(
        math.prod(batch),
        m,
        n,
        size_of(k),
        a.buffer.dtype,
        next(operands),
        next(operands),
        epilogue.summary(c),
        bool(constant(k)),
        is_static,
        is_portable,
    )


def _operand(gemm: Op, name: str, epilogue: Epilogue) -> Operand:
    matrix = gemm[name]
    ends = zip(matrix.origin, matrix.extents, matrix.buffer.shape, strict=True)
    is_inside = all(compare("le", start + n, size) == compare("ge", start, 0) == TRUE for start, n, size in ends)
    is_stored = any(share_bytes(store.buffer, matrix.buffer) for store in find(epilogue.loop.body, Store))
    along_k, matrices = gemm.flag(f"transpose_{name}") == (name == "b"), math.prod(map(size_of, matrix.extents[:-2]))
    return Operand(Rows.of(matrix), along_k, matrices, is_inside and not is_stored)


def _readings(problem: Problem, plan: Plan, platform: Platform) -> dict[str, Reading]:
    transfers, once, readings = Transfers(platform), _read_once(problem, plan, platform), {}
    for name in "ab":
        feed, operand = plan.feed(name), getattr(problem, name)
        width = (packed_width if feed is Feed.PACK else relayed_width)(plan, problem, name)
        realigned = feed in (Feed.PACK, Feed.RELAY) and transfers.by_vector(operand, width)[1]
        readings[name] = Reading(name in once and feed is not Feed.PREFETCH, realigned)
    return readings


def _read_once(problem: Problem, plan: Plan, platform: Platform) -> frozenset[str]:
    """The operands that would only push out of L2 what is still of use there."""
    size, p = problem.dtype.size, problem
    result = p.batch * p.m * p.n * p.result.rows.element
    if (
        not p.is_static
        or (p.a.matrices * p.m + p.b.matrices * p.n) * p.k * size + result <= L2_SHARE * platform.l2_bytes
    ):
        return frozenset()
    readers = {
        "a": ceil_div(p.n, plan.tile_n) * p.batch // p.a.matrices,
        "b": ceil_div(p.m, plan.tile_m) * p.batch // p.b.matrices,
    }
    return frozenset(name for name, count in readers.items() if count == 1 or plan.feed(name) is Feed.PACK)
