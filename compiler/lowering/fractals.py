"""Where an element of a tile lies in a fractal layout."""

import math
from collections.abc import Sequence

from compiler.ir.build import ONE, ZERO
from compiler.ir.nodes import Address, Buffer, Expr, Layout, View
from compiler.lowering.builder import Builder
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory


def block_elements(buffer: Buffer) -> int:
    """The elements along a fractal's contiguous side."""
    return FRACTAL_ROWS if buffer.memory is Memory.L0C else BLOCK // buffer.dtype.size


def corner(origin: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The row and column of an origin, in a tile of any rank."""
    row, col = (ZERO, *origin)[-2:]
    return row, col


def matrix_extents(view: View) -> tuple[Expr, Expr]:
    rows, cols = (ONE, *view.extents)[-2:]
    return rows, cols


def fractal_address(b: Builder, buffer: Buffer, origin: Sequence[Expr], whole_fractal: bool = False) -> Address:
    """An element that starts a block; with `whole_fractal`, one that starts a fractal."""
    (rows, cols), c0 = buffer.matrix, block_elements(buffer)
    row, col = corner(origin)
    if buffer.layout is Layout.NZ:  # the bytes of zN of the transpose
        rows, cols, row, col = cols, rows, col, row
    for index, unit in ((col, c0), (row, FRACTAL_ROWS if whole_fractal else 1)):
        message = f"{buffer.name} is stored in fractals, so this slice must start at a multiple of {unit}"
        b.require(b.compare("eq", index % unit, 0), "misaligned", message)
    if buffer.layout is Layout.ZZ:
        within = row * cols + col * FRACTAL_ROWS
    else:
        within = col * rows + row * c0
    slots = sum((index * math.prod(buffer.dims[axis + 1 : -2]) for axis, index in enumerate(origin[:-2])), ZERO)
    return Address(buffer, (slots * (rows * cols) + within) * buffer.dtype.size)


def with_corner(origin: Sequence[Expr], rows: Expr | int, cols: Expr | int) -> tuple[Expr, ...]:
    """An origin moved within its matrix."""
    row, col = corner(origin)
    return (*origin[:-2], row + rows, col + cols)
