"""Every execution of each instruction at once: blocks and the trips of loops are the axes of NumPy arrays."""

from collections.abc import Iterator, Mapping

import numpy as np

from compiler.ir.functions import apply
from compiler.ir.nodes import Assign, Block, Call, Const, Expr, For, If, Instr, Stmt, Var
from compiler.ir.traverse import assigned_in, leaves, operands_of, rewrite_statements, statements

MOST_POINTS = 1 << 23
_MOST_STEPS = 2048
"""Trips that are followed one by one, because they pass variables on."""

Values = dict[Var, np.ndarray]
Executions = Iterator[tuple[Instr, np.ndarray, Values]]


class Unknown(Exception):
    """Only a run can tell this value."""


def value_of(value: Expr, values: Mapping[Var, np.ndarray]) -> np.ndarray:
    match value:
        case Const():
            return np.array([value.value], value.dtype.numpy)
        case Var() if value in values:
            return values[value]
        case Call():
            args = [value_of(arg, values) for arg in value.args]
            return apply(value.function, args, [arg.type for arg in value.args], value.dtype)
    raise Unknown


class Unrolling:
    def __init__(self) -> None:
        self._steps_left = _MOST_STEPS

    def instructions(self, block: Block, values: Values, runs: np.ndarray) -> Executions:
        """Each instruction, where it surely runs, and the scalars that are known there. It updates `values`."""
        for stmt in block:
            try:
                match stmt:
                    case Instr():
                        yield stmt, runs, values
                    case Assign():
                        values[stmt.var] = value_of(stmt.value, values)
                    case If():
                        taken = value_of(stmt.condition, values).astype(bool)
                        yield from self._where(stmt.then, values, runs & taken)
                        yield from self._where(stmt.orelse, values, runs & ~taken)
                    case For():
                        yield from self._loop(stmt, values, runs)
                    case _:
                        raise Unknown
            except Unknown:
                _forget(stmt, values)

    def _where(self, block: Block, values: Values, runs: np.ndarray) -> Executions:
        """A block that only some points run. The others keep their variables."""
        inner = dict(values)
        yield from self.instructions(block, inner, runs)
        for var, old in list(values.items()):
            if var not in inner:
                del values[var]
            elif inner[var] is not old:
                values[var] = np.where(runs, inner[var], old)

    def _loop(self, loop: For, values: Values, runs: np.ndarray) -> Executions:
        start, stop = value_of(loop.start, values), value_of(loop.stop, values)
        wanted = int(np.where(runs, stop - start, 0).max())
        trips = min(wanted, MOST_POINTS // runs.size)
        if trips <= 0:
            return
        index = start + np.arange(trips).reshape(-1, *[1] * runs.ndim)
        inside = runs & (index < stop)
        carried = {var for var in assigned_in(loop.body) if var.mutable and var in values}
        entering: list[Values] = []
        if carried and trips == wanted <= self._steps_left:
            self._steps_left -= trips
            updates = _updates_of(carried, loop.body)
            for trip in range(trips):
                entering.append({var: np.broadcast_to(values[var], runs.shape) for var in carried & values.keys()})
                values[loop.var] = index[trip]
                for _ in self._where(updates, values, inside[trip]):
                    pass
        else:
            _forget(loop, values)
        stacked = {var: np.stack([each[var] for each in entering]) for var in carried & values.keys()}
        yield from self.instructions(loop.body, {**values, **stacked, loop.var: index}, inside)


def _forget(stmt: Stmt, values: Values) -> None:
    for var in assigned_in([stmt]):
        values.pop(var, None)


def _updates_of(carried: set[Var], body: Block) -> Block:
    """The statements of `body` that those variables depend on."""
    needed, count = set(carried), 0
    while count < (count := len(needed)):
        for stmt in statements(body):
            if assigned_in([stmt]) & needed:
                needed |= {leaf for each in operands_of(stmt) for leaf in leaves(each) if isinstance(leaf, Var)}
    return rewrite_statements(body, lambda stmt: [stmt] if assigned_in([stmt]) & needed else [])
