"""Reshapes element-wise work into flat runs, which are all that `T.tile` takes.

The ordinary lowering walks a matrix by repeat strides. Written out, that would be a call for every 256 bytes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from compiler.ir.arithmetic import all_of, divides
from compiler.ir.build import ONE, TRUE, ZERO, call, constant, expr, long_axes, long_extents, whole
from compiler.ir.nodes import Call, Expr, Lanes, Load, Map, Node, Spread, Stmt, View
from compiler.ir.traverse import rewrite
from compiler.lowering.builder import LOWERINGS, Builder
from compiler.lowering.lanes import map_leaves
from compiler.lowering.operand import is_contiguous
from compiler.lowering.runs import is_run, may_overlap
from compiler.lowering.strip import lane_nodes
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, REPEAT

_Stmt = TypeVar("_Stmt", bound=Stmt)
ROW_EXPANDED = ("mul", "sub", "div")
"""The functions that have a call for a column as their second operand."""
ROWS_AT_ONCE = 8
_LONG_ROW = 8 * REPEAT


def is_rows(region: View) -> bool:
    """Whether it is whole rows of one matrix, each starting on a block."""
    buffer = region.buffer
    if len(region.extents) < 2 or any(extent != ONE for extent in region.extents[:-2]):
        return False
    aligned = buffer.matrix[1] * buffer.dtype.bits % (BLOCK * 8) == 0
    return aligned and region.origin[-1] == ZERO and region.extents[-1] == buffer.shape[-1]


def with_extents(stmt: _Stmt, known: Mapping[Expr, Expr]) -> _Stmt:
    def fixed(node: Node) -> Node:
        if not isinstance(node, View):
            return node
        return replace(node, extents=tuple(known.get(extent, extent) for extent in node.extents))

    return rewrite(stmt, fixed)


def lower_map(b: Builder, stmt: Map) -> None:
    leaves = [item for item in lane_nodes(stmt.value) if isinstance(item, Lanes)]
    broadcasts = [leaf for leaf in leaves if leaf.spread is not Spread.FLAT]
    flat = [stmt.dst, *(leaf.view for leaf in leaves if leaf.spread is Spread.FLAT)]
    if not _goes_by_rows(b, stmt, leaves) or (not broadcasts and all(map(is_contiguous, flat))):
        return LOWERINGS[Map](b, stmt)
    extents = zip(stmt.dst.extents[-2:], stmt.dst.buffer.dims[-2:], strict=True)
    most = {extent: expr(min(b.greatest(extent), size)) for extent, size in extents if constant(extent) is None}
    if ONE in most.values():  # as a constant it would be no axis, and a row would be spread as if it were a column
        return _row_by_row(b, stmt)
    is_full = all_of(b.compare("eq", *pair) for pair in most.items())
    full = with_extents(stmt, most)
    with b.when(is_full):
        _lower_fixed(b, full)
    if is_full != TRUE:
        with b.when(call("not", is_full)):
            _row_by_row(b, stmt)


def _goes_by_rows(b: Builder, stmt: Map, leaves: list[Lanes]) -> bool:
    """Whether it is one matrix, whose rows can be computed apart."""
    dst = stmt.dst
    if stmt.packed or stmt.count is not None or len(dst.extents) < 2 or dst.extents[-2] == ONE:
        return False
    if any(isinstance(item, Call) and not item.args for item in lane_nodes(stmt.value)):
        return False
    rows, cols = dst.extents[-2:]
    wanted = {Spread.FLAT: [rows, cols], Spread.ROW: [cols], Spread.COLUMN: [rows]}
    return long_extents(dst) == [rows, cols] and all(
        long_extents(leaf.view) == wanted.get(leaf.spread) and (leaf.view == dst or not may_overlap(b, leaf.view, dst))
        for leaf in leaves
    )


def _rows_of(region: View, first: Expr, count: Expr) -> View:
    """Part of a view's first long axis."""
    axis = long_axes(region)[0]
    origin, extents = list(region.origin), list(region.extents)
    origin[axis], extents[axis] = origin[axis] + first, count
    return View(region.buffer, tuple(origin), tuple(extents))


def _row_by_row(b: Builder, stmt: Map) -> None:
    with b.loop(stmt.dst.extents[-2], "row") as row:

        def of_row(leaf: Expr) -> Expr:
            if not isinstance(leaf, Lanes):
                return leaf
            if leaf.spread is Spread.ROW:
                return Lanes(leaf.view)
            part = _rows_of(leaf.view, row, ONE)
            return Lanes(part) if leaf.spread is Spread.FLAT else b.bind(Load(part.buffer, part.origin), "element")

        LOWERINGS[Map](b, replace(stmt, dst=_rows_of(stmt.dst, row, ONE), value=map_leaves(stmt.value, of_row)))


