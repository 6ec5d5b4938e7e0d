"""Join whole-tensor statements so that what passes between them never goes through GM.

    gemm(A, B, acc)                         fused:
    for i, j: t[i, j] = acc[i, j] + b[j]        gemm(A, B, acc)
    for i, j: C[i, j] = max(t[i, j], 0)  ->     for i, j: t = acc[i, j] + b[j]; C[i, j] = max(t, 0)

It contracts edges of the dependence graph. Two statements join if each element that they share belongs to one
point of their common index space, or to one line along the axis that they reduce, and no third statement has to run
between them. Values do not change: an intermediate is still rounded to its own type.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import networkx as nx

from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import kernel_ranges, trip_count
from compiler.analysis.regions import share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, all_of, compare, minimum
from compiler.ir.build import (
    ONE,
    TRUE,
    ZERO,
    Names,
    call,
    cast,
    const,
    element_at,
    expr,
    long_axes,
    long_extents,
    whole,
)
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    Fused,
    Kernel,
    Lanes,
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
from compiler.ir.traverse import (
    assigned_in,
    buffers_in,
    element_accesses,
    find,
    rewrite,
    statements,
    substitute,
)
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.operations.record import with_arguments
from compiler.operations.reduce import REDUCE
from compiler.options import Context
from compiler.passes.simplify import simplify_block, sink_bindings
from compiler.passes.vector_tiles.distribute import distributed
from compiler.passes.vector_tiles.flow import flow_of
from compiler.passes.vector_tiles.nest import nests_of
from compiler.passes.vector_tiles.space import Irregular, reduction_loop

_MOST_UNROLLED = 256
_Join = Callable[[Stmt, Stmt], Stmt | None]


def run(kernel: Kernel, context: Context) -> Kernel:
    if all(isinstance(stmt, Launch) for stmt in kernel.body):
        return kernel
    ranges = kernel_ranges(kernel)
    if not context.enabled("fuse"):
        return replace(kernel, body=tuple(_as_loops(kernel.body, ranges, context.names)))
    body = tuple(_as_loops(tuple(_distributed(kernel.body, ranges, context)), ranges, context.names))
    graph: nx.DiGraph = nx.DiGraph(Dependences(body, ranges).graph)
    nx.set_node_attributes(graph, dict(enumerate(body)), "stmt")
    _contract_all(graph, lambda: sorted(graph.edges), _join)
    flows = _Flows(graph, kernel, ranges, context)
    _contract_all(graph, flows.candidates, flows.join)
    flows.explain()
    fused = [graph.nodes[node]["stmt"] for node in nx.lexicographical_topological_sort(graph)]
    for position, stmt in enumerate(fused):
        if isinstance(stmt, Parallel):
            fused[position] = forward_stores(stmt, private_buffers(stmt, fused, kernel), context.names)
    return replace(kernel, body=tuple(fused))


def _distributed(block: Block, ranges: Ranges, context: Context) -> Iterator[Stmt]:
    for stmt in block:
        pieces = distributed(stmt, ranges, context.names)
        if pieces != (stmt,):
            context.explain("fuse", "take this nest as flat loops and reductions", stmt.loc)
        yield from pieces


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
    """Fills, copies and reductions of one element as loops, and loops of whole-tensor statements unrolled."""
    for stmt in block:
        if isinstance(stmt, Map):
            yield _loop_over(stmt.dst, stmt.value, stmt, names)
        elif isinstance(stmt, Op) and stmt.operation is COPY:
            yield _loop_over(stmt["dst"], Lanes(stmt["src"]), stmt, names)
        elif isinstance(stmt, Op) and stmt.operation is REDUCE and not (loop := reduction_loop(stmt, names)).reduced:
            yield Parallel(tuple(loop.extents), tuple(loop.extents.values()), loop.body, loc=stmt.loc)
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
                yield from _as_loops(sink_bindings(simplify_block(body, ranges)), ranges, names)
        else:
            yield stmt


def _loop_over(dst: View, value: Expr, stmt: Stmt, names: Names) -> Parallel:
    """`value` reads one view at most."""
    (source,) = find(value, Lanes) or [Lanes(dst)]
    src = source.view
    if len(long_axes(dst)) != len(long_axes(src)):
        raise CompileError("a copy between tensors needs the same number of long axes on both sides", stmt.loc)
    variables = [Var(names.fresh("i")) for _ in long_axes(dst)]
    extents, load = map(minimum, long_extents(dst), long_extents(src)), element_at(src, variables)
    value = cast(rewrite(value, partial(_replacing, source, load)), dst.buffer.dtype)
    zero = const(0, dst.buffer.dtype)
    if isinstance(stmt, Op) and stmt.args.get("pad", zero) != zero:  # a load outside its tensor gives 0 by itself
        limits = zip(load.indices, src.buffer.shape, strict=True)
        inside = all_of(
            test for index, size in limits for test in (compare("ge", index, 0), compare("lt", index, size))
        )
        value = call("select", inside, value, stmt["pad"], dtype=dst.buffer.dtype)
    store = Store(dst.buffer, element_at(dst, variables).indices, value, loc=stmt.loc)
    return Parallel(tuple(variables), tuple(extents), (store,), loc=stmt.loc)


def _contract_all(graph: nx.DiGraph, pairs: Callable[[], Iterable[tuple[int, int]]], join: _Join) -> None:
    while pair := next(((a, b) for a, b in pairs() if _contract(graph, a, b, join)), None):
        nx.contracted_nodes(graph, *pair, self_loops=False, copy=False)


def _contract(graph: nx.DiGraph, first: int, second: int, join: _Join) -> bool:
    """Put the two statements, joined, in the first one's node, if they can join."""
    joined = join(graph.nodes[first]["stmt"], graph.nodes[second]["stmt"])
    if joined is None or _has_detour(graph, first, second) or nx.has_path(graph, second, first):
        return False
    graph.nodes[first]["stmt"] = joined
    return True


