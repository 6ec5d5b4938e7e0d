"""What the IR means, at every stage of the pipeline. It is the oracle that passes are tested against.

It is written from the language's rules and shares nothing with the lowerings. `docs/ir.md` says what it leaves out,
and `core.CoreState` is what the meaning of an operation works with.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.errors import Deadlock, InterpreterError
from compiler.interpreter.launch import run_launch
from compiler.interpreter.memory import Space
from compiler.interpreter.stream import Stream
from compiler.ir.build import const, fractal_layout
from compiler.ir.nodes import Address, Buffer, Kernel, Launch, Layout, Var
from compiler.ir.traverse import find, update_buffers
from isa_spec.dtypes import DType
from isa_spec.machine import Arch, Core, Memory

__all__ = ["CoreState", "Deadlock", "InterpreterError", "interpret"]


def interpret(
    kernel: Kernel, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, int | float], arch: Arch = Arch.A2
) -> None:
    """Run a kernel, changing `tensors` in place. A symbol that `scalars` lacks is taken from a tensor's shape."""
    buffers = [param for param in kernel.params if isinstance(param, Buffer)]
    gm = Space({buffer.name: _bytes_of(buffer, tensors) for buffer in buffers})
    sizes = {
        extent.name: size
        for buffer in reversed(buffers)
        for extent, size in zip(buffer.shape, tensors[buffer.name].shape, strict=False)
        if isinstance(extent, Var) and extent in kernel.symbols
    }
    variables = {
        var: _value_of(var, {**sizes, **scalars}) for var in (*kernel.params, *kernel.symbols) if isinstance(var, Var)
    }
    host = CoreState("the host", None, arch, {None: gm, Core.CUBE: Space(), Core.VECTOR: Space()}, variables)
    with np.errstate(all="ignore"):
        for _, stmt in Stream(host).run(_as_instructions_see_it(kernel, arch).body):
            if isinstance(stmt, Launch):
                run_launch(host, stmt)


def _as_instructions_see_it(kernel: Kernel, arch: Arch) -> Kernel:
    """An author's instructions address the cube's tiles in fractals, even before the `layout` pass."""

    def lacks_layout(buffer: Buffer) -> bool:
        return isinstance(buffer.memory, Memory) and buffer.memory.core is Core.CUBE and buffer.layout is Layout.ND

    def laid_out(buffer: Buffer) -> Buffer:
        return replace(buffer, layout=fractal_layout(Memory(buffer.memory), arch)) if lacks_layout(buffer) else buffer

    addressed = (address.buffer for address in find(kernel, Address))
    return update_buffers(kernel, laid_out) if any(map(lacks_layout, addressed)) else kernel


def _bytes_of(buffer: Buffer, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    tensor = tensors.get(buffer.name)
    packed = buffer.dtype is DType.I4
    if tensor is None or not tensor.flags.c_contiguous or not (packed or tensor.dtype == buffer.dtype.numpy):
        raise InterpreterError(f"{buffer.name} needs a contiguous array of {buffer.dtype.long_name}")
    return tensor.reshape(-1).view(np.uint8)


def _value_of(var: Var, values: Mapping[str, int | float]) -> np.ndarray:
    if var.name not in values:
        raise InterpreterError(f"{var.name} needs a value")
    return np.array([const(values[var.name], var.dtype).value], var.dtype.numpy)
