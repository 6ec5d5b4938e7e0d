"""Whole-tensor statements as one graph of values over a shared index space.

    reduce(X, peak, max)                          x = X[i, j]
    for i, j: Y[i, j] = X[i, j] - peak[i]   ->    peak = max of x along j
                                                  Y[i, j] = x - peak

What a statement stores, later ones read from the graph, so only the tensors that are needed afterwards are results.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from compiler.ir.arithmetic import Ranges, as_index, bounds, compare, linear
from compiler.ir.build import TRUE, ZERO, Names, call, cast, const, constant
from compiler.ir.nodes import Assign, Block, Buffer, Call, Const, Expr, If, Load, Stmt, Store, Var
from compiler.ir.traverse import leaves, uses
from compiler.passes.vector_tiles.space import Irregular, Loop, Reduced, in_one_space
from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS
from isa_spec.listing import Location

_EXACT_IN_FLOAT32 = 1 << 23


@dataclass(frozen=True)
class Step:
    value: Expr
    """A `Load` from GM, a `Reduced` step, or an expression of earlier steps, axes and scalars."""
    axes: frozenset[Var]
    """Those that it varies along."""
    loc: Location | None


@dataclass
class Flow:
    extents: dict[Var, Expr]
    reduced: Var | None
    names: Names
    steps: dict[Var, Step] = field(default_factory=dict)
    """Each comes after those that it reads."""
    results: list[Store] = field(default_factory=list)
    _known: dict[Expr, Var] = field(default_factory=dict, init=False)

    def operands(self, value: Expr) -> list[Var]:
        """The steps that an expression reads."""
        steps = (leaf for leaf in leaves(value) if isinstance(leaf, Var) and leaf in self.steps)
        return sorted(steps, key=lambda var: var.name)

    def axes_of(self, value: Expr) -> frozenset[Var]:
        own = frozenset(var for var in self.extents if var in leaves(value))
        axes = own.union(*(self.steps[var].axes for var in self.operands(value)))
        return axes - {self.reduced} if isinstance(value, Reduced) else axes

    def step(self, value: Expr, loc: Location | None, name: str, axes: frozenset[Var] = frozenset()) -> Var:
        """The step that has this value, which is made if there is none. It varies along `axes` too."""
        axes |= self.axes_of(value)
        if value not in self._known or self.steps[self._known[value]].axes != axes:
            self._known[value] = Var(self.names.fresh(name), value.type)
            self.steps[self._known[value]] = Step(value, axes, loc)
        return self._known[value]

    def spread(self, value: Expr, axes: frozenset[Var], loc: Location | None) -> Var:
        """A step that holds the value at every point of these axes."""
        if isinstance(value, Var) and value in self.steps and self.steps[value].axes >= axes:
            return value
        return self.step(value, loc, "spread", axes)

    def ancestors(self, wanted: Iterable[Expr]) -> list[Var]:
        """The steps that some values need, in order."""
        needed = {var for value in wanted for var in self.operands(value)}
        for var in reversed(self.steps):
            if var in needed:
                needed.update(self.operands(self.steps[var].value))
        return [var for var in self.steps if var in needed]


def flow_of(statements: Sequence[Stmt], needed: Collection[Buffer], ranges: Ranges, names: Names) -> Flow:
    """`needed` has the tensors whose contents matter afterwards. It raises `Irregular` if there is no such graph."""
    loops = in_one_space(statements, names)
    widest = max(loops, key=lambda loop: len(loop.extents))
    reduced = {loop.reduced for loop in loops if loop.reduced}
    if any(loop.extents.keys() - widest.extents.keys() for loop in loops) or not widest.extents:
        raise Irregular("their shapes differ")
    if len(reduced) > 1 or any(loop.reduced and len(loop.extents) < len(widest.extents) for loop in loops):
        raise Irregular("they reduce along different axes")
    reader = _Reader(Flow(widest.extents, next(iter(reduced), None), names), ranges)
    for loop in loops:
        reader.read(loop)
    return reader.finish(needed)


class _Reader:
    """Runs the loops' bodies on symbols."""

    def __init__(self, flow: Flow, ranges: Ranges) -> None:
        self.flow = flow
        self.ranges = dict(ranges)
        self._extents: dict[Expr, Expr] = dict(flow.extents.items())
        for axis, extent in flow.extents.items():
            self.ranges[axis] = 0, max(bounds(extent, ranges)[1] - 1, 0)
        self.stored: dict[Load, Expr] = {}
        self.stores: dict[Load, tuple[frozenset[Var], Location | None]] = {}
        self.touched: dict[Buffer, dict[Load, None]] = defaultdict(dict)
        self.bound: dict[Var, Expr] = {}
        self.loc: Location | None = None

    def read(self, loop: Loop) -> None:
        self.loop = loop
        self._block(loop.body)

    def finish(self, needed: Collection[Buffer]) -> Flow:
        flow = self.flow
        everything = frozenset(flow.extents)
        for element, (axes, loc) in self.stores.items():
            if not all(
                self._apart(element, other) for other in self.touched[element.buffer.storage] if other != element
            ):
                raise Irregular(f"an element of {element.buffer.name} is used at more than one point")
            if element.buffer.storage in needed:
                if axes not in (everything, everything - {flow.reduced}):
                    raise Irregular(f"{element.buffer.name} is needed whole, and has fewer axes than the rest")
                value = flow.spread(self.stored[element], axes, loc)
                flow.results.append(Store(element.buffer, element.indices, value, loc=loc))
        flow.steps = {var: flow.steps[var] for var in flow.ancestors(result.value for result in flow.results)}
        return flow

    def _block(self, block: Block) -> None:
        for stmt in block:
            self.loc = stmt.loc
            match stmt:
                case Assign(var=var, value=value) if not var.mutable:
                    value = self._value(cast(value, var.dtype))
                    self.bound[var] = self.flow.step(value, self.loc, var.name) if isinstance(value, Call) else value
                case Store():
                    self._store(stmt)
                case If():
                    self._branch(stmt)
                case _:
                    raise Irregular("a loop or a mutable variable carries values inside it")

    def _store(self, stmt: Store) -> None:
        element, axes = self._element(stmt), frozenset(self.loop.extents) - {self.loop.reduced}
        if not self._is_one_to_one(element, axes):
            raise Irregular(f"several iterations store to one element of {stmt.buffer.name}")
        self.stored[element] = self._value(cast(stmt.value, stmt.buffer.dtype))
        self.stores[element] = axes, stmt.loc

    def _branch(self, stmt: If) -> None:
        condition, before, sides = self._value(stmt.condition), self.stored, []
        if not self.flow.axes_of(condition):
            raise Irregular("a run-time condition holds for all of it or for none")
        for block in (stmt.then, stmt.orelse):
            self.stored = dict(before)
            self._block(block)
            sides.append(self.stored)
        for element in sides[0] | sides[1]:
            a, b = (side.get(element) or self._input(element) for side in sides)
            self.stored[element] = a if a == b else self._call("select", (condition, a, b), element.dtype)

    def _value(self, value: Expr) -> Expr:
        match value:
            case Var():
                return self.bound.get(value, value)
            case Load():
                element = self._element(value)
                return self.stored.get(element) or self._input(element)
            case Call():
                return self._call(value.function, tuple(map(self._value, value.args)), value.dtype)
            case Reduced():
                return self._reduce(value.how, self._value(value.value))
        return value

    def _call(self, function: str, args: tuple[Expr, ...], dtype: DType) -> Expr:
        """Scalar arithmetic, and integer arithmetic on the axes alone, stay within what reads them."""
        if function in COMPARISONS and self._are_lines_of_indices(*args):
            # As in `j <= i`. Bits cannot be broadcast, but a difference can, and then they are made in one run.
            sides = tuple(self._call("cast", (arg,), DType.F32) for arg in args)
            args = self._call("sub", sides, DType.F32), const(0, DType.F32)
        value = call(function, *args, dtype=dtype)
        is_index = not dtype.is_float or not uses(value, self.flow.extents)
        if not isinstance(value, Call) or (is_index and not self.flow.operands(value)):
            return value
        return self.flow.step(value, self.loc, function)

    def _are_lines_of_indices(self, *sides: Expr) -> bool:
        """Whether integers vary along different axes, and are small enough for float32."""
        if any(not side.type.is_int or self.flow.operands(side) for side in sides):
            return False
        first, second = map(self.flow.axes_of, sides)
        is_exact = all(abs(end) < _EXACT_IN_FLOAT32 for side in sides for end in bounds(side, self.ranges))
        return bool(first and second) and first != second and is_exact

    def _reduce(self, how: str, value: Expr) -> Expr:
        """Narrow floats are summed in float32. A maximum is the same before a widening as after, and quicker."""
        flow, dtype = self.flow, value.type
        made = flow.steps[value].value if isinstance(value, Var) and value in flow.steps else None
        narrow = made.args[0] if isinstance(made, Call) and made.function == "cast" else value
        if how != "add" and (narrow.type, dtype) == (DType.F16, DType.F32):
            value = narrow
        elif dtype.is_float and dtype is not DType.F32 and (how == "add" or dtype is not DType.F16):
            value = self._call("cast", (value,), DType.F32)
        terms = flow.spread(value, frozenset(flow.extents), self.loc)
        result = flow.step(Reduced(how, terms), self.loc, f"{how}_of_{terms.name}")
        return result if result.type is dtype else self._call("cast", (result,), dtype)

    def _input(self, element: Load) -> Var:
        return self.flow.step(element, self.loc, f"{element.buffer.name}_ub")

    def _element(self, access: Load | Store) -> Load:
        buffer, indices = access.buffer, tuple(as_index(self._value(index)) for index in access.indices)
        if any(map(self.flow.operands, indices)):
            raise Irregular(f"an index of {buffer.name} depends on data")
        if buffer.dtype is DType.I4 or len(indices) != len(buffer.shape):
            raise Irregular(f"the elements of {buffer.name} have no addresses of their own")
        for index, size in () if self.loop.trusted else zip(indices, buffer.shape, strict=True):
            first, last = self._ends(index)
            if not compare("ge", first, 0, self.ranges) == compare("lt", last, size, self.ranges) == TRUE:
                raise Irregular(f"an index may lie outside {buffer.name}")
        element = Load(buffer, indices)
        self.touched[buffer.storage][element] = None
        return element

    def _ends(self, index: Expr) -> tuple[Expr, Expr]:
        """The least and greatest value of an index over the whole space."""
        form, extents = linear(index), self._extents
        low, high = Const(form.offset) + 0, Const(form.offset) + 0
        for term, factor in form.terms.items():
            least, greatest = (ZERO, extents[term] - 1) if term in extents else (term, term)
            if term not in extents and uses(term, extents):
                least, greatest = map(Const, bounds(term, self.ranges))
            low += (least if factor > 0 else greatest) * factor
            high += (greatest if factor > 0 else least) * factor
        return low, high

    def _is_one_to_one(self, element: Load, axes: frozenset[Var]) -> bool:
        """Whether each axis steps an index, and those that share one are its digits."""
        seen: set[Expr] = set()
        for index in element.indices:
            moving = {term: abs(n) for term, n in linear(index).terms.items() if uses(term, axes)}
            if not moving.keys() <= axes:
                return False
            for (inner, step), (_, next_step) in pairwise(sorted(moving.items(), key=lambda item: item[1])):
                if step * (constant(self._extents[inner]) or math.inf) > next_step:
                    return False
            seen |= moving.keys()
        return seen == axes

    def _apart(self, a: Load, b: Load) -> bool:
        """Whether no point of one access meets any point of the other."""
        if a.buffer != b.buffer:
            return False
        for mine, theirs in zip(a.indices, b.indices, strict=True):
            (a0, a1), (b0, b1) = self._ends(mine), self._ends(theirs)
            if TRUE in (compare("lt", a1, b0, self.ranges), compare("lt", b1, a0, self.ranges)):
                return True
            one, other = linear(mine), linear(theirs)
            period = math.gcd(*one.terms.values(), *other.terms.values())
            if period and (one.offset - other.offset) % period:
                return True
        return False
