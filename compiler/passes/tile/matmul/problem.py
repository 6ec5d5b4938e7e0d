"""A product as its planning sees it: sizes, how the matrices lie in GM, and what is to become of the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler.analysis.regions import element_offset, strides_of
from compiler.ir.arithmetic import factor_of
from compiler.ir.build import ONE, ZERO, constant, view
from compiler.ir.nodes import Expr, View
from isa_spec.dtypes import DType

ASSUMED_EXTENT = 4096
"""What a symbolic extent is taken to be."""


def size_of(extent: Expr) -> int:
    known = constant(extent)
    return ASSUMED_EXTENT if known is None else max(known, 1)


def box(matrix: View, origin: Sequence[Expr], extents: Sequence[Expr | int]) -> View:
    """Part of a view, counted from its origin."""
    return view(matrix.buffer, [start + step for start, step in zip(matrix.origin, origin, strict=True)], extents)


def part(matrix: View, corner: Sequence[Expr], size: Sequence[Expr | int]) -> View:
    """Of a view of one matrix."""
    lead = matrix.extents[:-2]
    return box(matrix, [*(ZERO for _ in lead), *corner], [*lead, *size])


@dataclass(frozen=True)
class Rows:
    """How a matrix lies in GM, in bytes."""

    pitch: int
    alignment: int
    """A number that divides the address of every row."""
    element: int

    @staticmethod
    def of(matrix: View) -> "Rows":
        size, strides = matrix.buffer.dtype.size, strides_of(matrix.buffer)
        steps = [stride for stride, extent in zip(strides[:-1], matrix.extents, strict=False) if extent != ONE]
        factors = [ASSUMED_EXTENT if constant(step) is None else factor_of(step) for step in steps]
        start = factor_of(element_offset(matrix.buffer, matrix.origin))
        return Rows(size_of(strides[-2]) * size, math.gcd(start, *factors, ASSUMED_EXTENT) * size, size)


@dataclass(frozen=True)
class Operand:
    rows: Rows
    along_k: bool
    """Its rows run along K."""
    matrices: int
    may_overread: bool
    """A load may start before its row: that stays inside the tensor, and meets no store."""


@dataclass(frozen=True)
class Result:
    rows: Rows
    from_l0c: bool
    """The fixpipe can make it."""
    has_bias: bool
    repeats: int
    """The instructions for each element, if the vector cores make it."""
    other_bytes: int
    """What they move for each element, besides that and the result."""


@dataclass(frozen=True)
class Problem:
    batch: int
    m: int
    n: int
    k: int
    dtype: DType
    a: Operand
    b: Operand
    result: Result
    k_is_known: bool
    is_static: bool
    is_portable: bool
    """The kernel is to be written back out as TileLang-Ascend, which has only the plain plans."""
