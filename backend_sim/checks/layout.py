"""Sets up the checks for one call: the bytes that they track, and their records.

Tracked bytes have addresses of their own. The storages that can change come first, and last for the whole
call; after them come the on-chip memories of each core of the launch that is running.
"""

from collections.abc import Sequence

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.checks.accesses import LARGE_PAGE, PAGE, PAGE_SHIFT, Access
from backend_sim.checks.clocks import AGENTS_PER_CORE
from backend_sim.checks.combs import Comb, RegionInfo
from backend_sim.checks.races import RESERVED_WORDS
from backend_sim.checks.reports import ROOM
from backend_sim.checks.rivals import RIVAL_SIZE
from backend_sim.checks.shadow import LAST_ORIGIN, MIXED
from backend_sim.checks.surplus import WINDOW_SIZE
from backend_sim.decode.executable import Executable
from backend_sim.decode.sites import Body, Numbering, Region
from backend_sim.engine.codes import MOST_PIPES
from backend_sim.engine.flags import EVENTS
from backend_sim.engine.state import Checks
from backend_sim.grid import Grid, HostCore, Plan, aligned_bytes, pool
from backend_sim.native import zeros
from isa_spec.formula import ceil_div, round_up
from isa_spec.listing import Role, evaluate
from isa_spec.machine import BLOCK, Core, Memory
from isa_spec.undefined import HARMFUL


def origin_of(region: Region) -> int:
    """The tag that names a region. Regions past the tags' range share the last."""
    return min(region.number + 1, LAST_ORIGIN)


def region_tagged(numbering: Numbering, tag: int) -> Region | None:
    origin = tag & ~HARMFUL
    return numbering.regions[origin - 1] if 0 < origin < LAST_ORIGIN else None


def _on_chip_bytes(body: Body) -> int:
    return sum(round_up(extent, LARGE_PAGE) for extent in body.extents.values())


