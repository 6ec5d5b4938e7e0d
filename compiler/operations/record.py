"""The record that describes one tile operation."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from compiler.ir.build import expr
from compiler.ir.nodes import Op, View
from isa_spec.footprint import Use
from isa_spec.listing import Location
from isa_spec.machine import Core, Pipe

OPERATIONS: dict[str, "Operation"] = {}
"""Every operation by name. Import it from `compiler.operations`, which fills it."""


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    name: str
    doc: str
    meaning: Callable[[Any, Op], None]
    """`meaning(core, op)` does it to the IR interpreter's core."""
    views: Mapping[str, Use]
    """The arguments that are views, and how each is used. WRITE promises that no element is left as it was."""
    core: Core | None
    """The kind of core that runs it, where its views do not say."""
    narrow_use: Callable[[Op, str], Use | None]
    """A view's use in one call, where constant arguments make it less than `views` says."""
    pipe: Callable[[Op], Pipe] | None = None
    """The pipe that does its work, where its views do not say."""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def __call__(self, *, loc: Location | None = None, **arguments: Any) -> Op:
        """A statement. Ints and bools become constants, and arguments that are None or False are left out."""
        given = {name: value for name, value in arguments.items() if value is not None and value is not False}
        return Op(self, tuple((k, v if isinstance(v, View | str) else expr(v)) for k, v in given.items()), loc=loc)

    def uses(self, op: Op) -> list[tuple[View, Use]]:
        return [(op[name], self.narrow_use(op, name) or use) for name, use in self.views.items() if name in op.args]


def _named(name: str) -> Operation:
    return OPERATIONS[name]


def operation(
    name: str,
    *,
    core: Core | None = None,
    narrow_use: Callable[[Op, str], Use | None] = lambda op, name: None,
    pipe: Callable[[Op], Pipe] | None = None,
    **views: Use,
) -> Callable[[Callable[[Any, Op], None]], Operation]:
    """Register the decorated function as an operation's meaning; its docstring says what the arguments are."""

    def register(meaning: Callable[[Any, Op], None]) -> Operation:
        OPERATIONS[name] = Operation(name, inspect.getdoc(meaning) or "", meaning, views, core, narrow_use, pipe)
        return OPERATIONS[name]

    return register


def with_arguments(op: Op, **changes: Any) -> Op:
    return op.operation(loc=op.loc, **{**op.args, **changes})
