"""The matrix unit, and the moves that feed and drain it.

With C0 the elements in a block, an input fractal is 16 rows by C0 values of k. L0A holds them row of fractals
by row (zZ) on A2 and column by column (zN) on A5; L0B holds the transpose of its matrix column by column,
which is nZ. L0C is zN with 16 by 16 fractals.
"""

from dataclasses import replace

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, choose, round_up
from isa_spec.instructions.dma import L2_BYPASS, write_gm
from isa_spec.machine import ACCUMULATOR_ROW, BLOCK, FRACTAL, FRACTAL_ROWS, Arch, Core, Memory, Pipe
from isa_spec.numerics import greater
from isa_spec.record import Cost, Kind, Operand, Operands, address, count, forms, instruction
from isa_spec.undefined import Flow, mingled, per_element
from isa_spec.unit_flag import UNIT_FLAG

_CUBE = (Core.CUBE,)
_L0 = address("dst", Memory.L0A, Memory.L0B, align=FRACTAL)
_L1 = address("src", Memory.L1, align=BLOCK)
_LEAST_ORDERED_FRACTALS = 10
_EACH_BYTE = np.uint32(0x01010101)


@instruction(
    "load2d",
    _L0,
    _L1,
    count("fractals", 255),
    count("src_stride", 65535, default=1),
    count("dst_gap", 65535, default=0),
    pipe=Pipe.MTE1,
    cores=_CUBE,
    footprints=lambda o: [
        Strided("dst", Use.WRITE, FRACTAL, ((o.fractals, (1 + o.dst_gap) * FRACTAL),)),
        Strided("src", Use.READ, FRACTAL, ((o.fractals, o.src_stride * FRACTAL),)),
    ],
    cost=Cost("l1_to_l0", lambda o: o.fractals * FRACTAL),
    spread=Flow.MOVE,
)
def load2d(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move whole fractals from L1 to L0A or L0B. The stride and the gap are in fractals."""
    dst[:] = src


def _squares(o: Operands, operand: str, use: Use) -> Strided:
    stride, pair, parts = (getattr(o, f"{operand}_{name}") for name in ("stride", "pair", "parts"))
    halves = 1 if o.dtype.size == 2 else parts
    return Strided(operand, use, FRACTAL, ((o.squares, stride * FRACTAL), (halves, pair * FRACTAL)))


@instruction(
    "load2d_transpose",
    _L0,
    _L1,
    count("squares", 255),
    *(
        operand
        for side in ("src", "dst")
        for operand in (
            count(f"{side}_stride", 65535, default=1),
            count(f"{side}_pair", 65535, default=1),
            count(f"{side}_parts", 2, default=2, least=1),
        )
    ),
    pipe=Pipe.MTE1,
    cores=_CUBE,
    suffixes=("dtype",),
    forms=forms((DType.U8, DType.U16, DType.U32)),
    footprints=lambda o: [_squares(o, "dst", Use.WRITE), _squares(o, "src", Use.READ)],
    cost=Cost("l1_to_l0_transpose", lambda o: o.squares * FRACTAL * (1 if o.dtype.size == 2 else 2)),
    spread=Flow.MOVE,
)
def load2d_transpose(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move square matrices from L1 to L0A or L0B, transposing each. Strides are in fractals.

    A 16-bit square is one fractal. An 8-bit square is two, one above the other, and a 32-bit square two
    side by side; `pair` is the distance between them. With `parts=1` the second fractal is left out: it
    reads as zeros, or is not written.
    """
    size = o.dtype.size
    halves = 1 if size == 2 else 2
    parts = np.zeros((o.squares, halves, FRACTAL_ROWS, BLOCK // size), o.dtype.numpy)
    parts[:, : src.shape[1]] = src.view(o.dtype.numpy).reshape(o.squares, -1, *parts.shape[2:])
    axis = 2 if size == 4 else 1
    turned = np.concatenate(parts.swapaxes(0, 1), axis).swapaxes(1, 2)
    fractals = np.ascontiguousarray(np.stack(np.split(turned, halves, axis), 1))
    dst[:] = fractals.reshape(o.squares, halves, -1).view(np.uint8)[:, : dst.shape[1]]


@instruction(
    "load3d",
    address("dst", Memory.L0A, align=FRACTAL),
    _L1,
    count("fractal_rows", 2047),
    count("fractal_cols", 4095),
    count("col_stride", 32767, least=1),
    pipe=Pipe.MTE1,
    cores=_CUBE,
    forms={Arch.A2: ((),)},
    footprints=lambda o: [
        Strided("dst", Use.WRITE, o.fractal_rows * o.fractal_cols * FRACTAL),
        Strided("src", Use.READ, o.fractal_rows * FRACTAL, ((o.fractal_cols, o.col_stride * BLOCK),)),
    ],
    cost=Cost("l1_to_l0", lambda o: o.fractal_rows * o.fractal_cols * FRACTAL),
    spread=Flow.MOVE,
)
def load3d(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """The img2col load with a 1x1 filter: a whole zN tile of L1 becomes zZ. `col_stride` is in blocks."""
    shape = (o.fractal_cols, o.fractal_rows, FRACTAL)
    dst.reshape(shape[1], shape[0], FRACTAL)[:] = src.reshape(shape).swapaxes(0, 1)


def accumulator_of(dtype: DType) -> DType:
    return DType.F32 if dtype.is_float else DType.I32


def _fractal_counts(o: Operands) -> tuple[Number, Number, Number]:
    return ceil_div(o.m, FRACTAL_ROWS), ceil_div(o.n, FRACTAL_ROWS), ceil_div(o.k * o.dtype.size, BLOCK)


def _mmad_footprints(o: Operands) -> list[Strided]:
    m, n, k = _fractal_counts(o)
    runs = (m * n * k) > 0
    return [
        Strided("c", Use.UPDATE, m * n * 2 * FRACTAL * runs, dtype=accumulator_of(o.dtype), discards_old=o.init),
        Strided("a", Use.READ, choose(o.m > 1, m * k * FRACTAL, k * BLOCK) * runs, dtype=o.dtype),
        Strided("b", Use.READ, n * k * FRACTAL * runs, dtype=o.dtype),
    ]


def _mmad_work(o: Operands) -> Number:
    m, n, k = _fractal_counts(o)
    return m * n * k


def _zn_elements(o: Operands, operand: str, rows: Number, height: Number, offset: Number = 0) -> list[Strided]:
    """The first k elements of `rows` rows, in a zN matrix whose fractal columns have `height` rows."""
    whole, rest = o.k * o.dtype.size // BLOCK, o.k * o.dtype.size % BLOCK
    return [
        Strided(operand, Use.READ, rows * BLOCK, ((whole, height * BLOCK),), offset),
        Strided(operand, Use.READ, rest, ((rows, BLOCK),), offset + whole * height * BLOCK),
    ]


def _mmad_elements(o: Operands) -> list[Strided]:
    m, n, k = _fractal_counts(o)
    rows, right = o.m * (o.n > 0), _zn_elements(o, "b", o.n * (o.m > 0), n * FRACTAL_ROWS)
    if o.arch is not Arch.A2:
        return _zn_elements(o, "a", rows, choose(o.m > 1, m * FRACTAL_ROWS, 1)) + right
    bands, band = rows // FRACTAL_ROWS, k * FRACTAL  # each row of a zZ matrix's fractals is a zN matrix
    full = [
        replace(each, loops=((bands, band), *each.loops)) for each in _zn_elements(o, "a", FRACTAL_ROWS, FRACTAL_ROWS)
    ]
    return full + _zn_elements(o, "a", rows % FRACTAL_ROWS, choose(o.m > 1, FRACTAL_ROWS, 1), bands * band) + right


def _mmad_is_in_order(o: Operands) -> Number:
    m, n, _ = _fractal_counts(o)
    return m * n >= _LEAST_ORDERED_FRACTALS


def _matrices(o: Operands, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The elements of L0A as m by k, and those of L0B as n by k."""
    rows, _, depth = _fractal_counts(o)
    c0 = BLOCK // o.dtype.size
    if o.m == 1:
        left = a[None]
    elif o.arch is Arch.A2:
        left = a.reshape(rows, depth, FRACTAL_ROWS, c0).swapaxes(1, 2).reshape(-1, depth * c0)
    else:
        left = _rows_of(a, depth, c0)
    return left[: o.m, : o.k], _rows_of(b, depth, c0)[: o.n, : o.k]


def _mmad_spread(o: Operands, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    left, right = _matrices(o, per_element(a, o.dtype.size), per_element(b, o.dtype.size))
    rows, columns = (mingled(matrix.max(1), matrix.min(1)) for matrix in (left, right))
    total = c.view(np.uint32)  # the four bytes of an accumulator always share a tag
    if o.init:
        total[:] = 0
    total = total.reshape(-1, round_up(o.m, FRACTAL_ROWS), FRACTAL_ROWS)
    spoilt = np.flatnonzero(rows)
    total[:, spoilt] = np.maximum(total[:, spoilt], rows[spoilt, None] * _EACH_BYTE)
    fractal, lane = np.divmod(np.flatnonzero(columns), FRACTAL_ROWS)
    total[fractal, : o.m, lane] = np.maximum(total[fractal, : o.m, lane], columns[columns > 0, None] * _EACH_BYTE)


_A2_INPUTS = (DType.F16, DType.BF16, DType.F32, DType.I8)


@instruction(
    "mmad",
    address("c", Memory.L0C, align=2 * FRACTAL),
    address("a", Memory.L0A, align=FRACTAL),
    address("b", Memory.L0B, align=FRACTAL),
    count("m", 4095),
    count("n", 4095),
    count("k", 4095),
    count("init", 1),
    UNIT_FLAG,
    pipe=Pipe.M,
    cores=_CUBE,
    suffixes=("dtype",),
    forms={
        Arch.A2: tuple((dtype,) for dtype in _A2_INPUTS),
        Arch.A5: tuple((dtype,) for dtype in (*_A2_INPUTS, DType.E4M3, DType.E5M2)),
    },
    footprints=_mmad_footprints,
    cost=Cost("mmad", _mmad_work),
    spread=_mmad_spread,
    depends_on=_mmad_elements,
    in_order=_mmad_is_in_order,
)
def mmad(o: Operands, c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """c[m, n] = a[m, k] @ b[k, n], plus the old c unless `init` is 1. Floats add in float32, int8 in int32.

    Operands are packed fractals; elements past m, n and k are ignored. With m = 1, a is k consecutive
    elements. Two that accumulate into one c need a barrier between them if c has under 10 fractals.
    With `unit_flag` 2 or 3 it waits for the full bit of each fractal of c to be clear, and with 3 then sets it.
    """
    left, right = _matrices(o, a.view(o.dtype.numpy), b.view(o.dtype.numpy))
    exact = np.float32 if o.dtype.is_float else np.float64  # BLAS has no integers, and float64 holds these
    product = np.matmul(left.astype(exact), right.astype(exact).T)
    columns = ceil_div(o.n, FRACTAL_ROWS)
    total = c.view(accumulator_of(o.dtype).numpy).reshape(columns, -1, FRACTAL_ROWS)[:, : o.m].swapaxes(0, 1)
    result = total.reshape(o.m, -1).copy()
    result[:, : o.n] = product.astype(result.dtype) + (0 if o.init else result[:, : o.n])
    total[:] = result.reshape(total.shape)


def _rows_of(elements: np.ndarray, depth: int, c0: int) -> np.ndarray:
    """A zN matrix of `depth` fractal columns, as rows."""
    return elements.reshape(depth, -1, c0).swapaxes(0, 1).reshape(-1, depth * c0)


def _fixpipe_footprints(o: Operands) -> list[Strided]:
    columns = (ceil_div(o.n, FRACTAL_ROWS), o.src_stride * ACCUMULATOR_ROW)
    return [
        Strided("dst", Use.WRITE, o.n * o.to.size, ((o.m, o.dst_pitch * o.to.size),)),
        Strided("src", Use.READ, o.m * ACCUMULATOR_ROW, (columns,)),
    ]


def _fixpipe_spread(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    dst.view(o.to.raw.numpy)[:] = _rows_of(src.view(np.uint32), len(src), FRACTAL_ROWS)[:, : o.n]


@instruction(
    "fixpipe",
    address("dst", Memory.GM, align=1),
    address("src", Memory.L0C, align=ACCUMULATOR_ROW),
    count("m", 8192),
    count("n", 4095),
    count("src_stride", 65535),
    count("dst_pitch", (1 << 32) - 1),
    Operand("relu", Kind.INT, named=True, default=0, limits=(0, 1)),
    L2_BYPASS,
    UNIT_FLAG,
    pipe=Pipe.FIX,
    cores=_CUBE,
    suffixes=("dtype", "to"),
    forms=dict.fromkeys(
        Arch, ((DType.I32, DType.I32), *((DType.F32, to) for to in (DType.F32, DType.F16, DType.BF16)))
    ),
    footprints=_fixpipe_footprints,
    cost=Cost("l0c_to_gm", lambda o: o.m * round_up(o.n, FRACTAL_ROWS) * o.to.size),
    spread=_fixpipe_spread,
)
def fixpipe(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Write m by n of L0C to GM as rows (NZ2ND), after an optional ReLU, rounding to nearest even.

    `src_stride` is the rows in each fractal column of L0C, and `dst_pitch` is in elements.
    With `unit_flag` 2 or 3 it waits for the full bit of each fractal that it reads, and with 3 then clears it.
    """
    values = _rows_of(src.view(o.dtype.numpy), len(src), FRACTAL_ROWS)[:, : o.n]
    write_gm(o, dst, (greater(values, 0) if o.relu else values).astype(o.to.numpy), o.to)
