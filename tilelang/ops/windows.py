"""A window that slides along one axis of an image, as convolution and pooling have it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tilelang.language as T
from tilelang.errors import ArgumentError
from tilelang.ops.factory import whole_number


@dataclass(frozen=True)
class Slide:
    size: int
    """The image's pixels along this axis."""
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    def span(self, outputs: int) -> int:
        """The pixels, padding included, that so many outputs in a row read."""
        return (outputs - 1) * self.stride + self.reach

    def needed(self, first_output: Any, outputs: int) -> tuple[Any, Any, Any]:
        """In a kernel: the first pixel that some outputs read, how many they read, and the padding before those."""
        start, span = first_output * self.stride - self.before, self.span(outputs)
        first = T.max(start, 0)
        count = T.max(T.min(T.min(start + span, self.size) - first, min(span, self.size)), 0)
        return first, count, T.max(-start, 0)


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    values = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(values) not in (1, 2):
        raise ArgumentError(f"{name} is {value!r}; it must be an integer, or one for the height and one for the width")
    return whole_number(name, values[0], least), whole_number(name, values[-1], least)


def slides(height: Any, width: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> tuple[Slide, Slide]:
    """Down the rows and across the columns, from arguments as torch takes them.

    `padding` may also be ((top, bottom), (left, right)).
    """
    sizes = whole_number("height", height), whole_number("width", width)
    axes = list(
        zip(sizes, pair("kernel_size", kernel_size), pair("stride", stride), pair("dilation", dilation), strict=True)
    )
    if padding == "same":
        totals = (
            max((-(-size // step) - 1) * step + Slide(size, taps, 1, gap).reach - size, 0)
            for size, taps, step, gap in axes
        )
        pads = [(total // 2, total - total // 2) for total in totals]
    elif isinstance(padding, Sequence) and len(padding) == 2:
        pads = [pair("padding", each, 0) for each in padding]
    elif isinstance(padding, Sequence) and len(padding) != 1 and padding != "valid":
        forms = '"same", "valid", an integer, (rows, columns) or ((top, bottom), (left, right))'
        raise ArgumentError(f"padding is {padding!r}; it must be {forms}")
    else:
        pads = [pair("padding", 0 if padding == "valid" else padding, 0)] * 2
    down, across = (Slide(*axis, *pad) for axis, pad in zip(axes, pads, strict=True))
    if min(down.outputs, across.outputs) < 1:
        padded = tuple(each.size + each.before + each.after for each in (down, across))
        raise ArgumentError(f"the window covers {(down.reach, across.reach)} pixels, but the padded image has {padded}")
    return down, across
