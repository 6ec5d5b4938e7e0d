"""Loops that nest or accumulate, as the flat loops and reductions that they amount to.

    for i in parallel(m):                  for i in parallel(m): s[i] = 0
        s[i] = 0                           for i, j in parallel(m, n): terms[i, j] = X[i, j]
        for j in range(n):          ->     reduce(terms, s, add, accumulate)
            s[i] = s[i] + X[i, j]

Fusion then joins them again, and `terms` never reaches GM. Only the order of a sum changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ONE, ZERO, Names, cast, view, whole
from compiler.ir.nodes import Assign, Block, Buffer, Call, Expr, For, If, Load, Parallel, Stmt, Store, Var
from compiler.ir.traverse import (
    assigned_in,
    buffers_in,
    element_accesses,
    find,
    is_pure,
    statements,
    substitute,
    uses,
    walk,
)
from compiler.operations.reduce import REDUCE
from compiler.passes.vector_tiles.flow import flow_of
from compiler.passes.vector_tiles.nest import nests_of
from compiler.passes.vector_tiles.space import Irregular
from isa_spec.dtypes import DType
from isa_spec.machine import Memory


def distributed(stmt: Stmt, ranges: Ranges, names: Names) -> Block:
    """The statement itself, unless all of it can become vector work in this way."""
    if not isinstance(stmt, For | Parallel) or any(var.mutable for var in assigned_in(stmt.body)):
        return (stmt,)
    if not all(isinstance(inner, Assign | Store | If | For | Parallel) for inner in statements(stmt.body)):
        return (stmt,)
    try:
        pieces = tuple(_flat(_as_parallel(stmt), names))
        for piece in pieces if pieces != (stmt,) else ():
            if not isinstance(piece, Parallel) or any(extent != ONE for extent in piece.extents):
                nests_of(flow_of([piece], [each.storage for each in buffers_in(piece)], ranges, names.copy()))
    except Irregular:
        return (stmt,)
    return pieces


def _as_parallel(loop: For | Parallel) -> Parallel:
    """A `Parallel` means its plain loops too, so this claims nothing."""
    if isinstance(loop, Parallel):
        return loop
    if loop.start != ZERO or not is_pure(loop.stop):
        raise Irregular("its loop does not count from 0 to a known end")
    return Parallel((loop.var,), (loop.stop,), loop.body, loc=loop.loc)


def _flat(loop: Parallel, names: Names) -> Iterator[Stmt]:
    if not any(isinstance(stmt, For | Parallel) for stmt in loop.body):
        yield from _reductions(loop, names)
        return
    if len(loop.body) > 1:
        loop = _with_variables_in_tensors(loop, names)
        _require_independent(loop)
    for is_nest, run in groupby(loop.body, lambda stmt: isinstance(stmt, For | Parallel)):
        if not is_nest:
            yield from _reductions(replace(loop, body=tuple(run)), names)
        for inner in (_as_parallel(stmt) for stmt in run if isinstance(stmt, For | Parallel)):
            if any(
                uses(extent, [*loop.vars, *assigned_in(loop.body)]) or not is_pure(extent) for extent in inner.extents
            ):
                raise Irregular("the length of an inner loop varies")
            yield from _flat(
                Parallel(loop.vars + inner.vars, loop.extents + inner.extents, inner.body, loc=inner.loc), names
            )


def _scratch(name: str, dtype: DType, shape: tuple[Expr, ...], stmt: Stmt, names: Names) -> Buffer:
    return Buffer(names.fresh(name), dtype, shape, Memory.GM, loc=stmt.loc)


def _with_variables_in_tensors(loop: Parallel, names: Names) -> Parallel:
    """Each iteration gets an element of its own for every variable that its statements share."""
    bound = [stmt for stmt in loop.body if isinstance(stmt, Assign)]
    elements = {s.var: Load(_scratch(s.var.name, s.var.dtype, loop.extents, s, names), loop.vars) for s in bound}

    def stored(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Assign):
            return stmt
        return Store(elements[stmt.var].buffer, loop.vars, cast(stmt.value, stmt.var.dtype), loc=stmt.loc)

    return replace(loop, body=substitute(tuple(map(stored, loop.body)), elements))


def _require_independent(loop: Parallel) -> None:
    """Each axis must be the same index of every access to a tensor that is written."""
    accesses = element_accesses(loop.body)
    for store in find(loop.body, Store):
        others = [access for access in accesses if access.buffer.storage == store.buffer.storage]
        for var in (var for var, extent in zip(loop.vars, loop.extents, strict=True) if extent != ONE):
            at = store.indices.index(var) if var in store.indices else None
            if at is None or any(other.buffer != store.buffer or other.indices[at] != var for other in others):
                raise Irregular(f"iterations share elements of {store.buffer.name}")


def _reductions(loop: Parallel, names: Names) -> Iterator[Stmt]:
    body: list[Stmt] = []
    after: list[Stmt] = []
    for stmt in loop.body:
        found = _accumulation(stmt, loop) if isinstance(stmt, Store) else None
        axes = dict(zip(loop.vars, loop.extents, strict=True))
        if not found or not isinstance(stmt, Store) or all(var in stmt.indices or axes[var] == ONE for var in axes):
            body.append(stmt)
            continue
        how, term = found
        source = _scratch(f"{stmt.buffer.name}_terms", stmt.buffer.dtype, loop.extents, stmt, names)
        body.append(Store(source, loop.vars, cast(term, source.dtype), loc=stmt.loc))
        *inner, last = (var for var in reversed(loop.vars) if var not in stmt.indices)
        for var in inner:
            axis = list(axes).index(var)
            del axes[var]
            partial = _scratch(f"{stmt.buffer.name}_partial", source.dtype, tuple(axes.values()), stmt, names)
            after.append(REDUCE(src=whole(source), dst=whole(partial), axis=axis, how=how, loc=stmt.loc))
            source = partial
        origin = [ZERO if index in axes else index for index in stmt.indices]
        dst = view(
            stmt.buffer, origin, [axes.get(index, ONE) if isinstance(index, Var) else ONE for index in stmt.indices]
        )
        axis = list(axes).index(last)
        after.append(REDUCE(src=whole(source), dst=dst, axis=axis, how=how, accumulate=True, loc=stmt.loc))
    yield replace(loop, body=tuple(body))
    yield from after


def _accumulation(store: Store, loop: Parallel) -> tuple[str, Expr] | None:
    """How, and with what, if the store only adds into an element that several iterations share."""
    own, value = Load(store.buffer, store.indices), store.value
    if not isinstance(value, Call) or value.function not in ("add", "max", "min") or own not in value.args:
        return None
    kept = [
        index for index in store.indices if uses(index, [*loop.vars, *assigned_in(loop.body)]) or not is_pure(index)
    ]
    touches = [a for a in walk(loop.body) if isinstance(a, Load | Store) and a.buffer.storage == store.buffer.storage]
    is_shared = any(var not in kept and extent != ONE for var, extent in zip(loop.vars, loop.extents, strict=True))
    if len(touches) != 2 or not is_shared or kept != [var for var in loop.vars if var in kept]:
        return None
    return (
        (value.function, value.args[value.args[0] == own])
        if value.dtype is store.buffer.dtype is not DType.BOOL
        else None
    )
