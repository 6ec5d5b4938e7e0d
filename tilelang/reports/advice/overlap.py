"""Advice on pipes and cores that wait for one another: single buffers and hand-offs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backend_sim.detail.accounts import Cause
from backend_sim.timing.actions import ID, Step
from backend_sim.timing.chip import CUBE
from compiler.ir.nodes import For, Kernel, Launch, Op
from compiler.ir.traverse import find, statements
from isa_spec.listing import Address, Location
from isa_spec.machine import Memory, Pipe
from tilelang.reports import words
from tilelang.reports.advice import rewrites
from tilelang.reports.advice.case import LEAST_GAIN, LEAST_PLAIN_GAIN, Advice, Case
from tilelang.reports.detail import LaunchDetail

_WELL_FED = 0.75
_LEAST_HANDOFFS = 3
_LEAST_GAIN_OF_A_STAGE = 0.15


def double_buffering(case: Case) -> Iterator[Advice]:
    """Pipeline the loops that load: the innermost, or if that is not enough all of them, or the blocks themselves."""
    if case.source is None or not case.launches:
        return
    kernel, launch = case.source.kernel, max(case.launches, key=lambda each: each.span_us)
    loading = [loop for loop in find(kernel, For) if rewrites.loads_in(loop.body)]
    serial = [loop for loop in loading if loop.stages < 2 and not _is_buffered_by_hand(case, loop)]
    innermost = [loop for loop in serial if not any(inner in loading for inner in statements(loop.body))]
    innermost.sort(key=lambda loop: -_time_in(case, loop))
    best: Advice | None = None
    for loops in dict.fromkeys((tuple(innermost), (*innermost, *(loop for loop in serial if loop not in innermost)))):
        if loops:
            change = f"Double-buffer the loop at {words.lines(*(loop.loc for loop in loops))} with T.Pipelined"
            problem = "Loads and compute take turns, as each buffer has one version"
            staged = rewrites.with_stages(kernel, dict.fromkeys(loops, 2))
            advice = _pipelined(case, launch, staged, problem, change, loops[0].loc)
            best = _better(best, advice, LEAST_PLAIN_GAIN if loops == tuple(innermost) else LEAST_GAIN)
    if launch.timing.blocks >= 2 * launch.capacity and len(launches := find(kernel, Launch)) == 1:
        place, staged = launches[0].loc, rewrites.with_stages(kernel, dict.fromkeys(innermost, 2))
        problem = f"Each of the {launch.timing.blocks:,} blocks drains its pipes before the next begins"
        change = f"Launch {launch.capacity} blocks at {words.lines(place)} that loop over them with T.Pipelined"
        looping = rewrites.persistent(staged, place, launch.capacity)
        if not loading or innermost:
            advice = _pipelined(case, launch, looping, problem, f"{change}, to double-buffer their tiles", place)
        else:
            kind = "starved-cube" if len(launch.functions) > 1 and case.starvation(launch) else "persistent-blocks"
            advice = _tried(case, kind, launch, looping, problem, change, place)
        best = _better(best, advice, LEAST_GAIN)
    if best is None and launch.multiplies:
        best = _more_stages(case, kernel, [loop for loop in loading if loop.stages > 1])
    yield from filter(None, [best])


def _better(simpler: Advice | None, other: Advice, least_gain: float) -> Advice | None:
    """A larger change has to save more than the simpler one does already."""
    if simpler is None:
        return other if other.gain >= least_gain else None
    return other if other.gain_us > 2 * simpler.gain_us else simpler


def _tried(
    case: Case, kind: str, launch: LaunchDetail, kernel: Kernel, problem: str, change: str, place: Location | None
) -> Advice:
    if rewrites.hand_sync(kernel) or not rewrites.is_automatic(kernel):
        change += f", and {rewrites.AUTOMATIC_SYNC} in place of your own flags and barriers"
    starvation = case.starvation(launch, _WELL_FED) if kind != "persistent-blocks" else ""
    return case.tried(kind, starvation + problem, change, place, case.with_ir(_free_to_version(kernel)))


def _free_to_version(kernel: Kernel) -> Kernel:
    return rewrites.unpinned(rewrites.with_automatic_sync(kernel))


def _pipelined(
    case: Case, launch: LaunchDetail, kernel: Kernel, problem: str, change: str, place: Location | None
) -> Advice:
    """If the versions do not fit, a chip with twice the memory shows what half the tile would do."""
    assert case.source is not None
    advice = _tried(case, "double-buffer", launch, kernel, problem, change, place)
    if min(launch.room(Memory.UB), launch.room(Memory.L1)) >= 2:
        return advice
    capacity = {
        memory: size * (1 + (memory in (Memory.UB, Memory.L1))) for memory, size in case.platform.capacity.items()
    }
    roomy = replace(case.platform, capacity=capacity, digest=f"{case.platform.digest} with twice the room")
    duration = case.with_ir(_free_to_version(kernel), replace(case.source.options, platform=roomy))
    if duration is None or not case.gains(duration, advice.predicted_us):
        return advice
    return case.predicted(
        advice.kind, advice.problem, f"{advice.change}; halve the tiles to make room", place, duration
    )


def _more_stages(case: Case, kernel: Kernel, loops: list[For]) -> Advice | None:
    duration = case.with_ir(rewrites.with_stages(kernel, {loop: loop.stages + 1 for loop in loops}))
    if not case.gains(duration, least=_LEAST_GAIN_OF_A_STAGE):
        return None
    change = f"Raise num_stages by one at {words.lines(*(loop.loc for loop in loops))}"
    return case.tried("more-stages", "The pipeline is too shallow to hide its latency", change, loops[0].loc, duration)


def _time_in(case: Case, loop: For) -> float:
    places = {stmt.loc for stmt in statements(loop.body)}
    on_path = case.events.by_site(case.detail.path.work)
    return sum(on_path[site.number] for site in case.events.sites if site.location in places)


def _is_buffered_by_hand(case: Case, loop: For) -> bool:
    """Whether a load that is directly in a loop fills different places in turn."""
    nested = [op for inner in find(loop.body, For) for op in rewrites.loads_in(inner.body)]
    own: list[Op] = [op for op in rewrites.loads_in(loop.body) if op not in nested]
    lines = {op.loc for op in own}
    targets: dict[object, set[str]] = {}
    for site in case.events.sites:
        addresses = [value for value in site.instruction.operands if isinstance(value, Address)]
        if site.location in lines and site.pipe in (Pipe.MTE2, Pipe.MTE1) and len(addresses) == 2:
            target, origin = addresses
            if target.register is not None:
                return True
            targets.setdefault((site.location, origin.base), set()).add(target.base)
    return any(len(each) > 1 for each in targets.values())


def hand_offs(case: Case) -> Iterator[Advice]:
    """The cube core waits for the vector cores in every trip. With one more slot between them it runs a trip ahead."""
    events, stalls = case.events, case.detail.accounts.stalls
    for launch in case.launches:
        waits = launch.rows[(events.step[launch.rows] == Step.WAIT_CROSS) & (events.kind[launch.rows] == CUBE)]
        held = (stalls.cause == Cause.VECTOR_CORES) & np.isin(stalls.row, waits)
        cores = min(launch.timing.blocks, launch.capacity)
        share = events.us(stalls.length[held].sum()) / cores / launch.sampled_span_us
        if share < LEAST_GAIN or not launch.multiplies:
            continue
        _, first, counts = np.unique(
            events.stream[waits] << 8 | events.column(ID, waits), return_index=True, return_counts=True
        )
        skipped = np.zeros(len(events), bool)
        skipped[waits[first[counts >= _LEAST_HANDOFFS]]] = True
        place = case.detail.location(case.detail.costliest(stalls.row[held], stalls.length[held]))
        if skipped.any() and not _is_pipelined(case, place):
            problem = (
                f"The cube is starved: it waits {share:.0%} of the time for the vector cores, at {words.lines(place)}"
            )
            change = (
                "Give their workspace another stage, so that the cube runs a trip ahead if the trips are independent"
            )
            yield case.predicted("starved-cube", problem, change, place, case.replayed(skipped=skipped))


def _is_pipelined(case: Case, place: Location | None) -> bool:
    """Whether the compiler makes the hand-off at a line, so that `T.Pipelined` decides its stages."""
    launches = find(case.source.kernel, Launch) if case.source else []
    return any(each.cross_sync and any(stmt.loc == place for stmt in statements(each.body)) for each in launches)