class Tracker:
    def __init__(self, executable: Executable, arguments: Arguments, plans: Sequence[Plan], strict_flags: bool) -> None:
        self.numbering, self.arguments, self._watched = executable.numbering, arguments, len(executable.watched) + 1
        self.places = np.full(len(self.numbering.regions), -1)
        """The tracked address of each tensor, or -1."""
        self._gm_end = self._place_tensors()
        on_chip = (plan.teams * sum(_on_chip_bytes(program.body) for program in plan.programs) for plan in plans)
        self._end = self._gm_end + max(on_chip, default=0)
        self.summary, self.tags = np.zeros(self._end // BLOCK, np.uint8), aligned_bytes(self._end)
        self._mark_allocated_tensors()
        self._regions = np.zeros((len(self.numbering.regions), RegionInfo.SIZE), np.int64)
        self._regions[:] = [self._describe(region) for region in self.numbering.regions] or 0
        self.state = Checks(
            strict_flags=strict_flags,
            reports=pool(2 * ROOM),
            combs=pool(64 * Comb.SIZE),
            regions=self._regions.reshape(-1),
            accesses=pool(1024 * Access.SIZE),
            rivals=pool(16 * RIVAL_SIZE),
            summary=self.summary,
            tags=self.tags,
            spoilers=zeros(2 * len(self.numbering.sites)),
            operands=zeros(max((program.packet_size for program in executable.programs.values()), default=0)),
            verdicts=zeros(self._watched, np.uint8),
            doubtful=pool(self._watched),
        )

    def _place_tensors(self) -> int:
        numbering, tensors = self.numbering, self.arguments.tensors
        changing = {
            tensors[name].storage
            for name, region in numbering.tensors.items()
            if numbering.params[name].role is not Role.INPUT
            or any(region in body.written for body in numbering.bodies.values())
        }
        end, bases = 0, {}
        for storage in sorted(changing):
            bases[storage] = end
            end += round_up(self.arguments.storage_sizes[storage], PAGE)
        for name, binding in tensors.items():
            if binding.storage in bases:
                self.places[numbering.tensors[name].number] = bases[binding.storage] + binding.offset
        return round_up(end, LARGE_PAGE)

    def _mark_allocated_tensors(self) -> None:
        for name, region in self.numbering.tensors.items():
            if self.numbering.params[name].role is not Role.INPUT:
                start, size = self.places[region.number], self.arguments.tensors[name].size
                self.summary[start // BLOCK : ceil_div(start + size, BLOCK)] = origin_of(region) | HARMFUL
                if size and self.numbering.params[name].view_shape:
                    self._mark_only_elements(region, start, size)

    def _mark_only_elements(self, region: Region, start: int, size: int) -> None:
        """The gaps between a tensor's rows are no part of it."""
        param, scalars = self.numbering.params[region.name], self.arguments.scalars
        shape, strides = ([evaluate(n, scalars) for n in each] for each in (param.view_shape, param.view_strides))
        self.summary[start // BLOCK : ceil_div(start + size, BLOCK)] = MIXED
        tags, width = self.tags[start : round_up(start + size, BLOCK)], param.dtype.size
        tags[:] = 0
        elements = np.ndarray((*shape, width), np.uint8, tags, strides=(*(n * width for n in strides), 1))
        elements[...] = origin_of(region) | HARMFUL

    def _describe(self, region: Region) -> list[int]:
        info = [0] * RegionInfo.SIZE
        info[RegionInfo.LENGTH], info[RegionInfo.ORIGIN], info[RegionInfo.CAN_RACE] = region.size, origin_of(region), 1
        info[RegionInfo.PAGE] = LARGE_PAGE if region.memory.core is Core.CUBE else PAGE
        if region.memory is Memory.GM:
            info[RegionInfo.IS_GM] = 1
            info[RegionInfo.HOST_OFFSET] = self.arguments.tensors[region.name].host_address - self.places[region.number]
        return info

    def attach(self, grid: Grid) -> None:
        """Start on a launch. All that earlier ones did is ordered before it."""
        state, tensors = self.state, self.arguments.tensors
        state.width = len(grid.cores) * AGENTS_PER_CORE
        state.pages = zeros(self._end >> PAGE_SHIFT)
        state.last_report = zeros(len(self.numbering.sites))
        state.accesses.used, state.accesses.free, state.reports.used = RESERVED_WORDS, 0, 1
        written = {region for program in grid.plan.programs for region in program.body.written}
        storages = {tensors[region.name].storage for region in written if region.memory is Memory.GM}
        for name, region in self.numbering.tensors.items():
            self._regions[region.number, RegionInfo.CAN_RACE] = tensors[name].storage in storages
        start = self._gm_end
        for core in grid.cores:
            start = self._attach_core(core, start, grid.queue_depth)
        for core in grid.cores:
            for region in core.program.body.outbound:
                assert region.peer is not None
                core.state.places[region.number] = core.peers[region.peer].state.places[region.number]
        grid.machine.checks, grid.machine.checking = state, True

    def _attach_core(self, core: HostCore, start: int, queue_depth: int) -> int:
        state, width, places, bases = core.state, self.state.width, self.places.copy(), {}
        state.first_tracked = start
        for memory, extent in core.program.body.extents.items():
            bases[memory] = start
            start += round_up(extent, LARGE_PAGE)
        for region in (*core.program.body.regions.values(), *core.program.body.inbound):
            places[region.number] = bases[region.memory] + region.address
        state.end_tracked, state.places = start, places.data
        state.unmatched, state.last_set, state.consumed = zeros(EVENTS), zeros(EVENTS), zeros(EVENTS)
        state.clocks, state.flag_clocks = zeros(MOST_PIPES * width), np.empty(EVENTS * width, np.int64).data
        state.snapshots = zeros(MOST_PIPES * (queue_depth + 1) * (width + 1))
        state.touched, state.last_work = zeros(len(places), np.uint8), zeros(MOST_PIPES)
        state.windows = zeros(self._watched * WINDOW_SIZE)
        return start

    def tags_of(self, core: HostCore, region: Region) -> np.ndarray | None:
        """The tags of `core.memory_of(region)`; None for a tensor that is defined throughout."""
        place = core.state.places[region.number]
        return None if place < 0 else self.tags[place - region.address :]
