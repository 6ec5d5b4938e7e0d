"""Operations that repeat a row down a matrix, or a column across it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import product
from compiler.ir.nodes import Expr, For, Lanes, Map, Spread, Stmt, View
from isa_spec.machine import BLOCK
from tilelang.language.builder import Instruction, current
from tilelang.language.errors import CompileAssertionError
from tilelang.language.scalars import static_int
from tilelang.language.tensors import differ, require_one_dtype, show_shape, size_of
from tilelang.language.tile.operands import require_floats, ub_region


def _first_matrix(view: View) -> View:
    return replace(view, extents=(build.ONE,) * (len(view.extents) - 2) + view.extents[-2:])


def _spread(target: tuple[Expr, ...], source: tuple[Expr, ...], axis: int | None) -> Spread | None:
    """How a source of one or two axes covers a destination of one or two, if it does."""
    rows, columns = (build.ONE, *target)[-2:]
    shapes = [(target, Spread.FLAT)]
    if axis != 1:
        shapes += [((columns,), Spread.ROW), ((build.ONE, columns), Spread.ROW)]
    if axis != 0 or len(target) == 1:
        shapes += [((rows,), Spread.COLUMN), ((rows, build.ONE), Spread.COLUMN)]

    def may_equal(a: Expr, b: Expr) -> bool:  # a run-time extent is taken to match any other, but not a unit axis
        return not differ(a, b) and (a == build.ONE) == (b == build.ONE)

    fitting = [each for each in shapes if len(each[0]) == len(source) and all(map(may_equal, each[0], source))]
    return min(fitting, key=lambda each: each[0] != source)[1] if fitting else None


def broadcast(dst: Any, src: Any, axis: int | None = None) -> Instruction:
    """Repeat a row down `dst` (axis 0) or a column across it (axis 1). A 1-D source is a row if it can be."""
    target, source = _first_matrix(ub_region(dst, "dst")), _first_matrix(ub_region(src, "src"))
    require_one_dtype(target, source)
    if axis is not None and static_int(axis, "axis") not in (0, 1):
        raise CompileError(f"axis must be 0 or 1, not {axis}")
    spread = _spread(target.extents[-2:], source.extents[-2:], axis)
    if spread is None:
        raise CompileError(
            f"cannot broadcast {show_shape(source.extents[-2:])} of {source.buffer.name} to "
            f"{show_shape(target.extents[-2:])} of {target.buffer.name}" + ("" if axis is None else f" on axis {axis}")
        )
    return Instruction(Map(target, Lanes(source, spread)))


def _row_operands(function: str, dst: Any, src0: Any, src1: Any, per_row: Callable[[View], int]) -> list[View]:
    target, source, factors = views = [ub_region(dst, "dst"), ub_region(src0, "src0"), ub_region(src1, "src1")]
    require_one_dtype(*views)
    if function == "div":
        require_floats(target, "division")
    if differ(size_of(target), size_of(source)) or differ(target.extents[-1], source.extents[-1]):
        raise CompileAssertionError(f"dst is {show_shape(target.extents)}, but src0 is {show_shape(source.extents)}")
    rows = product(target.extents[:-1])
    if differ(size_of(factors), rows * per_row(target)):
        raise CompileAssertionError(
            f"src1 is {show_shape(factors.extents)}, but needs {per_row(target)} element(s) "
            f"for each row of {show_shape(target.extents)}"
        )
    return views


def _by_row_scalars(function: str, dst: Any, src0: Any, src1: Any) -> Stmt:
    target, source, factors = _row_operands(function, dst, src0, src1, lambda view: 1)
    return Map(target, build.call(function, Lanes(source), Lanes(factors, Spread.COLUMN)))


def _per_block(view: View) -> int:
    return BLOCK // view.buffer.dtype.size


def _by_row_blocks(function: str, dst: Any, src0: Any, src1: Any) -> Stmt:
    """Combine each 32-byte column of the source with the (rows, 32 bytes) matrix `src1`."""
    target, source, factors = _row_operands(function, dst, src0, src1, _per_block)
    width, columns = _per_block(target), target.extents[-1]
    if differ(columns % width, build.ZERO):
        raise CompileError(f"without tmp, the rows of {target.buffer.name} must be a multiple of {BLOCK} bytes")
    block = current().variable("block")

    def column(view: View) -> View:
        origin = (*view.origin[:-1], view.origin[-1] + block * width)
        return View(view.buffer, origin, (*view.extents[:-1], build.expr(width)))

    combine = Map(column(target), build.call(function, Lanes(column(source)), Lanes(factors)), loc=current().loc)
    return For(block, build.ZERO, columns // width, (combine,))


def row_expand_mul(dst: Any, src0: Any, src1: Any, tmp: Any = None) -> Instruction:
    """`dst[r, c] = src0[r, c] * src1[r]`. The compiler finds its own scratch, so `tmp` is not touched."""
    return Instruction(_by_row_scalars("mul", dst, src0, src1))


def _row_expand_experiment(function: str) -> Callable[..., Instruction]:
    def operation(dst: Any, src0: Any, src1: Any, tmp: Any = None) -> Instruction:
        """Combine each row of `src0` with its scalar in `src1`, or without `tmp` with its 32-byte block there."""
        return Instruction((_by_row_blocks if tmp is None else _by_row_scalars)(function, dst, src0, src1))

    operation.__name__ = operation.__qualname__ = f"row_expand_{function}_experiment"
    return operation


row_expand_mul_experiment = _row_expand_experiment("mul")
row_expand_sub_experiment = _row_expand_experiment("sub")
row_expand_div_experiment = _row_expand_experiment("div")
