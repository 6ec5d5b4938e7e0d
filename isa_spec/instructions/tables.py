"""The cube core's three small tables, and the multiplies that read two of them.

BT holds a bias for each column of a product, and FP a scale for each column that leaves L0C. The chip's scale is an
8-byte word; FP here keeps only its float32, in half the space. SPARSE says where the values of a 2:4 matrix belong.
"""

from dataclasses import replace

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import ceil_div, round_up
from isa_spec.instructions.cube import accumulator_of, mmad
from isa_spec.machine import BLOCK, FRACTAL, FRACTAL_ROWS, Arch, Core, Memory, Pipe
from isa_spec.record import Cost, Operand, Operands, address, count, instruction
from isa_spec.undefined import Flow, per_element

INDEX_FRACTAL = FRACTAL // 4
"""The bytes of index for one fractal of packed int8 values."""
_CUBE = (Core.CUBE,)


def _table_operands(table: Memory) -> tuple[Operand, ...]:
    return (
        address("dst", table, align=table.alignment),
        address("src", Memory.L1, align=BLOCK),
        count("blocks", 4095),
        count("src_stride", 65535, default=1),
    )


def _table_footprints(o: Operands, widening: int = 1) -> list[Strided]:
    return [
        Strided("dst", Use.WRITE, o.blocks * BLOCK * widening),
        Strided("src", Use.READ, BLOCK, ((o.blocks, o.src_stride * BLOCK),)),
    ]


