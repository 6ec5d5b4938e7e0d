"""Convolution, pooling and resizing. One axis of pixels is taken as an image of one row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from isa_spec.instructions.img2col import LARGEST_FILTER, LONGEST_STRIDE, MOST_PADDING
from tilelang.graph.nodes import Kind, Node, constant, viewed
from tilelang.graph.translate.call import Call, Unsupported, is_float, translates
from tilelang.graph.translate.movement import picked, repeated
from tilelang.ops.pooling import pooled_size
from tilelang.ops.windows import Slide, slides


def _as_image(x: Node) -> Node:
    if len(x.shape) not in (3, 4) or not is_float(x.dtype):
        raise Unsupported("only floats with one or two axes of pixels are")
    return viewed(x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))


def _as_given(call: Call, image: Node) -> Node:
    return viewed(image, (*image.shape[:2], *image.shape[2 - len(call.x.shape) :]))


def _two(values: Sequence[int] | None, missing: int) -> tuple[int, ...]:
    return (missing, missing, *(values or ()))[-2:]


def _pads(call: Call) -> tuple[tuple[int, int], ...]:
    pads = call.get("pads", ())
    return tuple(zip(_two(pads[: len(pads) // 2], 0), _two(pads[len(pads) // 2 :], 0), strict=True))


def _window(call: Call, image: Node, kernel: Sequence[int]) -> dict[str, Any]:
    window: dict[str, Any] = {"kernel_size": _two(kernel, 1), "stride": _two(call.get("strides"), 1)}
    window |= {"dilation": _two(call.get("dilations"), 1), "padding": _pads(call)}
    if (mode := call.get("auto_pad", "NOTSET")) == "VALID":
        window["padding"] = (0, 0), (0, 0)
    elif mode != "NOTSET":
        same = _slides(image, window | {"padding": "same"})
        window["padding"] = tuple((each.before, each.after)[:: 1 if mode == "SAME_UPPER" else -1] for each in same)
    return window


def _slides(image: Node, window: dict[str, Any]) -> tuple[Slide, Slide]:
    return slides(
        image.shape[2], image.shape[3], *(window[name] for name in ("kernel_size", "stride", "padding", "dilation"))
    )


def _convolution(call: Call, image: Node, weight: np.ndarray, window: dict[str, Any]) -> Node:
    groups, (down, across) = call.get("group", 1), _slides(image, window)
    if groups < 1 or weight.shape[1] * groups != image.shape[1] or len(weight) % groups:
        raise ValueError(
            f"weights of shape {list(weight.shape)} in {groups} groups do not fit {image.shape[1]} channels"
        )
    limits = {
        "kernel_size": LARGEST_FILTER,
        "stride": LONGEST_STRIDE,
        "dilation": LARGEST_FILTER,
        "padding": MOST_PADDING,
    }
    for name, most in limits.items():
        if np.max(window[name]) > most:
            raise Unsupported(f"its {name} is above {most}")
    bias = None if call.optional(2) is None else call.value(2).astype(np.float32).reshape(len(weight))
    shape = image.shape[0], len(weight), down.outputs, across.outputs
    attributes = {
        "weight": weight.astype(np.float32),
        "bias": bias,
        "relu": False,
        "window": window | {"groups": groups},
    }
    return _as_given(call, call.node(Kind.CONV, [image], shape, **attributes))


@translates("Conv")
def _conv(call: Call) -> Node:
    image, weight = _as_image(call.x), _as_image(constant(call.value(1)))["value"]
    return _convolution(call, image, weight, _window(call, image, weight.shape[2:]))


@translates("ConvTranspose")
def _transposed_conv(call: Call) -> Node:
    """A plain convolution of the image with zeros between its pixels, by the filters turned round."""
    if call.get("auto_pad", "NOTSET") != "NOTSET" or call.get("output_shape"):
        raise Unsupported("it has auto_pad or output_shape")
    image, weight, groups = _as_image(call.x), _as_image(constant(call.value(1)))["value"], call.get("group", 1)
    window, (n, c, h, w), kernel = _window_of_transpose(call, weight.shape[2:]), image.shape, weight.shape[2:]
    down, across = _two(call.get("strides"), 1)
    spread = call.padded(viewed(image, (n, c, h, 1, w, 1)), [0] * 6, (0, 0, 0, down - 1, 0, across - 1))
    # The zeros after the last pixel are part of the padding there.
    sides = [(first, last - step + 1) for (first, last), step in zip(window["padding"], (down, across), strict=True)]
    cuts = ([0, 0, *(min(each, 0) for each in side)] for side in zip(*sides, strict=True))
    spread = call.padded(viewed(spread, (n, c, h * down, w * across)), *cuts)
    window["padding"] = tuple((max(first, 0), max(last, 0)) for first, last in sides)
    turned = weight.reshape(groups, c // groups, -1, *kernel).swapaxes(1, 2).reshape(-1, c // groups, *kernel)
    return _convolution(call, spread, turned[..., ::-1, ::-1], window)


def _window_of_transpose(call: Call, kernel: Sequence[int]) -> dict[str, Any]:
    dilation = _two(call.get("dilations"), 1)
    axes = zip(kernel, dilation, _pads(call), _two(call.get("output_padding"), 0), strict=True)
    padding = [((taps - 1) * gap - first, (taps - 1) * gap - last + extra) for taps, gap, (first, last), extra in axes]
    return {"kernel_size": tuple(kernel), "stride": (1, 1), "dilation": dilation, "padding": padding}


@translates("MaxPool", "AveragePool")
def _pool(call: Call) -> Node:
    image, average = _as_image(call.x), call.op == "AveragePool"
    window = _window(call, image, call["kernel_shape"])
    both, ceil_mode = _slides(image, window), bool(call.get("ceil_mode"))
    if any(max(each.before, each.after) >= each.reach for each in both):
        raise Unsupported("a window holds nothing but padding")
    if average and window.pop("dilation") != (1, 1):
        raise Unsupported("it is dilated")
    shape = (*image.shape[:2], *(pooled_size(each, ceil_mode) for each in both))
    if average and shape[2:] == (1, 1) and window["kernel_size"] == image.shape[2:] and not np.any(window["padding"]):
        return _as_given(call, call.div(call.reduce("sum", image, (2, 3)), float(image.shape[2] * image.shape[3])))
    window |= {"ceil_mode": ceil_mode} | ({"count_include_pad": bool(call.get("count_include_pad"))} if average else {})
    return _as_given(call, call.node(Kind.POOL, [image], shape, average=average, window=window))


def _mixing(call: Call, extent: int, key: str, amount: float) -> np.ndarray:
    """The (old, new) matrix by which one axis is resized, found by resizing each row of an identity."""
    proto = onnx.helper.make_node("Resize", ["x", "", *[""] * (key == "sizes"), "amount"], ["y"])
    proto.attribute.extend(each for each in call.proto.attribute if each.name != "axes")
    if call.op == "Upsample" or call.opset < 11:
        implied = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        proto.attribute.extend(onnx.helper.make_attribute(*each) for each in implied.items())
    target = constant(np.array([amount], np.int64 if key == "sizes" else np.float32))
    resize = Call(proto, call.name, [*[None] * (len(proto.input) - 1), target], max(call.opset, 13))
    return np.stack([resize.evaluate(row)[0] for row in np.eye(extent, dtype=np.float32)])


@translates("Resize", "Upsample")
def _resize(call: Call) -> Node:
    if (
        call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        or call.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise Unsupported("it crops, or keeps an aspect ratio")
    x, rank, sizes = call.x, len(call.x.shape), call.setting("sizes", 3)
    key, amounts = ("sizes", sizes) if sizes else ("scales", call.setting("scales", len(call.inputs[:3]) - 1 or 1))
    for axis, amount in zip(map(call.axis, call.get("axes", range(rank))), amounts, strict=True):
        if amount == (x.shape[axis] if sizes else 1):
            continue
        mixing = _mixing(call, x.shape[axis], key, amount)
        times = mixing.shape[1] // len(mixing)
        if np.array_equal(mixing, np.eye(len(mixing)).repeat(times, 1)):
            x = repeated(call, x, [times if other == axis else 1 for other in range(rank)], True)
        elif np.array_equal(mixing, np.eye(len(mixing))[:, mixing.argmax(0)]):  # a product would spread an infinity
            x = picked(call, x, axis, mixing.argmax(0))
        else:
            order = [{axis: rank - 1, rank - 1: axis}.get(other, other) for other in range(rank)]
            x = call.transposed(call.matmul(call.transposed(x, order), constant(mixing, call.name)), order)
    return x
