"""Statements that can share one loop over their registers.

They have one shape, and wherever two touch the same bytes they do so at the same lane. A value then passes from one to
the next in a register. The result of a reduction is not there until its row is over, so what reads it starts a group.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from compiler.analysis.regions import boxes_apart, share_bytes, view_region
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Buffer, Stmt, View
from compiler.lowering.operand import Operand
from compiler.passes.chains.members import Member, Shape, place, shapes_of, suits
from compiler.registers.code import NotRegisters


@dataclass(eq=False)
class Group:
    shape: Shape
    members: list[Member]
    ranges: Ranges
    unread: set[Buffer] = field(default_factory=set)
    """The storages that nothing reads after it, before they are overwritten."""

    @classmethod
    def of(cls, stmt: Stmt, ranges: Ranges) -> Group:
        """Raises `NotRegisters` if the statement cannot be register code."""
        *better, last = shapes_of(stmt)
        for shape in better:
            with suppress(NotRegisters):
                return cls._checked(shape, [place(stmt, shape)], ranges)
        return cls._checked(last, [place(stmt, last)], ranges)

    @classmethod
    def _checked(cls, shape: Shape, members: list[Member], ranges: Ranges) -> Group:
        for position, writer in enumerate(members):
            for other_position, other in enumerate(members):
                touched = [*other.sources, *([] if other is writer else [other.dst])]
                for operand in touched[: -1 if other is writer and other.accumulates else None]:
                    is_read_first = other_position < position and operand != other.dst  # before its row is over
                    is_same_lane = operand == writer.dst and (is_read_first or not writer.how)
                    if not is_same_lane and overlap(writer.views[writer.dst], other.views[operand], ranges):
                        raise NotRegisters(f"it reads other lanes of {operand.buffer.name} than it writes")
        return cls(shape, members, ranges)

    def joined(self, other: Group) -> Group | None:
        """This and then `other`, as one."""
        for shape in dict.fromkeys((self.shape, other.shape)):
            if all(g.shape == shape or all(suits(m.stmt, shape) for m in g.members) for g in (self, other)):
                with suppress(NotRegisters):
                    members = [
                        m if g.shape == shape else place(m.stmt, shape) for g in (self, other) for m in g.members
                    ]
                    return Group._checked(shape, members, other.ranges)
        return None

    def depends_on(self, other: Group) -> bool:
        """Whether their order matters."""
        pairs = ((a, b) for a in self.members for b in other.members)
        return any(
            overlap(writer.views[writer.dst], box, self.ranges)
            for a, b in pairs
            for writer, user in ((a, b), (b, a))
            for box in user.views.values()
        )

    def loads(self) -> Iterator[Operand]:
        """The operands that it takes from UB."""
        written: set[Operand] = set()
        for member in self.members:
            yield from (operand for operand in member.sources if operand not in written)
            written.add(member.dst)


def overlap(a: View, b: View, ranges: Ranges) -> bool:
    if not share_bytes(a.buffer, b.buffer) or boxes_apart(a, b, ranges):
        return False
    return a.buffer.storage != b.buffer.storage or view_region(a, ranges)[0].meets(view_region(b, ranges)[0], ranges)


def add_to(groups: list[Group], new: Group) -> None:
    """Join a statement to the latest group that takes it, passing only those that it does not depend on."""
    for position in reversed(range(len(groups))):
        if both := groups[position].joined(new):
            groups[position] = both
            return
        if new.depends_on(groups[position]):
            break
    groups.append(new)
