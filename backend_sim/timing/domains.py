"""GM split into domains, each with its share of the cores and of HBM, and a link through which the others reach it.

Every tensor lies in equal consecutive slices, one in each domain. A domain's L2 holds only its own addresses, so a
hit crosses the link too.
"""

from backend_sim.native import I64, Record, zeros
from backend_sim.timing.ticks import ticks, ticks_of
from isa_spec.platform import Platform


class Domains(Record):
    count: int
    link_per_sector: int
    latency: int
    link_free: I64
    """By the domain that is reached."""
    hbm_free: I64

    def __init__(self, platform: Platform) -> None:
        self.count = platform.domains
        bytes_per_cycle = platform.value("gm.remote_bandwidth") * 1e3 / platform.clock_mhz
        self.link_per_sector = ticks(platform.value("gm.sector") / bytes_per_cycle)
        self.latency = ticks_of(platform, "gm.remote_latency")
        self.link_free, self.hbm_free = zeros(self.count), zeros(self.count)

    def reset(self) -> None:
        self.link_free, self.hbm_free = zeros(self.count), zeros(self.count)


def home_of(domains: Domains, offset: int, size: int) -> int:
    """The domain of a byte of a tensor."""
    return min(max(offset, 0) * domains.count // max(size, 1), domains.count - 1)


def use_link(domains: Domains, home: int, sectors: int, now: int) -> int:
    """Returns when the sectors are across."""
    domains.link_free[home] = max(domains.link_free[home], now) + sectors * domains.link_per_sector
    return domains.link_free[home]


def use_hbm(domains: Domains, home: int, work: int, now: int) -> int:
    """`work` is the time that all of HBM would take. Returns when this domain's share has done it."""
    domains.hbm_free[home] = max(domains.hbm_free[home], now) + work * domains.count
    return domains.hbm_free[home]
