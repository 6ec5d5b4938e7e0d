"""Carry the scalars that one stage of a pipelined loop binds to the stages that lag behind it.

    stage 0:  row = Rows[i]          stage 0:  row = Rows[i]; kept0, kept1 = row in place of number i % 2
    stage 1:  copy(x, Y[row])   ->   stage 1:  row = kept0 if i % 2 == 0 else kept1; copy(x, Y[row])

A binding that reads only the loop's variable and other bindings is worked out again instead.
"""

from collections.abc import Sequence

from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Ranges, compare, maximum, minimum
from compiler.ir.build import Names, call, cast, const
from compiler.ir.nodes import Assign, Block, Expr, For, Stmt, Var
from compiler.ir.traverse import blocks_of, is_pure, statements, substitute, uses


def bindings_of(body: Block) -> dict[Var, Assign]:
    """The names that a block binds for the statements after it, in order."""
    return {stmt.var: stmt for stmt in body if isinstance(stmt, Assign) and not stmt.var.mutable}


def ranges_at(loop: For, block: Block, ranges: Ranges) -> Ranges:
    """What holds at the start of each iteration of `loop`, which is somewhere in `block`."""
    for stmt in block:
        if stmt is loop:
            return inside(loop, ranges)
        for branch, body in enumerate(blocks_of(stmt)):
            if any(inner is loop for inner in statements(body)):
                return ranges_at(loop, body, inside(stmt, ranges, branch))
        ranges = after(stmt, ranges)
    raise AssertionError("the loop is not in the block")


def relay_bindings(
    stages: Sequence[tuple[int, Block]], iteration: Var, ranges: Ranges, names: Names
) -> tuple[Block, list[Block]]:
    """From each stage's lag and body: what must precede the loop, and bodies that use no other stage's names."""
    bound = {var: (n, stmt) for n, (_, body) in enumerate(stages) for var, stmt in bindings_of(body).items()}
    for _, stmt in bound.values():
        ranges = after(stmt, ranges)
    needs = [_needed(number, body, bound) for number, (_, body) in enumerate(stages)]
    kept: dict[Var, list[Var]] = {}
    for var, (owner, stmt) in bound.items():
        lags = [lag for (lag, _), needed in zip(stages, needs, strict=True) if var in needed]
        if lags and not is_pure(stmt.value):
            depth = max(lags) - stages[owner][0] + 1
            kept[var] = [Var(names.fresh(f"{var.name}_kept"), var.dtype, mutable=True) for _ in range(depth)]

    def chosen(slots: list[Var], number: int, value: Expr, otherwise: Expr) -> Expr:
        return call("select", compare("eq", iteration % len(slots), number), value, otherwise, dtype=slots[0].dtype)

    def recalled(stmt: Assign) -> Assign:
        if stmt.var not in kept:
            return stmt
        slots = kept[stmt.var]
        value: Expr = slots[-1]
        for number, slot in enumerate(slots[:-1]):
            value = chosen(slots, number, slot, value)
        if stmt.var in ranges and ranges[stmt.var] != stmt.var.dtype.int_range:  # so that later passes know them too
            low, high = ranges[stmt.var]
            value = cast(minimum(maximum(value, low), high), stmt.var.dtype)
        return Assign(stmt.var, value, loc=stmt.loc)

    def keeping(stmt: Stmt) -> list[Stmt]:
        if not (isinstance(stmt, Assign) and stmt.var in kept):
            return [stmt]
        slots = kept[stmt.var]
        return [stmt, *(Assign(slot, chosen(slots, n, stmt.var, slot), loc=stmt.loc) for n, slot in enumerate(slots))]

    setup = tuple(Assign(slot, const(0, slot.dtype), loc=bound[var][1].loc) for var in kept for slot in kept[var])
    bodies = []
    for (_, body), needed in zip(stages, needs, strict=True):
        own = (*(recalled(bound[var][1]) for var in needed), *(new for stmt in body for new in keeping(stmt)))
        bodies.append(substitute(own, {var: Var(names.fresh(var.name), var.dtype) for var in needed}))
    return setup, bodies


def _needed(stage: int, body: Block, bound: dict[Var, tuple[int, Assign]]) -> list[Var]:
    """The earlier stages' names that a stage reads, with those that working them out again reads, in order."""
    readers: list[Stmt] = [*body]
    needed = []
    for var, (owner, stmt) in reversed(bound.items()):
        if owner < stage and any(uses(reader, [var]) for reader in readers):
            needed.append(var)
            readers += [stmt] if is_pure(stmt.value) else []
    return needed[::-1]
