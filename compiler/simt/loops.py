"""Share each `Parallel` among the threads, unroll short loops, and keep local arrays in registers where they can be.

    for i in parallel(512): ...   ->   for trip in range(4): i = trip * 128 + thread; ...

Neighbouring threads take neighbouring iterations. An array stays on the stack if any index is unknown after
unrolling. Disabled, only the sharing is done.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compiler.analysis.ranges import trip_count
from compiler.analysis.regions import element_offset
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, ceil_div, compare, product
from compiler.ir.build import ZERO, Names, constant, expr
from compiler.ir.fold import fold
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    Expr,
    For,
    If,
    Kernel,
    Load,
    Node,
    Op,
    Parallel,
    Stmt,
    Store,
    Threads,
    Var,
    While,
)
from compiler.ir.traverse import (
    buffers_in,
    leaves,
    map_blocks,
    map_operands,
    operands_of,
    rewrite,
    rewrite_statements,
    statements,
    uses,
)
from compiler.options import Context
from compiler.passes.simplify import simplify_block
from compiler.simt.regions import (
    Divergence,
    certain,
    do,
    effects_in,
    is_effect,
    is_local,
    map_regions,
    own_exits,
    touches,
)
from compiler.simt.tiles import unravel
from compiler.simt.vectors import iteration, replaced, widened

_MOST_UNROLLED = 512
"""Statements."""
_FEW_TRIPS = 4
_MOST_PROMOTED = 256
"""Elements of an array that could be in registers."""


def run(kernel: Kernel, context: Context) -> Kernel:
    def lower(region: Threads, ranges: Ranges) -> Block:
        threads = range(constant(product(region.extents)) or 0)
        body = tuple(_share(region.body, region, Divergence(region), threads, ranges, context.names))
        body = simplify_block(rewrite_statements(body, partial(_with_effects_first, context.names)), ranges)
        if context.enabled("thread-loops"):
            body = simplify_block(tuple(_unroll(body, ranges, context)), ranges)
            body = _promote(body, context)
        return _without_dead_values(body)

    return map_regions(kernel, lower)


def _with_effects_first(names: Names, stmt: Stmt) -> Iterator[Stmt]:
    """Folding may drop a part of an expression, or copy it. One that acts is first given a statement of its own."""
    while not isinstance(stmt, While):
        whole = stmt.value if isinstance(stmt, Assign) else stmt.args.get("call") if isinstance(stmt, Op) else None
        nodes = (node for operand in operands_of(stmt) for node in certain(operand))
        if (first := next((node for node in nodes if is_effect(node) and node != whole), None)) is None:
            break
        result = Var(names.fresh("result"), first.dtype)
        yield Assign(result, first, loc=stmt.loc)
        stmt = map_operands(stmt, partial(replaced, known={first: result}))
    yield stmt


def _share(
    block: Block, region: Threads, divergence: Divergence, threads: range | None, ranges: Ranges, names: Names
) -> Iterator[Stmt]:
    """`threads` are those that run the block, if they are known."""
    share = partial(_share, region=region, divergence=divergence, ranges=ranges, names=names)
    for stmt in block:
        if isinstance(stmt, Parallel):
            if threads is None:
                message = "the block's threads share this statement, but it is not known which of them come here"
                raise CompileError(message, stmt.loc, "move it out of the branch or loop that they take apart")
            yield from _shared(stmt, region.vars[0] - threads.start, len(threads), names) if threads else ()
        elif isinstance(stmt, If) and divergence.diverges(stmt):
            then, orelse = (
                _narrowed(threads, fold(stmt.condition, {}), holds, region.vars[0]) for holds in (True, False)
            )
            yield replace(
                stmt, then=tuple(share(stmt.then, threads=then)), orelse=tuple(share(stmt.orelse, threads=orelse))
            )
        else:
            meets = any(each.function == "sync_threads" for each in effects_in(stmt))
            yield map_blocks(stmt, partial(share, threads=threads if meets or not divergence.diverges(stmt) else None))


def _narrowed(threads: range | None, condition: Expr, holds: bool, thread: Var) -> range | None:
    """The threads that take one side of a branch on nothing but their number, if those are a run."""
    if threads is None or not isinstance(condition, Call):
        return None
    taken = [
        n
        for n in threads
        if (value := constant(fold(condition, {thread: (n, n)}))) is not None and bool(value) == holds
    ]
    is_decided = all(constant(fold(condition, {thread: (n, n)})) is not None for n in threads)
    run = range(taken[0], taken[-1] + 1) if taken else range(0)
    return run if is_decided and len(run) == len(taken) else None


def _shared(loop: Parallel, thread: Expr, count: int, names: Names) -> Block:
    total, trip = product(loop.extents), Var(names.fresh("trip"))
    position = trip * count + thread
    indices = zip(loop.vars, unravel(position, loop.extents), strict=True)
    body = (*(Assign(var, index, loc=loop.loc) for var, index in indices), *loop.body)
    trips = ceil_div(total, count)
    is_short = (constant(trips) or _FEW_TRIPS + 1) <= _FEW_TRIPS
    return (
        For(
            trip,
            ZERO,
            trips,
            (If(compare("lt", position, total), body, loc=loop.loc),),
            unrolled=is_short,
            loc=loop.loc,
        ),
    )


def _unroll(block: Block, ranges: Ranges, context: Context) -> Iterator[Stmt]:
    for stmt in block:
        stmt = map_blocks(stmt, lambda inner: _unroll(inner, ranges, context))
        if not isinstance(stmt, For) or (trips := trip_count(stmt)) is None or any(own_exits(stmt.body)):
            yield stmt
            continue
        picks = (i for t in touches(stmt.body) if _may_be_promoted(t.buffer) for i in t.indices or ())
        is_wanted = trips == 1 or stmt.unrolled or stmt.vector_bytes or any(uses(index, [stmt.var]) for index in picks)
        if not is_wanted or (trips > 1 and trips * len(list(statements(stmt.body))) > _MOST_UNROLLED):
            yield stmt
        elif stmt.vector_bytes and (wide := widened(stmt, trips, context)):
            yield from wide
        else:
            copies = tuple(new for trip in range(trips) for new in iteration(stmt, trip, context.names))
            yield from _unroll(simplify_block(copies, {}), ranges, context)


def _may_be_promoted(buffer: Buffer) -> bool:
    return is_local(buffer) and math.prod(buffer.dims) <= _MOST_PROMOTED


def _promote(body: Block, context: Context) -> Block:
    arrays = {buffer for buffer in buffers_in(body) if _may_be_promoted(buffer)}
    arrays -= {each for buffer in buffers_in(body) if buffer.alias_of for each in (buffer, buffer.storage)}
    for touch in touches(body):
        position = constant(element_offset(touch.buffer, touch.indices or ())) if touch.buffer in arrays else None
        if touch.buffer in arrays and (position is None or not 0 <= position < math.prod(touch.buffer.dims)):
            arrays.discard(touch.buffer)
            context.explain(
                "thread-loops", f"{touch.buffer.name} is on the stack: an index varies", touch.buffer.loc, False
            )
    variables: dict[tuple[Buffer, Expr], Var] = {}

    def promoted(node: Node) -> Node:
        if not isinstance(node, Load | Store) or node.buffer not in arrays:
            return node
        if (key := (node.buffer, expr(constant(element_offset(node.buffer, node.indices)) or 0))) not in variables:
            variables[key] = Var(context.names.fresh(node.buffer.name), node.buffer.dtype, mutable=True)
        return variables[key] if isinstance(node, Load) else Assign(variables[key], node.value, loc=node.loc)

    return rewrite(body, promoted) if arrays else body


def _without_dead_values(body: Block) -> Block:
    """An assignment that nothing reads goes, and leaves its effects. An atomic then takes its cheap form."""
    while True:
        read = {leaf for stmt in statements(body) for value in _values_of(stmt) for leaf in leaves(value)}
        if not (dead := {stmt for stmt in statements(body) if isinstance(stmt, Assign) and stmt.var not in read}):
            return body
        body = rewrite_statements(body, partial(_unless_dead, dead))


def _values_of(stmt: Stmt) -> list[Node]:
    return [stmt.value] if isinstance(stmt, Assign) else operands_of(stmt)


def _unless_dead(dead: set[Assign], stmt: Stmt) -> Iterator[Stmt]:
    if not isinstance(stmt, Assign) or stmt not in dead:
        yield stmt
    elif effects_in(stmt.value):
        yield do(stmt.value, stmt.loc)
