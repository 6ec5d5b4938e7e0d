"""Printing from a core. The argument `any_memory` lets these name buffers outside UB."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, takewhile
from typing import TYPE_CHECKING

from compiler.ir.nodes import Expr, Op, View
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.instructions.printing import formatted, tabulated
from isa_spec.numerics import float_bits

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

MOST_ADDRESSES = 16
"""Only this many of a `printf`'s first arguments can be buffers."""
DUMP_LABEL = "DumpTensor: desc=%u, "
_NOT_TOUCHED = Use(0)


def pieces_of(op: Op) -> Iterator[tuple[str, Expr | View | None]]:
    """Each format of a `printf`, and what it shows."""
    for number in takewhile(lambda number: f"format{number}" in op.args, count()):
        yield op[f"format{number}"], op.args.get(f"value{number}", op.args.get(f"buffer{number}"))


@operation("printf", **{f"buffer{number}": _NOT_TOUCHED for number in range(MOST_ADDRESSES)})  # type: ignore[arg-type]
def PRINTF(core: CoreState, op: Op) -> None:
    """Print the C formats `format0`, `format1` and so on. Each has at most one conversion.

    That of `formatN` shows `valueN`, a float32 or an integer as it asks, or the address of the view `bufferN`.
    """
    for text, shown in pieces_of(op):
        if isinstance(shown, View):
            register = (shown.buffer.storage.address or 0) + core.bytes_of(shown.buffer).size - core.raw(shown).size
        else:
            value = 0 if shown is None else core.scalar(shown)
            register = float_bits(value) if isinstance(value, float) else value
        print(formatted(text, register), end="")


@operation("dump", src=Use.READ)
def DUMP(core: CoreState, op: Op) -> None:
    """Print a heading with the number `label`, and the first `count` elements of the whole buffer `src`.

    shape: extents such as "2 8" to arrange them in.
    """
    buffer = op["src"].buffer
    heading = dump_heading(op, core.memory_of(buffer))
    print(formatted(DUMP_LABEL, core.scalar(op["label"])) + formatted(heading, buffer.storage.address or 0), end="")
    print(tabulated(core.read_flat(op["src"], core.scalar(op["count"])), op["shape"]), end="")


def dump_heading(op: Op, memory: str) -> str:
    """What follows the label, as a format for the address."""
    buffer = op["src"].buffer
    return f"{buffer.name}, addr=%p, dtype={buffer.dtype.long_name}, memory={memory.upper()}\n"
