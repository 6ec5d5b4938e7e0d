"""The cube core's calls for convolutions and epilogues: images, the three tables, and the fixpipe."""

from collections.abc import Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Const, Expr, View
from compiler.operations.convolution import FIXPIPE, IMG2COL, LOAD_NZ, LOAD_TABLE, MMA_SPARSE
from compiler.operations.copy import COPY
from isa_spec.dtypes import DType
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory
from tilelang.language.allocation import allocate
from tilelang.language.builder import Dialect, Instruction, dialect
from tilelang.language.errors import CompileAssertionError, CompileTypeError, one_of
from tilelang.language.scalars import as_dtype, convert, describe, index, static_bool, truth
from tilelang.language.tensors import Tensor, differ, exceeds, region, require_one_dtype, show_shape, size_of

TABLES = (Memory.BT, Memory.FP, Memory.SPARSE)


def _table(shape: Any, dtype: Any, memory: Memory, dtypes: Sequence[DType]) -> Tensor:
    if as_dtype(dtype) not in dtypes:
        raise CompileTypeError(f"{memory.name} holds {' or '.join(each.long_name for each in dtypes)}, not {dtype}")
    table, unit = allocate(shape, dtype, memory), memory.alignment // dtypes[0].size
    if not table.buffer.dims or table.buffer.dims[-1] % unit:
        raise CompileError(f"the rows of {table.name} must be a multiple of {unit} elements long")
    return table


def alloc_BT(shape: Any, dtype: Any = "float32") -> Tensor:
    """Rows of biases for `T.mma`, in the accumulator's dtype."""
    return _table(shape, dtype, Memory.BT, (DType.F32, DType.I32))


def alloc_FP(shape: Any, dtype: Any = "float32") -> Tensor:
    """Rows of scales for `T.fixpipe`."""
    return _table(shape, dtype, Memory.FP, (DType.F32,))


def alloc_sparse_index(shape: Any, dtype: Any = "uint8") -> Tensor:
    """Rows of 2:4 indices for `T.mma_sparse`."""
    return _table(shape, dtype, Memory.SPARSE, (DType.U8,))


def _region_in(value: Any, what: str, *memories: Memory, axes: int = 2) -> View:
    """A region whose extents are all 1 but for its last `axes`."""
    if dialect() is not Dialect.ASCEND:
        raise CompileError("this can be used only inside T.Kernel(..., is_npu=True)")
    view = region(value, what)
    if view.buffer.memory not in memories:
        wanted = " or ".join(memory.name for memory in memories)
        raise CompileError(f"{what} must be in {wanted}, but {view.buffer.name} is {view.buffer.memory.name}")
    if len(view.extents) < axes or any(extent != build.ONE for extent in view.extents[:-axes]):
        shape = show_shape(view.extents)
        raise CompileAssertionError(f"{what} must have {axes} axes after any of extent 1, but its shape is {shape}")
    return view


def _whole_matrix(value: Any, what: str, memory: Memory) -> View:
    view = _region_in(value, what, memory)
    if view.extents[-2:] != view.buffer.shape[-2:] or any(start != build.ZERO for start in view.origin[-2:]):
        raise CompileError(f"{what} must be a whole matrix of {view.buffer.name}, since its fractals are packed")
    return view


