"""Renumber the blocks of a launch of several waves, so that each core's are consecutive.

The chip runs block b on core b modulo their number. Where GM is split into domains, that has all cores in one slice
of each tensor at a time. Blocks have no order among themselves, so no value changes.
"""

from dataclasses import replace

from compiler.analysis.ranges import kernel_ranges
from compiler.ir.arithmetic import bounds, minimum
from compiler.ir.nodes import Assign, Kernel, Launch, Scope, Var
from compiler.ir.traverse import map_launches, substitute
from compiler.options import Context
from compiler.passes.dealing import band_start, prefers_bands
from isa_spec.machine import Core


def run(kernel: Kernel, context: Context) -> Kernel:
    def renumber(launch: Launch) -> Launch:
        scopes = [scope for scope in launch.body if isinstance(scope, Scope)]
        is_spread = launch.vector_cores == 1 and all(scope.core is Core.VECTOR for scope in scopes)
        cores = context.platform.vector_cores if is_spread else context.platform.cube_cores
        if bounds(launch.blocks, kernel_ranges(kernel))[1] <= cores or not prefers_bands(context, launch.loc):
            return launch
        number = band_start(launch.blocks, cores, launch.block % cores) + launch.block // cores

        def renumbered(scope: Scope) -> Scope:
            block = Var(context.names.fresh(launch.block.name), launch.block.dtype)
            binding = Assign(block, minimum(number, launch.blocks - 1), loc=launch.loc)
            return replace(scope, body=(binding, *substitute(scope.body, {launch.block: block})))

        return replace(launch, body=tuple(map(renumbered, scopes)))

    return map_launches(kernel, renumber)
