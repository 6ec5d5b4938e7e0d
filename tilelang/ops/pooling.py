"""Max and average pooling of NC1HWC0 images on the vector cores: down the rows first, and then across."""

from dataclasses import dataclass, replace
from typing import Any

import tilelang.language as T
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div
from isa_spec.machine import BLOCK, Memory
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError
from tilelang.ops.factory import FLOATS, Operator, Target, element_type, switch, whole_number
from tilelang.ops.layouts import NC1HWC0, image_shape, layout_named
from tilelang.ops.relayout import block_image, unblock_image, unravel
from tilelang.ops.windows import Slide, slides
from tilelang.runtime.kernel import JITKernel

_LEAST_PIXELS = 512  # in a tile's patch: below this, starting one more core costs more than it saves


def pooled_size(slide: Slide, ceil_mode: bool) -> int:
    """`ceil_mode` keeps a last window that hangs over the end, unless it would start in the padding."""
    outputs = replace(slide, after=slide.after + ceil_mode * (slide.stride - 1)).outputs
    return outputs - (ceil_mode and (outputs - 1) * slide.stride >= slide.size + slide.before)


@dataclass(frozen=True)
class _Axis:
    slide: Slide
    outputs: int
    counted: tuple[int, int]
    """The pixels that an average counts, from the first to just past the last."""

    @staticmethod
    def of(slide: Slide, ceil_mode: bool, counts_padding: bool) -> "_Axis":
        outputs = pooled_size(slide, ceil_mode)
        return _Axis(slide, outputs, (-slide.before, slide.size + slide.after) if counts_padding else (0, slide.size))

    def share(self, output: Any) -> Any:
        """One over the pixels that an output's average counts along this axis."""
        start, (low, high) = output * self.slide.stride - self.slide.before, self.counted
        return 1 / T.float32(T.max(T.min(start + self.slide.taps, high) - T.max(start, low), 1))

    def pitch(self, outputs: int) -> int:
        """The strides that cover the pixels of so many outputs."""
        return ceil_div(self.slide.span(outputs), self.slide.stride)


@dataclass(frozen=True)
class _Pooling:
    down: _Axis
    across: _Axis
    is_average: bool
    dtype: DType

    @property
    def working(self) -> DType:
        return DType.F32 if self.is_average or self.dtype in (DType.BF16, DType.F32) else DType.F16

    def combine(self, a: Any, b: Any) -> Any:
        return a + b if self.is_average else T.max(a, b)

    def tile(self, chip: Platform, planes: int) -> tuple[int, int]:
        """Output rows and columns: a core's share of the rows if that fits in half of UB, and else less."""
        down, across, lane_bytes = self.down, self.across, self.working.size * BLOCK // self.dtype.size

        def fits(rows: int, columns: int) -> bool:
            pixels = across.pitch(columns) * across.slide.stride
            return (
                pixels * (down.slide.span(rows) * (BLOCK + lane_bytes) + 3 * rows * lane_bytes)
                <= chip.capacity[Memory.UB] // 2
            )

        least = ceil_div(_LEAST_PIXELS, down.slide.stride * across.slide.size)
        rows, columns = (
            min(max(ceil_div(planes * down.outputs, chip.vector_cores), least), down.outputs),
            across.outputs,
        )
        while not fits(rows, columns):
            if rows == columns == 1:
                window = down.slide.reach, across.slide.reach
                raise ArgumentError(f"a window of {window} pixels does not fit the UB of {chip.name}")
            rows, columns = (rows - 1, columns) if rows > 1 else (1, ceil_div(columns, 2))
        return ceil_div(down.outputs, ceil_div(down.outputs, rows)), columns


