"""One core's share of a map, a copy, a reduction or a pick, still in terms of whole buffers.

The statement's main tile is cut where its buffer would be, and each other operand at the matching element.
"""

from dataclasses import dataclass, replace
from typing import Any

from compiler.ir.arithmetic import Ranges, maximum, minimum, product
from compiler.ir.build import LANE, ONE, ZERO, call, constant, expr, long_axes
from compiler.ir.nodes import Expr, Lanes, Map, Op, Spread, Stmt, Var, View
from compiler.ir.traverse import find, rewrite
from compiler.lowering.operand import is_contiguous
from compiler.operations.copy import COPY
from compiler.operations.rearrange import PICK
from compiler.operations.record import with_arguments
from compiler.operations.reduce import REDUCE
from compiler.passes.split_rows.cuts import Cuts
from isa_spec.instructions.vector_rearrange import PATTERNS
from isa_spec.machine import REPEAT, Core, Memory


class _Indivisible(Exception):
    pass


def _require(holds: object) -> None:
    if not holds:
        raise _Indivisible


@dataclass(frozen=True)
class _Rows:
    """A tile as `outer` runs of `count` rows of `inner` elements. Core 0 takes the first `half` rows of each run."""

    outer: Expr
    count: Expr
    inner: Expr
    half: int