def _lower_fixed(b: Builder, stmt: Map) -> None:
    """A matrix of constant shape. Each broadcast is spread out in scratch, some rows at a time."""
    leaves = [item for item in lane_nodes(stmt.value) if isinstance(item, Lanes)]
    broadcasts = [leaf for leaf in leaves if leaf.spread is not Spread.FLAT]
    flat = [stmt.dst, *(leaf.view for leaf in leaves if leaf.spread is Spread.FLAT)]
    rows, cols = (constant(extent) or 0 for extent in stmt.dst.extents[-2:])
    padded_alike = all(is_rows(each) and each.buffer.pitch == stmt.dst.buffer.pitch for each in flat)
    if not broadcasts and (padded_alike or all(map(is_contiguous, flat))):
        return LOWERINGS[Map](b, stmt)
    row_bytes = cols * max(leaf.type.size for leaf in (*leaves, Lanes(stmt.dst)))
    spreadable = all(
        is_run(leaf.view) and leaf.dtype.size in (2, 4) and divides(BLOCK, cols * leaf.dtype.size)
        for leaf in broadcasts
    )
    step = b.scratch_bytes // max(row_bytes, 1) // (2 * ROWS_AT_ONCE) * 2 * ROWS_AT_ONCE or min(rows, 2 * ROWS_AT_ONCE)
    if not (spreadable and all(map(is_run, flat))) or (row_bytes >= _LONG_ROW and not _expands(stmt.value, rows, cols)):
        return _row_by_row(b, stmt)
    if _expands(stmt.value, rows, cols) and isinstance(stmt.value, Call) and stmt.value.args[0] in leaves:
        if stmt.value.args[0] not in broadcasts:
            return LOWERINGS[Map](b, stmt)
    if step * row_bytes > 2 * b.scratch_bytes:
        return _row_by_row(b, stmt)
    for first, count in b.chunks(rows, step):

        def of_band(leaf: Expr, first: Expr = first, count: Expr = count) -> Expr:
            moves = isinstance(leaf, Lanes) and leaf.spread is not Spread.ROW
            return replace(leaf, view=_rows_of(leaf.view, first, count)) if isinstance(leaf, Lanes) and moves else leaf

        _lower_band(b, _rows_of(stmt.dst, first, count), map_leaves(stmt.value, of_band))


def _expands(value: Expr, rows: int, cols: int) -> bool:
    """Whether it is a function of a column that `row_expand_*_experiment` computes."""
    if not (isinstance(value, Call) and value.function in ROW_EXPANDED and value.dtype in (DType.F16, DType.F32)):
        return False
    column, row_bytes = value.args[1], cols * value.dtype.size
    suits = rows % ROWS_AT_ONCE == 0 and row_bytes % REPEAT == 0 and row_bytes // REPEAT <= min(rows, 31)
    return suits and isinstance(column, Lanes) and column.spread is Spread.COLUMN and bool(lane_nodes(value.args[0]))


def _lower_band(b: Builder, dst: View, value: Expr) -> None:
    rows, cols = (constant(extent) or 0 for extent in dst.extents[-2:])
    done: dict[Expr, Expr] = {}

    def in_scratch(dtype: DType) -> View:
        return whole(b.temporary(dtype, rows, cols, name="spread"))

    def flattened(item: Expr) -> Expr:
        if item not in done:
            done[item] = flatten(item)
        return done[item]

    def flatten(item: Expr) -> Expr:
        if isinstance(item, Lanes) and item.spread is not Spread.FLAT:
            if rows == 1 and item.spread is Spread.ROW:
                return Lanes(item.view)
            target = dst if item is value else in_scratch(item.dtype)
            b.statements.append(Map(target, item, loc=b.loc))
            return Lanes(target)
        if not isinstance(item, Call) or not lane_nodes(item):
            return item
        if not _expands(item, rows, cols):
            return replace(item, args=tuple(map(flattened, item.args)))
        target, operand = dst if item is value else in_scratch(item.dtype), flattened(item.args[0])
        if not isinstance(operand, Lanes):
            held = in_scratch(item.dtype) if item is value else target
            LOWERINGS[Map](b, Map(held, operand))
            operand = Lanes(held)
        LOWERINGS[Map](b, Map(target, replace(item, args=(operand, item.args[1]))))
        return Lanes(target)

    if (rest := flattened(value)) != Lanes(dst):
        LOWERINGS[Map](b, Map(dst, rest))
