"""Order the instructions of each block: loads as early as they can go, and dependent vector work apart.

Only compiler-made launches and those at opt_level 2 change: an author's order is their own.
"""

from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import map_streams, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, For, Kernel, Launch, Scope, Stmt
from compiler.ir.traverse import buffers_in, statements
from compiler.options import Context
from compiler.passes.schedule.clocked import clocked
from compiler.passes.schedule.interleave import interleave
from compiler.passes.schedule.loads import hoist_loads
from compiler.passes.schedule.unroll import unroll
from isa_spec.machine import Core, Memory


def run(kernel: Kernel, context: Context) -> Kernel:
    def schedule(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        on_chip = [buffer for buffer in buffers_in(scope) if buffer.memory is not Memory.GM]
        ours = context.options.opt_level >= 2 or all(buffer.temporary for buffer in on_chip)
        if not (launch.auto_sync and ours and context.enabled("schedule")):
            return scope.body
        body = hoist_loads(Dependences(scope.body, ranges), context)
        if scope.core is Core.CUBE:
            return body
        if any(isinstance(stmt, For) and stmt.clocked for stmt in statements(body)):
            return rewrite_with_ranges(body, ranges, against_a_clock)
        return interleave(unroll(body, context), ranges, launch.reuse_memory, context)

    def against_a_clock(stmt: Stmt, ranges: Ranges) -> Block:
        return (clocked(stmt, ranges, context) if isinstance(stmt, For) and stmt.clocked else stmt,)

    return map_streams(kernel, schedule)
