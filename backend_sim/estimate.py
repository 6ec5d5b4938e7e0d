"""Time without values, and from a sample for a launch too long to time whole.

A survey runs only the control flow of every block, to count its instructions. The sample is a run of whole
waves of blocks; if even one wave is too long, it is the start of each block of a wave. It stands for the launch
only if it has the launch's mix of instructions, and its time is scaled by the work of the busiest core.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call, GiveUp
from backend_sim.decode.executable import Executable
from backend_sim.engine.codes import SCALAR_PIPE, Status
from backend_sim.findings import Finding, FindingKind
from backend_sim.grid import Grid, HostCore, Plan
from backend_sim.options import RunOptions
from backend_sim.timing import Timing
from backend_sim.trace import LaunchTrace
from isa_spec.listing import Launch
from isa_spec.machine import Memory
from isa_spec.record import Effect

LONGEST_WHOLE = 16_000_000
"""The most instructions, over all cores, of a launch that is timed whole."""
LARGEST_SAMPLE = 16_000_000
_SAMPLED_SHARE = 4
_MIX_TOLERANCE = 0.02
"""The share of a sample's instructions that may be other than the launch's mix would have them."""


@dataclass(frozen=True)
class Part:
    """The trace of a launch, and the factors from it to the whole."""

    trace: LaunchTrace
    time_factor: float = 1
    work_factor: float = 1


class Estimate:
    def __init__(
        self, executable: Executable, survey: Callable[[], Executable], arguments: Arguments, options: RunOptions
    ) -> None:
        self._executable, self._survey, self._arguments, self._options = executable, survey, arguments, options
        self._call = Call(executable, arguments, options)
        self.findings = self._call.findings
        self.parts = [self._part(launch) for launch in executable.numbering.listing.launches]

    def _part(self, launch: Launch) -> Part:
        plan = Plan.of(launch, self._executable, self._arguments)
        passes_data = any(
            region.memory is Memory.GM for site in self._executable.needed or () for region in site.written
        )
        if not passes_data and not any(program.body.may_meet_all_cores for program in plan.programs):
            for attempt in (self._short, self._sampled):
                try:
                    return attempt(launch, plan)
                except GiveUp:
                    continue
        return Part(self._call.launch(plan).trace())

    def _short(self, launch: Launch, plan: Plan) -> Part:
        def give_up_when_long(grid: Grid, status: int) -> bool:
            if status == Status.PAUSE and np.sum(grid.machine.visits) > LONGEST_WHOLE:
                raise GiveUp
            return False

        return Part(self._call.launch(plan, give_up_when_long).trace())

    def _sampled(self, launch: Launch, plan: Plan) -> Part:
        survey = self._survey()
        whole = Call(survey, self._arguments, self._options).launch(Plan.of(launch, survey, self._arguments))
        work = _work_by_core(whole)
        size = min(max(work.sum() // _SAMPLED_SHARE, LONGEST_WHOLE // 2), LARGEST_SAMPLE)
        window = _typical_window(work.sum(0), plan.capacity, size)
        share = size / work[:, window].sum()
        budgets = tuple(int(share * each[window].mean()) + 1 for each in work) if share < 0.5 else ()
        sample = self._call.launch(replace(plan, window=window, budgets=budgets), _cut_short if budgets else None)
        mixes = [np.asarray(grid.machine.visits) / np.sum(grid.machine.visits) for grid in (whole, sample)]
        if np.abs(mixes[0] - mixes[1]).sum() / 2 > _MIX_TOLERANCE:
            raise GiveUp
        sampled = _work_by_core(sample)
        time_factor = _busiest(work.sum(0), plan.capacity) / _busiest(sampled.sum(0), plan.capacity)
        part = Part(sample.trace(), time_factor, work.sum() / sampled.sum())
        message = f"a launch of {work.sum():,} instructions was timed from a sample of {sampled.sum():,}"
        self.findings.append(Finding.of(FindingKind.SAMPLED, message, launch.origin))
        return part


def _work_by_core(grid: Grid) -> np.ndarray:
    """Instructions run, by core of a block and by block."""
    return np.array([core.state.executed_by_wave for core in grid.cores])


def _busiest(work: np.ndarray, capacity: int) -> float:
    return float(np.bincount(np.arange(len(work)) % capacity, work).max())


def _typical_window(work: np.ndarray, capacity: int, size: int) -> range:
    """The whole waves of blocks, about `size` in all, whose mean work is nearest that of the launch."""
    length = min(max(int(size / work.mean()) // capacity, 1) * capacity, len(work))
    before, starts = np.cumsum([0, *work]), np.arange(0, len(work) - length + 1, capacity)
    start = int(starts[np.abs(before[starts + length] - before[starts] - length * work.mean()).argmin()])
    return range(start, start + length)


def _cut_short(grid: Grid, status: int) -> bool:
    """End each core once it has run its budget, or waits for one that has, so that the trace has no stuck wait."""
    if status == Status.HUNG and not grid.current.state.queued:
        grid.current.state.pc = grid.current.program.end
    elif status == Status.DEADLOCK:
        for core in grid.cores:
            if core.state.queued:
                _withdraw_wait(grid, core)
        grid.machine.idle_turns = 0
    return status in (Status.HUNG, Status.DEADLOCK)


def _withdraw_wait(grid: Grid, core: HostCore) -> None:
    state = core.state
    if state.queued != state.lengths[SCALAR_PIPE]:
        raise GiveUp
    site = grid.first_in_queue(core, SCALAR_PIPE).site
    if site.effect is not Effect.WAIT_CROSS:
        raise GiveUp
    state.trace.used -= 2 + int(core.program.varying[site.index]).bit_count()
    state.queued = state.lengths[SCALAR_PIPE] = 0
    state.pc = core.program.end


def combined(parts: Sequence[Part], timings: Sequence[Timing]) -> Timing:
    """The timing of launches that were timed one by one, each scaled up from its sample."""
    pairs = list(zip(parts, timings, strict=True))
    durations = [timing.duration_us * part.time_factor for part, timing in pairs]

    def total(amount: Callable[[Timing], float]) -> float:
        return sum(amount(timing) * part.work_factor for part, timing in pairs)

    def busy(pipe: str) -> float:
        return total(lambda timing: timing.pipes.get(pipe, 0) * timing.duration_us)

    read = total(lambda timing: timing.gm_read_bytes)
    return Timing(
        duration_us=sum(durations),
        cycles=round(sum(timing.cycles * part.time_factor for part, timing in pairs)),
        launch_durations_us=tuple(durations),
        gm_read_bytes=round(read),
        gm_written_bytes=round(total(lambda timing: timing.gm_written_bytes)),
        hbm_bytes=round(total(lambda timing: timing.hbm_bytes)),
        l2_hit_rate=total(lambda timing: timing.l2_hit_rate * timing.gm_read_bytes) / (read or 1),
        pipes={pipe: min(busy(pipe) / sum(durations), 1) for timing in timings for pipe in timing.pipes},
        cores={kind: max(each.cores.get(kind, 0) for each in timings) for timing in timings for kind in timing.cores},
        instructions=round(total(lambda timing: timing.instructions)),
    )
