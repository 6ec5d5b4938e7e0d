"""What each instruction and each source line costs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend_sim.detail.accounts import CAUSE_NAMES, Cause
from backend_sim.timing.actions import Step
from backend_sim.timing.chip import CUBE, VECTOR
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from isa_spec.machine import Core
from isa_spec.printer import format_instruction
from tilelang.reports import words
from tilelang.reports.detail import Detail

_MOST_INSTRUCTIONS = 20
_LOSSES: dict[int, str] = {
    Step.VECTOR: "bank conflict",
    Step.TRANSFER: "memory",
    Step.ELEMENT: "memory",
    Step.WORK: "L1 contention",
}


def hotspots(detail: Detail) -> dict[str, list[dict[str, Any]]]:
    sites, costs = detail.events.sites, site_costs(detail)
    by_line = defaultdict(list)
    for site in sites:
        by_line[site.location].append(costs[site.number])
    lines = [words.place(location) | _summed(each) for location, each in by_line.items()]
    instructions = [
        {"instruction": format_instruction(site.instruction), "pipe": f"{site.function.core}.{site.pipe}"}
        | words.place(site.location)
        | costs[site.number]
        for site in sorted(sites, key=lambda site: _rank(costs[site.number]))[:_MOST_INSTRUCTIONS]
    ]
    return {"lines": sorted(lines, key=_rank), "costliest_instructions": instructions}


def _rank(cost: dict[str, Any]) -> tuple[float, float]:
    return -cost["critical_us"], -cost["busy_us"]


def site_costs(detail: Detail) -> list[dict[str, Any]]:
    """By site. `busy_us` and `stalls` are means over the cores of its kind."""
    events, path, stalls = detail.events, detail.path, detail.accounts.stalls
    count, causes = len(events.sites), len(CAUSE_NAMES)
    kinds = np.array([CUBE if site.function.core is Core.CUBE else VECTOR for site in events.sites], int)
    per_core = np.array([detail.mean_us(np.ones(()), kind) for kind in (CUBE, VECTOR)])[kinds]
    scalar = events.scalar_cycles * float(TICKS_PER_CYCLE)
    critical = events.by_site(path.work + path.signalling)[:count]
    for kind in (CUBE, VECTOR):  # scalar instructions have no events, so they share what the path has of them
        critical += (
            (kinds == kind) * scalar * path.scalar[events.kind == kind].sum() / (scalar[kinds == kind].sum() or 1)
        )
    busy, lost = (
        (events.by_site(events.busy)[:count] + scalar) * per_core,
        events.by_site(events.lost)[:count] * per_core,
    )
    stalled = np.bincount(events.site[stalls.row] * causes + stalls.cause, stalls.length, (count + 1) * causes)
    stalled = stalled.reshape(-1, causes)[:count] * per_core[:, None]
    stalled[:, Cause.FULL_QUEUE] = 0  # the scalar unit ran ahead, which is no fault of the line that it reached
    costs = []
    for site in range(count):
        waits = {CAUSE_NAMES[cause]: float(stalled[site, cause]) for cause in np.flatnonzero(stalled[site])}
        if lost[site]:
            waits[_LOSSES.get(events.actions[site].step, "contention")] = float(lost[site])
        times = {"critical_us": detail.us(critical[site]), "busy_us": float(busy[site])}
        costs.append({"count": int(events.executions[site]), **times, "stalls": waits})
    return costs


def _summed(costs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    stalls: Counter[str] = sum((Counter(cost["stalls"]) for cost in costs), Counter())
    totals = {name: sum(cost[name] for cost in costs) for name in ("count", "critical_us", "busy_us")}
    return {**totals, "stalls": dict(stalls.most_common())}
