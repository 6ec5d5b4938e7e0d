"""Finds the line that stored one element of a tensor, by running the listing without each line's stores in turn."""

from collections.abc import Collection, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from typing import Any

import numpy as np

from backend_sim import KernelFault, Simulator
from isa_spec.listing import Instruction, Location
from tilelang.runtime.judge import bind_copies
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.stores import stores_by_tensor

_MARK = 0x55
"""Fills the element beforehand if it is an output, so that storing a zero shows as a change."""


def storing_line(
    kernel: JITKernel, arguments: Mapping[str, Any], tensor: str, index: tuple[int, ...]
) -> Location | None:
    """The last line whose stores decide the element; None if no store changes it."""
    stores = stores_by_tensor(kernel.listing, kernel.platform).get(tensor, [])

    def element_without(left_out: Collection[Instruction]) -> bytes:
        binding, dropped = bind_copies(kernel, arguments), set(map(id, left_out))
        memory = binding.memories[tensor]
        element = memory.reshape(-1)[np.ravel_multi_index(index, memory.shape) if index else 0 :][:1]
        if tensor not in arguments:
            element.view(np.uint8).fill(_MARK)
        functions = tuple(
            replace(function, body=tuple(line for line in function.body if id(line) not in dropped))
            for function in kernel.listing.functions
        )
        options = replace(kernel.run_options, checks=False, timing=False, breakpoints=(), trap_nan=False)
        with suppress(KernelFault), redirect_stdout(StringIO()):
            simulator = Simulator(replace(kernel.listing, functions=functions), kernel.platform)
            simulator.run(binding.memories, binding.scalars, options)
        return element.tobytes()

    stored = element_without(())
    lines = list(dict.fromkeys(store.location for store in stores))[::-1]
    # Two lines may store the same value, so if none matters alone, they are left out cumulatively.
    groups = [*([line] for line in lines), *(lines[:count] for count in range(2, len(lines) + 1))]
    for group in groups:
        if element_without([store for store in stores if store.location in group]) != stored:
            return group[-1]
    return None
