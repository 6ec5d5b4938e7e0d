"""A point in a kernel's text: the domain of a statement there, and each variable as an expression over its axes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from compiler.bound.domain import MOST_POINTS, Domain, Unknown, evaluator
from compiler.ir.arithmetic import as_index
from compiler.ir.build import ZERO, call, cast, expr
from compiler.ir.fold import fold
from compiler.ir.nodes import Assign, Block, Buffer, Exit, Expr, For, Fused, If, Load, Node, Scope, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, leaves, substitute
from isa_spec.dtypes import DType
from isa_spec.machine import Memory

_Node = TypeVar("_Node", bound=Node)
_MOST_TRIPS_FOLLOWED = 1 << 15


@dataclass(frozen=True)
class Place:
    domain: Domain
    bindings: Mapping[Var, Expr]
    lanes: frozenset[Var] = frozenset()
    """The axes of the enclosing `Parallel`."""
    vector_core: Var | None = None
    """The axis over a block's vector cores, along which the cube's work is not repeated."""
    in_text_order: bool = True
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def binding(self, values: Mapping[Var, Expr]) -> "Place":
        return replace(self, bindings={**self.bindings, **values})

    def forgetting(self, variables: Iterable[Var]) -> "Place":
        """Each gets an unknown of its own, so that it does not seem equal to what it was."""
        return self.binding({var: Var(f"?{next(self.numbers)}", var.dtype) for var in variables})

    def where(self, condition: Expr) -> "Place":
        return replace(self, domain=self.domain.where(condition))

    def looping(self, var: Var, start: Expr, stop: Expr) -> tuple["Place", Var]:
        """Inside a loop whose limits are resolved, and its axis."""
        domain, axis = self.domain.with_axis(as_index(stop) - as_index(start))
        return replace(self, domain=domain).binding({var: axis + as_index(start)}), axis

    def resolved(self, node: _Node) -> _Node:
        return fold(substitute(node, self.bindings), self.domain.ranges)

    def after(self, stmt: Stmt) -> "Place":
        """Just past a statement other than a `For`, which `through` follows."""
        if isinstance(stmt, Assign):
            value = cast(self.resolved(stmt.value), stmt.var.dtype)
            may_change = any(each not in self.domain.tables for each in buffers_in(value))
            steers = not stmt.var.dtype.is_float and not self.lanes
            return self.forgetting([stmt.var]) if may_change and steers else self.binding({stmt.var: value})
        changed = assigned_in([stmt])
        mutable = [var for var in changed if var.mutable]
        if not mutable or exits(stmt) or not isinstance(stmt, If | Scope | Fused):
            return self.forgetting(changed)
        sides = [self._after_all(block).bindings for block in blocks_of(stmt)]
        known = [var for var in mutable if all(var in side for side in sides)]
        if not isinstance(stmt, If):
            return self.forgetting(changed).binding({var: sides[0][var] for var in known})
        condition = cast(self.resolved(stmt.condition), DType.BOOL)
        merged = {var: call("select", condition, sides[0][var], sides[1][var], dtype=var.dtype) for var in known}
        return self.forgetting(changed).binding(merged)

    def _after_all(self, block: Block) -> "Place":
        for stmt in block:
            self = self.after(stmt)
        return self

    def through(self, loop: For) -> tuple["Place", "Place"]:
        """At the start of a loop's body, and past the loop. Integers that it carries are followed trip by trip."""
        changed, (start, stop) = assigned_in([loop]), (self.resolved(each) for each in (loop.start, loop.stop))
        past = self.forgetting(changed)
        inside, axis = past.looping(loop.var, start, stop)
        leaving = [exit for stmt in loop.body for exit in exits(stmt)]
        if any(exit.leaves_loop for exit in leaving):
            inside = inside.where(call("eq", axis, ZERO))
        firsts = {var: value for var, value in self.bindings.items() if var in changed and var.mutable}
        if leaving or not firsts or inside.domain.is_empty or inside.domain.trips[axis] > _MOST_TRIPS_FOLLOWED:
            return inside, past
        histories = _Recurrence(inside, axis, as_index(stop) - as_index(start), firsts, loop.body).histories()
        last = expr(inside.domain.trips[axis])
        ends = {var: replace(load, indices=(*load.indices[:-1], last)) for var, load in histories.items()}
        return inside.binding(histories), past.binding(ends)


