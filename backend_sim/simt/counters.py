"""What threads did, line by line."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backend_sim.trace import ThreadTrace
from isa_spec.listing import Location
from isa_spec.simt import register_budget


class Counter(IntEnum):
    """Cycles are those that warps spent, added over all of them."""

    GM_REQUESTS = 0
    """Loads and stores by a warp."""
    GM_LINES = 1
    """The lines that those touched."""
    GM_BYTES = 2
    CACHED_LINES = 3
    """Lines that loads looked for in the data cache."""
    CACHE_HITS = 4
    BANK_CONFLICTS = 5
    """Passes over UB beyond the first of each access."""
    GM_ATOMICS = 6
    UB_ATOMICS = 7
    """By a warp."""
    ATOMIC_CONFLICTS = 8
    """Lanes' updates that queued behind another lane of the same warp."""
    ATOMIC_WAIT_CYCLES = 9
    STACK_LINES = 10
    LOAD_WAIT_CYCLES = 11
    BARRIER_WAIT_CYCLES = 12


@dataclass(frozen=True)
class FunctionReport:
    name: str
    location: Location | None
    threads: int
    bounds: int
    registers: int
    register_budget: int
    stack_bytes: int


@dataclass(frozen=True)
class ThreadCounters:
    functions: tuple[FunctionReport, ...]
    lines: Mapping[Location | None, Mapping[str, float]]
    """By source line: each `Counter` in lower case, the `instructions` that warps ran, their `active_lanes`,
    and how many were `divisions`."""
    calls: float
    cycles: float
    """Of all calls together."""
    launch_cycles: float
    """The part of those that passed before a call's last warp had started."""

    def total(self, name: str) -> float:
        return sum(counts.get(name, 0) for counts in self.lines.values())

    @classmethod
    def of(cls, trace: ThreadTrace, table: np.ndarray, launch_cycles: int, cycles: int) -> "ThreadCounters":
        lines: dict[Location | None, dict[str, float]] = defaultdict(lambda: defaultdict(int))
        names = ["instructions", "active_lanes", *(counter.name.lower() for counter in Counter)]
        rows = np.column_stack([trace.executions, trace.active_lanes, table]).tolist()
        reports = []
        for function in trace.functions.values():
            for line in function.lines:
                for name, count in zip(names, rows[line.number], strict=True):
                    if count:
                        lines[line.location][name] += count
                if line.instruction.opcode.cost.key == "simt_divide":
                    lines[line.location]["divisions"] += rows[line.number][0]
            call, needs = function.call, function.resources
            sizes = call.threads, call.bounds, needs.registers, register_budget(call.bounds), needs.stack_bytes
            reports.append(FunctionReport(call.function.name, function.location, *sizes))
        plain = {location: dict(counts) for location, counts in lines.items()}
        return cls(tuple(reports), plain, len(trace.streams), cycles, launch_cycles)


def weighted_sum(terms: Iterable[tuple["ThreadCounters | None", float]]) -> ThreadCounters | None:
    present = [(each, weight) for each, weight in terms if each is not None]
    if not present:
        return None
    lines: dict[Location | None, dict[str, float]] = defaultdict(dict)
    for each, weight in present:
        for location, counts in each.lines.items():
            for name, count in counts.items():
                lines[location][name] = lines[location].get(name, 0) + count * weight
    totals = {
        name: sum(getattr(each, name) * weight for each, weight in present)
        for name in ("calls", "cycles", "launch_cycles")
    }
    functions = tuple(dict.fromkeys(report for each, _ in present for report in each.functions))
    return ThreadCounters(functions, dict(lines), **totals)
