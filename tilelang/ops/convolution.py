"""`conv2d`: its arguments, and the launches around the convolution itself."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tilelang.language as T
from isa_spec.dtypes import DType
from isa_spec.instructions.cube import accumulator_of
from isa_spec.instructions.img2col import LARGEST_FILTER, LONGEST_STRIDE, MOST_PADDING
from isa_spec.machine import BLOCK, Arch
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError
from tilelang.ops.activations import ACTIVATIONS
from tilelang.ops.conv_kernel import CubeEpilogue, convolve, identity_table
from tilelang.ops.conv_plan import DATAFLOWS, Convolution, Plan, plans
from tilelang.ops.factory import (
    FLOATS,
    Overrides,
    Target,
    choice,
    element_type,
    finite_number,
    optional_number,
    switch,
    tunable,
    whole_number,
)
from tilelang.ops.layouts import NC1HWC0, Filters, image_shape, layout_named
from tilelang.ops.relayout import block_image, repack_weights, unblock_image
from tilelang.ops.windows import slides
from tilelang.runtime.kernel import JITKernel

_ACTIVATIONS = {**ACTIVATIONS, "relu6": lambda x: T.min(T.max(x, 0), 6)}
_PLANS_TO_TRY = 6  # in each dataflow


@dataclass(frozen=True)
class _Epilogue:
    """`activation(batch_norm((product + bias) * scale) + residual)`, and which unit does it."""

    dtype: DType
    out_dtype: DType
    bias: bool
    scale: bool
    batch_norm: bool
    residual: bool
    activation: str | None
    packed_weights: bool

    @property
    def on_cube(self) -> bool:
        if self.activation not in (None, "relu"):
            return False
        if self.dtype is DType.I8:
            return not self.batch_norm and not self.residual
        folds = not self.batch_norm or not self.packed_weights
        return folds and not self.scale and (not self.residual or self.out_dtype is self.dtype)


def _epilogue(given: Mapping[str, Any]) -> _Epilogue:
    dtype = element_type("dtype", given["dtype"], (*FLOATS, DType.I8))
    flags = {name: switch(name, given[name]) for name in ("bias", "scale", "batch_norm", "residual", "packed_weights")}
    activation = given["activation"] and choice("activation", given["activation"], _ACTIVATIONS)
    if switch("relu", given["relu"]) and activation not in (None, "relu"):
        raise ArgumentError(f"relu=True and activation={activation!r} contradict each other")
    activation = "relu" if given["relu"] else activation or None
    results: tuple[DType, ...] = (dtype, *(each for each in FLOATS if each is not dtype))
    if dtype is DType.I8:
        results = (DType.F16, DType.I8) if flags["scale"] else (DType.I32,)
        if not flags["scale"] and (
            flags["batch_norm"] or activation not in (None, "relu") or given["out_dtype"] in ("int8", "float16")
        ):
            raise ArgumentError("an int8 convolution gives int32 sums; for anything else it needs scale=True")
    out_dtype = results[0] if given["out_dtype"] is None else element_type("out_dtype", given["out_dtype"], results)
    return _Epilogue(dtype, out_dtype, activation=activation, **flags)


def _convolution(given: Mapping[str, Any], epilogue: _Epilogue) -> Convolution:
    sizes = (whole_number(name, given[name]) for name in ("batch", "in_channels", "out_channels", "groups"))
    batch, in_channels, out_channels, groups = sizes
    if in_channels % groups or out_channels % groups:
        raise ArgumentError(f"{in_channels} input and {out_channels} output channels must divide into {groups} groups")
    down, across = slides(
        *(given[name] for name in ("height", "width", "kernel_size", "stride", "padding", "dilation"))
    )
    for each in (down, across):
        for name, value, most in (
            ("kernel_size", each.taps, LARGEST_FILTER),
            ("stride", each.stride, LONGEST_STRIDE),
            ("dilation", each.dilation, LARGEST_FILTER),
            ("padding", max(each.before, each.after), MOST_PADDING),
        ):
            if value > most:
                raise ArgumentError(f"{name} is {value}, but the img2col load takes at most {most}")
    dtype, on_cube = epilogue.dtype, epilogue.on_cube
    filters = Filters(out_channels, in_channels, down.taps * across.taps, groups, BLOCK // dtype.size)
    drained = epilogue.out_dtype if on_cube else accumulator_of(dtype)
    return Convolution(batch, down, across, filters, dtype, drained, epilogue.residual and on_cube)


def _ranked(chip: Platform, conv: Convolution, given: Mapping[str, Any]) -> list[Plan]:
    flow = given["dataflow"]
    if isinstance(flow, str):
        flow = flow.lower().removesuffix("stationary").rstrip("-_ ")
    flow = None if flow in (None, "auto") else choice("dataflow", flow, DATAFLOWS)
    block_h, block_w = (optional_number(name, given[name]) for name in ("block_h", "block_w"))
    block_n, columns = optional_number("block_n", given["block_n"], 1, conv.filters.unit), conv.filters.columns
    if block_n and columns % block_n:
        raise ArgumentError(f"block_n is {block_n}; it must divide the {columns} output channels, padding included")
    conv = conv.simplified()
    if min(block_h or 1, conv.down.outputs) > 1 and (block_w or conv.across.outputs) < conv.across.outputs:
        raise ArgumentError("a tile is whole rows of the output or part of one, so block_h or block_w must give way")
    found = plans(conv, chip, flow, block_h, block_w, block_n)
    if not found:
        asked = ", ".join(
            f"{name}={given[name]!r}" for name in ("dataflow", "block_h", "block_w", "block_n") if given[name]
        )
        raise ArgumentError(
            f"no tile of this convolution fits the memories of {chip.name}" + f" with {asked}" * bool(asked)
        )
    return found


def _candidates(chip: Platform, **given: Any) -> Iterator[Overrides]:
    ranked = _ranked(chip, _convolution(given, _epilogue(given)), given)
    tried: Counter[str] = Counter()
    for flow, *blocks in dict.fromkeys((plan.dataflow, plan.block_h, plan.block_w, plan.block_n) for plan in ranked):
        tried[flow] += 1
        if tried[flow] <= _PLANS_TO_TRY:
            yield {"dataflow": flow, **dict(zip(("block_h", "block_w", "block_n"), blocks, strict=True))}


@T.macro
def _fold(bias: Any, scale: Any, norm: tuple[Any, ...], eps: float, factors: Any, offsets: Any) -> None:
    """What comes before the residual, as `product * factors + offsets`."""
    gamma, beta, mean, variance = T.meta_var(norm)
    for c in T.Parallel(factors.shape[0]):
        step = T.float32(1) if scale is None else scale[c]
        start = T.float32(0) if bias is None else T.float32(bias[c]) * step
        if gamma is None:
            factors[c] = step
            offsets[c] = start
        else:
            gain = T.float32(gamma[c]) / T.sqrt(T.float32(variance[c]) + eps)
            factors[c] = step * gain
            offsets[c] = (start - T.float32(mean[c])) * gain + T.float32(beta[c])


def _finished(value: Any, residual: Any, epilogue: _Epilogue) -> Any:
    value = value if residual is None else value + residual.astype(value.dtype)
    value = _ACTIVATIONS[epilogue.activation](value) if epilogue.activation else value
    return T.round(T.clamp(value, -128, 127)) if epilogue.out_dtype is DType.I8 else value


@T.macro
def _vector_epilogue(sums: Any, factors: Any, offsets: Any, residual: Any, result: Any, epilogue: _Epilogue) -> None:
    """Channels beyond the tables load as 0, so padding stays finite."""
    batch, planes, height, width, c0 = result.shape
    flat = T.view(result, (batch, planes, height * width, c0))
    other = None if residual is None else T.view(residual, flat.shape)
    for n, plane, pixel, lane in T.Parallel(*flat.shape):
        c = T.meta_var(plane * c0 + lane)
        value = sums[n, pixel, c] if factors is None else T.float32(sums[n, pixel, c]) * factors[c] + offsets[c]
        flat[n, plane, pixel, lane] = _finished(
            value, None if other is None else other[n, plane, pixel, lane], epilogue
        )


@tunable(_candidates)
def conv2d(
    target: Target,
    batch: int,
    in_channels: int,
    height: int,
    width: int,
    out_channels: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    dtype: Any = "float16",
    out_dtype: Any = None,
    bias: bool = False,
    bias_dtype: Any = None,
    scale: bool = False,
    batch_norm: bool = False,
    eps: float = 1e-5,
    residual: bool = False,
    relu: bool = False,
    activation: str | None = None,
    layout: str = "NCHW",
    out_layout: str | None = None,
    packed_weights: bool = False,
    dataflow: str | None = None,
    block_h: int | None = None,
    block_w: int | None = None,
    block_n: int | None = None,
) -> JITKernel:
    """`torch.nn.functional.conv2d` and an epilogue: `activation(batch_norm((conv + bias) * scale) + residual)`.

    The kernel takes `x` and `weight`, then those of `bias`, `scale`, (`gamma`, `beta`, `mean`, `var`) and `residual`
    that are asked for. docs/convolution.md describes the keywords.
    """
    given = dict(locals())
    chip, epilogue = target.chip, _epilogue(given)
    conv = _convolution(given, epilogue)
    plan = _ranked(chip, conv, given)[0]
    layout = layout_named("layout", layout)
    out_layout = layout if out_layout is None else layout_named("out_layout", out_layout)
    f, inputs, outputs, eps = conv.filters, conv.dtype, epilogue.out_dtype, finite_number("eps", eps)
    x_sizes = conv.batch, f.in_channels, conv.down.size, conv.across.size
    y_sizes = conv.batch, f.out_channels, conv.down.outputs, conv.across.outputs
    oihw = f.out_channels, f.in_channels // f.groups, conv.down.taps, conv.across.taps
    per_channel = inputs if inputs.is_float else DType.F32
    if bias_dtype is not None:
        per_channel = element_type("bias_dtype", bias_dtype, (inputs, DType.F32) if inputs.is_float else (DType.I32,))
    biases = per_channel if inputs.is_float else DType.I32
    statistics = per_channel if inputs.is_float else DType.F32
    # The A2 widens only float16 on the way to its bias table.
    widens = epilogue.bias and biases is DType.BF16 and chip.arch is Arch.A2
    folds = epilogue.batch_norm or widens if epilogue.on_cube else outputs is not DType.I32
    table = identity_table(plan) if conv.adds_residual else None

    def tensor(wanted: bool, shape: tuple[int, ...], kind: DType) -> Any:
        return T.Tensor(shape, kind.long_name) if wanted else None

    def blocked(image: Any, plain_layout: str, kind: DType, sizes: tuple[int, int, int, int]) -> Any:
        if image is None or plain_layout == NC1HWC0:
            return image
        return T.alloc_global(image_shape(NC1HWC0, kind, *sizes), kind.long_name)

    Statistic = tensor(epilogue.batch_norm, oihw[:1], statistics)
    has_bias, has_scale, has_residual = epilogue.bias, epilogue.scale, epilogue.residual

    @T.prim_func
    def main(
        x: tensor(True, image_shape(layout, inputs, *x_sizes), inputs),
        weight: tensor(True, f.shape if epilogue.packed_weights else oihw, inputs),
        bias: tensor(has_bias, oihw[:1], biases),
        scale: tensor(has_scale, oihw[:1], DType.F32),
        gamma: Statistic,
        beta: Statistic,
        mean: Statistic,
        var: Statistic,
        residual: tensor(has_residual, image_shape(out_layout, outputs, *y_sizes), outputs),
        identity: None if table is None else T.Tensor(table.shape, inputs.long_name),
        y: tensor(True, image_shape(out_layout, outputs, *y_sizes), outputs),
    ) -> None:
        x_blocks = blocked(x, layout, inputs, x_sizes)
        residual_blocks = blocked(residual, out_layout, outputs, y_sizes)
        y_blocks = blocked(y, out_layout, outputs, y_sizes)
        packed = weight if epilogue.packed_weights else T.alloc_global(f.shape, inputs.long_name)
        factors = T.alloc_global(oihw[:1], "float32") if folds else None
        offsets = T.alloc_global(oihw[:1], "float32") if folds else None
        if folds:
            _fold(bias, scale, (gamma, beta, mean, var), eps, factors, offsets)
        if not epilogue.packed_weights:
            repack_weights(chip, weight, packed, f, factors if epilogue.on_cube and epilogue.batch_norm else None)
        if layout != NC1HWC0:
            block_image(chip, x, x_blocks, layout)
        if residual is not None and out_layout != NC1HWC0:
            block_image(chip, residual, residual_blocks, out_layout)
        if epilogue.on_cube:
            steps = CubeEpilogue(
                offsets if folds else bias, scale, residual_blocks, identity, bool(epilogue.activation)
            )
            convolve(x_blocks, packed, y_blocks, plan, steps)
        else:
            sums = T.alloc_global(
                (conv.batch, y_sizes[2] * y_sizes[3], f.bundles * f.columns), conv.out_dtype.long_name
            )
            convolve(x_blocks, packed, sums, plan, CubeEpilogue(None if folds else bias))
            _vector_epilogue(sums, factors, offsets, residual_blocks, y_blocks, epilogue)
        if out_layout != NC1HWC0:
            unblock_image(chip, y_blocks, y, out_layout)

    return target.compile("conv2d", main, "y", None if table is None else {"identity": table})
