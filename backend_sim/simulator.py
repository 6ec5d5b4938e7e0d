"""The entry point: a listing, decoded once and run many times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from backend_sim.findings import Finding
from backend_sim.options import RunOptions
from isa_spec.listing import Listing
from isa_spec.platform import Platform

if TYPE_CHECKING:
    from backend_sim.timing import Timing

_DEFAULTS = RunOptions()


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...]
    timing: "Timing | None"
    """None if the run's options turned timing off."""


class Simulator:
    """Runs one listing on one platform. Calls share nothing that changes, so threads may share a simulator."""

    def __init__(self, listing: Listing, platform: Platform) -> None:
        self.listing = listing
        self.platform = platform

    def run(
        self, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float], options: RunOptions = _DEFAULTS
    ) -> Result:
        """Run the listing on `tensors`, in place. A fatal finding raises `KernelFault`.

        Every tensor parameter is a C-contiguous array, whose own size is the bound on accesses. `scalars`
        holds the scalar parameters and the symbolic sizes.
        """
        raise NotImplementedError("the executor is not written yet")

    def estimate(
        self,
        scalars: Mapping[str, int | float],
        tensors: Mapping[str, np.ndarray] | None = None,
        options: RunOptions = _DEFAULTS,
    ) -> Result:
        """Time the listing without computing its values, and without changing any of `tensors`.

        Only what feeds control flow and addresses runs. `ValueError` names a tensor that this needs and lacks.
        """
        raise NotImplementedError("the executor is not written yet")
