"""The host side of the timing model: it tells the executor what to record, and times what was recorded."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from backend_sim import progress
from backend_sim.findings import KernelFault
from backend_sim.native import view, zeros
from backend_sim.simt.counters import ThreadCounters, weighted_sum
from backend_sim.timing import blocks, deadlock, engine, instruction_cache, log
from backend_sim.timing.actions import END, PIPE_NUMBERS, Action, Actions
from backend_sim.timing.chip import CUBE, PIPES_PER_CORE, VECTOR, Chip, Program
from backend_sim.timing.placement import place_tensors
from backend_sim.timing.result import LaunchTiming, Timing
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks_of
from backend_sim.trace import FunctionTrace, LaunchTrace
from isa_spec.formula import Number
from isa_spec.listing import Function, Instruction, Listing
from isa_spec.machine import PIPES, Core
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform
from isa_spec.record import Effect, Operands

_WINDOWS_PER_CALL = 100_000
"""Native code returns this often, so that Ctrl-C is heard."""
_NO_PROGRAM = Program()
_KINDS = ((Core.CUBE, CUBE), (Core.VECTOR, VECTOR))
_PIPE_NAMES = [
    (f"{core}.{pipe}", kind, kind * PIPES_PER_CORE + PIPE_NUMBERS[pipe])
    for core, kind in _KINDS
    for pipe in PIPES[core]
]


class LaunchLog(NamedTuple):
    trace: LaunchTrace
    programs: tuple[Program, ...]
    rows: np.ndarray
    """As `log` lays them out."""
    start: int
    end: int


class TimingModel:
    """A `trace.Probe` for one listing on one platform. Threads may share it, and no run affects another."""

    scalar_cycle = TICKS_PER_CYCLE

    def __init__(self, listing: Listing, platform: Platform) -> None:
        self.platform = platform
        self._actions = Actions(listing, platform)
        self._tables: dict[str, tuple[Action, ...]] = {}
        self._addresses: dict[str, np.ndarray] = {}

    def scalar_cycles(self, function: Function, instruction: Instruction) -> int:
        opcode = instruction.opcode
        if opcode.effect is Effect.WORK:
            return int(self.platform.value("core.issue"))
        return round(1 / self.platform.rate(opcode.cost.key))

    def columns(self, function: Function, instruction: Instruction, o: Operands) -> Sequence[Number] | None:
        return self._actions.columns(function, instruction, o)

    def time(
        self,
        launches: Sequence[LaunchTrace],
        tensors: Mapping[str, tuple[int, int]],
        warm_l2: bool,
        logs: list[LaunchLog] | None = None,
    ) -> Timing:
        """Time launches that run one after another. `tensors` gives each tensor's address and size in bytes.

        If `logs` is given, the times of every instruction are added to it.
        A trace that cannot finish, as when a full queue keeps a set from being issued, raises `KernelFault`.
        """
        with _borrowed_chip(self.platform) as chip:
            blocks.reset_cores(chip)
            place_tensors(chip.memory, self._actions.tensors, tensors, warm_l2)
            chip.scalar_cycle = self.scalar_cycle
            ends, tallies = [0], [_Tally.of(chip)]
            parts, threads = [], list[ThreadCounters]()
            for launch in launches:
                chip.moved = zeros(2 * len(self._actions.tensors))
                chip.programs = (self.program(launch.cube), self.program(launch.vector))
                if logs is not None:  # no event is shorter than its header
                    words = sum(len(program.events) for program in chip.programs)
                    chip.log.rows, chip.log.used = zeros(words // engine.EVENT_HEADER * log.ROW), 0
                ends.append(self._run(chip, launch, ends[-1], threads))
                tallies.append(_Tally.of(chip))
                parts.append(self._launch_timing(chip, ends[-1] - ends[-2], tallies[-1].busy - tallies[-2].busy))
                if logs is not None:
                    rows = np.asarray(chip.log.rows)[: chip.log.used].reshape(-1, log.ROW)
                    logs.append(LaunchLog(launch, chip.programs, rows, ends[-2], ends[-1]))
            timing = self._timing(chip, ends[-1], tallies[-1], parts, tensors)
            return replace(timing, threads=weighted_sum((each, 1) for each in threads)) if threads else timing

    def _run(self, chip: Chip, launch: LaunchTrace, now: int, threads: list[ThreadCounters]) -> int:
        """Returns when the launch ends."""
        has_cube, vector_cores = launch.cube is not None, launch.vector_cores if launch.vector else 0
        spread = not has_cube and vector_cores == 1
        teams_per_ai_core = VECTOR_CORES_PER_CUBE if spread else 1
        chip.blocks = max(launch.blocks, 0) if has_cube or vector_cores else 0
        chip.vector_cores = vector_cores
        chip.team_count = min(chip.blocks, self.platform.cube_cores * teams_per_ai_core)
        further_ai_cores = max(math.ceil(chip.team_count / teams_per_ai_core) - 1, 0)
        now += ticks_of(self.platform, "launch.start") + further_ai_cores * ticks_of(self.platform, "launch.per_core")
        if launch.threads and launch.vector:
            from backend_sim.simt.timing import time_calls  # it builds on this package

            threads.append(time_calls(launch.threads, chip, self.platform, len(launch.vector.varying)))
        blocks.begin_launch(chip, has_cube, spread, now)
        while not engine.run(chip, _WINDOWS_PER_CALL):
            progress.tell("timing", chip.blocks_done, chip.blocks)
            chip.memory.l2.make_room()
        if chip.blocks_done < chip.blocks:
            raise KernelFault([deadlock.explain(chip, launch)])
        return chip.finished

    def program(self, trace: FunctionTrace | None) -> Program:
        if trace is None or not len(trace.streams):
            return _NO_PROGRAM
        function = trace.function
        if function.name not in self._addresses:
            instructions = (line for line in function.body if isinstance(line, Instruction))
            self._tables[function.name] = (END, *(self._actions.of(function, line) or END for line in instructions))
            self._addresses[function.name] = instruction_cache.addresses(function, self.platform)
        return Program(
            actions=self._tables[function.name],
            addresses=self._addresses[function.name],
            columns=trace.constants.shape[1],
            constants=view(np.require(trace.constants, requirements=["C", "W"])),
            varying=np.require(trace.varying, requirements=["C", "W"]),
            events=np.concatenate(trace.streams),
            starts=np.cumsum([0, *map(len, trace.streams)]),
        )

    def _launch_timing(self, chip: Chip, duration: int, busy: np.ndarray) -> LaunchTiming:
        cores = chip.team_count * (len(chip.programs[CUBE].actions) > 0), chip.team_count * chip.vector_cores
        names, moved = [tensor.name for tensor in self._actions.tensors], chip.moved.tolist()
        read, written = (
            {name: size for name, size in zip(names, moved[way::2], strict=True) if size} for way in (0, 1)
        )
        return LaunchTiming(self._us(duration), chip.blocks, read, written, _shares(busy, cores, duration))

    def _timing(
        self,
        chip: Chip,
        end: int,
        tally: "_Tally",
        launches: Sequence[LaunchTiming],
        placement: Mapping[str, tuple[int, int]],
    ) -> Timing:
        memory = chip.memory
        return Timing(
            duration_us=self._us(end),
            cycles=-(-end // TICKS_PER_CYCLE),
            launch_durations_us=tuple(launch.duration_us for launch in launches),
            gm_read_bytes=memory.read_bytes,
            gm_written_bytes=memory.written_bytes,
            hbm_bytes=memory.hbm.sectors << memory.sector_shift,
            l2_hit_rate=1 - memory.missed_sectors / memory.read_sectors if memory.read_sectors else 0.0,
            pipes=_shares(tally.busy, tally.cores, end),
            cores={str(core): tally.cores[kind] for core, kind in _KINDS if tally.cores[kind]},
            instructions=chip.events,
            launches=tuple(launches),
            placement=placement,
        )

    def _us(self, ticks: int) -> float:
        return ticks / (TICKS_PER_CYCLE * self.platform.clock_mhz)


class _Tally(NamedTuple):
    """By kind of core, so far: each pipe's busy cycles, and how many cores ran."""

    busy: np.ndarray
    cores: Sequence[int]

    @classmethod
    def of(cls, chip: Chip) -> "_Tally":
        busy, cores = zeros(len(Core) * PIPES_PER_CORE), zeros(len(Core))
        engine.sum_busy(chip, busy, cores)
        return cls(np.asarray(busy), cores.tolist())


def _shares(busy: np.ndarray, cores: Sequence[int], duration: int) -> dict[str, float]:
    cycles, counts = duration / TICKS_PER_CYCLE, busy.tolist()
    return {name: counts[at] / (cores[kind] * cycles or 1) for name, kind, at in _PIPE_NAMES if cores[kind]}


@lru_cache(maxsize=8)
def _idle_chips(platform: Platform) -> SimpleQueue[Chip]:
    return SimpleQueue()


@contextmanager
def _borrowed_chip(platform: Platform) -> Iterator[Chip]:
    """A chip takes milliseconds to build, so runs reuse them. One that a run left midway is dropped."""
    idle = _idle_chips(platform)
    try:
        chip = idle.get_nowait()
    except Empty:
        chip = Chip(platform)
    yield chip
    chip.programs = ()
    chip.log.rows = zeros(0)
    chip.memory.l2.pages = zeros(0)
    idle.put(chip)
