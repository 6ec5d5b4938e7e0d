"""Order the instructions of each block: loads as early as they can go, and dependent vector work apart.

Only compiler-made launches and those at opt_level 2 change: an author's order is their own.
"""

from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import map_streams
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, Kernel, Launch, Scope
from compiler.ir.traverse import buffers_in
from compiler.options import Context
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
        return interleave(unroll(body, context), ranges, launch.reuse_memory, context)

    return map_streams(kernel, schedule)
