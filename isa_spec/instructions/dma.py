"""Transfers between GM, UB and L1. A gap runs from the end of one burst to the start of the next."""

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, choose, round_up
from isa_spec.machine import BLOCK, Core, Memory, Pipe
from isa_spec.numerics import greater, lesser, widen, wrap
from isa_spec.record import Cost, Effect, Kind, Operand, Operands, address, count, forms, instruction
from isa_spec.undefined import Flow

ATOMIC_MODES = ("off", "add", "max", "min")
ATOMIC_DTYPES = (DType.I8, DType.I16, DType.I32, DType.F16, DType.BF16, DType.F32)
_WHOLE_BYTES = forms(dtype for dtype in DType if dtype is not DType.I4)
_BURSTS = count("bursts", 4095, default=1)
_LENGTH = count("bytes", (1 << 21) - 1)
L2_BYPASS = count("l2_bypass", 1, default=0)
"""Every transfer to or from GM has it. With 1, what is not yet in L2 is not allocated there. It changes no value."""


def write_gm(o: Operands, dst: np.ndarray, values: np.ndarray, dtype: DType) -> None:
    """Store `values` in the GM bytes `dst`, or combine them with what is there in an atomic mode."""
    elements = dst.view(dtype.numpy)
    if o.atomic:
        combine = (np.add, greater, lesser)[o.atomic - 1]
        values = combine(widen(elements, dtype), widen(values, dtype)).astype(dtype.numpy)
    elements[...] = values


@instruction("set_atomic", effect=Effect.STATE, suffixes=("mode",), forms=forms(ATOMIC_MODES), cost=Cost("scalar"))
def set_atomic(o: Operands) -> dict[str, Number]:
    """Make later GM writes of MTE3 and FIX combine with what is there, until it is switched off."""
    return {"atomic": ATOMIC_MODES.index(o.mode)}


def _gm_to_ub(o: Operands) -> list[Strided]:
    padded = round_up(o.left_pad + o.bytes + o.right_pad, BLOCK) * (o.bytes > 0)
    return [
        Strided("dst", Use.WRITE, padded, ((o.bursts, padded + o.dst_gap * BLOCK),)),
        Strided("src", Use.READ, o.bytes, ((o.bursts, o.bytes + o.src_gap),)),
    ]


def _filler(o: Operands) -> list[Strided]:
    padded = round_up(o.bytes, BLOCK)
    unasked = choose(o.left_pad + o.right_pad, 0, padded - o.bytes)
    return [Strided("dst", Use.WRITE, unasked, ((o.bursts, padded + o.dst_gap * BLOCK),), o.bytes)]


