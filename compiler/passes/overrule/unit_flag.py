"""Order an accumulator's multiplies and its write-out with the unit flag, so that the two overlap.

for k in range(8): mma(a, b, c)           for k in range(8): mma(a, b, c, unit_flag=3 if k == 7 else 2)
copy(c, C[...])                     ->    copy(c, C[...], unit_flag=3)
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.access import is_discard
from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import Ranges, all_of, bounds, compare
from compiler.ir.build import ONE, TRUE, call, constant, expr, whole
from compiler.ir.nodes import Buffer, For, Kernel, Launch, Op, Scope, Stmt
from compiler.ir.traverse import buffers_in, is_pure, operands_of, rewrite_statements
from compiler.operations.copy import COPY
from compiler.operations.matrix import MMA
from compiler.operations.record import with_arguments
from compiler.options import Change, Context
from compiler.passes.cores.sites import Site, shared_depth, sites
from compiler.passes.overrule.launches import map_authors_launches
from isa_spec.machine import FRACTAL_ROWS, Core, Memory
from isa_spec.unit_flag import WAIT, WAIT_AND_FLIP

NAME = "unit-flag"


def run(kernel: Kernel, context: Context) -> Kernel:
    return kernel if context.options.portable else map_authors_launches(kernel, context, NAME, _with_unit_flags)


def _with_unit_flags(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    stream = next((scope.body for scope in launch.body if isinstance(scope, Scope) and scope.core is Core.CUBE), ())
    users: dict[Buffer, list[Site]] = defaultdict(list)
    for site in sites(stream):
        for buffer in buffers_in(operands_of(site.stmt)):
            if buffer.memory is Memory.L0C and not is_discard(site.stmt):
                users[buffer.storage].append(site)
    # Accumulators may be laid over each other, and full bits order no third access, so there must be just one.
    if not launch.auto_sync or len(users) != 1:
        return launch
    ((accumulator, own),) = users.items()
    if any(isinstance(site.stmt, Op) and "unit_flag" in site.stmt.args for site in own):
        return launch
    if obstacle := _obstacle(accumulator, own, ranges):
        context.explain(NAME, f"flags order {accumulator.name}, not the unit flag: {obstacle}", own[-1].stmt.loc, False)
        return launch
    multiply, store = own
    assert isinstance(multiply.stmt, Op) and isinstance(store.stmt, Op)
    summary = "order the multiplies and this copy with the unit flag"
    if context.overrule(Change(NAME, "unit_flag", summary, store.stmt.loc, ("thin-sync",)), ["on"], "off", 1) == "off":
        return launch
    context.explain(
        NAME, f"the unit flag lets this copy overlap the multiplies into {accumulator.name}", store.stmt.loc
    )
    loops = (loop for loop in multiply.around[len(store.around) :] if isinstance(loop, For))
    is_last = all_of(compare("eq", loop.var, loop.stop - 1) for loop in loops)
    modes = {multiply.stmt: call("select", is_last, expr(WAIT_AND_FLIP), expr(WAIT)), store.stmt: expr(WAIT_AND_FLIP)}

    def flagged(stmt: Stmt) -> Iterator[Stmt]:
        yield with_arguments(stmt, unit_flag=modes[stmt]) if isinstance(stmt, Op) and stmt in modes else stmt

    return replace(launch, body=rewrite_statements(launch.body, flagged))


def _obstacle(accumulator: Buffer, users: list[Site], ranges: Ranges) -> str | None:
    """Every copy must follow one last multiply, and both must cover every fractal."""
    ops = [site.stmt for site in users if isinstance(site.stmt, Op)]
    if len(users) != 2 or [op.operation for op in ops] != [MMA, COPY] or ops[1]["dst"].buffer.memory is not Memory.GM:
        return "it is not filled by one multiply and then copied to GM"
    (multiply, store), target = users, ops[1]["dst"]
    if shared_depth(multiply, store) != len(store.around):
        return "the copy does not always follow the multiplies"
    for depth, holder in enumerate(multiply.around):
        runs = isinstance(holder, For) and is_pure(holder.stop) and bounds(holder.stop - holder.start, ranges)[0] > 0
        if depth >= len(store.around) and not runs:
            return "the multiply may not run"
        ranges = inside(holder, ranges) if isinstance(holder, For) else ranges
    whole_tile = len(accumulator.dims) == 2 and min(accumulator.dims) >= FRACTAL_ROWS and not accumulator.pinned
    if (
        not whole_tile
        or {ops[0]["c"], ops[1]["src"]} != {whole(accumulator)}
        or constant(ops[0]["a"].extents[-1]) is None
    ):
        return "they use part of the tile"
    ends = zip(target.origin, target.extents, target.buffer.shape, strict=True)
    stays_inside = all(compare("le", start + extent, size, ranges) == TRUE for start, extent, size in ends)
    if not stays_inside or target.extents != (*(ONE for _ in target.extents[:-2]), *accumulator.shape):
        return "the copy may be cut short at the tensor's edge"
    return None
