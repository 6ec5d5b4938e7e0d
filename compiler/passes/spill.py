"""When the UB is short, keep tiles in GM for the part of a loop that does not use them.

    for t in range(4):                 for t in range(4):
        a[:n] = ...; b = a       ->        copy(a_spill, a); a[:n] = ...; b = a; copy(a, a_spill)
        c = b                              c = b      # c may now lie over a

A tile that is written only in part, or under a condition, may hold data from the last trip, so it lives through its
whole loop. TileLang-Ascend takes it to be dead after its last use, and programs count on that to fit. Spilling makes
the same room without the risk.

The cube's memories cannot be stored and reloaded, so there a tile is taken to be dead as upstream takes it, but only
if each trip starts by writing it at one fixed place.
"""

from dataclasses import replace

from compiler.analysis.liveness import Lifetime, Liveness, peak_bytes
from compiler.analysis.ranges import map_streams
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import constant, expr, view, whole
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Kernel, Launch, Node, Op, Scope, Var
from compiler.ir.traverse import blocks_of, buffers_in, map_blocks, operands_of, substitute
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.sync import BARRIER
from compiler.options import Context
from isa_spec.dtypes import DType
from isa_spec.footprint import Use
from isa_spec.machine import Memory

_SCRATCH_TILES = 4  # left free for the temporaries that selection is yet to make


def run(kernel: Kernel, context: Context) -> Kernel:
    def make_room(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        body, liveness = scope.body, Liveness(scope.body, ranges)
        for buffer in (
            b for memory in Memory for b in _victims(body, liveness, memory, context) if launch.reuse_memory
        ):
            if buffer.memory is Memory.UB:
                fate, (before, after) = (
                    "it waits in GM to make room; a card loses it",
                    _transfers(buffer, launch, context),
                )
            else:
                fate, before, after = "that is lost to make room", (DISCARD(view=whole(buffer), loc=buffer.loc),), ()
            context.portability(f"if {buffer.name} carries data round its loop, {fate}", buffer.loc)
            context.explain("spill", f"{buffer.name} gives up its space between its uses", buffer.loc)
            body = _around_uses(body, buffer, before, after)
        return body

    return map_streams(kernel, make_room) if context.choices.spill else kernel


def _victims(stream: Block, liveness: Liveness, memory: Memory, context: Context) -> list[Buffer]:
    """Starts from shortening every life that could be, and spares each buffer that there is room for."""
    full = {buffer: life for buffer, life in liveness.lifetimes().items() if buffer.memory is memory}
    short: dict[Buffer, Lifetime] = {}
    for buffer, life in full.items():
        touched = liveness.touched[buffer]
        local = any((touched | extent) == extent for extent, _ in liveness.loops.values())
        if local and life != touched and buffer.versions == 1 and not buffer.pinned:
            if memory is Memory.UB or _starts_afresh(_home(stream, buffer), buffer, {}):
                short[buffer] = touched
    if not short:
        return []
    sizes = {buffer: buffer.bytes for buffer in full}
    scratch = _SCRATCH_TILES * context.choices.scratch_bytes if memory is Memory.UB else 0
    room = max(context.platform.capacity[memory] - scratch, peak_bytes(full | short, sizes))
    for buffer in sorted(short, key=lambda buffer: (buffer.bytes, buffer.name)):
        others = {other: life for other, life in short.items() if other != buffer}
        if peak_bytes(full | others, sizes) <= room:
            short = others
    return list(short)


def _starts_afresh(block: Block, buffer: Buffer, first_trip: dict[Var, Expr]) -> bool:
    """Whether, if its loops run at all, a block's first use of a buffer is a write at a constant place."""
    stmt = next((stmt for stmt in block if _is_used(stmt, buffer)), None)
    if isinstance(stmt, For):
        return _starts_afresh(stmt.body, buffer, first_trip | {stmt.var: substitute(stmt.start, first_trip)})
    if isinstance(stmt, If):
        taken = constant(fold(substitute(stmt.condition, first_trip), {}))
        return taken is not None and _starts_afresh(stmt.then if taken else stmt.orelse, buffer, first_trip)
    if not isinstance(stmt, Op):
        return False
    own = [(view, use) for view, use in stmt.operation.uses(stmt) if view.buffer.storage == buffer]
    starts = (fold(substitute(start, first_trip), {}) for view, _ in own for start in view.origin)
    return all(use is Use.WRITE for _, use in own) and all(constant(start) is not None for start in starts)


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


def _is_used(part: Block | Node, buffer: Buffer) -> bool:
    return any(other.storage == buffer for other in buffers_in(part))


def _only_user(block: Block, buffer: Buffer) -> Block | None:
    """The block one level in that holds all of this one's uses of a buffer, if there is one."""
    stmt, *others = (stmt for stmt in block if _is_used(stmt, buffer))
    inner = [part for part in blocks_of(stmt) if _is_used(part, buffer)]
    in_heading = any(_is_used(operand, buffer) for operand in operands_of(stmt))
    return inner[0] if len(inner) == 1 and not others and not in_heading else None


def _home(block: Block, buffer: Buffer) -> Block:
    inner = _only_user(block, buffer)
    return block if inner is None else _home(inner, buffer)


def _around_uses(block: Block, buffer: Buffer, before: Block, after: Block) -> Block:
    """Brackets a buffer's uses, in the innermost block that holds them all."""
    users = [position for position, stmt in enumerate(block) if _is_used(stmt, buffer)]
    first, stop, inner = users[0], users[-1] + 1, _only_user(block, buffer)
    if inner is None:
        return (*block[:first], *before, *block[first:stop], *after, *block[stop:])
    stmt = map_blocks(block[first], lambda part: _around_uses(part, buffer, before, after) if part is inner else part)
    return (*block[:first], stmt, *block[stop:])
