"""The trace of a warp: what it asked of memory, and how much arithmetic lay between.

An event is two words, and then one for each line or word of the stack that it names. The first word holds the
fields below. The second holds the time of the arithmetic before it: on the core's units, and for its own warp.
"""

from backend_sim.native.intrinsics import address_of, ctz, load, popcount, store
from backend_sim.simt.rows import lanes_within
from backend_sim.simt.state import Frame, Launch, Op, Warp
from isa_spec.simt import LINE, WARP

LINE_SHIFT = LINE.bit_length() - 1
ROOM = 256
"""More words than any micro-op adds, or a call's header has."""
SEEN_WORDS = 1024
BANK_WORD_SHIFT = 3
BANKS = 32
"""The sub-banks of all bank groups of UB, each of which serves one 8-byte word at a time."""


class Event:
    LOAD, STORE, ATOMIC, REDUCTION, PREFETCH, LOAD_STACK, STORE_STACK = range(7)
    """`REDUCTION` is the cheap atomic. `DETAIL` holds the hint."""
    UB, UB_ATOMIC = range(7, 9)
    """`DETAIL` holds the passes that it takes, and `COUNT` is 0."""
    BARRIER, GRID_BARRIER, FENCE, INVALIDATE, SLEEP, WAIT, END, LINK = range(9, 17)
    """A barrier's `DETAIL` is how many warps meet. `SLEEP` is followed by its time, and `LINK` by where to go on."""


class Field:
    """Where each field starts in the first word."""

    COUNT, DETAIL, SIZE_SHIFT, RESULT, BARRIER_ID, TENSOR, LINE = 5, 11, 18, 20, 21, 25, 40


class Header:
    """The words that start a call's trace."""

    WARPS, CACHE_LINES, FIRST_LINK = range(3)


class Entry:
    """The fields of a word that names a line of GM: the most lanes on one of its words, all its lanes, its number."""

    REPEATS, LANES, NUMBER = 0, 8, 16


def begin(launch: Launch, warp: Warp, event: int, line: int) -> int:
    """Add an event, and return where it is."""
    words, at = launch.trace.words, launch.trace.used
    words[at] = event | line << Field.LINE
    words[at + 1] = min(warp.issue, (1 << 31) - 1) << 32 | min(warp.delay, (1 << 32) - 1)
    warp.issue = warp.delay = 0
    launch.trace.used = at + 2
    return at


def append(launch: Launch, at: int, word: int) -> None:
    launch.trace.words[at] += 1 << Field.COUNT
    launch.trace.words[launch.trace.used] = word
    launch.trace.used += 1


def resume(launch: Launch, warp: Warp) -> None:
    """Warps share one pool, so each run of a warp's events ends by saying where the next is."""
    launch.trace.words[warp.link] = launch.trace.used


def suspend(launch: Launch, warp: Warp) -> None:
    append(launch, begin(launch, warp, Event.LINK, 0), 0)
    warp.link = launch.trace.used - 1


def add_units(launch: Launch, at: int, row: int, offset: int, mask: int, shift: int) -> None:
    """An entry for each unit of `1 << shift` bytes that the lanes address."""
    words, used = launch.trace.words, launch.trace.used
    while mask != 0:
        unit = (load(row + 8 * ctz(mask), 8) + offset) >> shift
        lanes = lanes_within(row, (unit << shift) - offset, (1 << shift) - 1) & mask
        words[used] = unit << Entry.NUMBER | popcount(lanes) << Entry.LANES | 1
        mask &= ~lanes
        used += 1
    words[at] += used - launch.trace.used << Field.COUNT
    launch.trace.used = used


