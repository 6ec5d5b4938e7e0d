"""One launch as the host sees it: its cores, their memories, and the engine's records for them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.checks.clocks import AGENTS_PER_CORE
from backend_sim.decode.executable import Executable
from backend_sim.decode.program import Program, base_of, size_of
from backend_sim.decode.sites import Region, Site
from backend_sim.engine.codes import MOST_PIPES, Packet
from backend_sim.engine.cross import SIGNAL_WORDS
from backend_sim.engine.flags import EVENTS
from backend_sim.engine.pipes import place_in_queue
from backend_sim.engine.state import Core, Machine, Pool
from backend_sim.native import zeros
from backend_sim.native.intrinsics import wrap
from backend_sim.trace import FunctionTrace, LaunchTrace, ThreadTrace
from isa_spec.errors import ListingError
from isa_spec.footprint import Footprint, Use
from isa_spec.formula import ceil_div, round_up
from isa_spec.listing import BLOCK_COUNT, SUB_BLOCK, Address, Launch, Location, Named, Register, evaluate
from isa_spec.machine import Core as CoreKind
from isa_spec.machine import Memory
from isa_spec.record import INITIAL_STATE, Kind, Operands
from isa_spec.unit_flag import L0C_FRACTAL

MOST_BLOCKS = (1 << 31) - 1
_HOST_ALIGNMENT = 64
_FIRST_TRACE_WORDS = 4096


def pool(capacity: int, reserved: int = 0) -> Pool:
    return Pool(words=np.empty(capacity, np.int64), used=reserved)


@dataclass(frozen=True)
class Plan:
    """The shape of a launch."""

    blocks: int
    vector_cores: int
    programs: tuple[Program, ...]
    """For each core of a block: the cube core first, if there is one."""
    capacity: int
    """How many blocks the chip holds at once."""
    teams: int
    """How many are simulated at once."""
    window: range
    """The blocks to run: all of them, a sample, or one thread's share."""
    budgets: tuple[int, ...] = ()
    """For a sample that is cut short: the instructions for each core of a block to run."""

    @classmethod
    def of(cls, launch: Launch, executable: Executable, arguments: Arguments) -> "Plan":
        platform, blocks = executable.numbering.platform, max(evaluate(launch.blocks, arguments.scalars), 0)
        if blocks > MOST_BLOCKS:
            raise ListingError(f"a launch of {blocks:,} blocks is over the limit of {MOST_BLOCKS:,}", launch.origin)
        names = (launch.cube, *[launch.vector] * launch.vector_cores)
        programs = tuple(executable.programs[name] for name in names if name is not None)
        is_spread = launch.cube is None and launch.vector_cores == 1
        capacity = platform.vector_cores if is_spread else platform.cube_cores
        together = any(program.body.may_meet_all_cores for program in programs)
        teams = max(min(blocks, capacity), 1) if together else 1
        return cls(blocks, launch.vector_cores, programs, capacity, teams, range(blocks))


class Execution(NamedTuple):
    """An instruction with the values of its operands."""

    site: Site
    o: Operands

    @property
    def footprints(self) -> list[Footprint]:
        return list(self.site.instruction.opcode.footprints(self.o))


