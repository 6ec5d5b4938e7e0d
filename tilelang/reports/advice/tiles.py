"""Advice on how the work is cut up: the size of tiles, and the number of blocks.

Neither needs another trace. Tiles k times as large pay each fixed cost a k-th as often, and k times as many cores
each get a k-th of the shared bandwidth, so a replay on a chip with those constants scaled stands in for both.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backend_sim.detail.recording import Change
from backend_sim.timing.actions import ROW_STRIDE, ROWS, RUN
from backend_sim.timing.chip import CUBE
from compiler.ir.nodes import Launch
from compiler.ir.traverse import find
from isa_spec.listing import Location
from isa_spec.machine import Memory, Pipe
from tilelang.reports import words
from tilelang.reports.advice.arguments import Arguments, fill
from tilelang.reports.advice.case import Advice, Case
from tilelang.reports.advice.memory import aligned
from tilelang.reports.detail import LaunchDetail

_FIXED_COSTS = (
    *("cost.*.overhead", "cost.*.latency", "core.*_latency", "launch.block"),
    *("gm.hbm_latency", "gm.hbm_loaded_delay", "gm.same_address"),
)
_FEEDING_THE_CUBE = ("cost.gm_to_l1.rate", "cost.l1_to_l0*.rate*", "gm.l2_bandwidth")
_SHARED = ("gm.hbm_bandwidth", "gm.l2_bandwidth")
_AMPLE_LOAD = 32 << 10
"""A copy of this size hides its latency."""
_LEAST_STEPS = 2
_FULL_ENOUGH = 0.85
_LEAST_GAIN_OF_BALANCE = 0.15
_RAGGED_GRID = 1.1
"""An allowance: the cube's tiles come in coarse sizes, so no grid of them divides the work exactly."""
_TRUSTED_SHARE = 0.5
"""Of a predicted gain: what a changed argument must achieve to be the advice instead."""


def small_tiles(case: Case) -> Iterator[Advice]:
    for launch in case.launches:
        rows, sizes = launch.loads if len(launch.loads[0]) else launch.transfers
        if not len(rows):
            continue
        typical = float(sizes.mean())
        reuse, growth = _room_to_grow(launch, typical)
        if growth < 2:
            continue
        (span,) = case.spans([launch], _resized(launch, growth, reuse))
        span *= 1 + min(growth / _steps(launch), 1) / 2  # larger tiles take longer to fill and drain the pipes
        place = case.detail.location(case.detail.costliest(rows, case.events.busy[rows]))
        problem = f"Small tiles: a copy moves only {words.size(typical)}, so fixed costs weigh heavily"
        if reuse > 1 and (bound := case.profile.bound) and bound.input_bytes:
            again = case.profile.timing.gm_read_bytes / bound.input_bytes
            problem = (
                f"Small tiles: a copy moves only {words.size(typical)}, and each input byte is loaded {again:.1f} times"
            )
        change = f"Make the tiles about {2 ** int(math.log2(growth))} times as large, at {words.lines(place)}"
        duration = case.duration_us - launch.span_us + span
        advice = case.predicted("small-tiles", case.starvation(launch) + problem, change, place, duration)
        if case.gains(advice.predicted_us):
            arguments = Arguments(case)
            yield arguments.realised(advice, arguments.larger_tiles(growth), "Make the tiles larger") or advice


def _room_to_grow(launch: LaunchDetail, typical: float) -> tuple[float, float]:
    """By how much the cube's output tile could grow in area, and all tiles in volume."""
    steps = _steps(launch)
    if not launch.multiplies:
        return 1, min(launch.room(Memory.UB), _AMPLE_LOAD / typical, steps / _LEAST_STEPS)
    outputs = _most_on_a_core(launch, launch.working(Pipe.FIX))
    accumulators = sum(math.prod(each.shape[-2:]) * each.dtype.size for each in launch.buffers(Memory.L0C))
    room = launch.events.platform.capacity[Memory.L0C] / (accumulators or math.inf)
    area = max(min(room, launch.room(Memory.UB), launch.room(Memory.L1) ** 2, outputs), 1)
    side = math.sqrt(area)
    depth = min(launch.room(Memory.L1) / side, 2 * _AMPLE_LOAD / typical / side, steps / max(outputs, 1) / _LEAST_STEPS)
    return area, area * max(depth, 1)


def _steps(launch: LaunchDetail) -> float:
    """How many tiles the busiest core goes through."""
    return _most_on_a_core(launch, launch.transfers[0]) * launch.span_us / launch.sampled_span_us


def _most_on_a_core(launch: LaunchDetail, rows: np.ndarray) -> int:
    events = launch.events
    return int(np.bincount(events.core[rows] * len(events.sites) + events.site[rows]).max(initial=0))


def _resized(launch: LaunchDetail, growth: float, reuse: float) -> Change:
    """A chip on which the same instructions take as long as they would with tiles of another size."""
    events, (rows, sizes), side = launch.events, launch.transfers, math.sqrt(reuse)
    run = events.column(RUN, rows)
    bursts = np.where(events.column(ROW_STRIDE, rows) == run, 1, events.column(ROWS, rows))
    request = events.platform.value("gm.request")
    longer = min(max(request * bursts.sum() / sizes.sum(), 1), growth / side) if growth > 1 else 1
    scale = dict.fromkeys(_FIXED_COSTS, 1 / growth) | dict.fromkeys(_FEEDING_THE_CUBE, side)
    scale |= {"cost.*.*request": 1 / longer, "cost.gm_to_l1.request": 1 / (longer * side)}
    if (
        growth > 1
        and (sector := events.platform.value("gm.sector")) > run.min()
        and not (sector % run).any(where=run < sector)
    ):
        scale |= aligned(events.platform)  # rows that are a fraction of a sector are misaligned only for being short
    return Change(scale=scale, scalar_time=1 / growth)


