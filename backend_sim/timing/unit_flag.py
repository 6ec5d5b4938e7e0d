"""The full bits of L0C, by which a write-out follows a multiply, or a multiply a write-out, a fractal behind.

Both go through their fractals in one order, at a steady rate.
"""

from backend_sim.handshakes import FILLS, MODE, WORDS, fractal_at, fractal_count
from backend_sim.native import I64, Record, zeros
from isa_spec.unit_flag import WAIT_AND_FLIP


class FullBits(Record):
    full: I64
    """By fractal."""
    flipped_at: I64
    draining: I64
    """The handshake of the transfer out of L0C that is under way. Its mode is 0 if there is none."""
    draining_bytes: int
    drained: int
    """How many of its fractals it is through with."""

    def __init__(self, fractals: int) -> None:
        self.full, self.flipped_at, self.draining = zeros(fractals), zeros(fractals), zeros(WORDS)


def earliest_start(bits: FullBits, words: I64, at: int, duration: int) -> int:
    """When work that takes `duration` can start, so as to come to no fractal before its bit has flipped."""
    count = fractal_count(words, at)
    each, start = duration // count, 0
    for position in range(count):
        start = max(start, bits.flipped_at[fractal_at(words, at, position)] - position * each)
    return start


def last_flip(bits: FullBits, words: I64, at: int) -> int:
    latest = 0
    for position in range(fractal_count(words, at)):
        latest = max(latest, bits.flipped_at[fractal_at(words, at, position)])
    return latest


def flip(bits: FullBits, words: I64, at: int, first: int, stop: int, start: int, end: int) -> None:
    """In mode 3, flip the bits from position `first` to just below `stop`, evenly between two times."""
    if words[at + MODE] == WAIT_AND_FLIP:
        for position in range(first, stop):
            fractal = fractal_at(words, at, position)
            bits.full[fractal] = words[at + FILLS]
            bits.flipped_at[fractal] = start + (end - start) * (position + 1 - first) // (stop - first)


def begin_draining(bits: FullBits, words: I64, at: int, size: int) -> None:
    for word in range(WORDS):
        bits.draining[word] = words[at + word]
    bits.draining_bytes = size
    bits.drained = 0


def drain(bits: FullBits, bytes_left: int, start: int, end: int) -> None:
    """Free the share of the fractals that a window of the transfer has moved."""
    through = fractal_count(bits.draining, 0) * (bits.draining_bytes - bytes_left) // bits.draining_bytes
    flip(bits, bits.draining, 0, bits.drained, through, start, end)
    bits.drained = through
    if bytes_left == 0:
        bits.draining[MODE] = 0
