"""One core's share of a loop over rows: the first half of its iterations, or the rest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from compiler.analysis.access import own_accesses
from compiler.analysis.liveness import Liveness
from compiler.analysis.ranges import trip_count
from compiler.analysis.regions import share_bytes, strides_of
from compiler.analysis.taint import reads_any, tainted_by
from compiler.ir.arithmetic import Ranges, bounds, divides, linear
from compiler.ir.build import ZERO, constant, long_axes, whole
from compiler.ir.nodes import (
    Assign,
    Buffer,
    Call,
    Expr,
    For,
    If,
    Instr,
    Launch,
    Load,
    Map,
    Op,
    Parallel,
    Stmt,
    Store,
    Var,
)
from compiler.ir.traverse import assigned_in, buffers_in, find, leaves, operands_of, statements, substitute, uses
from compiler.operations import sync
from compiler.operations.copy import COPY
from compiler.passes.split_rows.cuts import Cuts
from compiler.passes.split_rows.halves import Halver
from compiler.passes.split_rows.touches import Touch, own_touches, stripe_of, touches
from isa_spec.formula import ceil_div
from isa_spec.machine import Core, Memory
from isa_spec.record import Effect

_CACHE_LINE = 64
_FLAGS = (sync.SET_FLAG, sync.WAIT_FLAG)


@dataclass(frozen=True)
class LoopDivider:
    launch: Launch
    cuts: Cuts
    ranges: Ranges

    def share_of(self, loop: For | Parallel, ranges: Ranges) -> tuple[Stmt, set[Buffer]] | None:
        """The divided loop and its scratch: buffers that each iteration fills for itself, which stay whole."""
        if not _may_skip_iterations(loop):
            return None
        for var, half, needs_rows in self._candidates(loop, ranges):
            divided = self._divided(loop, var, half, ranges)
            touched = list(touches((divided,), ranges))
            rows = {touch.buffer for touch in touched if self._is_own(touch)}
            scratch = {t.buffer for t in touched if t.writes and t.buffer.memory is Memory.UB and not self._is_own(t)}
            if (
                (rows or not needs_rows)
                and _is_worth_keeping_whole(scratch, rows)
                and self._cores_keep_apart(divided, touched)
                and self._hand_offs_hold(loop, half, touched)
                and all(self._is_scratch(buffer, loop) for buffer in scratch)
            ):
                return divided, scratch
        return None

    def _is_own(self, touch: Touch) -> bool:
        return touch.buffer in self.cuts and self.cuts[touch.buffer].holds(touch, self.launch.sub_block)

    def _candidates(self, loop: For | Parallel, ranges: Ranges) -> Iterator[tuple[Var, int, bool]]:
        """A variable, core 0's trips, and whether that is of use only if it keeps the cores to their own rows."""
        extents = _extents(loop)
        tiles = [touch for touch in touches((loop,), ranges) if touch.buffer in self.cuts]
        found: dict[tuple[Var, int], None] = {}
        for touch in sorted(tiles, key=lambda touch: (not touch.writes, -touch.buffer.bytes)):
            cut = self.cuts[touch.buffer]
            for var, extent in extents.items():
                step = linear(touch.view.origin[cut.axis]).terms.get(var, 0)
                if step > 0 and cut.half % step == 0:
                    fits = bounds(extent, ranges)[1] <= 2 * cut.half // step
                    if fits or (constant(extent) is None and _ends_with_its_rows(loop, touch)):
                        found[var, cut.half // step] = None
        yield from ((var, half, True) for var, half in found)
        var, extent = next(iter(extents.items()))
        if (trips := constant(extent) or 0) > 1 and (isinstance(loop, Parallel) or _gathers(loop)):
            yield var, ceil_div(trips, 2), False

    def _divided(self, loop: For | Parallel, var: Var, half: int, ranges: Ranges) -> For | Parallel:
        core = self.launch.sub_block
        body = substitute(loop.body, {var: var + core * half})
        trips = Halver(self.cuts, core, ranges).portion(_extents(loop)[var], half)
        if isinstance(loop, For):
            return replace(loop, stop=trips, body=body)
        return replace(loop, extents=tuple({**_extents(loop), var: trips}.values()), body=body)

    def _cores_keep_apart(self, divided: For | Parallel, touched: list[Touch]) -> bool:
        """Whether no element outside UB is written by one core's iterations and touched by the other's."""
        core, local = self.launch.sub_block, assigned_in([divided])
        for written in (touch for touch in touched if touch.writes and touch.buffer.memory is not Memory.UB):
            same = [touch for touch in touched if touch.buffer.storage == written.buffer.storage]
            if all(touch.atomic for touch in same):
                continue
            if isinstance(divided, Parallel):  # its author vouches for that, wherever iterations differ at all
                if not uses(written.view, tainted_by(divided.body, [core])):
                    return False
                continue
            stripe = stripe_of(written, core, local)
            if not stripe or any(t.buffer != written.buffer or stripe_of(t, core, local) != stripe for t in same):
                return False
            distance = strides_of(written.buffer)[stripe.axis] * stripe.half * written.buffer.dtype.size
            if written.by_element and not divides(_CACHE_LINE, distance):
                return False
        return True

    def _hand_offs_hold(self, loop: For | Parallel, half: int, touched: list[Touch]) -> bool:
        """Whether the cube core still meets the loop as it did. Their loops are matched by constant trip counts."""
        shared = {t.buffer for t in touched if t.buffer.handoff or t.buffer.memory is Memory.L1}
        if not shared or isinstance(loop, Parallel):
            return True
        others = (s for s in statements(self.launch.body) if isinstance(s, For) and not _holds(s, loop))
        lookalikes = (s for other in others if trip_count(other) == half for s in statements(other.body))
        return trip_count(loop) == 2 * half and not any(_is_cube_work(s) and reads_any(s, shared) for s in lookalikes)

    @cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.launch.body, self.ranges)

    def _is_scratch(self, buffer: Buffer, loop: For | Parallel) -> bool:
        """Whether every read of the buffer sees what the same iteration wrote, in this loop or in another like it."""
        everything = list(statements(self.launch.body))
        loops = (s for s in everything if isinstance(s, For | Parallel) and (s is loop or not _holds(s, loop)))
        refilling = [s for s in loops if buffer not in self._liveness.loops[id(s)][1].exposed]
        covered = {id(inner) for s in refilling for inner in statements(s.body)}
        elsewhere = (access for s in everything if id(s) not in covered for access in own_accesses(s, {}))
        shares_bytes = any(other != buffer and share_bytes(other, buffer) for other in buffers_in(self.launch.body))
        return (
            any(s is loop for s in refilling)
            and not shares_bytes
            and all(access.writes for access in elsewhere if access.buffer == buffer)
        )


