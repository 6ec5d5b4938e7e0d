"""Collects the statements that one operation turns into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from compiler.analysis.ranges import after, assuming, inside
from compiler.errors import CompileError
from compiler.ir import arithmetic
from compiler.ir.arithmetic import Linear, Ranges, bounds, compare, linear
from compiler.ir.build import FALSE, TRUE, ZERO, call, constant, expr, instr, whole
from compiler.ir.fold import fold
from compiler.ir.nodes import Assign, Buffer, Const, Expr, For, If, Launch, Map, Op, Stmt, Var
from compiler.ir.traverse import buffers_in
from compiler.operations.lifetime import DISCARD
from compiler.operations.record import Operation
from compiler.options import Context
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.machine import Core, Memory

Lowering = Callable[["Builder", Any], None]
LOWERINGS: dict[Operation | type[Map], Lowering] = {}
L = TypeVar("L", bound=Lowering)


def lowers(kind: Operation | type[Map]) -> Callable[[L], L]:
    """Register how an operation becomes instructions. The function may emit other operations and maps too."""

    def register(lowering: L) -> L:
        LOWERINGS[kind] = lowering
        return lowering

    return register


class Builder:
    """Sizes and offsets given to it may be ints or index expressions."""

    def __init__(self, context: Context, launch: Launch, core: Core, ranges: Ranges, loc: Location | None) -> None:
        self.context, self.launch, self.core, self.ranges, self.loc = context, launch, core, ranges, loc
        self.arch = context.platform.arch
        self.scratch_bytes = context.choices.scratch_bytes
        self.statements: list[Stmt] = []

    def emit(self, stmt: Stmt) -> None:
        """Add a statement, lowering it first if it has a lowering."""
        stmt = stmt if stmt.loc else replace(stmt, loc=self.loc)
        kind = stmt.operation if isinstance(stmt, Op) else type(stmt)
        lowering = self.context.lowerings.get(kind) or LOWERINGS.get(kind)  # type: ignore[arg-type]
        if lowering:
            lowering(self, stmt)
        else:
            self.statements.append(stmt)

    def instr(self, name: str, *positional: Any, **named: Any) -> None:
        self.statements.append(instr(name, *positional, loc=self.loc, **named))

    def error(self, message: str, hint: str | None = None) -> CompileError:
        return CompileError(message, self.loc, hint)

    def temporary(self, dtype: DType, *shape: int, name: str = "tmp") -> Buffer:
        """UB scratch that is undefined from here until it is written."""
        buffer = Buffer(
            self.context.names.fresh(name), dtype, tuple(map(expr, shape)), Memory.UB, temporary=True, loc=self.loc
        )
        self.emit(DISCARD(view=whole(buffer)))
        return buffer

    def bind(self, value: Expr, name: str = "value") -> Expr:
        """A value that is read from memory here, once, however often it is used."""
        if not buffers_in(value):
            return value
        form = linear(value) if value.type is DType.I64 else None
        if form and value not in form.terms:
            return sum(
                (Linear({self.bind(t, name): n}) for t, n in form.terms.items()), Linear({}, form.offset)
            ).to_expr()
        var = Var(self.context.names.fresh(name), value.type)
        self.statements.append(Assign(var, value, loc=self.loc))
        self.ranges = after(self.statements[-1], self.ranges)
        return var

    def greatest(self, value: Expr | int) -> int:
        return bounds(expr(value), self.ranges)[1]

    def minimum(self, a: Expr | int, b: Expr | int) -> Expr:
        return arithmetic.minimum(a, b, self.ranges)

    def maximum(self, a: Expr | int, b: Expr | int) -> Expr:
        return arithmetic.maximum(a, b, self.ranges)

    def compare(self, test: str, a: Expr | int, b: Expr | int) -> Expr:
        return compare(test, a, b, self.ranges)

    def require(self, condition: Expr, fault: str, message: str) -> None:
        """Refuse now if the condition cannot hold, and otherwise stop any run in which it does not."""
        condition = fold(condition, self.ranges)
        if condition == FALSE:
            raise self.error(message)
        if condition != TRUE:
            self.instr(f"require.{fault}", condition, message)

    @contextmanager
    def nested(self, ranges: Ranges) -> Iterator[list[Stmt]]:
        """Collect what is emitted inside, for the body of a statement that the caller then makes."""
        outer = self.statements, self.ranges
        self.statements, self.ranges = [], ranges
        yield self.statements
        self.statements, self.ranges = outer

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested(assuming(condition, True, self.ranges)) as body:
            yield
        if condition == TRUE:
            self.statements += body
        elif body and not isinstance(condition, Const):
            self.statements.append(If(condition, tuple(body), loc=self.loc))

    @contextmanager
    def loop(self, trips: Expr | int, name: str = "i") -> Iterator[Expr]:
        """Repeat what is emitted inside, giving it the index."""
        if self.greatest(trips) <= 1:
            with self.when(self.compare("gt", trips, 0)):
                yield ZERO
            return
        loop = For(Var(self.context.names.fresh(name)), ZERO, expr(trips), (), loc=self.loc)
        with self.nested(inside(loop, self.ranges)) as body:
            yield loop.var
        self.statements.append(replace(loop, body=tuple(body)))

    def loops(self, extents: Sequence[Expr | int]) -> Iterator[tuple[Expr, ...]]:
        """The indices of nested loops. Write it as a `for`, whose body runs once and emits the innermost block."""
        if not extents:
            yield ()
            return
        with self.loop(extents[0]) as index:
            yield from ((index, *rest) for rest in self.loops(extents[1:]))

    def chunks(self, total: Expr | int, step: int, unroll: int = 2) -> Iterator[tuple[Expr, Expr]]:
        """The start and size of each piece of at most `step`. Write it as a `for`; many pieces become a loop."""
        known = constant(total)
        if self.greatest(total) <= step:
            if self.greatest(total) > 0:
                yield ZERO, expr(total)
        elif known is None:
            with self.loop(arithmetic.ceil_div(total, step), "piece") as index:
                yield index * step, self.minimum(step, total - index * step)
        else:
            full, rest = divmod(known, step)
            if full <= unroll:
                yield from ((expr(index * step), expr(step)) for index in range(full))
            else:
                with self.loop(full, "piece") as index:
                    yield index * step, expr(step)
            if rest:
                yield expr(full * step), expr(rest)

    def differs_on_a_card(self, condition: Expr, tile: Buffer, message: str) -> None:
        """Warn, in any run in which the condition holds, of what TileLang-Ascend gets wrong with the author's tile."""
        if condition == FALSE or tile.temporary or not self.context.runs_on_a_card:
            return
        if condition == TRUE:
            self.context.portability(message, self.loc)
        else:
            self.instr("require.portability", call("not", condition), message)

    @contextmanager
    def alone(self, always: bool = False) -> Iterator[None]:
        """Keep what is emitted inside apart from all other work, where the author's flags cannot know of it."""
        fenced = always or not self.launch.auto_sync
        if fenced:
            self.instr("barrier.all")
        yield
        if fenced:
            self.instr("barrier.all")
