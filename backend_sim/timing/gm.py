"""Transfers between a core and GM.

A transfer goes one window at a time, and windows are served in order of time over the whole chip. Each takes its
turn at L2 and at HBM, so their bandwidth is shared among the cores that are moving data at that moment.
"""

from backend_sim.native import I64, Record
from backend_sim.native.intrinsics import ctz, popcount
from backend_sim.timing import domains, l2
from backend_sim.timing.actions import (
    ADDRESS,
    AMOUNT,
    ATOMIC,
    BYPASS,
    PLANE_STRIDE,
    PLANES,
    ROW_STRIDE,
    ROWS,
    RUN,
    Action,
)
from backend_sim.timing.domains import Domains
from backend_sim.timing.hbm import Hbm, advance, at_present_load, fetch, write_back
from backend_sim.timing.l2 import L2, PAGE_SECTORS, PAGE_SHIFT, sector_mask
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks, ticks_of
from isa_spec.machine import BLOCK
from isa_spec.platform import Platform


class Port(Record):
    """A core's way to GM. It is jammed while a load has asked for more than HBM can take."""

    core: int
    domain: int
    jammed_from: int
    jammed_until: int


class Transfer(Record):
    """The transfer that a pipe is working on. Its bursts are rows, and its rows make planes."""

    port: Port
    left: int
    """Bytes still to move: 0 if the pipe has no transfer."""
    tensor: int
    run: int
    rows: int
    row_stride: int
    plane_stride: int
    plane_address: int
    row: int
    offset: int
    """Bytes of the current row that have moved."""
    writes: bool
    updates: bool
    """It needs the old contents of all that it writes."""
    bypasses: bool
    """It allocates nothing in L2."""
    fills_l1: bool
    per_byte: int
    miss_per_byte: int
    request: int
    miss_request: int
    latency: int
    started: int
    now: int
    """When the next window can start."""
    arrival: int
    """When the windows served so far are through, latency aside."""
    missed: int
    """Sectors of the window in hand that L2 lacked."""
    contended: int
    """Those of them that went past L2 to a page that HBM was already reading for another core."""
    domains_free: int
    """When the links and the shares of HBM that the window uses are through with it."""
    crosses: bool
    """The window reaches into another domain."""


