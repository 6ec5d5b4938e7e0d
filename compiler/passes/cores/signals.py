"""Turn hand-offs, the author's cross flags and `sync_all` into cross-core counters.

    acquire; write; publish   ->   wait_cross 0; write; set_cross.fix 0

A channel takes one id that the author does not use: the two directions count separately, so "ready" and "free"
share it. The reader grants every free slot at the start, and the writer collects them at the end.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.access import gm_accesses
from compiler.analysis.ranges import inside, kernel_ranges, rewrite_with_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import constant, instr
from compiler.ir.nodes import Block, Instr, Kernel, Launch, Op, Scope, Stmt
from compiler.ir.traverse import map_launches, rewrite_statements, statements
from compiler.operations.sync import FENCE, HANDOFF, SET_CROSS, SYNC_ALL, WAIT_CROSS, Step
from compiler.options import Context
from isa_spec.listing import Location
from isa_spec.machine import CROSS_IDS, PIPES, Core, Pipe

_WRITES_GM = {Core.CUBE: Pipe.FIX, Core.VECTOR: Pipe.MTE3}
_ACROSS_BLOCKS, _WITHIN_BLOCK = 0, 2


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_launches(kernel, lambda launch: _Signals(launch, inside(launch, kernel_ranges(kernel))).run())


class _Signals:
    def __init__(self, launch: Launch, ranges: Ranges) -> None:
        self.launch = launch
        self.ids: dict[object, int] = {}
        self.taken: set[int] = set()
        self.streams = [scope for scope in launch.body if isinstance(scope, Scope)]
        rewrite_with_ranges(launch.body, ranges, self._reserve)

    def _reserve(self, stmt: Stmt, ranges: Ranges) -> Block:
        if isinstance(stmt, Op) and stmt.operation in (SET_CROSS, WAIT_CROSS):
            low, high = bounds(stmt["id"], ranges)
            self.taken |= {number % CROSS_IDS for number in range(low, min(high, low + CROSS_IDS) + 1)}
        return (stmt,)

    def _id(self, purpose: object, loc: Location | None) -> int:
        if purpose not in self.ids:
            free = sorted(set(range(CROSS_IDS)) - self.taken - set(self.ids.values()))
            if not free:
                raise CompileError(f"this needs a cross-core flag, but all {CROSS_IDS} ids are in use", loc)
            self.ids[purpose] = free[0]
        return self.ids[purpose]

    def run(self) -> Launch:
        return replace(self.launch, body=tuple(replace(s, body=self._stream(s)) for s in self.streams))

    def _stream(self, scope: Scope) -> Block:
        start: dict[int, list[Instr]] = {}
        end: dict[int, list[Instr]] = {}

        def lower(stmt: Stmt) -> Iterator[Stmt]:
            if not isinstance(stmt, Op):
                yield stmt
            elif stmt.operation is HANDOFF:
                number, step = self._id(stmt["channel"], stmt.loc), stmt["step"]
                pipe = _WRITES_GM[scope.core] if step == Step.PUBLISH else Pipe.MTE2
                waits = step in (Step.ACQUIRE, Step.AWAIT)
                signal = instr("wait_cross" if waits else f"set_cross.{pipe}", number, loc=stmt.loc)
                if step in (Step.ACQUIRE, Step.RELEASE):
                    (end if waits else start)[number] = [signal] * (constant(stmt["capacity"]) or 0)
                yield signal
            elif stmt.operation is WAIT_CROSS:
                yield instr("wait_cross", stmt["id"] % CROSS_IDS, loc=stmt.loc)
            elif stmt.operation is SET_CROSS:
                yield from self._authors_signal(stmt, scope)
            elif stmt.operation is SYNC_ALL:
                yield from self._meet(scope.core, stmt.loc)
            else:
                yield stmt

        body = rewrite_statements(scope.body, lower)
        return (
            *(s for signals in start.values() for s in signals),
            *body,
            *(s for signals in end.values() for s in signals),
        )

    def _authors_signal(self, op: Op, scope: Scope) -> Iterator[Stmt]:
        pipe = op["pipe"]
        if pipe not in PIPES[scope.core] or pipe == Pipe.S:
            pipe = Pipe.MTE2
            yield instr("barrier.all", loc=op.loc)
        elif self.launch.auto_sync:  # statements act as if in order, so the signal follows every pipe's GM work
            shared = {a.buffer for a in gm_accesses(self.launch.body) if a.writes}
            others = {a.pipe for a in gm_accesses(scope.body) if a.buffer in shared} - {Pipe.S, pipe}
            yield from (FENCE(src=str(other), dst=pipe, loc=op.loc) for other in sorted(others))
        yield instr(f"set_cross.{pipe}", op["id"] % CROSS_IDS, mode=op.args.get("mode", _WITHIN_BLOCK), loc=op.loc)

    def _meet(self, core: Core, loc: Location | None) -> Iterator[Stmt]:
        """The vector cores report to their cube core, the cube cores meet, and then they release them."""
        meeting = [
            s for s in self.streams if any(isinstance(op, Op) and op.operation is SYNC_ALL for op in statements(s.body))
        ]
        yield from (instr("flush_cache", loc=loc), instr("barrier.all", loc=loc))
        steps = [("set", _ACROSS_BLOCKS), ("wait", _ACROSS_BLOCKS)]
        if len(meeting) > 1:
            local = [("wait", _WITHIN_BLOCK), *steps, ("set", _WITHIN_BLOCK)]
            steps = local if core is Core.CUBE else [("set", _WITHIN_BLOCK), ("wait", _WITHIN_BLOCK)]
        for action, mode in steps:
            number = self._id(("sync_all", mode), loc)
            if action == "set":
                yield instr(f"set_cross.{Pipe.MTE2}", number, mode=mode, loc=loc)
            else:
                yield instr("wait_cross", number, loc=loc)
