"""Buffers and their regions as Python text, and the declarations that this needs.

A tile keeps its name and shape. Its versions become a first axis, and its padding part of its rows. Bytes that are
no box of that shape, or are used as another type, get a second buffer at the same address.
"""

import keyword
import math
import re
from dataclasses import dataclass

from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import bounds, compare, divides, index_op, product
from compiler.ir.build import ONE, TRUE, ZERO, Names, constant, expr
from compiler.ir.nodes import Address, Buffer, Expr, Layout, Load, View
from compiler.portable.omissions import unsayable
from compiler.portable.scalars import Binds, Scalars
from isa_spec.dtypes import DType
from isa_spec.machine import Memory

_RESERVED = (*keyword.kwlist, "T", "tilelang", "torch", "range")
_LONGEST_START = 20
ALLOCATORS = {Memory.UB: "ub", Memory.L1: "L1", Memory.L0A: "L0A", Memory.L0B: "L0B", Memory.L0C: "L0C"}


@dataclass(frozen=True)
class Declared:
    storage: Buffer
    dtype: DType
    shape: tuple[Expr, ...]
    offset: int = 0
    """Bytes into the storage."""


class Places:
    def __init__(self) -> None:
        self.scalars = Scalars(self.element)
        self.declared: dict[Declared, str] = {}
        self.bindings: list[str] | None = None
        """Where long starts of slices may be given names: the lines that do so."""
        self._names = Names(_RESERVED)

    def name(self, wanted: str) -> str:
        """A Python name that nothing else has."""
        return self._names.fresh(re.sub(r"\W|^(?=\d)", "_", wanted))

    def _declare(self, buffer: Declared, wanted: str) -> str:
        if buffer.storage.memory is not Memory.GM and buffer.storage.memory not in ALLOCATORS:
            raise unsayable(f"a buffer in {buffer.storage.memory.upper()}", self.scalars.loc)
        if buffer.storage.memory is Memory.GM and buffer != self._own(buffer.storage):
            self.whole(buffer.storage)
        if buffer not in self.declared:
            self.declared[buffer] = self.name(wanted)
        return self.declared[buffer]

    def _own(self, buffer: Buffer) -> Declared:
        shape, storage = buffer.shape, buffer.storage
        if storage.strides or buffer.strides:
            raise unsayable(f"the strides of {buffer.name}", buffer.loc)
        if buffer.pitch:
            shape = (*shape[:-1], expr(buffer.pitch))
        if storage.versions > 1:
            shape = (
                expr(storage.versions),
                *(shape if buffer.layout is Layout.ND else (ONE, *shape)[-max(len(shape), 2) :]),
            )
        return Declared(storage, buffer.dtype, shape or (ONE,))

    def whole(self, buffer: Buffer) -> str:
        return self._declare(self._own(buffer), buffer.name)

    def _subscript(
        self, buffer: Declared, name: str, origin: list[Expr], extents: list[Expr], region: bool = True
    ) -> str:
        if region and all(start == ZERO for start in origin) and tuple(extents) == buffer.shape:
            return self._declare(buffer, name)
        text, parts = self.scalars, []
        for axis, (start, extent, size) in enumerate(zip(origin, extents, buffer.shape, strict=True)):
            if extent == ONE and not (region and axis == len(origin) - 1):
                parts.append(text(start))
            elif self.bindings is not None and len(text(start)) > _LONGEST_START:
                bound = self.name(f"{name}_{('row', 'col')[axis == len(origin) - 1]}")
                self.bindings.append(f"{bound} = {text(start)}")
                parts.append(f"{bound} : {bound} + {text.of(extent).within(Binds.PRODUCT)}")
            elif start == ZERO:
                parts.append(":" if extent == size else f"0:{text(extent)}")
            elif constant(start) is not None and constant(extent) is not None:
                parts.append(f"{text(start)}:{text(start + extent)}")
            else:
                parts.append(f"{text(start)} : {text.sum(start, extent)}")
        return f"{self._declare(buffer, name)}[{', '.join(parts)}]"

    def _leading(self, buffer: Buffer, rank: int) -> list[Expr]:
        """The indices that come before a view's own."""
        added = len(self._own(buffer).shape) - rank
        indices: list[Expr] = [buffer.storage.slot or ZERO, ZERO]
        return indices[:added]

    def box(self, view: View) -> str:
        """Padded rows are named with their padding."""
        buffer, own = view.buffer, self._own(view.buffer)
        leading = self._leading(buffer, len(view.origin))
        extents = [*(ONE for _ in leading), *view.extents]
        if buffer.pitch and view.extents[-1] == buffer.shape[-1]:
            extents[-1] = own.shape[-1]
        return self._subscript(own, buffer.name, [*leading, *view.origin], extents)

    def as_slice(self, region: str) -> str:
        whole = next((buffer for buffer, name in self.declared.items() if name == region), None)
        return f"{region}[{', '.join(':' * len(whole.shape))}]" if whole else region

    def any_tensor(self) -> str:
        return next(name for buffer, name in self.declared.items() if buffer.storage.memory is Memory.GM)

    def matrix_at(self, view: View, index: int) -> str:
        """A view, in a buffer of its own for matrix number `index` of a tile in L1."""
        buffer = view.buffer
        shape, size = (ONE, *buffer.shape)[-2:], math.prod(buffer.matrix) * buffer.dtype.size
        alone = Declared(buffer.storage, buffer.dtype, shape, index * size)
        origin, extents = [ZERO, *view.origin][-2:], [ONE, *view.extents][-2:]
        return self._subscript(alone, f"{buffer.name}_{index}", origin, extents)

    def element(self, load: Load) -> str:
        buffer = load.buffer
        if len(load.indices) == len(buffer.shape) and self._has_own_shape(buffer):
            origin = [*self._leading(buffer, len(load.indices)), *load.indices]
            return self._subscript(self._own(buffer), buffer.name, origin, [ONE] * len(origin), region=False)
        offset = element_offset(buffer, load.indices) * buffer.dtype.size
        return self.run(Address(buffer, offset), ONE, buffer.dtype, region=False)

    def _has_own_shape(self, buffer: Buffer) -> bool:
        """Whether it is row-major, with a first axis that steps from one version to the next."""
        if buffer.storage.strides or buffer.strides:
            return False
        if buffer.storage.versions == 1 or buffer.memory is Memory.GM:
            return True
        return buffer.dtype.bytes_for(math.prod((*buffer.dims[:-2], *buffer.matrix))) == buffer.storage.version_bytes

    def _elements(self, address: Address, dtype: DType) -> Expr:
        return index_op("floordiv", address.offset * 8, dtype.bits, self.scalars.ranges)

    def _version_elements(self, storage: Buffer, dtype: DType) -> Expr:
        in_gm = storage.memory is Memory.GM
        return (product(storage.shape) * storage.dtype.bits if in_gm else expr(storage.version_bytes * 8)) // dtype.bits

    def run(
        self,
        address: Address,
        count: Expr,
        dtype: DType,
        region: bool = True,
        one_row: bool = False,
        most_axes: int = 99,
    ) -> str:
        """Consecutive elements. With `one_row`, they lie along the last axis alone."""
        first, storage = self._elements(address, dtype), address.buffer.storage
        for buffer in dict.fromkeys((storage, address.buffer)):
            named = buffer is storage or not buffer.temporary
            if (
                named
                and buffer.dtype is dtype
                and self._has_own_shape(buffer)
                and len(self._own(buffer).shape) <= most_axes
            ):
                if box := self._as_box(buffer, first, count, one_row):
                    leading = self._leading(buffer, len(buffer.shape))
                    extents = [*(ONE for _ in leading), *box[1]]
                    return self._subscript(self._own(buffer), buffer.name, [*leading, *box[0]], extents, region)
        versions = [expr(storage.versions)] * (storage.versions > 1)
        flat = Declared(storage, dtype, (*versions, self._version_elements(storage, dtype)))
        name = f"{storage.name}_{'flat' if dtype is storage.dtype else dtype}"
        if versions and not storage.slot:
            flat, versions = Declared(storage, dtype, (product(flat.shape),)), []
        leading = [storage.slot or ZERO] * len(versions)
        return self._subscript(flat, name, [*leading, first], [*(ONE for _ in leading), count], region)

    def _as_box(self, buffer: Buffer, first: Expr, count: Expr, one_row: bool) -> tuple[list[Expr], list[Expr]] | None:
        shape = self._own(buffer).shape[-len(buffer.shape) :]
        sizes, ranges = [constant(extent) or 0 for extent in shape[1:]], self.scalars.ranges
        if 0 in sizes or (buffer.storage.versions > 1 and not buffer.storage.slot):
            return None
        for axis in range(len(shape))[-1 if one_row else 0 :]:
            stride = math.prod(sizes[axis:])
            if not (divides(stride, first) and divides(stride, count)):
                continue
            origin: list[Expr] = []
            index = index_op("floordiv", first, stride, ranges)
            for size in reversed(sizes[:axis]):
                origin.insert(0, index_op("floormod", index, size, ranges))
                index = index_op("floordiv", index, size, ranges)
            origin.insert(0, index)
            extent = index_op("floordiv", count, stride, ranges)
            if axis == 0 or compare("le", origin[-1] + extent, shape[axis], ranges) == TRUE:
                rest = shape[axis + 1 :]
                return [*origin, *(ZERO for _ in rest)], [*[ONE] * axis, extent, *rest]
        return None

    def onwards(self, address: Address, dtype: DType) -> str:
        """For an operand that is only a start: from there to the end of its buffer."""
        storage = address.buffer.storage
        return self.run(address, self._version_elements(storage, dtype) - self._elements(address, dtype), dtype)

    def rows(self, address: Address, dtype: DType, rows: int, cols: int, pitch: int) -> str:
        """A strided slice, which starts at a multiple of its width."""
        storage, ranges = address.buffer.storage, self.scalars.ranges
        first, size = self._elements(address, dtype), storage.version_bytes // dtype.size
        origin = [index_op(function, first, pitch, ranges) for function in ("floordiv", "floormod")]
        if storage.versions > 1 and size % pitch:
            raise unsayable(f"rows of {pitch} elements in the versions of {storage.name}", self.scalars.loc)
        versions = [expr(storage.versions)] * (storage.versions > 1)
        matrix = Declared(storage, dtype, (*versions, expr(-(-size // pitch)), expr(pitch)))
        name = storage.name if matrix == self._own(storage) else f"{storage.name}_rows"
        leading = [storage.slot or ZERO] * len(versions)
        return self._subscript(matrix, name, [*leading, *origin], [*(ONE for _ in leading), expr(rows), expr(cols)])

    def column(self, address: Address, dtype: DType, rows: int) -> str:
        storage = address.buffer.storage
        if self._own(storage) == Declared(storage, dtype, storage.shape[:1]):
            return self.run(address, expr(rows), dtype)
        return self.rows(address, dtype, rows, 1, 1)

    def alone(self, address: Address, dtype: DType, *shape: int) -> str:
        """For an operand that must be a whole buffer. Its address is a constant."""
        storage, offset = address.buffer.storage, bounds(address.offset, self.scalars.ranges)[0]
        own = Declared(storage, dtype, tuple(map(expr, shape)), offset)
        return self._declare(own, storage.name if own == self._own(storage) else f"{storage.name}_part")
