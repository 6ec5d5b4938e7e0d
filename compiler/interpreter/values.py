"""Expressions. A value is an array with an element for each lane, or with one that serves for all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from compiler.interpreter.errors import InterpreterError
from compiler.interpreter.memory import Box, Indices
from compiler.ir.functions import CONVERSIONS, apply
from compiler.ir.nodes import Buffer, Call, Const, Expr, Lanes, Load, Spread, Var
from isa_spec.machine import REPEAT, Memory

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

_ONE_LANE = np.ones(1, bool)


@dataclass(frozen=True)
class Evaluator:
    core: CoreState
    active: np.ndarray = field(default_factory=lambda: _ONE_LANE)
    """The lanes whose values are wanted. No others touch memory."""
    destination: Box | None = None
    """Of the `Map` that is being evaluated."""

    def where(self, condition: np.ndarray) -> Evaluator:
        return replace(self, active=self.active & (condition != 0))

    def evaluate(self, expr: Expr) -> np.ndarray:
        match expr:
            case Const():
                return np.array([expr.value], expr.dtype.numpy)
            case Var():
                return self._variable(expr)
            case Call():
                return self._call(expr)
            case Load():
                indices = self.indices(expr.indices)
                return self.core.load_where(expr.buffer, indices, self.reaching(expr.buffer, indices))
            case Lanes():
                return self._lanes(expr)
        raise TypeError(f"{type(expr).__name__} has no meaning")

    def indices(self, exprs: Iterable[Expr]) -> Indices:
        return [self.evaluate(expr).astype(np.int64) for expr in exprs]

    def reaching(self, buffer: Buffer, indices: Indices) -> np.ndarray:
        """The lanes in which an access to these elements takes place."""
        if self.core.guarded and buffer.memory is Memory.GM:
            return self.active & self.core.inside(buffer, indices)
        return self.active

    def _variable(self, var: Var) -> np.ndarray:
        if var in self.core.variables:
            return self.core.variables[var]
        if not var.mutable:
            raise InterpreterError(f"{var.name} has no value on {self.core.name}")
        return np.zeros(1, var.dtype.numpy)

    def _call(self, call: Call) -> np.ndarray:
        if call.function == "lane":
            return np.arange(len(self.active)).astype(call.dtype.numpy)
        if call.function == "select":
            condition = self.evaluate(call.args[0]) != 0
            sides = zip((condition, ~condition), call.args[1:], strict=True)
            args = [condition, *(self.where(chosen).evaluate(side) for chosen, side in sides)]
        else:
            args = [self.evaluate(arg) for arg in call.args]
        if call.function in CONVERSIONS:
            return self.core.convert(args[0], call.args[0].type, call.dtype, CONVERSIONS[call.function])
        return apply(call.function, args, [arg.type for arg in call.args], call.dtype)

    def _lanes(self, operand: Lanes) -> np.ndarray:
        assert self.destination is not None, "the verifier keeps lanes inside maps"
        box, lane = self.core.box(operand.view), np.arange(len(self.active))
        columns = self.destination.extents[-1] if self.destination.extents else 1
        if operand.spread in (Spread.BITS, Spread.REPEAT_BITS):
            if operand.spread is Spread.REPEAT_BITS:
                lane %= REPEAT // self.destination.buffer.dtype.size
            return np.unpackbits(self.core.raw(box, lane.max() // 8 + 1), bitorder="little")[lane] != 0
        positions = {Spread.FLAT: lane, Spread.ROW: lane % columns, Spread.COLUMN: lane // columns}[operand.spread]
        if positions.max() >= box.size:
            raise InterpreterError(f"a map reads {positions.max() + 1} elements of a view that has {box.size}")
        return self.core.load(box.buffer, box.indices_at(positions)).reshape(-1)
