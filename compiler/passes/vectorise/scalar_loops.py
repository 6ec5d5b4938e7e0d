"""A `Parallel` that cannot be vector work, as plain loops on the scalar unit.

Scalar stores to GM go through a cache whose lines two cores can undo for each other. So where the last axis steps
along a tensor, results gather in UB and leave by DMA, which is exact to the byte.
"""

from dataclasses import replace

from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import Ranges, bounds, ceil_div, minimum
from compiler.ir.build import ONE, expr, nest, view, whole
from compiler.ir.nodes import Block, Buffer, Load, Stmt, Store, Var
from compiler.ir.traverse import (
    assigned_in,
    is_pure,
    rewrite_statements,
    substitute,
    uses,
    walk,
)
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.options import Context
from compiler.passes.vectorise.guards import guard_elements
from compiler.passes.vectorise.lane_body import Axes
from isa_spec.listing import Location
from isa_spec.machine import Memory

_WIDEST_ELEMENT = 8


def scalar_loops(axes: Axes, body: Block, ranges: Ranges, loc: Location | None, context: Context) -> Block:
    def guarded(block: Block) -> Block:
        checked = guard_elements(block, ranges)
        return rewrite_statements(checked, lambda stmt: _by_dma(stmt, body, context)) if context.halved else checked

    stores = [
        stmt for stmt in body if axes and isinstance(stmt, Store) and _can_gather(stmt, body, axes[-1][0], ranges)
    ]
    if not stores:
        return nest(axes, guarded(body), loc)
    *outer, (var, extent) = axes
    step = max(min(context.choices.scratch_bytes // _WIDEST_ELEMENT, bounds(extent, ranges)[1]), 1)
    strip, lane = Var(context.names.fresh("strip")), Var(context.names.fresh(var.name))
    length = minimum(step, extent - strip * step)
    before, after = [], []
    for store in stores:
        name = context.names.fresh(f"{store.buffer.name}_ub")
        results = Buffer(name, store.buffer.dtype, (expr(step),), Memory.UB, temporary=True, loc=store.loc)
        body = tuple(replace(store, buffer=results, indices=(lane,)) if stmt is store else stmt for stmt in body)
        origin = substitute(store.indices, {var: strip * step})
        target = view(store.buffer, origin, [*(ONE for _ in origin[1:]), length])
        before.append(DISCARD(view=whole(results), loc=store.loc))
        after.append(COPY(src=view(results, [0], [length]), dst=target, loc=store.loc))
    lanes = nest([(lane, length)], substitute(guarded(body), {var: strip * step + lane}), loc)
    return nest([*outer, (strip, ceil_div(extent, step))], (*before, *lanes, *after), loc)


def _by_dma(stmt: Stmt, body: Block, context: Context) -> Block:
    """Any other store to a tensor that the loop does not read leaves by itself, where halves may share its line."""
    if not isinstance(stmt, Store) or stmt.buffer.memory is not Memory.GM:
        return (stmt,)
    is_read = any(isinstance(item, Load) and share_bytes(item.buffer, stmt.buffer) for item in walk(body))
    if is_read or len(stmt.indices) != len(stmt.buffer.shape):
        context.halves_share_lines = True
        return (stmt,)
    name = context.names.fresh(f"{stmt.buffer.name}_ub")
    result = Buffer(name, stmt.buffer.dtype, (ONE,), Memory.UB, temporary=True, loc=stmt.loc)
    target = view(stmt.buffer, stmt.indices, [ONE] * len(stmt.indices))
    return replace(stmt, buffer=result, indices=(expr(0),)), COPY(src=whole(result), dst=target, loc=stmt.loc)


def _can_gather(store: Store, body: Block, var: Var, ranges: Ranges) -> bool:
    """Whether a store steps along a row of a tensor that nothing else in the body touches."""
    if store.buffer.memory is not Memory.GM or not store.indices:
        return False
    start = (*store.indices[:-1], store.indices[-1] - var)
    fixed = all(is_pure(index) and not uses(index, {var, *assigned_in(body)}) for index in start)
    accesses = [
        item for item in walk(body) if isinstance(item, Load | Store) and share_bytes(item.buffer, store.buffer)
    ]
    return fixed and len(accesses) == 1 and all(bounds(index, ranges)[0] >= 0 for index in start)
