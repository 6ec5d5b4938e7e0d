"""A `T.vectorized` loop as accesses of up to 8 bytes.

    for v in range(2): z[2 * i + v] = x[2 * i + v] + 1   ->   w = x_words[i]; z_words[i] = pack(unpack(w, 0) + 1, ...)

An access is as wide as the loop's limit and the provable alignment of its first element allow. All its loads go
first and all its stores last, so the loop may name each element that it stores in only one way.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compiler.ir.arithmetic import all_of, compare, factor_of, linear
from compiler.ir.build import TRUE, ZERO, Names, constant, expr
from compiler.ir.fold import fold
from compiler.ir.nodes import Assign, Block, Buffer, Call, Expr, For, If, Load, Node, Stmt, Store, Var
from compiler.ir.traverse import assigned_in, children, is_pure, map_children, operands_of, statements, substitute, uses
from compiler.options import Context
from compiler.simt.regions import certain, effects_in, is_local, touches
from isa_spec.dtypes import DType


def iteration(loop: For, trip: int, names: Names) -> Block:
    """One trip of a loop, with bindings of its own."""
    bound = (stmt.var for stmt in statements(loop.body) if isinstance(stmt, Assign) and not stmt.var.mutable)
    renamed: dict[Var, Expr] = {var: replace(var, name=names.fresh(var.name)) for var in dict.fromkeys(bound)}
    return substitute(loop.body, renamed | {loop.var: loop.start + trip})


def widened(loop: For, trips: int, context: Context) -> Block | None:
    """None if the loop must be done element by element."""
    match loop.body:
        case [If(orelse=()) as branch] if is_pure(branch.condition) and not effects_in(branch):
            wide = widened(replace(loop, body=branch.then), trips, context)
            every = all_of(fold(substitute(branch.condition, {loop.var: loop.start + n}), {}) for n in range(trips))
            ragged = _elementwise(loop, trips, context) if uses(branch.condition, [loop.var]) else ()
            return wide and (If(every, wide, ragged, loc=branch.loc),)
    if not all(isinstance(stmt, Assign | Store) for stmt in loop.body) or effects_in(loop) or not _is_separable(loop):
        context.explain("thread-loops", "this vectorized loop goes element by element", loop.loc, False)
        return None
    widening = _Widening(loop, trips, context)
    wide, even = widening.block(), all_of(widening.conditions)
    return wide if even == TRUE else (If(even, wide, _elementwise(loop, trips, context), loc=loop.loc),)


def _elementwise(loop: For, trips: int, context: Context) -> Block:
    return tuple(stmt for trip in range(trips) for stmt in iteration(loop, trip, context.names))


def _steps(access: Load | Store, loop: For) -> bool:
    """Whether each trip takes the next element of one row."""
    if is_local(access.buffer) or not access.indices or linear(access.indices[-1]).terms.get(loop.var) != 1:
        return False
    rest = (*access.indices[:-1], access.indices[-1] - loop.var)
    changing, stored = assigned_in([loop]), {touch.buffer for touch in touches(loop.body) if touch.writes}
    return not any(uses(index, changing | stored) for index in rest)


def _is_separable(loop: For) -> bool:
    stores = [(at, stmt) for at, stmt in enumerate(loop.body) if isinstance(stmt, Store) and not is_local(stmt.buffer)]
    for at, store in stores:
        same = [
            (n, t)
            for n, stmt in enumerate(loop.body)
            for t in touches([stmt])
            if t.buffer.storage == store.buffer.storage
        ]
        if not _steps(store, loop) or any(
            n > at or (t.buffer, t.indices) != (store.buffer, store.indices) for n, t in same
        ):
            return False
    return True


class _Widening:
    def __init__(self, loop: For, trips: int, context: Context) -> None:
        self.loop, self.trips, self.names = loop, trips, context.names
        self.conditions: list[Expr] = []
        """What must hold of sizes that are known only at run time."""

    def block(self) -> Block:
        loop, before, after = self.loop, [], []
        values: list[dict[Node, Expr]] = [{} for _ in range(self.trips)]
        nodes = dict.fromkeys(node for stmt in loop.body for operand in operands_of(stmt) for node in certain(operand))
        for load in (node for node in nodes if isinstance(node, Load) and _steps(node, loop)):
            for first, count, word in self._words(load):
                held = Var(self.names.fresh(f"{load.buffer.name}_word"), word.dtype)
                before.append(Assign(held, word, loc=loop.loc))
                for part in range(count):
                    unpacked = Call("unpack", (held, expr(part * load.dtype.bits)), load.dtype)
                    values[first + part][load] = unpacked if count > 1 else held
        stored: dict[Stmt, list[Expr]] = {}
        for trip, known in enumerate(values):
            known[loop.var] = loop.start + trip
            for stmt in loop.body:
                assert isinstance(stmt, Assign | Store)
                if is_local(stmt.buffer) if isinstance(stmt, Store) else stmt.var.mutable:
                    before.append(replaced(stmt, known))
                    continue
                value, dtype = (
                    replaced(stmt.value, known),
                    stmt.buffer.dtype if isinstance(stmt, Store) else stmt.var.dtype,
                )
                if not is_pure(value) or value.type is not dtype or getattr(value, "function", None) != "unpack":
                    before.append(Assign(held := Var(self.names.fresh("part"), dtype), value, loc=stmt.loc))
                    value = held
                if isinstance(stmt, Store):
                    stored.setdefault(stmt, []).append(value)
                else:
                    known[stmt.var] = value
        for store, parts in stored.items():
            assert isinstance(store, Store)
            for first, count, word in self._words(store):
                after.append(
                    Store(word.buffer, word.indices, _packed(parts[first : first + count], word.dtype), loc=store.loc)
                )
        return (*before, *after)

    def _words(self, access: Load | Store) -> Iterator[tuple[int, int, Load]]:
        """The first trip, the number of trips and the element of each access."""
        buffer, size = access.buffer, access.buffer.dtype.size
        *leading, start = (fold(substitute(index, {self.loop.var: self.loop.start}), {}) for index in access.indices)
        count = math.gcd(max(self.loop.vector_bytes // size, 1), self.trips, factor_of(start))
        if buffer.dtype is DType.BOOL or buffer.strides or len(access.indices) != len(buffer.shape):
            count = 1
        if (length := constant(buffer.shape[-1])) is not None:
            count = math.gcd(count, length)
        elif count > 1:
            self.conditions.append(compare("eq", buffer.shape[-1] % count, 0))
        if count > 1:
            shape, name = (*buffer.shape[:-1], buffer.shape[-1] // count), self.names.fresh(f"{buffer.name}_words")
            buffer = Buffer(name, DType(f"u{8 * size * count}"), shape, buffer.memory, alias_of=buffer.storage)
        for first in range(0, self.trips, count):
            yield first, count, Load(buffer, (*leading, (start + first) // count))


def replaced(node: Node, known: dict[Node, Expr]) -> Any:
    return known[node] if node in known else map_children(node, lambda child: replaced(child, known))


def _packed(parts: list[Expr], word: DType) -> Expr:
    if len(parts) == 1:
        return parts[0]
    bits, whole = word.bits // len(parts), next(iter(children(parts[0])), None)
    if isinstance(whole, Expr) and whole.type is word:
        if all(part == Call("unpack", (whole, expr(n * bits)), part.type) for n, part in enumerate(parts)):
            return whole
    result: Expr = ZERO
    for number, part in enumerate(parts):
        result = Call("pack", (part, result, expr(number * bits)), word)
    return result
