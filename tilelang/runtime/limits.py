"""Refuses tensors that the chip or the host cannot hold, before any is allocated."""

import contextlib
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from isa_spec.machine import Memory
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def host_memory_bytes() -> int:
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def require_room_on_chip(tensor_bytes: Mapping[str, int], platform: Platform) -> None:
    if sum(tensor_bytes.values()) > platform.capacity[Memory.GM]:
        raise ArgumentError(_shortfall(tensor_bytes, f"{platform.name}'s global memory", platform.capacity[Memory.GM]))


def require_room_on_host(tensor_bytes: Mapping[str, int]) -> None:
    if sum(tensor_bytes.values()) > host_memory_bytes():
        shortfall = _shortfall(tensor_bytes, "this machine's memory", host_memory_bytes())
        raise ArgumentError(f"{shortfall}. An estimate gives the time without any tensors")


def _shortfall(tensor_bytes: Mapping[str, int], memory: str, capacity: int) -> str:
    each = ", ".join(f"{name} {size:,}" for name, size in tensor_bytes.items())
    return f"the tensors take {sum(tensor_bytes.values()):,} bytes ({each}), and {memory} holds {capacity:,}"
