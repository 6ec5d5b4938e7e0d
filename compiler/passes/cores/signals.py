"""Turn hand-offs, the author's cross flags and `sync_all` into cross-core counters.

    acquire; write; publish   ->   wait_cross 0; write; set_cross.fix 0

A channel takes one id that the author does not use: the two directions count separately, so "ready" and "free"
share it. The reader grants every free slot at the start, and the writer collects them at the end.
Where a tile passes by one of the 950's direct paths, each side holds back only the pipe that uses it.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.access import gm_accesses, is_discard, own_accesses
from compiler.analysis.ranges import inside, kernel_ranges, rewrite_with_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import constant, instr
from compiler.ir.nodes import Block, Expr, Instr, Kernel, Launch, Op, Scope, Stmt
from compiler.ir.traverse import buffers_in, map_launches, rewrite_statements, statements
from compiler.operations.sync import ACROSS_BLOCKS, FENCE, HANDOFF, SET_CROSS, SYNC_ALL, WAIT_CROSS, WITHIN_BLOCK, Step
from compiler.options import Context
from isa_spec.listing import Location
from isa_spec.machine import CROSS_IDS, INTRA_MODE, PIPES, Arch, Core, Memory, Pipe
from isa_spec.platform import Platform

_WRITES_GM = {Core.CUBE: Pipe.FIX, Core.VECTOR: Pipe.MTE3}


def run(kernel: Kernel, context: Context) -> Kernel:
    ranges = kernel_ranges(kernel)
    return map_launches(kernel, lambda launch: _Signals(launch, inside(launch, ranges), context.platform).run())


def _wait_on(pipe: Pipe) -> str:
    return "wait_cross" if pipe is Pipe.S else f"wait_cross_on.{pipe}"


def _is_intra(op: Op) -> bool:
    return constant(op.args.get("mode")) == INTRA_MODE


class _Signals:
    def __init__(self, launch: Launch, ranges: Ranges, platform: Platform) -> None:
        self.launch, self.platform = launch, platform
        self.lent = {b.name for b in buffers_in(launch) if b.handoff and b.memory is not Memory.GM}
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
                waits = step in (Step.ACQUIRE, Step.AWAIT)
                *others, pipe = self._pipes(stmt, scope, waits)
                yield from (FENCE(src=str(other), dst=str(pipe), loc=stmt.loc) for other in others)
                signal = instr(_wait_on(pipe) if waits else f"set_cross.{pipe}", number, loc=stmt.loc)
                if step in (Step.ACQUIRE, Step.RELEASE):
                    (end if waits else start)[number] = [signal] * (constant(stmt["capacity"]) or 0)
                yield signal
            elif stmt.operation is WAIT_CROSS:
                yield self._authors_wait(stmt, scope)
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

    def _pipes(self, marker: Op, scope: Scope, waits: bool) -> list[Pipe]:
        """The pipe for a step of a hand-off, after any others that the step must follow."""
        if marker["buffer"] not in self.lent:
            return [Pipe.S if waits else _WRITES_GM[scope.core] if marker["step"] == Step.PUBLISH else Pipe.MTE2]
        users = (s for s in statements(scope.body) if not is_discard(s) and buffers_in(s))
        used = [a.pipe for stmt in users for a in own_accesses(stmt, {}) if a.buffer.name == marker["buffer"]]
        pipes = [*dict.fromkeys(reversed(used))][::-1]  # in the order of their last uses
        if waits:
            return pipes if len(pipes) == 1 else [Pipe.S]
        return [*pipes, Pipe.MTE2] if pipes[-1:] in ([], [Pipe.S]) else pipes

    def _authors_wait(self, op: Op, scope: Scope) -> Stmt:
        """Automatic sync has statements act as if in order, so there the whole core waits."""
        pipe = op.args.get("pipe")
        if self.platform.arch is Arch.A2 or self.launch.auto_sync or pipe not in PIPES[scope.core]:
            pipe = Pipe.S
        others = (stmt for stream in self.streams if stream is not scope for stmt in statements(stream.body))
        sets = [stmt for stmt in others if isinstance(stmt, Op) and stmt.operation is SET_CROSS]
        if _is_intra(op) or ("mode" not in op.args and sets and all(map(_is_intra, sets))):
            return instr(f"wait_intra.{pipe}", self._intra_id(op, scope), loc=op.loc)
        return instr(_wait_on(Pipe(pipe)), op["id"] % CROSS_IDS, loc=op.loc)

    def _intra_id(self, op: Op, scope: Scope) -> Expr:
        if self.platform.arch is Arch.A2:
            raise CompileError(
                f"{self.platform.name} has no cross-core flags of mode {INTRA_MODE}", op.loc, "the 950 has"
            )
        if scope.core is Core.VECTOR and (constant(op["id"]) or 0) >= CROSS_IDS:
            raise CompileError(f"a vector core's cross-core flags are 0 to {CROSS_IDS - 1}", op.loc)
        return op["id"] % (CROSS_IDS * (2 if scope.core is Core.CUBE else 1))

    def _authors_signal(self, op: Op, scope: Scope) -> Iterator[Stmt]:
        pipe = op["pipe"]
        if pipe not in PIPES[scope.core] or pipe == Pipe.S:
            pipe = Pipe.MTE2
            yield instr("barrier.all", loc=op.loc)
        elif self.launch.auto_sync:  # statements act as if in order, so the signal follows every pipe's GM work
            shared = {a.buffer for a in gm_accesses(self.launch.body) if a.writes}
            others = {a.pipe for a in gm_accesses(scope.body) if a.buffer in shared} - {Pipe.S, pipe}
            yield from (FENCE(src=str(other), dst=pipe, loc=op.loc) for other in sorted(others))
        if _is_intra(op):
            yield instr(f"set_intra.{pipe}", self._intra_id(op, scope), loc=op.loc)
        else:
            yield instr(f"set_cross.{pipe}", op["id"] % CROSS_IDS, mode=op.args.get("mode", WITHIN_BLOCK), loc=op.loc)

    def _meet(self, core: Core, loc: Location | None) -> Iterator[Stmt]:
        """The vector cores report to their cube core, the cube cores meet, and then they release them."""
        meeting = [
            s for s in self.streams if any(isinstance(op, Op) and op.operation is SYNC_ALL for op in statements(s.body))
        ]
        yield from (instr("flush_cache", loc=loc), instr("barrier.all", loc=loc))
        steps = [("set", ACROSS_BLOCKS), ("wait", ACROSS_BLOCKS)]
        if len(meeting) > 1:
            local = [("wait", WITHIN_BLOCK), *steps, ("set", WITHIN_BLOCK)]
            steps = local if core is Core.CUBE else [("set", WITHIN_BLOCK), ("wait", WITHIN_BLOCK)]
        for action, mode in steps:
            number = self._id(("sync_all", mode), loc)
            if action == "set":
                yield instr(f"set_cross.{Pipe.MTE2}", number, mode=mode, loc=loc)
            else:
                yield instr("wait_cross", number, loc=loc)
