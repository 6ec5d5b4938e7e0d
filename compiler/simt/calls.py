"""Put each region aside, and leave one statement that names what it reads, writes and takes.

    for t in threads(128): B[t] = a[t] * x   ->   call_threads(function="main_threads", in0=a, out0=B, p0=x)

Later passes see that as any other work on pipe V. A launch that is nothing but a region needs none of their help.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.ranges import inside, kernel_ranges, rewrite_with_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.build import constant, whole
from compiler.ir.nodes import Buffer, Call, Expr, Kernel, Launch, Node, Stmt, Threads, Unplaced, Var
from compiler.ir.traverse import (
    assigned_in,
    buffers_in,
    find,
    is_pure,
    map_children,
    map_launches,
    operands_of,
    rewrite_statements,
    statements,
    update_buffers,
)
from compiler.operations.threads import CALL_THREADS, MOST_BUFFERS
from compiler.options import Context, Outlined
from compiler.simt.regions import has_threads, is_local, touches
from isa_spec.listing import Notice
from isa_spec.machine import Memory
from isa_spec.simt import MOST_BLOCKS, PARAMETERS


def run(kernel: Kernel, context: Context) -> Kernel:
    def outline(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
        yield _outline(stmt, kernel, inside(stmt, ranges), context) if isinstance(stmt, Threads) else stmt

    def each(launch: Launch) -> Launch:
        if not has_threads(launch.body):
            return launch
        is_whole = len(launch.body) == 1 and isinstance(launch.body[0], Threads)
        if is_whole and (constant(launch.blocks) or 0) > MOST_BLOCKS:
            message = f"a card runs at most {MOST_BLOCKS:,} blocks of threads"
            context.notices.append(Notice("portability", message, launch.loc))
        if is_whole and launch.mainline:
            launch = replace(launch, mainline=False, whole_tiles=True)
        if launch.whole_tiles and not launch.mainline:
            launch = replace(launch, whole_tiles=False, vector_cores=1)
        if not launch.mainline:
            regions = [stmt for stmt in statements(launch.body) if isinstance(stmt, Threads)]
            used = {b.storage.name for b in buffers_in(regions) if b.memory in (Unplaced.SHARED, Unplaced.FRAGMENT)}
            launch = update_buffers(launch, lambda b: replace(b, memory=Memory.UB) if b.storage.name in used else b)
        body = rewrite_with_ranges(launch.body, inside(launch, kernel_ranges(kernel)), outline)
        return replace(launch, body=body)

    kernel = map_launches(kernel, each)
    for stmt in statements(kernel.body):
        if local := next(filter(is_local, buffers_in(operands_of(stmt))), None):
            raise CompileError(f"{local.name} belongs to a thread, so it can be used only in its region", stmt.loc)
    return kernel


def _outline(region: Threads, kernel: Kernel, ranges: Ranges, context: Context) -> Stmt:
    outer = _outer_variables(region, kernel)
    hoisted: dict[Expr, Var] = {}

    def hoist(node: Node) -> Node:
        """The scalar unit divides once for the whole block."""
        is_division = isinstance(node, Call) and node.function in ("floordiv", "floormod") and node.dtype.is_int
        if isinstance(node, Call) and is_division and is_pure(node) and set(find(node, Var)) <= outer:
            return hoisted.setdefault(node, Var(context.names.fresh("index"), node.dtype))
        return map_children(node, hoist)

    region = replace(region, body=map_children(region.body, hoist))
    shapes = [extent for buffer in buffers_in(region) for extent in buffer.shape]
    scalars = {var: var for var in find([*region.body, *shapes], Var) if var in outer} | hoisted
    ranges = {**ranges, **{var: bounds(value, ranges) for value, var in hoisted.items()}}
    written = {touch.buffer.storage for touch in touches(region.body) if touch.writes}
    storages = dict.fromkeys(buffer.storage for buffer in buffers_in(region) if not is_local(buffer))
    if len(scalars) > len(PARAMETERS) or len(storages) > MOST_BUFFERS:
        message = f"threads can use {len(PARAMETERS)} scalars and {MOST_BUFFERS} buffers from outside their region"
        raise CompileError(f"{message}, and these use {len(scalars)} and {len(storages)}", region.loc)
    buffers: dict[str, Buffer] = {f"{'out' if each in written else 'in'}{n}": each for n, each in enumerate(storages)}
    name = context.names.fresh(f"{kernel.name}_threads")
    context.regions[name] = Outlined(region, buffers, tuple(scalars.values()), ranges)
    arguments = {key: whole(buffer) for key, buffer in buffers.items()} | dict(zip(PARAMETERS, scalars, strict=False))
    return CALL_THREADS(function=name, **arguments, any_memory=True, loc=region.loc)


def _outer_variables(region: Threads, kernel: Kernel) -> set[Var]:
    own = assigned_in(region.body)
    bound = {*kernel.symbols, *(param for param in kernel.params if isinstance(param, Var))}
    for launch in (stmt for stmt in kernel.body if isinstance(stmt, Launch)):
        bound |= {launch.block, launch.sub_block}
    outside = rewrite_statements(kernel.body, lambda stmt: () if isinstance(stmt, Threads) else (stmt,))
    if clash := own & assigned_in(outside):
        stmt = next(stmt for stmt in statements(region.body) if getattr(stmt, "var", None) in clash)
        raise CompileError(
            "threads cannot assign to a variable from outside their region", stmt.loc, "store to a buffer"
        )
    return bound | assigned_in(outside)
