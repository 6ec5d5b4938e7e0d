"""What puts one thread's access before another's. `docs/threads.md` has the rules.

Times are ticks of the launch's clock. A stream is one vector core's part of a block.
"""

from backend_sim.checks import surplus
from backend_sim.checks.clocks import AGENTS_PER_CORE
from backend_sim.engine.codes import Packet
from backend_sim.engine.words import copy_words
from backend_sim.native.intrinsics import ctz, load
from backend_sim.simt import news
from backend_sim.simt.numbers import rounded, to_row
from backend_sim.simt.state import Frame, How, Kind, Op, Place, Warp, row_address, tick
from isa_spec.simt import WARP

KEPT_CALLS = 64
_STREAM, _CORE, _STAMP, _END, CALL_WORDS = range(5)
"""The words of an ended call: its stamp in its core's order of issue, and the time at its end."""
_IN_BLOCK, _IN_DEVICE = range(2)


def source_count(streams: int, warps_per_stream: int) -> int:
    """A fence releases for its warp in each scope, and for its stream as a whole."""
    return 2 * streams * (warps_per_stream + 1)


def _source(frame: Frame, stream: int, warp: int, scope: int) -> int:
    return 2 * (stream * (frame.launch.warps_per_stream + 1) + warp) + scope


def _whole_stream(frame: Frame, stream: int) -> int:
    return _source(frame, stream, frame.launch.warps_per_stream, _IN_DEVICE)


