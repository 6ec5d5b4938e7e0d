"""Cut a vector launch's tiles into parts, so that they fit twice and one part's copies overlap another's work.

    x: ub f32[64, 512]                    x: ub f32[32, 512]
    copy(A[r +: 64, :], x)          ->    for part in range(2), stages=2:
    x = exp(x)                                copy(A[r + part * 32 +: 32, :], x); x = exp(x)

The parts are those that `split-rows` would give to two vector cores, run one after the other. `cube_tiles` does the
same for the operands of a product.
"""

from dataclasses import replace

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import expr
from compiler.ir.nodes import Block, Buffer, Kernel, Launch, Op, Parallel, Var
from compiler.ir.traverse import buffers_in, statements, substitute
from compiler.options import Change, Context
from compiler.passes.overrule.cube_tiles import cut_products
from compiler.passes.overrule.launches import (
    map_authors_launches,
    obstacle_to_repeating,
    repeated,
    stores_single_elements,
    uses_cube,
)
from compiler.passes.simplify import simplify_block
from compiler.passes.split_rows import one_half
from isa_spec.machine import Memory

NAME = "retile"
_MOST_HALVINGS = 3
_LEAST_BYTES = 4096  # a smaller transfer is mostly its fixed cost


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_authors_launches(kernel, context, NAME, _retile)


def _retile(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    if uses_cube(launch):
        return cut_products(launch, ranges, context) if launch.auto_sync else launch
    bodies, halves = _halvings(launch, ranges, context)
    room = context.platform.capacity[Memory.UB]
    if len(bodies) == 1:
        if _bytes_with_versions(launch.body) > room:
            reason = obstacle_to_repeating(launch) or "their rows are not independent"
            context.explain(NAME, f"the tiles do not fit twice, and cannot be cut: {reason}", launch.loc, taken=False)
        return launch
    least = next((n for n, body in enumerate(bodies) if _bytes_with_versions(body) <= room), 0)
    candidates = [1 << n for n in (*range(least, len(bodies)), *range(least))]
    summary = "cut the tiles into smaller ones, and double-buffer those"
    parts = context.overrule(Change(NAME, "parts", summary, launch.loc, ("thin-sync", "pipeline")), candidates, 1)
    if parts == 1:
        return launch
    why = "so that they fit in UB twice" if least else "so that copies overlap the work"
    context.explain(NAME, f"the tiles are cut into {parts} parts, {why}", launch.loc)
    part, depth = Var(context.names.fresh("part")), parts.bit_length() - 1
    bits = {half: part // (parts >> n + 1) % 2 for n, half in enumerate(halves[:depth])}
    launch = repeated(launch, substitute(bodies[depth], bits), part, expr(parts))
    return replace(launch, body=simplify_block(launch.body, ranges))


def _halvings(launch: Launch, ranges: Ranges, context: Context) -> tuple[list[Block], list[Var]]:
    """The body as written, for half of each tile, for a quarter and so on, and the variables that select the halves."""
    bodies: list[Block] = [launch.body]
    halves: list[Var] = []
    if obstacle_to_repeating(launch) or stores_single_elements(launch.body) or _has_fixed_places(launch):
        return bodies, halves
    while len(halves) < _MOST_HALVINGS and any(b.bytes >= 2 * _LEAST_BYTES for b in _transferred(bodies[-1])):
        half = Var(context.names.fresh("half"))
        ranges = {**ranges, half: (0, 1)}
        body = one_half(replace(launch, body=bodies[-1]), half, ranges)
        if body is None or _bytes_with_versions(body) > 0.75 * _bytes_with_versions(bodies[-1]):
            break
        bodies.append(body)
        halves.append(half)
    return bodies, halves


def _has_fixed_places(launch: Launch) -> bool:
    return any(buffer.storage.pinned for buffer in buffers_in(launch))


def _in_ub(root: Block) -> set[Buffer]:
    return {buffer.storage for buffer in buffers_in(root) if buffer.memory is Memory.UB}


def _transferred(body: Block) -> set[Buffer]:
    """The tiles that come from GM or go to it."""
    simple = (stmt for stmt in statements(body) if isinstance(stmt, Op | Parallel))
    return _in_ub(tuple(stmt for stmt in simple if any(b.memory is Memory.GM for b in buffers_in(stmt))))


def _bytes_with_versions(body: Block) -> int:
    return sum(buffer.bytes for buffers in (_in_ub(body), _transferred(body)) for buffer in buffers)
