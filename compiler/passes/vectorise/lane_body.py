"""The body of a `Parallel` as vector statements, for one choice of the axes that become lanes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.regions import boxes_apart, share_bytes
from compiler.ir.arithmetic import Linear, Ranges, as_index, bounds, compare, linear, maximum, minimum
from compiler.ir.build import LANE, ONE, TRUE, ZERO, Names, call, cast, const, expr, view, whole
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    Expr,
    For,
    If,
    Lanes,
    Load,
    Map,
    Spread,
    Stmt,
    Store,
    Var,
    View,
)
from compiler.ir.traverse import (
    assigned_in,
    buffers_in,
    element_accesses,
    find,
    is_pure,
    statements,
    substitute,
    uses,
    walk,
)
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.machine import Memory

Axes = list[tuple[Var, Expr]]
"""Loop variables and their extents."""


class NotLanes(Exception):
    """These axes cannot be the lanes."""


def is_independent(body: Block, lanes: Axes, reordered: Axes, ranges: Ranges) -> bool:
    """Whether the order of iterations over `reordered` matters only among those of one lane."""
    if any(not isinstance(stmt, Assign | Store | If | For) for stmt in statements(body)):
        return False
    if any(var.mutable for var in assigned_in(body)):
        return False
    varying = {*(var for var, _ in reordered), *assigned_in(body)}
    accesses = element_accesses(body)
    for store in find(body, Store):
        for other in accesses:
            same = other.buffer == store.buffer and other.indices == store.indices
            if share_bytes(store.buffer, other.buffer) and not same:
                if not boxes_apart(_reach(store, varying, ranges), _reach(other, varying, ranges), ranges):
                    return False
        moved = varying - {var for var, _ in lanes}
        if any(uses(index, moved) and uses(index, [var for var, _ in lanes]) for index in store.indices):
            return False  # two lanes could meet at different steps of a loop
    return True


def _reach(access: Load | Store, varying: set[Var], ranges: Ranges) -> View:
    origin, extents = [], []
    for index in access.indices:
        form = linear(index)
        moving = Linear({term: n for term, n in form.terms.items() if uses(term, varying) or not is_pure(term)})
        low, high = (max(min(end, 1 << 40), -(1 << 40)) for end in bounds(moving.to_expr(), ranges))
        origin.append((form - moving).to_expr() + low)
        extents.append(high - low + 1)
    return view(access.buffer, origin, extents)


class LaneBody:
    def __init__(self, axes: Axes, ranges: Ranges, names: Names, in_bounds: bool = False) -> None:
        """`in_bounds` says that every lane is already known to be safe to read, guarded or not."""
        self.axes, self.ranges, self.names, self.in_bounds = axes, ranges, names, in_bounds
        self.largest_temporary = 0
        self._out: list[Stmt] = []
        self._loc: Location | None = None

    @property
    def _vars(self) -> list[Var]:
        return [var for var, _ in self.axes]

    def convert(self, body: Block, condition: Expr = TRUE) -> Block:
        outer, self._out = self._out, []
        reads = Counter(item for item in walk(body) if isinstance(item, Var))
        rest = body
        while rest:
            stmt, rest = rest[0], rest[1:]
            self._loc = stmt.loc
            if isinstance(stmt, Assign):
                value = self._binding(stmt, rest, reads[stmt.var] - 1, condition)
                rest = substitute(rest, {stmt.var: value}) if value is not stmt.var else rest
            elif isinstance(stmt, Store):
                self._store(stmt, condition)
            elif isinstance(stmt, If):
                self._branch(stmt, condition)
            elif isinstance(stmt, For) and not uses(stmt.start, self._vars) and not uses(stmt.stop, self._vars):
                self._out.append(replace(stmt, body=self.convert(stmt.body, condition)))
            else:
                raise NotLanes
        result, self._out = tuple(self._out), outer
        return result

    def _binding(self, stmt: Assign, rest: Block, readers: int, condition: Expr) -> Expr:
        """What stands for a bound name in the statements that follow."""
        if not uses(stmt.value, self._vars) and condition == TRUE:
            self._out.append(stmt)
            return stmt.var
        overwritten = any(share_bytes(s.buffer, read) for s in find(rest, Store) for read in buffers_in(stmt.value))
        indexes = any(uses(index, [stmt.var]) for item in element_accesses(rest) for index in item.indices)
        cheap = readers <= 1 or indexes or not isinstance(stmt.value, Call)
        if cheap and (not overwritten or (_stores_once(rest) and isinstance(rest[-1], Store))):
            return cast(stmt.value, stmt.var.dtype)
        return self._keep(stmt.value, stmt.var.dtype, stmt.var.name, condition)

    def _keep(self, value: Expr, dtype: DType, name: str, condition: Expr) -> Expr:
        """A value in every lane, computed now into a temporary."""
        stored = DType.F16 if dtype is DType.BOOL else dtype
        kept = self._temporary(stored, self.axes, f"{name}_lanes")
        self._out.append(Map(kept, self._value(cast(value, stored), self.axes, condition != TRUE), loc=self._loc))
        load = Load(kept.buffer, tuple(self._vars) or (ZERO,))
        return call("ne", load, const(0, stored)) if dtype is DType.BOOL else load

    def _branch(self, stmt: If, condition: Expr) -> None:
        if not uses(stmt.condition, self._vars) and condition == TRUE:
            self._out.append(replace(stmt, then=self.convert(stmt.then), orelse=self.convert(stmt.orelse)))
            return
        if not stmt.orelse and condition == TRUE and (shorter := self._shortened(stmt.condition)):
            outer, self.axes = self.axes, shorter
            self._out += self.convert(stmt.then)
            self.axes = outer
            return
        test = stmt.condition
        if buffers_in(test) and not _stores_once((stmt,)):
            test = self._keep(test, DType.BOOL, "taken", condition)
        for body, holds in ((stmt.then, test), (stmt.orelse, call("not", test))):
            self._out += self.convert(body, holds if condition == TRUE else call("and", condition, holds))

    def _shortened(self, condition: Expr) -> Axes | None:
        """The axes cut short, if the condition only sets them upper limits."""
        axes = dict(self.axes)
        for part in _conjuncts(condition):
            if not isinstance(part, Call) or part.function not in ("lt", "le") or not part.args[0].type.is_int:
                return None
            room = as_index(part.args[1]) - as_index(part.args[0]) + int(part.function == "le")
            var = next((var for var in axes if linear(room).terms.get(var) == -1), None)
            if var is None or uses(room + var, axes) or not is_pure(room):
                return None
            axes[var] = maximum(minimum(axes[var], room + var, self.ranges), 0, self.ranges)
        return list(axes.items())

    def _store(self, stmt: Store, condition: Expr) -> None:
        memory, source = stmt.buffer.memory, _bare(stmt.value)
        if source and condition == TRUE and (source.buffer.memory, memory) == (Memory.GM, Memory.L1):
            origin = substitute(source.indices, dict.fromkeys(self._vars, ZERO))
            extents = ((ONE,) * len(origin) + stmt.buffer.shape)[-len(origin) :]
            src = View(source.buffer, origin, extents)
            self._out.append(COPY(src=src, dst=whole(stmt.buffer), pad=const(0, source.dtype), loc=self._loc))
            return
        dst, spread = self._view(stmt, self.axes, condition != TRUE)
        if spread is not Spread.FLAT or (memory is Memory.GM and condition != TRUE):
            raise NotLanes
        if source and condition == TRUE and source.buffer.memory is not memory:
            src, spread = self._view(source, self.axes, False)
            if spread is Spread.FLAT and (source.dtype is stmt.buffer.dtype or source.buffer.memory is Memory.L0C):
                pad = const(0, source.dtype) if source.buffer.memory is Memory.GM else None
                self._out.append(COPY(src=src, dst=dst, pad=pad, loc=self._loc))
                return
        value = self._value(cast(stmt.value, stmt.buffer.dtype), self.axes, condition != TRUE)
        if condition != TRUE:
            value = call("select", self._value(condition, self.axes, True), value, Lanes(dst), dtype=stmt.buffer.dtype)
        result = self._temporary(stmt.buffer.dtype, self.axes, f"{stmt.buffer.name}_ub") if memory is Memory.GM else dst
        self._out.append(Map(result, value, loc=self._loc))
        if result is not dst:
            self._out.append(COPY(src=result, dst=dst, loc=self._loc))

    def _view(self, access: Load | Store, axes: Axes, guarded: bool) -> tuple[View, Spread]:
        """The elements that an access reaches, if each axis steps one index by one."""
        own, origin, extents, found = dict(axes), [], [], []
        for index, size in zip(access.indices, access.buffer.shape, strict=True):
            moving = {term: step for term, step in linear(index).terms.items() if uses(term, own)}
            var = next(iter(moving), None)
            if var is not None and (len(moving) > 1 or moving[var] != 1 or not isinstance(var, Var)):
                raise NotLanes
            found += [var] if var is not None else []
            origin.append(index if var is None else index - var)
            extents.append(ONE if var is None else own[var])
            # Every lane is read, even one that its condition turns off.
            low, in_gm = bounds(index, self.ranges)[0], access.buffer.memory is Memory.GM
            if (low < 0 and (guarded or (in_gm and low > -(1 << 24)))) or (
                guarded and not in_gm and not self.in_bounds and compare("lt", index, size, self.ranges) != TRUE
            ):
                raise NotLanes
        spreads = {(*own,): Spread.FLAT} | (
            {(axes[0][0],): Spread.COLUMN, (axes[1][0],): Spread.ROW} if len(axes) == 2 else {}
        )
        if tuple(found) not in spreads:
            raise NotLanes
        if len(axes) == 2 and len(found) == 2 and extents[-1] == ONE:
            raise NotLanes  # a map's columns are the last axis
        return View(access.buffer, tuple(origin), tuple(extents)), spreads[tuple(found)]

    def _temporary(self, dtype: DType, axes: Axes, name: str) -> View:
        extents = [extent for _, extent in axes] or [ONE]
        shape = tuple(expr(max(bounds(extent, self.ranges)[1], 1)) for extent in extents)
        buffer = Buffer(self.names.fresh(name), dtype, shape, Memory.UB, temporary=True, loc=self._loc)
        self.largest_temporary = max(self.largest_temporary, buffer.bytes)
        self._out.append(DISCARD(view=whole(buffer), loc=self._loc))
        return View(buffer, (ZERO,) * len(shape), tuple(extents))

    def _value(self, value: Expr, axes: Axes, guarded: bool, wraps: bool = False) -> Expr:
        """An expression over lanes. `wraps` says that only its low 32 bits matter."""
        used = [axis for axis in axes if uses(value, [axis[0]])]
        if not used:
            if guarded and not all(self._is_safe(load) for load in find(value, Load)):
                raise NotLanes
            return value
        if isinstance(value, Load):
            region, spread = self._view(value, axes, guarded)
            if value.buffer.memory is Memory.GM:
                staged = self._temporary(value.dtype, used, f"{value.buffer.name}_ub")
                self._out.append(COPY(src=region, dst=staged, pad=const(0, value.dtype), loc=self._loc))
                region = staged
            return Lanes(region, spread)
        if len(used) < len(axes) and value.type is not DType.BOOL:  # work out a row or a column only once
            line = self._value(value, used, guarded, wraps)
            kept = self._temporary(line.type, used, "line")
            self._out.append(Map(kept, line, loc=self._loc))
            return Lanes(kept, Spread.COLUMN if used[0] == axes[0] else Spread.ROW)
        if isinstance(value, Var):
            return LANE
        assert isinstance(value, Call)
        return self._call(value, axes, guarded, wraps)

    def _call(self, value: Call, axes: Axes, guarded: bool, wraps: bool) -> Expr:
        function, dtype = value.function, value.dtype
        wraps = wraps and function in ("add", "sub", "mul")
        if dtype is DType.I64 and function != "reinterpret" and (wraps or self._fits_word(value)):
            exact = wraps or function == "cast" or all(self._fits_word(arg) for arg in value.args if arg.type.is_int)
            dtype = DType.I32 if exact else dtype
        low_bits = wraps or (function == "cast" and dtype.is_int and dtype.bits <= 32)
        lazy = [guarded or (function == "select" and position > 0) for position in range(len(value.args))]
        args = [self._value(arg, axes, skips, low_bits) for arg, skips in zip(value.args, lazy, strict=True)]
        if dtype is DType.BOOL and len(args) == 2 and args[0].type.is_int:
            args = [self._comparable(new, old, value) for new, old in zip(args, value.args, strict=True)]
        return cast(args[0], dtype) if function == "cast" else call(function, *args, dtype=dtype)

    def _comparable(self, new: Expr, old: Expr, comparison: Call) -> Expr:
        """A 64-bit scalar that meets narrower lanes must compare the same once it is narrowed."""
        if new is not old or old.type.bits < 64 or self._fits_word(old):
            return new
        low, high = DType.I32.int_range
        lanes = [bounds(arg, self.ranges) for arg in comparison.args if arg is not old]
        if all(low < least and greatest < high for least, greatest in lanes):
            return maximum(minimum(old, high), low)
        raise NotLanes

    def _fits_word(self, value: Expr) -> bool:
        (least, greatest), (low, high) = bounds(value, self.ranges), DType.I32.int_range
        return low <= least and greatest <= high

    def _is_safe(self, load: Load) -> bool:
        limits = zip(load.indices, load.buffer.shape, strict=True)
        return all(compare("ge", i, 0, self.ranges) == compare("lt", i, n, self.ranges) == TRUE for i, n in limits)


def _stores_once(block: Block) -> bool:
    """Whether a lane stores at most once, so that no store can change what another's operands read.

    Two calls of a macro give equal statements, which `find` would count as one.
    """
    stores = [stmt for stmt in statements(block) if isinstance(stmt, Store)]
    return len(stores) <= 1 and not any(find(loop, Store) for loop in find(block, For))


def _bare(value: Expr) -> Load | None:
    """The load that a value is, perhaps converted."""
    if isinstance(value, Call) and value.function == "cast":
        value = value.args[0]
    return value if isinstance(value, Load) else None


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    if isinstance(condition, Call) and condition.function == "and":
        for arg in condition.args:
            yield from _conjuncts(arg)
    else:
        yield condition
