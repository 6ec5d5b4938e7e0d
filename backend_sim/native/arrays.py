"""Flat typed arrays: memoryviews when interpreted, a pointer and a length natively."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@dataclass(frozen=True)
class ArrayType:
    """What the annotations `I64`, `F32`... are at run time."""

    dtype: str
    itemsize: int
    formats: tuple[str, ...]  # the buffer formats that mean `dtype`, given `itemsize`

    def checked(self, value: Any, what: str) -> memoryview[Any]:
        """`value` as a memoryview that native code can use in place."""
        try:
            array = value if type(value) is memoryview else memoryview(value)
        except (TypeError, ValueError):
            raise TypeError(f"{what} must be an array of {self.dtype}, not {type(value).__name__}") from None
        if array.itemsize != self.itemsize or array.format not in self.formats:
            raise TypeError(f"{what} must be an aligned array of {self.dtype}, not {np.asarray(array).dtype}")
        if array.ndim != 1 or not array.c_contiguous or array.readonly:
            raise TypeError(f"{what} must be one-dimensional, contiguous and writable")
        return array


if TYPE_CHECKING:
    I64: TypeAlias = memoryview[int]
    I32: TypeAlias = memoryview[int]
    I16: TypeAlias = memoryview[int]
    I8: TypeAlias = memoryview[int]
    U32: TypeAlias = memoryview[int]
    U16: TypeAlias = memoryview[int]
    U8: TypeAlias = memoryview[int]
    F64: TypeAlias = memoryview[float]
    F32: TypeAlias = memoryview[float]
else:
    I64 = ArrayType("int64", 8, ("l", "q"))
    I32 = ArrayType("int32", 4, ("i", "l"))
    I16 = ArrayType("int16", 2, ("h",))
    I8 = ArrayType("int8", 1, ("b",))
    U32 = ArrayType("uint32", 4, ("I", "L"))
    U16 = ArrayType("uint16", 2, ("H",))
    U8 = ArrayType("uint8", 1, ("B",))
    F64 = ArrayType("float64", 8, ("d",))
    F32 = ArrayType("float32", 4, ("f",))


def zeros(length: int, dtype: DTypeLike = np.int64) -> memoryview[Any]:
    return np.zeros(length, dtype).data


def view(array: np.ndarray) -> memoryview[Any]:
    """The array's own memory, flattened."""
    if not array.flags.c_contiguous:
        raise ValueError("only a contiguous array can be viewed flat")
    return array.reshape(-1).data


def grown(array: memoryview[Any], length: int) -> memoryview[Any]:
    """A copy of `array`, padded with zeros to `length` elements."""
    old = np.asarray(array)
    if length < len(old):
        raise ValueError(f"cannot grow an array of {len(old)} elements to {length}")
    new = np.zeros(length, old.dtype)
    new[: len(old)] = old
    return new.data


def address_of(array: memoryview[Any]) -> int:
    """The host address of element 0; zero for an empty array."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if len(array) else 0
