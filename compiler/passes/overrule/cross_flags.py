"""Replace cross-core flags that only pass a tile from one kind of core to the other by hand-offs.

    cube:   for t: copy(c, W[t]); set_cross 0; wait_cross 1        cube:   for t: copy(c, W[t])
    vector: for t: wait_cross 0; copy(W[t], x); set_cross 1   ->   vector: for t: copy(W[t], x)     # W is handed off

Hand-offs can get versions and run ahead, which the author's flags forbid. They mean the same if the n-th read sees
the n-th write and nothing else, and that is proved only where both cores have the same loops around them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import constant
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Launch, Op, Parallel, Scope, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, is_pure, rewrite_statements, substitute
from compiler.operations.copy import COPY
from compiler.operations.sync import SET_CROSS, SYNC_ALL, WITHIN_BLOCK
from compiler.options import Context
from compiler.passes.overrule.launches import is_cross_flag
from compiler.passes.split_rows.touches import Touch, own_touches, touches
from isa_spec.machine import Core, Memory


class NoHandoff(Exception):
    def __init__(self, stmt: Stmt, reason: str) -> None:
        self.stmt, self.reason = stmt, reason


@dataclass(frozen=True)
class _Event:
    """A statement, with the loops and branches around it. Their variables are named by their depth."""

    stmt: Stmt
    core: Core | None
    position: int
    nest: tuple[tuple, ...]
    holders: tuple[Stmt, ...]
    touches: list[Touch]


def with_handoffs(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    """The launch without its cross-core flags; or `NoHandoff`, with the reason why they must stay."""
    events = [replace(event, position=n) for n, event in enumerate(_events(launch.body, None, (), (), {}, ranges))]
    flags = [event for event in events if is_cross_flag(event.stmt)]
    for event in events:
        if isinstance(event.stmt, Op) and event.stmt.operation is SYNC_ALL:
            raise NoHandoff(event.stmt, "all the cores meet here")
    uses: dict[Buffer, list[tuple[_Event, Touch]]] = defaultdict(list)
    for event in events:
        for touch in (touch for touch in event.touches if touch.buffer.memory is Memory.GM):
            uses[touch.buffer.storage].append((event, touch))
    shared = [
        own
        for own in uses.values()
        if any(touch.writes for _, touch in own)
        and {event.core for event, _ in own} not in ({Core.CUBE}, {Core.VECTOR})
    ]
    if not shared:
        raise NoHandoff(flags[0].stmt, "no tensor passes between the cube core and the vector cores")
    counters = _counters(flags)
    pairs = [_pair(own, counters, launch) for own in shared]
    _check_no_lead(counters, [event for pair in pairs for event in pair])
    changed: dict[Stmt, Stmt] = {}
    for write, read in pairs:
        assert isinstance(write.stmt, Op)
        tensor = write.stmt["dst"].buffer
        # Only a workspace may be replaced by scratch with versions. Under another name a tensor is still written.
        if not tensor.handoff:
            name = context.names.fresh(f"{tensor.name}_handed")
            twin = replace(tensor, name=name, alias_of=tensor.storage, handoff=True)
            changed |= {event.stmt: substitute(event.stmt, {tensor: twin}) for event in (write, read)}
    body = rewrite_statements(launch.body, lambda stmt: () if is_cross_flag(stmt) else (changed.get(stmt, stmt),))
    return replace(launch, body=body, cross_sync=True)


def _events(
    block: Block, core: Core | None, nest: tuple, holders: tuple[Stmt, ...], names: dict[Var, Var], ranges: Ranges
) -> Iterator[_Event]:
    ranges = {**ranges, **{new: ranges[old] for old, new in names.items() if old in ranges}}
    for stmt in block:
        renamed = substitute(stmt, names)
        own = touches((renamed,), ranges) if isinstance(stmt, Parallel) else own_touches(renamed, ranges)
        found = list(own)
        yield _Event(stmt, core or _core_of(found), 0, nest, holders, found)
        if isinstance(stmt, Scope):
            yield from _events(stmt.body, stmt.core, nest, holders, names, ranges)
        elif not isinstance(stmt, Parallel):
            inner = {**names, stmt.var: Var(f"#{len(nest)}", stmt.var.dtype)} if isinstance(stmt, For) else names
            for branch, body in enumerate(blocks_of(stmt)):
                heading = _heading(renamed, branch)
                yield from _events(body, core, (*nest, heading), (*holders, stmt), inner, inside(stmt, ranges, branch))
        ranges = after(stmt, ranges)


def _heading(stmt: Stmt, branch: int) -> tuple:
    """Equal on the two cores only if both are sure to run the block equally often."""
    values: tuple[Expr, ...] = ()
    if isinstance(stmt, For | If):
        values = (stmt.start, stmt.stop) if isinstance(stmt, For) else (stmt.condition,)
    return (type(stmt), branch, *values) if values and all(map(is_pure, values)) else (object(),)


def _core_of(found: list[Touch]) -> Core | None:
    owners = {Memory(touch.buffer.memory).core for touch in found} - {None}
    return owners.pop() if len(owners) == 1 else None


_Counters = dict[tuple[Core, int], tuple[list[_Event], list[_Event]]]
"""By the core that signals and the id: the sets and the waits."""


def _counters(flags: list[_Event]) -> _Counters:
    counters: _Counters = defaultdict(lambda: ([], []))
    for flag in flags:
        assert isinstance(flag.stmt, Op)
        number, mode = constant(flag.stmt["id"]), constant(flag.stmt.args.get("mode", WITHIN_BLOCK))
        if flag.core is None or number is None or mode != WITHIN_BLOCK:
            raise NoHandoff(flag.stmt, "only a flag of mode 2, with a constant id and inside a T.Scope, is replaced")
        signals = flag.stmt.operation is SET_CROSS
        counters[flag.core if signals else flag.core.other, number][not signals].append(flag)
    return counters


def _pair(uses: list[tuple[_Event, Touch]], counters: _Counters, launch: Launch) -> tuple[_Event, _Event]:
    """The copy that writes a shared tensor, and the one that reads it on the other core."""
    sides = {core: [use for use in uses if use[0].core is core] for core in Core}
    writers = [core for core, own in sides.items() if len(own) == 1 and own[0][1].writes]
    name = uses[0][1].buffer.storage.name
    if len(writers) != 1 or sum(map(len, sides.values())) != len(uses):
        raise NoHandoff(uses[0][0].stmt, f"{name} is not written by one copy and then read on the other core")
    ((write, written),), ((read, wanted), *later) = sides[writers[0]], sides[writers[0].other]
    copies = all(isinstance(event.stmt, Op) and event.stmt.operation is COPY for event in (write, read))
    if not copies or wanted.writes or written.atomic or written.buffer != wanted.buffer:
        raise NoHandoff(read.stmt, f"{name} is not written by one copy and then read on the other core")
    if launch.cross_sync and written.buffer.handoff:
        raise NoHandoff(write.stmt, f"the compiler already orders {name}")
    # What else the reader does there is ordered with the next write only by the author's flags back to the writer.
    if later and (written.buffer.handoff or any(sender is read.core for sender, _ in counters)):
        raise NoHandoff(later[0][0].stmt, f"{name} is used again after it is read")
    for event, touch in ((read, wanted), *later):
        same_loops = event.nest[: len(write.nest)] == write.nest
        if not same_loops or not _lies_within(touch, written, event, len(write.nest), launch.sub_block):
            raise NoHandoff(event.stmt, f"this may touch more of {name} than the same iteration wrote")
    for (sender, _), (sets, waits) in counters.items():
        if sender is write.core and len(sets) == len(waits) == 1:
            follows = (
                sets[0].holders == write.holders and sets[0].nest == write.nest and sets[0].position > write.position
            )
            precedes = waits[0].nest == write.nest and waits[0].holders == read.holders[: len(write.nest)]
            if follows and precedes and waits[0].position < read.position:
                return write, read
    raise NoHandoff(read.stmt, f"no one flag passes {name} from its write to this read in each iteration")


def _lies_within(touch: Touch, written: Touch, event: _Event, depth: int, sub_block: Var) -> bool:
    """Whether a touch, over both vector cores and its own inner loops, stays in a box that the write fills."""
    inner = {
        Var(f"#{n}", loop.var.dtype) for n, loop in enumerate(event.holders) if n >= depth and isinstance(loop, For)
    }
    varying = {sub_block, *inner, *assigned_in(event.holders[depth : depth + 1]), *touch.lanes}
    halved = 0
    for axis, extent in enumerate(written.view.extents):
        (start, length), (own_start, own_length) = written.span(axis, {sub_block}), touch.span(axis, varying)
        gap, size = own_start - start, constant(extent)
        if (
            size is None
            or not is_pure(written.view.origin[axis])
            or gap.terms
            or not 0 <= gap.offset <= length - own_length
        ):
            return False
        if length != size:  # the two vector cores' halves, which must abut and move on together
            halved += 1
            if length != 2 * size or any(step % length for step in start.terms.values()):
                return False
    return halved <= 1 and touch.buffer == written.buffer


def _check_no_lead(counters: _Counters, copies: list[_Event]) -> None:
    """No wait may take the signal of a later iteration, or a read could be meant to see a later write."""
    nest = copies[0].nest
    for write in copies[::2]:
        if write.nest != nest:
            raise NoHandoff(write.stmt, "tensors pass between the cores in different loops")
    holders = {event.core: event.holders[: len(nest)] for event in copies}
    if any(event.holders[: len(nest)] != holders[event.core] for event in copies):
        raise NoHandoff(copies[-1].stmt, "tensors pass between the cores in different loops")
    for sets, waits in counters.values():
        if not waits or not nest:
            continue
        last = max(event.position for event in copies if event.core is waits[0].core)
        early = [wait for wait in waits if wait.position < last or wait.holders[:1] == holders[wait.core][:1]]
        in_step = all(wait.holders[: len(nest)] == holders[wait.core] for wait in early)
        guarded_only = all(isinstance(holder, If) for wait in early for holder in wait.holders[len(nest) :])
        every_time = any(each.nest == nest and each.holders == holders[each.core] for each in sets)
        if early and not (len(early) == 1 and in_step and guarded_only and every_time):
            raise NoHandoff(early[0].stmt, "this wait may take the signal of a later iteration")
