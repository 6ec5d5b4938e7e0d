"""Each core's instruction cache: a few long lines, replaced least recently used.

A trace shows only the instructions that make events, so the scalar code between two of them is taken to lie
between their addresses.
"""

import numpy as np

from backend_sim.native import I64, Record, zeros
from backend_sim.timing.arrays import clear
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks_of
from isa_spec.code_size import SCALAR_BYTES, code_bytes, instruction_cache_bytes
from isa_spec.listing import Function, Instruction
from isa_spec.machine import Core
from isa_spec.platform import Platform

_LINES_TRACKED = 64


class CodeFetches(Record):
    """What the cores of one kind share: the latest unbroken run of fetches of each line, by its low bits."""

    since: I64
    until: I64

    def __init__(self) -> None:
        self.since, self.until = zeros(_LINES_TRACKED), zeros(_LINES_TRACKED)


class InstructionCache(Record):
    line_shift: int
    latency: int
    spacing: int
    lines: I64
    """One more than the number of the line in each slot, the most recent first."""
    fetches: CodeFetches

    def __init__(self, platform: Platform, core: Core, fetches: CodeFetches) -> None:
        line = int(platform.value("instruction_cache.line"))
        self.line_shift = line.bit_length() - 1
        self.latency = ticks_of(platform, "instruction_cache.latency")
        self.spacing = ticks_of(platform, "gm.same_address")
        self.lines = zeros(max(instruction_cache_bytes(platform, core) // line, 1))
        self.fetches = fetches


def addresses(function: Function, platform: Platform) -> np.ndarray:
    """Where the function's last byte lies, and then where each of its instructions starts."""
    sizes = [code_bytes([line], platform) for line in function.body if isinstance(line, Instruction)]
    return np.array([max(sum(sizes) - 1, 0), *np.cumsum([0, *sizes])], np.int64)


def load_program(cache: InstructionCache) -> None:
    """A launch brings the first line, and its fixed cost covers that."""
    clear(cache.lines)
    cache.lines[0] = 1
    clear(cache.fetches.until)


def reach(cache: InstructionCache, address: int, elapsed: int, now: int) -> int:
    """When the scalar unit can run the instruction at `address`, having run for `elapsed` since its last event."""
    line, current = address >> cache.line_shift, cache.lines[0] - 1
    if line == current:
        return now
    earliest = max(address - elapsed // TICKS_PER_CYCLE * SCALAR_BYTES, 0) >> cache.line_shift
    for passed in range(min(max(current + 1, earliest), line), line + 1):
        if not _touch(cache.lines, passed + 1):
            now = _take_turn(cache, passed % _LINES_TRACKED, now) + cache.latency
    return now


def _touch(lines: I64, entry: int) -> bool:
    """Move an entry to the front, and say whether it was there."""
    carried = entry
    for slot in range(len(lines)):
        lines[slot], carried = carried, lines[slot]
        if carried == entry:
            return True
    return False


def _take_turn(cache: InstructionCache, slot: int, now: int) -> int:
    fetches = cache.fetches
    if fetches.since[slot] <= now < fetches.until[slot]:
        now = fetches.until[slot]
    else:
        fetches.since[slot] = now
    fetches.until[slot] = now + cache.spacing
    return now
