"""A lower bound on one configuration's time, from its instructions and loops, without running them.

All blocks and all trips of a loop are evaluated at once, as the axes of NumPy arrays. Whatever depends on loaded
data is left out, which can only lower the bound.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks_of
from compiler.ir.nodes import Address, Const, Expr, Instr, Kernel, Launch, Scope, Var
from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.machine import Core, Memory, Pipe
from isa_spec.platform import Platform
from isa_spec.platform_keys import COST_PREFIX
from isa_spec.record import INITIAL_STATE, Effect
from tilelang.tuning.unrolling import MOST_POINTS, Unknown, Unrolling, value_of


class _Many(np.ndarray):
    """The values of a formula of `isa_spec` at many executions."""

    def minimum(self, other: Any) -> Any:
        return np.minimum(self, other)

    def maximum(self, other: Any) -> Any:
        return np.maximum(self, other)

    def choose(self, if_true: Any, if_false: Any) -> Any:  # type: ignore[override]
        return np.where(self, if_true, if_false).view(_Many)


@dataclass(frozen=True)
class Occupancy:
    least_us: float
    """The busiest pipe of the busiest core, or L2, summed over the launches."""
    serial_us: float
    """All pipes of the busiest core in turn. It is no bound, but hints at how much there is to overlap."""


def occupancy_of(kernel: Kernel, platform: Platform, scalars: Mapping[str, Any]) -> Occupancy:
    """`kernel` is the IR once instructions are selected, while each still names its mask."""
    sizes = {each: scalars.get(each.name) for each in (*kernel.symbols, *kernel.params) if isinstance(each, Var)}
    known = {var: np.array([value], var.dtype.numpy) for var, value in sizes.items() if value is not None}
    least = serial = 0.0
    for launch in kernel.body:
        if isinstance(launch, Launch):
            load = _Load(platform, launch, known)
            least, serial = least + load.least_cycles(), serial + load.serial_cycles()
    return Occupancy(least / platform.clock_mhz, serial / platform.clock_mhz)


class _Load:
    """Cycles on each pipe of each core. The last two axes of every array are the block and the vector core."""

    def __init__(self, platform: Platform, launch: Launch, known: Mapping[Var, np.ndarray]) -> None:
        self._platform, self._gm_bytes = platform, 0.0
        self._cycles: dict[Core, dict[Pipe, Any]] = defaultdict(lambda: defaultdict(float))
        scopes = [scope for scope in launch.body if isinstance(scope, Scope)]
        spread = launch.vector_cores == 1 and all(scope.core is Core.VECTOR for scope in scopes)
        self._teams = platform.vector_cores if spread else platform.cube_cores
        self._start = ticks_of(platform, "launch.start") / TICKS_PER_CYCLE
        try:
            blocks = min(int(value_of(launch.blocks, known)[0]), MOST_POINTS // 16)
        except Unknown:
            return
        further_cores = max(min(blocks, self._teams) * platform.cube_cores // self._teams - 1, 0)
        self._start += further_cores * ticks_of(platform, "launch.per_core") / TICKS_PER_CYCLE
        for scope in scopes if blocks > 0 else ():
            self._core, cores = scope.core, launch.vector_cores if scope.core is Core.VECTOR else 1
            indices = {launch.block: np.arange(blocks)[:, None], launch.sub_block: np.arange(cores)[None, :]}
            everywhere = np.ones((blocks, cores), bool)
            for stmt, runs, values in Unrolling().instructions(scope.body, {**known, **indices}, everywhere):
                if stmt.opcode.effect is Effect.WORK:
                    self._count(Pipe.S, runs * platform.value("core.issue"))
                    with suppress(Unknown):
                        self._count(stmt.opcode.pipe_of(stmt.form), runs * self._cycles_of(stmt, values, runs))

    def least_cycles(self) -> float:
        busiest = [self._busiest(cycles) for pipes in self._cycles.values() for cycles in pipes.values()]
        l2_bytes_per_cycle = self._platform.value("gm.l2_bandwidth") * 1e3 / self._platform.clock_mhz
        through_l2 = self._gm_bytes / l2_bytes_per_cycle if self._platform.l2_bytes else 0
        return max([through_l2, *busiest]) + self._start

    def serial_cycles(self) -> float:
        totals = (np.sum(list(pipes.values()), axis=0) for pipes in self._cycles.values())
        return self._start + math.fsum(map(self._busiest, totals))

    def _busiest(self, by_block: np.ndarray) -> float:
        teams = np.arange(len(by_block)) % self._teams
        return max(float(np.bincount(teams, one_core).max()) for one_core in by_block.T)

    def _count(self, pipe: Pipe, cycles: np.ndarray) -> None:
        self._cycles[self._core][pipe] += cycles.reshape(-1, *cycles.shape[-2:]).sum(0)

    def _cycles_of(self, stmt: Instr, values: Mapping[Var, np.ndarray], runs: np.ndarray) -> np.ndarray:
        opcode, platform, state = stmt.opcode, self._platform, dict[str, Any](INITIAL_STATE)
        if stmt.mask:
            lanes = _operand(stmt.mask.lanes, values)
            state |= {"mask_count": lanes} if stmt.mask.counter else {"mask_top": lanes}
        elif opcode.pipe_of(stmt.form) is Pipe.V:
            state["mask_top"] = 1  # the least of the masks that the core may hold
        operands = zip(opcode.operands, stmt.operands, strict=True)
        memories = {operand.name: given.buffer.memory for operand, given in operands if isinstance(given, Address)}
        bound = opcode.bind(platform.arch, stmt.form, [_operand(given, values) for given in stmt.operands], state)
        footprints = opcode.footprints(bound)
        written = next((memories[each.operand] for each in footprints if Use.WRITE in each.use), None)
        into = written if isinstance(written, Memory) else None
        dtypes: list[DType | None] = [suffix for suffix in stmt.form if isinstance(suffix, DType)]
        rate = min(platform.rate(opcode.cost.key, dtype, into) for dtype in dtypes or [None])
        cycles = np.asarray(opcode.cost.work(bound)) / rate
        for each in footprints:
            if memories[each.operand] is Memory.GM and isinstance(each, Strided):
                bursts = np.asarray(math.prod(count for count, _ in each.loops))
                self._gm_bytes += float((runs * (bursts * np.asarray(each.run))).sum())
                apart = np.asarray(each.loops[-1][1] != each.run if each.loops else False) & np.asarray(each.run > 0)
                cycles = np.maximum(cycles, bursts * apart * self._constant(opcode.cost.key, "request"))
        return np.where(cycles > 0, cycles + self._constant(opcode.cost.key, "overhead"), 0)

    def _constant(self, cost: str, name: str) -> float:
        constant = self._platform.constants.get(f"{COST_PREFIX}{cost}.{name}")
        return constant.value if constant else 0


def _operand(given: Expr | Address | str, values: Mapping[Var, np.ndarray]) -> Any:
    """Addresses and floats change no cost."""
    if not isinstance(given, Expr) or given.type.is_float:
        return 0
    return int(given.value) if isinstance(given, Const) else value_of(given, values).astype(np.int64).view(_Many)
