"""The 950's paths between the cores of a block. Each writes a memory that belongs to another core."""

from dataclasses import replace

import numpy as np

from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, round_up
from isa_spec.instructions.cube import fixpipe
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Arch, Core, Memory, Pipe
from isa_spec.record import Cost, Operand, Operands, address, count, instruction
from isa_spec.undefined import Flow

VECTOR_CORES = ("v0", "v1")
_GM_FIELDS = ("dst", "l2_bypass")
_FIXPIPE_OPERANDS = tuple(operand for operand in fixpipe.operands if operand.name not in _GM_FIELDS)
_CONVERSIONS = fixpipe.forms[Arch.A5]


def _in_ub(name: str, sub_block: int | str) -> Operand:
    return replace(address(name, Memory.UB, align=BLOCK), sub_block=sub_block)


def _as_plain_store(o: Operands) -> Operands:
    """The atomic mode applies only to GM."""
    return Operands(**vars(o) | {"atomic": 0})


@instruction(
    "fixpipe_ub",
    _in_ub("dst", "core"),
    *_FIXPIPE_OPERANDS,
    pipe=Pipe.FIX,
    cores=(Core.CUBE,),
    suffixes=("dtype", "to", "core"),
    forms={Arch.A5: tuple((*conversion, core) for conversion in _CONVERSIONS for core in VECTOR_CORES)},
    footprints=fixpipe.footprints,
    cost=Cost("l0c_to_ub", fixpipe.cost.work),
    spread=fixpipe.spread,
)
def fixpipe_ub(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """As `fixpipe`, but into the UB of one of the block's vector cores.

    Nothing orders it with that core's own work but cross-core signals.
    """
    fixpipe.meaning(_as_plain_store(o), dst, src)


def dual_share(o: Operands) -> tuple[Number, Number]:
    """The rows and columns that each vector core gets."""
    return (o.m // 2, o.n) if o.axis == "rows" else (o.m, o.n // 2)


def _dual_footprints(o: Operands) -> list[Strided]:
    rows, columns = dual_share(o)
    halves = (
        Strided(name, Use.WRITE, columns * o.to.size, ((rows, o.dst_pitch * o.to.size),)) for name in VECTOR_CORES
    )
    return [*halves, fixpipe.footprints(o)[1]]  # type: ignore[list-item]


def _deal(o: Operands, whole: np.ndarray, v0: np.ndarray, v1: np.ndarray) -> None:
    rows, width = v0.shape
    v0[:] = whole[:rows, :width]
    v1[:] = whole[rows : 2 * rows] if o.axis == "rows" else whole[:, width : 2 * width]


def _dual_spread(o: Operands, v0: np.ndarray, v1: np.ndarray, src: np.ndarray) -> None:
    whole = np.empty((o.m, o.n * o.to.size), np.uint8)
    assert callable(fixpipe.spread)
    fixpipe.spread(o, whole, src)
    _deal(o, whole, v0, v1)


@instruction(
    "fixpipe_dual",
    *(_in_ub(name, number) for number, name in enumerate(VECTOR_CORES)),
    *_FIXPIPE_OPERANDS,
    pipe=Pipe.FIX,
    cores=(Core.CUBE,),
    suffixes=("dtype", "to", "axis"),
    forms={Arch.A5: tuple((*conversion, axis) for conversion in _CONVERSIONS for axis in ("rows", "cols"))},
    footprints=_dual_footprints,
    # Two ports at once, so that the rate at which L0C is read sets the time, whatever the result's type.
    cost=Cost("l0c_to_ub", lambda o: ceil_div(o.m * round_up(o.n, FRACTAL_ROWS) * o.dtype.size, 2)),
    spread=_dual_spread,
)
def fixpipe_dual(o: Operands, v0: np.ndarray, v1: np.ndarray, src: np.ndarray) -> None:
    """As `fixpipe_ub`, but to both vector cores at once: each gets half the rows, or half the columns.

    Of an odd number, the last goes nowhere.
    """
    whole = np.empty((o.m, o.n * o.to.size), np.uint8)
    fixpipe.meaning(_as_plain_store(o), whole, src)
    _deal(o, whole, v0, v1)


@instruction(
    "copy_ub_l1",
    replace(address("dst", Memory.L1, align=BLOCK), sub_block=0),
    address("src", Memory.UB, align=BLOCK),
    count("rows", 4095),
    count("blocks", 4095),
    count("src_pitch", 65535),
    count("col_stride", 16384, least=1),
    pipe=Pipe.MTE3,
    cores=(Core.VECTOR,),
    forms={Arch.A5: ((),)},
    footprints=lambda o: [
        Strided("dst", Use.WRITE, BLOCK, ((o.blocks, o.col_stride * BLOCK), (o.rows, BLOCK))),
        Strided("src", Use.READ, BLOCK, ((o.blocks, BLOCK), (o.rows, o.src_pitch * BLOCK))),
    ],
    cost=Cost("ub_to_l1", lambda o: o.rows * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def copy_ub_l1(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Store rows of whole blocks in the cube core's L1 as zN: block j of row r goes to block `r + j * col_stride`.

    `src_pitch` is in blocks. Nothing orders it with the cube core's own work but cross-core signals.
    """
    dst[:] = src