def _extents(loop: For | Parallel) -> dict[Var, Expr]:
    return {loop.var: loop.stop} if isinstance(loop, For) else dict(zip(loop.vars, loop.extents, strict=True))


def _ends_with_its_rows(loop: For | Parallel, row: Touch) -> bool:
    """Whether trips past the last row can be dropped: they would reach outside its buffer, or do nothing."""
    unconditional = (s for s in loop.body if not any(call.function == "select" for call in find(s, Call)))
    if any(touch.view == row.view for stmt in unconditional for touch in own_touches(stmt, {})):
        return True
    return all(touch.buffer.memory is Memory.UB for touch in touches(loop.body, {}) if touch.writes)


def _holds(outer: Stmt, inner: Stmt) -> bool:
    return any(stmt is inner for stmt in statements([outer]))


def _is_cube_work(stmt: Stmt) -> bool:
    """A copy from UB into L1 is not: the vector cores make it."""
    owners = {b.memory.core for b in buffers_in(operands_of(stmt)) if isinstance(b.memory, Memory)}
    fills_l1 = isinstance(stmt, Op) and stmt.operation is COPY and stmt["src"].buffer.memory is Memory.UB
    return Core.CUBE in owners and not fills_l1


def _may_skip_iterations(loop: For | Parallel) -> bool:
    """Whether an iteration affects nothing but memory, so that a core need not run the other's."""
    if isinstance(loop, For) and loop.start != ZERO:
        return False
    flags = [stmt for stmt in loop.body if isinstance(stmt, Op) and stmt.operation in _FLAGS]
    raised, awaited = (Counter(op.arguments for op in flags if op.operation is kind) for kind in _FLAGS)
    balanced = raised == awaited and not any(leaves(op) for op in flags)

    def is_harmless(stmt: Stmt) -> bool:
        if isinstance(stmt, Op) and not stmt.operation.views:
            return stmt.operation in (sync.BARRIER, sync.FENCE) or (balanced and any(stmt is op for op in flags))
        if isinstance(stmt, Instr):
            return stmt.opcode.effect is Effect.REQUIRE
        if isinstance(stmt, Assign):
            return not stmt.var.mutable
        return isinstance(stmt, Op | Map | Store | For | Parallel | If) and not _is_cube_work(stmt)

    return all(map(is_harmless, statements(loop.body)))


def _gathers(loop: For) -> bool:
    """Whether each iteration loads from a GM address that depends on an element of UB that it picks."""
    picks = [load for load in find(loop.body, Load) if load.buffer.memory is Memory.UB and uses(load, [loop.var])]
    data = tainted_by(loop.body, [load.buffer for load in picks])
    copies = (stmt for stmt in statements(loop.body) if isinstance(stmt, Op) and stmt.operation is COPY)
    return any(op["src"].buffer.memory is Memory.GM and uses(op["src"], data) for op in copies)


def _is_worth_keeping_whole(scratch: set[Buffer], rows: set[Buffer]) -> bool:
    """A loop over whole tiles is better left alone, so that its tiles can be divided."""
    tiles = [buffer for buffer in scratch if len(long_axes(whole(buffer))) > 1]
    return sum(buffer.bytes for buffer in tiles) <= sum(buffer.bytes for buffer in rows)
