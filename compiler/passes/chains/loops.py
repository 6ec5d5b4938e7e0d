"""A group as loops over its rows and over the registers of a row."""

from functools import reduce

from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import ONE, ZERO, Names, call, cast, constant, expr
from compiler.ir.nodes import Call, Expr, Var, node
from compiler.lowering.lanes import map_leaves
from compiler.lowering.operand import Operand
from compiler.lowering.strip import lane_nodes
from compiler.operations.reduce import identity_of
from compiler.passes.chains.groups import Group
from compiler.passes.chains.members import Member
from compiler.registers.code import NotRegisters, Value
from compiler.registers.expressions import Translator, legal
from compiler.registers.function import Function
from isa_spec.dtypes import DType
from isa_spec.machine import REPEAT

_MOST_UNROLLED = 4
"""Registers in a row that needs no loop of its own, which would cost more to enter than they take."""
_LATENCY_IN_STEPS = 8
"""So many instructions issue in the time of one addition, which is as often as a running total can change."""


@node
class _Total(Expr):
    """A row's reduction, in lane 0."""

    dtype: DType


class GroupWriter:
    def __init__(self, function: Function, group: Group, names: Names) -> None:
        self.function, self.group, self.names = function, group, names
        self.stored: dict[Operand, tuple[Member, Expr]] = {}
        self.reduced: list[tuple[Member, Expr]] = []
        held: dict[Expr, Expr] = {}
        for member in group.members:
            value = map_leaves(member.value, lambda leaf: held.get(leaf, leaf))
            if member.how:
                self.reduced.append((member, value))
            else:
                held[member.dst], self.stored[member.dst] = value, (member, value)
        self.stored = {dst: work for dst, work in self.stored.items() if dst.buffer.storage not in group.unread}
        order = {id(member): position for position, member in enumerate(group.members)}
        self.results = sorted((*self.stored.values(), *self.reduced), key=lambda work: order[id(work[0])])
        self.nodes = {item: None for _, value in self.results for item in lane_nodes(value)}
        self.width = REPEAT // max((item.type.size for item in self.nodes), default=1)
        self.base_level = function.level
        self.row: Expr = ZERO
        self.in_every_lane: dict[Operand, Value] = {}

    def write(self) -> None:
        rows = self.group.shape[0]
        self.function.loc = self.group.members[0].stmt.loc
        if rows == ONE:
            return self._row()
        self.row = var = Var(self.names.fresh("row"))
        with self.function.loop(var, rows, is_independent=True):
            return self._row()

    def _row(self) -> None:
        function, width, cols = self.function, self.width, self.group.shape[1]
        known, unrolled = constant(cols), min(-(-_LATENCY_IN_STEPS // max(len(self.nodes), 1)), _MOST_UNROLLED)
        step = width * (unrolled if self.reduced and known is not None else 1)
        looped = 0 if known is None or known <= _MOST_UNROLLED * width else known // step * step
        parts: list[list[Value]] = []
        if known is None or looped:
            totals = [function.variable(self._identity(member, value)) for member, value in self.reduced]
            var = Var(self.names.fresh("register"))
            with function.loop(var, expr(looped // step) if looped else ceil_div(cols, width), is_independent=True):
                mask = None if looped else function.first(cols - var * width, width)
                inner = [self._register(var * step + first, width, mask) for first in range(0, step, width)]
                for number, total in enumerate(totals):
                    function.assign(
                        total, self._combined(number, [total, self._combined(number, [p[number] for p in inner])])
                    )
            parts.append(totals)
        for first in range(looped, known or 0, width):
            parts.append(self._register(expr(first), min(width, (known or 0) - first), None))
        for number, (member, value) in enumerate(self.reduced):
            total = self._combined(number, [part[number] for part in parts] or [self._identity(member, value)])
            self._store_result(member, value.type, total, min(known or width, width))

    def _register(self, col: Expr, lanes: int, mask: Value | None) -> list[Value]:
        """The work on one register of each operand. Returns each reduction's terms, neutral in the unused lanes."""
        function = self.function

        def leaf(item: Expr) -> Value:
            if isinstance(item, Call):
                return function.ramp(self.row * self._row_length() + col)
            assert isinstance(item, Operand)
            start, steady = item.moved(self.row, col).offset, self.base_level
            if item.strides[1]:
                return function.load("rld", item.buffer, start, steady_from=steady, lanes=lanes, mask=mask)
            if item not in self.in_every_lane or not function.hoists:
                self.in_every_lane[item] = function.load("rldb", item.buffer, start, steady_from=steady)
            return self.in_every_lane[item]

        translator = Translator(function, (value for _, value in self.results), leaf)
        values = {}
        for member, value in self.results:  # every load comes before any store, which may be to the same place
            function.loc = member.stmt.loc
            values[id(member)] = translator.value(value)
        for dst, (member, _) in self.stored.items():
            function.loc = member.stmt.loc
            function.store(
                "rst", dst.buffer, dst.moved(self.row, col).offset, values[id(member)], lanes=lanes, mask=mask
            )
        terms = [values[id(member)] for member, _ in self.reduced]
        if mask is None and (lanes == self.width or col == ZERO):
            return terms
        chosen = [mask or function.first(expr(lanes), self.width) for _ in terms]
        pairs = zip(self.reduced, chosen, terms, strict=True)
        return [function.compute(f"rsel.{v.type.raw}", m, term, self._identity(r, v)) for (r, v), m, term in pairs]

    def _row_length(self) -> int:
        length = 0 if self.row == ZERO else constant(self.group.shape[1])
        if length is None:
            raise NotRegisters("it numbers the lanes of rows whose length only a run knows")
        return length

    def _identity(self, member: Member, value: Expr) -> Value:
        return self.function.fill(identity_of(str(member.how), value.type), value.type)

    def _combined(self, number: int, terms: list[Value]) -> Value:
        member, value = self.reduced[number]
        self.function.loc = member.stmt.loc
        return reduce(lambda a, b: self.function.compute(f"r{member.how}.{value.type}", a, b), terms)

    def _store_result(self, member: Member, dtype: DType, terms: Value, lanes: int) -> None:
        function, dst, how = self.function, member.dst, str(member.how)
        fields = {} if lanes * dtype.size == REPEAT else {"lanes": lanes}
        total = function.compute(f"rreduce.{how}.{dtype}", terms, **fields)
        start, result = dst.moved(self.row).offset, _Total(dtype)
        value = legal(call(how, cast(dst, dtype), result) if member.accumulates else result, dst.dtype)
        translator = Translator(
            function, [value], lambda x: total if x == result else function.load("rldb", dst.buffer, start)
        )
        function.store("rst", dst.buffer, start, translator.value(value), lanes=1)
