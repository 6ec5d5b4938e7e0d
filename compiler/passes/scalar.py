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
from compiler.ir.nodes import Assign, Block, Call, Expr, For, Kernel, Launch, Node, Scope, Stmt, Var, While
from compiler.ir.prune import prune
from compiler.ir.traverse import assigned_in, is_pure, map_blocks, map_children, uses
from compiler.options import Context
from compiler.passes.simplify import simplify_block
from isa_spec.dtypes import DType


def run(kernel: Kernel, context: Context) -> Kernel:
    if not context.enabled("scalar"):
        return kernel

    def optimise(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        folded = prune(simplify_block(scope.body, ranges), keep=lambda stmt: isinstance(stmt, While))
        return tuple(_hoist(folded, context.names))

    return map_streams(kernel, optimise)


def _hoist(block: Block, names: Names) -> Iterator[Stmt]:
    """Outer loops go first, so that each value lands as far out as it can."""
    for stmt in block:
        if isinstance(stmt, For | While):
            invariants = _Invariants(assigned_in((stmt,)), names)
            stmt = replace(stmt, body=map_children(stmt.body, invariants.visit))
            yield from (Assign(var, value, loc=stmt.loc) for value, var in invariants.found.items())
        yield map_blocks(stmt, lambda inner: _hoist(inner, names))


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
