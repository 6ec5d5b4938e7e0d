"""What is known of integer variables at each point of a kernel."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

from compiler.ir.arithmetic import Ranges, bounds, linear, product
from compiler.ir.build import constant
from compiler.ir.functions import OPPOSITE
from compiler.ir.nodes import Assign, Block, Call, Expr, For, If, Kernel, Launch, Parallel, Rotate, Scope, Stmt, Threads
from compiler.ir.traverse import blocks_of, is_pure, map_launches, statements, with_blocks

_LARGEST_SIZE = 1 << 38  # no tensor is longer than the largest HBM


@lru_cache(maxsize=8)
def kernel_ranges(kernel: Kernel) -> Ranges:
    """Those of the sizes, and of each mutable variable whose every assignment is bounded, such as by `% 2`."""
    held: dict[Expr, tuple[int, int]] = {}
    for stmt in statements(kernel.body):
        if isinstance(stmt, Assign) and stmt.var.mutable and stmt.var.dtype.is_int:
            (low, high), (least, most) = bounds(stmt.value), held.get(stmt.var, (0, 0))
            held[stmt.var] = min(low, least), max(high, most)
        elif isinstance(stmt, Rotate):
            held[stmt.slot] = 0, max(stmt.versions - 1, held.get(stmt.slot, (0, 0))[1])
    narrow = {
        var: ends for var, ends in held.items() if var.type.int_range[0] < ends[0] and ends[1] < var.type.int_range[1]
    }
    return {**narrow, **dict.fromkeys(kernel.symbols, (0, _LARGEST_SIZE))}


def inside(stmt: Stmt, ranges: Ranges, branch: int = 0) -> Ranges:
    """The ranges that hold in block number `branch` of a statement."""
    if isinstance(stmt, For):
        return {**ranges, stmt.var: _counting(stmt.var, bounds(stmt.start, ranges)[0], stmt.stop, ranges)}
    if isinstance(stmt, Parallel):
        return {**ranges, **{v: _counting(v, 0, n, ranges) for v, n in zip(stmt.vars, stmt.extents, strict=True)}}
    if isinstance(stmt, Threads):
        counts = zip(stmt.vars, (product(stmt.extents), *stmt.extents), strict=True)
        return {**ranges, **{v: _counting(v, 0, n, ranges) for v, n in counts}}
    if isinstance(stmt, Launch):
        block = _counting(stmt.block, 0, stmt.blocks, ranges)
        return {**ranges, stmt.block: block, stmt.sub_block: (0, stmt.vector_cores - 1)}
    if isinstance(stmt, If):
        return assuming(stmt.condition, branch == 0, ranges)
    return ranges


def _counting(var: Expr, first: int, stop: Expr, ranges: Ranges) -> tuple[int, int]:
    return first, max(first, min(bounds(stop, ranges)[1] - 1, var.type.int_range[1]))


def after(stmt: Stmt, ranges: Ranges) -> Ranges:
    if isinstance(stmt, Assign) and not stmt.var.mutable and stmt.var.dtype.is_int:
        (low, high), (least, greatest) = bounds(stmt.value, ranges), stmt.var.dtype.int_range
        return {**ranges, stmt.var: (max(low, least), min(high, greatest))}
    return ranges


def assuming(condition: Expr, holds: bool, ranges: Ranges) -> Ranges:
    """`ranges`, narrowed by a comparison of one term with a constant."""
    if not isinstance(condition, Call) or not is_pure(condition):
        return ranges
    if condition.function == ("and" if holds else "or"):
        return assuming(condition.args[1], holds, assuming(condition.args[0], holds, ranges))
    if condition.function not in OPPOSITE or not all(arg.type.is_int for arg in condition.args):
        return ranges
    left, limit = linear(condition.args[0]), constant(condition.args[1])
    if limit is None or list(left.terms.values()) != [1]:
        return ranges
    (term,), limit = left.terms, limit - left.offset
    low, high = bounds(term, ranges)
    if bounds(condition.args[0], ranges) != (low + left.offset, high + left.offset):
        return ranges  # the sum may wrap
    test = condition.function if holds else OPPOSITE[condition.function]
    low = max(low, {"gt": limit + 1, "ge": limit, "eq": limit}.get(test, low))
    high = min(high, {"lt": limit - 1, "le": limit, "eq": limit}.get(test, high))
    return {**ranges, term: (low, high)} if low <= high else ranges


def trip_count(loop: For) -> int | None:
    trips = constant(loop.stop - loop.start)
    return None if trips is None else max(trips, 0)


def rewrite_with_ranges(block: Block, ranges: Ranges, change: Callable[[Stmt, Ranges], Iterable[Stmt]]) -> Block:
    """Replace each statement with any number of others, inner ones first, given the ranges at its start."""
    result: list[Stmt] = []
    for stmt in block:
        inner = (
            rewrite_with_ranges(body, inside(stmt, ranges, branch), change)
            for branch, body in enumerate(blocks_of(stmt))
        )
        result += change(with_blocks(stmt, inner), ranges)
        ranges = after(stmt, ranges)
    return tuple(result)


def map_streams(kernel: Kernel, change: Callable[[Launch, Scope, Ranges], Iterable[Stmt]]) -> Kernel:
    """Replace the body of each core's stream, in a kernel whose cores are assigned."""

    def each_stream(launch: Launch) -> Launch:
        ranges = inside(launch, kernel_ranges(kernel))
        scopes = (scope for scope in launch.body if isinstance(scope, Scope))
        return replace(launch, body=tuple(replace(s, body=tuple(change(launch, s, ranges))) for s in scopes))

    return map_launches(kernel, each_stream)
