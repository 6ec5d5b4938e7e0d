"""The entry point: a listing, decoded once and run many times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call
from backend_sim.decode.executable import Executable, Mode, comes_from
from backend_sim.decode.sites import Numbering
from backend_sim.findings import Finding, KernelFault
from backend_sim.native import native_enabled
from backend_sim.options import RunOptions
from backend_sim.timing import Timing, TimingModel
from isa_spec.listing import Listing, Location
from isa_spec.platform import Platform
from isa_spec.verify import verify_listing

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
        self._numbering = Numbering(listing, platform)
        self._executables: dict[Mode, Executable] = {}

    @cached_property
    def _timing_model(self) -> TimingModel:
        return TimingModel(self.listing, self.platform)

    def run(
        self, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float], options: RunOptions = _DEFAULTS
    ) -> Result:
        """Run the listing on `tensors`, in place. A fatal finding raises `KernelFault`.

        Every tensor parameter is a C-contiguous array, whose own size is the bound on accesses. `scalars`
        holds the scalar parameters and the symbolic sizes.
        """
        checks = options.checks or options.trap_nan  # the trap tells a real NaN from poison by its tag
        mode = Mode(True, checks, options.timing, options.trap_nan, tuple(options.breakpoints), native_enabled())
        return self._call(mode, tensors, scalars, options)

    def estimate(
        self,
        scalars: Mapping[str, int | float],
        tensors: Mapping[str, np.ndarray] | None = None,
        options: RunOptions = _DEFAULTS,
    ) -> Result:
        """Time the listing without computing its values, and without changing any of `tensors`.

        Only what feeds control flow and addresses runs. `ValueError` names a tensor that this needs and lacks.
        """
        mode = Mode(values=False, checks=False, timing=True, trap_nan=False, breakpoints=(), native=native_enabled())
        return self._call(mode, tensors or {}, scalars, replace(options, trap_nan=False))

    def can_stop_at(self, breakpoint: int | Location) -> bool:
        """Whether any instruction comes from that line."""
        return any(comes_from(site, breakpoint) for site in self._numbering.sites)

    def _call(
        self, mode: Mode, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float], options: RunOptions
    ) -> Result:
        if mode not in self._executables:  # threads may race to decode, and get equal results
            self._executables[mode] = Executable(self._numbering, mode, self._timing_model if mode.timing else None)
        executable = self._executables[mode]
        arguments = Arguments(executable, tensors, scalars)
        call = Call(executable, arguments, options)
        call.run()
        if not mode.timing:
            return Result(tuple(call.findings), None)
        try:
            timing = self._timing_model.time(call.traces, arguments.device_ranges(), options.warm_l2)
        except KernelFault as fault:
            raise KernelFault([*fault.findings, *call.findings]) from None
        return Result(tuple(call.findings), timing)
