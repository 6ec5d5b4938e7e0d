"""The random numbers behind a seeded schedule."""

from backend_sim.engine.state import Machine
from backend_sim.native.intrinsics import logical_shift_right, wrap


def roll(machine: Machine, sides: int) -> int:
    """A number below `sides`, by xorshift."""
    x = machine.random
    x ^= wrap(x << 13)
    x ^= logical_shift_right(x, 7)
    x ^= wrap(x << 17)
    machine.random = x
    return logical_shift_right(x, 16) % sides
