"""The chip as threads see it. Times are ticks since the launch began."""

import numpy as np

from backend_sim.native import I64, Record, zeros
from backend_sim.simt.counters import Counter
from backend_sim.simt.events import Header
from backend_sim.simt.state import SUBTICKS
from backend_sim.timing.gm import GlobalMemory
from backend_sim.timing.ticks import ticks, ticks_of
from backend_sim.trace import ThreadTrace
from isa_spec.platform import Platform
from isa_spec.platform_keys import SIMT_KEYS
from isa_spec.simt import BARRIERS

WAYS = 4
QUEUES = 1 << 14
"""Lines whose queues of atomics are told apart."""
COUNTERS = len(Counter)


class Word:
    """The words of a warp."""

    POSITION, READY, LOADED, HAS_COMPUTED, BARRIER, SIZE = range(6)


class Core(Record):
    number: int
    call: int
    end_call: int
    previous_end: int
    warps: int
    first_word: int
    ended: int
    finished: int
    """When all that its warps have asked for is done."""
    stored: int
    """When its stores and atomics so far will have reached L2."""
    units_free: int
    accesses_free: int
    fills_free: int
    replays_free: int
    ub_free: int
    sets: int
    first_slot: int
    invalidated: int
    """Lines whose last use is stamped before this are gone."""
    stamp: int


class Chip(Record):
    dispatch: int
    turnaround: int
    warp_launch: int
    barrier: int
    access: int
    load_line: int
    store_line: int
    wide_line: int
    fill_line: int
    cache_latency: int
    l2_latency: int
    store_latency: int
    ub_word: int
    ub_atomic: int
    ub_atomic_result: int
    atomic_line: int
    atomic_range: int
    reduction_line: int
    reduction_replay: int
    """Up to here, the platform's `simt` table."""
    ub_latency: int
    subtick: int
    """The unit of the trace's arithmetic. A replay on a changed platform stretches it with that latency."""
    nanosecond: int
    dispatches_blocks: bool
    memory: GlobalMemory
    moved: I64
    """For each tensor: the bytes read, and those written."""
    events: I64
    headers: I64
    """Of each call, core by core."""
    durations: I64
    """In cycles."""
    launching: int
    counters: I64
    cores: tuple[Core, ...]
    next_times: I64
    running: int
    now: int
    """The start of the epoch. No later request is earlier than this."""
    warps: I64
    arrivals: I64
    arrival_times: I64
    grid_arrivals: int
    grid_time: int
    cached_lines: I64
    cached_stamps: I64
    cached_ready: I64
    line_free: I64
    range_free: I64
    dispatcher_free: int
    l2_free: int
    hbm_free: int

    def __init__(
        self, platform: Platform, memory: GlobalMemory, trace: ThreadTrace, order: np.ndarray, firsts: np.ndarray
    ) -> None:
        for key in SIMT_KEYS:
            setattr(self, key.removeprefix("simt."), ticks_of(platform, key))
        self.ub_latency = ticks_of(platform, "cost.simt_alu.latency")
        stretch = platform.value("cost.simt_alu.latency") / trace.arithmetic_latency if trace.arithmetic_latency else 1
        self.subtick = ticks(stretch / SUBTICKS)
        self.nanosecond = ticks(platform.clock_mhz / 1e3)
        self.dispatches_blocks, self.memory, self.events = trace.is_whole_launch, memory, trace.events.data
        self.headers, self.durations = trace.headers[order].data, zeros(len(order))
        self.counters = zeros(len(trace.executions) * COUNTERS)
        warps, lines = (
            int(trace.events[trace.headers + word].max(initial=0)) for word in (Header.WARPS, Header.CACHE_LINES)
        )
        count, bounds = len(firsts) - 1, firsts.tolist()
        self.cores = tuple(
            Core(
                number=n, call=bounds[n], end_call=bounds[n + 1], first_word=n * warps * Word.SIZE, first_slot=n * lines
            )
            for n in range(count)
        )
        self.next_times, self.warps, self.running = zeros(count), zeros(count * warps * Word.SIZE), count
        self.arrivals, self.arrival_times = zeros(count * BARRIERS), zeros(count * BARRIERS)
        self.cached_lines, self.cached_stamps, self.cached_ready = (zeros(count * lines) for _ in range(3))
        self.line_free, self.range_free = zeros(QUEUES), zeros(QUEUES)


def count(chip: Chip, line: int, counter: int, amount: int) -> None:
    chip.counters[line * COUNTERS + counter] += amount
