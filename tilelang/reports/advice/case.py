"""The kernel under study, and the ways of asking what it would take if something were different."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backend_sim import KernelFault, Simulator, progress
from backend_sim.detail.recording import Change
from compiler.errors import CompileError
from compiler.ir.nodes import Kernel, Launch
from compiler.options import Options
from isa_spec.listing import Listing, Location
from tilelang.log import logger
from tilelang.reports import words
from tilelang.reports.detail import LaunchDetail

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile

LEAST_GAIN = 0.1
"""The share of the duration that a change must save to be worth advising."""
LEAST_PLAIN_GAIN = 0.05
"""The same for a plain fault, whose remedy costs little."""


@dataclass(frozen=True)
class Advice:
    kind: str
    problem: str
    change: str
    location: Location | None
    duration_us: float
    predicted_us: float
    tried: bool = False
    """The changed kernel was compiled and timed. Otherwise the time comes from a replay without the cause."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `tilelang.jit` that make the change."""
    arguments: Mapping[str, int] = field(default_factory=dict)
    """Arguments of the kernel's factory that do."""

    @property
    def gain_us(self) -> float:
        return self.duration_us - self.predicted_us

    @property
    def gain(self) -> float:
        """As a share of the duration."""
        return self.gain_us / self.duration_us if self.duration_us else 0.0

    @property
    def message(self) -> str:
        if not self.gain_us:
            return f"{self.problem}. {self.change}"
        times = f"{words.microseconds(self.duration_us)} -> {words.microseconds(self.predicted_us)} us"
        return f"{self.problem}. {self.change}: {times} ({'tried' if self.tried else 'predicted'})"

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("duration_us", "predicted_us", "gain_us", "gain", "tried")}
        changes = {"settings": dict(self.settings), "arguments": dict(self.arguments)}
        return {"kind": self.kind, "message": self.message, **words.place(self.location), **figures, **changes}


class Case:
    """Each trial gives the duration of the whole call, or None if the changed kernel does not compile or run."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.detail, self.platform = profile, profile.detail, profile.platform
        self.subject, self.events, self.duration_us = self.detail.subject, self.detail.events, profile.duration_us
        self.source, self.listing = self.subject.kernel.source, self.subject.kernel.listing

    @property
    def launches(self) -> list[LaunchDetail]:
        """Those that take long enough to matter."""
        return [each for each in self.detail.launches if each.span_us > LEAST_GAIN * self.duration_us]

    @property
    def is_whole_tensor(self) -> bool:
        """The compiler chose its tiles, blocks and sync, so advice on those is of no use to its author."""
        return self.source is not None and not any(isinstance(stmt, Launch) for stmt in self.source.kernel.body)

    @cached_property
    def bound_us(self) -> float:
        """The bound, as far as it holds for this run: a warm L2 spares HBM."""
        bound = self.profile.bound
        if bound is None:
            return 0.0
        return max(bound.cube_us, bound.vector_us) if self.subject.kernel.run_options.warm_l2 else bound.us

    def gains(self, after: float | None, before: float | None = None, least: float = LEAST_GAIN) -> bool:
        return after is not None and after <= (1 - least) * (before or self.duration_us)

    def tried(
        self, kind: str, problem: str, change: str, location: Location | None, duration_us: float | None, **how: Any
    ) -> Advice:
        return Advice(kind, problem, change, location, self.duration_us, duration_us or self.duration_us, True, **how)

    def predicted(self, kind: str, problem: str, change: str, location: Location | None, duration_us: float) -> Advice:
        floor = self.bound_us + sum(launch.start_us for launch in self.detail.launches)
        return Advice(kind, problem, change, location, self.duration_us, max(duration_us, floor))

    def compiled(self, kernel: Kernel, options: Options | None = None) -> Listing | None:
        """The listing of other IR in place of the front end's."""
        assert self.source is not None
        changed = replace(self.source, kernel=kernel, options=options or self.source.options)
        progress.tell("trying changes")
        try:
            return self.listing if changed == self.source else changed.listing()
        except CompileError as error:
            logger.debug("a trial did not compile: %s", error)
        except Exception as error:  # the user's own kernel compiled, and its report must not be lost
            logger.warning("advice may be missing, as the compiler failed on a changed kernel: %r", error)
        return None

    def with_ir(self, kernel: Kernel, options: Options | None = None) -> float | None:
        listing = self.compiled(kernel, options)
        return None if listing is None else self.with_listing(listing, options)

    def with_listing(self, listing: Listing, options: Options | None = None) -> float | None:
        if listing == self.listing:
            return self.duration_us
        try:
            duration = self._estimate(Simulator(listing, options.platform if options else self.platform))
        except (KernelFault, ValueError) as error:
            logger.debug("a trial did not run: %s", error)
            return None
        return duration * self.duration_us / self._own_estimate

    @cached_property
    def _own_estimate(self) -> float:
        """It differs from the duration if it is sampled, or if the call's tensors overlapped."""
        return self.duration_us if self.profile.estimated else self._estimate(self.subject.kernel.simulator)

    def _estimate(self, simulator: Simulator) -> float:
        timing = simulator.estimate(self.subject.scalars, self.subject.tensors, self.subject.kernel.run_options).timing
        assert timing is not None
        return timing.duration_us

    def replayed(self, **change: Any) -> float:
        """Time the same instructions with the fields of a `Change`."""
        launches = self.detail.launches
        return sum(each.start_us for each in launches) + sum(self.spans(launches, Change(**change)))

    def spans(self, launches: Iterable[LaunchDetail], change: Change) -> list[float]:
        """What some launches take in a replay, their start aside."""
        progress.tell("trying changes")
        durations = self.detail.recording.replay(change).launch_durations_us
        return [
            (durations[each.number] - each.start_us) * each.span_us / (each.sampled_span_us or 1) for each in launches
        ]

    def starvation(self, launch: LaunchDetail, below: float = 0.5) -> str:
        """A clause for the start of a problem, if the cube is mostly waiting."""
        busy = launch.timing.pipes.get("cube.m", 0) * launch.timing.duration_us / launch.span_us
        return f"The cube is starved, and busy only {busy:.0%} of the time. " * (0 < busy < below)
