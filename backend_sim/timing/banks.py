"""Bank conflicts among the operands of a vector instruction.

Consecutive blocks of UB lie in consecutive groups of banks. A repeat takes as many cycles as its busiest group or
bank needs. Its write trails its reads by one repeat, which is why working in place is free on A2.
"""

from backend_sim.native import I64, Record, zeros
from backend_sim.native.intrinsics import HASH_FACTOR, wrap, wrapping_mul
from backend_sim.timing.actions import (
    FIRST_OPERAND,
    LANES,
    OPERAND_ADDRESS,
    OPERAND_BLK,
    OPERAND_COLUMNS,
    OPERAND_REP,
    READS,
    REPEATS,
    WRITES,
    Action,
)
from backend_sim.timing.arrays import clear
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks_of
from isa_spec.machine import BLOCK
from isa_spec.platform import Platform

_MEMO_BITS = 12
_BLOCK_BITS = BLOCK * 8


class Banks(Record):
    groups: int
    banks: int
    """In each group."""
    bank_shift: int
    """The bank changes every `1 << bank_shift` blocks."""
    period: int
    """Operands that move by this many blocks keep their place in the pattern of groups and interleaved banks."""
    group_reads: int
    group_accesses: int
    clash: int
    reads: I64
    """Scratch: blocks read from each bank in one repeat."""
    writes: I64
    memo: I64
    """Pairs of a pattern's hash and its ticks a repeat."""

    def __init__(self, platform: Platform) -> None:
        self.groups, self.banks = int(platform.value("ub.groups")), int(platform.value("ub.banks"))
        bank_blocks = int(platform.value("ub.bank_stride")) // BLOCK
        self.bank_shift = bank_blocks.bit_length() - 1
        self.period = self.groups * (self.banks if bank_blocks <= self.groups else 1)
        self.group_reads = int(platform.value("ub.group_reads"))
        self.group_accesses = int(platform.value("ub.group_accesses"))
        self.clash = ticks_of(platform, "ub.read_write_clash")
        self.reads, self.writes = zeros(self.groups * self.banks), zeros(self.groups * self.banks)
        self.memo = zeros(2 << _MEMO_BITS)


def access_time(banks: Banks, action: Action, values: I64) -> int:
    """The ticks that UB needs to serve all repeats of an instruction."""
    if values[REPEATS] <= 0:
        return 0
    pattern = _pattern(banks, action, values)
    slot = 2 * (pattern >> (64 - _MEMO_BITS) & ((1 << _MEMO_BITS) - 1))
    if banks.memo[slot] != pattern:
        sampled = min(values[REPEATS], _repeats_in_period(banks, action, values))
        total = 0
        for repeat in range(sampled):
            total += _repeat_time(banks, action, values, repeat)
        banks.memo[slot] = pattern
        banks.memo[slot + 1] = total // sampled
    return banks.memo[slot + 1] * values[REPEATS]


def _repeats_in_period(banks: Banks, action: Action, values: I64) -> int:
    """After how many repeats the operands lie as they did, relative to each other."""
    repeats = 1
    for operand in range(1, len(action.uses)):
        drift = values[FIRST_OPERAND + operand * OPERAND_COLUMNS + OPERAND_REP] - values[FIRST_OPERAND + OPERAND_REP]
        step = repeats
        while repeats * drift % banks.period != 0:
            repeats += step
    return repeats


def _pattern(banks: Banks, action: Action, values: I64) -> int:
    """A hash of all that the time of a repeat depends on."""
    pattern = values[LANES] << 32 | min(values[REPEATS], banks.period)
    for operand in range(len(action.uses)):
        at = FIRST_OPERAND + operand * OPERAND_COLUMNS
        block = values[at + OPERAND_ADDRESS] // BLOCK
        place = _bank_of(banks, block) << 16 | _is_reread(action, values, operand) << 12
        pattern = _mixed(pattern, place | action.lane_bits[operand] << 2 | action.uses[operand])
        pattern = _mixed(pattern, values[at + OPERAND_BLK] << 32 | values[at + OPERAND_REP])
    return pattern | 1


def _mixed(pattern: int, value: int) -> int:
    return wrapping_mul(wrap(pattern ^ pattern >> 29 ^ value), HASH_FACTOR)


def _bank_of(banks: Banks, block: int) -> int:
    return (block & (banks.groups - 1)) * banks.banks + (block >> banks.bank_shift) % banks.banks


def _is_reread(action: Action, values: I64, operand: int) -> bool:
    """Whether an earlier operand reads the very same blocks, so that one access serves both."""
    at = FIRST_OPERAND + operand * OPERAND_COLUMNS
    for earlier in range(operand):
        other = FIRST_OPERAND + earlier * OPERAND_COLUMNS
        if (
            action.uses[earlier] & READS != 0
            and values[at + OPERAND_ADDRESS] == values[other + OPERAND_ADDRESS]
            and values[at + OPERAND_BLK] == values[other + OPERAND_BLK]
            and values[at + OPERAND_REP] == values[other + OPERAND_REP]
        ):
            return True
    return False


def _repeat_time(banks: Banks, action: Action, values: I64, repeat: int) -> int:
    clear(banks.reads)
    clear(banks.writes)
    for operand in range(len(action.uses)):
        at = FIRST_OPERAND + operand * OPERAND_COLUMNS
        blocks = (values[LANES] * action.lane_bits[operand] + _BLOCK_BITS - 1) // _BLOCK_BITS
        if action.uses[operand] & READS != 0 and not _is_reread(action, values, operand):
            _count(banks, banks.reads, values, at, repeat, blocks)
        if action.uses[operand] & WRITES != 0:
            _count(banks, banks.writes, values, at, repeat - 1, blocks)
    cycles = 0
    clashes = False
    for group in range(banks.groups):
        reads = 0
        writes = 0
        for bank in range(group * banks.banks, (group + 1) * banks.banks):
            reads += banks.reads[bank]
            writes += banks.writes[bank]
            cycles = max(cycles, banks.reads[bank])
            clashes = clashes or (banks.reads[bank] > 0 and banks.writes[bank] > 0)
        cycles = max(cycles, writes, (reads + banks.group_reads - 1) // banks.group_reads)
        cycles = max(cycles, (reads + writes + banks.group_accesses - 1) // banks.group_accesses)
    return max(cycles * TICKS_PER_CYCLE, TICKS_PER_CYCLE + banks.clash if clashes else 0)


def _count(banks: Banks, accesses: I64, values: I64, at: int, repeat: int, blocks: int) -> None:
    """Add one repeat of the operand whose columns start `at`. Unless banks interleave, it stays in its first."""
    start = values[at + OPERAND_ADDRESS] // BLOCK
    stride = values[at + OPERAND_BLK]
    for index in range(blocks if stride != 0 else min(blocks, 1)):
        block = start + repeat * values[at + OPERAND_REP] + index * stride
        accesses[_bank_of(banks, start - start % banks.period + block % banks.period)] += 1
