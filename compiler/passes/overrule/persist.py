"""Run all the blocks of a core as one pipelined loop, so that a block's loads overlap the work of the one before.

    launch cid in 1000:    ->    launch core in 24:
        body(cid)                    for wave in range((1000 - core + 23) // 24), stages=2:
                                         body(wave * 24 + core)

Each block stays on the core that it would have had.
"""

from dataclasses import replace

from compiler.ir.arithmetic import Ranges, bounds, ceil_div, minimum
from compiler.ir.build import constant
from compiler.ir.nodes import Kernel, Launch, Var
from compiler.ir.traverse import substitute
from compiler.options import Change, Context
from compiler.passes.overrule.launches import (
    map_authors_launches,
    obstacle_to_repeating,
    repeated,
    stores_single_elements,
    uses_cube,
)

NAME = "persist"
_PERSISTENT, _AS_WRITTEN = "persistent", "as_written"


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_authors_launches(kernel, context, NAME, _persist)


def _persist(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    platform = context.platform
    cores = platform.cube_cores if uses_cube(launch) or launch.vector_cores > 1 else platform.vector_cores
    if bounds(launch.blocks, ranges)[1] <= cores:
        return launch
    obstacle = obstacle_to_repeating(launch)
    if obstacle or stores_single_elements(launch.body):
        reason = obstacle or "it stores single elements to GM"
        context.explain(NAME, f"each block drains its core before the next starts: {reason}", launch.loc, taken=False)
        return launch
    summary = f"launch {cores} blocks that each loop over their share of the grid, with double buffers"
    change = Change(NAME, "blocks", summary, launch.loc, ("thin-sync",))
    if context.overrule(change, [_PERSISTENT], _AS_WRITTEN) == _AS_WRITTEN:
        return launch
    context.explain(NAME, f"{cores} persistent blocks loop over the grid", launch.loc)
    core, wave = (Var(context.names.fresh(name)) for name in ("core", "wave"))
    total = launch.blocks
    trips = total // cores if constant(total % cores) == 0 else ceil_div(total - core, cores)
    # The minimum changes nothing, but shows later passes that tiles stay inside.
    number = minimum(wave * cores + core, total - 1)
    body = substitute(launch.body, {launch.block: number})
    return repeated(replace(launch, block=core, blocks=minimum(total, cores)), body, wave, trips)
