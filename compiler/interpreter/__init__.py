"""What the IR means, at every stage of the pipeline. It is the oracle that passes are tested against.

It is written from the language's rules and shares nothing with the lowerings. `docs/ir.md` says what it leaves out,
and `core.CoreState` is what the meaning of an operation works with.
"""

from collections.abc import Mapping

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.errors import Deadlock, InterpreterError
from compiler.interpreter.launch import run_launch
from compiler.interpreter.memory import Space
from compiler.interpreter.stream import Stream
from compiler.ir.build import const
from compiler.ir.nodes import Buffer, Kernel, Launch, Var
from isa_spec.dtypes import DType
from isa_spec.machine import Arch, Core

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
        for _, stmt in Stream(host).run(kernel.body):
            if isinstance(stmt, Launch):
                run_launch(host, stmt)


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