def too_few_blocks(case: Case) -> Iterator[Advice]:
    events, platform = case.events, case.platform
    for launch in case.launches:
        working = launch.rows[events.works[launch.rows] & (events.kind[launch.rows] == launch.kind)]
        active = len(np.unique(events.core[working]))
        cores, kind = (platform.cube_cores, "cube") if launch.kind == CUBE else (platform.vector_cores, "vector")
        if not 0 < active <= _FULL_ENOUGH * cores or not len(launch.transfers[0]):
            continue
        more = cores / active
        outputs = _most_on_a_core(launch, launch.working(Pipe.FIX)) if launch.multiplies else _steps(launch)
        shrink = min(max(outputs, 1) / more, 1)
        change = _resized(launch, shrink, shrink if launch.multiplies else 1)
        shared = {key: change.scale.get(key, 1) / more for key in _SHARED}
        (span,) = case.spans([launch], replace(change, scale={**change.scale, **shared}))
        span *= _RAGGED_GRID if launch.multiplies else 1
        ends = launch.span_us / _steps(launch) * (shrink == 1)  # filling and draining the pipes does not divide
        start = platform.value("launch.start") + (platform.cube_cores - 1) * platform.value("launch.per_core")
        duration = case.duration_us - launch.timing.duration_us + start + span / more + ends * (1 - 1 / more)
        place, blocks = _launch_line(case, launch), launch.timing.blocks
        problem = f"Too few blocks: {blocks} give{'s' * (blocks == 1)} work to {active} of the {cores} {kind} cores"
        what = f"Spread the work over {launch.capacity} blocks at {words.lines(place)}"
        if blocks >= _FULL_ENOUGH * launch.capacity:
            problem, what = f"Only {active} of the {cores} {kind} cores have work", "Give both vector cores a share"
        advice = case.predicted("too-few-blocks", problem, what, place, duration)
        yield _with_other_grid(case, launch, advice, [launch.capacity, 2 * launch.capacity], "Use more blocks")


def uneven_work(case: Case) -> Iterator[Advice]:
    events = case.events
    for launch in case.launches:
        blocks, capacity = launch.timing.blocks, launch.capacity
        if blocks <= _FULL_ENOUGH * capacity:
            continue
        own = launch.rows[events.kind[launch.rows] == launch.kind]
        ends, counts = np.zeros(events.core.max() + 1), np.bincount(events.core[own[events.works[own]]])
        np.maximum.at(ends, events.core[own], events.left[own] - events.scalar_start[launch.rows].min())
        ends, counts = ends[np.flatnonzero(counts)], counts[counts > 0]
        if not len(counts):
            continue
        share = (
            fill(blocks, capacity) if launch.is_sample else max(ends.mean() / ends.max(), counts.mean() / counts.max())
        )
        late = int((counts > (counts.min() + counts.max()) / 2).sum())
        place, waves = _launch_line(case, launch), math.ceil(blocks / capacity)
        if blocks > capacity and fill(blocks, capacity) < share + 0.1:
            kind = "thin-last-wave"
            problem = (
                f"A thin last wave: {blocks} blocks on {capacity} cores leave {blocks % capacity} for wave {waves}"
            )
        elif len(np.unique(np.round(counts / counts.max(), 1))) == 2:
            kind, problem = "thin-last-wave", f"A thin last wave: {late} of {len(counts)} cores have a tile more to do"
        else:
            kind, problem = "uneven-work", f"Work is uneven: the mean core is done after {share:.0%} of the time"
        change = f"Deal the work evenly over a multiple of {capacity} blocks at {words.lines(place)}"
        change += ", or split the last tiles along K over all cores" * (launch.multiplies and kind == "thin-last-wave")
        memory_us = 1e6 * case.profile.timing.hbm_bytes / case.platform.hbm_bandwidth
        share *= _RAGGED_GRID if launch.multiplies else 1
        span = max(launch.span_us * share, memory_us * launch.timing.duration_us / case.duration_us)
        advice = case.predicted(kind, problem, change, place, case.duration_us - launch.span_us + span)
        if case.gains(advice.predicted_us, least=_LEAST_GAIN_OF_BALANCE):
            targets = [capacity * count for count in (max(waves - 1, 1), waves, 2 * waves)]
            yield _with_other_grid(case, launch, advice, targets, "Fill the waves")


def _with_other_grid(case: Case, launch: LaunchDetail, advice: Advice, targets: list[int], verb: str) -> Advice:
    if not case.gains(advice.predicted_us) or len(case.detail.launches) > 1:
        return advice
    arguments = Arguments(case)
    tried = arguments.realised(advice, arguments.other_grids(targets, launch.capacity), verb)
    is_trusted = tried and case.gains(tried.predicted_us) and tried.gain_us >= _TRUSTED_SHARE * advice.gain_us
    return tried if tried and is_trusted else advice


def _launch_line(case: Case, launch: LaunchDetail) -> Location | None:
    launches = find(case.source.kernel, Launch) if case.source else []
    is_same = len(launches) == len(case.listing.launches)
    return launches[launch.number].loc if is_same else case.listing.launches[launch.number].origin
