"""From whole-tensor statements to launches: choose a plan, say why, and write it."""

from collections.abc import Sequence
from dataclasses import replace

from compiler.ir.arithmetic import Ranges, all_of, compare
from compiler.ir.build import constant, expr
from compiler.ir.nodes import Block, If, Launch, Stmt, Var
from compiler.options import Context
from compiler.passes.vector_tiles.explain import explain_plan
from compiler.passes.vector_tiles.flow import flow_of
from compiler.passes.vector_tiles.plan import Plan, Surroundings
from compiler.passes.vector_tiles.planner import Planner
from compiler.passes.vector_tiles.program import Passes
from compiler.passes.vector_tiles.ranking import Ranking, room_in
from compiler.passes.vector_tiles.teams import TeamWriter
from compiler.passes.vector_tiles.writer import Writer
from isa_spec.listing import Location

_LONGEST_ROWS = (512, 2048, 8192)
"""Rows of a symbolic length get a one-pass version for each of these."""


def tile_vector_work(
    statements: Sequence[Stmt], around: Surroundings, ranges: Ranges, context: Context
) -> list[Launch]:
    """It raises `Irregular` for statements that have no flow, or no tiles that DMA can move."""
    loc = statements[-1].loc
    core = Var(context.names.fresh("core"))
    key = tuple(statements), context.names.taken, context.options, replace(context.choices, answers=())
    if key not in context.memo:
        flow = flow_of(statements, around.needed, ranges, context.names.copy())
        context.memo[key] = Ranking(flow, around, context, loc) if flow.results else None
    if not (ranking := context.memo[key]):
        context.explain("tile", "nothing reads what this computes, so it is left out", loc)
        return [_launch(core, 1, (), context, loc)]
    shortlist = ranking.shortlist(context.choose("tile", "vector_cores", ranking.core_counts, loc, timed=1))
    plan = context.choose("tile", "vector_tile", shortlist.plans, loc, shortlist.timed, shortlist.floor_us)
    explain_plan(plan, shortlist.rivals, around.streamed, context, loc)
    context.names.reserve(ranking.names)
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


def _with_short_rows(
    general: Plan, blocks: int, body: Block, core: Var, around: Surroundings, context: Context, loc: Location | None
) -> tuple[int, Block]:
    nest = replace(general.nest, flow=replace(general.nest.flow, names=context.names))
    length = nest.extents[nest.col]
    passes = sum(stage.repeats for stage in general.launches[0][1])
    for longest in reversed(_LONGEST_ROWS if passes > 1 else _LONGEST_ROWS[:1]):  # one pass reads any row once
        if plans := Planner(nest, context, around, room_in(context), longest).ranked(blocks):
            ((used, short),) = Writer(plans[0], context, loc).bodies(core)
            short = short if used == blocks else (If(compare("lt", core, used), short, loc=loc),)
            fits = all_of((compare("gt", length, 0), compare("le", length, longest)))
            body = (If(fits, short, body, loc=loc),)
            context.explain(
                "tile", f"rows of up to {longest} elements are read once, {plans[0].tile.rows} at a time", loc
            )
    return blocks, body
