"""Move UB buffers so that the operands of busy vector instructions lie in different banks.

Two sources that read the same groups of banks in one repeat take turns. So do a source and the result of the repeat
before, if they are also in the same bank. Both depend only on pairs of addresses, so the search is over pairs.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import networkx as nx

from compiler.analysis.access import at_greatest
from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Ranges, bounds, linear
from compiler.ir.nodes import Address, Block, Buffer, For, Instr
from compiler.ir.traverse import blocks_of
from compiler.options import Context
from isa_spec.footprint import Lanes, Use
from isa_spec.machine import BLOCK, REPEAT, Memory, Pipe
from isa_spec.platform import Platform

_MOST_TRIPS = 64  # what a long or unbounded loop counts for
_SLIGHT = 0.01  # of all vector work: a pair that cannot cost more is left out
_SWEEPS = 3


@dataclass(frozen=True)
class _Operand:
    """In blocks."""

    buffer: Buffer
    start: int
    blocks: int
    blk: int
    rep: int
    writes: bool


class Clashes:
    """The cycles that each pair of operands of a stream loses when they clash in every repeat."""

    def __init__(self, stream: Block, ranges: Ranges, platform: Platform) -> None:
        self.platform = platform
        self.groups, self.bank_stride = int(platform.value("ub.groups")), int(platform.value("ub.bank_stride"))
        self.interleaved = self.bank_stride <= self.groups * BLOCK
        self.period = self.groups * (int(platform.value("ub.banks")) if self.interleaved else 1)
        self.work = 0.0
        pairs: dict[tuple[_Operand, _Operand], float] = defaultdict(float)
        for stmt, local, trips in _instructions(stream, ranges, 1):
            for pair, cycles in self._pairs(stmt, local, trips):
                pairs[pair] += cycles
        self.pairs: dict[Buffer, list[tuple[_Operand, _Operand, float]]] = defaultdict(list)
        for (a, b), cycles in pairs.items():
            if cycles > _SLIGHT * self.work / 4 and a.buffer != b.buffer:
                self.pairs[a.buffer].append((a, b, cycles))
                self.pairs[b.buffer].append((a, b, cycles))

    def _pairs(self, stmt: Instr, ranges: Ranges, trips: float) -> Iterator[tuple[tuple[_Operand, _Operand], float]]:
        """Each instruction counts at its operands' first and last places, such as the versions of a buffer."""
        bound = at_greatest(stmt, ranges, self.platform.arch)
        footprints = [each for each in stmt.opcode.footprints(bound) if isinstance(each, Lanes)]
        if not footprints:
            return
        rate = self.platform.rate(stmt.opcode.cost.key, footprints[0].dtype)
        repeats = trips * footprints[0].sweep.repeats
        self.work += repeats / rate
        if rate < 1:
            return  # its arithmetic hides a clash
        addresses = stmt.named_operands
        for end in (0, 1):
            operands = [each for f in footprints for each in _operands(f, addresses[f.operand], ranges, end)]
            if self.interleaved and len(operands) > self.platform.value("ub.group_accesses"):
                return  # it clashes wherever they lie
            for a, b in combinations(operands, 2):
                loss = self.platform.value("ub.read_write_clash") if a.writes or b.writes else 1
                yield (a, b), repeats * loss / 2

    def cost(self, buffer: Buffer, addresses: Mapping[Buffer, int]) -> float:
        """Of the pairs that a buffer is in."""
        total = 0.0
        for a, b, cycles in self.pairs[buffer]:
            if a.buffer in addresses and b.buffer in addresses:
                first, second = (addresses[each.buffer] // BLOCK + each.start for each in (a, b))
                apart = first * BLOCK // self.bank_stride != second * BLOCK // self.bank_stride
                if self.interleaved or not (apart and (a.writes or b.writes)):
                    shapes = (a.blocks, a.blk, a.rep, a.writes), (b.blocks, b.blk, b.rep, b.writes)
                    total += cycles * _overlap(*shapes, (second - first) % self.period, self.period)
        return total

    def total(self, addresses: Mapping[Buffer, int]) -> float:
        return sum(self.cost(buffer, addresses) for buffer in list(self.pairs)) / 2


def _instructions(block: Block, ranges: Ranges, trips: float) -> Iterator[tuple[Instr, Ranges, float]]:
    for stmt in block:
        if isinstance(stmt, Instr) and stmt.opcode.pipe is Pipe.V:
            yield stmt, ranges, trips
        more = min(max(bounds(stmt.stop - stmt.start, ranges)[1], 1), _MOST_TRIPS) if isinstance(stmt, For) else 1
        for branch, body in enumerate(blocks_of(stmt)):
            yield from _instructions(body, inside(stmt, ranges, branch), trips * more)
        ranges = after(stmt, ranges)


def _operands(lanes: Lanes, address: object, ranges: Ranges, end: int) -> Iterator[_Operand]:
    assert isinstance(address, Address)
    buffer, form = address.buffer.storage, linear(address.offset)
    terms = ((factor, bounds(term, ranges)) for term, factor in form.terms.items())
    offset = form.offset + sum(factor * (low + end * (high > low)) for factor, (low, high) in terms)
    offset = min(max(offset, 0), buffer.version_bytes) + end * (buffer.versions > 1) * buffer.version_bytes
    blocks = math.ceil(lanes.sweep.body * lanes.dtype.bits / 8 / BLOCK) if lanes.blk else 1
    read = _Operand(buffer, offset // BLOCK, blocks, lanes.blk, lanes.rep, False)
    yield from [read] * (Use.READ in lanes.use) + [replace(read, writes=True)] * (Use.WRITE in lanes.use)


@cache
def _overlap(a: tuple[int, int, int, bool], b: tuple[int, int, int, bool], distance: int, period: int) -> float:
    """The share of repeats in which two operands meet in a group. A write trails the reads by one repeat."""

    def groups(shape: tuple[int, int, int, bool], start: int, repeat: int) -> set[int]:
        blocks, blk, rep, writes = shape
        return {(start + (repeat - writes) * rep + index * blk) % period for index in range(blocks)}

    return sum(not groups(a, 0, repeat).isdisjoint(groups(b, distance, repeat)) for repeat in range(period)) / period


def clear_of_conflicts(
    addresses: dict[Buffer, int], graph: nx.Graph, clashes: Clashes, context: Context
) -> dict[Buffer, int]:
    """A placement that is no worse than the one given. `graph` joins the buffers that may not share bytes."""
    best, before = addresses, clashes.total(addresses)
    least = before
    movable = sorted((b for b in addresses if not b.pinned), key=lambda b: (-b.bytes, b.name))
    large = [buffer for buffer in movable if buffer in clashes.pairs][:6]
    placer = _Placer(graph, clashes, context.platform.capacity[Memory.UB])
    for first in range(len(large) + 1):
        if least <= _SLIGHT * clashes.work:
            break
        trial = {buffer: address for buffer, address in addresses.items() if buffer.pinned}
        order = dict.fromkeys([*large[first:], *large[:first], *movable])
        if first == len(large):
            trial = dict(best)
        elif not all(placer.move(buffer, trial) for buffer in order):
            continue
        for _ in range(_SWEEPS):
            cost = clashes.total(trial)
            for buffer in (buffer for buffer in order if buffer in clashes.pairs):
                placer.move(buffer, trial)
            if clashes.total(trial) >= cost:
                break
        if (cost := clashes.total(trial)) < least:
            best, least = trial, cost
    if large and before > _SLIGHT * clashes.work:
        shares = f"about {least / clashes.work:.0%} of vector work, from {before / clashes.work:.0%}"
        context.explain(
            "plan-memory", f"place UB buffers clear of bank conflicts: {shares}", large[0].loc, least < before
        )
    return best


@dataclass
class _Placer:
    graph: nx.Graph
    clashes: Clashes
    capacity: int

    def move(self, buffer: Buffer, addresses: dict[Buffer, int]) -> bool:
        """Put a buffer where it costs least, given the others; False if there is no room."""

        def cost(address: int) -> float:
            addresses[buffer] = address
            return self.clashes.cost(buffer, addresses) if buffer in self.clashes.pairs else 0

        now = [addresses[buffer]] if buffer in addresses else []
        if places := [*now, *self._places(buffer, addresses)]:
            addresses[buffer] = min(places, key=cost)
        return bool(places)

    def _places(self, buffer: Buffer, addresses: Mapping[Buffer, int]) -> Iterator[int]:
        """Both phases at either end of each gap, and then at the start of each bank within one."""
        taken = sorted(
            (addresses[other], addresses[other] + other.bytes) for other in self.graph[buffer] if other in addresses
        )
        unit = REPEAT if buffer.bytes >= REPEAT or buffer in self.clashes.pairs else BLOCK
        free, inner = 0, []
        for start, end in (*taken, (self.capacity, self.capacity)):
            low, high = -(-free // unit) * unit, (start - buffer.bytes) // unit * unit
            yield from (place for place in (low, low + unit, high, high - unit) if low <= place <= high)
            if not self.clashes.interleaved:
                banks = range(0, self.capacity, self.clashes.bank_stride)
                inner += [bank + phase for bank in banks for phase in (0, unit) if low <= bank + phase <= high]
            free = max(free, end)
        yield from inner
