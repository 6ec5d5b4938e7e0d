"""The implicit bounds checks on GM elements, made explicit. The simplifier drops those that always pass."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from compiler.analysis.regions import within_tensor
from compiler.ir import build
from compiler.ir.nodes import Assign, Block, Call, Expr, For, If, Load, Parallel, Stmt, Store, Threads
from compiler.ir.traverse import children, map_blocks, map_children, map_operands, rewrite, statements
from tilelang.language.scalars import logical


def guard_innermost_loops(block: Iterable[Stmt], inside: bool = False) -> Block:
    """Ascend's rule. In an innermost loop a store outside GM is skipped, and one whose load is outside stores 0."""
    return tuple(_guard_in_loop(stmt, inside) for stmt in block)


def _guard_in_loop(stmt: Stmt, inside: bool) -> Stmt:
    if isinstance(stmt, Parallel | Threads):
        return stmt
    innermost = isinstance(stmt, For) and not any(isinstance(inner, For | Parallel) for inner in statements(stmt.body))
    stmt = map_blocks(stmt, lambda body: guard_innermost_loops(body, inside or innermost))
    if inside and isinstance(stmt, Store):
        return _skip_if_outside(replace(stmt, value=_zero_if_any_outside(stmt.value)))
    return map_operands(stmt, _zero_each_outside) if inside and isinstance(stmt, Assign | If) else stmt


def guard_everywhere(block: Iterable[Stmt]) -> Block:
    """Mainline's rule. A load outside GM gives 0, and a store is skipped. `Parallel` and `Threads` do their own."""
    return tuple(stmt if isinstance(stmt, Parallel | Threads) else _guard_anywhere(stmt) for stmt in block)


def _guard_anywhere(stmt: Stmt) -> Stmt:
    stmt = map_operands(map_blocks(stmt, guard_everywhere), _zero_each_outside)
    return _skip_if_outside(stmt) if isinstance(stmt, Store) else stmt


def _is_select(value: Any) -> bool:
    return isinstance(value, Call) and value.function == "select"


def _certain_loads(value: Any) -> Iterator[Load]:
    """The loads that evaluating `value` always does, each after those that its indices need."""
    for child in value.args[:1] if _is_select(value) else children(value):
        yield from _certain_loads(child)
    if isinstance(value, Load):
        yield value


def _all_within(accesses: Iterable[Load | Store]) -> Expr:
    return reduce(partial(logical, "and"), dict.fromkeys([build.TRUE, *map(within_tensor, accesses)]))


def _or_zero(condition: Expr, value: Expr) -> Expr:
    return build.call("select", condition, value, build.const(0, value.type), dtype=value.type)


def _zero_if_any_outside(value: Expr) -> Expr:
    def guard_arms(part: Any) -> Any:
        if not _is_select(part):
            return map_children(part, guard_arms)
        return replace(part, args=(guard_arms(part.args[0]), *map(_zero_if_any_outside, part.args[1:])))

    value = guard_arms(value)
    return _or_zero(_all_within(_certain_loads(value)), value)


def _zero_each_outside(operand: Any) -> Any:
    return rewrite(operand, lambda part: _or_zero(within_tensor(part), part) if isinstance(part, Load) else part)


def _skip_if_outside(store: Store) -> Stmt:
    condition = _all_within([*(load for index in store.indices for load in _certain_loads(index)), store])
    return store if condition == build.TRUE else If(condition, (store,), loc=store.loc)
