"""A statement that register code can do, as operands over some rows and columns."""

from dataclasses import dataclass
from typing import TypeAlias

from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import product
from compiler.ir.build import ONE, call, cast, constant, view, whole
from compiler.ir.nodes import Call, Expr, Lanes, Load, Map, Op, Spread, Stmt, View
from compiler.ir.traverse import buffers_in
from compiler.lowering.lanes import map_leaves
from compiler.lowering.operand import Operand, is_contiguous, over
from compiler.lowering.strip import lane_nodes
from compiler.operations.copy import COPY
from compiler.operations.reduce import REDUCE
from compiler.registers.code import NotRegisters
from compiler.registers.expressions import legal
from isa_spec.dtypes import DType
from isa_spec.machine import REPEAT, Memory

Shape: TypeAlias = tuple[Expr, Expr]
_BROADCASTS = (Spread.ROW, Spread.COLUMN)
_LEAST_USE = 0.7
"""The share of its lanes that a row must fill, for work that could run flat to go by rows instead."""


@dataclass(frozen=True)
class Member:
    """`dst = value` over a shape. With `how`, `dst` has an element for each row, which is reduced into it."""

    stmt: Stmt
    dst: Operand
    value: Expr
    views: dict[Operand, View]
    """Where each of its operands lies."""
    how: str | None = None
    accumulates: bool = False

    @property
    def sources(self) -> list[Operand]:
        return [item for item in lane_nodes(self.value) if isinstance(item, Operand)] + [self.dst] * self.accumulates


def is_vector_work(stmt: Stmt) -> bool:
    if isinstance(stmt, Op) and stmt.operation in (COPY, REDUCE):
        return stmt["src"].buffer.memory is stmt["dst"].buffer.memory is Memory.UB
    return isinstance(stmt, Map)


def shapes_of(stmt: Stmt) -> list[Shape]:
    """The shapes that it could take, the best first."""
    if isinstance(stmt, Op) and stmt.operation is REDUCE:
        return [_rows_of(stmt["src"])]
    work = _as_map(stmt)
    rows, total = _rows_of(work.dst), product(work.dst.extents)
    if work.count not in (None, total):
        return [(ONE, work.count)]
    return [rows] if _broadcasts(work) else [(ONE, total), rows]


def suits(stmt: Stmt, shape: Shape) -> bool:
    """Whether a statement may take another's shape."""
    own = shapes_of(stmt)
    if shape == own[0]:
        return True
    cols, lanes = constant(shape[1]), REPEAT // DType.F32.size
    is_wide = cols is None or cols >= _LEAST_USE * (cols + -cols % lanes)
    return len(own) > 1 and (shape == own[1] or product(shape) == own[0][1]) and is_wide


def place(stmt: Stmt, shape: Shape) -> Member:
    """Raises `NotRegisters` if it cannot be done over this shape."""
    if isinstance(stmt, Op) and stmt.operation is REDUCE:
        return _reduction(stmt, shape)
    work, views = _as_map(stmt), dict[Operand, View]()
    if work.packed:
        raise NotRegisters("its result is packed bits")
    if work.count not in (None, product(work.dst.extents)) and _broadcasts(work):
        raise NotRegisters("it broadcasts over part of a tile")

    def operand(leaf: Expr) -> Expr:
        return _operand(leaf, shape, views) if isinstance(leaf, Lanes) else leaf

    value = _with_elements(map_leaves(work.value, operand), views)
    dst = _operand(Lanes(work.dst), shape, views)
    if any(each.dtype is DType.BOOL or not 8 <= each.dtype.bits <= 32 for each in views):
        raise NotRegisters("registers hold only numbers of 8 to 32 bits")
    return Member(stmt, dst, legal(value, dst.dtype), views)


def _with_elements(value: Expr, views: dict[Operand, View]) -> Expr:
    """Load each element of UB into every lane, which spares the scalar unit a wait for the vector unit."""

    def loaded(item: Expr) -> Expr:
        if not isinstance(item, Load):
            return item
        found = Operand(item.buffer, element_offset(item.buffer, item.indices), (0, 0))
        has_axes = len(item.indices) == len(item.buffer.shape)
        views[found] = view(item.buffer, item.indices, [1] * len(item.indices)) if has_axes else whole(item.buffer)
        return found

    done: dict[Expr, Expr] = {}
    for item in lane_nodes(value):
        if isinstance(item, Call):
            done[item] = Call(item.function, tuple(done.get(arg) or loaded(arg) for arg in item.args), item.dtype)
    return done.get(value) or loaded(value)


def _rows_of(box: View) -> Shape:
    *outer, cols = (ONE, *box.extents)
    return product(outer), cols


def _broadcasts(work: Map) -> bool:
    return any(isinstance(item, Lanes) and item.spread in _BROADCASTS for item in lane_nodes(work.value))


def _as_map(stmt: Stmt) -> Map:
    if isinstance(stmt, Map):
        return stmt
    assert isinstance(stmt, Op)
    src, dst = stmt["src"], stmt["dst"]
    if [n for n in src.extents if n != ONE] != [n for n in dst.extents if n != ONE]:
        raise NotRegisters("the two sides of this copy differ in shape")
    same = src.buffer.dtype is dst.buffer.dtype
    return Map(dst, Lanes(src) if same else call("convert_rint", Lanes(src), dtype=dst.buffer.dtype))


def _operand(leaf: Lanes, shape: Shape, views: dict[Operand, View]) -> Operand:
    if leaf.spread is Spread.FLAT:
        found = over(leaf.view, shape)
    elif leaf.spread is Spread.ROW:
        found = (row := over(leaf.view, shape[1:])) and row.with_strides(0, *row.strides)
    elif leaf.spread is Spread.COLUMN:
        found = (column := over(leaf.view, shape[:1])) and column.with_strides(*column.strides, 0)
    else:
        raise NotRegisters("it reads packed bits")
    if found and shape[1] == ONE and shape[0] == ONE:
        found = found.with_strides(0, 1)
    if not found or found.strides[1] > 1 or (shape[1] == ONE and shape[0] != ONE) or buffers_in(found.offset):
        raise NotRegisters(f"its elements of {leaf.view.buffer.name} do not lie in rows")
    found = found.with_strides(0, found.strides[1]) if shape[0] == ONE else found
    views[found] = leaf.view
    return found


def _reduction(op: Op, shape: Shape) -> Member:
    """Sums of narrow floats are kept in float32, as the UB-to-UB code keeps them."""
    src, dst, views = op["src"], op["dst"], dict[Operand, View]()
    axis, dtype = (constant(op["axis"]) or 0) % len(src.extents), src.buffer.dtype
    if axis != len(src.extents) - 1 or not dtype.is_float or dtype.size == 1 or not is_contiguous(dst):
        raise NotRegisters("only rows of floats are reduced in registers, into consecutive elements")
    working = dtype if dtype is DType.F16 and op["how"] != "add" else DType.F32
    value = legal(cast(_operand(Lanes(src), shape, views), working), working)
    result = Operand(dst.buffer, element_offset(dst.buffer, dst.origin), (1, 0))
    views[result] = dst
    return Member(op, result, value, views, op["how"], op.flag("accumulate"))
