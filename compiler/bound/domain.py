"""The points at which a statement runs: the loops around it, and the conditions that guard it.

Nothing is enumerated until it is asked for, and then only along the loops that the question depends on.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import FALSE, TRUE, constant
from compiler.ir.fold import fold
from compiler.ir.functions import apply
from compiler.ir.nodes import Buffer, Call, Const, Expr, Load, Node, Var
from compiler.ir.traverse import leaves

MOST_POINTS = 1 << 22
Tables = dict[Buffer, Callable[[], np.ndarray]]
"""Buffers whose contents are known: read-only tensors, and the histories of variables. A kernel's domains share it."""


class Unknown(Exception):
    """A value depends on data, or varies over too many points to enumerate."""


@dataclass(frozen=True)
class Domain:
    tables: Tables
    trips: Mapping[Var, int] = field(default_factory=dict)
    """Each axis counts from 0 to below this. The outermost comes first."""
    guards: tuple[Expr, ...] = ()

    @property
    def ranges(self) -> Ranges:
        return {axis: (0, trips - 1) for axis, trips in self.trips.items()}

    @property
    def is_empty(self) -> bool:
        return FALSE in self.guards

    def where(self, condition: Expr) -> "Domain":
        """The points at which a condition is sure to hold."""
        condition = fold(condition, self.ranges)
        if isinstance(condition, Call) and condition.function == "and" and condition.dtype is TRUE.dtype:
            return self.where(condition.args[0]).where(condition.args[1])
        if isinstance(condition, Const) or not self.knows(condition):
            condition = TRUE if constant(condition) else FALSE
        return self if condition == TRUE else replace(self, guards=(*self.guards, condition))

    def with_axis(self, trips: Expr) -> tuple["Domain", Var]:
        """The domain inside one more loop. Axes are named by depth, so that like loops give equal expressions."""
        axis = Var(f"%{len(self.trips)}")
        try:
            most = int(self.values([trips])[0].max())
        except Unknown:
            most = 0
        inner = replace(self, trips={**self.trips, axis: max(most, 1)})
        return inner.where(Call("lt", (axis, trips), TRUE.dtype) if most > 0 else FALSE), axis

    def knows(self, value: Node) -> bool:
        return all(leaf in self.trips or leaf in self.tables for leaf in leaves(value))

    def axes_of(self, values: Iterable[Node]) -> set[Var]:
        return {leaf for value in values for leaf in leaves(value) if isinstance(leaf, Var) and leaf in self.trips}

    def total(self, *factors: Expr) -> int:
        """The sum of the factors' product over all points, with negative factors as 0. It is 0 if unknown."""
        if self.is_empty:
            return 0
        terms = (*factors, *self.guards)
        total = math.prod(trips for axis, trips in self.trips.items() if axis not in self.axes_of(terms))
        try:
            for group in self.independent_groups(terms):
                values = self.values([terms[index] for index in group])
                total *= int(np.sum(math.prod(np.maximum(value, 0).astype(float) for value in values)))
        except Unknown:
            return 0
        return total

    def independent_groups(self, values: Iterable[Node]) -> list[list[int]]:
        """The positions of `values`, in groups that share no axis."""
        groups: list[tuple[set[Var], list[int]]] = []
        for position, value in enumerate(values):
            axes = self.axes_of([value])
            joined = [group for group in groups if group[0] & axes]
            groups = [group for group in groups if not group[0] & axes]
            members = [member for _, earlier in joined for member in earlier]
            groups.append((axes.union(*(group[0] for group in joined)), [*members, position]))
        return [members for _, members in groups]

    def values(self, exprs: Iterable[Expr]) -> list[np.ndarray]:
        """Each expression at every point of the axes that any of them uses, guards aside. The arrays are flat."""
        exprs = list(exprs)
        axes = sorted(self.axes_of(exprs), key=lambda axis: axis.name)
        shape = tuple(self.trips[axis] for axis in axes) or (1,)
        if math.prod(shape) > MOST_POINTS or not all(map(self.knows, exprs)):
            raise Unknown
        value_of = evaluator(self.tables, dict(zip(axes, np.indices(shape, sparse=True), strict=False)))
        return [np.broadcast_to(value_of(expr), shape).reshape(-1) for expr in exprs]


def evaluator(tables: Tables, known: dict[Expr, np.ndarray]) -> Callable[[Expr], np.ndarray]:
    """Expressions as arrays, given those of their variables. It adds what it computes to `known`."""

    def value_of(expr: Expr) -> np.ndarray:
        if expr not in known:
            known[expr] = computed(expr)
        return known[expr]

    def computed(expr: Expr) -> np.ndarray:
        if isinstance(expr, Const):
            return np.array([expr.value], expr.dtype.numpy)
        if isinstance(expr, Load):
            table = tables[expr.buffer]()
            table = table if len(expr.indices) == table.ndim else table.reshape(-1)
            indices = zip(map(value_of, expr.indices), table.shape, strict=True)
            return table[tuple(np.clip(index, 0, size - 1) for index, size in indices)]
        if not isinstance(expr, Call):
            raise Unknown
        return apply(expr.function, list(map(value_of, expr.args)), [arg.type for arg in expr.args], expr.dtype)

    return value_of
