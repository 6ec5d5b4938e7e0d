"""Whether an author's flags keep to program order: each wait comes after, in the text's order, the set that it takes.

Only then does a kernel mean what its statements mean in turn, so that other flags can replace its own. A wait that
is issued before its set makes earlier statements follow later ones.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from compiler.analysis.ranges import after, inside, trip_count
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import constant, expr
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Const, Expr, For, If, Op, Scope, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, is_pure, statements, substitute, uses
from compiler.operations.sync import SET_FLAG
from compiler.passes.sync.author_ids import is_authors_flag
from isa_spec.machine import Core

_MOST_STEPS = 4096
_MOST_IDS = 64

_Raised: TypeAlias = Counter[tuple[tuple[Core | None, str, str], Expr]]
"""By core, pair of pipes and id: at least how many more sets than waits there have been."""


class _Unproved(Exception):
    def __init__(self, stmt: Stmt) -> None:
        self.stmt = stmt


def doubtful_flag(body: Block, ranges: Ranges) -> Stmt | None:
    """A statement at which the order cannot be proved, if there is one."""
    try:
        _Walk().block(body, Counter(), None, ranges, {})
    except _Unproved as failure:
        return failure.stmt
    return None


class _Walk:
    def __init__(self) -> None:
        self.steps = 0

    def block(
        self, block: Block, raised: _Raised, core: Core | None, ranges: Ranges, known: Mapping[Var, Expr]
    ) -> _Raised:
        raised = raised.copy()
        for stmt in block:
            if isinstance(stmt, Op) and is_authors_flag(stmt):
                self._flag(stmt, raised, core, ranges, known)
            elif any(map(is_authors_flag, statements((stmt,)))):
                raised = self._nested(stmt, raised, core, ranges, known)
            ranges = after(stmt, ranges)
        return raised

    def _flag(self, op: Op, raised: _Raised, core: Core | None, ranges: Ranges, known: Mapping[Var, Expr]) -> None:
        self.steps += 1
        pair, number = (core, op["src"], op["dst"]), fold(substitute(op["id"], known), ranges)
        number = number if constant(number) is None else expr(constant(number) or 0)
        if self.steps > _MOST_STEPS or not is_pure(number):
            raise _Unproved(op)
        if op.operation is not SET_FLAG:
            low, high = bounds(number, ranges)
            own = 0 if isinstance(number, Const) else raised[pair, number]
            others = (n for (kind, i), n in raised.items() if kind == pair and i != number and not isinstance(i, Const))
            by_value = min(raised[pair, expr(v)] for v in range(low, high + 1)) if high - low < _MOST_IDS else 0
            if own + by_value + sum(min(n, 0) for n in others) < 1:
                raise _Unproved(op)
        raised[pair, number] += 1 if op.operation is SET_FLAG else -1

    def _nested(
        self, stmt: Stmt, raised: _Raised, core: Core | None, ranges: Ranges, known: Mapping[Var, Expr]
    ) -> _Raised:
        if isinstance(stmt, Scope):
            return self.block(stmt.body, raised, stmt.core, ranges, known)
        if isinstance(stmt, If):
            taken = constant(fold(substitute(stmt.condition, known), ranges))
            sides = (0, 1) if taken is None else (0 if taken else 1,)
            ends = [self.block(blocks_of(stmt)[n], raised, core, inside(stmt, ranges, n), known) for n in sides]
            return Counter({key: min(end[key] for end in ends) for key in {*ends[0], *ends[-1]}})
        trips = trip_count(stmt) if isinstance(stmt, For) else None
        try:
            if self._leaves_as_found(stmt, raised, core, ranges, known, exactly=trips is not None):
                return raised
        except _Unproved:
            if trips is None:
                raise
        if trips is None or not isinstance(stmt, For):
            raise _Unproved(stmt)
        for trip in range(trips):
            raised = self.block(stmt.body, raised, core, ranges, {**known, stmt.var: stmt.start + trip})
            _forget(raised, assigned_in(stmt.body), stmt)
            self.steps += 1
            if self.steps > _MOST_STEPS:
                raise _Unproved(stmt)
        return raised

    def _leaves_as_found(
        self, loop: Stmt, raised: _Raised, core: Core | None, ranges: Ranges, known: Mapping[Var, Expr], exactly: bool
    ) -> bool:
        """Whether any one iteration ends with the flags that it began with, or unless `exactly` with more."""
        end = self.block(blocks_of(loop)[0], raised, core, inside(loop, ranges), known)
        if exactly:
            return end == raised
        _forget(end, assigned_in((loop,)), loop)
        return end >= raised


def _forget(raised: _Raised, changing: set[Var], loop: Stmt) -> None:
    for key in [key for key in raised if uses(key[1], changing)]:
        if raised.pop(key) < 0:
            raise _Unproved(loop)
