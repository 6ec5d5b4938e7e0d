"""Kernels of the instructions that move data between memories."""

from backend_sim.kernels.code import Code, Value, integer
from backend_sim.kernels.elements import COMBINE, decode, encode, load_bits, split, transpose
from backend_sim.kernels.frame import Frame, kernel
from isa_spec.dtypes import DType
from isa_spec.instructions.dma import ATOMIC_DTYPES, ATOMIC_MODES
from isa_spec.machine import BLOCK, FRACTAL, FRACTAL_ROWS

_REGISTER = 64
"""Bytes in the vectors that a fractal is shuffled in."""


@kernel("copy_ub_ub", "load2d")
def copy_runs(frame: Frame) -> None:
    with frame.runs("dst", "src") as (dst, src):
        frame.code.copy(dst, src, frame.strided("src").run)


@kernel("clear_l1")
def clear_l1(frame: Frame) -> None:
    with frame.runs("dst") as (dst,):
        frame.code.clear(dst, frame.strided("dst").run)


@kernel("copy_gm_ub")
def copy_gm_ub(frame: Frame) -> None:
    code, o, width = frame.code, frame.o, frame.strided("dst").run
    frame.decline_if(o.bytes < o.dtype.size)
    has_pad = (o.left_pad | o.right_pad).ne(0)
    with frame.runs("dst", "src") as (dst, src):
        with code.when(width > o.bytes):
            element = has_pad.choose(o.pad_bits.to(integer(o.dtype.bits)), load_bits(code, src, o.dtype, None))
            filler = element.splat(BLOCK // o.dtype.size)
            code.store(dst, filler)
            with code.loop(width, start=(o.left_pad + o.bytes) & -BLOCK, step=BLOCK) as offset:
                code.store(dst + offset, filler)
        code.copy(dst + o.left_pad, src, o.bytes)


def _combine_in_gm(frame: Frame, address: Value, bits: Value, dtype: DType) -> None:
    old, new = decode(load_bits(frame.code, address, dtype, bits.lanes), dtype), decode(bits, dtype)
    result = new
    for name, combine in COMBINE.items():
        result = frame.o.atomic.eq(ATOMIC_MODES.index(name)).choose(combine(old, new), result)
    frame.code.store(address, encode(result, dtype))


@kernel("copy_ub_gm")
def copy_ub_gm(frame: Frame) -> None:
    code, o = frame.code, frame.o
    with code.when(o.atomic.eq(0)):
        copy_runs(frame)
    if o.dtype not in ATOMIC_DTYPES:
        frame.decline_if(o.atomic.ne(0))
        return
    with code.when(o.atomic.ne(0)), frame.runs("dst", "src") as (dst, src):

        def combine(first: Value, lanes: int) -> None:
            offset = first * o.dtype.size
            _combine_in_gm(frame, dst + offset, load_bits(code, src + offset, o.dtype, lanes), o.dtype)

        code.in_chunks(o.bytes // o.dtype.size, BLOCK // o.dtype.size, combine)


@kernel("nd2nz")
def nd2nz(frame: Frame) -> None:
    code, source = frame.code, frame.strided("src")
    ((rows, pitch),), ((_, column_stride),) = source.loops, frame.strided("dst").loops
    whole_blocks, rest = source.run // BLOCK, source.run % BLOCK
    with code.loop(rows) as row:
        dst, src = frame.address("dst") + row * BLOCK, frame.address("src") + row * pitch
        with code.loop(whole_blocks) as block:
            code.copy(dst + block * column_stride, src + block * BLOCK, BLOCK)
        with code.when(rest > 0):
            code.clear(dst + whole_blocks * column_stride, BLOCK)
            code.copy(dst + whole_blocks * column_stride, src + whole_blocks * BLOCK, rest)


@kernel("load3d")
def load3d(frame: Frame) -> None:
    code, o = frame.code, frame.o
    with code.loop(o.fractal_rows) as row, code.loop(o.fractal_cols) as column:
        src = frame.address("src") + column * o.col_stride * BLOCK + row * FRACTAL
        code.copy(frame.address("dst") + (row * o.fractal_cols + column) * FRACTAL, src, FRACTAL)


def load_fractal(code: Code, address: Value, dtype: DType) -> list[Value]:
    return [
        load_bits(code, address + offset, dtype, _REGISTER // dtype.size) for offset in range(0, FRACTAL, _REGISTER)
    ]


def _store_all(code: Code, address: Value, vectors: list[Value]) -> None:
    """Fill one fractal."""
    for index, each in enumerate(vectors):
        code.store(address + index * (FRACTAL // len(vectors)), each)


def _transpose_pair(first: list[Value], second: list[Value], dtype: DType) -> tuple[list[Value], list[Value]]:
    """Transpose a square of two fractals: one above the other if 8-bit, side by side if 32-bit."""
    if dtype.size == 1:
        turned = transpose(first + second, 2 * FRACTAL_ROWS)
        return turned[: len(first)], turned[len(first) :]
    rows = [split(row, BLOCK // dtype.size) for half in (first, second) for row in transpose(half, FRACTAL_ROWS)]
    return [left for left, _ in rows], [right for _, right in rows]


@kernel("load2d_transpose")
def load2d_transpose(frame: Frame) -> None:
    code, o = frame.code, frame.o
    zeros = code.local(FRACTAL)
    code.clear(zeros, FRACTAL)
    with code.loop(o.squares) as square:
        dst = frame.address("dst") + square * o.dst_stride * FRACTAL
        src = frame.address("src") + square * o.src_stride * FRACTAL
        first = load_fractal(code, src, o.dtype)
        if o.dtype.size == 2:
            _store_all(code, dst, transpose(first, FRACTAL_ROWS))
        else:
            second = load_fractal(code, (o.src_parts > 1).choose(src + o.src_pair * FRACTAL, zeros), o.dtype)
            first, second = _transpose_pair(first, second, o.dtype)
            _store_all(code, dst, first)
            with code.when(o.dst_parts > 1):
                _store_all(code, dst + o.dst_pair * FRACTAL, second)


@kernel("fixpipe")
def fixpipe(frame: Frame) -> None:
    code, o = frame.code, frame.o
    ((rows, pitch),), ((_, column_stride),) = frame.strided("dst").loops, frame.strided("src").loops
    with code.loop(rows) as row:
        dst = frame.address("dst") + row * pitch
        src = frame.address("src") + row * (FRACTAL_ROWS * o.dtype.size)

        def write(column: Value, lanes: int) -> None:
            address = src + column // FRACTAL_ROWS * column_stride + column % FRACTAL_ROWS * o.dtype.size
            values = decode(load_bits(code, address, o.dtype, lanes), o.dtype)
            bits = encode(o.relu.choose(values.maximum(0), values), o.to)
            with code.when(o.atomic.eq(0)):
                code.store(dst + column * o.to.size, bits)
            with code.when(o.atomic.ne(0)):
                _combine_in_gm(frame, dst + column * o.to.size, bits, o.to)

        code.in_chunks(o.n, FRACTAL_ROWS, write)
