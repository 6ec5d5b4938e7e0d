"""Register code before it has registers: a tree of loops over steps, whose values are virtual."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from compiler.ir.nodes import Buffer, Expr, Var
from isa_spec.listing import Location


class NotRegisters(Exception):
    """Register code cannot do this. The message says why."""


@dataclass(eq=False)
class Value:
    """What a register holds. It is set once, unless it is mutable."""

    is_mask: bool
    level: int
    """How many loops are around its definition."""
    mutable: bool = False


@dataclass(frozen=True)
class Place:
    """`size` bytes of a buffer, from `base + offset`, moving on by a stride for each loop around the access."""

    buffer: Buffer
    base: Expr
    offset: int
    strides: tuple[int, ...]
    size: int


@dataclass(eq=False)
class Step:
    spelling: str
    result: Value | None
    operands: tuple[Value | Place | str, ...]
    fields: dict[str, Value | int]
    loc: Location | None

    @property
    def sources(self) -> list[Value]:
        return [each for each in (*self.operands, *self.fields.values()) if isinstance(each, Value)]

    @property
    def place(self) -> Place | None:
        return next((each for each in self.operands if isinstance(each, Place)), None)

    @property
    def stores(self) -> bool:
        return self.place is not None and self.result is None


@dataclass(eq=False)
class Loop:
    var: Var
    trips: str
    most: int
    """A bound on its trips."""
    is_independent: bool
    """No iteration loads what another stored."""
    loc: Location | None
    body: list["Node"] = field(default_factory=list)


Node: TypeAlias = Step | Loop


def steps_in(body: Iterable[Node], loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Step, tuple[Loop, ...]]]:
    """Each step with the loops around it, in the order of the text."""
    for node in body:
        if isinstance(node, Loop):
            yield from steps_in(node.body, (*loops, node))
        else:
            yield node, loops
