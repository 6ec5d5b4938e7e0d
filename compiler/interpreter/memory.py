"""Buffers as bytes: where each element lies, and which buffers share what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from compiler.interpreter.errors import InterpreterError
from compiler.ir.nodes import Buffer, Layout
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory

POISON = 0xFF
"""Bytes that nothing has written. They are NaN in every float type."""
_LARGEST_MEMORY = 1 << 20

Indices: TypeAlias = Sequence[np.ndarray]
"""An array of positions for each axis of a buffer. They broadcast against each other."""


@dataclass(frozen=True)
class Box:
    """A view whose bounds have been evaluated."""

    buffer: Buffer
    origin: tuple[int, ...]
    extents: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def indices(self) -> Indices:
        """Every element, in the box's shape."""
        return [first + steps for first, steps in zip(self.origin, np.indices(self.extents, sparse=True), strict=True)]

    def indices_at(self, positions: np.ndarray) -> Indices:
        """The elements at row-major `positions`. Those past the last run on down the first axis that is not 1."""
        outermost = next((axis for axis, extent in enumerate(self.extents) if extent != 1), len(self.extents) - 1)
        indices = [np.full(positions.shape, first) for first in self.origin]
        for axis in range(len(indices) - 1, outermost, -1):
            positions, step = np.divmod(positions, max(self.extents[axis], 1))
            indices[axis] += step
        if indices:
            indices[outermost] += positions
        return indices


class Space:
    """The bytes of one core's memories, or of GM. Buffers with addresses share them; others have their own."""

    def __init__(self, tensors: dict[str, np.ndarray] | None = None) -> None:
        self._separate = tensors or {}
        self._addressed: dict[Memory, np.ndarray] = {}

    def bytes_of(self, storage: Buffer, memory: Memory, size: int) -> np.ndarray:
        if storage.address is None or memory is Memory.GM:
            if storage.name not in self._separate:
                self._separate[storage.name] = np.full(size, POISON, np.uint8)
            return self._separate[storage.name]
        if memory not in self._addressed:
            self._addressed[memory] = np.full(_LARGEST_MEMORY, POISON, np.uint8)
        if not 0 <= storage.address <= _LARGEST_MEMORY - size:
            raise InterpreterError(f"{storage.name} lies outside any chip's {memory}")
        return self._addressed[memory][storage.address : storage.address + size]

    def release(self) -> None:
        self._addressed.clear()
        self._separate.clear()


def may_overlap(a: Buffer, b: Buffer) -> bool:
    a, b = a.storage, b.storage
    if a.address is None or b.address is None:
        return a == b
    return a.address < b.address + b.bytes and b.address < a.address + a.bytes


def version_bytes(buffer: Buffer, shape: Sequence[int]) -> int:
    """`Buffer.version_bytes`, for shapes that are known only at run time too."""
    if buffer.memory is not Memory.GM or not shape:
        return buffer.version_bytes
    return round_up(buffer.dtype.bytes_for(math.prod(shape[:-1]) * (buffer.pitch or shape[-1])), BLOCK)


def element_offsets(buffer: Buffer, shape: Sequence[int], indices: Indices) -> np.ndarray:
    """How many elements from the buffer's first each of these lies."""
    if len(indices) != len(shape):
        return indices[0]
    zero = np.zeros((), np.int64)
    *outer, i, j = (zero, zero, *indices)
    *outer_sizes, rows, cols = (1, 1, *shape)
    matrix = zero
    for index, size in zip(outer, outer_sizes, strict=True):
        matrix = matrix * size + index
    if buffer.layout is Layout.ND:
        return (matrix * rows + i) * (buffer.pitch or cols) + j
    rows, cols = buffer.matrix
    c0 = FRACTAL_ROWS if buffer.memory is Memory.L0C else BLOCK // buffer.dtype.size
    if buffer.layout is Layout.ZN:
        within = (j // c0 * rows + i) * c0 + j % c0
    elif buffer.layout is Layout.NZ:
        within = (i // c0 * cols + j) * c0 + i % c0
    else:
        within = i // FRACTAL_ROWS * FRACTAL_ROWS * cols + (j // c0 * FRACTAL_ROWS + i % FRACTAL_ROWS) * c0 + j % c0
    return matrix * rows * cols + within


def _check_range(buffer: Buffer, data: np.ndarray, offsets: np.ndarray) -> None:
    count = len(data) * 8 // buffer.dtype.bits
    if offsets.size and not 0 <= offsets.min() <= offsets.max() < count:
        stray = offsets.min() if offsets.min() < 0 else offsets.max()
        raise InterpreterError(f"element {stray} is outside {buffer.name}, which has room for {count}")


def _elements(data: np.ndarray, dtype: DType) -> np.ndarray:
    return data[: len(data) - len(data) % dtype.size].view(dtype.numpy)


def gather(buffer: Buffer, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    _check_range(buffer, data, offsets)
    if buffer.dtype is DType.I4:
        nibbles = data[offsets // 2] >> offsets % 2 * 4 & 15
        return ((nibbles ^ 8) - 8).astype(buffer.dtype.numpy)
    if buffer.dtype is DType.BOOL:
        return np.asarray(data[offsets] != 0)
    return np.asarray(_elements(data, buffer.dtype)[offsets])


def scatter(buffer: Buffer, data: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
    _check_range(buffer, data, offsets)
    if buffer.dtype is not DType.I4:
        _elements(data, buffer.dtype)[offsets] = values
        return
    nibbles = np.broadcast_to(values.astype(np.int8).view(np.uint8) & 15, offsets.shape)
    for half, kept in enumerate((0xF0, 0x0F)):
        chosen = offsets % 2 == half
        places = offsets[chosen] // 2
        data[places] = data[places] & kept | nibbles[chosen] << 4 * half


def poison(dtype: DType) -> np.ndarray:
    return np.full(dtype.size, POISON, np.uint8).view(dtype.numpy)