def add_updates(launch: Launch, at: int, row: int, offset: int, mask: int) -> None:
    """The lines of a cheap atomic, each with the most lanes on one of its words."""
    start = (load(row + 8 * ctz(mask), 8) + offset & -LINE) - SEEN_WORDS * 2
    if mask & ~lanes_within(row, start - offset, SEEN_WORDS * 4 - 1) != 0:
        add_units(launch, at, row, offset, mask, LINE_SHIFT)
        _count_repeats(launch, at, row, offset, mask)
        return
    by_word, by_line, lines = address_of(launch.seen), address_of(launch.tallies), 0
    launch.stamp += WARP
    stamp = launch.stamp
    while mask != 0:  # the words are near enough to have a tally each, so this needs no search and no branch
        word = load(row + 8 * ctz(mask), 8) + offset - start >> 2
        mask &= mask - 1
        repeats = max(load(by_word + 8 * word, 8) - stamp, 0) + 1
        store(by_word + 8 * word, 8, stamp + repeats)
        line = word // WARP
        entry = load(by_line + 8 * line, 8) & -(lines >> line & 1)
        store(by_line + 8 * line, 8, entry + (1 << Entry.LANES) + int(repeats > entry & 0xFF))
        lines |= 1 << line
    while lines != 0:
        line = ctz(lines)
        lines &= lines - 1
        append(launch, at, (start >> LINE_SHIFT) + line << Entry.NUMBER | load(by_line + 8 * line, 8))


def _count_repeats(launch: Launch, at: int, row: int, offset: int, mask: int) -> None:
    """Add to each line's entry the most lanes on one of its words. Few lanes share one, so a hash sifts them first."""
    words, seen, suspects, rest = launch.trace.words, address_of(launch.seen), 0, mask
    launch.stamp += WARP + 1
    stamp = launch.stamp
    while rest != 0:
        lane = ctz(rest)
        rest &= rest - 1
        slot = seen + 8 * (load(row + 8 * lane, 8) >> 2 & SEEN_WORDS - 1)
        suspects |= int(load(slot, 8) == stamp) << lane
        store(slot, 8, stamp)
    while suspects != 0:
        address = load(row + 8 * ctz(suspects), 8)
        lanes, entry = lanes_within(row, address, 0) & mask, at + 2
        suspects &= ~lanes
        while words[entry] >> Entry.NUMBER != (address + offset) >> LINE_SHIFT:
            entry += 1
        words[entry] += max(popcount(lanes) - (words[entry] & 0xFF), 0)


def bank_passes(launch: Launch, row: int, offset: int, mask: int, merges: bool) -> int:
    """How long the busiest sub-bank of UB takes. Plain accesses to one word merge, and atomics do not."""
    by_word, by_bank, banks, most = address_of(launch.seen), address_of(launch.tallies), 0, 0
    launch.stamp += WARP + 1
    stamp = launch.stamp
    while mask != 0:
        word = (load(row + 8 * ctz(mask), 8) + offset) >> BANK_WORD_SHIFT
        mask &= mask - 1
        bank, is_new = word & BANKS - 1, load(by_word + 8 * word, 8) != stamp
        store(by_word + 8 * word, 8, stamp)
        queued = (load(by_bank + 8 * bank, 8) & -(banks >> bank & 1)) + int(is_new or not merges)
        store(by_bank + 8 * bank, 8, queued)
        banks, most = banks | 1 << bank, max(most, queued)
    return most


def begin_call(frame: Frame) -> None:
    launch, at = frame.launch, frame.launch.trace.used
    calls = launch.calls
    calls.words[calls.used], calls.words[calls.used + 1] = frame.stream, at
    calls.used += 2
    launch.trace.words[at + Header.WARPS] = len(frame.warps)
    launch.trace.words[at + Header.CACHE_LINES] = frame.routine.cache_lines
    for number in range(len(frame.warps)):
        frame.warps[number].link = at + Header.FIRST_LINK + number
    launch.trace.used = at + Header.FIRST_LINK + len(frame.warps)


def wait_for_loads(launch: Launch, warp: Warp, op: Op) -> None:
    begin(launch, warp, Event.WAIT, op.line)
    warp.pending = 0