def _has_detour(graph: nx.DiGraph, first: int, second: int) -> bool:
    return any(nx.has_path(graph, node, second) for node in graph[first] if node != second)


class _Flows:
    """Joins loops of different shapes, and reductions, wherever `vector_tiles` can tile them as one."""

    def __init__(self, graph: nx.DiGraph, kernel: Kernel, ranges: Ranges, context: Context) -> None:
        self.graph, self.kernel, self.ranges, self.context = graph, kernel, ranges, context
        self._verdicts: dict[tuple[Block, frozenset[Buffer]], str | None] = {}

    def _statement(self, node: int) -> Stmt:
        return self.graph.nodes[node]["stmt"]

    def candidates(self) -> Iterator[tuple[int, int]]:
        """Statements that depend on one another, and then a reduction and a neighbour that reads what it reads."""
        yield from sorted(self.graph.edges)
        for first, second in pairwise(sorted(self.graph)):
            pair = self._statement(first), self._statement(second)
            if any(map(_reduces, pair)) and not set(buffers_in(pair[0])).isdisjoint(buffers_in(pair[1])):
                yield first, second

    def join(self, first: Stmt, second: Stmt) -> Stmt | None:
        if self._obstacle(first, second) is not None:
            return None
        return Fused((*_members(first), *_members(second)), loc=first.loc)

    def _obstacle(self, first: Stmt, second: Stmt) -> str | None:
        members = (*_members(first), *_members(second))
        if any(isinstance(stmt, Op) and stmt.operation is GEMM for stmt in members):
            return "only element-wise loops over a gemm's whole result join it"
        others = [stmt for stmt in map(self._statement, self.graph) if stmt is not first and stmt is not second]
        outside = {buffer.storage for buffer in buffers_in(others)}.union(self.kernel.params)
        needed = frozenset(buffer.storage for buffer in buffers_in(members) if buffer.storage in outside)
        if (members, needed) not in self._verdicts:
            try:
                nests_of(flow_of(members, needed, self.ranges, self.context.names.copy()))
                self._verdicts[members, needed] = None
            except Irregular as reason:
                self._verdicts[members, needed] = str(reason)
        return self._verdicts[members, needed]

    def explain(self) -> None:
        for node in sorted(self.graph):
            stmt = self._statement(node)
            inner = (each for each in statements(_members(stmt)) if isinstance(each, Store | Op))
            if len(lines := sorted({each.loc.line for each in inner if each.loc})) > 1:
                self.context.explain("fuse", f"run lines {', '.join(map(str, lines))} as one, tile by tile", stmt.loc)
            for earlier in sorted(self.graph.predecessors(node)):
                other = self._statement(earlier)
                why = self._obstacle(other, stmt) or "another statement has to run between them"
                line = f" at line {other.loc.line}" if other.loc else ""
                self.context.explain("fuse", f"join this to the statement{line}: {why}", stmt.loc, taken=False)


def _members(stmt: Stmt) -> Block:
    return stmt.body if isinstance(stmt, Fused) else (stmt,)


def _reduces(stmt: Stmt) -> bool:
    return any(isinstance(each, Op) and each.operation is REDUCE for each in _members(stmt))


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
