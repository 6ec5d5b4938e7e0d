"""Holding a kernel's output against a reference's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilelang.runtime.tensors import format_shape, to_numpy

_CHUNK = 1 << 20
"""Elements compared at a time, which bounds the memory that float64 copies take."""


@dataclass(frozen=True)
class Mismatch:
    count: int
    total: int
    index: tuple[int, ...]
    """Of the first wrong element."""
    actual: float
    expected: float

    def __str__(self) -> str:
        return (
            f"{self.count:,} of {self.total:,} elements differ; "
            f"the first, at {list(self.index)}, is {self.actual:.7g} and should be {self.expected:.7g}"
        )


def find_mismatch(actual: Any, expected: Any, rtol: float, atol: float) -> Mismatch | None:
    """Compare floats within `atol + rtol * abs(expected)`, and integers exactly. NaN matches only NaN."""
    actual, expected = to_numpy(actual), to_numpy(expected)
    if actual.squeeze().shape != expected.squeeze().shape:
        raise AssertionError(
            f"the output has shape {format_shape(actual.shape)}, and the reference's {format_shape(expected.shape)}"
        )
    got, wanted = actual.reshape(-1), expected.reshape(-1)
    wrong = np.empty(got.size, bool)
    for start in range(0, got.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        if got.dtype.kind in "biu" and wanted.dtype.kind in "biu":
            wrong[part] = got[part] != wanted[part]
        else:
            wrong[part] = ~np.isclose(got[part].astype(float), wanted[part].astype(float), rtol, atol, equal_nan=True)
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    index = tuple(map(int, np.unravel_index(first, actual.shape)))
    return Mismatch(int(wrong.sum()), got.size, index, got[first].item(), wanted[first].item())


def as_list(outputs: Any) -> list[Any]:
    """What a kernel or a reference returned, as a list of tensors."""
    if outputs is None:
        return []
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def assert_close(actual: Any, expected: Any, rtol: float, atol: float, max_mismatched_ratio: float) -> None:
    """Compare all that a kernel returned with all that its reference did."""
    outputs, references = as_list(actual), as_list(expected)
    if not outputs or len(outputs) != len(references):
        raise AssertionError(f"the kernel returned {len(outputs)} tensors, and the reference {len(references)}")
    for number, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        mismatch = find_mismatch(output, reference, rtol, atol)
        if mismatch and mismatch.count > max_mismatched_ratio * mismatch.total:
            raise AssertionError(f"output {number}: {mismatch}")
