"""Warps on all cores go forward together, an epoch at a time.

Within an epoch they are served in no particular order. Each shared unit therefore keeps a backlog, which drains
from the start of the epoch, so that a warp is held up by work and never by its place in that order.
"""

from backend_sim.native import native
from backend_sim.native.intrinsics import address_of, load
from backend_sim.simt.counters import Counter
from backend_sim.simt.events import Event, Field, Header
from backend_sim.simt.state import NEVER
from backend_sim.simt.timing import memory
from backend_sim.simt.timing.state import WAYS, Chip, Core, Word, count
from backend_sim.timing import l2
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from isa_spec.simt import BARRIERS

_EPOCH = 64 * TICKS_PER_CYCLE


@native
def replay(chip: Chip, epochs: int) -> bool:
    """Go on for at most so many epochs. True once every call has ended."""
    times = chip.next_times
    for _ in range(epochs):
        if chip.running == 0:
            return True
        if l2.needs_room(chip.memory.l2):
            break
        horizon, earliest = chip.now + _EPOCH, NEVER
        for number in range(len(times)):
            if times[number] < horizon:
                times[number] = _advance(chip, chip.cores[number], horizon)
        address = address_of(times)
        for number in range(len(times)):
            earliest = min(earliest, load(address + 8 * number, 8))
        memory.write_back(chip)
        assert earliest < NEVER or chip.running == 0
        chip.now = max(earliest, chip.now)
    return False


def _advance(chip: Chip, core: Core, horizon: int) -> int:
    """Returns when the core can next go on."""
    if core.ended == core.warps:
        return _next_call(chip, core)
    warps, earliest = chip.warps, NEVER
    end = core.first_word + core.warps * Word.SIZE
    for warp in range(core.first_word, end, Word.SIZE):
        while warps[warp + Word.READY] < horizon:
            _step(chip, core, warp)
    for warp in range(core.first_word, end, Word.SIZE):
        earliest = min(earliest, warps[warp + Word.READY])
    if core.ended < core.warps:
        return earliest
    core.finished = max(core.finished, core.stored + chip.store_latency if core.stored > 0 else 0)
    chip.durations[core.call] = (core.finished - core.previous_end) // TICKS_PER_CYCLE + 1
    core.previous_end = core.finished
    core.call += 1
    return core.finished + (chip.turnaround if chip.dispatches_blocks else 0)


