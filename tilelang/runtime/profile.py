"""Where a run's simulated time went."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backend_sim import Finding
from isa_spec.platform import Platform

if TYPE_CHECKING:
    from backend_sim.timing import Timing
    from compiler.bound import Bound
    from tilelang.runtime.subject import Subject

FORMAT_VERSION = 1
"""Of `Profile.to_dict()`. It changes when a key goes or changes its meaning, not when one is added."""
_BAR_WIDTH = 30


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

    def to_dict(self) -> dict[str, Any]:
        timing = self.timing
        return {
            "format": FORMAT_VERSION,
            "kernel": self.kernel,
            "platform": self.platform.name,
            "estimated": self.estimated,
            "duration_us": timing.duration_us,
            "bound_us": self.bound_us,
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

    def headline(self) -> str:
        cores = " and ".join(f"{count} {kind}" for kind, count in self.timing.cores.items() if count) or "no"
        how = "estimated" if self.estimated else "simulated"
        duration = f"{self.duration_us:,.2f} us {how} ({self.timing.cycles:,} cycles)"
        plural = "s" * (sum(self.timing.cores.values()) != 1)
        return f"{self.kernel} on {self.platform.name}: {duration}, {cores} core{plural}"

    def __repr__(self) -> str:
        return f"<Profile of {self.headline()}>"

    def __str__(self) -> str:
        sections = [[self.headline()], self._pipe_lines(), self._traffic_lines(), list(map(str, self.findings))]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # a notebook shows the report

    def _pipe_lines(self) -> list[str]:
        bars = [
            f"{pipe:<12} {share:6.1%}  {'#' * round(share * _BAR_WIDTH)}".rstrip()
            for pipe, share in self.pipes.items()
            if share > 0
        ]
        return [f"{'pipe':<12} {'busy':>6}", *bars] if bars else []

    def _traffic_lines(self) -> list[str]:
        timing = self.timing
        hbm_share = timing.hbm_bytes / (self.duration_us * 1e-6 * self.platform.hbm_bandwidth) if timing.cycles else 0
        return [
            f"GM   {timing.gm_read_bytes:,} bytes read, {timing.gm_written_bytes:,} written",
            f"L2   {timing.l2_hit_rate:.1%} of reads hit",
            f"HBM  {timing.hbm_bytes:,} bytes, {hbm_share:.1%} of what it sustains",
        ]