def _bias_spread(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    dst.reshape(-1, 4)[:] = per_element(src, o.dtype.size).reshape(-1, 1)


_BIASES = ((DType.F16,), (DType.F32,), (DType.I32,))


@instruction(
    "load_bias",
    *_table_operands(Memory.BT),
    pipe=Pipe.MTE1,
    cores=_CUBE,
    suffixes=("dtype",),
    forms={Arch.A2: _BIASES, Arch.A5: (*_BIASES, (DType.BF16,))},
    footprints=lambda o: _table_footprints(o, 4 // o.dtype.size),
    cost=Cost("l1_to_table", lambda o: o.blocks * BLOCK),
    spread=_bias_spread,
)
def load_bias(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move blocks of biases, `src_stride` blocks apart, from L1 to BT. 16-bit floats become float32."""
    dst.view(accumulator_of(o.dtype).numpy)[:] = src.view(o.dtype.numpy).reshape(-1)


@instruction(
    "load_scales",
    *_table_operands(Memory.FP),
    pipe=Pipe.FIX,
    cores=_CUBE,
    footprints=_table_footprints,
    cost=Cost("l1_to_table", lambda o: 2 * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def load_scales(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move blocks of float32 scales, `src_stride` blocks apart, from L1 to FP. Each takes the time of 8 bytes."""
    dst[:] = src.reshape(-1)


@instruction(
    "load_index",
    *_table_operands(Memory.SPARSE),
    pipe=Pipe.MTE1,
    cores=_CUBE,
    forms={Arch.A2: ((),)},
    footprints=_table_footprints,
    cost=Cost("l1_to_l0", lambda o: 2 * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def load_index(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move blocks of 2:4 indices, `src_stride` blocks apart, from L1 to SPARSE, at half the rate of a load to L0A."""
    dst[:] = src.reshape(-1)


def _bias_footprints(o: Operands) -> list[Strided]:
    used = o.init * (o.m > 0) * (o.k > 0)
    return [*mmad.footprints(o), Strided("bias", Use.READ, o.n * 4 * used, dtype=accumulator_of(o.dtype))]  # type: ignore[list-item]


def _start_from(o: Operands, c: np.ndarray, bias: np.ndarray) -> Operands:
    """Put the bias in every row of c if `init` asks for it. Returns the operands of the multiply that follows."""
    if o.init:
        fractal, lane = np.divmod(np.arange(o.n), FRACTAL_ROWS)
        total = c.view(np.uint32).reshape(-1, round_up(o.m, FRACTAL_ROWS), FRACTAL_ROWS)
        total[fractal, : o.m, lane] = bias.view(np.uint32)[:, None]
    return Operands(**{**vars(o), "init": 0})


def _bias_mmad_spread(o: Operands, c: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray) -> None:
    assert callable(mmad.spread)
    if o.init:
        c[:] = 0
    mmad.spread(_start_from(o, c, per_element(bias, 4).repeat(4)), c, a, b)


@instruction(
    "mmad_bias",
    *mmad.operands[:3],
    address("bias", Memory.BT, align=Memory.BT.alignment),
    *mmad.operands[3:],
    pipe=Pipe.M,
    cores=_CUBE,
    suffixes=mmad.suffixes,
    forms=mmad.forms,
    footprints=_bias_footprints,
    cost=mmad.cost,
    spread=_bias_mmad_spread,
    depends_on=mmad.depends_on,
    in_order=mmad.in_order,
)
def mmad_bias(o: Operands, c: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray) -> None:
    """`mmad`, but with `init=1` every row of c starts as the n biases, which have the accumulator's type."""
    mmad.meaning(_start_from(o, c, bias), c, a, b)


def _packed(o: Operands) -> Operands:
    return Operands(**{**vars(o), "k": ceil_div(o.k, 4) * 2})


def _sparse_footprints(o: Operands) -> list[Strided]:
    (c, a, _), (_, _, b) = mmad.footprints(o), mmad.footprints(_packed(o))
    assert isinstance(c, Strided) and isinstance(a, Strided) and isinstance(b, Strided)
    return [c, a, b, replace(b, operand="index", run=b.run // (FRACTAL // INDEX_FRACTAL), dtype=None)]


def expand_sparse(values: np.ndarray, index: np.ndarray, columns: int) -> np.ndarray:
    """The dense int16 nZ matrix, shaped (k blocks, columns, C0), that flat packed values and indices stand for."""
    codes = (index[:, None] >> np.array([0, 2, 4, 6], np.uint8) & 3).reshape(-1, 2)
    places, pairs = np.minimum(codes, 2) + np.array([0, 1]), values.reshape(-1, 2).astype(np.int16)
    fours = (pairs[:, :, None] * (places[:, :, None] == np.arange(4))).sum(1, dtype=np.int16)
    return fours.reshape(-1, columns, 2, BLOCK).swapaxes(1, 2).reshape(-1, columns, BLOCK)


@instruction(
    "mmad_sparse",
    *mmad.operands[:3],
    address("index", Memory.SPARSE, align=INDEX_FRACTAL),
    *mmad.operands[3:],
    pipe=Pipe.M,
    cores=_CUBE,
    suffixes=mmad.suffixes,
    forms={Arch.A2: ((DType.I8,),)},
    footprints=_sparse_footprints,
    cost=Cost("mmad", lambda o: mmad.cost.work(_packed(o))),
    in_order=mmad.in_order,
)
def mmad_sparse(o: Operands, c: np.ndarray, a: np.ndarray, b: np.ndarray, index: np.ndarray) -> None:
    """`mmad` by a matrix that keeps two of every four values along k, in the time of its k / 2 packed rows.

    b is the packed matrix. Its elements have a 2-bit code each, in the same order and lowest bits first, so a fractal
    has 128 bytes of them. The first of a pair belongs at its code among the four, and the second at its code plus 1.
    A code of 3 counts as 2.
    """
    dense = expand_sparse(b.view(np.int8), index, round_up(o.n, FRACTAL_ROWS))[: ceil_div(o.k, BLOCK)]
    held = np.clip(dense, -128, 127)  # two values can name one place
    mmad.meaning(o, c, a, held.astype(np.int8).reshape(-1).view(np.uint8))
    if (rest := dense - held).any():
        mmad.meaning(Operands(**{**vars(o), "init": 0}), c, a, rest.astype(np.int8).reshape(-1).view(np.uint8))
