"""HBM: one queue for the whole chip, and a latency that grows as it gets busier."""

from backend_sim.native import Record
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks, ticks_of
from isa_spec.platform import Platform

_MEMORY_CYCLES = 4096
"""The time constant of the moving average of how busy HBM is."""
_FULL = 1 << 10


class Hbm(Record):
    per_sector: int
    per_write_back: int
    latency: int
    loaded_delay: int
    free: int
    sectors: int
    """Moved so far, in either direction."""
    recent_work: int
    """Ticks of service, fading as time passes."""
    faded_at: int
    """In whole cycles."""
    delay: int
    """What `loaded_delay` comes to at the present load."""

    def __init__(self, platform: Platform) -> None:
        cycles = platform.value("gm.sector") * platform.clock_mhz * 1e6 / platform.hbm_bandwidth
        self.per_sector = ticks(cycles)
        self.per_write_back = ticks(cycles * platform.value("gm.write_back_cost"))
        self.latency = ticks_of(platform, "gm.hbm_latency")
        self.loaded_delay = ticks_of(platform, "gm.hbm_loaded_delay")

    def reset(self) -> None:
        self.free = self.sectors = self.recent_work = self.faded_at = self.delay = 0


def advance(hbm: Hbm, now: int) -> None:
    """Measure the load. Requests fall unevenly on the channels, so they wait well before all are busy."""
    elapsed = now // TICKS_PER_CYCLE - hbm.faded_at
    hbm.faded_at += elapsed
    hbm.recent_work -= hbm.recent_work // _MEMORY_CYCLES * min(elapsed, _MEMORY_CYCLES)
    load = min(hbm.recent_work // (_MEMORY_CYCLES * TICKS_PER_CYCLE // _FULL), _FULL)
    hbm.delay = hbm.loaded_delay * load * load // (_FULL * _FULL)


def at_present_load(hbm: Hbm, cost: int) -> int:
    """Scale a cost that holds when HBM is fully busy by how long a miss takes now."""
    longest = hbm.latency + hbm.loaded_delay
    return cost * ((hbm.latency + hbm.delay) * _FULL // longest) // _FULL if longest > 0 else cost


def fetch(hbm: Hbm, sectors: int, now: int) -> int:
    """Returns when the data reaches L2."""
    _enqueue(hbm, sectors, hbm.per_sector, now)
    return max(hbm.free, now + hbm.delay) + hbm.latency


def write_back(hbm: Hbm, sectors: int, now: int) -> None:
    if sectors > 0:
        _enqueue(hbm, sectors, hbm.per_write_back, now)


def _enqueue(hbm: Hbm, sectors: int, per_sector: int, now: int) -> None:
    hbm.sectors += sectors
    hbm.recent_work += sectors * per_sector
    hbm.free = max(hbm.free, now) + sectors * per_sector
