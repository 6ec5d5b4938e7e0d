"""The time of a call of register code.

A sequencer runs the loops, and hands instructions in order to a window. From there each issues at the first cycle in
which its sources are ready, an issue slot and its unit are free, and its banks of UB are; older ones go first.
Registers are renamed, so only true dependences count. The result depends only on the trips and on where the addresses
lie among the banks, so it is worked out once for each such pattern.
"""

from backend_sim.native import I64, Record, zeros
from backend_sim.native.intrinsics import HASH_FACTOR, wrap, wrapping_mul
from backend_sim.timing.arrays import clear
from backend_sim.timing.simd_code import HEADER, Does, Header, Row
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from isa_spec.instructions.simd import LOOP_LEVELS, MASK_REGISTERS, VECTOR_REGISTERS
from isa_spec.machine import BLOCK

_MEMO_BITS, _HORIZON = 10, 1 << 12
_CYCLE, _ISSUED, _UNITS, _BANKS, _WRITTEN_GROUPS, _SLOT = range(6)
_ALL = -1


class Scheduler(Record):
    memo: I64
    """A pattern's hash, then its cycles until the pipe is free and until the work is complete."""
    cycles: I64
    """A ring: what is taken in each cycle."""
    retired: I64
    """A ring: when each of the latest instructions left the window."""
    ready: I64
    indices: I64
    bank_loads: I64
    issued_by: int
    complete_by: int
    banks: int
    """Of the access in hand, like the next two."""
    groups: int
    beats: int

    def __init__(self) -> None:
        self.memo, self.cycles, self.retired = zeros(3 << _MEMO_BITS), zeros(_SLOT * _HORIZON), zeros(_HORIZON)
        self.ready, self.indices = zeros(VECTOR_REGISTERS + MASK_REGISTERS + 1), zeros(LOOP_LEVELS)
        self.bank_loads = zeros(64)


def time_call(scheduler: Scheduler, code: I64, values: I64) -> None:
    """Set `issued_by` and `complete_by`, in ticks from the start of the call."""
    pattern = code[Header.HASH]
    for column in range(1, code[Header.COLUMNS]):
        value = values[column] % code[Header.PERIOD] if column <= code[Header.ADDRESSES] else values[column]
        pattern = wrapping_mul(wrap(pattern ^ pattern >> 29 ^ value), HASH_FACTOR)
    slot = 3 * (pattern >> (64 - _MEMO_BITS) & ((1 << _MEMO_BITS) - 1))
    memo = scheduler.memo
    if memo[slot] != pattern | 1:
        _schedule(scheduler, code, values)
        memo[slot], memo[slot + 1], memo[slot + 2] = pattern | 1, scheduler.issued_by, scheduler.complete_by
    scheduler.issued_by, scheduler.complete_by = memo[slot + 1] * TICKS_PER_CYCLE, memo[slot + 2] * TICKS_PER_CYCLE


def _schedule(s: Scheduler, code: I64, values: I64) -> None:
    clear(s.cycles)
    clear(s.ready)
    sequencer, window, width = code[Header.START], code[Header.WINDOW], code[Header.WIDTH]
    row, number, slots, retired, stored, fence = HEADER, 0, 0, 0, 0, 0
    s.issued_by = s.complete_by = sequencer // TICKS_PER_CYCLE + 1
    while row < len(code):
        does = code[row + Row.DOES]
        if does == Does.LOOP or does == Does.END:
            level = code[row + Row.LEVEL]
            s.indices[level] = 0 if does == Does.LOOP else s.indices[level] + 1
            sequencer += code[Header.LOOP_ENTRY] if does == Does.LOOP else code[Header.ITERATION]
            trips = values[code[row + Row.COLUMN]] if code[row + Row.COLUMN] > 0 else code[row + Row.OFFSET]
            if (s.indices[level] < trips) == (does == Does.END):
                row = code[row + Row.PARTNER]
        elif does == Does.BARRIER:
            fence = stored + code[row + Row.LATENCY]
        else:
            entered = max(
                sequencer // TICKS_PER_CYCLE, s.retired[(number - window) % _HORIZON] if number >= window else 0
            )
            slots = max(slots + 1, entered * width)
            earliest = slots // width
            for source in range(Row.SOURCES, Row.SOURCES + Row.MOST_SOURCES):
                earliest = max(earliest, s.ready[code[row + source]])
            s.banks = s.groups = 0
            s.beats = code[row + Row.CYCLES]
            if does != Does.COMPUTE:
                _find_banks(s, code, row, values)
            issued = _reserve(s, code[row + Row.UNIT], width, max(earliest, fence) if does == Does.LOAD else earliest)
            complete = issued + s.beats + code[row + Row.LATENCY]
            if does == Does.STORE:
                stored = max(stored, complete)
            else:
                s.ready[code[row + Row.RESULT]] = complete
            retired = s.retired[number % _HORIZON] = max(retired, complete)
            s.issued_by, s.complete_by = max(s.issued_by, issued + s.beats), max(s.complete_by, complete)
            number += 1
        row += Row.SIZE


def _find_banks(s: Scheduler, code: I64, row: int, values: I64) -> None:
    """An access whose blocks clash among themselves takes several cycles, and has all of UB for them."""
    address = values[code[row + Row.COLUMN]] + code[row + Row.OFFSET]
    for level in range(LOOP_LEVELS):
        address += s.indices[level] * code[row + Row.STRIDES + level]
    groups, banks, stores = code[Header.GROUPS], code[Header.BANKS], code[row + Row.DOES] == Does.STORE
    step = code[row + Row.BLOCK_STRIDE]
    clear(s.bank_loads)
    beats = 1
    for index in range((address % BLOCK + code[row + Row.BYTES] + BLOCK - 1) // BLOCK if step != 0 else 1):
        block = address // BLOCK + index * step
        group = block % groups
        bank = (group * banks + block // code[Header.BANK_BLOCKS] % banks) % 63
        s.banks |= 1 << bank
        s.groups |= stores << group % 63
        s.bank_loads[group % 63 if stores else bank] += 1
        beats = max(beats, s.bank_loads[group % 63 if stores else bank])
    s.beats *= beats
    if s.beats > 1:
        s.banks = _ALL


def _reserve(s: Scheduler, unit: int, width: int, earliest: int) -> int:
    """Take the first cycles from `earliest` on that have all that the instruction in hand needs."""
    start, free = earliest, 0
    while free < s.beats:
        at = _slot(s, start + free)
        taken = (
            s.cycles[at + _UNITS] & unit | s.cycles[at + _BANKS] & s.banks | s.cycles[at + _WRITTEN_GROUPS] & s.groups
        )
        if taken != 0 or (free == 0 and s.cycles[at + _ISSUED] >= width):
            start, free = start + free + 1, 0
        else:
            free += 1
    s.cycles[_slot(s, start) + _ISSUED] += 1
    for cycle in range(start, start + s.beats):
        at = _slot(s, cycle)
        s.cycles[at + _UNITS] |= unit
        s.cycles[at + _BANKS] |= s.banks
        s.cycles[at + _WRITTEN_GROUPS] |= s.groups
    return start


def _slot(s: Scheduler, cycle: int) -> int:
    at = cycle % _HORIZON * _SLOT
    if s.cycles[at + _CYCLE] != cycle:
        for word in range(_SLOT):
            s.cycles[at + word] = 0
        s.cycles[at + _CYCLE] = cycle
    return at
