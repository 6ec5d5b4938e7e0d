"""Made-up inputs for a kernel."""

import zlib
from enum import Enum, auto

import numpy as np

from isa_spec.dtypes import DType
from tilelang.runtime.tensors import storage_dtype, storage_shape

_INDEX_LIMIT = 16
"""Integers wider than a byte are often indices or lengths, so they are kept small and not negative."""


class TensorSupplyType(Enum):
    Integer = auto()
    """Whole numbers from -2 to 2, whose sums and products are exact."""
    Uniform = auto()
    Normal = auto()
    Randn = auto()
    Zero = auto()
    One = auto()
    Auto = auto()
    """The same as Uniform: floats from -1 to 1."""


def supply(name: str, dtype: DType, shape: tuple[int, ...], kind: TensorSupplyType, seed: int) -> np.ndarray:
    """Values that depend on the arguments alone, so that one input stays the same when another changes."""
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = _values(generator, kind, storage_dtype(dtype), storage_shape(dtype, shape))
    return np.asarray(values).astype(storage_dtype(dtype).numpy, copy=False)


def _values(generator: np.random.Generator, kind: TensorSupplyType, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    if kind in (TensorSupplyType.Zero, TensorSupplyType.One):
        return np.full(shape, kind is TensorSupplyType.One)
    if dtype is DType.BOOL:
        return generator.integers(0, 2, shape, np.uint8)
    if kind is TensorSupplyType.Integer:
        return generator.integers(0 if dtype.is_unsigned else -2, 3, shape, np.int8)
    if dtype.is_int:
        low, high = dtype.int_range if dtype.size == 1 else (0, _INDEX_LIMIT - 1)
        return generator.integers(low, high, shape, dtype.numpy, endpoint=True)
    if kind in (TensorSupplyType.Uniform, TensorSupplyType.Auto):
        return generator.random(shape, np.float32) * 2 - 1
    return generator.standard_normal(shape, np.float32)
