"""When the UB is short, keep tiles in GM for the part of a loop that does not use them.

    for t in range(4):                 for t in range(4):
        a[:n] = ...; b = a       ->        copy(a_spill, a); a[:n] = ...; b = a; copy(a, a_spill)
        c = b                              c = b      # c may now lie over a

A tile that is written only in part, or under a condition, may hold data from the last trip, so it lives through its
whole loop. TileLang-Ascend takes it to be dead after its last use, and programs count on that to fit. Spilling makes
the same room without the risk.
"""

from dataclasses import replace

from compiler.analysis.liveness import Lifetime, Liveness, peak_bytes
from compiler.analysis.ranges import map_streams
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import expr, view, whole
from compiler.ir.nodes import Block, Buffer, Kernel, Launch, Node, Scope
from compiler.ir.traverse import blocks_of, buffers_in, operands_of, with_blocks
from compiler.operations.copy import COPY
from compiler.operations.sync import BARRIER
from compiler.options import Context
from isa_spec.dtypes import DType
from isa_spec.machine import Memory

_SCRATCH_TILES = 4  # left free for the temporaries that selection is yet to make


def run(kernel: Kernel, context: Context) -> Kernel:
    def spill(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        body = scope.body
        for buffer in _victims(Liveness(body, ranges), context) if launch.reuse_memory else ():
            message = f"{buffer.name} may carry data round its loop, so it waits in GM to make room; a card loses it"
            context.portability(message, buffer.loc)
            body = _around_uses(body, buffer, *_transfers(buffer, launch, context))
        return body

    return map_streams(kernel, spill) if context.choices.spill else kernel


def _victims(liveness: Liveness, context: Context) -> list[Buffer]:
    """Starts from spilling all that could be, and spares each buffer that there is room for."""
    full = {buffer: life for buffer, life in liveness.lifetimes().items() if buffer.memory is Memory.UB}
    short: dict[Buffer, Lifetime] = {}
    for buffer, life in full.items():
        touched = liveness.touched[buffer]
        local = any((touched | extent) == extent for extent, _ in liveness.loops.values())
        if local and life != touched and buffer.versions == 1 and not buffer.pinned:
            short[buffer] = touched
    sizes = {buffer: buffer.bytes for buffer in full}
    room = context.platform.capacity[Memory.UB] - _SCRATCH_TILES * context.choices.scratch_bytes
    room = max(room, peak_bytes(full | short, sizes))
    for buffer in sorted(short, key=lambda buffer: (buffer.bytes, buffer.name)):
        others = {other: life for other, life in short.items() if other != buffer}
        if peak_bytes(full | others, sizes) <= room:
            short = others
    return list(short)


def _transfers(buffer: Buffer, launch: Launch, context: Context) -> tuple[Block, Block]:
    """What brings a buffer back, and what puts it away."""
    length = expr(buffer.bytes // DType.U16.size)
    shape = (launch.blocks, expr(launch.vector_cores), length)
    area = Buffer(context.names.fresh(f"{buffer.name}_spill"), DType.U16, shape, Memory.GM, temporary=True)
    name = context.names.fresh(f"{buffer.name}_words")
    words = whole(Buffer(name, DType.U16, (length,), Memory.UB, alias_of=buffer, temporary=True))
    own = view(area, [launch.block, launch.sub_block, 0], [1, 1, length])
    fence = () if launch.auto_sync else (BARRIER(pipe="all"),)  # the author's flags know nothing of these copies
    load, store = ((*fence, copy, *fence) for copy in (COPY(src=own, dst=words), COPY(src=words, dst=own)))
    return tuple(replace(s, loc=buffer.loc) for s in load), tuple(replace(s, loc=buffer.loc) for s in store)


def _around_uses(block: Block, buffer: Buffer, load: Block, store: Block) -> Block:
    """Brackets a buffer's uses, in the innermost block that holds them all."""

    def is_used(part: Block | Node) -> bool:
        return any(other.storage == buffer for other in buffers_in(part))

    users = [position for position, stmt in enumerate(block) if is_used(stmt)]
    first, last = users[0], users[-1]
    stmt, inner = block[first], blocks_of(block[first])
    if first == last and sum(map(is_used, inner)) == 1 and not any(map(is_used, operands_of(stmt))):
        parts = (_around_uses(part, buffer, load, store) if is_used(part) else part for part in inner)
        return (*block[:first], with_blocks(stmt, parts), *block[last + 1 :])
    return (*block[:first], *load, *block[first : last + 1], *store, *block[last + 1 :])
