"""Sets up the calls of one launch, and does what they ask of the host."""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from backend_sim.checks.layout import origin_of
from backend_sim.decode.program import frame_of
from backend_sim.decode.sites import Region, Site
from backend_sim.engine.codes import Packet, Status
from backend_sim.findings import Finding
from backend_sim.grid import Grid, HostCore, Plan, aligned_bytes, pool
from backend_sim.native import grown, native_enabled, zeros
from backend_sim.native.intrinsics import address_of
from backend_sim.simt import events, explain, lanes, order, races, warps
from backend_sim.simt.decode import Decoded
from backend_sim.simt.function import Line
from backend_sim.simt.news import News
from backend_sim.simt.state import Frame, Launch, Place, Stop, Warp, row_of
from backend_sim.trace import ThreadTrace
from isa_spec import simt
from isa_spec.footprint import Use
from isa_spec.instructions.printing import formatted
from isa_spec.machine import Memory
from isa_spec.platform import Platform
from isa_spec.simt import WARP
from isa_spec.undefined import HARMFUL

_MOST_REPORTS = 256


class Threads:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._numbering, mode = grid, grid.executable.numbering, grid.executable.mode
        self._sites = [site for site in grid.plan.programs[-1].body.sites if site.threads]
        self._lines = [line for site in self._sites if site.threads for line in site.threads.lines]
        count, streams = len(self._numbering.thread_lines) + 1, grid.plan.blocks * grid.plan.vector_cores
        most_warps = max(site.threads.call.warps for site in self._sites if site.threads)
        releases = grid.machine.checking and any(line.releases for line in self._lines)
        sources = order.source_count(streams, most_warps) if releases else 0
        ub_bytes = grid.plan.programs[-1].body.extents.get(Memory.UB, 0)
        self._launch = Launch(
            checking=grid.machine.checking,
            timing=mode.timing,
            surveying=not mode.values and not mode.timing,
            cuts_short=bool(grid.plan.budgets),
            takes_turns=grid.plan.teams > 1,
            streams=streams,
            trace=pool(1 << 20 if mode.timing else 0),
            calls=pool(2 * len(grid.plan.window) * grid.plan.vector_cores if mode.timing else 0),
            executions=zeros(count),
            active_lanes=zeros(count),
            released=zeros(sources),
            warps_per_stream=most_warps,
            news=News(sources),
            news_by_stream=zeros(streams if releases else 0),
            ended_calls=zeros(len(grid.cores) * order.KEPT_CALLS * order.CALL_WORDS),
            ended_counts=zeros(len(grid.cores)),
            reports=pool(_MOST_REPORTS * races.Report.SIZE),
            last_report=zeros(count),
            seen=zeros(max(events.SEEN_WORDS, ub_bytes >> events.BANK_WORD_SHIFT) + 1),
            tallies=zeros(events.SEEN_WORDS // WARP),
        )
        self._histories: dict[object, np.ndarray] = {}
        self._cores = [core for core in grid.cores if core.program is grid.plan.programs[-1]]
        self._frames = {(core, site): self._frame(core, site) for core in self._cores for site in self._sites}
        self._texts: dict[tuple[int, int], str] = defaultdict(str)
        self._stuck_turns, self._stuck_version = 0, 0

    @classmethod
    def of(cls, grid: Grid) -> "Threads | None":
        """None for a launch that calls no threads."""
        if not grid.plan.window or not any(site.threads for site in grid.plan.programs[-1].body.sites):
            return None
        threads = cls(grid)
        grid.thread_trace = partial(_trace, threads._launch, grid.plan, threads._sites, threads._numbering.platform)
        return threads

    def _frame(self, core: HostCore, site: Site) -> Frame:
        decoded, grid = self._grid.executable.routines[site], self._grid
        routine, call = decoded.routine, decoded.function.call
        count = routine.shared_rows + call.warps * routine.own_rows
        rows = aligned_bytes(8 * WARP * count).view(np.int64).reshape(count, WARP)
        rows[:] = 0
        for row, value in decoded.constants.items():
            rows[row] = value
        thread, (x, y, _) = np.arange(call.warps * WARP).reshape(-1, WARP), call.shape
        indices = dict(zip(simt.THREAD_NAMES, (thread, thread % x, thread // x % y, thread // (x * y)), strict=True))
        for row, name in decoded.thread_names.items():
            rows[row :: routine.own_rows] = indices[name]
        stack, checking = call.warps * WARP * routine.stack_bytes, grid.machine.checking
        frame = Frame(
            entry=warps.run.address() if native_enabled() else 0,
            launch=self._launch,
            routine=routine,
            machine=grid.machine,
            core=core.state,
            site=site.number,
            sub_block=core.sub_block,
            vector_cores=grid.plan.vector_cores,
            warps=[
                Warp(number=n, first_row=n * routine.own_rows, lanes=(1 << min(call.threads - n * WARP, WARP)) - 1)
                for n in range(call.warps)
            ],
            places=[self._place(core, site, decoded, region) for region in decoded.regions],
            rows=rows.reshape(-1),
            base=rows.ctypes.data,
            undefined=zeros(count),
            parked_pcs=zeros(call.warps * WARP + 1),
            parked_masks=zeros(call.warps * WARP + 1),
            arrivals=zeros(simt.BARRIERS),
            stack=zeros(stack, np.uint8),
            stack_tags=zeros(stack * checking, np.uint8),
            follows=zeros(len(grid.cores) * order.CALL_WORDS),
            arguments=zeros(WARP),
            packet=zeros(Packet.OPERANDS),
            cached_lines=zeros(races.CACHED_LINES * checking),
            cached_at=zeros(races.CACHED_LINES * checking),
        )
        core.write(frame_of(site), ctypes.addressof(frame))  # type: ignore[arg-type]
        return frame

    def _place(self, core: HostCore, site: Site, decoded: Decoded, region: Region) -> Place:
        place = Place(region=region.number, tracked=-1, tensor=-1, is_writable=True)
        if region.memory is Memory.GM:
            binding, part = self._grid.arguments.tensors[region.name], self._grid.executable.thread_slices.get(site)
            if binding.data is None and part and region in part.reads:
                raise ValueError(
                    f"the estimate needs the values of the tensor {region.name}: "
                    f"control flow or addresses depend on what the threads at {site.location} read from it"
                )
            place.host, place.size, place.is_writable = binding.host_address, binding.size, binding.is_writable
            place.tensor = list(self._numbering.tensors).index(region.name)
        else:
            place.host, place.size = core.memories[Memory.UB].ctypes.data + region.address, region.size
            place.address = region.address
        if self._grid.machine.checking:
            place.tracked = core.state.places[region.number]
            is_read = any(each is region and Use.READ in use for each, use in decoded.function.uses)
            place.first_tag = origin_of(region) | HARMFUL * is_read
            self._watch(core, region, place)
        return place

    def _storage(self, region: Region) -> int | None:
        return self._grid.arguments.tensors[region.name].storage if region.memory is Memory.GM else None

    def _watch(self, core: HostCore, region: Region, place: Place) -> None:
        """Give a place the history of its storage, unless no two accesses to it can conflict."""
        storage, arguments = self._storage(region), self._grid.arguments

        def is_shared(other: Region | None) -> bool:
            return (
                other is not None
                and self._storage(other) == storage
                and (storage is not None or other.overlaps(region))
            )

        sites = [site for program in self._grid.plan.programs for site in program.body.sites if not site.threads]
        others = [use for site in sites for each, use in site.uses if is_shared(each)]
        near = [line for line in self._lines if is_shared(line.region) and line.use]
        is_written = any(Use.WRITE in use for use in (*others, *(line.use for line in near)))
        if not near or not is_written or (not others and all(line.is_atomic for line in near)):
            return
        lines = [line for line in self._lines if line.region and line.use and self._storage(line.region) == storage]
        offsets = {line.region: self._offset(line.region) for line in lines if line.region}
        sizes = [_size_of(line) for line in lines] + [offset & -offset for offset in offsets.values() if offset]
        place.granule_shift, place.history_offset = min(sizes).bit_length() - 1, offsets.get(region, 0)
        extent = len(core.memories[Memory.UB]) if storage is None else arguments.storage_sizes[storage]
        place.history_bytes = races.ENTRY * ((extent >> place.granule_shift) + 1)
        place.is_read, place.meets_pipes = any(line.is_atomic or Use.READ in line.use for line in lines), bool(others)
        key = core if storage is None else storage
        if key not in self._histories:
            self._histories[key] = np.zeros(place.history_bytes * (races.PLANES if place.is_read else 1), np.uint8)
        place.history = self._histories[key].ctypes.data

    def _offset(self, region: Region) -> int:
        return self._grid.arguments.tensors[region.name].offset if region.memory is Memory.GM else region.address

    def is_interrupted(self) -> bool:
        """Whether the work that came back to the host is a call of threads."""
        core = self._grid.current
        packet = self._grid.first_packet(core, core.state.interrupted - 1)
        return self._grid.sites[core.state.queues[packet + Packet.SITE]].threads is not None

    def carry_on(self, intervene: Callable[[Grid, int], bool] | None) -> Finding | None:
        """Deal with the current core's call, which its kernel left unfinished or had no kernel to start."""
        grid, core = self._grid, self._grid.current
        packet = grid.first_packet(core, core.state.interrupted - 1)
        site = grid.sites[core.state.queues[packet + Packet.SITE]]
        frame, operands = self._frames[core, site], address_of(core.state.queues) + 8 * (packet + Packet.OPERANDS)
        stop = frame.stop if native_enabled() else Stop.GO_ON
        while stop in (Stop.GO_ON, Stop.PAUSE, Stop.HOST_LANES, Stop.PRINT):
            if stop == Stop.PAUSE:
                if intervene is not None:
                    intervene(grid, Status.PAUSE)
                self._grow_pools()
            elif stop != Stop.GO_ON:
                (self._compute if stop == Stop.HOST_LANES else self._print)(frame, site)
            stop = warps.run(frame, operands)
        if stop >= Stop.OUT_OF_BOUNDS:
            return explain.fault(frame, self._numbering)
        if stop == Stop.DONE:
            return None
        is_as_before = stop == Stop.STUCK and self._stuck_version == self._launch.version
        self._stuck_turns, self._stuck_version = self._stuck_turns + 1 if is_as_before else 0, self._launch.version
        if self._stuck_turns > 2 * grid.machine.resident:
            running = [each for each in self._frames.values() if each.running]
            return explain.deadlock(running, self._numbering, grid.plan.blocks <= grid.plan.teams)
        core.state.queues[packet + Packet.PHASE] = 0  # the engine starts the work again, and the frame goes on
        grid.machine.turn = (grid.machine.turn + 1) % grid.machine.resident
        return None

    def _grow_pools(self) -> None:
        self._grid.grow_pools()
        for each in (self._launch.trace, self._launch.calls):
            if each.wanted > len(each.words):
                each.words = grown(each.words, 2 * each.wanted)

    def _compute(self, frame: Frame, site: Site) -> None:
        op, warp, rows = frame.routine.ops[frame.op], frame.warps[frame.warp], np.asarray(frame.rows).reshape(-1, WARP)
        opcode, form = self._grid.executable.routines[site].arithmetic[frame.op]
        result = lanes.compute(opcode, form, [rows[row_of(frame, warp, row)] for row in (op.a, op.b, op.c)])
        np.copyto(rows[row_of(frame, warp, op.result)], result, where=warp.mask >> np.arange(WARP) & 1 != 0)

    def _print(self, frame: Frame, site: Site) -> None:
        op, warp = frame.routine.ops[frame.op], frame.warps[frame.warp]
        instruction = self._numbering.thread_lines[op.line].instruction
        for lane in (lane for lane in range(WARP) if warp.mask >> lane & 1):
            key, value = (frame.stream, warp.number * WARP + lane), frame.rows[row_of(frame, warp, op.a) * WARP + lane]
            self._texts[key] += formatted(str(simt.operand(instruction, "format")), value)
            if simt.field(instruction, "last"):
                sys.stdout.write(self._texts.pop(key))

    def findings(self) -> Iterator[Finding]:
        return explain.hazards(self._launch, self._numbering, self._grid.plan.vector_cores)


def _trace(launch: Launch, plan: Plan, calls: list[Site], platform: Platform) -> ThreadTrace | None:
    if not launch.calls.used:
        return None
    streams, headers = np.asarray(launch.calls.words)[: launch.calls.used].reshape(-1, 2).T
    block, sub_block = np.divmod(streams, plan.vector_cores)
    streams = (block - plan.window.start) // plan.window.step * plan.vector_cores + sub_block
    by_stream = np.argsort(streams, kind="stable")
    others = (site for program in plan.programs for site in program.body.sites if not site.threads)
    return ThreadTrace(
        functions={site.index: site.threads for site in calls if site.threads},
        events=np.asarray(launch.trace.words),
        streams=streams[by_stream],
        headers=headers[by_stream],
        executions=np.asarray(launch.executions),
        active_lanes=np.asarray(launch.active_lanes),
        arithmetic_latency=platform.value("cost.simt_alu.latency"),
        is_whole_launch=len(calls) == 1 and not any(site.regions for site in others),
    )


def _size_of(line: Line) -> int:
    return int(line.instruction.form[-1].size)
