"""Fold the address arithmetic that selection made, and move what a loop does not change out of it.

for k in range(8):                       base = cid * 4096
    load X[cid * 4096 + k * 64]    ->    for k in range(8):
                                             load X[base + k * 64]
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compiler.analysis.ranges import map_streams
from compiler.ir.arithmetic import Linear, Ranges, linear
from compiler.ir.build import Names
from compiler.ir.nodes import Address, Assign, Block, Call, Expr, For, Kernel, Launch, Node, Scope, Stmt, Var, While
from compiler.ir.prune import prune
from compiler.ir.traverse import (
    assigned_in,
    blocks_of,
    is_pure,
    map_blocks,
    map_children,
    rewrite,
    rewrite_statements,
    substitute,
    uses,
)
from compiler.options import Context
from compiler.passes.simplify import simplify_block
from isa_spec.dtypes import DType


def run(kernel: Kernel, context: Context) -> Kernel:
    if not context.enabled("scalar"):
        return kernel

    def optimise(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        folded = prune(simplify_block(scope.body, ranges), keep=lambda stmt: isinstance(stmt, While))
        hoisted = tuple(_hoist(folded, context))
        return (
            rewrite_statements(hoisted, lambda stmt: _bump(stmt, context))
            if context.may_overrule("scalar")
            else hoisted
        )

    return map_streams(kernel, optimise)


def _bump(loop: Stmt, context: Context) -> Iterator[Stmt]:
    """In an innermost loop, an address that takes a multiply and an add becomes a pointer that takes one add."""
    if not isinstance(loop, For) or any(map(blocks_of, loop.body)) or not is_pure(loop.start):
        yield loop
        return
    changing = assigned_in((loop,))
    pointers: dict[Expr, Var] = {}

    def bumped(item: Node) -> Node:
        if not isinstance(item, Address):
            return item
        form = linear(item.offset)
        others = [term for term in form.terms if term != loop.var]
        if form.terms.get(loop.var, 1) == 1 or not others or any(uses(t, changing) or not is_pure(t) for t in others):
            return item
        moving = Linear(form.terms).to_expr()
        if moving not in pointers:
            pointers[moving] = Var(context.names.fresh("pointer"), mutable=True)
        return replace(item, offset=pointers[moving] + form.offset)

    body = rewrite(loop.body, bumped)
    steps = (Assign(var, var + linear(value).terms[loop.var], loc=loop.loc) for value, var in pointers.items())
    if pointers:
        context.explain("scalar", f"{len(pointers)} addresses are stepped, and not computed afresh", loop.loc)
    yield from (Assign(var, substitute(value, {loop.var: loop.start}), loc=loop.loc) for value, var in pointers.items())
    yield replace(loop, body=(*body, *steps))


def _hoist(block: Block, context: Context) -> Iterator[Stmt]:
    """Outer loops go first, so that each value lands as far out as it can."""
    for stmt in block:
        if isinstance(stmt, For | While):
            invariants = _Invariants(assigned_in((stmt,)), context.names)
            stmt = replace(stmt, body=map_children(stmt.body, invariants.visit))
            if invariants.found:
                context.explain("scalar", "what does not change in the loop is computed before it", stmt.loc)
            yield from (Assign(var, value, loc=stmt.loc) for value, var in invariants.found.items())
        yield map_blocks(stmt, lambda inner: _hoist(inner, context))


class _Invariants:
    def __init__(self, changing: set[Var], names: Names) -> None:
        self.changing, self.names = changing, names
        self.found: dict[Expr, Var] = {}

    def _is_invariant(self, value: Expr) -> bool:
        return is_pure(value) and not uses(value, self.changing)

    def _named(self, value: Expr) -> Expr:
        if isinstance(value, Call) and value not in self.found:
            self.found[value] = Var(self.names.fresh("base"), value.dtype)
        return self.found.get(value, value)

    def visit(self, item: Node) -> Any:
        if not isinstance(item, Call):
            return map_children(item, self.visit)
        form = linear(item) if item.dtype is DType.I64 else None
        if form is None or item in form.terms:
            return self._named(item) if self._is_invariant(item) else map_children(item, self.visit)
        fixed = Linear({term: n for term, n in form.terms.items() if self._is_invariant(term)})
        result = self._named(fixed.to_expr()) + form.offset  # an address takes its constant for nothing
        for term, factor in (form - fixed).terms.items():
            result = result + self.visit(term) * factor
        return result
