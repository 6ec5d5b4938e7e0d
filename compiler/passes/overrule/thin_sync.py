"""Take out the author's flags and barriers, and leave it to `sync` to put in what is needed.

copy(A, a); barrier(all); a = exp(a); barrier(all); copy(a, B)   ->   copy(A, a); a = exp(a); copy(a, B)
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import constant
from compiler.ir.nodes import Block, Kernel, Launch, Op, Scope, Stmt
from compiler.ir.traverse import blocks_of, rewrite_statements, statements
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.operations.sync import BARRIER, SET_FLAG, WAIT_CROSS, WAIT_FLAG
from compiler.options import Change, Context
from compiler.passes.overrule.cross_flags import NoHandoff, with_handoffs
from compiler.passes.overrule.flag_order import doubtful_flag
from compiler.passes.overrule.launches import is_cross_flag, map_authors_launches, uses_cube
from isa_spec.machine import Core

NAME = "thin-sync"
_REPLACED, _AS_WRITTEN = "replaced", "as_written"


def run(kernel: Kernel, context: Context) -> Kernel:
    kernel = map_authors_launches(kernel, context, NAME, _thin)
    return map_authors_launches(kernel, context, NAME, _hand_off)


def _is_local_sync(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation in (SET_FLAG, WAIT_FLAG, BARRIER)


def _thin(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    written = [stmt for stmt in statements(launch.body) if isinstance(stmt, Op) and _is_local_sync(stmt)]
    if launch.auto_sync and not written:
        return launch
    loc = written[0].loc if written else launch.loc
    if obstacle := _obstacle(launch, ranges, bool(written)):
        context.explain(NAME, f"the author's sync stays: {obstacle[1]}", obstacle[0].loc, taken=False)
        return launch
    change = Change(NAME, "sync", "replace the flags and barriers with the flags that are needed", loc)
    # Ids that take turns show a pipeline built by hand, which is left alone unless timing shows a better one.
    pipelined = any("id" in op.args and constant(op["id"]) is None for op in written)
    if context.overrule(change, [_AS_WRITTEN, _REPLACED] if pipelined else [_REPLACED], _AS_WRITTEN) == _AS_WRITTEN:
        return launch
    context.explain(NAME, f"{len(written)} flags and barriers are replaced by those that are needed", loc)
    return replace(launch, body=rewrite_statements(launch.body, _without_local_sync), auto_sync=True)


def _hand_off(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    flags = [stmt for stmt in statements(launch.body) if is_cross_flag(stmt)]
    if not (launch.auto_sync and flags and uses_cube(launch)) or any(map(_crosses_cores, statements(launch.body))):
        return launch
    try:
        handed = with_handoffs(launch, ranges, context)
    except NoHandoff as refusal:
        context.explain(NAME, f"the cross-core flags stay: {refusal.reason}", refusal.stmt.loc, taken=False)
        return launch
    change = Change(NAME, "cross_sync", "leave the flags between the cores to the compiler", flags[0].loc, (NAME,))
    if context.overrule(change, [_REPLACED], _AS_WRITTEN) == _AS_WRITTEN:
        return launch
    context.explain(NAME, "the cross-core flags become hand-offs, which can run ahead", flags[0].loc)
    return handed


def _obstacle(launch: Launch, ranges: Ranges, has_local_sync: bool) -> tuple[Stmt, str] | None:
    if doubtful := doubtful_flag(launch.body, ranges):
        return doubtful, "a wait here may come before its set, and so order statements against the text"
    if launch.combine and has_local_sync and (signal := next(_unscoped_signals(launch.body), None)):
        return signal, "the statements before this cross-core flag say which core it is for"
    signals = [stmt for stmt in statements(launch.body) if is_cross_flag(stmt)]
    if signals and not launch.auto_sync and any(map(_crosses_cores, statements(launch.body))):
        return signals[0], "this cross-core flag may guard a copy between the cores' own memories"
    return None


def _unscoped_signals(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        if is_cross_flag(stmt):
            yield stmt
        elif not isinstance(stmt, Scope):
            for inner in blocks_of(stmt):
                yield from _unscoped_signals(inner)


def _crosses_cores(stmt: Stmt) -> bool:
    if not (isinstance(stmt, Op) and stmt.operation is COPY):
        return False
    return {stmt["src"].buffer.memory.core, stmt["dst"].buffer.memory.core} == set(Core)


def _without_local_sync(stmt: Stmt) -> Iterator[Stmt]:
    if isinstance(stmt, Op) and stmt.operation is WAIT_CROSS:
        yield with_arguments(stmt, pipe=None)  # the flags that passed the signal on to other pipes are gone
    elif not _is_local_sync(stmt):
        yield stmt
