"""Turn each `Parallel` into maps and copies, or where that cannot be done, into plain loops.

    for i, j in parallel(8, 64):        ->    c[0:8, 0:64] = a[0:8, 0:64] * column(s[0:8])
        c[i, j] = a[i, j] * s[i]

It tries the last two axes as lanes, then each alone with the others as loops. The result is that of the plain
nested loop, whether or not the iterations really are independent; but an assignment from GM to L1 loads the whole
tile, as the language defines. GM operands go through scratch in UB.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.ranges import inside, kernel_ranges, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges, bounds, ceil_div, minimum
from compiler.ir.build import ONE, ZERO, nest
from compiler.ir.nodes import Block, For, Kernel, Op, Parallel, Scope, Stmt, Var
from compiler.ir.traverse import buffers_in, statements, substitute
from compiler.operations.copy import COPY
from compiler.options import Context
from compiler.passes.infer_scopes import check_copy, check_elements
from compiler.passes.simplify import simplify_block
from compiler.passes.vectorise.guards import guard_scalar_loads
from compiler.passes.vectorise.lane_body import Axes, LaneBody, NotLanes, is_independent
from compiler.passes.vectorise.scalar_loops import scalar_loops
from isa_spec.machine import Core, Memory


def run(kernel: Kernel, context: Context) -> Kernel:
    def visit(stmt: Stmt, ranges: Ranges) -> Block:
        if not isinstance(stmt, Parallel):
            return (stmt,)
        result = _vectorise(stmt, ranges, context)
        for new in statements(result):
            check_elements(new)
            if isinstance(new, Op) and new.operation is COPY:
                check_copy(new, context)
        return result

    return replace(kernel, body=rewrite_with_ranges(kernel.body, kernel_ranges(kernel), visit))


def _vectorise(loop: Parallel, ranges: Ranges, context: Context) -> Block:
    axes = [(var, extent) for var, extent in zip(loop.vars, loop.extents, strict=True) if extent != ONE]
    body = substitute(
        loop.body, {var: ZERO for var, extent in zip(loop.vars, loop.extents, strict=True) if extent == ONE}
    )
    everywhere = inside(loop, ranges)
    if _is_on_cube(body) or "vectorise" not in context.options.disabled:
        for lanes in _lane_choices(axes):
            serial = [axis for axis in axes if axis not in lanes]
            in_order = serial + lanes == axes
            if is_independent(body, lanes, lanes if in_order else axes, everywhere):
                try:
                    return nest(serial, _in_strips(body, lanes, everywhere, loop, context), loop.loc)
                except NotLanes:
                    continue
        reason = "its iterations depend on one another, or its accesses or functions have no vector form"
        context.explain("vectorise", f"this loop runs on the scalar unit: {reason}", loop.loc, taken=False)
    scalar = scalar_loops(axes, body, everywhere, loop.loc, context)
    return (Scope(Core.VECTOR, scalar, loc=loop.loc),)


def _is_on_cube(body: Block) -> bool:
    return any(buffer.memory.core is Core.CUBE for buffer in buffers_in(body) if isinstance(buffer.memory, Memory))


def _lane_choices(axes: Axes) -> Iterator[Axes]:
    if len(axes) >= 2:
        yield from (axes[-2:], axes[-2:][::-1])
    yield from ([axis] for axis in reversed(axes))
    if not axes:
        yield []


def _in_strips(body: Block, lanes: Axes, ranges: Ranges, loop: Parallel, context: Context) -> Block:
    """Vector statements for the body, in strips of the first axis if its temporaries would be too large."""
    guarded = body if _is_on_cube(body) else guard_scalar_loads(body, [var for var, _ in lanes], ranges)
    trial = LaneBody(lanes, ranges, context.names.copy())
    trial.convert(guarded)
    budget = context.choices.scratch_bytes
    if trial.largest_temporary <= budget:
        return LaneBody(lanes, ranges, context.names).convert(guarded)
    (var, extent), *rest = lanes
    step = budget * bounds(extent, ranges)[1] // trial.largest_temporary
    if step <= 1 and rest:
        return nest(lanes[:1], _in_strips(body, rest, ranges, loop, context), loop.loc)
    step = 1 << max(step.bit_length() - 1, 0)
    strips = For(Var(context.names.fresh("strip")), ZERO, ceil_div(extent, step), (), loc=loop.loc)
    ranges = {**inside(strips, ranges), var: (0, step - 1)}
    shifted = simplify_block(substitute(guarded, {var: strips.var * step + var}), ranges)
    piece = [(var, minimum(step, extent - strips.var * step, ranges)), *rest]
    # The trial has bounded every access, which the ranges cannot do for a short last strip.
    return (replace(strips, body=LaneBody(piece, ranges, context.names, in_bounds=True).convert(shifted)),)