def exits(stmt: Stmt) -> list[Exit]:
    """The breaks and continues in a statement that leave it."""
    if isinstance(stmt, If | Scope):
        return [exit for block in blocks_of(stmt) for inner in block for exit in exits(inner)]
    return [stmt] if isinstance(stmt, Exit) else []


class _Recurrence:
    """The variables that a loop carries, as far as nothing but its axes and known tables goes into them."""

    def __init__(self, inside: Place, axis: Var, trips: Expr, firsts: Mapping[Var, Expr], body: Block) -> None:
        self._domain, self._axis, self._trips, self._firsts = inside.domain, axis, trips, firsts
        self._olds = {var: Var(f"%{var.name}", var.dtype) for var in firsts}
        news = inside.binding(self._olds)._after_all(body).bindings
        self._news = {var: news[var] for var in firsts if var in news and self._domain.knows(firsts[var])}
        while unknown := [var for var, new in self._news.items() if not self._is_known(new)]:
            del self._news[unknown[0]]
        used = self._domain.axes_of([trips, *self._news.values(), *(firsts[var] for var in self._news)])
        self._outer = [each for each in self._domain.trips if each in used and each != axis]
        self._shape = (*(self._domain.trips[each] for each in self._outer), self._domain.trips[axis] + 1)

    def _is_known(self, value: Expr) -> bool:
        followed = {self._olds[var] for var in self._news}
        return all(leaf in followed or self._domain.knows(leaf) for leaf in leaves(value))

    def histories(self) -> dict[Var, Load]:
        """Each variable as an element of a new table, which is filled only if something asks for its values."""
        filled, loads = cache(self._filled), {}
        for var in self._news:
            name = f"%{len(self._domain.tables)}.{var.name}"
            table = Buffer(name, var.dtype, tuple(map(expr, self._shape)), Memory.GM)
            self._domain.tables[table] = partial(lambda var: filled()[var], var)
            loads[var] = Load(table, (*self._outer, self._axis))
        return loads

    def _filled(self) -> dict[Var, np.ndarray]:
        if np.prod(self._shape, dtype=float) > MOST_POINTS:
            raise Unknown
        points: dict[Expr, np.ndarray] = dict(zip(self._outer, np.indices(self._shape[:-1], sparse=True), strict=True))
        steady = evaluator(self._domain.tables, points)
        varying = {self._axis, *self._olds.values()}
        known = {part: steady(part) for part in _steady_parts(list(self._news.values()), varying)}
        trips, state = steady(self._trips), {var: steady(self._firsts[var]) for var in self._news}
        tables = {var: np.zeros(self._shape, var.dtype.numpy) for var in self._news}
        for trip in range(self._shape[-1]):
            olds: dict[Expr, np.ndarray] = {self._olds[var]: value for var, value in state.items()}
            value_of = evaluator(self._domain.tables, known | olds | {self._axis: np.array([trip])})
            for var, table in tables.items():
                table[..., trip : trip + 1] = state[var][..., None] if self._outer else state[var]
                state[var] = np.where(trip < trips, value_of(self._news[var]), state[var])
        return tables


def _steady_parts(values: list[Expr], varying: set[Var]) -> set[Expr]:
    """The largest subexpressions that are the same in every trip."""
    parts, seen = set(), set()
    while values:
        if (value := values.pop()) not in seen:
            seen.add(value)
            if leaves(value).isdisjoint(varying):
                parts.add(value)
            else:
                values += getattr(value, "args", ()) or getattr(value, "indices", ())
    return parts
