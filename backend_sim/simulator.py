"""The entry point: a listing, decoded once and run many times."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call, GiveUp
from backend_sim.decode.executable import Executable, Mode, comes_from
from backend_sim.decode.sites import SYNC_ACTIONS, Numbering
from backend_sim.decode.slicing import ControlSlice
from backend_sim.estimate import Estimate, combined
from backend_sim.findings import Finding, KernelFault
from backend_sim.host_threads import Rehearsal, computing, thread_count
from backend_sim.native import native_enabled
from backend_sim.options import RunOptions
from backend_sim.timing import Timing, TimingModel
from backend_sim.trace import LaunchTrace
from isa_spec.listing import Listing, Location
from isa_spec.platform import Platform
from isa_spec.simd.calls import Linker
from isa_spec.verify import verify_listing

if TYPE_CHECKING:
    from backend_sim.detail.recording import Recording

_DEFAULTS = RunOptions()


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]
    timing: Timing | None
    """None if the run's options turned timing off."""


class Simulator:
    """Runs one listing on one platform. Calls share nothing that changes, so threads may share a simulator."""

    def __init__(self, listing: Listing, platform: Platform) -> None:
        self.listing = listing
        self.platform = platform
        verify_listing(listing, platform)
        self._numbering = Numbering(Linker(listing).linked(), platform)
        self._executables: dict[Mode, Executable] = {}

    @cached_property
    def has_waits(self) -> bool:
        """Whether any instruction can hold up a pipe, and so hang in a way that only timing shows."""
        return any(site.effect in SYNC_ACTIONS or site.may_use_unit_flag for site in self._numbering.sites)

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        return Rehearsal(self._numbering)

    @cached_property
    def _timing_model(self) -> TimingModel:
        return TimingModel(self._numbering.listing, self.platform)

    @cached_property
    def steering_tensors(self) -> frozenset[str]:
        """Those that control flow or addresses read: all that the time of a run can depend on."""
        return frozenset(region.name for region in ControlSlice(self._numbering, jumps_only=False).tensors)

    def run(
        self, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float], options: RunOptions = _DEFAULTS
    ) -> Result:
        """Run the listing on `tensors`, in place. A fatal finding raises `KernelFault`.

        Every tensor parameter is a C-contiguous array, whose own size is the bound on accesses. `scalars`
        holds the scalar parameters and the symbolic sizes.
        """
        checks = options.checks or options.trap_nan  # the trap tells a real NaN from poison by its tag
        mode = Mode(native_enabled(), True, options.timing, checks, options.trap_nan, tuple(options.breakpoints))
        executable = self._decoded(mode)
        arguments = Arguments(executable, tensors, scalars)
        threads = thread_count(self._numbering, arguments, options)
        if threads > 1 and self._rehearsal.suits(arguments):
            with suppress(GiveUp):
                call = Call(self._decoded(replace(mode, checks=True)), arguments, options)
                traces = call.run(self._rehearsal.supervise)
                with computing(self._decoded(replace(mode, checks=False, timing=False)), arguments, options, threads):
                    return self._result(call, traces, arguments, options)
        call = Call(executable, arguments, options)
        return self._result(call, call.run(), arguments, options)

    def _result(self, call: Call, traces: list[LaunchTrace], arguments: Arguments, options: RunOptions) -> Result:
        timing = self._time(traces, arguments, options, call.findings) if options.timing else None
        return Result(tuple(call.findings), timing)

    def estimate(
        self,
        scalars: Mapping[str, int | float],
        tensors: Mapping[str, np.ndarray] | None = None,
        options: RunOptions = _DEFAULTS,
    ) -> Result:
        """Time the listing without computing its values, and without changing any of `tensors`.

        Only what feeds control flow and addresses runs. `ValueError` names a tensor that this needs and lacks.
        A very long launch is timed from a sample, which a note says.
        """
        estimate, arguments = self._traced(scalars, tensors, options)
        parts, findings = estimate.parts, estimate.findings
        if all(part.lead is None for part in parts):
            return Result(tuple(findings), self._time([part.trace for part in parts], arguments, options, findings))
        timing = combined(parts, lambda trace: self._time([trace], arguments, options, findings))
        return Result(tuple(findings), timing)

    def record(
        self,
        scalars: Mapping[str, int | float],
        tensors: Mapping[str, np.ndarray] | None = None,
        options: RunOptions = _DEFAULTS,
        placement: Mapping[str, tuple[int, int]] | None = None,
    ) -> "Recording":
        """What `estimate` would time, kept for a report. `placement` is that of an earlier run's `Timing`."""
        from backend_sim.detail.recording import Recording

        estimate, arguments = self._traced(scalars, tensors, options)
        return Recording(self._numbering, estimate.parts, placement or arguments.device_ranges(), options.warm_l2)

    def _traced(
        self, scalars: Mapping[str, int | float], tensors: Mapping[str, np.ndarray] | None, options: RunOptions
    ) -> tuple[Estimate, Arguments]:
        mode = Mode(native_enabled(), values=False, timing=True)
        executable, options = self._decoded(mode), replace(options, trap_nan=False, schedule=None)
        arguments = Arguments(executable, tensors or {}, scalars)
        return Estimate(executable, lambda: self._decoded(replace(mode, timing=False)), arguments, options), arguments

    def can_stop_at(self, breakpoint: int | Location) -> bool:
        """Whether any instruction comes from that line. The host side checks its breakpoints with this."""
        return any(comes_from(site, breakpoint) for site in self._numbering.sites)

    def _decoded(self, mode: Mode) -> Executable:
        if mode not in self._executables:  # threads may race to decode, and get equal results
            self._executables[mode] = Executable(self._numbering, mode, self._timing_model if mode.timing else None)
        return self._executables[mode]

    def _time(
        self, traces: list[LaunchTrace], arguments: Arguments, options: RunOptions, findings: list[Finding]
    ) -> Timing:
        try:
            return self._timing_model.time(traces, arguments.device_ranges(), options.warm_l2)
        except KernelFault as fault:
            raise KernelFault([*fault.findings, *findings]) from None
