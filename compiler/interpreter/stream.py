"""One core's way through the statements, as a coroutine."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.elementwise import as_tile_load, run_all_at_once, run_in_lanes, run_map
from compiler.interpreter.errors import InterpreterError
from compiler.interpreter.instructions import run_instruction
from compiler.interpreter.ownership import is_vector_store, owners_of, side_before
from compiler.interpreter.values import Evaluator
from compiler.ir.nodes import (
    Assign,
    Block,
    Exit,
    For,
    Fused,
    If,
    Instr,
    Launch,
    Map,
    Op,
    Parallel,
    Rotate,
    Scope,
    Stmt,
    Store,
    Var,
    While,
)
from compiler.ir.traverse import assigned_in, blocks_of, operands_of, statements, uses
from compiler.operations.sync import SET_CROSS, WAIT_CROSS
from isa_spec.machine import Core

Position: TypeAlias = tuple[int, ...]
"""A point in a run: the place in each enclosing block and the trip of each enclosing loop. They sort in text order."""
Steps: TypeAlias = Generator[tuple[Position, Stmt], None, Exit | None]
"""Yields before each statement, and again after one that must wait. Returns the `break` or `continue` that ended it."""


@dataclass
class Stream:
    core: CoreState
    launch: Launch | None = None
    """None for the statements outside launches, where a `Launch` is yielded for the caller to run."""
    unknown: set[Var] = field(default_factory=set)
    """Variables whose values come from memory that this core lacks."""

    def run(self, block: Block, position: Position = (), scoped: bool = False) -> Steps:
        for index, stmt in enumerate(block):
            here = (*position, index)
            try:
                if not self._takes_part(stmt, scoped):
                    continue
                yield here, stmt
                if leaving := (yield from self._statement(stmt, here, scoped)):
                    return leaving
                if self.core.waiting:
                    yield here, stmt
            except InterpreterError as error:
                error.location = error.location or stmt.loc
                raise
        return None

    def _takes_part(self, stmt: Stmt, scoped: bool) -> bool:
        core, launch = self.core, self.launch
        if core.kind is None or launch is None:
            return True
        if isinstance(stmt, Scope):
            return stmt.core is core.kind
        owners = owners_of(core, stmt)
        if len(owners) == 2:  # a direct copy: the vector cores reach into the cube core's memory
            return scoped or core.kind is Core.VECTOR
        read = [stmt.value] if isinstance(stmt, Assign) else operands_of(stmt)
        if core.kind.other in owners or any(uses(operand, self.unknown) for operand in read):
            self._pass_over(stmt)
            return False
        if launch.combine and not scoped and not owners:
            if isinstance(stmt, Op) and stmt.operation in (SET_CROSS, WAIT_CROSS):
                return side_before(core, launch, stmt) is core.kind
            if isinstance(stmt, Store | Parallel):
                return (core.kind is Core.VECTOR) == is_vector_store(core, launch, stmt)
        return True

    def _pass_over(self, stmt: Stmt) -> None:
        self.unknown |= assigned_in([stmt])
        if any(owners_of(self.core, inner) == {self.core.kind} for inner in statements([stmt])):
            raise InterpreterError(f"work for {self.core.name} depends on a value that only another core has")

    def _statement(self, stmt: Stmt, here: Position, scoped: bool) -> Steps:
        core = self.core
        match stmt:
            case Assign() | Store():
                run_in_lanes(Evaluator(core), (stmt,))
                self.unknown -= assigned_in([stmt])
            case Map():
                run_map(core, stmt)
            case Op():
                for performer in self._performers(stmt):
                    stmt.operation.meaning(performer, stmt)
            case Instr():
                run_instruction(core, stmt)
            case Rotate():
                slot = core.scalar(stmt.slot) if stmt.slot in core.variables else 0
                self._bind(stmt.slot, (slot + 1) % stmt.versions)
            case Exit():
                return stmt
            case If():
                side = 0 if core.scalar(stmt.condition) else 1
                return (yield from self.run(blocks_of(stmt)[side], (*here, side), scoped))
            case Scope() | Fused():
                return (yield from self.run(stmt.body, here, scoped or isinstance(stmt, Scope)))
            case For():
                trips = ({stmt.var: i} for i in range(core.scalar(stmt.start), core.scalar(stmt.stop)))
                yield from self._loop(trips, stmt.body, here, scoped)
            case While():
                trips = ({} for _ in iter(lambda: bool(core.scalar(stmt.condition)), False))
                yield from self._loop(trips, stmt.body, here, scoped)
            case Parallel():
                yield from self._parallel(stmt, here)
            case Launch():
                pass
            case _:
                raise TypeError(f"{type(stmt).__name__} has no meaning")
        return None

    def _bind(self, var: Var, value: int) -> None:
        self.core.variables[var] = np.array([value], var.dtype.numpy)
        self.unknown.discard(var)

    def _loop(self, trips: Iterable[dict[Var, int]], body: Block, here: Position, scoped: bool) -> Steps:
        for trip, indices in enumerate(trips):
            for var, value in indices.items():
                self._bind(var, value)
            leaving = yield from self.run(body, (*here, trip), scoped)
            if leaving and leaving.leaves_loop:
                break
        return None

    def _parallel(self, loop: Parallel, here: Position) -> Steps:
        core = self.core
        if copy := as_tile_load(core, loop):
            copy.operation.meaning(core, copy)
            return None
        extents = [max(core.scalar(extent), 0) for extent in loop.extents]
        was_guarded, core.guarded = core.guarded, True
        if all(extents) and not run_all_at_once(core, loop, extents):
            points = itertools.product(*map(range, extents))
            yield from self._loop((dict(zip(loop.vars, point, strict=True)) for point in points), loop.body, here, True)
        core.guarded = was_guarded
        return None

    def _performers(self, op: Op) -> Iterator[CoreState]:
        """This core; but a direct copy in the cube core's scope is made once for each vector core."""
        core = self.core
        is_plain = core.kind is not Core.CUBE or Core.VECTOR not in owners_of(core, op) or "receiver" in op.args
        if self.launch is None or is_plain:
            yield core
            return
        for vector in core.partners:
            index = self.launch.sub_block
            yield replace(vector, variables={**core.variables, index: vector.variables[index]})
