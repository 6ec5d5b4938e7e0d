"""The start of a run, recorded once and timed on many variants of its chip.

A short run is recorded whole. Of a long one, an excerpt tells how the time responds to a constant, but not what it is.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call, GiveUp
from backend_sim.decode.executable import Executable, Mode
from backend_sim.decode.sites import Numbering
from backend_sim.estimate import cut_short
from backend_sim.grid import Plan
from backend_sim.native import native_enabled
from backend_sim.options import RunOptions
from backend_sim.timing import Timing, TimingModel
from backend_sim.trace import LaunchTrace
from isa_spec.listing import Listing
from isa_spec.platform import Platform

LONGEST_EXCERPT = 500_000
"""Instructions of one launch, over all cores."""


class Excerpt:
    def __init__(
        self,
        listing: Listing,
        platform: Platform,
        scalars: Mapping[str, int | float],
        tensors: Mapping[str, np.ndarray],
        options: RunOptions,
    ) -> None:
        self._listing, self._warm_l2 = listing, options.warm_l2
        mode = Mode(native_enabled(), values=False, timing=True)
        executable = Executable(Numbering(listing, platform), mode, TimingModel(listing, platform))
        arguments = Arguments(executable, tensors, scalars)
        call = Call(executable, arguments, options)
        self.is_whole = True
        plans = [Plan.of(launch, executable, arguments) for launch in listing.launches]
        # What one launch leaves in GM may steer the next, and then all of it has to run.
        may_cut = not executable.needed or not any(site.written for site in executable.needed)
        self._traces = [self._start_of(call, plan) if may_cut else call.launch(plan).trace() for plan in plans]
        self._ranges = arguments.device_ranges()

    def _start_of(self, call: Call, plan: Plan) -> LaunchTrace:
        wave = min(plan.blocks, plan.capacity)
        if wave == 0 or any(program.body.may_meet_all_cores for program in plan.programs):
            return call.launch(plan).trace()
        budget = LONGEST_EXCERPT // wave
        start = replace(plan, window=range(wave), budgets=(budget,))
        try:
            grid = call.launch(start, cut_short)
            if blocks := min(LONGEST_EXCERPT // max(int(np.sum(grid.machine.visits)), 1) * wave, plan.blocks):
                grid = call.launch(replace(start, window=range(blocks)), cut_short) if blocks > wave else grid
        except GiveUp:
            return call.launch(plan).trace()
        longest = max(max(core.state.executed_by_wave) for core in grid.cores)
        self.is_whole &= len(grid.plan.window) == plan.blocks and longest < budget
        return grid.trace()

    def time(self, platform: Platform) -> Timing:
        """The scalar unit's costs are part of the recording, so `platform` must have the ones that it was made with."""
        return TimingModel(self._listing, platform).time(self._traces, self._ranges, self._warm_l2)