class GlobalMemory(Record):
    l2: L2
    hbm: Hbm
    bases: I64
    """Where each tensor starts, in the addresses that `l2` uses."""
    sizes: I64
    domains: Domains
    sector_shift: int
    request_shift: int
    misaligned_shift: int
    window: int
    l2_per_sector: int
    l2_per_write: int
    store_stall: int
    misaligned_cost: int
    same_address: int
    l2_free: int
    read_bytes: int
    written_bytes: int
    read_sectors: int
    missed_sectors: int

    def __init__(self, platform: Platform) -> None:
        sector = int(platform.value("gm.sector"))
        line = min(int(platform.value("gm.line")) // sector, PAGE_SECTORS)
        self.l2 = L2(capacity=platform.l2_bytes // sector, line=line)
        self.hbm = Hbm(platform)
        self.domains = Domains(platform)
        self.sector_shift, self.request_shift, self.misaligned_shift = (
            int(platform.value(f"gm.{key}")).bit_length() - 1 for key in ("sector", "request", "misaligned_request")
        )
        self.window = int(platform.value("gm.window"))
        l2_bytes_per_cycle = platform.value("gm.l2_bandwidth") * 1e3 / platform.clock_mhz
        self.l2_per_sector = ticks(sector / l2_bytes_per_cycle) if self.l2.capacity else 0
        self.l2_per_write = round(self.l2_per_sector * platform.value("gm.l2_write_cost"))
        self.store_stall = ticks_of(platform, "gm.store_stall")
        self.misaligned_cost = ticks_of(platform, "gm.misaligned_cost")
        self.same_address = ticks_of(platform, "gm.same_address")

    def reset(self, bases: I64, sizes: I64, pages: int) -> None:
        self.bases, self.sizes = bases, sizes
        self.domains.reset()
        self.l2.empty(pages)
        self.hbm.reset()
        self.l2_free = self.read_bytes = self.written_bytes = self.read_sectors = self.missed_sectors = 0


def count_bytes(memory: GlobalMemory, action: Action, values: I64) -> int:
    """Add an access to the totals, and return its size."""
    size = values[RUN] * values[ROWS] * values[PLANES]
    if action.writes:
        memory.written_bytes += size
    else:
        memory.read_bytes += size
    return size


def begin(memory: GlobalMemory, transfer: Transfer, action: Action, values: I64, now: int) -> None:
    """Set up the transfer that `values` describe, which must not be empty."""
    transfer.left = values[RUN] * values[ROWS] * values[PLANES]
    transfer.tensor = action.tensor
    transfer.run = values[RUN]
    transfer.rows = values[ROWS]
    if values[ROW_STRIDE] == transfer.run and transfer.run % BLOCK == 0:  # whole blocks that abut are one burst
        transfer.run *= transfer.rows
        transfer.rows = 1
    transfer.row_stride = values[ROW_STRIDE]
    transfer.plane_stride = values[PLANE_STRIDE]
    transfer.plane_address = memory.bases[action.tensor] + values[ADDRESS]
    transfer.row = 0
    transfer.offset = 0
    transfer.writes = action.writes
    transfer.fills_l1 = action.uses_l1
    transfer.updates = values[ATOMIC] != 0
    transfer.bypasses = values[BYPASS] != 0 or memory.l2.capacity == 0
    transfer.per_byte = (values[AMOUNT] * action.per_unit + transfer.left - 1) // transfer.left
    transfer.miss_per_byte = (values[AMOUNT] * action.miss_per_unit + transfer.left - 1) // transfer.left
    transfer.request = action.request
    transfer.miss_request = action.miss_request
    transfer.latency = action.latency
    transfer.started = now
    transfer.now = now + action.overhead
    transfer.arrival = now


def serve_window(memory: GlobalMemory, transfer: Transfer) -> None:
    """Move the next window, which starts at `transfer.now`."""
    shift = memory.sector_shift
    within_sector = (1 << shift) - 1
    hbm_before = memory.hbm.free
    advance(memory.hbm, transfer.now)
    moved = 0
    ranges = 0  # a misaligned burst cuts one into several requests, of which only the first can miss
    requests = 0
    misaligned = 0
    sectors = 0
    transfer.missed = 0
    transfer.contended = 0
    transfer.domains_free = 0
    transfer.crosses = False
    page = -1  # bursts that fall in one page make one visit to it
    wanted = 0
    partial = 0
    while moved < memory.window and moved < transfer.left:
        burst = transfer.plane_address + transfer.row * transfer.row_stride
        start = burst + transfer.offset
        end = burst + transfer.run
        if end - start > memory.window:
            end = (start | (memory.window - 1)) + 1
        pieces = _pieces(start, end, memory.request_shift)
        ranges += pieces
        if burst & within_sector == 0:
            requests += pieces
        else:
            misaligned += _pieces(start, end, memory.misaligned_shift)
        first = start >> shift
        last = (end - 1) >> shift
        sectors += last - first + 1
        sector = first
        while sector <= last:
            if sector >> PAGE_SHIFT != page:
                if page >= 0:
                    _visit(memory, transfer, page, wanted, partial)
                page = sector >> PAGE_SHIFT
                wanted = 0
                partial = 0
            wanted |= sector_mask(sector, last)
            if sector == first and start & within_sector != 0:
                partial |= sector_mask(first, first)
            sector = (sector | (PAGE_SECTORS - 1)) + 1
        if end & within_sector != 0:
            partial |= sector_mask(last, last)
        moved += end - start
        _step(transfer, end - burst)
    _visit(memory, transfer, page, wanted, partial)
    transfer.left -= moved
    if not transfer.writes:
        memory.read_sectors += sectors
        memory.missed_sectors += transfer.missed
    write_back(memory.hbm, l2.evict(memory.l2), transfer.now)

    per_byte = transfer.per_byte + _for_misses(
        memory.hbm, transfer, transfer.miss_per_byte - transfer.per_byte, sectors
    )
    requesting = (requests + misaligned) * transfer.request + misaligned * memory.misaligned_cost
    requesting += ranges * _for_misses(memory.hbm, transfer, transfer.miss_request - transfer.request, sectors)
    port_free = transfer.now + _held_up(memory, transfer) + max(moved * per_byte, requesting)
    per_sector = memory.l2_per_write if transfer.writes else memory.l2_per_sector
    memory.l2_free = max(memory.l2_free, transfer.now) + sectors * per_sector
    hbm_free = memory.hbm.free if memory.hbm.free != hbm_before else 0
    if hbm_free > port_free and not transfer.writes:
        transfer.port.jammed_from = transfer.now + moved * transfer.per_byte
        transfer.port.jammed_until = hbm_free
    transfer.now = max(port_free, memory.l2_free, hbm_free, transfer.domains_free)
    waits_for_hbm = transfer.missed > 0 and (transfer.updates or not transfer.writes)
    latency = (memory.hbm.latency if waits_for_hbm else 0) + (memory.domains.latency if transfer.crosses else 0)
    transfer.arrival = max(transfer.arrival, transfer.now + latency)


def _for_misses(hbm: Hbm, transfer: Transfer, most: int, sectors: int) -> int:
    """The share of a cost that a window's misses incur, where `most` is that of missing all at a fully busy HBM.

    A core has only so much in flight, so the longer misses take, the less it can ask for. Cores that go past L2 to one
    page queue at one channel, which is then fully busy however idle the others are.
    """
    alone = at_present_load(hbm, most) * (transfer.missed - transfer.contended)
    return (alone + most * transfer.contended) // sectors


def _held_up(memory: GlobalMemory, transfer: Transfer) -> int:
    """How long a store waits behind the loads of its own core."""
    port = transfer.port
    if transfer.writes and port.jammed_from <= transfer.now < port.jammed_until:
        return (port.jammed_until - transfer.now) // TICKS_PER_CYCLE * memory.store_stall
    return 0


def _pieces(start: int, end: int, shift: int) -> int:
    return ((end - 1) >> shift) - (start >> shift) + 1


def _step(transfer: Transfer, offset: int) -> None:
    transfer.offset = offset
    if offset == transfer.run:
        transfer.offset = 0
        transfer.row += 1
        if transfer.row == transfer.rows:
            transfer.row = 0
            transfer.plane_address += transfer.plane_stride


def _visit(memory: GlobalMemory, transfer: Transfer, page: int, wanted: int, partial: int) -> None:
    """Use sectors of one page. One that is wholly overwritten does not come from HBM."""
    cache, now = memory.l2, transfer.now
    absent = wanted & ~l2.present(cache, page)
    needs_data = transfer.updates or not transfer.writes
    missed = absent if needs_data else absent & partial
    fetched, written = missed, 0
    if transfer.bypasses:
        if transfer.writes:
            written = popcount(absent)
            write_back(memory.hbm, written, now)
        if wanted != absent:
            l2.use(cache, page, wanted & ~absent, wanted & ~absent if transfer.writes else 0)
    elif transfer.writes:
        l2.use(cache, page, wanted, wanted)
    else:
        fetched = l2.use(cache, page, wanted | (l2.whole_lines(cache, missed) if missed != 0 else 0), 0)
    if fetched != 0:
        transfer.missed += popcount(missed)
        if transfer.bypasses and l2.is_fetched_for_another(cache, page, transfer.port.core, now):
            transfer.contended += popcount(missed)
        l2.expect(cache, page, fetched, transfer.port.core, now, fetch(memory.hbm, popcount(fetched), now))
    ready = l2.arrives(cache, page, wanted, now) if needs_data else now
    transfer.arrival = max(transfer.arrival, l2.take_turn(cache, page, wanted, ready, memory.same_address))
    if memory.domains.count > 1:
        hbm_work = popcount(fetched) * memory.hbm.per_sector + written * memory.hbm.per_write_back
        _reach_domain(memory, transfer, page << PAGE_SHIFT | ctz(wanted), popcount(wanted), hbm_work)


def _reach_domain(memory: GlobalMemory, transfer: Transfer, first: int, sectors: int, hbm_work: int) -> None:
    offset = (first << memory.sector_shift) - memory.bases[transfer.tensor]
    home = domains.home_of(memory.domains, offset, memory.sizes[transfer.tensor])
    if hbm_work > 0:
        transfer.domains_free = max(
            transfer.domains_free, domains.use_hbm(memory.domains, home, hbm_work, transfer.now)
        )
    if home != transfer.port.domain:
        transfer.crosses = True
        transfer.domains_free = max(
            transfer.domains_free, domains.use_link(memory.domains, home, sectors, transfer.now)
        )
