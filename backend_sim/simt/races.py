"""Races between threads, and loads that the data cache could answer with old bytes.

Each granule of a storage that can change remembers its last plain store, two other accesses, and which warps made
the same store. `order` says whether one access is before another.
"""

from backend_sim.checks import races
from backend_sim.checks.combs import Comb
from backend_sim.checks.rivals import report_rivals
from backend_sim.engine.codes import Role
from backend_sim.native.intrinsics import ctz, load, store, wrap
from backend_sim.simt import order
from backend_sim.simt.events import LINE_SHIFT
from backend_sim.simt.state import Frame, Hint, Kind, Op, Place, Warp, row_address
from isa_spec.simt import WARP

ENTRY = 16
"""Bytes that remember one access: when and at which line, and then by whom and how."""
PLANES = 4
_TWINS = 3
"""The planes before this one hold accesses."""
CACHED_LINES = 2048
_LINE_BITS, _THREAD_SHIFT, _STREAM_SHIFT = 20, 3, 16
_LINE_MASK = (1 << _LINE_BITS) - 1
_TWIN = 4
"""A store that only repeated another thread's."""


class Use:
    READS, ATOMIC_READS, UPDATES, WRITES = range(4)


class Report:
    IS_STALE, REGION, OFFSET, LINE, WHO, OTHER_LINE, OTHER_WHO, SIZE = range(8)


def use_of(who: int) -> int:
    return who & 3


def thread_of(who: int) -> int:
    return (who & (1 << _STREAM_SHIFT) - 1) >> _THREAD_SHIFT


def stream_of(who: int) -> int:
    return who >> _STREAM_SHIFT


def _is_ordered(frame: Frame, warp: Warp, who: int, other: int, time: int) -> bool:
    return order.is_ordered(frame, warp, thread_of(who), stream_of(other), thread_of(other), time)


def _conflicts(use: int, other: int) -> bool:
    return max(use, other) == Use.WRITES or (max(use, other) == Use.UPDATES and min(use, other) == Use.READS)


def _report(frame: Frame, op: Op, place: Place, offset: int, who: int, entry: int, is_stale: bool) -> None:
    launch, other_line = frame.launch, load(entry, 8) & _LINE_MASK
    reports, key = launch.reports, 1 + 2 * other_line + int(is_stale)
    if launch.last_report[op.line] == key:
        return
    launch.last_report[op.line] = key
    words = reports.words
    for at in range(0, reports.used, Report.SIZE):
        if words[at + Report.LINE] == op.line and words[at + Report.OTHER_LINE] == other_line:
            return
    if reports.used + Report.SIZE <= len(words):
        at = reports.take(Report.SIZE)
        words[at + Report.IS_STALE], words[at + Report.REGION] = int(is_stale), place.region
        words[at + Report.OFFSET], words[at + Report.LINE], words[at + Report.WHO] = offset, op.line, who
        words[at + Report.OTHER_LINE], words[at + Report.OTHER_WHO] = other_line, load(entry + 8, 8)


def _cached_since(frame: Frame, place: Place, offset: int) -> int:
    """When this core's data cache took the line. A line stays until it is invalidated, or another takes its slot."""
    line = (place.tracked + offset) >> LINE_SHIFT
    slot = line % CACHED_LINES
    if frame.cached_lines[slot] != line or frame.cached_at[slot] < frame.invalidated:
        frame.cached_lines[slot], frame.cached_at[slot] = line, frame.launch.clock
    return frame.cached_at[slot]


