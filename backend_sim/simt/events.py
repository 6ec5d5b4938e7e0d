"""The trace of a warp: what it asked of memory, and how much arithmetic lay between.

An event is two words, and then one for each line or word of the stack that it names. The first word holds the
fields below. The second holds the time of the arithmetic before it: on the core's units, and for its own warp.
"""

from backend_sim.native.intrinsics import ctz, load
from backend_sim.simt.state import Frame, Launch, Op, Warp
from isa_spec.simt import LINE, WARP

LINE_SHIFT = LINE.bit_length() - 1
ROOM = 256
"""More words than any micro-op adds, or a call's header has."""
SEEN_SLOTS = 128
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


def add_run(launch: Launch, at: int, start: int, stop: int, size_shift: int) -> None:
    """The lines of neighbouring elements."""
    while start < stop:
        end = min((start | LINE - 1) + 1, stop)
        append(launch, at, start >> LINE_SHIFT << Entry.NUMBER | (end - start) >> size_shift << Entry.LANES | 1)
        start = end


def add_distinct(launch: Launch, at: int, row: int, offset: int, mask: int, shift: int, tallies_words: bool) -> None:
    """An entry for each unit of `1 << shift` bytes that the lanes address."""
    words, seen, tallies, first = launch.trace.words, launch.seen, launch.tallies, launch.trace.used
    launch.stamp += 64
    stamp, count = launch.stamp, 0
    while mask != 0:
        address = load(row + 8 * ctz(mask), 8) + offset
        mask &= mask - 1
        unit = address >> shift
        slot = (unit + (unit >> 7)) & SEEN_SLOTS - 1
        while seen[slot] >= stamp and words[first + seen[slot] - stamp] >> Entry.NUMBER != unit:
            slot = (slot + 1) & SEEN_SLOTS - 1
        if seen[slot] < stamp:
            seen[slot] = stamp + count
            words[first + count] = unit << Entry.NUMBER | 1
            count += 1
        position = seen[slot] - stamp
        entry = words[first + position] + (1 << Entry.LANES)
        if tallies_words:
            word = position * WARP + (address >> 2 & WARP - 1)
            repeats = max(tallies[word] - stamp, 0) + 1
            tallies[word] = stamp + repeats
            entry += int(repeats > entry & 0xFF)
        words[first + position] = entry
    words[at] += count << Field.COUNT
    launch.trace.used = first + count


def bank_passes(launch: Launch, row: int, offset: int, mask: int, merges: bool) -> int:
    """How long the busiest sub-bank of UB takes. Plain accesses to one word merge, and atomics do not."""
    words, tallies, at = launch.trace.words, launch.tallies, launch.trace.used
    words[at] = 0
    launch.trace.used += 1
    add_distinct(launch, at, row, offset, mask, BANK_WORD_SHIFT, False)
    most = 0
    for position in range(at + 1, launch.trace.used):
        bank = words[position] >> Entry.NUMBER & BANKS - 1
        queued = max(tallies[bank] - launch.stamp, 0) + (1 if merges else words[position] >> Entry.LANES & 0xFF)
        tallies[bank] = launch.stamp + queued
        most = max(most, queued)
    launch.trace.used = at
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
