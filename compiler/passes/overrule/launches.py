"""What the passes of level 2 need to know of a launch, and the loop that repeats its body."""

from collections.abc import Callable
from dataclasses import replace

from compiler.analysis.access import is_requirement
from compiler.analysis.ranges import inside, kernel_ranges
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ZERO, const
from compiler.ir.nodes import Assign, Block, Expr, For, Instr, Kernel, Launch, Op, Parallel, Stmt, Store, Var
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, map_launches, statements
from compiler.operations.printing import DUMP, PRINTF
from compiler.operations.sync import SET_CROSS, SYNC_ALL, WAIT_CROSS
from compiler.options import Context
from isa_spec.machine import Core, Memory


def map_authors_launches(
    kernel: Kernel, context: Context, pass_name: str, change: Callable[[Launch, Ranges, Context], Launch]
) -> Kernel:
    """A launch that the compiler tiled has no author's choice in it to overrule."""
    if not context.may_overrule(pass_name):
        return kernel

    def visit(launch: Launch) -> Launch:
        ours = all(buffer.temporary for buffer in buffers_in(launch) if buffer.memory is not Memory.GM)
        return launch if ours else change(launch, inside(launch, kernel_ranges(kernel)), context)

    return map_launches(kernel, visit)


def uses_cube(launch: Launch) -> bool:
    return any(isinstance(b.memory, Memory) and b.memory.core is Core.CUBE for b in buffers_in(launch))


def is_cross_flag(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation in (SET_CROSS, WAIT_CROSS)


def obstacle_to_repeating(launch: Launch) -> str | None:
    """Why running the body again would not be like running another block."""
    if not launch.auto_sync:
        return "the author's flags stay"
    for stmt in statements(launch.body):
        if is_cross_flag(stmt) or (isinstance(stmt, Op) and stmt.operation is SYNC_ALL):
            return f"cores signal one another at {stmt.loc}"
        if isinstance(stmt, Op) and stmt.operation in (PRINTF, DUMP):
            return f"it prints at {stmt.loc}"
        if isinstance(stmt, Instr) and not is_requirement(stmt):
            return f"the instruction at {stmt.loc} may leave state behind"
    return None


def stores_single_elements(block: Block) -> bool:
    """Such stores stay in the scalar cache until the block ends. Those of a `Parallel` leave by DMA."""
    return any(
        (isinstance(stmt, Store) and stmt.buffer.memory is Memory.GM)
        or (not isinstance(stmt, Parallel) and any(map(stores_single_elements, blocks_of(stmt))))
        for stmt in block
    )


def repeated(launch: Launch, body: Block, var: Var, trips: Expr) -> Launch:
    """The launch with a pipelined loop of `body`, whose iterations are as independent as blocks."""
    variables = sorted((each for each in assigned_in(body) if each.mutable), key=lambda each: each.name)
    restart = (Assign(each, const(0, each.dtype), loc=launch.loc) for each in variables)
    loop = For(var, ZERO, trips, (*restart, *body), stages=2, independent=True, loc=launch.loc)
    return replace(launch, body=(loop,))
