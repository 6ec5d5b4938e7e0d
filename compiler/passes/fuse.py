"""Join whole-tensor statements so that what passes between them never goes through GM.

    gemm(A, B, acc)                         fused:
    for i, j: t[i, j] = acc[i, j] + b[j]        gemm(A, B, acc)
    for i, j: C[i, j] = max(t[i, j], 0)  ->     for i, j: t = acc[i, j] + b[j]; C[i, j] = max(t, 0)

It contracts edges of the dependence graph. Two statements join if each element that they share belongs to one
point of their common index space, and no third statement has to run between them. Values do not change: an
intermediate is still rounded to its own type.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx

from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import kernel_ranges, trip_count
from compiler.analysis.regions import share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, compare, minimum
from compiler.ir.build import ONE, TRUE, ZERO, Names, cast, expr, whole
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    Fused,
    Kernel,
    Launch,
    Load,
    Map,
    Node,
    Op,
    Parallel,
    Stmt,
    Store,
    Var,
    View,
)
from compiler.ir.traverse import assigned_in, buffers_in, element_accesses, find, rewrite, statements, substitute
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.operations.record import with_arguments
from compiler.options import Context
from compiler.passes.simplify import simplify_block

_MOST_UNROLLED = 256


def run(kernel: Kernel, context: Context) -> Kernel:
    if all(isinstance(stmt, Launch) for stmt in kernel.body):
        return kernel
    ranges = kernel_ranges(kernel)
    body = tuple(_as_loops(kernel.body, ranges, context.names))
    if not context.enabled("fuse"):
        return replace(kernel, body=body)
    graph: nx.DiGraph = nx.DiGraph(Dependences(body, ranges).graph)
    nx.set_node_attributes(graph, dict(enumerate(body)), "stmt")
    while edge := next((edge for edge in sorted(graph.edges) if _contract(graph, *edge)), None):
        nx.contracted_nodes(graph, edge[0], edge[1], self_loops=False, copy=False)
    fused = [graph.nodes[node]["stmt"] for node in nx.lexicographical_topological_sort(graph)]
    for position, stmt in enumerate(fused):
        if isinstance(stmt, Parallel):
            fused[position] = forward_stores(stmt, private_buffers(stmt, fused, kernel), context.names)
    return replace(kernel, body=tuple(fused))


def private_buffers(stmt: Stmt, body: Sequence[Stmt], kernel: Kernel) -> set[Buffer]:
    """The scratch tensors that no other statement of `body` touches."""
    seen = {buffer.storage for other in body if other is not stmt for buffer in buffers_in(other)}
    return {buffer for buffer in buffers_in(stmt) if not buffer.alias_of} - seen - set(kernel.params)


def forward_stores(loop: Parallel, private: set[Buffer], names: Names) -> Parallel:
    """Each private element that is stored and then only read back at the same index becomes a binding."""
    body = list(loop.body)
    for position, stmt in enumerate(body):
        if not isinstance(stmt, Store) or stmt.buffer not in private or not _is_one_to_one(stmt, loop):
            continue
        own = Load(stmt.buffer, stmt.indices)
        earlier = [*body[:position], stmt.value]
        later = [item for item in element_accesses(body[position + 1 :]) if share_bytes(item.buffer, stmt.buffer)]
        if all(item == own for item in later) and stmt.buffer not in {b.storage for b in buffers_in(earlier)}:
            var = Var(names.fresh(f"{stmt.buffer.name}_value"), stmt.buffer.dtype)
            body[position] = Assign(var, stmt.value, loc=stmt.loc)
            body[position + 1 :] = rewrite(tuple(body[position + 1 :]), partial(_replacing, own, var))
    return replace(loop, body=tuple(body))


def _replacing(old: Node, new: Node, item: Node) -> Node:
    return new if item == old else item


def _as_loops(block: Block, ranges: Ranges, names: Names) -> Iterator[Stmt]:
    """Fills and copies as the element-wise loops that they are, and loops of whole-tensor statements unrolled."""
    for stmt in block:
        if isinstance(stmt, Map):
            yield _loop_over(stmt.dst, stmt.value, stmt, names)
        elif isinstance(stmt, Op) and stmt.operation is COPY:
            yield _loop_over(stmt["dst"], stmt["src"], stmt, names)
        elif isinstance(stmt, For) and any(isinstance(s, Op | Map | Parallel | Launch) for s in statements(stmt.body)):
            trips = trip_count(stmt)
            if trips is None or trips > _MOST_UNROLLED:
                message = f"a loop around whole-tensor statements needs a constant count of at most {_MOST_UNROLLED}"
                raise CompileError(message, stmt.loc, "make it an axis of T.Parallel, or a batch axis of T.gemm")
            for trip in range(trips):
                own = {
                    var: replace(var, name=names.fresh(var.name)) for var in sorted(assigned_in(stmt.body), key=repr)
                }
                body = substitute(stmt.body, {**own, stmt.var: stmt.start + trip})
                yield from _as_loops(simplify_block(body, ranges), ranges, names)
        else:
            yield stmt


def _loop_over(dst: View, source: View | Expr, stmt: Stmt, names: Names) -> Parallel:
    src = source if isinstance(source, View) else dst
    axes = [[n for n, extent in enumerate(view.extents) if extent != ONE] for view in (dst, src)]
    if len(axes[0]) != len(axes[1]):
        raise CompileError("a copy between tensors needs the same number of long axes on both sides", stmt.loc)
    variables = [Var(names.fresh("i")) for _ in axes[0]]

    def indices(view: View, long_axes: list[int]) -> tuple[Expr, ...]:
        steps = dict(zip(long_axes, variables, strict=True))
        return tuple(start + steps.get(axis, ZERO) for axis, start in enumerate(view.origin))

    extents = (minimum(dst.extents[d], src.extents[s]) for d, s in zip(*axes, strict=True))
    value = Load(src.buffer, indices(src, axes[1])) if isinstance(source, View) else source
    store = Store(dst.buffer, indices(dst, axes[0]), cast(value, dst.buffer.dtype), loc=stmt.loc)
    return Parallel(tuple(variables), tuple(extents), (store,), loc=stmt.loc)


def _contract(graph: nx.DiGraph, first: int, second: int) -> bool:
    """Put the two statements, joined, in the first one's node, if they can join."""
    joined = _join(graph.nodes[first]["stmt"], graph.nodes[second]["stmt"])
    if joined is None or any(nx.has_path(graph, node, second) for node in graph[first] if node != second):
        return False
    graph.nodes[first]["stmt"] = joined
    return True


