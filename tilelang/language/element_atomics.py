"""Mainline's `T.atomic_add` of elements in a `T.Parallel`, gathered into one atomic copy.

for i, j in T.Parallel(m, n):                     for i, j in T.Parallel(m, n):
    T.atomic_add(C[r + i, c + j], value)    ->        terms[i, j] = value
                                                  T.atomic_add(C[r, c], terms)

Adds that do not cover a box once, in order, are left to threads.
"""

from collections.abc import Iterable
from typing import Any

from compiler.ir import build
from compiler.ir.nodes import Block, Expr, Load, Stmt, Store, Unplaced, Var, View, node
from compiler.ir.traverse import assigned_in, uses
from compiler.operations.copy import COPY
from compiler.operations.threads import DO
from tilelang.language.allocation import allocate
from tilelang.language.builder import Instruction, current
from tilelang.language.scalars import convert, from_index
from tilelang.language.tensors import Element
from tilelang.language.threads.atomics import update_of


@node
class _PendingAdd(Store):
    """An atomic add that its `T.Parallel` has yet to gather."""


def add_element(dst: Element, value: Any) -> Instruction:
    buffer = dst.tensor.buffer
    return Instruction(_PendingAdd(buffer, dst.origin, convert(value, buffer.dtype)))


def gather_adds(axes: dict[Var, Expr], body: Iterable[Stmt]) -> tuple[Block, Block]:
    """The body of a `T.Parallel` with its atomic adds made into stores, and the copies that must follow the loop."""
    inside, after = list(body), []
    for position, stmt in enumerate(inside):
        if not isinstance(stmt, _PendingAdd):
            continue
        with current().at(stmt.loc or current().loc):
            if (target := _box(stmt, axes, assigned_in(inside))) is None:
                inside[position] = DO(call=update_of("add", Load(stmt.buffer, stmt.indices), stmt.value), loc=stmt.loc)
                continue
            shape = list(map(from_index, axes.values()))
            terms = allocate(shape, stmt.buffer.dtype, Unplaced.FRAGMENT, f"{stmt.buffer.name}_terms")
        inside[position] = Store(terms.buffer, tuple(axes), stmt.value, loc=stmt.loc)
        after.append(COPY(src=terms.view, dst=target, atomic="add", loc=stmt.loc))
    return tuple(inside), tuple(after)


def _box(add: _PendingAdd, axes: dict[Var, Expr], bound_inside: set[Var]) -> View | None:
    """The elements that `add` reaches over the whole loop, if each loop variable steps along the next axis."""
    pending = list(axes)
    origin, extents = [], []
    for index in add.indices:
        var = pending.pop(0) if pending and uses(index, pending[:1]) else None
        origin.append(index if var is None else index - var)
        extents.append(build.ONE if var is None else axes[var])
    if pending or any(uses(start, {*axes, *bound_inside}) for start in origin):
        return None
    is_tile = all(build.constant(extent) for extent in axes.values())
    return View(add.buffer, tuple(origin), tuple(extents)) if is_tile else None
