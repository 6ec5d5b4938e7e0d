"""One call of a listing: it drives the engine through each launch, and does whatever the engine asks of the host."""

import math
import random
import sys
from collections.abc import Callable, Iterable
from itertools import cycle

import numpy as np

from backend_sim import faults, progress
from backend_sim.arguments import Arguments
from backend_sim.checks import explain
from backend_sim.checks.layout import Tracker
from backend_sim.checks.spread import Tagged
from backend_sim.debugger import Stop, enter_pdb
from backend_sim.decode.executable import Executable
from backend_sim.decode.program import OUTCOME, tag_of
from backend_sim.decode.sites import Site
from backend_sim.engine.codes import Packet, Status
from backend_sim.engine.scheduler import advance
from backend_sim.engine.state import Checks
from backend_sim.findings import Finding, FindingKind, KernelFault
from backend_sim.grid import Execution, Grid, Plan, pool
from backend_sim.options import RunOptions
from backend_sim.simt.host import Threads
from backend_sim.trace import LaunchTrace
from isa_spec.footprint import Use
from isa_spec.numerics import bits_float
from isa_spec.record import Effect, Kind

_FUEL = 2_000_000
"""Enough for some tens of milliseconds."""
_NO_CHECKS = Checks(rivals=pool(0), reports=pool(0))

Intervention = Callable[[Grid, int], bool]
"""Sees each status that the engine returns first, and says whether it has dealt with it."""


class GiveUp(Exception):
    """An intervention abandons the launch."""