@T.macro
def _pool(chip: Platform, X: Any, Y: Any, p: _Pooling) -> None:
    batch, planes, _, _, c0 = T.meta_var(X.shape)
    down, across, work = T.meta_var(p.down.slide), T.meta_var(p.across.slide), T.meta_var(p.working.long_name)
    rows, columns = T.meta_var(p.tile(chip, batch * planes))
    pitch = T.meta_var(p.across.pitch(columns))
    width = T.meta_var(pitch * across.stride * c0)
    counts = T.meta_var((batch, planes, ceil_div(p.down.outputs, rows), ceil_div(p.across.outputs, columns)))
    tasks = T.meta_var(batch * planes * counts[2] * counts[3])
    blocks = T.meta_var(ceil_div(tasks, ceil_div(tasks, chip.vector_cores)))
    nothing = T.meta_var(0 if p.is_average else -128 if p.dtype is DType.I8 else -T.infinity(X.dtype))
    image = T.view(X, (batch, planes, down.size, across.size * c0))
    result = T.view(Y, (batch, planes, p.down.outputs, p.across.outputs * c0))
    with T.Kernel(blocks, is_npu=True, threads=1) as core, T.Scope("V"):
        loaded = T.alloc_ub((down.span(rows), width), X.dtype)
        patch = loaded if p.working is p.dtype else T.alloc_ub(loaded.shape, work)
        strips = T.alloc_ub((rows, width), work)
        strides = T.view(strips, (rows, pitch, across.stride * c0))
        pooled = T.alloc_ub((rows, columns, c0), work)
        stored = pooled if p.working is p.dtype else T.alloc_ub(pooled.shape, X.dtype)
        shares = T.alloc_ub((columns, c0), work)
        for step in T.Pipelined(T.ceildiv(tasks - core, blocks), num_stages=2):
            n, plane, band, part = unravel(step * blocks + core, counts)
            top, height, above = down.needed(band * rows, rows)
            left, length, before = across.needed(part * columns, columns)
            T.tile.fill(loaded, nothing)
            T.copy(
                image[n, plane, top : top + height, left * c0 : (left + length) * c0],
                loaded[above : above + height, before * c0 : (before + length) * c0],
            )
            if patch is not loaded:
                T.copy(loaded, patch)
            if p.is_average:
                for column in T.serial(columns):
                    T.tile.fill(shares[column, :], p.across.share(part * columns + column))
            for row in T.serial(rows):
                T.copy(patch[row * down.stride, :], strips[row, :])
                for tap in T.serial(1, down.taps):
                    for k in T.Parallel(width):
                        strips[row, k] = p.combine(strips[row, k], patch[row * down.stride + tap * down.dilation, k])
                for column, lane in T.Parallel(columns, c0):
                    pooled[row, column, lane] = strides[row, column, lane]
                for tap in T.serial(1, across.taps):
                    skip, rest = tap * across.dilation // across.stride, tap * across.dilation % across.stride
                    for column, lane in T.Parallel(columns, c0):
                        pooled[row, column, lane] = p.combine(
                            pooled[row, column, lane], strides[row, column + skip, rest * c0 + lane]
                        )
                if p.is_average:
                    share = p.down.share(band * rows + row)
                    for column, lane in T.Parallel(columns, c0):
                        pooled[row, column, lane] = pooled[row, column, lane] * shares[column, lane] * share
            if stored is not pooled:
                T.copy(pooled, stored)
            T.copy(T.view(stored, (rows, columns * c0)), result[n, plane, band * rows, part * columns * c0])


def _kernel(
    target: Target, name: str, batch: Any, channels: Any, p: _Pooling, layout: Any, out_layout: Any
) -> JITKernel:
    lead, chip, dtype = (
        (whole_number("batch", batch), whole_number("channels", channels)),
        target.chip,
        p.dtype.long_name,
    )
    layout = layout_named("layout", layout)
    out_layout = layout if out_layout is None else layout_named("out_layout", out_layout)
    x_sizes, y_sizes = (*lead, p.down.slide.size, p.across.slide.size), (*lead, p.down.outputs, p.across.outputs)
    for slide in (p.down.slide, p.across.slide):
        if max(slide.before, slide.after) >= slide.reach:
            raise ArgumentError(f"a padding of {max(slide.before, slide.after)} leaves a window with no pixel in it")

    @T.prim_func
    def main(
        x: T.Tensor(image_shape(layout, p.dtype, *x_sizes), dtype),
        y: T.Tensor(image_shape(out_layout, p.dtype, *y_sizes), dtype),
    ) -> None:
        x_blocks = x if layout == NC1HWC0 else T.alloc_global(image_shape(NC1HWC0, p.dtype, *x_sizes), dtype)
        y_blocks = y if out_layout == NC1HWC0 else T.alloc_global(image_shape(NC1HWC0, p.dtype, *y_sizes), dtype)
        if layout != NC1HWC0:
            block_image(chip, x, x_blocks, layout)
        _pool(chip, x_blocks, y_blocks, p)
        if out_layout != NC1HWC0:
            unblock_image(chip, y_blocks, y, out_layout)

    return target.compile(name, main, "y")


@Operator
def max_pool2d(
    target: Target,
    batch: int,
    channels: int,
    height: int,
    width: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    *,
    dtype: Any = "float16",
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> JITKernel:
    """`torch.nn.functional.max_pool2d`. The kernel takes `x`."""
    both = slides(height, width, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    down, across = (_Axis.of(slide, switch("ceil_mode", ceil_mode), False) for slide in both)
    pooling = _Pooling(down, across, False, element_type("dtype", dtype, (*FLOATS, DType.I8)))
    return _kernel(target, "max_pool2d", batch, channels, pooling, layout, out_layout)


@Operator
def avg_pool2d(
    target: Target,
    batch: int,
    channels: int,
    height: int,
    width: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dtype: Any = "float16",
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> JITKernel:
    """`torch.nn.functional.avg_pool2d`, summed in float32. The kernel takes `x`."""
    both = slides(height, width, kernel_size, kernel_size if stride is None else stride, padding, 1)
    modes = switch("ceil_mode", ceil_mode), switch("count_include_pad", count_include_pad)
    down, across = (_Axis.of(slide, *modes) for slide in both)
    pooling = _Pooling(down, across, True, element_type("dtype", dtype, FLOATS))
    return _kernel(target, "avg_pool2d", batch, channels, pooling, layout, out_layout)
