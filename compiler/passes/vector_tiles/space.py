"""One index space for several whole-tensor statements."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from networkx.utils import UnionFind

from compiler.ir.build import ONE, ZERO, Names, call, constant, whole
from compiler.ir.nodes import Block, Buffer, Expr, Load, Op, Parallel, Stmt, Store, Var, View, node
from compiler.ir.traverse import element_accesses, find, leaves, substitute
from compiler.operations.reduce import REDUCE


class Irregular(Exception):
    """Why some statements cannot be tiled as one."""


@node
class Reduced(Expr):
    """`value`, reduced along the axis of its loop that the result lacks."""

    how: str
    value: Expr

    @property
    def dtype(self) -> object:
        return self.value.type


@dataclass(frozen=True)
class Loop:
    """A statement as a body over its long axes."""

    extents: dict[Var, Expr]
    body: Block
    reduced: Var | None = None
    trusted: bool = False
    """It covers whole tensors, so only a call with the wrong shapes could take it outside them."""


def in_one_space(statements: Sequence[Stmt], names: Names) -> list[Loop]:
    """The statements as loops that use one variable for each axis that they share."""
    loops = [_as_loop(stmt, names) for stmt in statements]
    axes = _Axes(loops)
    written = {store.buffer.storage for loop in loops for store in find(loop.body, Store)}
    met = _axes_by_dimension(loops)
    for (buffer, _), group in met.items():
        if buffer.storage in written and not all(axes.join(group[0], other) for other in group[1:]):
            raise Irregular(f"they step through {buffer.name} in different ways")
    for group in (*met.values(), list(axes.extents)):  # what reads the same tensor, and then what is as long
        for one, other in combinations(group, 2):
            axes.join(one, other)
    same = {var: axes.classes[var] for var in axes.extents}
    return [
        Loop(
            {same[var]: extent for var, extent in loop.extents.items()},
            substitute(loop.body, {var: same[var] for var in loop.extents}),
            loop.reduced and same[loop.reduced],
            loop.trusted,
        )
        for loop in loops
    ]


class _Axes:
    def __init__(self, loops: list[Loop]) -> None:
        self.extents = {var: extent for loop in loops for var, extent in loop.extents.items()}
        self.classes = UnionFind(self.extents)
        self._loops = {var: {number} for number, loop in enumerate(loops) for var in loop.extents}

    def join(self, one: Var, other: Var) -> bool:
        """Make two axes one, unless their lengths differ or a loop has both."""
        a, b = self.classes[one], self.classes[other]
        if a == b:
            return True
        if self.extents[a] != self.extents[b] or self._loops[a] & self._loops[b]:
            return False
        self.classes.union(a, b)
        self._loops[self.classes[a]] = self._loops[a] | self._loops[b]
        return True


def _axes_by_dimension(loops: list[Loop]) -> dict[tuple[Buffer, int], list[Var]]:
    met: dict[tuple[Buffer, int], list[Var]] = defaultdict(list)
    for loop in loops:
        for access in element_accesses(loop.body):
            for dimension, index in enumerate(access.indices):
                if len(stepping := [var for var in loop.extents if var in leaves(index)]) == 1:
                    met[access.buffer, dimension] += stepping
    return met


def _as_loop(stmt: Stmt, names: Names) -> Loop:
    if isinstance(stmt, Op) and stmt.operation is REDUCE:
        return reduction_loop(stmt, names)
    if not isinstance(stmt, Parallel):
        raise Irregular("one is neither a T.Parallel nor a reduction")
    own = {
        var: ZERO if n == ONE else Var(names.fresh(var.name)) for var, n in zip(stmt.vars, stmt.extents, strict=True)
    }
    extents = {var: n for var, n in zip(own.values(), stmt.extents, strict=True) if isinstance(var, Var)}
    return Loop(extents, substitute(stmt.body, own))


def reduction_loop(op: Op, names: Names) -> Loop:
    src, dst = op["src"], op["dst"]
    axis = (constant(op["axis"]) or 0) % len(src.extents)
    own = {number: Var(names.fresh("i")) for number, extent in enumerate(src.extents) if extent != ONE}
    reduced = own.get(axis)
    value: Expr = _element(src, iter(own.values()))
    value = Reduced(op["how"], value) if reduced else value
    result = _element(dst, (var for var in own.values() if var != reduced))
    if op.flag("accumulate"):
        value = call(op["how"], result, value)
    extents = {var: src.extents[number] for number, var in own.items()}
    body = (Store(result.buffer, result.indices, value, loc=op.loc),)
    return Loop(extents, body, reduced, trusted=all(side == whole(side.buffer) for side in (src, dst)))


def _element(view: View, axes: Iterator[Var]) -> Load:
    steps = (ZERO if extent == ONE else next(axes) for extent in view.extents)
    return Load(view.buffer, tuple(start + step for start, step in zip(view.origin, steps, strict=True)))
