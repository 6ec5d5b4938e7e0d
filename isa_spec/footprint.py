"""The bytes that an instruction touches, declared as formulas over its operands."""

from dataclasses import dataclass
from enum import Flag, auto

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.formula import Number, ceil_div, choose, maximum, minimum
from isa_spec.machine import BLOCK, MASK_BITS


class Use(Flag):
    READ = auto()
    WRITE = auto()
    UPDATE = READ | WRITE


@dataclass(frozen=True)
class Strided:
    """Runs of `run` bytes, nested in `loops` of (count, stride in bytes), outermost first.

    The first run starts `offset` bytes after the address operand. Strides are never negative.
    """

    operand: str
    use: Use
    run: Number
    loops: tuple[tuple[Number, Number], ...] = ()
    offset: Number = 0
    dtype: DType | None = None
    """Of its elements, if the instruction does arithmetic on them."""
    discards_old: Number = 0
    """For an UPDATE: whether nothing that this execution writes depends on what was there."""

    @property
    def span(self) -> Number:
        """Bytes from the first one touched to just past the last; 0 if there are none."""
        span, least = self.run, self.run
        for count, stride in self.loops:
            span, least = span + (count - 1) * stride, minimum(least, count)
        return choose(least > 0, span, 0)

    def view(self, memory: np.ndarray, address: int) -> np.ndarray:
        """These bytes of `memory`, shaped (*counts, run)."""
        shape = (*(count for count, _ in self.loops), self.run)
        if 0 in shape:
            return np.empty(shape, np.uint8)
        strides = (*(stride for _, stride in self.loops), 1)
        return np.ndarray(shape, np.uint8, memory, address + self.offset, strides)


@dataclass(frozen=True)
class Sweep:
    """The lanes that one vector instruction works on: its repeats under the core's mask.

    In counter mode (`count` >= 0) they are the first `count`, and `repeat` is ignored. In normal mode they
    are those whose bit is set in `low` and `high`, in every repeat; `top` is one past the highest such bit.
    """

    width: int
    """Lanes in a full repeat."""
    repeat: Number
    count: Number
    top: Number
    low: Number
    high: Number

    @property
    def repeats(self) -> Number:
        return choose(self.count >= 0, ceil_div(self.count, self.width), choose(self.top > 0, self.repeat, 0))

    @property
    def _masked_top(self) -> Number:
        """A repeat that is wider than the mask applies the mask to each half."""
        return minimum(self.top, self.width) + max(self.width - MASK_BITS, 0)

    @property
    def body(self) -> Number:
        """One past the highest lane in use, in each repeat but the last."""
        return choose(self.count >= 0, self.width, self._masked_top)

    @property
    def tail(self) -> Number:
        """The same for the last repeat."""
        return choose(self.count >= 0, (self.count - 1) % self.width + 1, self._masked_top)

    @property
    def extent(self) -> Number:
        """One past the highest lane in use, numbering lanes on through the repeats."""
        return maximum((self.repeats - 1) * self.width + self.tail, 0)

    def active(self) -> np.ndarray:
        """Which lanes are in use, shaped (repeats, width)."""
        if self.count >= 0:
            return np.arange(self.repeats * self.width).reshape(-1, self.width) < self.count
        words = np.array([self.low % (1 << 64), self.high % (1 << 64)], "<u8")
        bits = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
        return np.broadcast_to(np.resize(bits, self.width), (self.repeats, self.width))

    def is_prefix(self) -> bool:
        """Whether the lanes in use are exactly the first `extent`."""
        if self.count >= 0:
            return True
        leading = (1 << self.body) - 1
        bits = self.low % (1 << 64) | self.high % (1 << 64) << 64
        bits |= bits << MASK_BITS
        return bits & leading == leading and (self.repeat <= 1 or self.body == self.width)


@dataclass(frozen=True)
class Lanes:
    """A vector operand: block b of repeat i lies at `32 * (i * rep + b * blk)`. Only active lanes count."""

    operand: str
    use: Use
    dtype: DType
    sweep: Sweep
    blk: Number
    rep: Number
    offset: Number = 0

    def _reach(self, lanes: Number) -> Number:
        last = lanes * self.dtype.size - 1
        within = last // BLOCK * self.blk * BLOCK + last % BLOCK + 1
        return maximum(within, minimum(last + 1, BLOCK))  # a block stride of 0 rereads one whole block

    @property
    def span(self) -> Number:
        repeats, step = self.sweep.repeats, self.rep * BLOCK
        before_last = choose(repeats > 1, (repeats - 2) * step + self._reach(self.sweep.body), 0)
        last = (repeats - 1) * step + self._reach(self.sweep.tail)
        return choose(repeats > 0, maximum(before_last, last), 0)

    def view(self, memory: np.ndarray, address: int) -> "LaneView":
        size, start = self.dtype.size, address + self.offset
        elements = memory[start : start + self.span].view(self.dtype.numpy)
        if self.blk == 1 and self.rep * BLOCK == self.sweep.width * size and self.sweep.is_prefix():
            return LaneView(elements, slice(None), self.sweep)
        per_block, lane = BLOCK // size, np.arange(self.sweep.width)
        in_repeat = lane // per_block * (self.blk * per_block) + lane % per_block
        index = np.arange(self.sweep.repeats)[:, None] * (self.rep * per_block) + in_repeat
        return LaneView(elements, index[self.sweep.active()], self.sweep)


@dataclass(frozen=True)
class LaneView:
    """The active lanes of a vector operand, in order, as one flat run."""

    elements: np.ndarray
    index: np.ndarray | slice
    sweep: Sweep

    def read(self) -> np.ndarray:
        return self.elements[self.index]

    def write(self, values: np.ndarray | np.generic) -> None:
        self.elements[self.index] = values

    def by_repeat(self, filler: float) -> np.ndarray:
        """The lanes shaped (repeats, width), with `filler` in those that are masked off."""
        active = self.sweep.active()
        lanes = np.full(active.shape, filler, self.elements.dtype)
        lanes[active] = self.read()
        return lanes


Footprint = Strided | Lanes
