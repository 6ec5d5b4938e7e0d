"""The kernel that is being built, and the instructions that calls give to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from compiler.errors import CompileError
from compiler.ir import nodes
from compiler.ir.build import Names, constant
from compiler.ir.nodes import Assign, Expr, Load, Stmt, Store, Var
from compiler.ir.traverse import find, operands_of
from isa_spec.dtypes import DType
from isa_spec.listing import Location, Notice
from isa_spec.machine import Memory
from tilelang.language.errors import located

if TYPE_CHECKING:
    from tilelang.language.threads.scope import ThreadScope


class Dialect(Enum):
    WHOLE_TENSOR = auto()
    """Outside any `T.Kernel`."""
    ASCEND = auto()
    MAINLINE = auto()


class Nest(Enum):
    """What a block is the body of."""

    FUNCTION = auto()
    LAUNCH = auto()
    SCOPE = auto()
    BRANCH = auto()
    ARMS = auto()
    """`T.If`, which holds only `T.Then` and `T.Else`."""
    LOOP = auto()
    LOOP_NEST = auto()
    """Several loops that are written as one."""
    PARALLEL = auto()
    THREADS = auto()


class Builder:
    """The state of reading one prim_func. Each thread has its own."""

    def __init__(self, loc: Location) -> None:
        self.loc = loc
        """The statement being read."""
        self.dialect = Dialect.WHOLE_TENSOR
        self.target = "auto"
        """It is "ascend" once a launch of the 950 dialect has been read."""
        self.names = Names()
        self.scope: Mapping[str, Any] = {}
        """The names that the statement being read can see."""
        self.targets: list[str] = []
        """The names that the statement being read binds, for what it allocates to take."""
        self.variables: set[Var] = set()
        self.addresses: dict[str, int] = {}
        self.notices: list[Notice] = []
        self.unused: dict[Instruction, Location] = {}
        self.threads: ThreadScope | None = None
        self.grid: list[tuple[Any, Any]] = []
        """The index and the extent on each axis of the launch."""
        self.open_blocks: list[tuple[Nest, list[Stmt]]] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    @contextmanager
    def at(self, loc: Location) -> Iterator[None]:
        """Give this line to the statements, buffers and errors that arise inside."""
        outer, self.loc = self.loc, loc
        with located(loc):
            yield
        self.loc = outer

    @contextmanager
    def block(self, nest: Nest) -> Iterator[list[Stmt]]:
        """Collect the statements that are emitted inside."""
        body: list[Stmt] = []
        self.open_blocks.append((nest, body))
        yield body
        self.open_blocks.pop()

    @property
    def nesting(self) -> list[Nest]:
        """The open blocks, innermost last."""
        return [nest for nest, _ in self.open_blocks]

    def emit(self, *statements: Stmt) -> None:
        for stmt in statements:
            self.open_blocks[-1][1].append(stmt if stmt.loc else replace(stmt, loc=self.loc))
            _note_negative_indices(stmt, stmt.loc or self.loc)

    def issue(self, instruction: Instruction) -> None:
        self.unused.pop(instruction, None)
        self.emit(*instruction.statements)

    def variable(self, name: str, dtype: DType = DType.I32, mutable: bool = False) -> Var:
        var = Var(self.names.fresh(name), dtype, mutable)
        self.variables.add(var)
        return var

    def snapshot(self, name: str, value: Expr) -> Var:
        """A variable that holds what `value` is now."""
        var = self.variable(name, value.type)
        self.emit(Assign(var, value))
        return var

    def next_target(self, default: str) -> str:
        """The name for something that the statement being read allocates."""
        if len(self.targets) > 1:
            return self.targets.pop(0)
        return self.targets[0] if self.targets else default


_ACTIVE: ContextVar[Builder | None] = ContextVar("builder", default=None)


def building() -> bool:
    return _ACTIVE.get() is not None


def current() -> Builder:
    builder = _ACTIVE.get()
    if builder is None:
        raise CompileError("this can be used only in the body of a T.prim_func")
    return builder


def dialect() -> Dialect:
    """The dialect of the statement being read. Calls made outside any prim_func follow Ascend's rules."""
    return current().dialect if building() else Dialect.ASCEND


def require_launch(what: str) -> None:
    if dialect() is Dialect.WHOLE_TENSOR:
        raise CompileError(f"{what} can be used only inside T.Kernel")


def no_effect(message: str, loc: Location | None) -> None:
    """Warn, in any dialect, of a statement that does not do what it seems to."""
    current().notices.append(Notice("portability", message, loc))


def _note_negative_indices(stmt: Stmt, loc: Location) -> None:
    """A load outside GM may give 0 and a store be skipped, so nothing later would show the mistake."""
    accesses: list[Load | Store] = [*find(operands_of(stmt), Load), *([stmt] if isinstance(stmt, Store) else [])]
    for access in accesses:
        if access.buffer.memory is Memory.GM and any((constant(index) or 0) < 0 for index in access.indices):
            no_effect(f"this is outside {access.buffer.name}: a negative index does not count from the end", loc)


def portability(message: str) -> None:
    """Note that this statement is right here, but that TileLang-Ascend gets it wrong or refuses it on a card."""
    if building() and dialect() is Dialect.ASCEND:
        current().notices.append(Notice("portability", message, current().loc))


@dataclass(frozen=True)
class Op:
    """The name of what an instruction does, as scripts written for TVM ask for it."""

    name: str

    @staticmethod
    def get(name: str) -> Op:
        return Op(name)

    def same_as(self, other: object) -> bool:
        return self == other


class Instruction:
    """What `T.copy` and its kind return. It takes effect where it is the value of an expression statement."""

    def __init__(self, *statements: Stmt) -> None:
        self.statements = statements
        if building():
            current().unused[self] = current().loc

    @property
    def op(self) -> Op:
        last = self.statements[-1]
        return Op(f"tl.ascend_{last.operation.name if isinstance(last, nodes.Op) else type(last).__name__.lower()}")

    def __repr__(self) -> str:
        return "an instruction"
