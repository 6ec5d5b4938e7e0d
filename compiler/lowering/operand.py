"""A view as the vector unit and the copy engines see it: an offset and strides over some shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from compiler.analysis.regions import element_offset, strides_of
from compiler.ir.arithmetic import divides
from compiler.ir.build import ONE, ZERO, constant, expr
from compiler.ir.nodes import Address, Buffer, Expr, View, node
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK

Axes = list[tuple[Expr, int]]
"""Extents and strides in elements, outermost first."""


@node
class Operand(Expr):
    """Elements of a UB buffer, one for each point of a shape. It exists only while a statement is lowered."""

    buffer: Buffer
    offset: Expr
    strides: tuple[int, ...]
    in_blocks: bool = False
    """With a lane stride of 0: the element already fills the block that it starts."""

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def address(self) -> Address:
        return Address(self.buffer, self.offset * self.dtype.bits // 8)

    @property
    def is_aligned(self) -> bool:
        return divides(BLOCK * 8, self.offset * self.dtype.bits)

    def moved(self, *indices: Expr | int) -> Operand:
        """The operand that starts at these indices of the first axes."""
        steps = (expr(index) * stride for index, stride in zip(indices, self.strides, strict=False))
        return replace(self, offset=sum(steps, self.offset))

    def retyped(self, dtype: DType, name: str) -> Operand:
        """The same bytes as elements of another type, through an alias. Its rows must be whole elements of both."""
        storage = self.buffer.storage
        shape = (expr(storage.version_bytes // dtype.size),)
        alias = Buffer(name, dtype, shape, storage.memory, alias_of=storage, temporary=True, loc=storage.loc)
        *outer, lane = self.strides
        strides = (*(stride * self.dtype.bits // dtype.bits for stride in outer), lane)
        return Operand(alias, self.offset * self.dtype.bits // dtype.bits, strides)

    def with_strides(self, *strides: int) -> Operand:
        return replace(self, strides=strides)


def dense(buffer: Buffer) -> Operand:
    """A whole buffer, over its own shape."""
    return Operand(buffer, ZERO, static_strides(buffer))


def start_of(view: View) -> Operand:
    """A flat run from a view's first element."""
    return Operand(view.buffer, element_offset(view.buffer, view.origin), (1,))


def static_strides(buffer: Buffer) -> tuple[int, ...]:
    return tuple(constant(stride) or 0 for stride in strides_of(buffer))


def collapsed(view: View) -> Axes:
    """The fewest axes that reach a view's elements in order."""
    axes: Axes = []
    for extent, stride in zip(view.extents, static_strides(view.buffer), strict=True):
        if extent == ONE:
            continue
        if axes and axes[-1][1] == stride * (constant(extent) or 0):
            extent = axes.pop()[0] * extent
        axes.append((extent, stride))
    return axes or [(ONE, 1)]


def is_contiguous(view: View) -> bool:
    return [stride for _, stride in collapsed(view)] == [1]


def over(view: View, shape: Sequence[Expr]) -> Operand | None:
    """A view's first elements, arranged in `shape`; None if strides cannot do that."""
    axes, strides = collapsed(view), []
    extent, stride = axes.pop()
    for position, wanted in reversed(list(enumerate(shape))):
        strides.append(stride)
        have, length = constant(extent), constant(wanted)
        if wanted == ONE or (not axes and all(outer == ONE for outer in shape[:position])):
            continue
        if axes and extent == wanted:
            extent, stride = axes.pop()
        elif length and (not axes or (have and have % length == 0)):
            extent, stride = extent // length, stride * length
        else:
            return None
    return start_of(view).with_strides(*reversed(strides))
