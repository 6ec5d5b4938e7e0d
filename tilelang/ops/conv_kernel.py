"""The launch that convolves NC1HWC0 images on the cube cores, in any of the four dataflows.

for each task of this core:            weight, row: load a tile's weights     input: load a patch
    for each item of its run:          row: load a band of input rows
        for each tile of the band:
            for each chunk of planes:  load what does not stay
                img2col, and multiply
            add the residual, and write out
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tilelang.language as T
from isa_spec.formula import ceil_div
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import BLOCK, FRACTAL_ROWS
from tilelang.ops.conv_plan import INPUT, ROW, Plan


@dataclass(frozen=True)
class CubeEpilogue:
    """What the cube core does to a tile by itself: `relu((bias + product + residual) * scale)`."""

    bias: Any = None
    scale: Any = None
    residual: Any = None
    identity: Any = None
    """The tensor of `identity_table`, by which the residual is multiplied into the accumulator."""
    relu: bool = False


def identity_table(plan: Plan) -> np.ndarray:
    """One block wide. Every window of `block_n` rows that holds its diagonal picks out one block of channels."""
    c0, n = plan.conv.filters.c0, plan.block_n
    return np.eye(2 * n, c0, -n).astype(plan.conv.dtype.numpy).reshape(1, -1, FRACTAL_ROWS, c0)


class _Place:
    """Where one item of a task lies. Its attributes are run-time values."""

    def __init__(self, plan: Plan, task: Any, item: Any) -> None:
        conv, runs = plan.conv, ceil_div(plan.moving, plan.run)
        staying, moving = task // runs, task % runs * plan.run + item
        each = plan.staying // conv.filters.bundles
        self.bundle = staying // each
        patch, self.tile = (staying % each, moving) if plan.dataflow == INPUT else (moving, staying % each)
        down, across = plan.patch_grid
        self.image = patch // (down * across)
        self.row, self.column = patch // across % down * plan.block_h * plan.band, patch % across * plan.block_w
        self.channel = self.bundle * conv.filters.columns + self.tile * plan.block_n
        self.rows = conv.down.needed(self.row, plan.block_h * plan.band)
        whole_width = 0, conv.across.size, conv.across.before
        self.columns = whole_width if across == 1 else conv.across.needed(self.column, plan.block_w)
        self.plan = plan

    def patch(self, X: Any, first_plane: Any, planes: int) -> Any:
        (top, height, _), (left, width, _) = self.rows, self.columns
        plane = self.bundle * self.plan.conv.filters.planes + first_plane
        return X[self.image, plane : plane + planes, top : top + height, left : left + width, :]

    def weights(self, W: Any, first_plane: Any, planes: int) -> Any:
        f, fractals = self.plan.conv.filters, self.plan.block_n // FRACTAL_ROWS
        k = (self.bundle * f.planes + first_plane) * f.taps
        return W[k : k + planes * f.taps, self.tile * fractals : (self.tile + 1) * fractals, :, :]

    def result(self, Y: Any, step: Any) -> Any:
        """Of the tile that many down the band."""
        plan, c0 = self.plan, Y.shape[-1]
        plane, row, column = self.channel // c0, self.row + step * plan.block_h, self.column
        columns = slice(None) if plan.patch_grid[1] == 1 else slice(column, column + plan.block_w)
        return Y[self.image, plane : plane + plan.block_n // c0, row : row + plan.block_h, columns, :]


@T.macro
def load_table(values: Any, table: Any, channel: Any) -> None:
    row = T.alloc_L1(table.shape, values.dtype)
    T.copy(values[T.min(channel, values.shape[0] - 1)], row)  # a tile of nothing but padding is never stored
    T.copy(row, table)


@T.macro
def _add_residual(residual: Any, identity: Any, total: Any, at: _Place, step: Any) -> None:
    plan = T.meta_var(at.plan)
    c0, n = T.meta_var(plan.conv.filters.c0), T.meta_var(plan.block_n)
    tile = T.alloc_L1((plan.block_m, n), residual.dtype)
    block, picker = T.alloc_L0A((plan.block_m, c0), residual.dtype), T.alloc_L0B((c0, n), residual.dtype)
    T.load_nz(at.result(residual, step), tile)
    for plane in T.Pipelined(T.min(n // c0, residual.shape[1] - at.channel // c0), num_stages=2):
        T.copy(tile[0, plane * c0], block)
        T.copy(identity[n - plane * c0, 0], picker, transpose=True)
        T.mma(block, picker, total)


@T.macro
def _store(total: Any, Y: Any, at: _Place, step: Any, scales: Any, relu: bool) -> None:
    plan = T.meta_var(at.plan)
    if len(Y.shape) == 5:
        T.fixpipe(total, at.result(Y, step), scales, relu, layout="nz")
    else:
        width = T.meta_var(plan.conv.across.outputs)
        first = (at.row + step * plan.block_h) * width + at.column
        pixels = T.min(plan.block_w, width - at.column) * plan.block_h
        T.fixpipe(total, Y[at.image, first : first + pixels, at.channel : at.channel + plan.block_n], scales, relu)


def _reshaped(image: Any, height: int) -> Any:
    """With as many rows as the plan gives it. Rows that it skips become the ends of those that it reads."""
    if image is None or len(image.shape) != 5 or image.shape[2] == height:
        return image
    return T.view(image, (*image.shape[:2], height, image.shape[2] * image.shape[3] // height, image.shape[4]))


@T.macro
def convolve(image: Any, W: Any, result: Any, plan: Plan, epilogue: CubeEpilogue) -> None:
    """`result` is NC1HWC0, or else (N, pixels, padded channels)."""
    conv, f, n = T.meta_var(plan.conv), T.meta_var(plan.conv.filters), T.meta_var(plan.block_n)
    down, across, dtype = T.meta_var(conv.down), T.meta_var(conv.across), T.meta_var(conv.dtype.long_name)
    X = _reshaped(image, down.size)
    Y = _reshaped(result, down.outputs)
    residual = _reshaped(epilogue.residual, down.outputs)
    chunk_k, step_k = T.meta_var(plan.planes * f.taps * f.c0), T.meta_var(plan.depth * f.c0)
    with T.Kernel(plan.blocks, is_npu=True) as (core, _), T.Scope("C"):
        patch_planes = T.meta_var(f.planes if plan.keeps_input else plan.planes)
        patch = T.alloc_L1((plan.plane_bytes[0] // BLOCK, patch_planes * f.c0), dtype)
        weights = T.alloc_L1((n, f.planes * f.taps * f.c0 if plan.keeps_weights else chunk_k), dtype)
        left, right = T.alloc_L0A((plan.block_m, step_k), dtype), T.alloc_L0B((step_k, n), dtype)
        total = T.alloc_L0C((plan.block_m, n), accumulator_of(conv.dtype).long_name)
        biases = None if epilogue.bias is None else T.alloc_BT((n,), total.dtype)
        scales = None if epilogue.scale is None else T.alloc_FP((n,))
        identity = None if residual is None else T.alloc_L1((2 * n, f.c0), dtype)
        if residual is not None:
            T.load_nz(epilogue.identity, identity)
        for turn in T.Pipelined(T.ceildiv(plan.tasks - core, plan.blocks), num_stages=2):
            task = turn * plan.blocks + core
            if plan.keeps_weights:
                T.load_nz(_Place(plan, task, 0).weights(W, 0, f.planes), weights)
                _load_tables(epilogue, biases, scales, _Place(plan, task, 0).channel)
            if plan.dataflow == INPUT:
                T.load_nz(_Place(plan, task, 0).patch(X, 0, f.planes), patch)
            items = T.min(plan.run, plan.moving - task % ceil_div(plan.moving, plan.run) * plan.run)
            for item in T.Pipelined(items, num_stages=2):
                at = T.meta_var(_Place(plan, task, item))
                if plan.dataflow == ROW:
                    T.load_nz(at.patch(X, 0, f.planes), patch)
                if not plan.keeps_weights:
                    _load_tables(epilogue, biases, scales, at.channel)
                tiles = 1 if plan.band == 1 else T.min(plan.band, T.ceildiv(down.outputs - at.row, plan.block_h))
                for tile in T.Pipelined(tiles, num_stages=2):
                    for chunk in T.Pipelined(f.planes // plan.planes, num_stages=2):
                        if not plan.keeps_weights:
                            T.load_nz(at.weights(W, chunk * plan.planes, plan.planes), weights)
                        if not plan.keeps_input:
                            T.load_nz(at.patch(X, chunk * plan.planes, plan.planes), patch)
                        for step in T.Pipelined(chunk_k // step_k, num_stages=plan.stages):
                            T.img2col(
                                patch,
                                left,
                                (at.rows[1], at.columns[1]),
                                (down.taps, across.taps),
                                (down.stride, across.stride),
                                (at.rows[2], down.after, at.columns[2], across.after),
                                (down.dilation, across.dilation),
                                start=(
                                    tile * plan.block_h * plan.block_w,
                                    plan.keeps_input * chunk * chunk_k + step * step_k,
                                ),
                            )
                            T.copy(
                                weights[0, plan.keeps_weights * chunk * chunk_k + step * step_k], right, transpose=True
                            )
                            T.mma(left, right, total, init=T.And(chunk == 0, step == 0), bias=biases)
                    if residual is not None:
                        _add_residual(residual, identity, total, at, tile)
                    _store(total, Y, at, tile, scales, epilogue.relu)


@T.macro
def _load_tables(epilogue: CubeEpilogue, biases: Any, scales: Any, channel: Any) -> None:
    if biases is not None:
        load_table(epilogue.bias, biases, channel)
    if scales is not None:
        load_table(epilogue.scale, scales, channel)
