"""Small things that the parts of the pass share."""

from collections.abc import Sequence
from typing import TypeGuard

from compiler.ir.build import Names, expr, whole
from compiler.ir.nodes import Buffer, Lanes, Load, Map, Op, Stmt, Store, View
from compiler.ir.traverse import buffers_in, operands_of, statements, walk
from compiler.operations.record import Operation
from isa_spec.dtypes import DType
from isa_spec.footprint import Use
from isa_spec.listing import Location
from isa_spec.machine import Memory


def is_op(stmt: Stmt, operation: Operation) -> TypeGuard[Op]:
    return isinstance(stmt, Op) and stmt.operation is operation


def new_tile(
    names: Names, name: str, dtype: DType, shape: Sequence[int], memory: Memory, loc: Location | None
) -> Buffer:
    return Buffer(names.fresh(name), dtype, tuple(map(expr, shape)), memory, loc=loc)


def moved_to(buffer: Buffer, view: View) -> View:
    return View(buffer, view.origin, view.extents)


def own_uses(stmt: Stmt, buffer: Buffer) -> list[tuple[View | None, Use]]:
    """How a statement itself uses a buffer's bytes. The view is None for single elements and unknown extents."""
    operands = [operand for operand in operands_of(stmt) if buffers_in(operand)]
    found: list[tuple[Buffer, View | None, Use]] = []
    for item in (stmt, *walk(operands)):
        match item:
            case Load() | Store():
                found.append((item.buffer, None, Use.READ if isinstance(item, Load) else Use.UPDATE))
            case Lanes():
                found.append((item.view.buffer, item.view, Use.READ))
            case Map():
                found.append((item.dst.buffer, item.dst, Use.WRITE if item.count is None else Use.UPDATE))
            case Op():
                found += [(view.buffer, view, use) for view, use in item.operation.uses(item)]
    return [(view, use) for named, view, use in found if named.storage == buffer.storage]


def writes(stmt: Stmt, buffer: Buffer) -> bool:
    """Whether a statement, or any within it, may change the buffer."""
    return any(Use.WRITE in use for inner in statements([stmt]) for _, use in own_uses(inner, buffer))


def mentions(stmt: Stmt, buffer: Buffer) -> bool:
    return any(named.storage == buffer.storage for named in buffers_in(stmt))


def overwrites(stmt: Stmt, buffer: Buffer) -> bool:
    """Whether a simple statement sets the whole buffer without reading it."""
    return own_uses(stmt, buffer) == [(whole(buffer), Use.WRITE)]
