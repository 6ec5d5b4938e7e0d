"""The loops of a vector instruction: over its repeats and blocks, under the mask.

Vector operands start on a block, so a kernel may load, and store back unchanged, the masked-off lanes of any
block that has an active one. It touches no other block.
"""

from collections.abc import Callable
from dataclasses import dataclass

from backend_sim.kernels.code import BIT, Value, equal, integer
from backend_sim.kernels.elements import decode, load_bits
from backend_sim.kernels.frame import Frame
from isa_spec.footprint import Lanes, Sweep
from isa_spec.formula import choose
from isa_spec.machine import BLOCK

_DENSE_BLOCKS = 2
"""Blocks that the dense loop takes at once: the widest vector register of today's hosts."""
_MASK_WORD = 64


@dataclass(frozen=True)
class Chunk:
    """Consecutive lanes of one repeat, which are contiguous in every operand."""

    frame: Frame
    lanes: int
    first: Value
    """The number of the first lane, counting on through the repeats."""
    address: Callable[[Lanes], Value]
    active: Value | None
    """A condition for each lane, or None if all are active."""

    def bits(self, operand: str) -> Value:
        footprint = self.frame.lanes()[operand]
        return load_bits(self.frame.code, self.address(footprint), footprint.dtype, self.lanes)

    def read(self, operand: str) -> Value:
        return decode(self.bits(operand), self.frame.lanes()[operand].dtype)

    def write(self, bits: Value) -> None:
        """Store in the active lanes of `dst`."""
        bits = bits.splat(self.lanes)
        merged = bits if self.active is None else self.active.choose(bits, self.bits("dst"))
        self.frame.code.store(self.address(self.frame.lanes()["dst"]), merged)


def lane_address(frame: Frame, footprint: Lanes, repeat: Value, lane: Value | int) -> Value:
    byte = lane * footprint.dtype.size
    blocks = repeat * footprint.rep + byte // BLOCK * footprint.blk
    return frame.address(footprint.operand) + blocks * BLOCK + byte % BLOCK


def lanes_in_use(sweep: Sweep, repeat: Value) -> Value:
    """One past the highest active lane of this repeat."""
    return repeat.eq(sweep.repeats - 1).choose(sweep.tail, sweep.body)


def active_lanes(sweep: Sweep, in_use: Value, first: Value, lanes: int) -> Value:
    """One bit for each of `lanes` lanes from `first`, as an integer. They must lie in one word of the mask."""
    left = (in_use - first).maximum(0)
    counted = (left >= _MASK_WORD).choose(-1, (1 << left % _MASK_WORD) - 1)
    pattern = (first & _MASK_WORD).choose(sweep.high, sweep.low) >> first % _MASK_WORD
    return (sweep.count >= 0).choose(counted, pattern).to(integer(lanes))


def for_each_chunk(frame: Frame, body: Callable[[Chunk], None]) -> None:
    """Write `body` twice: for the leading repeats that are dense and fully active, and for any others."""
    code, operands = frame.code, list(frame.lanes().values())
    sweep = operands[0].sweep
    lanes = BLOCK // max(operand.dtype.size for operand in operands)

    dense_repeats = _dense_repeats(sweep, operands)
    with code.loop(dense_repeats * sweep.width, step=_DENSE_BLOCKS * lanes) as first:

        def dense_address(operand: Lanes) -> Value:
            return frame.address(operand.operand) + first * operand.dtype.size

        body(Chunk(frame, _DENSE_BLOCKS * lanes, first, dense_address, None))

    with code.loop(sweep.repeats, start=dense_repeats) as repeat:
        in_use = lanes_in_use(sweep, repeat)
        with code.loop(in_use, step=lanes) as lane:
            active = active_lanes(sweep, in_use, lane, lanes)

            def address(operand: Lanes) -> Value:
                return lane_address(frame, operand, repeat, lane)

            with code.when(active.ne(0)):
                body(Chunk(frame, lanes, repeat * sweep.width + lane, address, active.view(BIT)))


def _dense_repeats(sweep: Sweep, operands: list[Lanes]) -> Value:
    every_lane = (1 << min(sweep.width, _MASK_WORD)) - 1
    pattern = sweep.low & sweep.high if sweep.width > _MASK_WORD else sweep.low
    unmasked = (pattern & every_lane).eq(every_lane)
    repeats = (sweep.count >= 0).choose(sweep.count // sweep.width, unmasked * sweep.repeats)
    for operand in operands:
        gapless = equal(operand.rep * BLOCK, sweep.width * operand.dtype.size)
        repeats = choose(gapless, repeats, repeats.minimum(1)) * equal(operand.blk, 1)
    return repeats