@instruction(
    "copy_gm_ub",
    address("dst", Memory.UB, align=BLOCK),
    address("src", Memory.GM, align=1),
    _BURSTS,
    _LENGTH,
    count("src_gap", (1 << 32) - 1, default=0),
    count("dst_gap", 65535, default=0),
    count("left_pad", BLOCK, default=0),
    count("right_pad", BLOCK, default=0),
    Operand("pad_bits", Kind.INT, named=True, default=0),
    L2_BYPASS,
    pipe=Pipe.MTE2,
    cores=(Core.VECTOR,),
    suffixes=("dtype",),
    forms=_WHOLE_BYTES,
    footprints=_gm_to_ub,
    cost=Cost("gm_to_ub", lambda o: o.bursts * o.bytes),
    spread=Flow.MOVE,
    spoils=_filler,
)
def copy_gm_ub(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Load bursts of `bytes` from GM, each filling whole blocks of UB. `dst_gap` is in blocks.

    `src_gap` and the pads are in bytes. With a pad, every byte that is not data comes from the element
    `pad_bits`. Without one, the rest of a burst's last block is undefined: it repeats the first element.
    With `l2_bypass=1`, this and every other transfer to or from GM allocates nothing in L2.
    """
    size, width = o.dtype.size, dst.shape[1]
    if o.left_pad or o.right_pad:
        element = wrap(o.pad_bits, o.dtype.raw).to_bytes(size, "little")
        dst[:] = np.resize(np.frombuffer(element, np.uint8), width)
    elif width > o.bytes:
        dst[:, o.bytes :] = src[:, np.arange(o.bytes, width) % min(size, o.bytes)]
    dst[:, o.left_pad : o.left_pad + o.bytes] = src


@instruction(
    "copy_ub_gm",
    address("dst", Memory.GM, align=1),
    address("src", Memory.UB, align=BLOCK),
    _BURSTS,
    _LENGTH,
    count("src_gap", 65535, default=0),
    count("dst_gap", (1 << 32) - 1, default=0),
    L2_BYPASS,
    pipe=Pipe.MTE3,
    cores=(Core.VECTOR,),
    suffixes=("dtype",),
    forms=_WHOLE_BYTES,
    footprints=lambda o: [
        Strided("dst", Use.WRITE, o.bytes, ((o.bursts, o.bytes + o.dst_gap),)),
        Strided("src", Use.READ, o.bytes, ((o.bursts, round_up(o.bytes, BLOCK) + o.src_gap * BLOCK),)),
    ],
    cost=Cost("ub_to_gm", lambda o: o.bursts * o.bytes),
    spread=Flow.MOVE,
)
def copy_ub_gm(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Store bursts of exactly `bytes`, each starting on a UB block. `src_gap` is in blocks, `dst_gap` in bytes."""
    if o.atomic:
        whole = o.bytes - o.bytes % o.dtype.size
        write_gm(o, dst[:, :whole], src[:, :whole].view(o.dtype.numpy), o.dtype)
    else:
        dst[:] = src


_BLOCK_FIELDS = (_BURSTS, count("blocks", 65535), count("dst_gap", 65535, default=0))


def _block_bursts(o: Operands, operand: str, use: Use) -> Strided:
    gap = getattr(o, f"{operand}_gap")
    return Strided(operand, use, o.blocks * BLOCK, ((o.bursts, (o.blocks + gap) * BLOCK),))


@instruction(
    "copy_ub_ub",
    address("dst", Memory.UB, align=BLOCK),
    address("src", Memory.UB, align=BLOCK),
    *_BLOCK_FIELDS,
    count("src_gap", 65535, default=0),
    pipe=Pipe.V,
    cores=(Core.VECTOR,),
    footprints=lambda o: [_block_bursts(o, "dst", Use.WRITE), _block_bursts(o, "src", Use.READ)],
    cost=Cost("ub_to_ub", lambda o: o.bursts * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def copy_ub_ub(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Move bursts of whole blocks within UB. Gaps are in blocks."""
    dst[:] = src


@instruction(
    "clear_l1",
    address("dst", Memory.L1, align=BLOCK),
    *_BLOCK_FIELDS,
    pipe=Pipe.MTE2,
    cores=(Core.CUBE,),
    footprints=lambda o: [_block_bursts(o, "dst", Use.WRITE)],
    cost=Cost("clear_l1", lambda o: o.bursts * o.blocks * BLOCK),
    spread=Flow.MOVE,
)
def clear_l1(o: Operands, dst: np.ndarray) -> None:
    """Zero bursts of whole blocks in L1. The gap is in blocks."""
    dst[:] = 0


def _nd2nz(o: Operands) -> list[Strided]:
    row_bytes = o.cols * o.dtype.size
    columns = (ceil_div(row_bytes, BLOCK), o.col_stride * BLOCK)
    return [
        Strided("dst", Use.WRITE, o.rows * BLOCK, (columns,)),
        Strided("src", Use.READ, row_bytes, ((o.rows, o.src_pitch * o.dtype.size),)),
    ]


@instruction(
    "nd2nz",
    address("dst", Memory.L1, align=BLOCK),
    address("src", Memory.GM, align=1),
    count("rows", 16384),
    count("cols", 65535),
    count("src_pitch", 65535),
    count("col_stride", 16384, least=1),
    L2_BYPASS,
    pipe=Pipe.MTE2,
    cores=(Core.CUBE,),
    suffixes=("dtype",),
    forms=_WHOLE_BYTES,
    footprints=_nd2nz,
    cost=Cost("gm_to_l1", lambda o: o.rows * o.cols * o.dtype.size),
    spread=Flow.MOVE,
)
def nd2nz(o: Operands, dst: np.ndarray, src: np.ndarray) -> None:
    """Load a row-major matrix from GM into L1 as zN: block j of row r goes to block `r + j * col_stride`.

    `src_pitch` is in elements. The last block of each row is filled with zeros; missing rows are not.
    """
    blocks = len(dst)
    rows = np.pad(src, ((0, 0), (0, blocks * BLOCK - src.shape[1]))) if src.shape[1] % BLOCK else src
    dst.reshape(blocks, o.rows, BLOCK)[:] = rows.reshape(o.rows, blocks, BLOCK).swapaxes(0, 1)
