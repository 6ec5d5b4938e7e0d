"""The loops of a vector instruction: over its repeats and blocks, under the mask.

Vector operands start on a block, so a kernel may load, and store back unchanged, the masked-off lanes of any
block that has an active one. It touches no other block.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from backend_sim.kernels.code import BIT, Value, integer
from backend_sim.kernels.elements import decode, load_bits
from backend_sim.kernels.frame import Frame
from isa_spec.footprint import Lanes, Sweep
from isa_spec.formula import ceil_div, choose
from isa_spec.machine import BLOCK

_WIDE_BLOCKS = 2
"""Blocks that the loop over contiguous repeats takes at once: the widest vector register of today's hosts."""
MASK_WORD = 64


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


def mask_word(sweep: Sweep, in_use: Value, first: Value) -> Value:
    """One bit for each of the 64 lanes from `first`, a multiple of 64: whether it is active."""
    left = (in_use - first).maximum(0)
    counted = (left >= MASK_WORD).choose(-1, (1 << left % MASK_WORD) - 1)
    return (sweep.count >= 0).choose(counted, (first & MASK_WORD).choose(sweep.high, sweep.low))


def for_each_chunk(frame: Frame, body: Callable[[Chunk], None]) -> None:
    """Write `body` twice: for the leading repeats that are contiguous and fully active, and for any others."""
    code, operands = frame.code, list(frame.lanes().values())
    sweep = operands[0].sweep
    lanes = BLOCK // max(operand.dtype.size for operand in operands)

    plain_repeats = _plain_repeats(sweep, operands)
    with code.loop(plain_repeats) as repeat, code.loop(sweep.width, step=_WIDE_BLOCKS * lanes) as lane:

        def contiguous_address(operand: Lanes) -> Value:
            return lane_address(frame, operand, repeat, 0) + lane * operand.dtype.size

        body(Chunk(frame, _WIDE_BLOCKS * lanes, repeat * sweep.width + lane, contiguous_address, None))

    with code.loop(sweep.repeats, start=plain_repeats) as repeat:
        in_use = lanes_in_use(sweep, repeat)
        with code.loop(in_use, step=MASK_WORD) as first:
            word = mask_word(sweep, in_use, first)
            with code.loop(ceil_div(in_use.minimum(first + MASK_WORD), lanes), start=first // lanes) as block:
                lane = block * lanes
                active = (word >> lane % MASK_WORD).to(integer(lanes))
                with code.when(active.ne(0), likely=True):
                    address = partial(lane_address, frame, repeat=repeat, lane=lane)
                    body(Chunk(frame, lanes, repeat * sweep.width + lane, address, active.view(BIT)))


def _plain_repeats(sweep: Sweep, operands: list[Lanes]) -> Value:
    every_lane = (1 << min(sweep.width, MASK_WORD)) - 1
    pattern = sweep.low & sweep.high if sweep.width > MASK_WORD else sweep.low
    unmasked = (pattern & every_lane).eq(every_lane)
    repeats = (sweep.count >= 0).choose(sweep.count // sweep.width, unmasked * sweep.repeats)
    for operand in operands:
        repeats = choose(operand.blk - 1, 0, repeats)
    return repeats
