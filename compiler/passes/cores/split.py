"""Split each launch into a cube stream and a vector stream, with hand-offs where data crosses between them.

    gemm(a, b, c)             scope cube:    gemm(a, b, c); copy(c, ws); publish
    copy(c, c_ub)       ->    scope vector:  await; copy(ws, c_ub); c_ub = exp(c_ub)
    c_ub = exp(c_ub)

Each stream keeps the control flow and the bindings that its own statements need.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compiler.analysis.access import is_requirement
from compiler.analysis.ranges import inside, kernel_ranges
from compiler.analysis.taint import tainted_by
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ZERO
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    For,
    Instr,
    Kernel,
    Launch,
    Node,
    Op,
    Parallel,
    Scope,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from compiler.ir.prune import prune
from compiler.ir.traverse import (
    blocks_of,
    buffers_in,
    leaves,
    map_blocks,
    map_launches,
    operands_of,
    statements,
    substitute,
    uses,
    with_blocks,
)
from compiler.operations import sync
from compiler.options import Context
from compiler.passes.cores.direct_copies import is_direct_copy, route_between_cores
from compiler.passes.cores.handoffs import pair_handoffs
from compiler.passes.simplify import simplify_block
from isa_spec.machine import PIPES, Core, Memory, Pipe

_LOCAL_SYNC = (sync.SET_FLAG, sync.WAIT_FLAG, sync.BARRIER, sync.FENCE)
_CROSS_SYNC = (sync.SET_CROSS, sync.WAIT_CROSS)


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_launches(kernel, lambda launch: _split(launch, inside(launch, kernel_ranges(kernel)), context))


def _split(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    tagged = tuple(_Tagger(launch, context).tag(launch.body, None))
    tagged = pair_handoffs(route_between_cores(tagged, launch, ranges, context), launch, ranges, context)
    idle_loops = {loop.loc for loop in statements(launch.body) if isinstance(loop, While) and not _has_work(loop.body)}
    vector = prune(tuple(_project(tagged, Core.VECTOR)), lambda s: isinstance(s, While) and s.loc in idle_loops)
    cube = substitute(prune(tuple(_project(tagged, Core.CUBE))), {launch.sub_block: ZERO})
    cube = prune(tuple(_without_ub(simplify_block(cube, ranges), set())))
    _note_variables(launch, vector, context)
    streams = [Scope(Core.CUBE, cube, loc=launch.loc)] if _has_work(cube) else []
    if _has_work(vector) or not streams or _meets_others(cube):
        streams.append(Scope(Core.VECTOR, vector, loc=launch.loc))
    if _meets_others(vector) and len(streams) == 1:
        streams.insert(0, Scope(Core.CUBE, cube, loc=launch.loc))
    return replace(launch, body=tuple(streams))


def _note_variables(launch: Launch, vector: Block, context: Context) -> None:
    scoped = {
        inner for scope in statements(launch.body) if isinstance(scope, Scope) for inner in statements(scope.body)
    }
    seen: set[Var] = set()
    for stmt in statements(vector if launch.combine else ()):
        if isinstance(stmt, Assign) and stmt.var in context.authors_variables and stmt not in scoped:
            if stmt.var in seen:
                context.portability(f"with CV combine, a card updates {stmt.var.name} only on the cube core", stmt.loc)
            seen.add(stmt.var)


def _is_local_sync(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation in _LOCAL_SYNC


def _has_work(block: Block) -> bool:
    return any(
        not (blocks_of(s) or isinstance(s, Assign) or _is_local_sync(s) or is_requirement(s)) for s in statements(block)
    )


def _meets_others(block: Block) -> bool:
    return any(isinstance(s, Op) and s.operation in (*_CROSS_SYNC, sync.SYNC_ALL) for s in statements(block))


def _only_core(stmt: Stmt) -> Core | None:
    """The one kind of core that has what a statement needs, if only one does."""
    if isinstance(stmt, Instr) and len(stmt.opcode.cores) == 1:
        return stmt.opcode.cores[0]
    if isinstance(stmt, Op) and stmt.operation.core:
        return stmt.operation.core
    if isinstance(stmt, Op) and stmt.operation.views:
        buffers = [view.buffer for view, _ in stmt.operation.uses(stmt)]
    else:
        buffers = buffers_in(stmt)
    owners = {buffer.memory.core for buffer in buffers if isinstance(buffer.memory, Memory)} - {None}
    if isinstance(stmt, Op) and stmt.operation in (*_LOCAL_SYNC, *_CROSS_SYNC):
        pipes = {stmt.args.get(name) for name in ("src", "dst", "pipe")} & set(Pipe)
        able = [core for core in Core if pipes <= set(PIPES[core]) - ({Pipe.MTE3} if core is Core.CUBE else set())]
        return able[0] if len(able) == 1 else None
    if isinstance(stmt, Parallel):
        return Core.CUBE if Core.CUBE in owners else Core.VECTOR
    return owners.pop() if len(owners) == 1 else None


class _Tagger:
    """Dissolves the author's scopes, and wraps each simple statement that only one kind of core runs in its own."""

    def __init__(self, launch: Launch, context: Context) -> None:
        self.launch, self.context = launch, context
        working = (s for s in statements(launch.body) if not blocks_of(s) and not isinstance(s, Assign))
        self.previous = next(filter(None, map(_only_core, working)), Core.VECTOR)
        self.started = False
        self.vector_values: set[Node] = {launch.sub_block}

    def tag(self, block: Block, scope: Core | None, vector_control: bool = False) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, For | While):
                self._note_carried_values(stmt)
            on_vector = vector_control or any(map(self._is_vector_value, operands_of(stmt)))
            if isinstance(stmt, Scope):
                if scope in (None, stmt.core):
                    yield from self.tag(stmt.body, stmt.core, vector_control)
            elif isinstance(stmt, Assign):
                if on_vector:
                    self.vector_values.add(stmt.var)
                yield Scope(scope, (stmt,)) if scope and stmt.var.mutable else stmt
            elif blocks_of(stmt) and not isinstance(stmt, Parallel):
                yield map_blocks(stmt, partial(self.tag, scope=scope, vector_control=on_vector))
            elif isinstance(stmt, Op) and is_direct_copy(stmt):
                self.previous = stmt["src"].buffer.memory.core
                yield stmt
            else:
                yield from self._place(stmt, scope, on_vector)

    def _note_carried_values(self, loop: Stmt) -> None:
        """A variable that takes a vector core's value late in one trip still has it early in the next."""
        in_ub = filter(_reads_ub, buffers_in(loop))
        tainted = tainted_by((loop,), [*self.vector_values, *in_ub])
        self.vector_values |= {var for var in tainted if isinstance(var, Var) and var.mutable}

    def _is_vector_value(self, value: Node) -> bool:
        return uses(value, self.vector_values) or _reads_ub(value)

    def _place(self, stmt: Stmt, scope: Core | None, on_vector: bool) -> Iterator[Stmt]:
        needs = _only_core(stmt)
        if scope and needs is scope.other and not _meets_others((stmt,)):
            if not _is_local_sync(stmt):
                self.context.portability(f"this does nothing: the {scope} core lacks its unit", stmt.loc)
            return
        core = scope or needs
        if core is None and self.launch.combine:
            if isinstance(stmt, Store):
                core = Core.VECTOR if on_vector else Core.CUBE
            elif isinstance(stmt, Op) and stmt.operation in (*_LOCAL_SYNC, *_CROSS_SYNC):
                core = Core.VECTOR if stmt.flag("hidden") else self.previous
            elif is_requirement(stmt):
                core = Core.VECTOR if on_vector else self.previous
        if self.launch.combine and not (scope or self.started) and isinstance(stmt, Op):
            if stmt.operation in (sync.SET_FLAG, sync.WAIT_FLAG, *_CROSS_SYNC):
                self.context.portability("a card drops a flag that comes before every operation", stmt.loc)
        self.started |= bool(needs) and _has_work((stmt,)) and not _meets_others((stmt,))
        self.previous = self.previous if is_requirement(stmt) else core or self.previous
        yield Scope(core, (stmt,)) if core else stmt


