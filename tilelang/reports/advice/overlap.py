"""Advice on pipes and cores that wait for one another: barriers, single buffers and hand-offs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backend_sim import FindingKind
from backend_sim.detail.accounts import Cause
from backend_sim.timing.actions import ID, Step
from backend_sim.timing.chip import CUBE
from compiler.ir.nodes import For, Kernel, Launch, Op
from compiler.ir.traverse import find, statements
from compiler.operations.sync import BARRIER, WAIT_FLAG
from isa_spec.listing import Address, Instruction, Location
from isa_spec.machine import Memory
from isa_spec.record import Effect
from tilelang.reports import words
from tilelang.reports.advice import rewrites
from tilelang.reports.advice.case import LEAST_GAIN, Advice, Case
from tilelang.reports.detail import LaunchDetail

_AUTOMATIC = "let TL_ASCEND_AUTO_SYNC place the flags"
_LEAST_HANDOFFS = 3
_LEAST_GAIN_OF_A_STAGE = 0.15


def barriers(case: Case) -> Iterator[Advice]:
    """Hand-placed sync that holds up more than it has to."""
    surplus = {each.locations[0] for each in case.profile.findings if each.kind == FindingKind.SURPLUS_SYNC}
    if case.source is None:
        yield from _barriers_of_a_listing(case, surplus)
        return
    kernel, stalled = case.source.kernel, _stalls_by_line(case)
    placed = [op for op in rewrites.hand_sync(kernel) if op.operation in (BARRIER, WAIT_FLAG)]
    placed.sort(key=lambda op: (op.operation is not BARRIER, -stalled.get(op.loc, 0)))
    needless = [op for op in placed if op.operation is BARRIER and op.loc in surplus]
    if needless and case.gains(duration := case.with_ir(rewrites.without(kernel, needless))):
        yield case.tried("surplus-barrier", *_needless(case, [op.loc for op in needless]), needless[0].loc, duration)
    elif placed and (placed[0].operation is BARRIER or rewrites.is_automatic(kernel) or placed[0].loc in surplus):
        first = placed[0]
        what = "barrier" if first.operation is BARRIER else "wait"
        problem = f"A surplus {what} at {words.lines(first.loc)} holds up pipes that need not wait"
        change = "Remove it; automatic sync orders the pipes already"
        if len(placed) > 1 or not rewrites.is_automatic(kernel):
            change = f"Remove the sync at {words.lines(*(op.loc for op in placed))}, and {_AUTOMATIC}"
        yield case.tried(
            "surplus-barrier", problem, change, first.loc, case.with_ir(rewrites.with_automatic_sync(kernel))
        )


def _barriers_of_a_listing(case: Case, surplus: set[Location]) -> Iterator[Advice]:
    sites = [site for site in case.events.sites if site.effect is Effect.BARRIER and site.location in surplus]
    if sites:
        rows = np.isin(case.events.site, [site.number for site in sites])
        places = [site.location for site in sites]
        yield case.predicted("surplus-barrier", *_needless(case, places), places[0], case.replayed(skipped=rows))


def _needless(case: Case, places: list[Location | None]) -> tuple[str, str]:
    return f"A surplus barrier at {words.lines(*places)} holds up the pipes, and orders nothing", "Remove it"


def _stalls_by_line(case: Case) -> dict[Location | None, float]:
    stalls = case.detail.accounts.stalls
    by_line: dict[Location | None, float] = {}
    for site, ticks in zip(case.events.sites, case.events.by_site(stalls.length, stalls.row), strict=False):
        by_line[site.location] = by_line.get(site.location, 0) + ticks
    return by_line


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
            best = _better(case, best, _pipelined(case, launch, staged, problem, change, loops[0].loc))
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
        best = _better(case, best, advice)
    if best is None and launch.multiplies:
        best = _more_stages(case, kernel, [loop for loop in loading if loop.stages > 1])
    yield from filter(None, [best])


def _better(case: Case, simpler: Advice | None, other: Advice) -> Advice | None:
    """A larger change has to save more than the simpler one does already."""
    if simpler is None:
        return other if case.gains(other.predicted_us) else None
    return other if other.gain_us > 2 * simpler.gain_us else simpler


def _tried(
    case: Case, kind: str, launch: LaunchDetail, kernel: Kernel, problem: str, change: str, place: Location | None
) -> Advice:
    if rewrites.hand_sync(kernel) or not rewrites.is_automatic(kernel):
        change += f", and {_AUTOMATIC} in place of your own flags and barriers"
    starvation = case.starvation(launch) if kind != "persistent-blocks" else ""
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
        if site.location in lines and case.events.actions[site.number].step in (Step.TRANSFER, Step.WORK):
            if len(addresses := _addresses(site.instruction)) == 2:
                if addresses[0].register is not None:
                    return True
                targets.setdefault((site.location, addresses[1].base), set()).add(addresses[0].base)
    return any(len(each) > 1 for each in targets.values())


def _addresses(instruction: Instruction) -> list[Address]:
    return [value for value in instruction.operands if isinstance(value, Address)]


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
