"""Matrix products."""

from enum import IntEnum
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr, View
from compiler.operations.matrix import GEMM, MMA
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import FRACTAL_ROWS, Memory
from tilelang.language.builder import Dialect, Instruction, dialect, require_launch
from tilelang.language.convolution import bias_row
from tilelang.language.errors import CompileAssertionError, CompileTypeError
from tilelang.language.scalars import static_bool, truth
from tilelang.language.sync import unit_flag_mode
from tilelang.language.tensors import differ, exceeds, region, require_one_dtype, show_shape


class GemmWarpPolicy(IntEnum):
    """How a GPU shares a product among warps. It means nothing to the cube core."""

    Square = 0
    FullRow = 1
    FullCol = 2


def gemm_v0(
    A: Any, B: Any, C: Any, transpose_A: bool = False, transpose_B: bool = False, init: Any = False
) -> Instruction:
    """`C += op(A) @ op(B)` from L1 into L0C, or `C =` if `init`. It orders itself against loads and stores."""
    require_launch("T.gemm_v0")
    return Instruction(GEMM(**_operands(A, B, C, transpose_A, transpose_B), init=truth(init), fenced=True))


def mma(A: Any, B: Any, C: Any, init: Any = False, *, bias: Any = None, unit_flag: Any = 0) -> Instruction:
    """`C += A @ B` from L0A and L0B into L0C, or `C =` if `init`. It has no synchronisation of its own.

    `init` starts every row of C from `bias`, a row of BT, if that is given.
    With `unit_flag` 2 or 3 it waits until a copy has emptied C, and with 3 it then marks C full for the next copy.
    """
    require_launch("T.mma")
    operands = _operands(A, B, C, False, False)
    row = None if bias is None else bias_row(bias, operands["c"])
    return Instruction(MMA(**operands, init=truth(init), bias=row, unit_flag=unit_flag_mode(unit_flag)))


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
) -> Instruction:
    """`C += op(A) @ op(B)`, or `C =` if `clear_accum`. On whole tensors, leading axes are a batch that B may lack."""
    return Instruction(GEMM(**_operands(A, B, C, transpose_A, transpose_B), init=truth(clear_accum)))


def _operands(A: Any, B: Any, C: Any, transpose_A: Any, transpose_B: Any) -> dict[str, Any]:
    a, b, c = region(A, "A"), region(B, "B"), region(C, "C")
    flip_a, flip_b = static_bool(transpose_A, "transpose_A"), static_bool(transpose_B, "transpose_B")
    _check_dtypes(a, b, c)
    _check_leading_axes(a, b, c)
    (m, k), (b_k, n) = _matrix(a, flip_a), _matrix(b, flip_b)
    if dialect() is Dialect.ASCEND:  # M and N come from C, so the operands need only have room
        fits = not exceeds(c.extents[-2], _room(a, -1 if flip_a else -2))
        fits &= not exceeds(c.extents[-1], _room(b, -2 if flip_b else -1))
    else:
        fits = not any(map(differ, (m, n), c.extents[-2:]))
    if differ(k, b_k) or not fits:
        raise CompileAssertionError(
            f"cannot multiply {a.buffer.name} {show_shape((m, k))} by {b.buffer.name} {show_shape((b_k, n))} "
            f"into {c.buffer.name} {show_shape(c.extents[-2:])}",
            hint="the shapes are given after any transposes" if flip_a or flip_b else None,
        )
    return {"a": a, "b": b, "c": c, "transpose_a": flip_a, "transpose_b": flip_b}


def _matrix(view: View, transposed: bool) -> tuple[Expr, ...]:
    return view.extents[-2:][:: -1 if transposed else 1]


def _room(view: View, axis: int) -> Expr:
    """How far an operand's buffer goes along an axis, padding included."""
    if view.buffer.memory is Memory.GM:
        return view.extents[axis]
    return build.expr(round_up(view.buffer.dims[axis], FRACTAL_ROWS))


def _check_leading_axes(a: View, b: View, c: View) -> None:
    for view in (a, b, c):
        batched = any(extent != build.ONE for extent in view.extents[:-2])
        if len(view.extents) < 2 or (batched and dialect() is not Dialect.WHOLE_TENSOR):
            raise CompileAssertionError(f"{show_shape(view.extents)} of {view.buffer.name} is not one matrix")
    a_batch, b_batch, c_batch = ([e for e in view.extents[:-2] if e != build.ONE] for view in (a, b, c))
    for view, batch in ((a, a_batch), (b, b_batch or c_batch)):
        if len(batch) != len(c_batch) or any(map(differ, batch, c_batch)):
            raise CompileAssertionError(
                f"{view.buffer.name} has the batch {show_shape(batch)}, but {c.buffer.name} has {show_shape(c_batch)}"
            )


def _check_dtypes(a: View, b: View, c: View) -> None:
    inputs, result = a.buffer.dtype, c.buffer.dtype
    if {inputs, b.buffer.dtype} != {DType.E4M3, DType.E5M2}:
        require_one_dtype(a, b)
    if not inputs.is_float and inputs not in (DType.I8, DType.I4):
        raise CompileError(f"the cube core cannot multiply {inputs.long_name} matrices")
    accumulator = DType.F32 if inputs.is_float else DType.I32
    may_narrow = dialect() is not Dialect.ASCEND and inputs.is_float and result.is_float
    if result is not accumulator and not may_narrow:
        raise CompileTypeError(
            f"{inputs.long_name} products accumulate in {accumulator.long_name}, "
            f"but {c.buffer.name} is {result.long_name}"
        )
