"""What the thread passes share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeGuard

from compiler.analysis.ranges import inside, kernel_ranges, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import Names, expr
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    Exit,
    Expr,
    For,
    If,
    Kernel,
    Lanes,
    Launch,
    Load,
    Map,
    Node,
    Op,
    Parallel,
    Stmt,
    Store,
    Threads,
    Unplaced,
    Var,
    While,
)
from compiler.ir.thread_functions import ACCESSES, EFFECTS
from compiler.ir.traverse import blocks_of, children, map_launches, operands_of, statements, walk
from compiler.operations.threads import DO
from isa_spec.dtypes import DType
from isa_spec.footprint import Use
from isa_spec.listing import Location


def has_threads(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, Threads) for stmt in statements(block))


def map_regions(kernel: Kernel, change: Callable[[Threads, Ranges], Iterable[Stmt]]) -> Kernel:
    """Replace the body of each region, given the ranges that hold in it."""

    def each(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
        yield replace(stmt, body=tuple(change(stmt, inside(stmt, ranges)))) if isinstance(stmt, Threads) else stmt

    def in_launch(launch: Launch) -> Launch:
        if not has_threads(launch.body):
            return launch
        return replace(launch, body=rewrite_with_ranges(launch.body, inside(launch, kernel_ranges(kernel)), each))

    return map_launches(kernel, in_launch) if has_threads(kernel.body) else kernel


def effect(names: Names, function: str, *args: Expr | int, dtype: DType = DType.I32) -> Call:
    return Call(function, (Var(names.fresh("effect"), mutable=True), *map(expr, args)), dtype)


def do(call: Expr, loc: Location | None) -> Op:
    return DO(call=call, loc=loc)


def is_effect(node: Node) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.function in EFFECTS


def effects_in(root: Node | Iterable[Node]) -> list[Call]:
    return [node for node in walk(root) if is_effect(node)]


def certain(node: Node) -> Iterator[Node]:
    """The nodes that evaluating one always evaluates, each after those that it needs."""
    is_choice = isinstance(node, Call) and node.function == "select"
    for child in children(node)[: 1 if is_choice else None]:
        yield from certain(child)
    yield node


def is_local(buffer: Buffer) -> bool:
    return buffer.storage.memory is Unplaced.LOCAL


def own_exits(block: Block) -> Iterator[Exit]:
    """The breaks and continues in a loop's body that are its own."""
    for stmt in block:
        if isinstance(stmt, Exit):
            yield stmt
        elif not isinstance(stmt, For | While):
            yield from (found for inner in blocks_of(stmt) for found in own_exits(inner))


@dataclass(frozen=True)
class Touch:
    buffer: Buffer
    indices: tuple[Expr, ...] | None
    """None for a view."""
    writes: bool
    is_atomic: bool = False


def own_touches(stmt: Stmt) -> Iterator[Touch]:
    """Those of a statement itself, leaving out the statements nested in it."""
    for operand in operands_of(stmt):
        yield from _touches(operand)
    if isinstance(stmt, Store):
        yield Touch(stmt.buffer, stmt.indices, True)
    elif isinstance(stmt, Map):
        yield Touch(stmt.dst.buffer, None, True)
    elif isinstance(stmt, Op):
        yield from (Touch(view.buffer, None, Use.WRITE in use) for view, use in stmt.operation.uses(stmt) if use)


def touches(block: Iterable[Stmt]) -> list[Touch]:
    return [touch for stmt in statements(block) for touch in own_touches(stmt)]


def _touches(node: Node) -> Iterator[Touch]:
    below = children(node)
    if isinstance(node, Call) and node.function in ACCESSES and isinstance(element := node.args[1], Load):
        is_atomic = node.function.startswith("atomic") or node.function.endswith("volatile")
        yield Touch(element.buffer, element.indices, node.function.startswith(("atomic", "store")), is_atomic)
        below = (*element.indices, *node.args[2:])
    elif isinstance(node, Load):
        yield Touch(node.buffer, node.indices, False)
    elif isinstance(node, Lanes):
        yield Touch(node.view.buffer, None, False)
    for child in below:
        yield from _touches(child)


class Divergence:
    """What may differ between the threads of a region."""

    def __init__(self, region: Threads) -> None:
        self._varying: set[Node] = set(region.vars)
        known = None
        while known != len(self._varying):
            known = len(self._varying)
            self._visit(region.body, False)

    def varies(self, *values: Node) -> bool:
        return any(
            getattr(node, "storage", node) in self._varying or (is_effect(node) and node.function != "sync_count")
            for node in walk(values)
        )

    def assume_varying(self, *variables: Var) -> None:
        self._varying.update(variables)

    def diverges(self, stmt: Stmt) -> bool:
        """Whether some threads may run the statements in it when others do not."""
        if isinstance(stmt, Parallel):
            return True
        if isinstance(stmt, For | While) and self._leaves_apart(stmt.body):
            return True
        return self.varies(*((stmt.start, stmt.stop) if isinstance(stmt, For) else operands_of(stmt)))

    def _leaves_apart(self, block: Block) -> bool:
        branches = (stmt for stmt in block if isinstance(stmt, If) and any(own_exits((stmt,))))
        return any(self.varies(each.condition) or any(map(self._leaves_apart, blocks_of(each))) for each in branches)

    def _visit(self, block: Block, is_apart: bool) -> None:
        for stmt in block:
            if isinstance(stmt, Assign):
                if self.varies(stmt.value) or (is_apart and stmt.var.mutable):
                    self._varying.add(stmt.var)
            elif blocks_of(stmt):
                diverges = self.diverges(stmt)
                if diverges and isinstance(stmt, For | Parallel):
                    self._varying.update([stmt.var] if isinstance(stmt, For) else stmt.vars)
                for inner in blocks_of(stmt):
                    self._visit(inner, is_apart or diverges)
            elif is_apart or self.varies(*operands_of(stmt)):
                self._varying.update(t.buffer.storage for t in own_touches(stmt) if t.writes and is_local(t.buffer))