class HostCore:
    def __init__(self, grid: "Grid", team: int, position: int) -> None:
        plan = grid.plan
        self.program = plan.programs[position]
        self.kind = self.program.body.function.core
        self.sub_block = max(position - (plan.programs[0].body.function.core is CoreKind.CUBE), 0)
        self.line_to_leave: Location | None = None
        """The debugger steps on until the core is at another."""
        self._tensors = grid.arguments.tensors
        self.memories = {memory: aligned_bytes(size) for memory, size in self.program.body.extents.items()}
        self._bases = {memory: array.ctypes.data for memory, array in self.memories.items()}
        registers = self.program.registers.copy()
        for name, value in (grid.slot_values | self._bases | {Named(SUB_BLOCK): self.sub_block}).items():
            if name in self.program.slots:
                registers[self.program.slots[name]] = value
        mode, waves = grid.executable.mode, ceil_div(len(plan.window), plan.teams)
        poisoned = self.memories if grid.executable.touches_memory else {}
        self.state = Core(
            code=self.program.code,
            registers=registers,
            initial=registers[: self.program.variables].copy(),
            memories=np.array([(self._bases[each], len(poisoned[each])) for each in poisoned], np.int64).reshape(-1),
            is_cube=self.kind is CoreKind.CUBE,
            team=team,
            agent=(team * len(plan.programs) + position) * AGENTS_PER_CORE,
            atomic_slot=self.program.slots["atomic"],
            trace=pool(_FIRST_TRACE_WORDS if mode.timing else 0),
            stream_ends=zeros(waves),
            executed_by_wave=zeros(waves),
            queues=np.empty(MOST_PIPES * (grid.queue_depth + 1) * grid.packet_size, np.int64),
            heads=zeros(MOST_PIPES),
            lengths=zeros(MOST_PIPES),
            eagerness=zeros(MOST_PIPES),
            raised=zeros(EVENTS),
            signals=zeros(SIGNAL_WORDS),
            filled_by=zeros(ceil_div(self.program.body.extents.get(Memory.L0C, 0), L0C_FRACTAL)),
        )

    def connect(self, team: "list[HostCore]") -> None:
        """Let it address the memories of its block's other cores."""
        self.peers = [core for core in team if core.kind is not self.kind]
        for region in self.program.body.outbound:
            if base_of(region) in self.program.slots:
                self.write(base_of(region), self.memory_of(region).ctypes.data)

    def describe(self, block: int | None = None) -> str:
        which = "the cube core" if self.kind is CoreKind.CUBE else f"vector core {self.sub_block}"
        return f"{which} of block {self.state.block if block is None else block}"

    def read(self, name: Hashable) -> int:
        return self.state.registers[self.program.slots[name]] if name in self.program.slots else 0

    def write(self, name: Hashable, value: int) -> None:
        self.state.registers[self.program.slots[name]] = value

    def memory_of(self, region: Region) -> np.ndarray:
        """The bytes that the addresses in a region count from."""
        if region.peer is not None:
            return self.peers[region.peer].memories[region.memory]
        data = self._tensors[region.name].data if region.memory is Memory.GM else self.memories[region.memory]
        assert data is not None
        return data

    def views(self, execution: Execution) -> list[object]:
        site, o = execution
        return [
            footprint.view(self.memory_of(site.regions[footprint.operand]), getattr(o, footprint.operand))
            for footprint in execution.footprints
        ]

    def about_to_run(self, site: Site) -> Execution:
        """`site` with the values that the registers have now."""
        values: list[object] = []
        for argument in site.arguments:
            operand, kind, value = argument
            if isinstance(value, Address):
                values.append(wrap(site.regions[operand.name].address + value.offset + self.read(value.register)))
            elif isinstance(value, Register | Named):
                values.append(None if kind is Kind.RESULT else self.read(value))
            else:
                values.append(value if argument.constant is None else argument.constant)
        return Execution(site, site.bind(values, {name: self.read(name) for name in INITIAL_STATE}))

    def unpack(self, site: Site, packet: int) -> Execution:
        """`site` with the values that it was queued with."""
        count, start = len(site.arguments), packet + Packet.OPERANDS
        words = self.state.queues[start : start + count + len(INITIAL_STATE)].tolist()
        values: list[object] = list(words[:count])
        for position, (operand, kind, value) in enumerate(site.arguments):
            if kind is Kind.ADDRESS:
                values[position] = wrap(words[position] - self.read(base_of(site.regions[operand.name])))
            elif kind is Kind.TEXT:
                values[position] = value
        return Execution(site, site.bind(values, dict(zip(INITIAL_STATE, words[count:], strict=False))))

    def streams(self, count: int) -> list[np.ndarray]:
        """The events of each of the first `count` blocks that it ran."""
        events, ends = np.asarray(self.state.trace.words), self.state.stream_ends[:count].tolist()
        return [events[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def aligned_bytes(size: int) -> np.ndarray:
    size = round_up(size, _HOST_ALIGNMENT)
    spare = np.empty(size + _HOST_ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _HOST_ALIGNMENT
    return spare[start : start + size]


class Grid:
    def __init__(self, plan: Plan, executable: Executable, arguments: Arguments) -> None:
        self.plan, self.executable, self.arguments = plan, executable, arguments
        self.sites = executable.numbering.sites
        self.queue_depth = int(executable.numbering.platform.value("core.queue_depth"))
        self.packet_size = max(program.packet_size for program in plan.programs)
        self.thread_trace: Callable[[], ThreadTrace | None] = lambda: None
        self.slot_values = self._slot_values()
        self.cores = [
            HostCore(self, team, position) for team in range(plan.teams) for position in range(len(plan.programs))
        ]
        for core in self.cores:
            core.connect(self.cores[core.state.team * len(plan.programs) :][: len(plan.programs)])
        self.machine = Machine(
            cores=tuple(core.state for core in self.cores),
            team_size=len(plan.programs),
            blocks=len(plan.window),
            order=zeros(0) if plan.window == range(plan.blocks) else np.array(plan.window, np.int64),
            visits=zeros(len(self.sites) + 1),
            queue_depth=self.queue_depth,
            packet_size=self.packet_size,
            signal_nodes=pool(1024),
        )

    def _slot_values(self) -> dict[Hashable, int]:
        values: dict[Hashable, int] = {Named(name): value for name, value in self.arguments.scalars.items()}
        values[Named(BLOCK_COUNT)] = self.plan.blocks
        for name, binding in self.arguments.tensors.items():
            region = self.executable.numbering.tensors[name]
            values[base_of(region)] = binding.host_address
            values[size_of(region, Use.READ)] = binding.size
            values[size_of(region, Use.WRITE)] = (
                binding.size if binding.is_writable or not self.executable.mode.values else 0
            )
        return values

    @property
    def current(self) -> HostCore:
        return self.cores[self.machine.turn]

    def first_packet(self, core: HostCore, pipe: int) -> int:
        return place_in_queue(self.machine, core.state, pipe, 0) * self.packet_size

    def stamp_of_first(self, core: HostCore, pipe: int) -> int:
        return core.state.queues[self.first_packet(core, pipe) + Packet.STAMP]

    def first_in_queue(self, core: HostCore, pipe: int) -> Execution:
        packet = self.first_packet(core, pipe)
        return core.unpack(self.sites[core.state.queues[packet + Packet.SITE]], packet)

    def grow_pools(self) -> None:
        checks = self.machine.checks
        pools = [self.machine.signal_nodes, self.current.state.trace]
        if self.machine.checking:
            pools += [checks.reports, checks.combs, checks.accesses, checks.rivals]
        for each in pools:
            if each.wanted > len(each.words):
                words = np.empty(2 * each.wanted, np.int64)
                words[: len(each.words)] = each.words
                each.words = words.data

    def trace(self) -> LaunchTrace:
        plan, traces = self.plan, {}
        order = np.argsort(self.machine.order).tolist() if len(self.machine.order) else range(len(plan.window))
        for program in dict.fromkeys(plan.programs):
            teams: list[list[list[np.ndarray]]] = [[] for _ in range(plan.teams)]
            for core in self.cores:
                if core.program is program:
                    teams[core.state.team].append(core.streams(self.machine.wave))
            streams = [waves[turn // plan.teams] for turn in order for waves in teams[turn % plan.teams]]
            function = program.body.function
            traces[function.core] = FunctionTrace(function, program.constants, program.varying, streams)
        cube, vector = traces.get(CoreKind.CUBE), traces.get(CoreKind.VECTOR)
        return LaunchTrace(len(plan.window), plan.vector_cores, cube, vector, self.thread_trace())
