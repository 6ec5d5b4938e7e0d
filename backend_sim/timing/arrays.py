"""Helpers for native code."""

from backend_sim.native import I64
from backend_sim.native.intrinsics import address_of, memset


def clear(array: I64) -> None:
    memset(address_of(array), 0, 8 * len(array))
