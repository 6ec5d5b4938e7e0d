"""The unit flag: full bits in L0C that order the matrix unit and the fixpipe, a fractal at a time.

The chip has a bit for each 512 B. An instruction covers every fractal that it touches, so both bits of one move
together, and one stands for them here.
"""

from collections.abc import Iterable
from typing import NamedTuple

from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, choose
from isa_spec.machine import FRACTAL, Memory
from isa_spec.record import Kind, Opcode, Operand, Operands

OFF, WAIT, WAIT_AND_FLIP = MODES = (0, 2, 3)
UNIT_FLAG = Operand("unit_flag", Kind.INT, named=True, default=OFF, limits=(OFF, WAIT_AND_FLIP), reserved=(1,))
L0C_FRACTAL = 2 * FRACTAL


class Handshake(NamedTuple):
    """What one execution does to the bits. It covers `runs` runs of `length` fractals, `stride` apart."""

    mode: Number
    fills: int
    """1 if it waits for clear bits and may set them, and 0 for the reverse."""
    first: Number
    length: Number
    runs: Number
    stride: Number


def may_use_unit_flag(opcode: Opcode, values: Iterable[object]) -> bool:
    """Whether a listing's instruction has a mode other than a literal 0."""
    return any(operand is UNIT_FLAG and value != OFF for operand, value in zip(opcode.operands, values, strict=True))


def handshake(opcode: Opcode, o: Operands) -> Handshake:
    """For an instruction that has the operand. One that touches nothing does not wait."""
    in_l0c = {operand.name for operand in opcode.operands if Memory.L0C in operand.memories}
    (footprint,) = (each for each in opcode.footprints(o) if each.operand in in_l0c)
    assert isinstance(footprint, Strided)
    start, ((runs, stride),) = getattr(o, footprint.operand) + footprint.offset, footprint.loops or ((1, 0),)
    uneven = stride % L0C_FRACTAL  # such runs cover all the fractals between them too
    return Handshake(
        mode=choose(footprint.span, o.unit_flag, OFF),
        fills=int(Use.WRITE in footprint.use),
        first=start // L0C_FRACTAL,
        length=ceil_div(start % L0C_FRACTAL + choose(uneven, footprint.span, footprint.run), L0C_FRACTAL),
        runs=choose(uneven, 1, runs),
        stride=stride // L0C_FRACTAL,
    )
