"""The way from a warp to GM: the core's access unit and data cache, then L2, its atomics, and HBM."""

from backend_sim.simt.counters import Counter
from backend_sim.simt.events import LINE_SHIFT, Entry, Event, Field
from backend_sim.simt.state import Hint
from backend_sim.simt.timing.state import QUEUES, WAYS, Chip, Core, count
from backend_sim.timing import l2
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from isa_spec.simt import LINE

_STACK_LINES = 1 << 40
"""Where the lines of stacks start: beyond any tensor, and always in L2."""
_RANGE_SHIFT = 2
"""Four neighbouring lines share one of L2's atomic units."""
_WIDE = 3


def _slot_of(chip: Chip, core: Core, line: int) -> int:
    """The slot that holds a line, or else the complement of the least recently used one of its set."""
    first = core.first_slot + (line + (line >> 8) + (line >> 16)) % core.sets * WAYS
    oldest = first
    for slot in range(first, first + WAYS):
        if chip.cached_lines[slot] == line and chip.cached_stamps[slot] > core.invalidated:
            return slot
        if chip.cached_stamps[slot] < chip.cached_stamps[oldest]:
            oldest = slot
    return ~oldest


def _keep(chip: Chip, core: Core, slot: int, line: int, ready: int) -> None:
    core.stamp += 1
    chip.cached_lines[slot], chip.cached_stamps[slot], chip.cached_ready[slot] = line, core.stamp, ready


def _through_l2(chip: Chip, line: int, now: int, writes: bool, needs_data: bool, allocates: bool) -> int:
    """When L2 has served a line, its own latency aside."""
    memory = chip.memory
    first, last = line << LINE_SHIFT >> memory.sector_shift, ((line + 1 << LINE_SHIFT) - 1) >> memory.sector_shift
    sectors, page, wanted = last - first + 1, first >> l2.PAGE_SHIFT, l2.sector_mask(first, last)
    chip.l2_free = max(chip.l2_free, chip.now) + sectors * (memory.l2_per_write if writes else memory.l2_per_sector)
    now = max(now, chip.l2_free)
    if line >= _STACK_LINES:
        return now
    is_absent = wanted & ~l2.present(memory.l2, page) != 0
    if allocates and memory.l2.capacity > 0:
        l2.use(memory.l2, page, wanted, wanted if writes else 0)
    if not writes:
        memory.read_sectors += sectors
        memory.missed_sectors += sectors * int(is_absent)
    if is_absent and needs_data:
        memory.hbm.sectors += sectors
        chip.hbm_free = max(chip.hbm_free, chip.now) + sectors * memory.hbm.per_sector
        return max(now, chip.hbm_free) + memory.hbm.latency
    return now


def write_back(chip: Chip) -> None:
    sectors = l2.evict(chip.memory.l2)
    if sectors > 0:
        chip.memory.hbm.sectors += sectors
        chip.hbm_free = max(chip.hbm_free, chip.now) + sectors * chip.memory.hbm.per_write_back


def occupy_unit(chip: Chip, core: Core, event: int, now: int) -> int:
    """When the core's access unit has taken a request. It goes line by line, and twice over each for 8 bytes."""
    kind, lines = event & 31, event >> Field.COUNT & 63
    per_line = chip.store_line if kind in (Event.STORE, Event.STORE_STACK) else chip.load_line
    if event >> Field.SIZE_SHIFT & 3 == _WIDE:
        per_line += chip.wide_line
    busy = max(chip.access, lines * per_line)
    core.accesses_free = max(core.accesses_free, chip.now) + busy
    return max(now + busy, core.accesses_free)


