"""A plan in words, for `--explain`."""

from collections.abc import Collection

from compiler.ir.nodes import Buffer
from compiler.options import Context
from compiler.passes.vector_tiles.plan import Plan
from compiler.passes.vector_tiles.program import Passes, Rows
from compiler.passes.vector_tiles.rearranging import Close, Stretch, Turn
from compiler.passes.vector_tiles.slots import Depths
from compiler.passes.vector_tiles.transfers import Fetch, FetchEnds
from compiler.passes.vector_tiles.work import Compute, Fold
from isa_spec.listing import Location

_ROWS = {
    Rows.PADDED: "copy row by row into padded rows",
    Rows.DENSE: "move each tile as one long copy, with no padding",
    Rows.REPAIRED: "load each row from a sector boundary, and put its ends right",
    Rows.DEALT: "move each tile as one long copy, and transpose it so that lanes run across its short rows",
}
_PASSES = {
    Passes.ONE: "hold the whole reduced axis in a tile, and read it once",
    Passes.PIECES: "take the reduced axis in pieces, in a pass for each level of reductions",
    Passes.SHARED: "share the reduced axis among cores, with a launch for each pass",
    Passes.TEAM: "hold each row in a team of cores, which exchange their parts of its reductions, and read it once",
}


def explain_plan(
    plan: Plan, rivals: list[Plan], streamed: Collection[Buffer], context: Context, loc: Location | None
) -> None:
    """`rivals` are all that fit, from the quickest."""

    def time(each: Plan) -> str:
        return f"about {each.cycles / context.platform.clock_mhz:,.1f} us"

    def compare(pass_name: str, words: dict, mine: object, key: str) -> None:
        context.explain(pass_name, words[mine], loc)
        for kind in (kind for kind in words if kind != mine):
            if rival := next((each for each in rivals if getattr(each.form, key) == kind), None):
                context.explain(pass_name, f"{words[kind]}: {time(rival)}, against {time(plan)}", loc, taken=False)

    tile = plan.tile
    cores = f"{plan.cores} core{'s' * (plan.cores > 1)}"
    context.explain(
        "tile", f"tiles of {tile.rows} x {tile.cols} on {cores}, in {plan.bytes:,} bytes of UB: {time(plan)}", loc
    )
    if plan.nest.along:
        compare("tile", _PASSES, plan.form.passes, "passes")
        if not any(rival.form.passes is Passes.ONE for rival in rivals):
            context.explain("tile", f"{_PASSES[Passes.ONE]}: it may not fit in UB", loc, taken=False)
    if (
        plan.nest.is_dealt
        or len({rival.form.rows for rival in rivals}) > 1
        or (tile.pitch != tile.cols and tile.rows > 1)
    ):
        compare("layout", _ROWS, plan.form.rows, "rows")
    if plan.depths:
        if plan.depths.strands > 1:
            context.explain("schedule", f"take {plan.depths.strands} tiles in each trip, out of step", loc)
        context.explain("double-buffer", f"load a tile ahead, with {_versions(plan.depths)}", loc)
        if rival := next((each for each in rivals if each.depths and each.depths.loads != plan.depths.loads), None):
            assert rival.depths
            message = f"{_versions(rival.depths)}, and tiles of {rival.tile.rows} x {rival.tile.cols}: {time(rival)}"
            context.explain("double-buffer", message, loc, taken=False)
    _explain_work(plan, streamed, context)


def _versions(depths: Depths) -> str:
    return f"{depths.loads} of each buffer that is loaded and {depths.stores} of each that is only stored"


def _explain_work(plan: Plan, streamed: Collection[Buffer], context: Context) -> None:
    said: dict[tuple[str, str, bool], Location | None] = {}
    for stage in (stage for _, stages in plan.launches for stage in stages):
        for load in (work for work in stage.loads if isinstance(work, Fetch) and not isinstance(work, FetchEnds)):
            assert load.access
            tensor = load.access.buffer.storage
            if load.bypasses_l2(plan.tile):
                said["layout", f"read {tensor.name} past L2, since it is read once", True] = load.loc
            elif not stage.repeats and plan.form.passes.reads_once:
                said["tile", f"load {tensor.name} once for all of a core's tiles", True] = load.loc
            elif context.enabled("layout"):
                why = (
                    "parts of it are read again"
                    if tensor in streamed
                    else "L2 has room for it, or it is used elsewhere"
                )
                said["layout", f"read {tensor.name} past L2: {why}", False] = load.loc
        for work in stage.works:
            if isinstance(work, Compute) and work.addend:
                said["fuse", "multiply and add in one instruction", True] = work.loc
            elif isinstance(work, Fold):
                said["fuse", "combine a reduction's terms as they are made, so that they need no tile", True] = work.loc
            elif isinstance(work, Turn):
                said["layout", "transpose tiles in UB, so that GM is read and written along its rows", True] = work.loc
            elif isinstance(work, Stretch):
                said["layout", "fill a tile with each row's operand, so that rows need no padding", True] = work.loc
            elif isinstance(work, Close):
                said["layout", "pack strided elements on the vector unit", True] = work.loc
    for (pass_name, message, taken), loc in said.items():
        context.explain(pass_name, message, loc, taken)
