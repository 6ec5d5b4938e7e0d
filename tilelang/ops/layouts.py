"""NC1HWC0 images and FRACTAL_Z weights, and how the host makes them beforehand."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS
from tilelang.errors import ArgumentError
from tilelang.ops.factory import choice, whole_number
from tilelang.runtime.tensors import is_torch

NCHW, NHWC, NC1HWC0 = LAYOUTS = ("NCHW", "NHWC", "NC1HWC0")


def layout_named(name: str, value: Any) -> str:
    return choice(name, value.upper() if isinstance(value, str) else value, LAYOUTS)


def image_shape(layout: str, dtype: DType, batch: int, channels: int, height: int, width: int) -> tuple[int, ...]:
    c0 = BLOCK // dtype.size
    if layout == NC1HWC0:
        return batch, ceil_div(channels, c0), height, width, c0
    return (batch, channels, height, width) if layout == NCHW else (batch, height, width, channels)


@dataclass(frozen=True)
class Filters:
    """A convolution's weights as the cube core takes them: a matrix for each bundle of groups.

    Groups too narrow to fill fractals are bundled, along the diagonal of a matrix that is otherwise zero.
    """

    out_channels: int
    in_channels: int
    taps: int
    groups: int
    c0: int

    @cached_property
    def bundled(self) -> int:
        """The groups in a bundle."""
        inputs, outputs = self.in_channels // self.groups, self.out_channels // self.groups
        least = math.lcm(self.c0 // math.gcd(inputs, self.c0), self.unit // math.gcd(outputs, self.unit))
        planes = ceil_div(self.in_channels, self.c0)  # the last bundle must not read beyond the image's
        fitting = (
            n for n in range(least, self.groups, least) if ceil_div(self.groups, n) * n * inputs == planes * self.c0
        )
        return next(fitting, self.groups)

    @property
    def unit(self) -> int:
        """Output channels are padded to a multiple of this."""
        return max(FRACTAL_ROWS, self.c0)

    @property
    def bundles(self) -> int:
        return ceil_div(self.groups, self.bundled)

    @property
    def planes(self) -> int:
        """The blocks of input channels that a bundle reads."""
        return ceil_div(self.bundled * self.in_channels // self.groups, self.c0)

    @property
    def columns(self) -> int:
        """The output channels of a bundle, with padding."""
        return round_up(self.bundled * self.out_channels // self.groups, self.unit)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.bundles * self.planes * self.taps, self.columns // FRACTAL_ROWS, FRACTAL_ROWS, self.c0


def moving_elements(rearrange: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that only moves and zero-fills a NumPy array's elements take a torch tensor too."""

    @wraps(rearrange)
    def either(tensor: Any, *args: Any, **keywords: Any) -> Any:
        if not is_torch(tensor):
            return np.ascontiguousarray(rearrange(np.asarray(tensor), *args, **keywords))
        import torch

        bits = tensor.detach().cpu().contiguous().view(getattr(torch, f"int{8 * tensor.element_size()}"))
        return torch.from_numpy(either(bits.numpy(), *args, **keywords)).view(tensor.dtype).to(tensor.device)

    return either


def _require_rank(what: str, array: np.ndarray, axes: str, rank: int) -> None:
    if array.ndim != rank or array.itemsize > 4:
        raise ArgumentError(
            f"{what} must be {axes}, in a dtype of at most 32 bits, not {array.dtype}{list(array.shape)}"
        )


@moving_elements
def to_nc1hwc0(image: Any) -> Any:
    """An NCHW image as (N, C1, H, W, C0), where C0 channels fill 32 bytes and zeros fill the last of them."""
    _require_rank("the image", image, NCHW, 4)
    (batch, channels, *plane), c0 = image.shape, BLOCK // image.itemsize
    padded = np.pad(image, ((0, 0), (0, -channels % c0), (0, 0), (0, 0)))
    return np.moveaxis(padded.reshape(batch, -1, c0, *plane), 2, -1)


@moving_elements
def from_nc1hwc0(image: Any, channels: int) -> Any:
    """The first `channels` of an NC1HWC0 image, as NCHW."""
    _require_rank("the image", image, NC1HWC0, 5)
    batch, planes, height, width, c0 = image.shape
    if ceil_div(whole_number("channels", channels), c0) != planes:
        raise ArgumentError(f"{channels} channels do not make {planes} blocks of {c0}")
    return np.moveaxis(image, -1, 2).reshape(batch, -1, height, width)[:, :channels]


@moving_elements
def pack_weights(weight: Any, groups: int = 1) -> Any:
    """OIHW weights as FRACTAL_Z, for `conv2d(..., packed_weights=True)`. Give them in the kernel's dtype."""
    _require_rank("the weights", weight, "OIHW", 4)
    out_channels, inputs, *window = weight.shape
    if out_channels % whole_number("groups", groups):
        raise ArgumentError(f"{out_channels} output channels do not divide into {groups} groups")
    f = Filters(out_channels, inputs * groups, math.prod(window), groups, BLOCK // weight.itemsize)
    outputs, dense = out_channels // groups, np.zeros((f.bundles, f.columns, f.planes * f.c0, f.taps), weight.dtype)
    for group, part in enumerate(weight.reshape(groups, outputs, inputs, f.taps)):
        bundle, place = divmod(group, f.bundled)
        dense[bundle, place * outputs : (place + 1) * outputs, place * inputs : (place + 1) * inputs] = part
    return dense.reshape(f.bundles, f.columns, f.planes, f.c0, f.taps).transpose(0, 2, 4, 1, 3).reshape(f.shape)
