"""What a kernel's code holds when it names a buffer, a slice of one or an element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import product
from compiler.ir.nodes import Buffer, Const, Expr, Load, View
from isa_spec.dtypes import DType
from isa_spec.listing import are_apart
from isa_spec.machine import Memory
from tilelang.language.errors import CompileIndexError, CompileTypeError
from tilelang.language.scalars import Scalar, ScalarType, StaticInt, describe, from_index, index, size


@dataclass(frozen=True)
class TensorType:
    """`T.Tensor(shape, dtype)`: the annotation of a parameter in GM."""

    shape: Any
    dtype: Any = "float32"

    def __class_getitem__(cls, key: Any) -> TensorType:
        names_dtype = isinstance(key, tuple) and len(key) == 2 and not isinstance(key[1], int | Scalar)
        return cls(*key) if names_dtype else cls(key)


@dataclass(frozen=True)
class StridedTensorType:
    """`T.StridedTensor(shape, strides, dtype)`: a parameter whose rows have a pitch. Strides count elements."""

    shape: Any
    strides: Any
    dtype: Any = "float32"

    def __class_getitem__(cls, key: Any) -> StridedTensorType:
        return cls(*key)


def as_strides(strides: Any, shape: tuple[Expr, ...], dtype: DType) -> tuple[Expr, ...] | None:
    """None if they are those of row-major order."""
    steps = tuple(size(step, "a stride") for step in (strides if isinstance(strides, Sequence) else [strides]))
    described = f"the shape {show_shape(shape)} with strides {show_shape(steps)}"
    if len(steps) != len(shape):
        raise CompileError(f"{described} needs one stride for each axis")
    dense = [product(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = tuple(own if extent == build.ONE else step for step, own, extent in zip(steps, dense, shape, strict=True))
    if list(steps) == dense:
        return None
    if steps[-1] != build.ONE:
        hint = "declare the tensor as it lies in memory, and swap or scale its indices in the kernel"
        raise CompileError(f"{described} has gaps within its rows; the last stride must be 1", hint=hint)
    if dtype is DType.I4:
        raise CompileError("int4 tensors cannot have strides")
    known = [(build.constant(step), build.constant(extent)) for step, extent in zip(steps, shape, strict=True)]
    if not are_apart([(step, extent) for step, extent in known if step is not None and extent is not None]):
        raise CompileError(f"{described} has rows that overlap or run backwards")
    return steps


def as_shape(shape: Any) -> tuple[Expr, ...]:
    extents = tuple(size(extent, "a dimension") for extent in (shape if isinstance(shape, Sequence) else [shape]))
    if any((build.constant(extent) or 0) < 0 for extent in extents):
        raise CompileError(f"the shape {show_shape(extents)} has a negative dimension")
    return extents


def show_shape(extents: Iterable[Expr]) -> str:
    shown = [str(extent.value) if isinstance(extent, Const) else getattr(extent, "name", "?") for extent in extents]
    return f"({shown[0]},)" if len(shown) == 1 else f"({', '.join(shown)})"


class Tensor:
    """A buffer in any memory."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> tuple[StaticInt | Scalar, ...]:
        return tuple(map(from_index, self.buffer.shape))

    @property
    def dtype(self) -> ScalarType:
        return ScalarType(self.buffer.dtype.long_name)

    @property
    def view(self) -> View:
        return build.whole(self.buffer)

    def __repr__(self) -> str:
        return f"the buffer {self.name}"

    def __iter__(self) -> NoReturn:
        raise CompileTypeError(f"{self} cannot be iterated over or unpacked")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise CompileTypeError(f"a plain Python function cannot store to {self.name}", hint="make it a T.macro")

    def __getitem__(self, key: Any) -> Slice | Element:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        shape = self.buffer.shape
        if len(keys) != len(shape):
            raise CompileIndexError(
                f"{self.name} has shape {show_shape(shape)}, so it takes {len(shape)} indices, not {len(keys)}"
            )
        if not any(isinstance(item, slice) for item in keys):
            return Element(self, tuple(map(index, keys)))
        origin, extents = zip(*map(_span, keys, shape), strict=True)
        return Slice(self, origin, extents)


