"""On the 950, turn runs of element-wise work and row reductions into register code.

    x = x * scale; x = exp(x - column(top))   ->   call_simd: for each row and register of x:
    reduce(x, total); y = convert(x)                   load x; multiply; exp(a - b); add up; convert; store y

A value passes from one statement to the next in a register, and is stored only if something later reads it. Values are
those of the UB-to-UB instructions, except that a long sum adds in another order. An author's `T.tile` calls join in
only at opt_level 2, or inside a `T.SimdVF`.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from compiler.analysis.access import is_discard, own_accesses
from compiler.analysis.ranges import map_streams, trip_count
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ZERO
from compiler.ir.nodes import Block, Buffer, Call, For, Kernel, Launch, Map, Op, Scope, Stmt
from compiler.ir.traverse import statements, uses, with_blocks
from compiler.lowering.operand import Operand
from compiler.lowering.strip import lane_nodes
from compiler.operations.lifetime import DISCARD
from compiler.operations.registers import SIMD_REGION
from compiler.options import Context
from compiler.passes.chains.groups import Group
from compiler.passes.chains.loops import GroupWriter
from compiler.passes.chains.runs import PASS, Item, Nest, Run, RunFinder, groups_in, is_loop_of_runs, mark_unread
from compiler.registers.code import NotRegisters
from compiler.registers.function import Function
from isa_spec.machine import BLOCK, Arch, Core
from isa_spec.platform import Platform


def run(kernel: Kernel, context: Context) -> Kernel:
    def chain(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        if scope.core is not Core.VECTOR:
            return scope.body
        items = RunFinder(context).items(scope.body, ranges)
        mark_unread(items, frozenset())
        return tuple(_Calls(context).block(items))

    return map_streams(kernel, chain) if context.platform.arch is Arch.A5 else kernel


def chains_maps(context: Context) -> bool:
    """Whether the maps that a pass makes will become register code, and so need no scratch."""
    is_on = context.enabled(PASS) and not context.choices.spill
    return context.platform.arch is Arch.A5 and is_on


def refuse_without_registers(kernel: Kernel, platform: Platform) -> None:
    for stmt in statements(kernel.body) if platform.arch is not Arch.A5 else ():
        if isinstance(stmt, Op) and stmt.operation is SIMD_REGION:
            message = f"T.SimdVF is register code, which {platform.name} does not have"
            raise CompileError(message, stmt.loc, 'compile for the 950, with platform="A5"')


class _Calls:
    def __init__(self, context: Context) -> None:
        self.context = context

    def block(self, items: list[Item]) -> Iterator[Stmt]:
        for is_vector, part in groupby(items, lambda item: isinstance(item, Run) or is_loop_of_runs(item)):
            if is_vector:
                yield from self._stretch(list(part))
            else:
                yield from map(self._other, part)

    def _other(self, item: Item) -> Stmt:
        assert not isinstance(item, Run)
        if isinstance(item, Nest):
            return with_blocks(item.stmt, (tuple(self.block(block)) for block in item.blocks))
        return item

    def _stretch(self, items: list[Item]) -> Iterator[Stmt]:
        """One call for all of it if that can be done, and otherwise calls for its parts."""
        groups = list(groups_in(items))
        if not self._is_worthwhile(items, groups):
            yield from (stmt for item in items for stmt in _as_written(item))
            return
        try:
            yield from self._call(items, groups)
            return
        except NotRegisters as error:
            why = str(error)
        first = items[0]
        if len(items) > 1:
            yield from (stmt for item in items for stmt in self._stretch([item]))
        elif not isinstance(first, Run):
            yield self._other(first)
        elif len(groups) > 1:
            for half in (groups[: len(groups) // 2], groups[len(groups) // 2 :]):
                own = [member.stmt for group in half for member in group.members]
                yield from self._stretch([replace(first, groups=half, statements=own)])
        else:
            self.context.explain(PASS, f"this is not register code: {why}", first.statements[0].loc, taken=False)
            yield from first.statements

    def _is_worthwhile(self, items: list[Item], groups: list[Group]) -> bool:
        if any(run.is_asked_for for run in _runs_in(items)):
            return True
        members = [member for group in groups for member in group.members]
        by_hand = self.context.runs_on_a_card and self.context.options.opt_level < 2
        if by_hand and not any(isinstance(member.stmt, Map) for member in members):
            return False
        if len(members) > 1 or isinstance(items[0], Nest) or members[0].how:
            return True
        nodes = [members[0].dst, *lane_nodes(members[0].value)]
        is_plain = all(_is_dense(item) for item in nodes if isinstance(item, Operand))
        return sum(isinstance(item, Call) for item in nodes) > 1 or not is_plain  # else it is one instruction already

    def _call(self, items: list[Item], groups: list[Group]) -> list[Stmt]:
        first = items[0]
        ranges = first.ranges if isinstance(first, Nest) else groups[0].ranges
        loc = groups[0].members[0].stmt.loc
        for hoists in (True, False):
            function = Function(ranges, loc, hoists)
            try:
                self._write(function, items)
                call = function.call()
                break
            except NotRegisters:
                if not hoists:
                    raise
        count = sum(len(group.members) for group in groups)
        passes = f"{len(groups)} pass{'es' * (len(groups) > 1)} over UB"
        message = f"{count} statement{'s' * (count > 1)} in registers, in {passes}"
        self.context.explain(PASS, message, loc)
        return [*_discards(items, set(), []), *([call] if call else [])]

    def _write(self, function: Function, items: list[Item]) -> None:
        for item in items:
            if isinstance(item, Run):
                for group in item.groups:
                    function.ranges = {**function.ranges, **group.ranges}
                    GroupWriter(function, group, self.context.names).write()
            elif isinstance(item, Nest):
                loop = item.stmt
                assert isinstance(loop, For)
                if loop.start != ZERO:
                    raise NotRegisters("its loop does not start at 0")
                function.loc = loop.loc
                with function.loop(loop.var, loop.stop):
                    self._write(function, item.blocks[0])


def _is_dense(operand: Operand) -> bool:
    return operand.is_aligned and operand.strides[1] == 1 and operand.strides[0] * operand.dtype.size % BLOCK == 0


def _runs_in(items: list[Item]) -> Iterator[Run]:
    for item in items:
        if isinstance(item, Run):
            yield item
        elif isinstance(item, Nest):
            yield from _runs_in(item.blocks[0])


def _as_written(item: Item) -> Block:
    if isinstance(item, Nest):
        return (
            with_blocks(item.stmt, (tuple(s for each in block for s in _as_written(each)) for block in item.blocks)),
        )
    return tuple(item.statements) if isinstance(item, Run) else (item,)


def _discards(items: list[Item], seen: set[Buffer], loops: list[For]) -> Iterator[Stmt]:
    """What the work overwrites before it reads it, which the call's footprints alone do not show."""
    for item in items:
        if isinstance(item, Nest):
            assert isinstance(item.stmt, For)
            yield from _discards(item.blocks[0], seen, [*loops, item.stmt])
            continue
        for stmt in _as_written(item):
            accesses = own_accesses(stmt, {})
            seen.update(access.buffer for access in accesses if not access.writes)
            if any(access.covers and access.buffer not in seen for access in accesses):
                box = stmt.dst if isinstance(stmt, Map) else stmt["view" if is_discard(stmt) else "dst"]  # type: ignore[index]
                if all(trip_count(loop) and not uses(box, [loop.var]) for loop in loops):
                    yield DISCARD(view=box, loc=stmt.loc)
