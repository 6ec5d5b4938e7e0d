"""At level 2, unroll loops of vector work as far as the instruction cache allows, so that iterations can interleave."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.access import is_discard
from compiler.analysis.ranges import trip_count
from compiler.ir.build import ZERO, expr, whole
from compiler.ir.nodes import Block, Buffer, Expr, For, Instr, Op, Stmt
from compiler.ir.traverse import blocks_of, buffers_in, is_pure, rewrite_statements, statements, substitute
from compiler.options import Change, Context
from compiler.passes.schedule.interleave import NAME, is_vector_work
from isa_spec.code_size import SCALAR_BYTES, instruction_cache_bytes
from isa_spec.machine import Core

_FACTORS = (4, 8, 2)
_SCALARS_PER_INSTRUCTION = 6  # its addresses, its mask and its barrier
_LARGEST_COPIED = 4096  # bytes of a temporary: work on more hides its own latency


def unroll(stream: Block, context: Context) -> Block:
    loops = [stmt for stmt in statements(stream) if isinstance(stmt, For) and _is_unrollable(stmt)]
    if not loops or not context.may_overrule(NAME):
        return stream
    each = int(context.platform.value("instruction_cache.work")) + _SCALARS_PER_INSTRUCTION * SCALAR_BYTES
    spare = instruction_cache_bytes(context.platform, Core.VECTOR) // each - _instructions(stream)
    looped = sum(_instructions(loop.body) for loop in loops)
    factors = [factor for factor in _FACTORS if (2 * factor - 2) * looped <= spare]  # with the iterations left over
    if not factors:
        context.explain(NAME, "loops are not unrolled: the instruction cache is full", loops[0].loc, taken=False)
        return stream
    change = Change(
        NAME, "unroll", "unroll the loops of vector work, and interleave their iterations", loops[0].loc, ("thin-sync",)
    )
    factor = context.overrule(change, [1, *factors[:2]], 1)
    if factor == 1:
        return stream

    def unrolled(stmt: Stmt) -> Iterator[Stmt]:
        if not (isinstance(stmt, For) and _is_unrollable(stmt)):
            yield stmt
            return
        rounds, rest = divmod(trip_count(stmt) or 0, factor)
        context.explain(NAME, f"the loop is unrolled {min(factor, rounds * factor + rest)} times", stmt.loc)
        private = _private_temporaries(stmt, stream)

        def copies(first: Expr, count: int) -> Iterator[Stmt]:
            for step in range(count):
                own = {buffer: replace(buffer, name=context.names.fresh(buffer.name)) for buffer in private}
                yield from substitute(stmt.body, {**own, stmt.var: first + step})

        if rounds > 1:
            yield replace(
                stmt, start=ZERO, stop=expr(rounds), body=tuple(copies(stmt.start + stmt.var * factor, factor))
            )
        done = rounds * factor if rounds > 1 else 0
        yield from copies(stmt.start + done, rounds * factor + rest - done)

    return rewrite_statements(stream, unrolled)


def _instructions(block: Block) -> int:
    return sum(isinstance(stmt, Instr) for stmt in statements(block))


def _is_unrollable(loop: For) -> bool:
    return (trip_count(loop) or 0) > 1 and is_pure(loop.start) and all(map(is_vector_work, loop.body))


def _private_temporaries(loop: For, stream: Block) -> list[Buffer]:
    """Small ones that an iteration discards before it uses them, and that nothing else knows."""
    first_uses = {buffer: stmt for stmt in reversed(loop.body) for buffer in buffers_in(stmt)}
    inside = set(loop.body)
    others = [stmt for stmt in statements(stream) if not blocks_of(stmt) and stmt not in inside]
    known = {buffer.storage for buffer in buffers_in(others)} | {b.storage for b in first_uses if b.alias_of}
    return [
        buffer
        for buffer, stmt in sorted(first_uses.items(), key=lambda item: item[0].name)
        if isinstance(stmt, Op) and is_discard(stmt) and stmt["view"] == whole(buffer)
        if buffer.temporary and not buffer.alias_of and buffer not in known and buffer.bytes <= _LARGEST_COPIED
    ]
