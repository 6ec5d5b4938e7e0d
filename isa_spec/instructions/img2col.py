"""The load that turns an image in L1 into rows of a convolution's left matrix, and the block copy that feeds it."""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, choose, maximum, minimum
from isa_spec.instructions.dma import L2_BYPASS
from isa_spec.machine import BLOCK, FRACTAL, FRACTAL_ROWS, Arch, Core, Memory, Pipe
from isa_spec.numerics import wrap
from isa_spec.record import Cost, Kind, Operand, Operands, address, count, forms, instruction
from isa_spec.undefined import Flow

LONGEST_SIDE, MOST_PADDING, LARGEST_FILTER, LONGEST_STRIDE = 32767, 255, 255, 63
MOST_BURSTS, MOST_BLOCKS = 4095, 65535
_FASTEST, _SLOWEST = 2, 16
"""Cycles for a fractal. The first is the rate of a plain load."""


@instruction(
    "copy_gm_l1",
    address("dst", Memory.L1, align=BLOCK),
    address("src", Memory.GM, align=1),
    count("bursts", MOST_BURSTS, default=1),
    count("blocks", MOST_BLOCKS),
    count("src_gap", MOST_BLOCKS, default=0),
    count("dst_gap", MOST_BLOCKS, default=0),
    L2_BYPASS,
    pipe=Pipe.MTE2,
    cores=(Core.CUBE,),
    footprints=lambda o: [
        Strided("dst", Use.WRITE, o.blocks * BLOCK, ((o.bursts, (o.blocks + o.dst_gap) * BLOCK),)),
        Strided("src", Use.READ, o.blocks * BLOCK, ((o.bursts, (o.blocks + o.src_gap) * BLOCK),)),
    ],
    cost=Cost("gm_to_l1", lambda o: o.bursts * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def copy_gm_l1(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Load bursts of whole blocks from GM into L1 as they are. Gaps are in blocks."""
    dst[:] = src


def output_width(o: Operands) -> Number:
    reach = (o.filter_w - 1) * o.dilation_w + 1
    return maximum(o.width + o.pad_left + o.pad_right - reach, 0) // o.stride_w + 1


def _cycles(o: Operands) -> Number:
    """For one column of fractals."""
    fractals, width = ceil_div(o.m, FRACTAL_ROWS), output_width(o)
    is_quick = (o.stride_w <= 8) * ((o.stride_w & (o.stride_w - 1)) < 1)
    first, last = o.m_start // width, (o.m_start + maximum(o.m, 1) - 1) // width
    # Output row j starts a fractal, and so splits none, if j * width = m_start modulo 16. An odd number's cube is
    # its inverse modulo 16.
    common = minimum(width & (0 - width), FRACTAL_ROWS)
    odd, period = width // common, FRACTAL_ROWS // common
    j = o.m_start // common * odd * odd * odd % period
    aligned = choose(o.m_start % common, 0, (last - j + period) // period - (first - j + period) // period)
    splits = last - first - aligned
    total = fractals * choose(is_quick, _FASTEST * o.stride_w, _SLOWEST) + splits + minimum(splits, fractals)
    return minimum(total, fractals * _SLOWEST)


def _gather(o: Operands, dst: np.ndarray, src: np.ndarray, filler: np.ndarray) -> None:
    row, column = np.divmod(o.m_start + np.arange(ceil_div(o.m, FRACTAL_ROWS) * FRACTAL_ROWS), output_width(o))
    plane, tap = np.divmod(o.k_start + np.arange(o.k_blocks), o.filter_h * o.filter_w)
    y = (row * o.stride_h - o.pad_top)[:, None] + tap // o.filter_w * o.dilation_h
    x = (column * o.stride_w - o.pad_left)[:, None] + tap % o.filter_w * o.dilation_w
    inside = (y >= 0) & (y < o.height) & (x >= 0) & (x < o.width) & (plane < o.planes)
    inside[o.m :] = False
    matrix = np.tile(filler, (*inside.shape, 1))
    pixels = src.reshape(o.planes, o.height, o.width, BLOCK)
    matrix[inside] = pixels[np.broadcast_to(plane, inside.shape)[inside], y[inside], x[inside]]
    fractals = matrix.reshape(-1, FRACTAL_ROWS, o.k_blocks, BLOCK)
    dst[:] = fractals.transpose((0, 2, 1, 3) if o.arch is Arch.A2 else (2, 0, 1, 3)).reshape(-1)


@instruction(
    "img2col",
    address("dst", Memory.L0A, align=FRACTAL),
    address("src", Memory.L1, align=BLOCK),
    count("height", LONGEST_SIDE),
    count("width", LONGEST_SIDE),
    count("planes", 4095),
    count("col_stride", MOST_BLOCKS),
    count("m", 32767),
    count("k_blocks", 4095),
    count("m_start", 32767, default=0),
    count("k_start", 65535, default=0),
    *(count(f"filter_{axis}", LARGEST_FILTER, default=1, least=1) for axis in "hw"),
    *(count(f"stride_{axis}", LONGEST_STRIDE, default=1, least=1) for axis in "hw"),
    *(count(f"dilation_{axis}", LARGEST_FILTER, default=1, least=1) for axis in "hw"),
    *(count(f"pad_{side}", MOST_PADDING, default=0) for side in ("top", "left", "right")),
    Operand("pad_bits", Kind.INT, named=True, default=0),
    pipe=Pipe.MTE1,
    cores=(Core.CUBE,),
    suffixes=("dtype",),
    forms=forms((DType.U8, DType.U16, DType.U32)),
    footprints=lambda o: [
        Strided("dst", Use.WRITE, ceil_div(o.m, FRACTAL_ROWS) * o.k_blocks * FRACTAL),
        Strided("src", Use.READ, o.height * o.width * BLOCK, ((o.planes, o.col_stride * BLOCK),)),
    ],
    cost=Cost("l1_to_l0", lambda o: _cycles(o) * o.k_blocks * (FRACTAL // _FASTEST)),
    spread=lambda o, dst, src: _gather(o, dst, src, np.zeros(BLOCK, np.uint8)),
)
def img2col(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Load m rows by `k_blocks` blocks of an image's convolution matrix into L0A, from `m_start` and `k_start` on.

    The image is `planes` planes, `col_stride` blocks apart, of `height` by `width` pixels of one block (NC1HWC0).
    Row `ho * Wo + wo` is an output pixel, and block `(plane * filter_h + i) * filter_w + j` of it is the pixel
    `(ho * stride_h - pad_top + i * dilation_h, wo * stride_w - pad_left + j * dilation_w)`. Wo follows from the
    padded width. All that lies outside the image, and the rest of the last fractals, is the element `pad_bits`.

    A fractal takes as long as in `load2d` at `stride_w` 1, that many times longer at 2, 4 or 8, and otherwise 8 times,
    which is the most. One that spans n > 1 output rows takes n / 2 such times more.
    """
    element = wrap(o.pad_bits, o.dtype).to_bytes(o.dtype.size, "little")
    if dst.size:
        _gather(o, dst, src, np.resize(np.frombuffer(element, np.uint8), BLOCK))
