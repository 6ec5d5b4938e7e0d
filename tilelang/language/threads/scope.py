"""The threads that the statement being read would run on, and calls that act there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Block, Call, Expr, Threads, Var
from compiler.operations.threads import DO
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.simt import MOST_THREADS, THREAD_NAMES
from tilelang.language.builder import Instruction, current
from tilelang.language.errors import CompileAttributeError
from tilelang.language.scalars import Scalar, describe, static_int

_DEFAULT_THREADS = 128


@dataclass
class ThreadScope:
    """A mainline `T.Kernel` has one too. It becomes a region only if something in it needs threads."""

    shape: tuple[int, ...]
    variables: tuple[Var, ...]
    """A thread's number, and its x, y and z."""
    bounds: int = 0
    reserve: int = 0
    cause: str = ""
    """The name of the first thread-level construct."""
    cause_loc: Location | None = None

    @classmethod
    def of(cls, threads: Any, bounds: Any = None, reserve: Any = 0) -> "ThreadScope":
        counts = threads if isinstance(threads, list | tuple) else [_DEFAULT_THREADS if threads is None else threads]
        if not 1 <= len(counts) <= 3 or any(static_int(count, "threads") < 1 for count in counts):
            raise CompileError(f"threads must be one to three positive integers, not {describe(threads)}")
        if static_int(reserve, "dynamic_shared_bytes") < 0:
            raise CompileError("dynamic_shared_bytes must not be negative")
        shape = (*(static_int(count, "threads") for count in counts), 1, 1)[:3]
        scope = cls(shape, tuple(map(current().variable, THREAD_NAMES)), reserve=int(reserve))
        if bounds is not None:
            scope.bound(bounds)
        return scope

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    def bound(self, bounds: Any) -> None:
        self.bounds = static_int(bounds, "launch_bounds")
        if not self.count <= self.bounds <= MOST_THREADS:
            raise CompileError(
                f"launch_bounds must be from the {self.count} threads to {MOST_THREADS}, not {self.bounds}"
            )
        self.needed_by("launch_bounds")

    def needed_by(self, name: str) -> "ThreadScope":
        if not self.cause:
            self.cause, self.cause_loc = name, current().loc
        return self

    def axis(self, dim: int) -> Expr:
        if self.shape[dim] == 1:
            return build.const(0, DType.I32)
        return self.variables[0 if self.shape[dim] == self.count else 1 + dim]

    def region(self, body: Block) -> Threads:
        loc = current().loc
        if self.count > MOST_THREADS:
            raise CompileError(f"a block has at most {MOST_THREADS} threads, not {self.count}")
        line = self.cause_loc.line if self.cause_loc and self.cause_loc.file == loc.file else 0
        extents = tuple(map(build.expr, self.shape))
        return Threads(self.variables, extents, body, self.bounds, self.reserve, self.cause, line, loc=loc)


def scope_for(name: str) -> ThreadScope:
    scope = current().threads
    if scope is None:
        raise CompileAttributeError(
            f"T.{name} is thread-level code, and there are no threads here",
            hint="put it in a T.Kernel without is_npu, or in a T.SimtVF",
        )
    return scope


def threads_for(name: str) -> ThreadScope:
    """The scope, which now needs threads because of `T.name`."""
    return scope_for(name).needed_by(name)


class Effect(Scalar, Instruction):
    """A value that may also stand as a statement."""

    def __init__(self, call: Expr) -> None:
        Scalar.__init__(self, call)
        self.statements = (DO(call=call),)


def effect(name: str, function: str, args: Sequence[Expr | int] = (), dtype: DType = DType.I32) -> Call:
    threads_for(name)
    return Call(function, (current().variable("effect", mutable=True), *map(build.expr, args)), dtype)


def act(name: str, function: str, *args: Expr | int) -> Instruction:
    return Instruction(DO(call=effect(name, function, args)))