def _image_in_gm(value: Any, what: str) -> View:
    view = _region_in(value, what, Memory.GM, axes=4)
    c0 = build.expr(BLOCK * 8 // view.buffer.dtype.bits)
    if (view.buffer.shape[-1], view.extents[-1], view.origin[-1]) != (c0, c0, build.ZERO):
        raise CompileAssertionError(f"the last axis of {what} must be a whole block of {build.constant(c0)} channels")
    return view


def table_row(value: Any, what: str, memory: Memory, columns: Expr) -> View:
    view = _region_in(value, what, memory, axes=1)
    if exceeds(columns, view.extents[-1]):
        raise CompileAssertionError(f"{what} has {show_shape(view.extents[-1:])} values, fewer than the columns")
    return view


def bias_row(value: Any, result: View) -> View:
    bias = table_row(value, "bias", Memory.BT, result.extents[-1])
    require_one_dtype(result, bias)
    return bias


def load_table(src: View, dst: View) -> Instruction:
    """What `T.copy` does when its destination is a table."""
    if src.buffer.memory is not Memory.L1:
        raise CompileError(f"{dst.buffer.name} is in {dst.buffer.memory.name}, which is loaded only from L1")
    dtype, c0 = src.buffer.dtype, BLOCK // src.buffer.dtype.size
    if dst.buffer.memory is not Memory.BT or dtype.bits != 16 or accumulator_of(dtype) is not dst.buffer.dtype:
        require_one_dtype(src, dst)
    *outer, rows, columns = (1, *map(build.constant, src.extents))
    is_run = columns is not None and columns % c0 == 0 and (rows == 1 or columns == c0)
    if not is_run or set(outer) - {1} or set(dst.extents[:-1]) - {build.ONE} or differ(size_of(src), size_of(dst)):
        raise CompileAssertionError(
            f"cannot copy {show_shape(src.extents)} of {src.buffer.name} to {show_shape(dst.extents)} of a table",
            hint=f"a row of a table takes as many elements from one row of L1, or from rows of {c0} elements",
        )
    return Instruction(LOAD_TABLE(src=src, dst=dst))


def load_nz(src: Any, dst: Any) -> Instruction:
    """Load a box of (C1, H, W, C0) in GM, clamped to its tensor, as a matrix of pixels by channels in L1.

    Both sides are in fractals already, so it moves long runs. What it does not cover of `dst` is undefined.
    """
    source, target = _image_in_gm(src, "src"), _region_in(dst, "dst", Memory.L1)
    require_one_dtype(source, target)
    return Instruction(LOAD_NZ(src=source, dst=target))


def _several(value: Any, count: int, what: str) -> list[Expr]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if len(values) not in (1, 2, count):
        raise CompileTypeError(f"{what} must be a number or {count} numbers, not {describe(value)}")
    return [index(each, what) for each in values for _ in range(count // len(values))]


def img2col(
    src: Any,
    dst: Any,
    image: Any,
    kernel: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    start: Any = (0, 0),
    pad_value: Any = 0,
) -> Instruction:
    """Fill `dst` in L0A with part of the convolution matrix of `src`, an `image` of (height, width) pixels in L1.

    The matrix has a row for each output pixel and its columns in the order (C1, kh, kw, C0), and `dst` takes those from
    `start` on. `padding` is a number, (rows, columns) or (top, bottom, left, right).
    """
    source, target = _region_in(src, "src", Memory.L1), _whole_matrix(dst, "dst", Memory.L0A)
    require_one_dtype(source, target)
    fields: dict[str, Any] = {}
    for what, value, names in (
        ("image", image, "height width"),
        ("kernel", kernel, "filter_h filter_w"),
        ("stride", stride, "stride_h stride_w"),
        ("dilation", dilation, "dilation_h dilation_w"),
        ("padding", padding, "pad_top pad_bottom pad_left pad_right"),
        ("start", start, "m_start k_start"),
    ):
        fields |= zip(names.split(), _several(value, len(names.split()), what), strict=True)
    del fields["pad_bottom"]  # it only adds rows to the matrix, and all that is below the image is padding
    if not isinstance(pad := convert(pad_value, source.buffer.dtype), Const):
        raise CompileError("pad_value must be a constant")
    return Instruction(IMG2COL(src=source, dst=target, pad=pad, **fields))


def fixpipe(src: Any, dst: Any, scale: Any = None, relu: bool = False, layout: str = "nd") -> Instruction:
    """Write the top-left of `src` in L0C to `dst` in GM or L1, with each column times its `scale`, then a ReLU.

    With `layout="nz"`, `dst` is a box of (C1, H, W, C0) in GM. A GM side is clamped to its tensor.
    """
    source, as_image = _region_in(src, "src", Memory.L0C), one_of(layout, ["nd", "nz"], "layout") == "nz"
    in_gm = region(dst, "dst").buffer.memory is Memory.GM
    target = _image_in_gm(dst, "dst") if as_image and in_gm else _region_in(dst, "dst", Memory.GM, Memory.L1)
    relu = static_bool(relu, "relu")
    if in_gm and not as_image and scale is None:
        return Instruction(COPY(src=source, dst=target, relu=relu))
    if not in_gm and build.constant(target.extents[-1] % (BLOCK // target.buffer.dtype.size)) != 0:
        raise CompileError(f"the fixpipe writes whole {BLOCK}-byte blocks of the rows of {target.buffer.name}")
    scales = None if scale is None else table_row(scale, "scale", Memory.FP, source.extents[-1])
    return Instruction(FIXPIPE(src=source, dst=target, scale=scales, relu=relu, nz=as_image and in_gm))


def mma_sparse(A: Any, B: Any, index: Any, C: Any, init: Any = False) -> Instruction:
    """`T.mma` of int8 A (M, K) by the 2:4 sparse matrix whose kept values are B (K / 2, N)."""
    a, b, c = (_whole_matrix(*each) for each in ((A, "A", Memory.L0A), (B, "B", Memory.L0B), (C, "C", Memory.L0C)))
    if (a.buffer.dtype, b.buffer.dtype, c.buffer.dtype) != (DType.I8, DType.I8, DType.I32):
        raise CompileTypeError("T.mma_sparse multiplies int8 by int8 into int32")
    (m, k), (half, n) = a.buffer.dims[-2:], b.buffer.dims[-2:]
    if (m, n) != c.buffer.dims[-2:] or k != 2 * half or m % FRACTAL_ROWS or n % FRACTAL_ROWS or half % BLOCK:
        raise CompileAssertionError(
            f"cannot multiply {(m, k)} by the packed {(half, n)} into {c.buffer.dims[-2:]}",
            hint=f"the shapes are (M, K), (K / 2, N) and (M, N), in multiples of {FRACTAL_ROWS}, and K of {2 * BLOCK}",
        )
    codes = _region_in(index, "index", Memory.SPARSE, axes=1)
    if build.constant(codes.extents[-1]) != half * n // 4:
        raise CompileAssertionError(f"index must have {half * n // 4} bytes, one for every four elements of B")
    return Instruction(MMA_SPARSE(a=a, b=b, index=codes, c=c, init=truth(init)))
