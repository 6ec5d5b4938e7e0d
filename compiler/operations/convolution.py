"""The cube core's operations on images and tables.

A zN matrix of pixels by channels is an NC1HWC0 image. In GM such a matrix is a tensor whose last four axes are
(C1, H, W, C0): a box of it has a row for each of its H by W pixels, and a column for each of its C1 by C0 channels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.functions import cast
from compiler.ir.nodes import Op, View
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.instructions.fixpipe import drained
from isa_spec.instructions.tables import expand_sparse
from isa_spec.machine import BLOCK, Core, Memory, Pipe

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState
    from compiler.interpreter.memory import Indices


def _in_matrix(core: CoreState, view: View, row: np.ndarray, column: np.ndarray) -> Indices:
    *outer, top, left = core.box(view).origin
    return [*map(np.asarray, outer), top + row, left + column]


def _pixels_and_channels(core: CoreState, view: View) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each element of a box of (C1, H, W, C0)."""
    *_, width, c0 = extents = core.box(view).extents
    plane, y, x, lane = np.indices(extents, sparse=True)[-4:]
    return y * width + x, plane * c0 + lane


@operation("load_nz", core=Core.CUBE, pipe=lambda op: Pipe.MTE2, src=Use.READ, dst=Use.WRITE)
def LOAD_NZ(core: CoreState, op: Op) -> None:
    """Load a box of (C1, H, W, C0) in GM, clamped to its tensor, into a matrix in L1. The rest of dst is undefined."""
    src, dst = op["src"], op["dst"]
    sources = core.box(src).indices()
    moving = core.inside(src.buffer, sources)
    core.spoil(dst)
    targets = _in_matrix(core, dst, *_pixels_and_channels(core, src))
    core.store_where(dst.buffer, targets, core.load_where(src.buffer, sources, moving), moving)


@operation("img2col", core=Core.CUBE, pipe=lambda op: Pipe.MTE1, src=Use.READ, dst=Use.WRITE)
def IMG2COL(core: CoreState, op: Op) -> None:
    """Fill dst in L0A from row `m_start` and column `k_start` of the convolution matrix of the image src in L1.

    pad: the value of all that lies outside the image. The other arguments are fields of the instruction.
    """
    src, dst = op["src"], op["dst"]
    a = {name: core.scalar(value) for name, value in op.args.items() if not isinstance(value, View)}
    c0, (m, k) = BLOCK // src.buffer.dtype.size, np.indices(core.box(dst).extents[-2:], sparse=True)
    reach = (a["filter_w"] - 1) * a["dilation_w"] + 1
    out_width = max(a["width"] + a["pad_left"] + a["pad_right"] - reach, 0) // a["stride_w"] + 1
    row, column = np.divmod(m + a["m_start"], out_width)
    plane, tap = np.divmod((k + a["k_start"]) // c0, a["filter_h"] * a["filter_w"])
    y = row * a["stride_h"] - a["pad_top"] + tap // a["filter_w"] * a["dilation_h"]
    x = column * a["stride_w"] - a["pad_left"] + tap % a["filter_w"] * a["dilation_w"]
    inside = (y >= 0) & (y < a["height"]) & (x >= 0) & (x < a["width"]) & (plane * c0 < core.box(src).extents[-1])
    values = core.load_where(src.buffer, _in_matrix(core, src, y * a["width"] + x, plane * c0 + k % c0), inside)
    core.write(dst, np.where(inside, values, core.value(op["pad"])[0]))


@operation(
    "load_table",
    core=Core.CUBE,
    pipe=lambda op: Pipe.FIX if op["dst"].buffer.memory is Memory.FP else Pipe.MTE1,
    src=Use.READ,
    dst=Use.WRITE,
)
def LOAD_TABLE(core: CoreState, op: Op) -> None:
    """Copy a row of L1, or a column of its blocks, to as many elements of BT, FP or SPARSE."""
    src, dst = op["src"], op["dst"]
    core.write_flat(dst, cast(core.read_flat(src), src.buffer.dtype, dst.buffer.dtype))


def _fixpipe_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "dst" and op["dst"].buffer.memory is Memory.L1 else None


@operation(
    "fixpipe",
    core=Core.CUBE,
    pipe=lambda op: Pipe.FIX,
    narrow_use=_fixpipe_use,
    src=Use.READ,
    scale=Use.READ,
    dst=Use.UPDATE,
)
def FIXPIPE(core: CoreState, op: Op) -> None:
    """Write the top-left of src in L0C to all of dst: a matrix in L1, or in GM, where it is clamped to its tensor.

    scale: a row of FP that multiplies the columns.
    relu: then apply max(x, 0).
    nz: dst is a box of (C1, H, W, C0) in GM.
    """
    src, dst = op["src"], op["dst"]
    box = core.box(dst)
    row, column = _pixels_and_channels(core, dst) if op.flag("nz") else np.indices(box.extents, sparse=True)[-2:]
    moving = core.inside(dst.buffer, box.indices())
    values, scales = core.load_where(src.buffer, _in_matrix(core, src, row, column), moving), None
    if "scale" in op.args:
        scales = np.take(core.read_flat(op["scale"]), column, mode="clip")
    with np.errstate(all="ignore"):
        core.store_where(dst.buffer, box.indices(), drained(values, scales, op.flag("relu"), dst.buffer.dtype), moving)


@operation(
    "mma_sparse",
    core=Core.CUBE,
    pipe=lambda op: Pipe.M,
    narrow_use=lambda op, name: Use.WRITE if name == "c" and op.flag("init") else None,
    a=Use.READ,
    b=Use.READ,
    index=Use.READ,
    c=Use.UPDATE,
)
def MMA_SPARSE(core: CoreState, op: Op) -> None:
    """`mma` of a (M, K) by the 2:4 matrix whose values are b (K / 2, N), and whose codes are in `index`."""
    c = core.box(op["c"])
    depth, columns = core.box(op["b"]).extents[-2:]
    values = core.read(op["b"]).reshape(depth // BLOCK, BLOCK, columns).swapaxes(1, 2).reshape(-1)
    dense = expand_sparse(values, core.read_flat(op["index"]), columns).swapaxes(1, 2).reshape(-1, columns)
    total = core.read(op["a"]).reshape(-1, 2 * depth).astype(np.int64) @ dense
    if not ("init" in op.args and core.scalar(op["init"])):
        total += core.read(c).reshape(total.shape)
    core.write(c, total.reshape(c.extents))