def _reads_ub(value: Node) -> bool:
    return any(isinstance(leaf, Buffer) and leaf.memory is Memory.UB for leaf in leaves(value))


def _project(block: Block, core: Core) -> Iterator[Stmt]:
    for stmt in block:
        if not isinstance(stmt, Scope):
            yield map_blocks(stmt, lambda inner: _project(inner, core))
        elif stmt.core is core:
            yield from stmt.body


def _without_ub(block: Block, unknown: set[Node]) -> Iterator[Stmt]:
    """The cube stream without what follows from UB values, which that core cannot read.

    `unknown` holds the variables that may have such a value, and follows them to the block's end.
    """
    for stmt in block:
        if isinstance(stmt, For | While) and (_reads_ub(stmt) or uses(stmt, unknown)):
            while not (carried := _nested_without_ub(stmt, unknown)[1]) <= unknown:
                unknown |= carried  # one trip leaves these to the next
        inputs = [stmt.value] if isinstance(stmt, Assign) else operands_of(stmt)
        if is_direct_copy(stmt):  # it only writes to UB
            inputs = [operand for operand in inputs if not (isinstance(operand, View) and operand.buffer.handoff)]
        if not any(_reads_ub(value) or uses(value, unknown) for value in inputs):
            kept, inside_it = _nested_without_ub(stmt, unknown)
            unknown |= inside_it
            if isinstance(stmt, Assign):
                unknown.discard(stmt.var)
            yield kept
            continue
        for lost in statements((stmt,)):
            if isinstance(lost, Assign):
                unknown.add(lost.var)
            elif (_only_core(lost) is Core.CUBE or is_direct_copy(lost)) and _has_work((lost,)) and not blocks_of(lost):
                message = "this runs on the cube core, but depends on a value in UB, which only vector cores can read"
                raise CompileError(message, lost.loc, "read the value from GM instead")


def _nested_without_ub(stmt: Stmt, unknown: set[Node]) -> tuple[Stmt, set[Node]]:
    """A statement with `_without_ub` done to its blocks, and what is unknown at the end of any of them."""
    ends = [set(unknown) for _ in blocks_of(stmt)]
    blocks = [tuple(_without_ub(inner, end)) for inner, end in zip(blocks_of(stmt), ends, strict=True)]
    return with_blocks(stmt, blocks), set().union(*ends)
