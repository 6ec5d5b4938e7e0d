"""Give every on-chip buffer an address.

Pinned buffers stay where they are. The rest are coloured on a graph that joins those alive at the same time.
Sharing bytes orders work that was independent, so at first only the compiler's temporaries share; the author's
buffers join in when space runs short, among themselves only if memory planning was asked for. `banks` then moves
the UB buffers of compiler-made launches, and at level 2 any, clear of bank conflicts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import networkx as nx

from compiler.analysis.access import is_discard, pipe_of
from compiler.analysis.liveness import ALWAYS, Lifetime, Liveness, peak_bytes
from compiler.analysis.ranges import map_streams
from compiler.errors import CapacityError, CompileError
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, Buffer, For, Instr, Kernel, Launch, Scope, While
from compiler.ir.prune import prune
from compiler.ir.traverse import buffers_in, rewrite_statements, statements, update_buffers
from compiler.options import Context
from compiler.passes.banks import Clashes, clear_of_conflicts
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, REPEAT, Arch, Memory, Pipe

RESERVED_ON_A_CARD = 256
"""Bytes of L1, and on A2 of UB, that TileLang-Ascend cannot use."""

_IN_FLIGHT = 12  # statements, after which a flag or barrier has most likely covered an instruction anyway


def run(kernel: Kernel, context: Context) -> Kernel:
    def plan(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        liveness = Liveness(scope.body, ranges)
        body = rewrite_statements(scope.body, lambda stmt: () if is_discard(stmt) else (stmt,))
        body = prune(body, keep=lambda stmt: isinstance(stmt, While))
        lifetimes = liveness.lifetimes()
        used = dict.fromkeys(buffer.storage for buffer in buffers_in(body))
        used |= dict.fromkeys(buffer for buffer in buffers_in(launch) if buffer.handoff)
        addresses: dict[Buffer, int] = {}
        for memory in (memory for memory in Memory if memory.core is scope.core):
            own = {buffer: lifetimes.get(buffer, ALWAYS) for buffer in used if buffer.memory is memory}
            is_ours = launch.library or all(buffer.temporary for buffer in own) or context.options.opt_level >= 2
            banked = memory is Memory.UB and is_ours and context.enabled("layout")
            clashes = Clashes(body, ranges, context.platform) if banked else None
            addresses |= _place(own, memory, launch.reuse_memory, body, clashes, context)
            _note_reserved_bytes(own, memory, launch.reuse_memory, context)
        lent.update({buffer: address for buffer, address in addresses.items() if buffer.handoff})
        return update_buffers(body, lambda b: replace(b, address=addresses[b]) if b in addresses else b)

    lent: dict[Buffer, int] = {}  # the tiles that another core's stream names too
    return update_buffers(map_streams(kernel, plan), lambda b: replace(b, address=lent[b]) if b in lent else b)


def _place(
    lifetimes: Mapping[Buffer, Lifetime],
    memory: Memory,
    reuse: bool,
    stream: Block,
    clashes: Clashes | None,
    context: Context,
) -> dict[Buffer, int]:
    capacity = context.platform.capacity[memory]
    for buffer in (buffer for buffer in lifetimes if buffer.pinned):
        _check_pinned(buffer, memory, capacity)
    for graph in _interference_graphs(lifetimes, reuse, stream):
        for order in _orders(lifetimes):
            addresses = _first_fit(graph, order, memory)
            if all(address + buffer.bytes <= capacity for buffer, address in addresses.items()):
                return clear_of_conflicts(addresses, graph, clashes, context) if clashes else addresses
    needed = max(address + buffer.bytes for buffer, address in addresses.items())
    raise _overflow(lifetimes, memory, reuse, needed, context)


def _copied(stream: Block) -> set[Buffer]:
    """The UB buffers that DMA reaches. Whatever shared their bytes would wait for it."""
    copies = (s for s in statements(stream) if isinstance(s, Instr) and pipe_of(s) in (Pipe.MTE2, Pipe.MTE3))
    return {buffer.storage for buffer in buffers_in(copies) if buffer.memory is Memory.UB}


def _note_reserved_bytes(lifetimes: Mapping[Buffer, Lifetime], memory: Memory, reuse: bool, context: Context) -> None:
    if memory is Memory.L1 or (memory is Memory.UB and context.platform.arch is Arch.A2):
        sizes = {buffer: buffer.version_bytes for buffer in lifetimes if not buffer.temporary and not buffer.pinned}
        ends = ((buffer.address or 0) + buffer.bytes for buffer in lifetimes if buffer.pinned)
        needed = max([peak_bytes(lifetimes, sizes) if reuse else sum(sizes.values()), *ends])
        if needed > (usable := context.platform.capacity[memory] - RESERVED_ON_A_CARD):
            message = (
                f"the buffers take {needed:,} bytes of {memory.upper()}, but TileLang-Ascend can use only {usable:,}"
            )
            context.portability(message, max(lifetimes, key=lambda buffer: buffer.bytes).loc)


def _check_pinned(buffer: Buffer, memory: Memory, capacity: int) -> None:
    address = buffer.address or 0
    if address % memory.alignment:
        message = f"{buffer.name} is pinned at {address}, but a buffer in {memory.upper()} must start"
        raise CompileError(f"{message} at a multiple of {memory.alignment}", buffer.loc)
    if not 0 <= address <= capacity - buffer.bytes:
        message = f"{buffer.name} takes {buffer.bytes:,} bytes from address {address:,}"
        raise CapacityError(f"{message}, but {memory.upper()} holds {capacity:,}", buffer.loc)


def _interference_graphs(lifetimes: Mapping[Buffer, Lifetime], reuse: bool, stream: Block) -> Iterator[nx.Graph]:
    """Graphs that allow more and more sharing."""
    copied = _copied(stream)

    def is_scratch(buffer: Buffer) -> bool:
        return buffer.temporary and buffer.versions == 1

    def are_plain(a: Buffer, b: Buffer) -> bool:
        """A block saves no room, and would put a barrier before a constant that could be made at any time."""
        return is_scratch(a) and is_scratch(b) and copied.isdisjoint((a, b)) and min(a.bytes, b.bytes) > BLOCK

    def are_far_apart(a: Buffer, b: Buffer) -> bool:
        gap = max(lifetimes[a].first - lifetimes[b].last, lifetimes[b].first - lifetimes[a].last)
        return are_plain(a, b) and gap > _IN_FLIGHT and min(a.bytes, b.bytes) > REPEAT

    is_clocked = any(isinstance(stmt, For) and stmt.clocked for stmt in statements(stream))
    for may_share in (
        *([lambda a, b: False, are_far_apart] if is_clocked else []),  # a barrier would undo its schedule
        are_plain,
        lambda a, b: is_scratch(a) and is_scratch(b),
        lambda a, b: a.temporary or b.temporary or reuse,
    ):
        graph: nx.Graph = nx.Graph()
        graph.add_nodes_from(lifetimes)
        pairs = combinations(lifetimes, 2)
        graph.add_edges_from((a, b) for a, b in pairs if lifetimes[a].overlaps(lifetimes[b]) or not may_share(a, b))
        yield graph


def _orders(lifetimes: Mapping[Buffer, Lifetime]) -> Iterator[list[Buffer]]:
    yield sorted(
        lifetimes, key=lambda buffer: (buffer.temporary, buffer.loc.line if buffer.loc else 0, lifetimes[buffer].first)
    )
    yield sorted(lifetimes, key=lambda buffer: -buffer.bytes)
    yield sorted(lifetimes, key=lambda buffer: lifetimes[buffer].first - lifetimes[buffer].last)
    yield sorted(lifetimes, key=lambda buffer: lifetimes[buffer].first)


def _first_fit(graph: nx.Graph, order: list[Buffer], memory: Memory) -> dict[Buffer, int]:
    addresses = {buffer: buffer.address or 0 for buffer in order if buffer.pinned}
    for buffer in (buffer for buffer in order if not buffer.pinned):
        address = 0
        for start, end in sorted((addresses[b], addresses[b] + b.bytes) for b in graph[buffer] if b in addresses):
            if address + buffer.bytes <= start:
                break
            address = max(address, round_up(end, memory.alignment))
        addresses[buffer] = address
    return addresses


def _overflow(
    lifetimes: Mapping[Buffer, Lifetime], memory: Memory, reuse: bool, needed: int, context: Context
) -> CapacityError:
    capacity = context.platform.capacity[memory]
    fits_with_reuse = peak_bytes(lifetimes, {buffer: buffer.bytes for buffer in lifetimes}) <= capacity
    held = {buffer: life if reuse or buffer.temporary else ALWAYS for buffer, life in lifetimes.items()}
    moments = (Lifetime(life.first, life.first) for life in lifetimes.values())
    crowds = ([buffer for buffer in held if held[buffer].overlaps(now)] for now in moments)
    crowd = sorted(max(crowds, key=lambda crowd: sum(b.bytes for b in crowd)), key=lambda b: (b.temporary, -b.bytes))
    total = sum(buffer.bytes for buffer in crowd)

    def line(buffer: Buffer) -> str:
        notes = f" x {buffer.versions} versions" * (buffer.versions > 1) + " (compiler scratch)" * buffer.temporary
        return f"  {buffer.name}: {buffer.dtype.long_name}{list(buffer.dims)}{notes}, {buffer.bytes:,} bytes"

    amount = f"{total if total > capacity else needed:,} bytes of {memory.upper()} are needed at once"
    message = "\n".join([f"{amount}, but {context.platform.name} has {capacity:,}", *map(line, crowd)])
    planning = fits_with_reuse and not reuse
    hint = "set TL_ASCEND_MEMORY_PLANNING, so that dead buffers' space is reused" if planning else "use smaller tiles"
    if whole := next((buffer.name for buffer in crowd if context.kept_whole.get(buffer.name)), None):
        hint += f"; threads=2 does not halve {whole}, since the work at {context.kept_whole[whole]} needs all its rows"
    return CapacityError(message, crowd[0].loc, hint)
