"""Time without values, and from a sample for a launch too long to time whole.

A survey runs only the control flow of every block, to count its instructions. The sample is a run of whole
waves of blocks; if even one wave is too long, it is the start of each block of a wave. It stands for the launch
only if it has the launch's mix of instructions, and the rest goes at the pace that its second half kept.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call, GiveUp
from backend_sim.decode.executable import Executable
from backend_sim.engine.codes import SCALAR_PIPE, Status
from backend_sim.findings import Finding, FindingKind
from backend_sim.grid import Grid, HostCore, Plan
from backend_sim.options import RunOptions
from backend_sim.simt.counters import weighted_sum
from backend_sim.timing import Timing
from backend_sim.timing.result import LaunchTiming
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
    """The trace of a launch, or of a sample of it."""

    trace: LaunchTrace
    visits: Sequence[int]
    """The executor's count of instructions in it, by site."""
    lead: LaunchTrace | None = None
    """The start of a sample. The launch and the cold L2 are paid for there, and only once."""
    time_steps: float = 0
    """How many times the busiest core has yet to do what it did in the sample after the lead."""
    work_steps: float = 0
    """The same for all cores together."""
    blocks: int = 0
    """Of the whole launch, if this is a sample."""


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
        return _whole(self._call.launch(plan))

    def _short(self, launch: Launch, plan: Plan) -> Part:
        def give_up_when_long(grid: Grid, status: int) -> bool:
            if status == Status.PAUSE and np.sum(grid.machine.visits) > LONGEST_WHOLE:
                raise GiveUp
            return False

        return _whole(self._call.launch(plan, give_up_when_long))

    def _sampled(self, launch: Launch, plan: Plan) -> Part:
        survey = self._survey()
        whole = Call(survey, self._arguments, self._options).launch(Plan.of(launch, survey, self._arguments))
        work = _work_by_core(whole)
        size = min(max(work.sum() // _SAMPLED_SHARE, LONGEST_WHOLE // 2), LARGEST_SAMPLE)
        window = _typical_window(work.sum(0), plan.capacity, size)
        share, by_core = size / work[:, window].sum(), _by_core(work.sum(0), plan.capacity)
        if share < 0.5 and by_core.max() > by_core.mean() * (1 + _MIX_TOLERANCE):
            raise GiveUp  # the start of a wave says nothing of its end, when some cores have stopped
        sample = self._run(plan, work, window, share if share < 0.5 else 1)
        mixes = [np.asarray(grid.machine.visits) / np.sum(grid.machine.visits) for grid in (whole, sample)]
        if np.abs(mixes[0] - mixes[1]).sum() / 2 > _MIX_TOLERANCE:
            raise GiveUp
        waves = len(window) // plan.capacity
        if share < 0.5 or waves < 2:
            lead = self._run(plan, work, window, min(share, 1) / 2)
        else:
            lead = self._run(plan, work, window[: waves // 2 * plan.capacity], 1)
        sampled = _work_by_core(sample)
        by_block = [each.sum(0) for each in (work, sampled, _work_by_core(lead))]
        time_steps = _steps_left(*(_by_core(each, plan.capacity).max() for each in by_block))
        work_steps = _steps_left(*(each.sum() for each in by_block))
        part = Part(sample.trace(), sample.machine.visits, lead.trace(), time_steps, work_steps, plan.blocks)
        message = f"a launch of {work.sum():,} instructions was timed from a sample of {sampled.sum():,}"
        self.findings.append(Finding.of(FindingKind.SAMPLED, message, launch.origin))
        return part

    def _run(self, plan: Plan, work: np.ndarray, window: range, share: float) -> Grid:
        """Some blocks, each for a share of its instructions."""
        budgets = tuple(int(share * each[window].mean()) + 1 for each in work) if share < 1 else ()
        return self._call.launch(replace(plan, window=window, budgets=budgets), cut_short if budgets else None)


def _whole(grid: Grid) -> Part:
    return Part(grid.trace(), grid.machine.visits)


def _work_by_core(grid: Grid) -> np.ndarray:
    """Instructions run, by core of a block and by block."""
    return np.array([core.state.executed_by_wave for core in grid.cores])


def _steps_left(whole: float, sample: float, lead: float) -> float:
    if sample <= lead:
        raise GiveUp
    return float((whole - sample) / (sample - lead))


def _by_core(work: np.ndarray, capacity: int) -> np.ndarray:
    return np.bincount(np.arange(len(work)) % capacity, work)


def _typical_window(work: np.ndarray, capacity: int, size: int) -> range:
    """The whole waves of blocks, about `size` in all, whose mean work is nearest that of the launch."""
    length = min(max(int(size / work.mean()) // capacity, 1) * capacity, len(work))
    before, starts = np.cumsum([0, *work]), np.arange(0, len(work) - length + 1, capacity)
    start = int(starts[np.abs(before[starts + length] - before[starts] - length * work.mean()).argmin()])
    return range(start, start + length)


def cut_short(grid: Grid, status: int) -> bool:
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


def combined(parts: Sequence[Part], time: Callable[[LaunchTrace], Timing]) -> Timing:
    """The timing of launches that are timed one by one, each carried on from its sample."""
    timings = [time(part.trace) for part in parts]
    leads = [time(part.lead) if part.lead else own for part, own in zip(parts, timings, strict=True)]

    def carried_on(amount: Callable[[Timing], float], steps: Iterable[float]) -> list[float]:
        each = zip(map(amount, timings), map(amount, leads), steps, strict=True)
        return [own + (own - lead) * count for own, lead, count in each]

    def total(amount: Callable[[Timing], float]) -> float:
        return sum(carried_on(amount, (part.work_steps for part in parts)))

    time_steps = [part.time_steps for part in parts]
    durations = carried_on(lambda timing: timing.duration_us, time_steps)

    def busy(pipe: str) -> float:
        return total(lambda timing: timing.pipes.get(pipe, 0) * timing.duration_us)

    read = total(lambda timing: timing.gm_read_bytes)
    return Timing(
        duration_us=sum(durations),
        cycles=round(sum(carried_on(lambda timing: timing.cycles, time_steps))),
        launch_durations_us=tuple(durations),
        gm_read_bytes=round(read),
        gm_written_bytes=round(total(lambda timing: timing.gm_written_bytes)),
        hbm_bytes=round(total(lambda timing: timing.hbm_bytes)),
        l2_hit_rate=total(lambda timing: timing.l2_hit_rate * timing.gm_read_bytes) / (read or 1),
        pipes={pipe: min(busy(pipe) / sum(durations), 1) for timing in timings for pipe in timing.pipes},
        cores={kind: max(each.cores.get(kind, 0) for each in timings) for timing in timings for kind in timing.cores},
        instructions=round(total(lambda timing: timing.instructions)),
        launches=tuple(map(_whole_launch, parts, timings, leads, durations)),
        threads=weighted_sum(
            term
            for part, own, lead in zip(parts, timings, leads, strict=True)
            for term in ((own.threads, 1 + part.work_steps), (lead.threads, -part.work_steps))
        ),
        placement=timings[0].placement,
    )


def _whole_launch(part: Part, sample: Timing, lead: Timing, duration_us: float) -> LaunchTiming:
    (own,), (first,) = sample.launches, lead.launches

    def carried_on(sizes: Mapping[str, int], at_first: Mapping[str, int]) -> dict[str, int]:
        return {name: round(size + (size - at_first.get(name, 0)) * part.work_steps) for name, size in sizes.items()}

    read, written = carried_on(own.read_bytes, first.read_bytes), carried_on(own.written_bytes, first.written_bytes)
    return LaunchTiming(duration_us, part.blocks or own.blocks, read, written, own.pipes)