def is_ordered(frame: Frame, warp: Warp, thread: int, stream: int, other: int, time: int) -> bool:
    """Whether `thread` of this warp comes after what the thread `other` of `stream` did at `time`."""
    launch, is_near = frame.launch, stream == frame.stream
    if time < launch.grid_time or (is_near and (time < frame.barrier_time or other == thread)):
        return True
    if is_near and other // WARP == warp.number and time < warp.synced:
        return True
    if not is_near and _follows_call(frame, stream, time):
        return True
    if time >= warp.acquired or len(launch.released) == 0:
        return False
    own = _source(frame, stream, other // WARP, _IN_BLOCK if is_near else _IN_DEVICE)
    return _has_acquired(frame, warp, own, time) or (
        not is_near and _has_acquired(frame, warp, _whole_stream(frame, stream), time)
    )


def _has_acquired(frame: Frame, warp: Warp, source: int, time: int) -> bool:
    return time < frame.launch.released[source] and news.has_heard(frame.launch.news, warp.news, source, time)


# Fences, atomics and barriers


def fence(frame: Frame, warp: Warp, spans_device: bool) -> None:
    """One for the device also covers what its warp knows from the block's last barrier."""
    now = tick(frame.launch)
    _release(frame, warp, _source(frame, frame.stream, warp.number, _IN_BLOCK), now)
    if spans_device:
        _release(frame, warp, _source(frame, frame.stream, warp.number, _IN_DEVICE), now)
        _release(frame, warp, _whole_stream(frame, frame.stream), max(frame.barrier_time, warp.met))


def _release(frame: Frame, warp: Warp, source: int, until: int) -> None:
    launch = frame.launch
    launch.released[source] = max(launch.released[source], until)
    warp.news = news.with_fact(launch.news, launch.clock, warp.news, source, until)


def atomic(frame: Frame, warp: Warp, op: Op, place: Place, mask: int) -> None:
    """Before the access: the warp hears what the words that it reads know, and tells those that it writes."""
    launch, offsets = frame.launch, row_address(frame, warp, op.a)
    if op.gives_result:
        warp.acquired = tick(launch)
    while mask != 0 and len(launch.released) > 0:
        lane = ctz(mask)
        mask &= mask - 1
        address = place.host + op.offset + load(offsets + 8 * lane, 8)
        writes = op.kind != Kind.LOAD and not _fails(frame, warp, op, address, lane)
        for word in range(address, address + op.size, 4):
            slot = news.slot_of(word)
            both = news.union(launch.news, launch.clock, warp.news, launch.news.by_word[slot])
            if op.gives_result:
                warp.news = both
            if writes:
                launch.news.by_word[slot] = both


def _fails(frame: Frame, warp: Warp, op: Op, address: int, lane: int) -> bool:
    if op.kind != Kind.ATOMIC or op.how != How.CAS:
        return False
    expected = rounded(op.number, load(row_address(frame, warp, op.c) + 8 * lane, 8))
    return to_row(op.number, load(address, op.size)) != expected


def meet(frame: Frame, members: int, is_whole_block: bool) -> None:
    """A barrier, of the warps whose bits are set. One for only some warps acts as a fence that they all hear of."""
    launch, known, acquired = frame.launch, 0, 0
    for number in range(len(frame.warps)):
        if members >> number & 1 != 0:
            warp = frame.warps[number]
            if not is_whole_block:
                fence(frame, warp, False)
            known, acquired = news.union(launch.news, launch.clock, known, warp.news), max(acquired, warp.acquired)
    now = tick(launch)
    for number in range(len(frame.warps)):
        if members >> number & 1 != 0:
            warp = frame.warps[number]
            warp.news, warp.met, warp.acquired = known, now, acquired if is_whole_block else now
    if is_whole_block:
        frame.barrier_time = now


# From one call to the next


def begin_call(frame: Frame) -> None:
    """A call comes after its core's earlier ones, and after those that signals between cores have put before it."""
    launch, machine = frame.launch, frame.machine
    known = launch.news_by_stream[frame.stream] if len(launch.released) > 0 else 0
    for number in range(len(frame.warps)):
        warp = frame.warps[number]
        warp.news, warp.acquired = known, frame.started if known != 0 else 0
    pipe, frame.followed = frame.packet[Packet.PIPE], 0
    for number in range(machine.resident):
        stamp = frame.core.clocks[pipe * machine.checks.width + number * AGENTS_PER_CORE + pipe]
        if stamp > 0:
            _follow(frame, number, stamp)


def _follow(frame: Frame, core: int, stamp: int) -> None:
    """Note the last call that a core issued up to `stamp`. If that is forgotten, the oldest that is not stands in."""
    calls, count = frame.launch.ended_calls, frame.launch.ended_counts[core]
    for number in range(count - 1, max(count - KEPT_CALLS, 0) - 1, -1):
        at = (core * KEPT_CALLS + number % KEPT_CALLS) * CALL_WORDS
        if calls[at + _STREAM] // frame.vector_cores != frame.machine.cores[core].block:
            return
        if calls[at + _STAMP] <= stamp or number == count - KEPT_CALLS:
            copy_words(frame.follows, frame.followed, calls, at, CALL_WORDS)
            frame.followed += CALL_WORDS
            return


def _follows_call(frame: Frame, stream: int, time: int) -> bool:
    """If so, the barrier or wait behind that is no surplus."""
    calls, machine = frame.follows, frame.machine
    for at in range(0, frame.followed, CALL_WORDS):
        if calls[at + _STREAM] == stream and time < calls[at + _END]:
            owner, pipe = machine.cores[calls[at + _CORE]], frame.packet[Packet.PIPE]
            surplus.credit(machine.checks, owner, surplus.ANOTHER_CORE, pipe, calls[at + _STAMP])
            return True
    return False


def end_call(frame: Frame) -> None:
    launch, core, known = frame.launch, frame.core.agent // AGENTS_PER_CORE, 0
    if len(launch.released) > 0:
        for number in range(len(frame.warps)):
            known = news.union(launch.news, launch.clock, known, frame.warps[number].news)
        launch.news_by_stream[frame.stream] = known
    calls, at = launch.ended_calls, (core * KEPT_CALLS + launch.ended_counts[core] % KEPT_CALLS) * CALL_WORDS
    calls[at + _STREAM], calls[at + _CORE] = frame.stream, core
    calls[at + _STAMP], calls[at + _END] = frame.packet[Packet.STAMP], tick(launch)
    launch.ended_counts[core] += 1
    frame.core.last_work[frame.packet[Packet.PIPE]] = frame.packet[Packet.STAMP]
