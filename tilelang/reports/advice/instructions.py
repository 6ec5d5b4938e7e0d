"""Advice on the work itself: loops on the scalar unit, and vector operands that clash in UB's banks."""

from collections.abc import Iterator

import numpy as np

from backend_sim.timing.actions import FIRST_OPERAND, OPERAND_BLK, OPERAND_COLUMNS, Step
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from compiler.ir.nodes import Stmt
from compiler.ir.traverse import statements
from isa_spec.listing import Location
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.record import Effect
from tilelang.reports import words
from tilelang.reports.advice import rewrites
from tilelang.reports.advice.case import LEAST_GAIN, Advice, Case

_ELEMENTS_PER_INSTRUCTION = 4
"""With fewer element accesses than this for each copy or vector instruction, they only steer those."""
_LONG_SCALAR_RUN = 200 * TICKS_PER_CYCLE
_VECTOR_CYCLES_PER_ELEMENT = 2 / 64
"""What a vector form is taken to cost for each access of an element."""


def scalar_loops(case: Case) -> Iterator[Advice]:
    events, path = case.events, case.detail.path
    by_element = events.step == Step.ELEMENT
    share = (path.scalar.sum() + path.work[by_element].sum()) / events.total
    accesses: dict[Location | None, int] = {}
    for site in events.sites:
        if site.effect is Effect.ELEMENT:
            accesses[site.location] = accesses.get(site.location, 0) + int(events.executions[site.number])
    count = sum(accesses.values())
    if share < LEAST_GAIN or count <= _ELEMENTS_PER_INSTRUCTION * (events.works & ~by_element).sum():
        return
    hot = sorted((line for line in accesses if accesses[line] >= LEAST_GAIN * count), key=lambda line: -accesses[line])
    problem = f"A scalar loop works on one element at a time at {words.lines(*hot)}, for {share:.0%} of the duration"
    duration = case.replayed(skipped=by_element, issued_at_once=by_element | (events.scalar > _LONG_SCALAR_RUN))
    cycles = count * _VECTOR_CYCLES_PER_ELEMENT / len(np.unique(events.core[events.scalar > 0]))
    duration += case.detail.us(cycles * TICKS_PER_CYCLE)
    change = "Vectorise it: use T.tile operations or a reduction on a tile in UB"
    advice = case.predicted("scalar-loop", problem, change, hot[0] if hot else None, duration)
    tried = _in_parallel(case, advice, set(hot))
    yield tried if tried and tried.gain_us > advice.gain_us / 2 else advice


def _in_parallel(case: Case, advice: Advice, hot: set[Location | None]) -> Advice | None:
    if case.source is None:
        return None
    kernel = case.source.kernel
    loops: list[Stmt] = [
        stmt
        for stmt in statements(kernel.body)
        if rewrites.is_element_loop(stmt) and any(inner.loc in hot for inner in statements([stmt]))
    ]
    if (changed := rewrites.in_parallel(kernel, loops)) == kernel:
        return None
    change = f"Vectorise the loop at {words.lines(loops[0].loc)} with T.Parallel"
    if not rewrites.is_automatic(kernel):  # the work moves to another pipe
        changed, change = rewrites.with_automatic_sync(changed), f"{change}, with flags for the vector pipe"
    return case.tried(advice.kind, advice.problem, change, advice.location, case.with_ir(changed))


def bank_conflicts(case: Case) -> Iterator[Advice]:
    events = case.events
    rows = np.flatnonzero((events.step == Step.VECTOR) & (events.lost > 0))
    if not len(rows) or case.detail.path.work[events.step == Step.VECTOR].sum() < LEAST_GAIN * events.total:
        return
    share = events.lost[rows].sum() / events.busy[events.step == Step.VECTOR].sum()
    site = events.sites[case.detail.costliest(rows, events.lost[rows])]
    names = words.listed(region.name for region in site.regions.values())
    problem = (
        f"UB bank conflicts take {share:.0%} of the vector pipe's time, most in {site.name} on {names} "
        f"at {words.lines(site.location)}"
    )
    row, operands = rows[events.site[rows] == site.number][:1], len(events.actions[site.number].uses)
    strides = [events.column(FIRST_OPERAND + each * OPERAND_COLUMNS + OPERAND_BLK, row)[0] for each in range(operands)]
    period = int(case.platform.value("ub.groups")) * BLOCK
    change = f"Start the sources {REPEAT} B apart modulo {period} B, and keep the result clear of their banks"
    if any(stride > 1 and stride % 2 == 0 for stride in strides):
        change = f"Pad the rows by {BLOCK} B, so that the stride between blocks is odd"
    advice = case.predicted("bank-conflict", problem, change, site.location, case.replayed(conflict_free=True))
    if case.source is not None and case.gains(advice.predicted_us):
        duration = case.with_ir(rewrites.unpinned(case.source.kernel))
        if duration and case.duration_us - duration > 0.9 * advice.gain_us:
            change = "Leave the addresses to the compiler, by dropping T.annotate_address"
            advice = case.tried(advice.kind, problem, change, site.location, duration)
    yield advice
