"""Where a run's simulated time went."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backend_sim import Finding
from isa_spec.platform import Platform

if TYPE_CHECKING:
    from backend_sim.timing import Timing
    from compiler.bound import Bound
    from tilelang.reports.advice import Advice
    from tilelang.reports.detail import Detail
    from tilelang.runtime.subject import Subject

FORMAT_VERSION = 1
"""Of `Profile.to_dict()`. It changes when a key goes or changes its meaning, not when one is added."""


@dataclass(frozen=True, repr=False)
class Profile:
    kernel: str
    platform: Platform
    timing: "Timing"
    findings: tuple[Finding, ...]
    estimated: bool = False
    """No values were computed, and no hazards looked for."""
    subject: "Subject | None" = field(default=None, compare=False)

    @cached_property
    def bound(self) -> "Bound | None":
        """What the source asks of the cube, the vector units and HBM; None for a kernel loaded from a listing."""
        from compiler.bound import bound_of

        if self.subject is None or (source := self.subject.kernel.source) is None:
            return None
        return bound_of(source.kernel, self.platform, self.subject.scalars, self.subject.tensors, self.timing.placement)

    @property
    def bound_us(self) -> float | None:
        """With a cold L2, no duration is below it."""
        return self.bound.us if self.bound else None

    @cached_property
    def detail(self) -> "Detail":
        """Every event of the call. It is timed again for this, so that a profile is small until it is asked."""
        from tilelang.reports.detail import Detail

        if self.subject is None:
            raise ValueError("this profile has no call to look into; kernel.profile and kernel.estimate give one")
        return Detail(self, self.subject)

    @cached_property
    def advice(self) -> "list[Advice]":
        """What to change, the largest gain first. Changes are compiled and timed to find it."""
        from tilelang.reports.advice import advise

        return advise(self)

    @property
    def duration_us(self) -> float:
        return self.timing.duration_us

    @property
    def cycles(self) -> int:
        return self.timing.cycles

    @property
    def gm_bytes(self) -> int:
        return self.timing.gm_bytes

    @property
    def pipes(self) -> dict[str, float]:
        """Each pipe's busy share of the duration: a mean over the cores that ran."""
        return dict(self.timing.pipes)

    def summary(self) -> dict[str, Any]:
        """The part of `to_dict` that takes no further work."""
        timing = self.timing
        return {
            "format": FORMAT_VERSION,
            "kernel": self.kernel,
            "platform": self.platform.name,
            "estimated": self.estimated,
            "duration_us": timing.duration_us,
            "cycles": timing.cycles,
            "launch_durations_us": list(timing.launch_durations_us),
            "instructions": timing.instructions,
            "cores": dict(timing.cores),
            "pipes": self.pipes,
            "gm_bytes": timing.gm_bytes,
            "gm_read_bytes": timing.gm_read_bytes,
            "gm_written_bytes": timing.gm_written_bytes,
            "hbm_bytes": timing.hbm_bytes,
            "l2_hit_rate": timing.l2_hit_rate,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def to_dict(self) -> dict[str, Any]:
        """The full report, with its advice. docs/profiler.md describes the keys."""
        return copy.deepcopy(self._report)

    @cached_property
    def _report(self) -> dict[str, Any]:
        from tilelang.reports.figures import figures

        advice = [each.to_dict() for each in self.advice]
        return self.summary() | {"bound_us": self.bound_us, "advice": advice} | figures(self)

    def to_html(self) -> str:
        """A page with the timeline and all else, which needs no network."""
        from tilelang.reports.page import html_page

        return html_page(self)

    def to_trace(self) -> str:
        """A Chrome trace, for Perfetto."""
        from tilelang.reports.chrome import chrome_trace

        return chrome_trace(self.detail, self.kernel)

    def to_csv(self) -> str:
        """A row for each launch, in the columns of the vendor's `op_summary`."""
        from tilelang.reports.op_summary import op_summary

        return op_summary(self.detail.launches)

    def headline(self) -> str:
        cores = " and ".join(f"{count} {kind}" for kind, count in self.timing.cores.items() if count) or "no"
        how = "estimated" if self.estimated else "simulated"
        duration = f"{self.duration_us:,.2f} us {how} ({self.timing.cycles:,} cycles)"
        plural = "s" * (sum(self.timing.cores.values()) != 1)
        return f"{self.kernel} on {self.platform.name}: {duration}, {cores} core{plural}"

    def __repr__(self) -> str:
        return f"<Profile of {self.headline()}>"

    def report(self) -> str:
        """The terminal report, without the findings."""
        from tilelang.reports.terminal import printable, render

        return f"{printable(self.headline())}\n\n{render(self._report)}"

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.report(), "\n".join(map(str, self.findings))]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from tilelang.reports.page import notebook_frame

        return notebook_frame(self)
