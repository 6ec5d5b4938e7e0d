"""Operands of the operations whose author gives repeats and strides.

Such an operand is only an address: the strides count from a region's first element, on through its buffer.
"""

import math
from dataclasses import dataclass
from typing import Any

from compiler.analysis.regions import element_offset
from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import ceil_div, maximum, minimum, product
from compiler.ir.nodes import Buffer, Expr, Lanes, Map, Stmt, View
from compiler.operations.record import Operation
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, REPEAT, Memory
from tilelang.language.builder import Instruction, current, portability
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import index, static_int
from tilelang.language.tensors import Element, Slice, exceeds, size_of
from tilelang.language.tile.operands import ub_region

MOST_STRIDE = 65535


def run_from(start: View, dtype: DType | None = None, length: Expr | None = None) -> View:
    """Consecutive elements from where a view starts: `length` of them, or all to the end of its buffer."""
    buffer = start.buffer
    dtype = dtype or buffer.dtype
    if start == build.whole(buffer) and dtype is buffer.dtype and length is None:
        return start
    size = product(buffer.shape) * buffer.dtype.bits // dtype.bits
    first = element_offset(buffer, start.origin) * buffer.dtype.bits // dtype.bits
    name = current().names.fresh(f"{buffer.name}_flat")
    flat = Buffer(name, dtype, (size,), buffer.memory, alias_of=buffer.storage, loc=current().loc)
    return View(flat, (first,), (size - first if length is None else length,))


def addressed(value: Any, what: str) -> View:
    """The run that starts at a buffer, a slice or an element."""
    if isinstance(value, Element):
        value = Slice(value.tensor, value.origin, (build.ONE,) * len(value.origin))
    view = ub_region(value, what)
    if view.buffer.dtype is DType.I4:
        raise CompileTypeError(f"{view.buffer.name} is int4, whose elements have no address of their own")
    return run_from(view)


def stride(value: Any, what: str, least: int = 0, most: int = MOST_STRIDE) -> int:
    known = static_int(value, what)
    if not least <= known <= most:
        raise CompileError(f"{what} must be from {least} to {most}, not {known}")
    return known


def natural(value: Any, what: str) -> Expr:
    """A count. One that turns out negative at run time is 0."""
    count = index(value, what)
    if exceeds(build.ZERO, count):
        raise CompileError(f"{what} must not be negative, and it is {value}")
    return maximum(count, 0)


def masked_lanes(mask: Any, view: View) -> Expr:
    """How many lanes of each repeat a `mask` count leaves in use."""
    return minimum(natural(mask, "mask"), REPEAT // view.buffer.dtype.size)


@dataclass(frozen=True)
class Reach:
    """How an operation goes through a run: each repeat spans `span` bytes, and starts `step` after the last."""

    run: View
    step: int
    span: Expr | int

    @staticmethod
    def of_lanes(run: View, blk: int, rep: int, lanes: Expr | None = None) -> "Reach":
        last = (build.expr(REPEAT) if lanes is None else lanes * run.buffer.dtype.size) - 1
        return Reach(run, rep * BLOCK, last // BLOCK * blk * BLOCK + last % BLOCK + 1)

    @property
    def room(self) -> Expr:
        return size_of(self.run) * self.run.buffer.dtype.size


def repeated(operation: Operation, repeat: Expr, *preparation: Stmt, **arguments: Any) -> Instruction:
    """An operation on `Reach`es. Where they pass the ends of their buffers, what lies inside is still right."""
    reaches = {name: reach for name, reach in arguments.items() if isinstance(reach, Reach)}
    before = list(preparation)
    after: list[Stmt] = []
    for reach in reaches.values():
        if reach.step and build.constant(reach.room) is not None:
            most = ceil_div(reach.room, reach.step)
            if exceeds(repeat, most):
                _note_overrun(reach.run)
            repeat = minimum(repeat, most)
    for name, reach in reaches.items():
        run, room = reach.run, build.constant(reach.room)
        needed = build.constant((repeat - 1) * reach.step + reach.span)
        arguments[name] = run
        padding = run.buffer.version_bytes - math.prod(run.buffer.dims) * run.buffer.dtype.size
        if needed is not None and room is not None and needed > room + padding:
            _note_overrun(run)
            arguments[name] = longer = scratch_run(f"{run.buffer.name}_longer", run.buffer.dtype, needed)
            inside = build.view(longer.buffer, [0], [size_of(run)])
            before.append(Map(inside, Lanes(run)))
            after += [Map(run, Lanes(inside))] if name == "dst" else []
    return Instruction(*before, operation(repeat=repeat, **arguments), *after)


def _note_overrun(run: View) -> None:
    portability(f"the repeats pass the end of {run.buffer.storage.name}; a card runs on into whatever follows")


def scratch_run(name: str, dtype: DType, size: int) -> View:
    """A new buffer in UB of at least `size` bytes."""
    shape, builder = (ceil_div(size, dtype.size),), current()
    return build.whole(Buffer(builder.names.fresh(name), dtype, shape, Memory.UB, temporary=True, loc=builder.loc))
