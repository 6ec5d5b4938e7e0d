"""One configuration as plain data, and the two things that a worker anywhere can do with it."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backend_sim import KernelFault
from compiler.bound import bound_of
from compiler.errors import CapacityError
from isa_spec.listing import Role
from tilelang import cache
from tilelang.engine.driver import Source
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.profile import Profile
from tilelang.runtime.signature import Binding
from tilelang.tuning.occupancy import occupancy_of
from tilelang.tuning.outcomes import Outcome, Status
from tilelang.tuning.store import compiler_version

_BOUNDED_AT = "schedule"


@dataclass(frozen=True)
class Job:
    source: Source
    """The kernel's IR holds every value that it captured, so a worker needs none of the user's code."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The sizes, scalars and tensors that its time depends on."""
    warm_l2: bool = False

    @functools.cached_property
    def key(self) -> str:
        arguments = [(name, _digest(value)) for name, value in sorted(self.arguments.items())]
        identity = (compiler_version(), self.source.identity(), arguments, self.warm_l2)
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def kernel(self) -> JITKernel:
        kernel = JITKernel(self.source.listing(), self.source.options.platform, Checks.OFF, self.source)
        return kernel.with_options(warm_l2=self.warm_l2)


def _digest(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
    return value


def screen(job: Job) -> Outcome:
    """Compile it, and bound its time."""
    source = job.source
    lowering = source.lower()
    cache.fetch(source.kernel, source.options, lambda: lowering.listing)
    kernel = job.kernel()
    try:
        scalars = kernel.signature.bind(job.arguments, Binding()).scalars
    except ArgumentError as error:
        return Outcome(Status.NEEDS_INPUTS, str(error))
    if lacking := steering_inputs(kernel) - job.arguments.keys():
        return Outcome(Status.NEEDS_INPUTS, f"its time depends on {', '.join(sorted(lacking))}")
    platform = source.options.platform
    occupancy = occupancy_of(dict(lowering.stages)[_BOUNDED_AT], platform, scalars)
    through_hbm = 0 if job.warm_l2 else bound_of(source.kernel, platform, scalars).memory_us
    return Outcome(Status.UNTRIED, "", max(occupancy.least_us, through_hbm), max(occupancy.serial_us, through_hbm))


def steering_inputs(kernel: JITKernel) -> set[str]:
    inputs = {name for name, tensor in kernel.signature.tensors.items() if tensor.role is Role.INPUT}
    return inputs & kernel.simulator.steering_tensors


def time(job: Job) -> Outcome:
    profile = job.kernel().estimate(**job.arguments)
    return Outcome(Status.TIMED, duration_us=profile.duration_us, limit=_limit(profile))


def _limit(profile: Profile) -> str:
    hbm = profile.timing.hbm_bytes / (profile.duration_us * 1e-6 * profile.platform.hbm_bandwidth or 1)
    # A pipe that waits for HBM counts as busy, so a saturated HBM is the cause and the pipe only the symptom.
    shares = {"HBM": hbm} if hbm > 0.85 else profile.pipes | {"HBM": hbm}
    busiest = max(shares, key=shares.__getitem__)
    use = f"{busiest} {shares[busiest]:.0%}"
    return use if shares[busiest] > 0.6 else f"waits ({use})"


def failure(error: BaseException) -> Outcome:
    """Why a configuration is dropped. A factory may refuse one in any way it likes."""
    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, CapacityError):
        return Outcome(Status.TOO_BIG, error.message.partition("\n")[0])
    if isinstance(error, KernelFault):
        return Outcome(Status.FAULT, reason)
    status = Status.CRASHED if isinstance(error, MemoryError | SystemExit) else Status.REFUSED
    return Outcome(status, f"{type(error).__name__}: {reason}".removesuffix(": "))
