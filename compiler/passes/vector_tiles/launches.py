"""From whole-tensor statements to launches: choose a plan, say why, and write it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from compiler.errors import CapacityError
from compiler.ir.arithmetic import Ranges, all_of, compare
from compiler.ir.build import constant, expr
from compiler.ir.nodes import Block, If, Launch, Stmt, Var
from compiler.options import Context
from compiler.passes.chains import chains_maps
from compiler.passes.vector_tiles.explain import explain_plan
from compiler.passes.vector_tiles.flow import flow_of
from compiler.passes.vector_tiles.instructions import as_instructions
from compiler.passes.vector_tiles.nest import Nest, dealt, nests_of
from compiler.passes.vector_tiles.plan import Plan, Surroundings
from compiler.passes.vector_tiles.planner import Planner
from compiler.passes.vector_tiles.program import Passes
from compiler.passes.vector_tiles.teams import TeamWriter
from compiler.passes.vector_tiles.writer import Writer
from isa_spec.listing import Location
from isa_spec.machine import Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_QUICKEST = 8
_LONGEST_ROWS = (512, 2048, 8192)
"""Rows of a symbolic length get a one-pass version for each of these."""
_WORTH_SAVING = 0.02
_VECTOR_BOUND = 0.55  # of the time
_ROUGHNESS, _MOST_TIMED, _WORTH_TIMING_US = 1.2, 6, 30


def tile_vector_work(
    statements: Sequence[Stmt], around: Surroundings, ranges: Ranges, context: Context
) -> list[Launch]:
    """It raises `Irregular` for statements that have no flow, or no tiles that DMA can move."""
    loc = statements[-1].loc
    flow = flow_of(statements, around.needed, ranges, context.names)
    core = Var(context.names.fresh("core"))
    if not flow.results:
        context.explain("tile", "nothing reads what this computes, so it is left out", loc)
        return [_launch(core, 1, (), context, loc)]
    arch = context.platform.arch if context.enabled("vectorise") else None
    nests = nests_of(as_instructions(flow, arch))
    if context.enabled("layout") and context.enabled("vectorise") and not context.options.portable:
        nests = [replace(nest, may_weave=True) for nest in nests]
        nests += filter(None, map(dealt, nests[:1]))
    plan = _choose(nests, around, context, loc)
    writer = TeamWriter if plan.form.passes is Passes.TEAM else Writer
    bodies = list(writer(plan, context, loc).bodies(core))
    along = plan.nest.along
    if (
        along == plan.nest.col
        and constant(plan.nest.extents[along]) is None
        and len(bodies) == 1
        and context.enabled("fuse")
        and not context.options.portable
    ):
        bodies = [_with_short_rows(plan, *bodies[0], core, around, context, loc)]
    return [_launch(core, blocks, body, context, loc) for blocks, body in bodies]


def _launch(core: Var, blocks: int, body: Block, context: Context, loc: Location | None) -> Launch:
    automatic = dict.fromkeys(("auto_sync", "combine", "reuse_memory"), True)
    return Launch(core, Var(context.names.fresh("half")), expr(blocks), body, 1, **automatic, loc=loc)


def _room(context: Context) -> int:
    return context.platform.capacity[Memory.UB] // context.choices.tile_shrink


def _choose(nests: list[Nest], around: Surroundings, context: Context, loc: Location | None) -> Plan:
    planners = [Planner(nest, context, around, _room(context)) for nest in nests]
    ranked: dict[int, list[Plan]] = {}

    def plans_on(cores: int) -> list[Plan]:
        if cores not in ranked:
            ranked[cores] = sorted(
                (p for planner in planners for p in planner.ranked(cores)), key=lambda p: (p.cycles, p.bytes)
            )
        return ranked[cores]

    platform = context.platform
    counts = list(dict.fromkeys(max(platform.vector_cores // share, 1) for share in (1, 2, 3, 6, 12, 24, 1 << 20)))
    best = counts[0] if context.enabled("tile") else 1
    if not plans_on(best):
        planners = [Planner(nest, context, around, platform.capacity[Memory.UB]) for nest in nests]
        ranked.clear()
    if not plans_on(best):
        raise CapacityError("no tile of this work fits in UB", loc, "split it into several loops, and disable fuse")
    start_cycles = platform.value("launch.per_core") * platform.clock_mhz / VECTOR_CORES_PER_CUBE
    for fewer in (count for count in counts if count < best):
        least = plans_on(best)[0].cycles
        if (
            (best - fewer) * start_cycles < _WORTH_SAVING * least
            or not plans_on(fewer)
            or plans_on(fewer)[0].cycles > least
        ):
            break
        best = fewer
    cores = context.choose("tile", "vector_cores", [best, *(n for n in counts if n != best)], loc, timed=1)
    plans = plans_on(cores) or plans_on(best)
    is_long = plans[0].cycles > _WORTH_TIMING_US * platform.clock_mhz and context.enabled("tile")
    if is_long and plans[0].vector_cycles > _VECTOR_BOUND * plans[0].cycles and _may_clock(context):
        clocked = (plan for planner in planners for plan in planner.ranked(cores, clocked=True))
        plans = sorted((*plans, *clocked), key=lambda p: (p.cycles, p.bytes))
    shortlist, close = _shortlist(plans)
    plan = context.choose("tile", "vector_tile", shortlist, loc, timed=close if is_long else 1)
    explain_plan(plan, plans, around.streamed, context, loc)
    return plan


def _may_clock(context: Context) -> bool:
    is_on = all(map(context.enabled, ("schedule", "sync", "double-buffer"))) and context.choices.most_stages > 1
    return is_on and context.platform.has_flags and not (context.options.portable or chains_maps(context))


def _timing_of(plan: Plan) -> tuple[int, int]:
    return (plan.depths.exchange, plan.depths.strands) if plan.depths else (0, 0)


def _shortlist(plans: list[Plan]) -> tuple[list[Plan], int]:
    """Real alternatives for a search, and how many of the first the estimates are too rough to rank."""
    by_layout = {(p.form.rows, p.form.passes, p.nest.row, _timing_of(p)): p for p in reversed(plans)}
    by_kind = {(p.form.rows, p.form.passes, p.reuse, p.depths): p for p in reversed(plans)}
    close = [p for p in sorted(by_layout.values(), key=lambda p: p.cycles) if p.cycles < _ROUGHNESS * plans[0].cycles]
    best = plans[0]
    halves = (plan for plan in plans if 2 * plan.tile.rows * plan.tile.cols <= best.tile.rows * best.tile.cols)
    depths = (p for p in plans if p.depths and best.depths and p.depths.loads != best.depths.loads)
    heights = {p.tile.rows: p for p in reversed(plans) if _timing_of(p) == _timing_of(best) != (0, 0)}
    alike = sorted(heights.values(), key=lambda p: p.cycles)[:3]
    rivals = (
        plan for plan in (*islice(halves, 1), *islice(depths, 1), *alike) if plan.cycles < _ROUGHNESS * best.cycles
    )
    close = list({str(plan): plan for plan in (*close, *rivals)}.values())
    by_size = {plan.tile.rows * plan.tile.cols: plan for plan in reversed(plans)}
    quickest = sorted(by_size.values(), key=lambda plan: plan.cycles)[:_QUICKEST]
    others = sorted([*quickest, *by_kind.values()], key=lambda plan: plan.cycles)
    names: dict[str, Plan] = {}
    for plan in (plans[0], *close[:_MOST_TIMED], *others):
        names.setdefault(str(plan), plan)
    return list(names.values()), max(len(close[:_MOST_TIMED]), 1)


def _with_short_rows(
    general: Plan, blocks: int, body: Block, core: Var, around: Surroundings, context: Context, loc: Location | None
) -> tuple[int, Block]:
    nest = general.nest
    length = nest.extents[nest.col]
    passes = sum(stage.repeats for stage in general.launches[0][1])
    for longest in reversed(_LONGEST_ROWS if passes > 1 else _LONGEST_ROWS[:1]):  # one pass reads any row once
        if plans := Planner(nest, context, around, _room(context), longest).ranked(blocks):
            ((used, short),) = Writer(plans[0], context, loc).bodies(core)
            short = short if used == blocks else (If(compare("lt", core, used), short, loc=loc),)
            fits = all_of((compare("gt", length, 0), compare("le", length, longest)))
            body = (If(fits, short, body, loc=loc),)
            context.explain(
                "tile", f"rows of up to {longest} elements are read once, {plans[0].tile.rows} at a time", loc
            )
    return blocks, body