def _span(key: Any, dimension: Expr) -> tuple[Expr, Expr]:
    """The origin and extent that a subscript gives one axis."""
    if not isinstance(key, slice):
        return index(key), build.ONE
    if key.step is not None and index(key.step, "a slice's step") != build.ONE:
        raise CompileError("a slice's step must be 1")
    low = 0 if key.start is None else key.start
    high = Scalar(dimension) if key.stop is None else key.stop
    extent = size(high, "a slice's end") - size(low, "a slice's start")
    if not isinstance(extent, Const):
        return index(low), index(high) - index(low)
    if extent.value < 0 and key.stop is not None:
        raise CompileError(f"this slice has extent {extent.value}", hint="negative bounds do not count from the end")
    return index(low), Const(max(extent.value, 0))


@dataclass(frozen=True, eq=False)
class Slice:
    """A box in a buffer. An integer index keeps its axis, with extent 1."""

    tensor: Tensor
    origin: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    @property
    def shape(self) -> tuple[StaticInt | Scalar, ...]:
        return tuple(map(from_index, self.extents))

    @property
    def dtype(self) -> ScalarType:
        return self.tensor.dtype

    @property
    def view(self) -> View:
        return View(self.tensor.buffer, self.origin, self.extents)

    def __repr__(self) -> str:
        return f"a slice of {self.tensor.name}"

    def __iter__(self) -> NoReturn:
        raise CompileTypeError(f"{self} cannot be iterated over or unpacked")

    def __getitem__(self, key: Any) -> Slice | Element:
        """Subscripts count from the slice's origin."""
        inner = Tensor(Buffer(self.tensor.name, self.tensor.buffer.dtype, self.extents, self.tensor.buffer.memory))[key]
        origin = tuple(outer + offset for outer, offset in zip(self.origin, inner.origin, strict=True))
        return Slice(self.tensor, origin, inner.extents) if isinstance(inner, Slice) else Element(self.tensor, origin)


class Element(Scalar):
    """One element: a value, or the origin of a copy. Once it is bound to a name, `loaded` holds its value."""

    def __init__(self, tensor: Tensor, origin: tuple[Expr, ...], loaded: Expr | None = None) -> None:
        super().__init__(loaded or Load(tensor.buffer, origin))
        self.tensor, self.origin = tensor, origin

    def __repr__(self) -> str:
        return f"an element of {self.tensor.name}"


def is_region(value: Any) -> bool:
    return isinstance(value, Tensor | Slice)


def is_in_gm(value: Any) -> bool:
    """Whether it is a region or an element of GM."""
    value = value.tensor if isinstance(value, Element) else value
    return is_region(value) and value.view.buffer.memory is Memory.GM


def region(value: Any, what: str) -> View:
    """The view that a buffer or a slice names."""
    if not is_region(value):
        raise CompileTypeError(f"{what} must be a buffer or a slice, not {describe(value)}")
    return value.view


def whole_buffer(value: Any, what: str) -> Buffer:
    if not isinstance(value, Tensor):
        raise CompileTypeError(f"{what} must be a whole buffer, not {describe(value)}")
    return value.buffer


def size_of(view: View) -> Expr:
    """The number of elements in a view."""
    return product(view.extents)


def long_axes(view: View) -> list[Expr]:
    """The extents that are not the constant 1."""
    return [extent for extent in view.extents if extent != build.ONE]


def differ(a: Expr, b: Expr) -> bool:
    """Whether two sizes are known to be unequal."""
    return bool(build.constant(a - b))


def exceeds(a: Expr, b: Expr) -> bool:
    """Whether one size is known to be above another."""
    return (build.constant(a - b) or 0) > 0


def is_strided(view: View) -> bool:
    """Whether a view is known to have gaps between its elements."""
    first = next((axis for axis, extent in enumerate(view.extents) if extent != build.ONE), len(view.extents))
    return any(map(differ, view.extents[first + 1 :], view.buffer.shape[first + 1 :]))


def require_one_dtype(*views: View) -> None:
    first = views[0].buffer
    for other in (view.buffer for view in views[1:]):
        if other.dtype is not first.dtype:
            raise CompileTypeError(
                f"{first.name} is {first.dtype.long_name} and {other.name} is {other.dtype.long_name}, "
                "but they must have one dtype"
            )