def _join(first: Stmt, second: Stmt) -> Stmt | None:
    match first, second:
        case Parallel() as producer, Parallel() as consumer:
            return _join_loops(producer, consumer)
        case Parallel() as fill, Op() as gemm if gemm.operation is GEMM:
            return with_arguments(gemm, init=TRUE) if _clears(fill, gemm["c"]) else None
        case Op() as gemm, Parallel() as loop if gemm.operation is GEMM:
            return _with_epilogue(gemm, loop)
        case Fused(body=(Op() as gemm, Parallel() as epilogue)), Parallel() as loop:
            return _with_epilogue(gemm, _join_loops(epilogue, loop))
    return None


def _with_epilogue(gemm: Op, loop: Parallel | None) -> Fused | None:
    return Fused((gemm, loop), loc=gemm.loc) if loop and _is_epilogue(gemm, loop) else None


def _join_loops(first: Parallel, second: Parallel) -> Parallel | None:
    if first.extents != second.extents:
        return None
    loop = replace(first, body=first.body + substitute(second.body, dict(zip(second.vars, first.vars, strict=True))))
    return loop if is_pointwise(loop) else None


def is_pointwise(loop: Parallel) -> bool:
    """Whether each element that the loop writes is touched by one iteration only."""
    stores = find(loop.body, Store)
    accesses = element_accesses(loop.body)
    return not any(var.mutable for var in assigned_in(loop.body)) and all(
        _is_one_to_one(store, loop)
        and all(
            (a.buffer, a.indices) == (store.buffer, store.indices)
            for a in accesses
            if share_bytes(a.buffer, store.buffer)
        )
        for store in stores
    )


def _is_one_to_one(store: Store, loop: Parallel) -> bool:
    """Whether the store's indices are the loop's variables, and all lie inside the tensor."""
    own: dict[Expr, Expr] = {var: extent for var, extent in zip(loop.vars, loop.extents, strict=True) if extent != ONE}
    moving = [pair for pair in zip(store.indices, store.buffer.shape, strict=True) if not isinstance(pair[0], Const)]
    if Counter(index for index, _ in moving) != Counter(own.keys()):
        return False
    return all(compare("le", own[index], size) == TRUE for index, size in moving)


def identity_indices(loop: Parallel) -> tuple[Expr, ...]:
    return tuple(ZERO if extent == ONE else var for var, extent in zip(loop.vars, loop.extents, strict=True))


def _clears(loop: Parallel, result: View) -> bool:
    zero = Store(result.buffer, identity_indices(loop), cast(expr(0), result.buffer.dtype), loc=loop.body[0].loc)
    return result == whole(result.buffer) and loop.extents == result.extents and loop.body == (zero,)


def _is_epilogue(gemm: Op, loop: Parallel) -> bool:
    result = gemm["c"]
    if result != whole(result.buffer) or loop.extents != result.extents or not is_pointwise(loop):
        return False
    stores = find(loop.body, Store)
    if any(share_bytes(store.buffer, gemm[name].buffer) for store in stores for name in "ab"):
        return False
    shared = [item for item in element_accesses(loop.body) if share_bytes(item.buffer, result.buffer)]
    return all((item.buffer, item.indices) == (result.buffer, identity_indices(loop)) for item in shared)
