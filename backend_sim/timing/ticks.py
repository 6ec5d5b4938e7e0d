"""Time is a whole number of ticks, so that native and interpreted runs agree to the last bit."""

import math

from isa_spec.platform import Platform

TICKS_PER_CYCLE = 1 << 20


def ticks(cycles: float) -> int:
    """Rounds up, so that nothing runs faster than its rate."""
    return math.ceil(cycles * TICKS_PER_CYCLE)


def ticks_of(platform: Platform, key: str) -> int:
    """A constant that is in cycles or in microseconds."""
    constant = platform.constants[key]
    return ticks(constant.value * {"cycles": 1, "us": platform.clock_mhz}[constant.unit])