class Call:
    def __init__(self, executable: Executable, arguments: Arguments, options: RunOptions) -> None:
        self._executable, self._arguments, self._options = executable, arguments, options
        listing = executable.numbering.listing
        self._plans = [Plan.of(launch, executable, arguments) for launch in listing.launches]
        checks = executable.mode.checks
        self._tracker = Tracker(executable, arguments, self._plans, options.strict_flags) if checks else None
        self._chance = None if options.schedule is None else random.Random(options.schedule)
        self._reads_nan = False
        self._threads: Threads | None = None
        self.findings = [Finding.of(notice.kind, notice.message, notice.location) for notice in listing.notices]

    def run(self, intervene: Intervention | None = None) -> list[LaunchTrace]:
        """Run every launch. There are no traces unless they are timed."""
        grids = (self.launch(plan, intervene) for plan in self._plans)
        traces = [grid.trace() for grid in grids if self._executable.mode.timing]
        if self._tracker is not None:
            self._add(explain.undefined_results(self._tracker))
            self._add(explain.surplus_syncs(self._tracker, self._executable))
        return traces

    def _add(self, findings: Iterable[Finding]) -> None:
        if self._options.checks:
            self.findings += (finding for finding in findings if finding not in self.findings)

    def launch(self, plan: Plan, intervene: Intervention | None = None) -> Grid:
        grid = Grid(plan, self._executable, self._arguments)
        machine = grid.machine
        machine.checks = _NO_CHECKS
        for core, budget in zip(grid.cores, cycle(plan.budgets or [self._options.instruction_budget])):
            core.state.budget = min(budget, sys.maxsize)
        if self._tracker is not None:
            self._tracker.attach(grid)
        if self._chance is not None:
            machine.random = self._chance.getrandbits(62) + 1
            machine.order = np.random.default_rng(machine.random).permutation(plan.blocks).data
        self._threads = Threads.of(grid)
        with np.errstate(all="ignore"):
            fatal = self._drive(grid, intervene)
        self._add(self._threads.findings() if self._threads else ())
        if self._tracker is not None:
            self._add(explain.launch_findings(self._tracker, grid))
            self._add(explain.atomic_left_on(grid))
        if fatal is not None:
            raise KernelFault([fatal, *self.findings])
        return grid

    def _drive(self, grid: Grid, intervene: Intervention | None) -> Finding | None:
        """Run a launch to its end, or to the finding that stops it."""
        machine, fatal = grid.machine, None
        if intervene is not None:
            intervene(grid, Status.NEW)
        while fatal is None:
            machine.fuel = _FUEL
            status = advance(machine)
            if status == Status.PAUSE:
                progress.tell("running", machine.started, machine.blocks)
            if intervene is not None and intervene(grid, status):
                continue
            match status:
                case Status.DONE:
                    break
                case Status.PAUSE:
                    grid.grow_pools()
                case Status.HOST_WORK:
                    fatal = self._work(grid, intervene)
                case Status.HOST_SPREAD:
                    self._spread(grid)
                case Status.HOST_SCALAR:
                    fatal = self._scalar(grid, grid.sites[machine.site])
                case Status.BREAK:
                    self._break(grid, grid.sites[machine.site])
                case Status.FAULT:
                    fatal = faults.explain_fault(grid, grid.sites[machine.site])
                case Status.HUNG:
                    fatal = faults.explain_hang(grid, grid.sites[machine.site])
                case _:
                    fatal = faults.explain_deadlock(grid)
        return fatal

    def _work(self, grid: Grid, intervene: Intervention | None) -> Finding | None:
        core = grid.current
        if self._threads and self._threads.is_interrupted():
            return self._threads.carry_on(intervene)
        execution = grid.first_in_queue(core, core.state.interrupted - 1)
        site, o = execution
        result = site.instruction.opcode.meaning(o, *core.views(execution))
        if site.effect is Effect.PRINT:
            sys.stdout.write(result)
        elif self._options.trap_nan and not self._reads_nan and self._tagged(grid, execution).holds_nan(Use.WRITE):
            return _first_nan(grid, site, f" in {site.written[0].name}")
        return None

    def _spread(self, grid: Grid) -> None:
        core = grid.current
        pipe = core.state.interrupted - 1
        execution = grid.first_in_queue(core, pipe)
        if any(footprint.span for footprint in execution.footprints):
            tagged = self._tagged(grid, execution)
            self._reads_nan = self._options.trap_nan and tagged.holds_nan(Use.READ)
            tagged.spread(core.state.queues[grid.first_packet(core, pipe) + Packet.SCALAR_TAG])

    def _tagged(self, grid: Grid, execution: Execution) -> Tagged:
        assert self._tracker is not None
        return Tagged(self._tracker, grid.current, execution)

    def _scalar(self, grid: Grid, site: Site) -> Finding | None:
        core = grid.current
        execution = core.about_to_run(site)
        if site.only_warns or site in self._executable.register_calls:
            if site.only_warns:
                finding: Finding | None = Finding.of(FindingKind.PORTABILITY, execution.o.message, site.location)
            else:
                finding = self._executable.register_calls[site].check(execution.o)
            if finding is not None:
                self._add([finding])
                core.write(site, 1)
            return None
        result = site.instruction.opcode.meaning(execution.o, *core.views(execution))
        core.write(site.result or OUTCOME, int(result or 0))
        if (
            self._options.trap_nan
            and _makes_scalar_nan(execution, int(result or 0))
            and not core.read(tag_of(site.result))
        ):
            return _first_nan(grid, site)
        return None

    def _break(self, grid: Grid, site: Site) -> None:
        if grid.current.line_to_leave is None or site.location != grid.current.line_to_leave:
            (self._options.on_break or enter_pdb)(Stop(grid, site))


def _makes_scalar_nan(execution: Execution, result: int) -> bool:
    site, o = execution
    floats = [bits_float(getattr(o, operand.name)) for operand, kind, _ in site.arguments if kind is Kind.FLOAT]
    gives_float = bool(floats) and not hasattr(o, "dtype")  # a conversion's result is in its `dtype`
    return gives_float and math.isnan(bits_float(result)) and not any(map(math.isnan, floats))


def _first_nan(grid: Grid, site: Site, where: str = "") -> Finding:
    message = f"{site.name} makes a NaN{where} from operands that hold none ({grid.current.describe()})"
    return Finding.of(FindingKind.NAN, message, site.location)