def check(frame: Frame, warp: Warp, op: Op, place: Place, mask: int, low: int, high: int) -> None:
    """Before the access."""
    place.low, place.high = min(place.low, low), max(place.high, high)
    use = Use.READS if op.kind == Kind.LOAD else Use.WRITES
    if op.is_atomic:
        use = Use.ATOMIC_READS if op.kind == Kind.LOAD else Use.UPDATES
    offsets, values = row_address(frame, warp, op.a), row_address(frame, warp, op.b)
    may_be_stale = use == Use.READS and op.how == Hint.CACHED and place.tensor >= 0
    active = mask
    while mask != 0:
        lane = ctz(mask)
        mask &= mask - 1
        offset = load(offsets + 8 * lane, 8) + op.offset
        who = frame.stream << _STREAM_SHIFT | (warp.number * WARP + lane) << _THREAD_SHIFT | use
        cached = _cached_since(frame, place, offset) if may_be_stale else frame.launch.clock
        repeats = False
        if use == Use.WRITES:
            repeats = load(values + 8 * lane, op.size) == _held(place, op, offsets, values, active, lane)
        first = (place.history_offset + offset) >> place.granule_shift
        for granule in range(first, ((place.history_offset + offset + op.size - 1) >> place.granule_shift) + 1):
            entry = place.history + ENTRY * granule
            if use == Use.WRITES or place.tensor >= 0 or not _adds_nothing(frame, place, entry, who):
                _check_granule(frame, warp, op, place, offset, entry, who, cached, repeats)


def _adds_nothing(frame: Frame, place: Place, entry: int, who: int) -> bool:
    """In UB: the last store is before the last barrier, and two warps have made this kind of access since."""
    since, first, second = (
        frame.barrier_time << _LINE_BITS,
        entry + place.history_bytes,
        entry + 2 * place.history_bytes,
    )
    if load(entry, 8) >= since or load(first, 8) < since or load(second, 8) < since:
        return False
    one, other = load(first + 8, 8), load(second + 8, 8)
    return use_of(one) == use_of(who) and use_of(other) == use_of(who) and (one ^ other) >> _THREAD_SHIFT >= WARP


def _held(place: Place, op: Op, offsets: int, values: int, mask: int, lane: int) -> int:
    """What a lane's store would overwrite, once the lanes below it have stored."""
    offset = load(offsets + 8 * lane, 8)
    entry = place.history + ENTRY * ((place.history_offset + offset + op.offset) >> place.granule_shift)
    other = thread_of(load(entry + 8, 8)) % WARP
    if other < lane and mask >> other & 1 != 0 and load(offsets + 8 * other, 8) == offset:
        return load(values + 8 * other, op.size)
    return load(place.host + offset + op.offset, op.size)


def _check_granule(
    frame: Frame, warp: Warp, op: Op, place: Place, offset: int, entry: int, who: int, cached: int, repeats: bool
) -> None:
    use, keeps_first = use_of(who), False
    for plane in range(_TWINS if place.is_read else 1):
        old = entry + plane * place.history_bytes
        time, other = load(old, 8) >> _LINE_BITS, load(old + 8, 8)
        if time == 0 or (place.tensor < 0 and time < frame.started):
            continue
        if plane == 1 and use != Use.WRITES:
            keeps_first = not _is_ordered(frame, warp, who, other, time)
        if not _conflicts(use, use_of(other)):
            continue
        if _is_ordered(frame, warp, who, other, time):
            if time > cached and stream_of(other) != frame.stream:
                _report(frame, op, place, offset, who, old, True)
        elif plane == 0 and repeats:
            who |= _TWIN
            if place.is_read:
                _add_twin(frame, warp, entry + _TWINS * place.history_bytes, other, time)
        elif who & _TWIN == 0:
            is_excused = other & _TWIN != 0 and use != Use.WRITES
            if not (is_excused and _follows_a_twin(frame, warp, entry + _TWINS * place.history_bytes, who, other)):
                _report(frame, op, place, offset, who, old, False)
    if use != Use.WRITES:
        entry += place.history_bytes
        if keeps_first:
            _keep_farther(frame, warp, place, entry, who)
    store(entry, 8, frame.launch.clock << _LINE_BITS | op.line)
    store(entry + 8, 8, who)


