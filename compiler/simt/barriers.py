"""Add the barriers that mainline TileLang promises: between accesses to UB, and around shared statements on GM.

    s[t] = x; y = s[63 - t]   ->   s[t] = x; sync_threads; y = s[63 - t]

A barrier can stand only where all threads come. A branch that they take apart is cut in two around it, and in a
loop that they leave apart only a warp's own lanes are ordered. Once threads may be waiting for each other through
atomics nothing is added, until the author's next barrier. Whatever is left unordered is a race in the run.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from compiler.analysis.ranges import trip_count
from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import Linear, divides, linear, product
from compiler.ir.build import FALSE, call, cast, constant
from compiler.ir.nodes import Assign, Block, For, If, Kernel, Parallel, Stmt, Threads, Var, While
from compiler.ir.thread_functions import BLOCK_BARRIERS
from compiler.ir.traverse import assigned_in, blocks_of, is_pure, operands_of, statements, substitute, uses, with_blocks
from compiler.options import Context
from compiler.simt.regions import (
    Divergence,
    Touch,
    do,
    effect,
    effects_in,
    is_local,
    map_regions,
    own_exits,
    own_touches,
    touches,
)
from isa_spec.dtypes import DType
from isa_spec.machine import Memory

_BLOCK, _WARP = "sync_threads", "sync_warp"


def run(kernel: Kernel, context: Context) -> Kernel:
    if "thread-sync" in context.options.disabled:
        return kernel
    return map_regions(kernel, lambda region, ranges: _Inserter(region, context).block(region.body, _Open(), _BLOCK)[0])


@dataclass(frozen=True)
class _Open:
    """What has happened since the last barrier."""

    touches: frozenset[tuple[Touch, bool]] = frozenset()
    """Each with whether a shared statement made it."""
    may_wait: bool = False

    def __or__(self, other: "_Open") -> "_Open":
        return _Open(self.touches | other.touches, self.may_wait or other.may_wait)


def _functions(nodes: Iterable) -> set[str]:
    return {each.function for each in effects_in(nodes)}


def _may_wait(stmt: Stmt) -> bool:
    loops = (
        each
        for each in statements([stmt])
        if isinstance(each, While) or (isinstance(each, For) and any(own_exits(each.body)))
    )
    polls = any(touch.is_atomic for loop in loops for touch in touches([loop]))
    return polls or "sync_some" in _functions([stmt])


def _all_of(stmt: Stmt) -> _Open:
    shared = {touch for each in statements([stmt]) if isinstance(each, Parallel) for touch in touches([each])}
    return _Open(frozenset((t, t in shared) for t in touches([stmt]) if not is_local(t.buffer)), _may_wait(stmt))


class _Inserter:
    def __init__(self, region: Threads, context: Context) -> None:
        self.region, self.context, self.divergence = region, context, Divergence(region)
        self.changing = assigned_in(region.body)
        self.cut: set[Var] = set()
        """The conditions of branches that have been cut up."""

    def block(self, block: Block, before: _Open, barrier: str) -> tuple[Block, _Open]:
        result: list[Stmt] = []
        for stmt in block:
            for new in self._pieces(stmt) if barrier == _BLOCK and not before.may_wait else [stmt]:
                made, before = self._statement(new, before, barrier)
                result += made
        return self._joined(result), before

    def _statement(self, stmt: Stmt, before: _Open, barrier: str) -> tuple[list[Stmt], _Open]:
        has_barrier = not _functions([stmt]).isdisjoint(BLOCK_BARRIERS)
        is_whole = barrier == _WARP or has_barrier or not self.divergence.diverges(stmt)
        descends = bool(blocks_of(stmt)) and is_whole and not isinstance(stmt, Parallel)
        own = _Open(frozenset((touch, False) for touch in own_touches(stmt) if not is_local(touch.buffer)))
        first = own if descends and (has_barrier or isinstance(stmt, If)) else _all_of(stmt)
        lead = []
        if self._clash(before, first):
            lead, before = [self._barrier(barrier, stmt)], _Open()
        if descends:
            inner, after = self._nested(
                stmt, before | own | _Open(may_wait=_may_wait(stmt) and not has_barrier), own, barrier
            )
            return [*lead, inner], after
        if has_barrier or (barrier == _WARP and _WARP in _functions(operands_of(stmt))):
            return [*lead, stmt], own
        if blocks_of(stmt) and not isinstance(stmt, Parallel):
            stmt = self._nested(stmt, own, own, _WARP)[0]
        return [*lead, stmt], before | first

    def _nested(self, stmt: Stmt, before: _Open, own: _Open, barrier: str) -> tuple[Stmt, _Open]:
        if isinstance(stmt, If):
            (then, first), (orelse, second) = (self.block(body, before, barrier) for body in blocks_of(stmt))
            return with_blocks(stmt, (then, orelse)), first | second
        body, after = self.block(blocks_of(stmt)[0], before, barrier)
        if any(own_exits(body)):
            after |= _all_of(stmt)
        if isinstance(stmt, While) and self._clash(after, own):
            body, after = (*body, self._barrier(barrier, stmt)), _Open()
        body, again = self.block(body, after | own, barrier)
        is_sure_to_run = isinstance(stmt, For) and bool(trip_count(stmt))
        return with_blocks(stmt, [body]), after | again if is_sure_to_run else before | after | again

    def _barrier(self, function: str, stmt: Stmt) -> Stmt:
        if function == _BLOCK:
            self.context.explain("thread-sync", "a barrier goes before this statement", stmt.loc)
        return do(effect(self.context.names, function), stmt.loc)

    def _clash(self, before: _Open, now: _Open) -> bool:
        return not before.may_wait and any(self._conflict(*a, *b) for a in before.touches for b in now.touches)

    def _conflict(self, a: Touch, a_is_shared: bool, b: Touch, b_is_shared: bool) -> bool:
        if a.buffer.storage != b.buffer.storage or not (a.writes or b.writes) or (a.is_atomic and b.is_atomic):
            return False
        if a_is_shared or b_is_shared:
            return True
        return a.buffer.memory is not Memory.GM and not (a.buffer == b.buffer and self._are_own_elements(a, b))

    def _are_own_elements(self, a: Touch, b: Touch) -> bool:
        """Whether two accesses meet only within a thread."""
        thread, count = self.region.vars[0], constant(product(self.region.extents)) or 1
        first, second = (linear(element_offset(each.buffer, each.indices or ())) for each in (a, b))
        step = first.terms.get(thread, 0)
        rests = [(form - Linear({thread: step})).to_expr() for form in (first, second)]
        if step == 1 and all(divides(count, rest) for rest in rests):
            return True
        is_fixed = is_pure(rests[0]) and not uses(rests[0], {*self.changing, *self.region.vars})
        return step != 0 and rests[0] == rests[1] and is_fixed

    def _pieces(self, stmt: Stmt) -> list[Stmt]:
        """A branch that needs a barrier within it, as one branch for each of its statements."""
        if not isinstance(stmt, If) or not self.divergence.diverges(stmt) or _may_wait(stmt) or any(own_exits((stmt,))):
            return [stmt]
        if not _functions([stmt]).isdisjoint(BLOCK_BARRIERS) or not self._has_inner_clash(stmt):
            return [stmt]
        return self._cut(stmt, None)

    def _has_inner_clash(self, stmt: If) -> bool:
        for body in blocks_of(stmt):
            before = _Open()
            for inner in body:
                if self._clash(before, _all_of(inner)) or (isinstance(inner, If) and self._has_inner_clash(inner)):
                    return True
                before |= _all_of(inner)
        return False

    def _cut(self, stmt: If, outer: Var | None) -> list[Stmt]:
        holds, fails = (Var(self.context.names.fresh(name), DType.BOOL) for name in ("taken", "not_taken"))
        test, other = cast(stmt.condition, DType.BOOL), call("not", holds)
        if outer:
            test, other = call("select", outer, test, FALSE), call("and", outer, other)
        pieces: list[Stmt] = [Assign(holds, test, loc=stmt.loc), Assign(fails, other, loc=stmt.loc)]
        for condition, body in ((holds, stmt.then), (fails, stmt.orelse)):
            bound = (each.var for each in body if isinstance(each, Assign) and not each.var.mutable)
            lasting = {var: Var(self.context.names.fresh(var.name), var.dtype, True) for var in bound}
            self.cut.add(condition)
            self.changing.update(lasting.values())
            self.divergence.assume_varying(condition, *lasting.values())
            for inner in substitute(body, lasting):
                is_cut = isinstance(inner, If) and self._has_inner_clash(inner)
                pieces += self._cut(inner, condition) if is_cut else [If(condition, (inner,), loc=stmt.loc)]  # type: ignore[arg-type]
        return pieces

    def _joined(self, block: list[Stmt]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            last = result[-1] if result else None
            if isinstance(stmt, If) and isinstance(last, If) and stmt.condition == last.condition in self.cut:
                result[-1] = replace(last, then=last.then + stmt.then)
            else:
                result.append(stmt)
        return tuple(result)
