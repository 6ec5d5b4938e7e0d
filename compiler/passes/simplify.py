"""Fold scalar code, and leave only control flow that runs each statement of a block or none.

Afterwards there is no `Exit`, a `While` tests no memory, and small bindings that read neither memory nor a
mutable variable are inlined, so that later passes see each index as a sum of loop variables:

    row = cid * 64                        copy(A[cid * 64 + 32 : cid * 64 + 64], a)
    copy(A[row + 32 : row + 64], a)   ->
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from compiler.analysis.ranges import after, inside, kernel_ranges
from compiler.analysis.regions import share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, all_of, as_index, bounds, compare
from compiler.ir.build import FALSE, TRUE, Names, call, cast
from compiler.ir.fold import fold
from compiler.ir.nodes import (
    Assign,
    Block,
    Const,
    Exit,
    Expr,
    For,
    If,
    Kernel,
    Launch,
    Node,
    Parallel,
    Stmt,
    Store,
    Var,
    While,
)
from compiler.ir.prune import prune
from compiler.ir.traverse import (
    assigned_in,
    blocks_of,
    buffers_in,
    find,
    is_pure,
    map_blocks,
    map_operands,
    rewrite_statements,
    substitute,
    walk,
    with_blocks,
)
from compiler.options import Context
from isa_spec.dtypes import DType

_LARGEST_INLINED = 40  # nodes; chains such as x = x ^ (x >> 13) would otherwise double at each step
_KEEP_IN_A_TENSOR = "store it in a tensor from T.alloc_global, and read that where it is needed"


def run(kernel: Kernel, context: Context) -> Kernel:
    body = rewrite_statements(kernel.body, lambda stmt: _structure(stmt, context.names))
    body = sink_bindings(simplify_block(body, kernel_ranges(kernel)))
    return replace(kernel, body=prune(body, keep=lambda stmt: isinstance(stmt, While | Launch)))


def simplify_block(block: Block, ranges: Ranges, data: frozenset[Var] = frozenset()) -> Block:
    return tuple(_simplify(block, ranges, {}, data))


def _simplify(block: Block, ranges: Ranges, inlined: dict[Var, Expr], data: frozenset[Var]) -> Iterator[Stmt]:
    inlined = dict(inlined)
    for stmt in block:
        stmt = _fold_operands(stmt, ranges, inlined, data)
        match stmt:
            case Assign(var=var, value=value) if not var.mutable and is_pure(value) and _is_small(value):
                inlined[var] = value if var.dtype.is_int and var.dtype is not DType.U64 else cast(value, var.dtype)
                continue
            case If(condition=Const(value=taken)):
                yield from _simplify(stmt.then if taken else stmt.orelse, ranges, inlined, data)
                continue
            case For() if bounds(stmt.stop - stmt.start, ranges)[1] <= 0:
                continue
        lanes = data | assigned_in(stmt.body) if isinstance(stmt, Parallel) else data
        inner = (
            tuple(_simplify(body, inside(stmt, ranges, branch), inlined, lanes))
            for branch, body in enumerate(blocks_of(stmt))
        )
        yield with_blocks(stmt, inner)
        ranges = after(stmt, ranges)


def _fold_operands(stmt: Stmt, ranges: Ranges, inlined: dict[Var, Expr], data: frozenset[Var]) -> Stmt:
    def value_of(operand: Node) -> Any:
        return fold(substitute(operand, inlined), ranges, data)

    match stmt:  # the variables that these define are not operands
        case Assign():
            return replace(stmt, value=value_of(stmt.value))
        case For():
            return replace(stmt, start=as_index(value_of(stmt.start)), stop=as_index(value_of(stmt.stop)))
        case Parallel():
            return replace(stmt, extents=tuple(as_index(value_of(extent)) for extent in stmt.extents))
        case Launch():
            return replace(stmt, blocks=as_index(value_of(stmt.blocks)))
        case Store():
            return value_of(stmt)
    return map_operands(stmt, value_of)


def _is_small(value: Expr) -> bool:
    return len(list(islice(walk(value), _LARGEST_INLINED + 1))) <= _LARGEST_INLINED


def sink_bindings(body: Block) -> Block:
    """Bindings made outside any launch exist on no core, so each statement that follows takes them in."""
    bindings: list[Assign] = []
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Assign):
            bindings.append(stmt)
            continue
        for binding in reversed(bindings):
            if is_pure(binding.value) and not binding.var.mutable:
                stmt = substitute(stmt, {binding.var: binding.value})
            elif result or not isinstance(stmt, Launch | Parallel):
                message = "a value read from memory cannot be kept from one launch to another"
                raise CompileError(message, binding.loc, _KEEP_IN_A_TENSOR)
            elif isinstance(stmt, Parallel) and _overwrites(stmt, binding.value):
                message = "a value read from memory cannot be kept through a loop that writes the same tensor"
                raise CompileError(message, binding.loc, _KEEP_IN_A_TENSOR)
            else:
                stmt = replace(stmt, body=(binding, *stmt.body))
        result.append(stmt)
    return tuple(result)


def _overwrites(loop: Parallel, value: Expr) -> bool:
    return any(share_bytes(store.buffer, read) for store in find(loop, Store) for read in buffers_in(value))


def _structure(stmt: Stmt, names: Names) -> Iterator[Stmt]:
    """Flags stay balanced only if a block runs to its end, so exits become conditions."""
    if not isinstance(stmt, For | While):
        yield stmt
        return
    exits = _exits(stmt.body)
    body, loc = stmt.body, stmt.loc
    running = Var(names.fresh("running"), DType.BOOL, mutable=True) if any(e.leaves_loop for e in exits) else None
    if exits:
        active = Var(names.fresh("active"), DType.BOOL, mutable=True)
        body = (Assign(active, TRUE, loc=loc), *_guard(body, active, running))
    if running:
        yield Assign(running, TRUE, loc=loc)
    if isinstance(stmt, For) and running:
        cursor, stop = Var(names.fresh("next"), mutable=True), Var(names.fresh("stop"))
        step = Assign(stmt.var, cursor, loc=loc), Assign(cursor, cursor + 1, loc=loc)
        yield from (Assign(cursor, stmt.start, loc=loc), Assign(stop, stmt.stop, loc=loc))
        yield While(all_of((running, compare("lt", cursor, stop))), (*step, *body), loc=loc)
    elif isinstance(stmt, While) and (running or buffers_in(stmt.condition)):
        again = Var(names.fresh("again"), DType.BOOL, mutable=True)
        test = Assign(again, call("select", running or TRUE, stmt.condition, FALSE), loc=loc)
        yield from (test, While(again, (*body, test), loc=loc))
    else:
        yield replace(stmt, body=body)


def _exits(block: Block) -> list[Exit]:
    """Inner loops are structured first, so every exit that is left belongs to this one."""
    return [stmt for stmt in walk(block) if isinstance(stmt, Exit)]


def _guard(block: Block, active: Var, running: Var | None) -> Iterator[Stmt]:
    for position, stmt in enumerate(block):
        if isinstance(stmt, Exit):
            yield Assign(active, FALSE, loc=stmt.loc)
            if running and stmt.leaves_loop:
                yield Assign(running, FALSE, loc=stmt.loc)
            return
        if _exits((stmt,)):
            yield map_blocks(stmt, lambda inner: _guard(inner, active, running))
            yield If(active, tuple(_guard(block[position + 1 :], active, running)), loc=stmt.loc)
            return
        yield stmt
