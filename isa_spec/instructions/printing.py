"""Text for standard output. A card's runtime collects it; here each instruction prints as it issues."""

import math
import re
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import round_up
from isa_spec.machine import FRACTAL_ROWS, Memory
from isa_spec.numerics import bits_float
from isa_spec.record import Cost, Effect, Kind, Operand, Operands, address, count, forms, instruction

CONVERSION = re.compile(r"%(?P<flags>[-+ #0]*\d*(?:\.\d+)?)(?:hh?|ll?|z)?(?P<kind>.?)", re.DOTALL)
"""A conversion in a C format."""
FLOAT_KINDS, INTEGER_KINDS = "fFeEgG", "diuxXop"
DUMPED_MEMORIES = (Memory.GM, Memory.UB, Memory.L1, Memory.L0C)
_FORMAT = Operand("format", Kind.TEXT)
_PRINTS: dict[str, Any] = {"effect": Effect.PRINT, "cost": Cost("scalar_library")}
_MOST_ELEMENTS = 1 << 31


def formatted(text: str, register: int) -> str:
    """A C format in which every conversion shows one register. What is no conversion stays as it is."""

    def shown(match: re.Match[str]) -> str:
        flags, kind = match["flags"], match["kind"]
        if not kind or kind not in FLOAT_KINDS + INTEGER_KINDS:
            return "%" if kind == "%" else match[0]
        if kind in FLOAT_KINDS:
            return f"%{flags}{kind}" % bits_float(register)
        value = register if kind in "di" else register % (1 << 64)
        return (f"%#{flags}x" if kind == "p" else f"%{flags}{kind}") % value

    return CONVERSION.sub(shown, text)


def tabulated(values: np.ndarray, shape: str) -> str:
    """Lines that show a flat run in a shape such as "2 8". Places past its end show `-`."""
    extents = [int(extent) for extent in re.findall(r"\d+", shape)] or [values.size]
    size = math.prod(extents)
    readable = values if values.dtype.kind in "iubf" else values.astype(np.float32)
    cells = [*map(str, readable[:size]), *"-" * (size - values.size)]

    def nested(cells: list[str], depth: int) -> str:
        if depth == len(extents) - 1 or not cells:
            return f"[{', '.join(cells)}]"
        step = len(cells) // extents[depth]
        parts = (nested(cells[first : first + step], depth + 1) for first in range(0, len(cells), step))
        return "[" + (",\n" + " " * (depth + 1)).join(parts) + "]"

    return nested(cells, 0) + "\n"


@instruction("print", _FORMAT, Operand("value", Kind.INT, named=True, default=0), **_PRINTS)
def print_value(o: Operands) -> str:
    """Print a C format whose conversion, if it has one, shows the value. `%f`, `%e` and `%g` read float32 bits."""
    return formatted(o.format, o.value)


@instruction("print_address", _FORMAT, address("place", *Memory, align=1), **_PRINTS)
def print_address(o: Operands) -> str:
    """Print a C format whose conversion shows an address, as a byte offset in its memory or tensor."""
    return formatted(o.format, o.place)


@instruction(
    "dump",
    address("src", *DUMPED_MEMORIES, align=None),
    Operand("shape", Kind.TEXT),
    count("elements", _MOST_ELEMENTS),
    count("stored", _MOST_ELEMENTS),
    *(count(name, 65535, default=0) for name in ("rows", "cols", "c0")),
    suffixes=("dtype",),
    forms=forms(dtype for dtype in DType if dtype is not DType.I4),
    footprints=lambda o: [Strided("src", Use.READ, o.stored * o.dtype.size)],
    **_PRINTS,
)
def dump(o: Operands, src: np.ndarray) -> str:
    """Print the first `elements` of the `stored` elements at src, in a shape such as "2 8" or else in one row.

    If `rows`, `cols` and `c0` are given, src holds zN matrices of that size and fractal width, and they are
    printed in row-major order.
    """
    values = src.view(o.dtype.numpy)
    if o.rows and o.cols and o.c0:
        rows, cols = round_up(o.rows, FRACTAL_ROWS), round_up(o.cols, o.c0)
        fractals = values[: values.size - values.size % (rows * cols)].reshape(-1, cols // o.c0, rows, o.c0)
        values = fractals.swapaxes(1, 2).reshape(-1, rows, cols)[:, : o.rows, : o.cols].reshape(-1)
    return tabulated(values[: o.elements], o.shape)