def _next_call(chip: Chip, core: Core) -> int:
    """One dispatcher hands out the blocks of a thread launch, and a core starts its warps one by one."""
    if core.call == core.end_call:
        chip.running -= 1
        return NEVER
    header, start = chip.headers[core.call], chip.next_times[core.number]
    if chip.dispatches_blocks:
        chip.dispatcher_free = max(chip.dispatcher_free, chip.now) + chip.dispatch
        start = max(start, chip.dispatcher_free)
    core.warps, core.ended, core.stored = chip.events[header + Header.WARPS], 0, 0
    core.sets = max(chip.events[header + Header.CACHE_LINES] // WAYS, 1)
    for number in range(core.warps):
        warp = core.first_word + number * Word.SIZE
        chip.warps[warp + Word.POSITION] = chip.events[header + Header.FIRST_LINK + number]
        chip.warps[warp + Word.READY] = start + number * chip.warp_launch
        chip.warps[warp + Word.LOADED] = chip.warps[warp + Word.HAS_COMPUTED] = chip.warps[warp + Word.BARRIER] = 0
    chip.launching += (start + core.warps * chip.warp_launch - core.previous_end) // TICKS_PER_CYCLE
    return start


def _step(chip: Chip, core: Core, warp: int) -> None:
    """Do the arithmetic before a warp's next event, or else the event."""
    warps = chip.warps
    position, now = warps[warp + Word.POSITION], warps[warp + Word.READY]
    event, times = chip.events[position], chip.events[position + 1]
    if times != 0 and warps[warp + Word.HAS_COMPUTED] == 0:
        core.units_free = max(core.units_free, chip.now) + (times >> 32) * chip.subtick
        warps[warp + Word.READY] = max(now + (times & 0xFFFFFFFF) * chip.subtick, core.units_free)
        warps[warp + Word.HAS_COMPUTED] = 1
        return
    kind, line = event & 31, event >> Field.LINE
    warps[warp + Word.POSITION], warps[warp + Word.HAS_COMPUTED] = position + 2 + (event >> Field.COUNT & 63), 0
    loaded = max(now, warps[warp + Word.LOADED])
    if kind <= Event.STORE_STACK:
        now = memory.occupy_unit(chip, core, event, now)
        done = memory.request(chip, core, warp // Word.SIZE, position, now)
        if event >> Field.RESULT & 1 != 0 or kind == Event.LOAD_STACK:
            warps[warp + Word.LOADED] = max(loaded, done + (chip.l2_latency if kind == Event.ATOMIC else 0))
        warps[warp + Word.READY] = now
        return
    match kind:
        case Event.UB | Event.UB_ATOMIC:
            now = _use_ub(chip, core, event, now)
        case Event.WAIT:
            count(chip, line, Counter.LOAD_WAIT_CYCLES, (loaded - now) // TICKS_PER_CYCLE)
            now = loaded
        case Event.FENCE:
            now = max(loaded, core.stored + chip.store_latency if core.stored > 0 else 0)
        case Event.INVALIDATE:
            core.invalidated, now = core.stamp, loaded
        case Event.SLEEP:
            now += chip.events[position + 2] * chip.nanosecond
        case Event.LINK:
            warps[warp + Word.POSITION] = chip.events[position + 2]
        case Event.END:
            core.ended += 1
            core.finished, now = max(core.finished, loaded), NEVER
        case _:
            warps[warp + Word.READY], warps[warp + Word.LOADED] = NEVER, loaded
            warps[warp + Word.BARRIER] = 1 + (event >> Field.BARRIER_ID & BARRIERS - 1)
            _arrive(chip, core, event, loaded)
            return
    warps[warp + Word.READY] = now
    if kind == Event.END:
        _release_stranded(chip, core)


def _use_ub(chip: Chip, core: Core, event: int, now: int) -> int:
    passes, line, each = event >> Field.DETAIL & 127, event >> Field.LINE, chip.ub_word
    if event & 31 == Event.UB:
        count(chip, line, Counter.BANK_CONFLICTS, passes - 1)
    else:
        each = chip.ub_atomic_result if event >> Field.RESULT & 1 != 0 else chip.ub_atomic
        count(chip, line, Counter.UB_ATOMICS, 1)
        count(chip, line, Counter.ATOMIC_CONFLICTS, passes - 1)
    core.ub_free = max(core.ub_free, chip.now) + passes * each
    return max(now + max(passes * each, chip.ub_latency), core.ub_free)


def _arrive(chip: Chip, core: Core, event: int, now: int) -> None:
    number = event >> Field.BARRIER_ID & BARRIERS - 1
    at = core.number * BARRIERS + number
    chip.arrivals[at] += 1
    chip.arrival_times[at] = max(chip.arrival_times[at], now)
    if chip.arrivals[at] < event >> Field.DETAIL & 127:
        _release_stranded(chip, core)
        return
    chip.arrivals[at] = 0
    if event & 31 == Event.BARRIER:
        _release(chip, core, 1 + number, chip.arrival_times[at] + chip.barrier, event >> Field.LINE)
        return
    chip.grid_arrivals += 1  # each block adds to one counter in L2, and then polls it
    chip.grid_time = max(chip.grid_time, chip.arrival_times[at], core.stored) + chip.reduction_line
    if chip.grid_arrivals == len(chip.cores):
        chip.grid_arrivals, now = 0, chip.grid_time + chip.store_latency + chip.l2_latency
        for other in range(len(chip.cores)):
            chip.cores[other].invalidated, chip.next_times[other] = chip.cores[other].stamp, now
            _release(chip, chip.cores[other], 1, now, event >> Field.LINE)


def _release(chip: Chip, core: Core, barrier: int, now: int, line: int) -> None:
    for warp in range(core.first_word, core.first_word + core.warps * Word.SIZE, Word.SIZE):
        if chip.warps[warp + Word.BARRIER] == barrier:
            count(chip, line, Counter.BARRIER_WAIT_CYCLES, (now - chip.warps[warp + Word.LOADED]) // TICKS_PER_CYCLE)
            chip.warps[warp + Word.READY], chip.warps[warp + Word.BARRIER] = now, 0


def _release_stranded(chip: Chip, core: Core) -> None:
    """In a sample, the warps that a barrier waits for may have been cut short."""
    first, waiting = core.number * BARRIERS, 0
    for at in range(first, first + BARRIERS if core.ended > 0 else first):
        waiting += chip.arrivals[at]
    if waiting > 0 and waiting + core.ended == core.warps:
        for number in range(BARRIERS):
            chip.arrivals[first + number] = 0
            _release(chip, core, 1 + number, max(chip.arrival_times[first + number], core.finished), 0)
