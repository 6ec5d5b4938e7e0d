"""Loads into L1 lose bank cycles to the reads that feed L0 at the same time.

A core runs ahead of its transfers, so the reads that overlap a transfer window are known when it is served. They
are kept as one amount, spread evenly over an interval.
"""

from backend_sim.native import Record
from backend_sim.timing.ticks import TICKS_PER_CYCLE


class L1Reads(Record):
    """In whole cycles."""

    amount: int
    since: int
    until: int


def add_read(reads: L1Reads, start: int, duration: int) -> None:
    if reads.amount == 0:
        reads.since = start // TICKS_PER_CYCLE
    reads.amount += duration // TICKS_PER_CYCLE
    reads.until = (start + duration) // TICKS_PER_CYCLE


def reading_cycles(reads: L1Reads, start: int, end: int) -> int:
    """How many cycles between two times L1 is being read. Reads up to `end` are then forgotten."""
    _forget(reads, start // TICKS_PER_CYCLE)
    return _forget(reads, end // TICKS_PER_CYCLE)


def _forget(reads: L1Reads, cycle: int) -> int:
    if cycle <= reads.since:
        return 0
    past = reads.amount
    if cycle < reads.until:
        past = reads.amount * (cycle - reads.since) // (reads.until - reads.since)
    reads.amount -= past
    reads.since = cycle
    return past
