"""What the timing model reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from backend_sim.simt.counters import ThreadCounters


@dataclass(frozen=True)
class LaunchTiming:
    duration_us: float
    blocks: int
    read_bytes: Mapping[str, int]
    """By tensor, for those that it reads."""
    written_bytes: Mapping[str, int]
    pipes: Mapping[str, float]
    """As in `Timing`, over this launch and the cores that it uses."""


@dataclass(frozen=True)
class Timing:
    duration_us: float
    """From the dispatch of the first launch to the end of the last."""
    cycles: int
    """The same in core cycles, rounded up."""
    launch_durations_us: tuple[float, ...]
    gm_read_bytes: int
    gm_written_bytes: int
    hbm_bytes: int
    """Fetched from HBM into L2, plus written back."""
    l2_hit_rate: float
    """The share of the sectors read that were in L2; 0 if none was read."""
    pipes: Mapping[str, float]
    """The share of the duration for which a pipe, such as `cube.mte2`, was busy: a mean over the cores that ran."""
    cores: Mapping[str, int]
    """How many cores of each kind ran."""
    instructions: int
    """Executed by all cores, leaving out scalar arithmetic, branches and scalar accesses to UB."""
    launches: tuple[LaunchTiming, ...] = ()
    threads: ThreadCounters | None = None
    """None if no threads ran."""
    placement: Mapping[str, tuple[int, int]] = field(default_factory=dict, compare=False, repr=False)
    """Each tensor's address and size on the device."""

    @property
    def gm_bytes(self) -> int:
        """Read plus written by all cores, whether L2 or HBM served them."""
        return self.gm_read_bytes + self.gm_written_bytes