def request(chip: Chip, core: Core, warp: int, position: int, now: int) -> int:
    """Serve the lines of the event at `position`. Returns when its result is there."""
    event = chip.events[position]
    kind, lines, source = event & 31, event >> Field.COUNT & 63, event >> Field.LINE
    size_shift, hint = event >> Field.SIZE_SHIFT & 3, event >> Field.DETAIL & 3
    base = _STACK_LINES + (warp << 16) + 37 * warp
    tensor = event >> Field.TENSOR & (1 << Field.LINE - Field.TENSOR) - 1
    if kind < Event.LOAD_STACK:
        base = chip.memory.bases[tensor] >> LINE_SHIFT
    done, lanes, repeats = now, 0, 0
    for at in range(position + 2, position + 2 + lines):
        entry = chip.events[at]
        line, own = base + (entry >> Entry.NUMBER), entry >> Entry.LANES & 0xFF
        lanes += own
        if kind == Event.ATOMIC or kind == Event.REDUCTION:
            passes = own if kind == Event.ATOMIC else entry & 0xFF
            repeats += passes - 1
            done = max(done, _update(chip, core, line, passes, kind == Event.ATOMIC, now))
        elif kind == Event.STORE or kind == Event.STORE_STACK:
            _store(chip, core, line, own << size_shift >= LINE or kind == Event.STORE_STACK, hint, now)
        else:
            done = max(done, _load(chip, core, line, hint, source if kind == Event.LOAD else -1, now))
    if kind == Event.ATOMIC or kind == Event.REDUCTION:
        count(chip, source, Counter.GM_ATOMICS, 1)
        count(chip, source, Counter.ATOMIC_CONFLICTS, repeats)
        count(chip, source, Counter.ATOMIC_WAIT_CYCLES, (done - now) // TICKS_PER_CYCLE)
        core.stored = max(core.stored, done)
    elif kind >= Event.LOAD_STACK:
        count(chip, source, Counter.STACK_LINES, lines)
    elif kind != Event.PREFETCH:
        count(chip, source, Counter.GM_REQUESTS, 1)
        count(chip, source, Counter.GM_LINES, lines)
        count(chip, source, Counter.GM_BYTES, lanes << size_shift)
    if kind == Event.LOAD:
        chip.memory.read_bytes += lanes << size_shift
    elif kind < Event.PREFETCH:
        chip.memory.written_bytes += lanes << size_shift
    if kind < Event.PREFETCH:
        chip.moved[2 * tensor + int(kind != Event.LOAD)] += lanes << size_shift
    return done


def _load(chip: Chip, core: Core, line: int, hint: int, source: int, now: int) -> int:
    slot = _slot_of(chip, core, line) if hint == Hint.CACHED else -1
    if hint == Hint.CACHED and source >= 0:
        count(chip, source, Counter.CACHED_LINES, 1)
        count(chip, source, Counter.CACHE_HITS, int(slot >= 0))
    if slot >= 0:
        _keep(chip, core, slot, line, chip.cached_ready[slot])
        return max(now + chip.cache_latency, chip.cached_ready[slot])
    core.fills_free = max(core.fills_free, chip.now) + chip.fill_line
    ready = _through_l2(chip, line, max(now, core.fills_free), False, True, hint != Hint.DIRECT) + chip.l2_latency
    if hint == Hint.CACHED:
        _keep(chip, core, ~slot, line, ready)
    return ready


def _store(chip: Chip, core: Core, line: int, is_whole: bool, hint: int, now: int) -> None:
    """L2 joins the parts of a line, so a store fetches nothing. Only a whole line is new to the data cache."""
    if hint == Hint.CACHED and is_whole:
        slot = _slot_of(chip, core, line)
        _keep(chip, core, slot if slot >= 0 else ~slot, line, now)
    core.stored = max(core.stored, _through_l2(chip, line, now, True, False, True))


def _update(chip: Chip, core: Core, line: int, passes: int, is_full: bool, now: int) -> int:
    """A full atomic goes lane by lane. The cheap one takes a line at once, and again for each lane on a taken word."""
    queue, unit = line % QUEUES, (line >> _RANGE_SHIFT) % QUEUES
    if chip.line_free[queue] <= now:  # a line with a queue is in L2 already
        now = _through_l2(chip, line, now, True, True, True)
    if not is_full:
        core.replays_free = max(core.replays_free, chip.now) + (passes - 1) * chip.reduction_replay
        chip.line_free[queue] = max(chip.line_free[queue], now) + passes * chip.reduction_line
        return max(chip.line_free[queue], core.replays_free)
    chip.line_free[queue] = max(chip.line_free[queue], now) + passes * chip.atomic_line
    chip.range_free[unit] = max(chip.range_free[unit], now) + passes * chip.atomic_range
    return max(chip.line_free[queue], chip.range_free[unit])