def _add_twin(frame: Frame, warp: Warp, twins: int, other: int, time: int) -> None:
    """An entry has a bit for each warp of the latest stream to make the store, and then when the first of them did.

    The lowest bit of that time says whether other streams made it too.
    """
    warps, since = load(twins, 8), load(twins + 8, 8)
    if stream_of(other) != frame.stream:
        warps, since = 0, frame.launch.clock << 1 | 1
    elif other & _TWIN == 0:
        warps, since = wrap(1 << thread_of(other) // WARP), time << 1
    store(twins, 8, warps | wrap(1 << warp.number))
    store(twins + 8, 8, since)


def _follows_a_twin(frame: Frame, warp: Warp, twins: int, who: int, other: int) -> bool:
    """A read gets the same bytes whichever of several identical stores it follows, such as that of its own warp."""
    launch, warps, since, stream = frame.launch, load(twins, 8), load(twins + 8, 8), stream_of(other)
    if since & 1 != 0 and (launch.takes_turns or frame.vector_cores > 1 or len(launch.released) > 0):
        return True  # it may follow one of those that are forgotten
    if stream == frame.stream and warps >> warp.number & 1 != 0:
        return True
    for number in range(launch.warps_per_stream):
        if warps >> number & 1 != 0 and order.is_ordered(
            frame, warp, thread_of(who), stream, number * WARP, since >> 1
        ):
            return True
    return False


def _keep_farther(frame: Frame, warp: Warp, place: Place, entry: int, who: int) -> None:
    """Of two unordered accesses that a new one displaces, keep the one that fewer barriers could order."""
    spare = entry + place.history_bytes
    time, other = load(spare, 8) >> _LINE_BITS, load(spare + 8, 8)
    is_spent = time == 0 or (place.tensor < 0 and time < frame.started) or _is_ordered(frame, warp, who, other, time)
    if is_spent or (load(entry + 8, 8) ^ who) >> _THREAD_SHIFT > (other ^ who) >> _THREAD_SHIFT:
        store(spare, 8, load(entry, 8))
        store(spare + 8, 8, load(entry + 8, 8))


def publish(frame: Frame) -> bool:
    """Show the checks of the pipes exactly the bytes that a call touched. False if their pools must grow first."""
    for number in range(len(frame.places)):
        place = frame.places[number]
        if place.meets_pipes and place.low < place.high:
            for use in range(Use.WRITES + 1):
                if use != Use.ATOMIC_READS and not _publish_use(frame, place, use):
                    return False
    return True


def _was_used(frame: Frame, place: Place, granule: int, use: int) -> bool:
    for plane in range(_TWINS if place.is_read else 1):
        entry = place.history + ENTRY * granule + plane * place.history_bytes
        who = load(entry + 8, 8)
        if load(entry, 8) >> _LINE_BITS >= frame.started and stream_of(who) == frame.stream and use_of(who) == use:
            return True
    return False


def _publish_use(frame: Frame, place: Place, use: int) -> bool:
    checks, shift = frame.machine.checks, place.granule_shift
    role = Role.READS if use == Use.READS else Role.WRITES
    if use == Use.UPDATES:
        role = Role.READS | Role.WRITES | (Role.ATOMIC if place.tensor >= 0 else 0)
    granule, stop = (place.history_offset + place.low) >> shift, ((place.history_offset + place.high - 1) >> shift) + 1
    while granule < stop:
        first = granule
        while granule < stop and _was_used(frame, place, granule, use):
            granule += 1
        if granule > first:
            comb = checks.combs.words
            comb[Comb.START] = place.tracked - place.history_offset + (first << shift)
            comb[Comb.RUN] = comb[Comb.STRIDE] = (granule - first) << shift
            comb[Comb.COUNT], comb[Comb.ROLE], comb[Comb.REGION] = 1, role, place.region
            checks.combs.used = Comb.SIZE
            is_done = races.check(frame.machine, frame.core, frame.packet, 0)
            report_rivals(checks, frame.core)
            if not is_done:
                return False
        granule += 1
    return True
