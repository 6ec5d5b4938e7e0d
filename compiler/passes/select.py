"""Replace maps and tile operations by the chip's instructions, within their limits and alignment.

    c = a + b   ->   vadd.f16 c, a, b, repeat=64

`compiler.lowering` holds the rule for each. Ordering operations stay for the passes that follow, and a
`discard` remembers where an operation overwrote a tile, which its instructions may no longer show.
"""

from collections.abc import Iterator

import compiler.lowering  # noqa: F401  (it registers the lowerings)
from compiler.analysis.access import gm_accesses, is_discard, own_accesses
from compiler.analysis.ranges import map_streams, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import (
    Block,
    Buffer,
    Expr,
    For,
    If,
    Kernel,
    Launch,
    Map,
    Node,
    Op,
    Scope,
    Stmt,
    View,
)
from compiler.ir.traverse import buffers_in, is_lanewise, map_children, map_operands
from compiler.lowering.block_columns import lower_block_columns
from compiler.lowering.builder import Builder
from compiler.operations.lifetime import DISCARD
from compiler.operations.matrix import MMA
from compiler.operations.sync import BARRIER
from compiler.options import Context
from isa_spec.footprint import Use
from isa_spec.machine import PIPES, Memory, Pipe


def run(kernel: Kernel, context: Context) -> Kernel:
    def select_stream(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        cached = _cached_and_copied(scope.body) if launch.auto_sync else set()

        def select(stmt: Stmt, ranges: Ranges) -> list[Stmt]:
            b = Builder(context, launch, scope.core, ranges, stmt.loc)
            through_cache = (
                [a for a in own_accesses(stmt, ranges) if a.pipe is Pipe.S and a.buffer in cached] if cached else []
            )
            if any(not access.writes for access in through_cache):
                b.instr("flush_cache")
            _select(b, stmt)
            if any(access.writes for access in through_cache):
                b.instr("flush_cache")
            return b.statements

        def select_loop(stmt: Stmt, ranges: Ranges) -> list[Stmt]:
            b = Builder(context, launch, scope.core, ranges, stmt.loc)
            return b.statements if lower_block_columns(b, stmt) else [stmt]

        return rewrite_with_ranges(rewrite_with_ranges(scope.body, ranges, select_loop), ranges, select)

    return map_streams(kernel, select_stream)


def _select(b: Builder, stmt: Stmt) -> None:
    if isinstance(stmt, Op) and stmt.operation is BARRIER:
        if stmt["pipe"] == "all" or (stmt["pipe"] in PIPES[b.core] and stmt["pipe"] != Pipe.S):
            b.instr(f"barrier.{stmt['pipe']}")
        return
    if isinstance(stmt, For | If | Op | Map) and not is_discard(stmt):
        stmt = map_operands(stmt, lambda operand: _read_once(b, operand))
    b.statements += _discards(stmt, b.ranges)
    b.emit(stmt)


def _read_once(b: Builder, operand: Node) -> Node:
    """An operand whose loads are done beforehand, since its lowering may use it many times."""
    if isinstance(operand, Buffer) or not buffers_in(operand):
        return operand
    if isinstance(operand, Expr) and not is_lanewise(operand):
        return b.bind(operand)
    return map_children(operand, lambda child: _read_once(b, child))


def _discards(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
    if not isinstance(stmt, Map | Op) or is_discard(stmt) or (isinstance(stmt, Op) and stmt.operation is MMA):
        return
    accesses = own_accesses(stmt, ranges)
    views: list[View] = (
        [stmt.dst] if isinstance(stmt, Map) else [v for v, use in stmt.operation.uses(stmt) if use is Use.WRITE]
    )
    for view in views:
        own = [access for access in accesses if access.buffer == view.buffer.storage]
        if view.buffer.memory is not Memory.GM and all(access.covers for access in own):
            yield DISCARD(view=view, loc=stmt.loc)


def _cached_and_copied(stream: Block) -> set[Buffer]:
    """Tensors that this core reaches both through its scalar cache and by DMA, one of the two writing."""
    accesses = gm_accesses(stream)
    cached = {access.buffer for access in accesses if access.pipe is Pipe.S}
    copied = {access.buffer for access in accesses if access.pipe is not Pipe.S}
    return cached & copied & {access.buffer for access in accesses if access.writes}
