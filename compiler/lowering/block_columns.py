"""A loop that combines each 32-byte column of a tile with one and the same column, as whole repeats.

The `row_expand_*_experiment` operations are such loops. With a block stride of 0, a repeat rereads the shared block:

    for j in 0..8: z[:, 8j:8j+8] = y[:, 8j:8j+8] - x   ->   vsub.f32 z, y, x, repeat=64, b_blk=0, b_rep=1
"""

from dataclasses import replace

from compiler.ir.arithmetic import product
from compiler.ir.build import ZERO, call, constant, expr
from compiler.ir.nodes import Call, Expr, For, Lanes, Map, Spread, Stmt, Var, View
from compiler.ir.traverse import buffers_in, find
from compiler.lowering.builder import Builder
from compiler.lowering.operand import Operand, over
from compiler.lowering.runs import may_overlap
from compiler.lowering.strip import Strip, StripWriter
from isa_spec.dtypes import DType
from isa_spec.instructions.vector import MOST_REPEATS
from isa_spec.machine import BLOCK, REPEAT

_FUNCTIONS = ("add", "sub", "mul", "div")
_MOST_STRIDE = 255


def lower_block_columns(b: Builder, loop: Stmt) -> bool:
    """Emit the loop's instructions and return True, if it is such a loop and the vector unit can take it directly."""
    match loop:
        case For(body=(Map(dst, Call(function, (Lanes(src, Spread.FLAT), Lanes(shared, Spread.FLAT))), None, False),)):
            dtype = dst.buffer.dtype
        case _:
            return False
    if function not in _FUNCTIONS or {src.buffer.dtype, shared.buffer.dtype, dtype} not in ({DType.F16}, {DType.F32}):
        return False
    width, rows = BLOCK // dtype.size, product(dst.extents[:-1])
    target, source = (_all_columns(loop, view, width) for view in (dst, src))
    if target is None or source is None or not _is_fixed(shared, loop.var):
        return False
    if may_overlap(b, shared, target) or (source != target and may_overlap(b, source, target)):
        return False
    cols = target.extents[-1]
    z, y, x = _rows(target, rows, cols), _rows(source, rows, cols), _rows(shared, rows, width)
    if z is None or y is None or x is None:
        return False
    for row, height in b.chunks(rows, MOST_REPEATS):
        for col, lanes in b.chunks(cols, REPEAT // dtype.size):
            value = call(function, y.moved(row, col), x.moved(row).with_strides(x.strides[0], 0))
            StripWriter(b, Strip(lanes, height)).write(z.moved(row, col), value)
    return True


def _is_fixed(view: View, var: Var) -> bool:
    """Whether a view is the same in every trip."""
    place = (*view.origin, *view.extents)
    return var not in find(place, Var) and not buffers_in(place)


def _all_columns(loop: For, column: View, width: int) -> View | None:
    """What a view covers over the whole loop, if each trip moves it one block along its rows."""
    trips = constant(loop.stop)
    if loop.start != ZERO or not trips or constant(column.extents[-1]) != width:
        return None
    origin = (*column.origin[:-1], column.origin[-1] - loop.var * width)
    whole = replace(column, origin=origin, extents=(*column.extents[:-1], column.extents[-1] * trips))
    return whole if _is_fixed(whole, loop.var) else None


def _rows(view: View, rows: Expr, cols: Expr | int) -> Operand | None:
    """A view as rows that a repeat stride can step through."""
    place = over(view, [rows, expr(cols)]) if product(view.extents) == rows * cols else None
    if place is None or not place.is_aligned or place.strides[1] != 1:
        return None
    blocks, rest = divmod(place.strides[0] * place.dtype.size, BLOCK)
    return place if rest == 0 and blocks <= _MOST_STRIDE else None
