"""The figures of a full report, as they stand in its JSON. docs/profiler.md defines each."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from backend_sim.detail.accounts import CAUSE_NAMES, Cause, CoreAccount
from backend_sim.timing.actions import PIPE_NUMBERS, SCALAR, Step
from backend_sim.timing.chip import CUBE, VECTOR
from isa_spec.machine import PIPES, Core, Pipe
from tilelang.reports import simt
from tilelang.reports.advice.case import Case
from tilelang.reports.caveats import caveats
from tilelang.reports.detail import Detail
from tilelang.reports.hotspots import hotspots

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile

KINDS = {Core.CUBE: CUBE, Core.VECTOR: VECTOR}
COUNTERS: Mapping[str, Callable[[Profile], Mapping[str, float] | None]] = {"Threads": simt.counters}
"""Further sections, by title. Each gives named numbers, or None for a kernel that it has nothing to say about."""


def figures(profile: Profile) -> dict[str, Any]:
    detail = profile.detail
    sections = ((title, counters(profile)) for title, counters in COUNTERS.items())
    pipe_time = _pipe_time(detail)
    return {
        "limits": _limits(profile),
        "pipe_time": pipe_time,
        "core_time": [_core_time(detail, core) for core in detail.accounts.cores],
        "traffic": _traffic(profile),
        "bank_conflicts": _bank_conflicts(detail),
        "overlap": _overlap(detail),
        "waves": [_waves(each.timing.blocks, each.capacity) for each in detail.launches],
        "hand_offs": _hand_offs(pipe_time),
        "fusion": _fusion(profile),
        "critical_path": _critical_path(detail),
        **hotspots(detail),
        "thread_lines": simt.lines(profile),
        "counters": {title: dict(counters) for title, counters in sections if counters},
        "sampled": detail.recording.is_sample,
        "caveats": list(caveats(detail)),
    }


def _limits(profile: Profile) -> dict[str, Any]:
    """Without a source, the issue bound is the only one."""
    detail, bound = profile.detail, profile.bound
    times = {"issue": detail.us(detail.accounts.busy[:, SCALAR].max())}
    parts = {}
    if bound is not None:
        times |= {"compute": max(bound.cube_us, bound.vector_us), "data": bound.memory_us}
        parts = {"cube_us": bound.cube_us, "vector_us": bound.vector_us}
        parts |= {"cube_operations": bound.cube_operations, "vector_operations": bound.vector_operations}
    binding = max(times, key=times.__getitem__) if bound else None
    launch_us = sum(launch.start_us for launch in detail.launches)
    bounds = {f"{name}_us": times.get(name) for name in ("compute", "data", "issue")}
    return {**bounds, "binding": binding, **parts, "launch_us": launch_us}


def _pipe_time(detail: Detail) -> dict[str, dict[str, Any]]:
    accounts, times = detail.accounts, {}
    for core, kind in KINDS.items():
        numbers = [each.number for each in detail.cores(kind)]
        for pipe in PIPES[core] if numbers else ():
            busy = float(detail.mean_us(accounts.busy[numbers, PIPE_NUMBERS[pipe]].sum(), kind))
            by_cause = detail.mean_us(accounts.stalled[numbers, PIPE_NUMBERS[pipe]].sum(0), kind)
            stalls = {CAUSE_NAMES[cause]: float(by_cause[cause]) for cause in np.argsort(-by_cause) if by_cause[cause]}
            idle = detail.timing.duration_us - busy - sum(stalls.values())
            times[f"{core}.{pipe}"] = {
                "busy_us": busy,
                "stalled_us": sum(stalls.values()),
                "idle_us": idle,
                "stalls": stalls,
            }
    return times


def _core_time(detail: Detail, core: CoreAccount) -> dict[str, Any]:
    times = {
        f"{name}_us": detail.us(getattr(core, name)) for name in ("busy", "stalled", "idle", "computing", "finished")
    }
    return {"core": core.name, "blocks": core.blocks, **times, "total_us": detail.timing.duration_us}


def _traffic(profile: Profile) -> dict[str, Any]:
    bound, timing = profile.bound, profile.timing
    least = bound.input_bytes + bound.output_bytes if bound else None
    tensors = {
        name: {
            "read_bytes": sum(launch.read_bytes.get(name, 0) for launch in timing.launches),
            "written_bytes": sum(launch.written_bytes.get(name, 0) for launch in timing.launches),
        }
        for name in timing.placement
    }
    sustained = profile.duration_us * 1e-6 * profile.platform.hbm_bandwidth
    return {
        "minimum_bytes": least,
        "over_minimum": timing.gm_bytes / least if least else None,
        "hbm_use": timing.hbm_bytes / sustained if sustained else 0.0,
        "tensors": tensors,
    }


def _bank_conflicts(detail: Detail) -> dict[str, float]:
    events = detail.events
    vector = events.step == Step.VECTOR
    lost, busy = events.lost[vector].sum(), events.busy[events.pipe == PIPE_NUMBERS[Pipe.V]].sum()
    return {"lost_us": float(detail.mean_us(lost, VECTOR)), "share": float(lost / busy) if busy else 0.0}


def _overlap(detail: Detail) -> dict[str, float]:
    """Of the shorter of copying and computing, the share that the other hides."""
    shares = {}
    for core, kind in KINDS.items():
        if shorter := sum(min(each.computing, each.copying) for each in detail.cores(kind)):
            shares[str(core)] = sum(each.overlapped for each in detail.cores(kind)) / shorter
    return shares


def _waves(blocks: int, capacity: int) -> dict[str, int]:
    waves = math.ceil(blocks / capacity)
    return {"blocks": blocks, "capacity": capacity, "waves": waves, "last_wave": blocks - max(waves - 1, 0) * capacity}


def _hand_offs(pipe_time: Mapping[str, Mapping[str, Any]]) -> dict[str, float] | None:
    def waits(core: Core, cause: Cause) -> float:
        own = (times["stalls"] for pipe, times in pipe_time.items() if pipe.startswith(core))
        return max((stalls.get(CAUSE_NAMES[cause], 0.0) for stalls in own), default=0.0)

    cube, vector = waits(Core.CUBE, Cause.VECTOR_CORES), waits(Core.VECTOR, Cause.CUBE_CORE)
    return {"cube_waits_us": cube, "vector_waits_us": vector} if cube or vector else None


def _fusion(profile: Profile) -> dict[str, float] | None:
    """Against the same work done in turn, and for a whole-tensor kernel against a launch for each statement."""
    detail, case = profile.detail, Case(profile)
    gains: dict[str, float] = {}
    cube, vector = (detail.cores(kind) for kind in (CUBE, VECTOR))
    if any(each.computing for each in cube) and any(each.computing for each in vector):
        serial = sum(detail.us(fmean(each.computing + each.copying for each in cores)) for cores in (cube, vector))
        fused = sum(launch.span_us for launch in detail.launches)
        gains |= {"serial_us": serial, "gain": 1 - fused / serial}
    source = case.source
    if source and case.is_whole_tensor and len(source.kernel.body) > 1 and "fuse" not in source.options.disabled:
        unfused = case.with_ir(source.kernel, replace(source.options, disabled=source.options.disabled | {"fuse"}))
        if unfused is not None and unfused != profile.duration_us:
            gains |= {"unfused_us": unfused, "gain_over_unfused": 1 - profile.duration_us / unfused}
    return gains or None


def _critical_path(detail: Detail) -> dict[str, float]:
    events, path = detail.events, detail.path
    parts = {"launch": float(path.launching), "sync latency": float(path.signalling.sum())}
    for core, kind in KINDS.items():
        own = events.kind == kind
        by_pipe = np.bincount(events.pipe[own], path.work[own], len(Pipe))
        by_pipe[SCALAR] += path.scalar[own].sum()
        parts |= {f"{core}.{pipe}": by_pipe[number] for pipe, number in PIPE_NUMBERS.items()}
    return {name: detail.us(ticks) for name, ticks in sorted(parts.items(), key=lambda item: -item[1]) if ticks}
