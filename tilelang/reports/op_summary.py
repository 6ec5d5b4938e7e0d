"""Launches as rows of the vendor profiler's `op_summary` table."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from backend_sim.detail.accounts import Cause
from backend_sim.timing.chip import CUBE, VECTOR
from backend_sim.timing.ticks import ticks_of
from isa_spec.listing import Role
from isa_spec.machine import Core
from tilelang.reports.detail import LaunchDetail

_PIPES = {
    "aic": {"mac": "cube.m", "scalar": "cube.s", "mte1": "cube.mte1", "mte2": "cube.mte2", "fixpipe": "cube.fix"},
    "aiv": {"vec": "vector.v", "scalar": "vector.s", "mte2": "vector.mte2", "mte3": "vector.mte3"},
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def op_summary(launches: Iterable[LaunchDetail]) -> str:
    rows = list(_rows(launches))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([*(row.keys() for row in rows[:1]), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return round(value, 6)


def _rows(launches: Iterable[LaunchDetail]) -> Iterator[dict[str, Any]]:
    now = 0.0
    for launch in launches:
        kernel, trace = launch.detail.subject.kernel, launch.events.traces[launch.number]
        is_mixed = trace.cube is not None and trace.vector is not None
        per_block = 1 if trace.cube else trace.vector_cores
        row: dict[str, Any] = {
            "Op Name": kernel.name + f"_{launch.number}" * (len(launch.detail.launches) > 1),
            "OP Type": kernel.name,
            "Task Type": "MIX_AIC" if is_mixed else "AI_CORE" if trace.cube else "AI_VECTOR_CORE",
            "Task Start Time(us)": now,
            "Task Duration(us)": launch.timing.duration_us,
            "Task Wait Time(us)": 0,
            "Block Dim": launch.timing.blocks * per_block,
            "Mix Block Dim": launch.timing.blocks * trace.vector_cores * is_mixed,
            **_tensors(launch),
            **_core_columns(launch, "aic", CUBE),
            **_core_columns(launch, "aiv", VECTOR),
        }
        all_cycles = launch.timing.duration_us * kernel.platform.clock_mhz * kernel.platform.cube_cores
        yield row | {"cube_utilization(%)": 100 * row["aic_total_cycles"] / all_cycles if all_cycles else 0}
        now += launch.timing.duration_us


def _tensors(launch: LaunchDetail) -> dict[str, str]:
    subject, columns = launch.detail.subject, {}
    signature = subject.kernel.signature
    for side, role in (("Input", Role.INPUT), ("Output", Role.OUTPUT)):
        tensors = [each for each in signature.tensors.values() if each.role is role]
        columns[f"{side} Shapes"] = ";".join(
            ",".join(map(str, signature.shape_of(each, subject.scalars))) for each in tensors
        )
        columns[f"{side} Data Types"] = ";".join(
            each.dtype.long_name.upper().replace("FLOAT32", "FLOAT") for each in tensors
        )
        columns[f"{side} Formats"] = ";".join("ND" for _ in tensors)
    return columns


def _core_columns(launch: LaunchDetail, prefix: str, kind: int) -> dict[str, float]:
    """A core's time runs from its first block's start to its last one's end."""
    events, rows = launch.events, launch.rows[launch.events.kind[launch.rows] == kind]
    ends = dict(
        zip(
            events.core[rows[events.is_end[rows]]].tolist(),
            events.left[rows[events.is_end[rows]]].tolist(),
            strict=True,
        )
    )
    stretch = launch.span_us / launch.sampled_span_us if ends and launch.sampled_span_us else 0
    total = (
        sum(events.us(end - events.launch_starts[launch.number]) - launch.start_us for end in ends.values()) * stretch
    )
    mean = total / (len(ends) or 1)
    columns = {"aicore_time(us)" if kind == CUBE else "aiv_time(us)": mean}
    columns[f"{prefix}_total_cycles"] = round(total * events.platform.clock_mhz)
    sample = events.timing.launches[launch.number]
    for name, pipe in _PIPES[prefix].items():
        time = sample.pipes.get(pipe, 0) * sample.duration_us * stretch
        columns |= {f"{prefix}_{name}_time(us)": time, f"{prefix}_{name}_ratio": time / mean if mean else 0}
    columns[f"{prefix}_icache_miss_rate"] = _miss_rate(launch, kind)
    return columns


def _miss_rate(launch: LaunchDetail, kind: int) -> float:
    """Misses, as the time spent fetching counts them, for each instruction that ran."""
    events, stalls = launch.events, launch.detail.accounts.stalls
    own = (events.launch[stalls.row] == launch.number) & (events.kind[stalls.row] == kind)
    fetches = stalls.length[own & (stalls.cause == Cause.INSTRUCTION_FETCH)]
    misses = (fetches // max(ticks_of(events.platform, "instruction_cache.latency"), 1)).sum()
    functions = [each for each in launch.functions if (each.core is Core.CUBE) == (kind == CUBE)]
    executed = sum(
        events.executions[site.number] for site in events.sites if any(site.function is each for each in functions)
    )
    return float(misses / executed) if executed else 0.0
