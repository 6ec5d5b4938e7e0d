"""Take the matrix products of a thread-level kernel out of its region, so that the cube core runs them.

    threads: copy(A, a); b[t] = ...; gemm(a, b, c)   ->   copy(A, a); threads: b[t] = ...; gemm(a, b, c)

A thread's registers end with its region, so this is done only if no thread carries a value past a product.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from compiler.analysis.liveness import Liveness
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import constant
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    For,
    If,
    Node,
    Op,
    Parallel,
    Stmt,
    Store,
    Threads,
    Unplaced,
    Var,
)
from compiler.ir.thread_functions import ACCESSES
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, leaves, map_blocks, statements, uses
from compiler.operations.matrix import GEMM
from compiler.operations.threads import DO
from compiler.simt.regions import Divergence, effects_in, is_local, own_exits, touches


def _multiplies(stmt: Stmt) -> bool:
    return any(isinstance(each, Op) and each.operation is GEMM for each in statements([stmt]))


def around_products(region: Threads, ranges: Ranges) -> Block | None:
    """Tile statements and smaller regions that mean the same; None if there are none."""
    divergence, written = Divergence(region), {touch.buffer.storage for touch in touches(region.body) if touch.writes}

    def needs_threads(stmt: Stmt) -> bool:
        if uses(stmt, region.vars) or effects_in(stmt) or any(map(is_local, buffers_in(stmt))):
            return True
        if isinstance(stmt, Parallel):
            is_plain = all(isinstance(s, Store | If | Assign) for s in statements(stmt.body))
            return not is_plain or divergence.varies(*(leaves(stmt) - assigned_in([stmt]))) or _has_variables(stmt)
        if blocks_of(stmt):
            return divergence.diverges(stmt) or any(needs_threads(s) for inner in blocks_of(stmt) for s in inner)
        rereads = isinstance(stmt, Assign) and any(each.storage in written for each in buffers_in(stmt))
        return isinstance(stmt, Store) or rereads or divergence.varies(stmt) or _has_variables(stmt)

    def cut(block: Block) -> Iterator[Stmt]:
        for is_product, group in groupby(block, _multiplies):
            run = list(group)
            places = [at for at, stmt in enumerate(run) if needs_threads(stmt) and not _is_barrier(stmt)]
            if is_product:
                yield from (map_blocks(stmt, cut) for stmt in run)
                continue
            first, end = (places[0], places[-1] + 1) if places else (0, 0)
            inside = [replace(region, body=tuple(run[first:end]))] if places else []
            yield from (stmt for stmt in (*run[:first], *inside, *run[end:]) if not _is_barrier(stmt))

    around = [stmt for stmt in statements(region.body) if _multiplies(stmt)]
    if not around or any(map(_orders_blocks, effects_in(region))):
        return None
    if not all(isinstance(stmt, For | If | Op) and not divergence.diverges(stmt) for stmt in around):
        return None
    if any(any(own_exits(inner)) for stmt in around for inner in blocks_of(stmt)):
        return None
    body = tuple(cut(region.body))
    parts = [stmt for stmt in statements(body) if isinstance(stmt, Threads)]
    return body if all(_is_closed(part, body, ranges) for part in parts) and not _leaks(body) else None


def _orders_blocks(call: Call) -> bool:
    """A fence among the threads would not cover what the cube core has written."""
    has_order = call.function in ACCESSES and bool(constant(call.args[-1]))
    return has_order or call.function in ("sync_grid", "fence_device")


def _is_barrier(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation is DO and getattr(stmt["call"], "function", "") == "sync_threads"


def _has_variables(stmt: Stmt) -> bool:
    return any(isinstance(leaf, Var) and leaf.mutable for leaf in leaves(stmt))


def _outside(block: Block, part: Threads | None) -> Iterator[Node]:
    """The names that a block uses outside one region, or with None outside all."""
    for stmt in block:
        if not blocks_of(stmt) or (isinstance(stmt, Threads) and part is not None and stmt is not part):
            yield from leaves(stmt)
        elif not isinstance(stmt, Threads):
            yield from leaves(map_blocks(stmt, lambda _: ()))
            yield from (leaf for inner in blocks_of(stmt) for leaf in _outside(inner, part))


def _leaks(body: Block) -> bool:
    """Whether something of a thread's own is left outside the regions."""
    names = _outside(body, None)
    return any(
        name.mutable if isinstance(name, Var) else isinstance(name, Buffer) and name.memory is Unplaced.LOCAL
        for name in names
    )


def _is_closed(part: Threads, body: Block, ranges: Ranges) -> bool:
    """Whether each variable and local array of a region starts and ends its life there."""
    own = assigned_in(part.body)
    if not own.isdisjoint(_outside(body, part)) or any(map(is_local, Liveness(part.body, ranges).exposed_at_start)):
        return False
    return all(_starts_afresh(part.body, var) for var in own if var.mutable)


def _starts_afresh(block: Block, var: Var) -> bool:
    first, *others = (stmt for stmt in block if uses(stmt, [var]))
    if isinstance(first, Assign):
        return first.var == var and not uses(first.value, [var])
    holders = [inner for inner in blocks_of(first) if any(uses(stmt, [var]) for stmt in inner)]
    is_within = not others and bool(holders) and not uses(map_blocks(first, lambda _: ()), [var])
    return is_within and all(_starts_afresh(inner, var) for inner in holders)
