"""Gives the tensors of a run their places in the L2 model."""

from collections.abc import Mapping, Sequence

import numpy as np

from backend_sim.native import view, zeros
from backend_sim.timing.gm import GlobalMemory
from backend_sim.timing.l2 import PAGE_SHIFT, preload
from isa_spec.listing import Role, Tensor


def place_tensors(
    memory: GlobalMemory, params: Sequence[Tensor], tensors: Mapping[str, tuple[int, int]], warm_l2: bool
) -> None:
    """Empty the memory system. Pages that no tensor touches are left out; alignment and overlap are kept."""
    if missing := [param.name for param in params if param.name not in tensors]:
        raise ValueError(f"timing needs the address and size of {', '.join(missing)}")
    ranges = [tensors[param.name] for param in params]
    page = 1 << (memory.sector_shift + PAGE_SHIFT)
    bases, skipped, pages_end = zeros(len(params)), 0, 0
    for number in sorted(range(len(params)), key=ranges.__getitem__):
        address, size = ranges[number]
        skipped += max(address // page - pages_end, 0)
        pages_end = max(pages_end, (address + size) // page + 1)
        bases[number] = address - skipped * page
    memory.reset(bases, view(np.array([size for _, size in ranges], np.int64)), pages_end - skipped)
    if warm_l2:
        order = sorted(range(len(params)), key=lambda number: params[number].role is Role.INPUT)
        _warm(memory, [(bases[number], ranges[number][1]) for number in order])


def _warm(memory: GlobalMemory, ranges: Sequence[tuple[int, int]]) -> None:
    """Leave in L2 what reading the ranges in turn would."""
    room, kept = memory.l2.capacity, []
    for address, size in reversed(ranges):
        first, end = address >> memory.sector_shift, -(-(address + size) >> memory.sector_shift)
        count = min(end - first, room) if size else 0
        room -= count
        kept.append((end - count, count))
    for first, count in reversed(kept):
        preload(memory.l2, first, count)
