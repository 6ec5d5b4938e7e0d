"""A stream as runs of groups, and the other statements between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.ranges import after, inside
from compiler.analysis.regions import share_bytes, whole_region
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Assign, Block, Buffer, Expr, For, If, Load, Map, Node, Op, Stmt, Var
from compiler.ir.traverse import blocks_of, buffers_in, is_lanewise, map_children, map_operands
from compiler.operations.registers import SIMD_REGION
from compiler.operations.sync import BARRIER, HANDOFF, Step
from compiler.options import Context
from compiler.passes.chains.groups import Group, add_to
from compiler.passes.chains.members import is_vector_work
from compiler.registers.code import NotRegisters
from isa_spec.machine import Memory, Pipe

PASS = "chains"


@dataclass(eq=False)
class Run:
    """Consecutive vector work."""

    groups: list[Group] = field(default_factory=list)
    statements: list[Stmt] = field(default_factory=list)
    """As they were, with the discards and barriers among them."""
    is_asked_for: bool = False
    """It is in a `T.SimdVF`."""


@dataclass(eq=False)
class Nest:
    """A loop or a branch."""

    stmt: Stmt
    blocks: list[list[Item]]
    ranges: Ranges


Item: TypeAlias = Stmt | Run | Nest


class RunFinder:
    def __init__(self, context: Context) -> None:
        self.context, self.in_region = context, False
        self.is_on = context.enabled(PASS) and not context.choices.spill  # a call needs all its buffers at once

    def items(self, block: Block, ranges: Ranges) -> list[Item]:
        items: list[Item] = []
        for stmt in block:
            if isinstance(stmt, Op) and stmt.operation is SIMD_REGION:
                self.in_region = stmt.flag("opens")
            elif blocks_of(stmt):
                inner = [self.items(body, inside(stmt, ranges, n)) for n, body in enumerate(blocks_of(stmt))]
                items.append(Nest(stmt, inner, ranges))
            elif is_vector_work(stmt) and self._may_chain(stmt):
                self._add_work(items, stmt, ranges)
            else:
                self._add_other(items, stmt)
            ranges = after(stmt, ranges)
        return items

    def _may_chain(self, stmt: Stmt) -> bool:
        is_authors = isinstance(stmt, Map) and stmt.loc in self.context.authors_maps
        return self.in_region or (self.is_on and (self.context.options.opt_level >= 2 or not is_authors))

    def _add_work(self, items: list[Item], stmt: Stmt, ranges: Ranges) -> None:
        bindings: list[Assign] = []
        bound = map_operands(
            stmt, lambda operand: self._read_first(operand, bindings, isinstance(stmt, Map) and operand is stmt.value)
        )
        try:
            group = Group.of(bound, ranges)
        except NotRegisters as why:
            self.context.explain(PASS, f"this is not register code: {why}", stmt.loc, taken=False)
            items.append(stmt)
            return
        for binding in bindings:
            self._add_other(items, Assign(binding.var, binding.value, loc=stmt.loc))
        if not (items and isinstance(run := items[-1], Run) and run.is_asked_for == self.in_region):
            items.append(run := Run(is_asked_for=self.in_region))
        add_to(run.groups, group)
        run.statements.append(bound)

    def _read_first(self, operand: Node, bindings: list[Assign], in_lanes: bool) -> Node:
        """An operand whose scalars are worked out beforehand, except for plain elements of UB among its lanes."""
        if isinstance(operand, Buffer) or not buffers_in(operand):
            return operand
        if not isinstance(operand, Expr) or is_lanewise(operand):
            return map_children(
                operand, lambda child: self._read_first(child, bindings, in_lanes and isinstance(child, Expr))
            )
        is_element = isinstance(operand, Load) and operand.buffer.memory is Memory.UB and operand.type.is_float
        if in_lanes and is_element and len(buffers_in(operand)) == 1 and not buffers_in(operand.indices):  # type: ignore[attr-defined]
            return operand
        bindings.append(Assign(Var(self.context.names.fresh("value"), operand.type), operand))
        return bindings[-1].var

    def _add_other(self, items: list[Item], stmt: Stmt) -> None:
        """What has no bearing on an open run does not end it."""
        run = items[-1] if items else None
        if not isinstance(run, Run):
            items.append(stmt)
        elif is_discard(stmt) or (isinstance(stmt, Op) and stmt.operation is BARRIER and stmt["pipe"] == Pipe.V):
            run.statements.append(stmt)
        elif isinstance(stmt, Assign) and not stmt.var.mutable and not _reads_results(stmt, run):
            items.insert(len(items) - 1, stmt)
        else:
            items.append(stmt)


def _reads_results(stmt: Stmt, run: Run) -> bool:
    written = [member.dst.buffer for group in run.groups for member in group.members]
    return any(share_bytes(buffer, other) for buffer in buffers_in(stmt) for other in written)


def groups_in(items: list[Item]) -> Iterator[Group]:
    for item in items:
        if isinstance(item, Run):
            yield from item.groups
        elif isinstance(item, Nest):
            yield from (group for block in item.blocks for group in groups_in(block))


def mark_unread(items: list[Item], live: frozenset[Buffer]) -> frozenset[Buffer]:
    """Tell each group what need not be stored, given what is read after `items`. Returns what is read before."""
    for item in reversed(items):
        if isinstance(item, Run):
            for group in reversed(item.groups):
                written = {member.dst.buffer.storage for member in group.members}
                group.unread = {buffer for buffer in written - live if not buffer.pinned}
                filled = (_filled(member.stmt, group.ranges) for member in group.members)
                live = live.difference(*filled) | {operand.buffer.storage for operand in group.loads()}
        elif isinstance(item, Nest):
            if not isinstance(item.stmt, If):  # what an iteration reads, the one before it must leave
                live |= mark_unread(item.blocks[0], frozenset())
            live = live.union(*(mark_unread(block, live) for block in item.blocks), _read(item.stmt, item.ranges))
        elif isinstance(item, Op) and item.operation is HANDOFF and item["step"] == Step.AWAIT:
            live = frozenset(buffer for buffer in live if buffer.name != item["buffer"])  # another core has filled it
        else:
            live = live - _filled(item, {}) | _read(item, {})
    return live


def _filled(stmt: Stmt, ranges: Ranges) -> set[Buffer]:
    return {a.buffer for a in own_accesses(stmt, ranges) if a.covers and a.region == whole_region(a.buffer)}


def _read(stmt: Stmt, ranges: Ranges) -> set[Buffer]:
    return {access.buffer for access in own_accesses(stmt, ranges) if not access.writes}


def is_loop_of_runs(item: Item) -> bool:
    if not (isinstance(item, Nest) and isinstance(item.stmt, For) and any(groups_in([item]))):
        return False
    plain = (inner for inner in item.blocks[0] if not isinstance(inner, Run) and not is_loop_of_runs(inner))
    return all(isinstance(inner, Stmt) and is_discard(inner) for inner in plain)