@dataclass(frozen=True)
class Halver:
    cuts: Cuts
    core: Var
    ranges: Ranges

    def share_of(self, stmt: Stmt) -> Stmt | None:
        """What core number `core` does of a statement, or None if it cannot be divided."""
        try:
            if isinstance(stmt, Map):
                return self._map(stmt)
            if isinstance(stmt, Op) and stmt.operation in (COPY, REDUCE):
                return self._copy(stmt) if stmt.operation is COPY else self._reduce(stmt)
            if isinstance(stmt, Op) and stmt.operation is PICK:
                return self._pick(stmt)
        except _Indivisible:
            pass
        return None

    def portion(self, length: Expr, half: int) -> Expr:
        """How much of a length falls to this core."""
        return maximum(minimum(length - self.core * half, half, self.ranges), 0, self.ranges)

    def _part(self, view: View, axis: int, half: int) -> View:
        origin, extents = list(view.origin), list(view.extents)
        origin[axis] += self.core * half
        extents[axis] = self.portion(extents[axis], half)
        return View(view.buffer, tuple(origin), tuple(extents))

    def _rows_of(self, tile: View) -> tuple[int, _Rows]:
        _require(tile.buffer in self.cuts)
        axis, half = self.cuts[tile.buffer].axis, self.cuts[tile.buffer].half
        _require(tile.origin[axis] == ZERO and tile.extents[axis] != ONE)
        return axis, _Rows(product(tile.extents[:axis]), tile.extents[axis], product(tile.extents[axis + 1 :]), half)

    def _matching(self, view: View, rows: _Rows, per_element: int = 1) -> View:
        """The part of a view that holds the same flat positions, where each of its elements holds so many."""
        for axis in long_axes(view):
            if product(view.extents[:axis]) == rows.outer:
                inner = product(view.extents[axis + 1 :]) * per_element
                _require(rows.outer == ONE or view.extents[axis] * inner == rows.count * rows.inner)
                if inner == rows.inner:
                    return self._part(view, axis, rows.half)
                lanes, step = constant(rows.inner * rows.half), constant(inner)
                if lanes and step and lanes % step == 0:
                    return self._part(view, axis, lanes // step)
        raise _Indivisible

    def _lanes_before(self, rows: _Rows) -> int:
        """The lanes that core 0 takes, where they are one run."""
        lanes = constant(rows.inner * rows.half)
        _require(rows.outer == ONE and lanes)
        return lanes or 0

    def _bits(self, mask: View, rows: _Rows) -> View:
        _require(rows.outer == ONE and is_contiguous(mask))
        return self._matching(mask, rows, mask.buffer.dtype.bits)

    def _map(self, stmt: Map) -> Map:
        flat = [lanes.view for lanes in find(stmt.value, Lanes) if lanes.spread is Spread.FLAT]
        _require(not stmt.packed or (flat and len(flat) == len(find(stmt.value, Lanes))))
        tile = flat[0] if stmt.packed else stmt.dst
        axis, rows = self._rows_of(tile)
        cuts_columns = axis == len(tile.extents) - 1

        def operand(lanes: Lanes) -> View:
            if lanes.spread is Spread.FLAT:
                return self._matching(lanes.view, rows)
            if lanes.spread is Spread.BITS:
                return self._bits(lanes.view, rows)
            if lanes.spread is Spread.REPEAT_BITS:
                _require(self._lanes_before(rows) * tile.buffer.dtype.size % REPEAT == 0)
            elif lanes.spread is Spread.ROW and cuts_columns:
                return self._matching(lanes.view, replace(rows, outer=ONE))
            elif lanes.spread is Spread.COLUMN and not cuts_columns:
                return self._matching(lanes.view, replace(rows, inner=product(tile.extents[axis + 1 : -1])))
            return lanes.view

        def in_part(node: Any) -> Any:
            if node == LANE:
                return call("add", LANE, self.core * self._lanes_before(rows))
            return replace(node, view=operand(node)) if isinstance(node, Lanes) else node

        dst = self._bits(stmt.dst, rows) if stmt.packed else self._part(tile, axis, rows.half)
        count = stmt.count and self.portion(stmt.count, self._lanes_before(rows))
        return replace(stmt, dst=dst, value=rewrite(stmt.value, in_part), count=count)

    def _reduce(self, op: Op) -> Op:
        src, reduced = op["src"], constant(op["axis"])
        axis, rows = self._rows_of(src)
        _require(reduced != axis)
        kept = [expr(1) if number == reduced else extent for number, extent in enumerate(src.extents)]
        results = replace(rows, outer=product(kept[:axis]), inner=product(kept[axis + 1 :]))
        return with_arguments(op, src=self._part(src, axis, rows.half), dst=self._matching(op["dst"], results))

    def _pick(self, op: Op) -> Op:
        src, dst, (_, step) = op["src"], op["dst"], PATTERNS[op["pattern"]]
        axis, rows = self._rows_of(src)
        lanes = self._lanes_before(rows)
        _require(lanes % step == 0 and product(dst.extents) * step == product(src.extents))
        parts = {"src": self._part(src, axis, rows.half), "dst": self._matching(dst, rows, step)}
        return with_arguments(op, **parts, count=self.portion(op["count"], lanes // step))

    def _copy(self, op: Op) -> Op:
        near, far = ("dst", "src") if op["dst"].buffer.memory is Memory.UB else ("src", "dst")
        tile, other = op[near], op[far]
        axis, rows = self._rows_of(tile)
        own, theirs = long_axes(tile), long_axes(other)
        part = self._part(tile, axis, rows.half)
        if len(own) == len(theirs) and all(map(_fits, [other] * len(own), theirs, (tile.extents[a] for a in own))):
            other_part = self._part(other, theirs[own.index(axis)], rows.half)
            _require(len(long_axes(part)) == len(long_axes(other_part)))
        else:
            same_size = product(tile.extents) == product(other.extents)
            if other.buffer.memory is Memory.UB:
                _require(same_size and is_contiguous(tile) and is_contiguous(other))
            else:
                one_row = theirs == [len(other.extents) - 1]
                _require(one_row and _fits(other, theirs[0], product(tile.extents)) or (len(own) == 1 and same_size))
            other_part = self._matching(other, rows)
        if other.buffer.memory.core is Core.CUBE:  # that core moves the hull of both parts, which must be no larger
            _require(all(_is_even(other, a, piece) for a, piece in enumerate(other_part.extents)))
        return with_arguments(op, **{near: part, far: other_part})


def _fits(view: View, axis: int, room: Expr) -> bool:
    """Whether one side of a copy lands within the other's extent. A GM side may be shorter."""
    extent = view.extents[axis]
    if view.buffer.memory is not Memory.GM:
        return extent == room
    return (constant(extent - room) or 0) <= 0


def _is_even(view: View, axis: int, piece: Expr) -> bool:
    return view.extents[axis] in (piece, view.buffer.shape[axis]) or view.extents[axis] == piece * 2
