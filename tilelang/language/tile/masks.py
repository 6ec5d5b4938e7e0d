"""Comparisons into packed bit masks, and selection by them."""

from dataclasses import replace
from functools import partial
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import minimum
from compiler.ir.nodes import Expr, Lanes, Spread, View
from isa_spec.machine import REPEAT
from tilelang.language.builder import Instruction, portability
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.tensors import Element, Slice, exceeds, is_region, size_of
from tilelang.language.tile.operands import (
    element_barrier,
    element_wise,
    flat_region,
    matching,
    second_operand,
    ub_region,
)

_COMPARISONS = ("EQ", "NE", "GT", "GE", "LT", "LE")
_SCALAR_MODE = "VSEL_TENSOR_SCALAR_MODE"
_SELECT_MODES = {
    "VSEL_TENSOR_TENSOR_MODE": Spread.BITS,
    _SCALAR_MODE: Spread.BITS,
    "VSEL_CMPMASK_SPR": Spread.REPEAT_BITS,
}


def _require_bits(mask: View, needed: Expr) -> None:
    held = size_of(mask) * mask.buffer.dtype.bits
    if exceeds(needed, held):
        raise CompileError(
            f"the mask needs {build.constant(needed)} bits, but {mask.buffer.name} has {build.constant(held)} here"
        )


def compare(dst: Any, src0: Any, src1: Any, mode: str) -> Instruction:
    """Set bit k of `dst`, least significant first, to whether element k of `src0` stands to `src1` as `mode` says."""
    mask, source = ub_region(dst, "dst"), flat_region(src0, "src0")
    test = partial(build.call, one_of(mode, _COMPARISONS, "mode").lower())
    _require_bits(mask, size_of(source))
    if source.buffer.dtype.bytes_for(build.constant(size_of(source)) or 0) % REPEAT:
        portability(f"TileLang-Ascend compares only multiples of {REPEAT} bytes")
    lanes = element_wise(source, test, Lanes(source), second_operand(source, src1, "src1"))
    packed = replace(lanes, dst=mask, count=lanes.count or size_of(source), packed=True)
    return Instruction(*element_barrier(src1), packed)


def select(dst: Any, selMask: Any, src0: Any, src1: Any, selMode: str) -> Instruction:
    """Take `src0` where the bit of `selMask` is 1, and `src1` elsewhere.

    Under "VSEL_CMPMASK_SPR", every 256 bytes of data use the mask's first bits again.
    """
    target, mask = flat_region(dst, "dst"), ub_region(selMask, "selMask")
    spread = _SELECT_MODES[one_of(selMode, _SELECT_MODES, "selMode")]
    if selMode == _SCALAR_MODE and is_region(src1):
        raise CompileTypeError(f"under {_SCALAR_MODE} src1 must be a scalar, not {src1}")
    if isinstance(src1, Element | Slice | int):
        portability("TileLang-Ascend does not take an element, a slice or an int as src1 of T.tile.select")
    per_repeat = REPEAT // target.buffer.dtype.size
    _require_bits(mask, size_of(target) if spread is Spread.BITS else minimum(size_of(target), per_repeat))
    choices = Lanes(matching(target, src0, "src0")), second_operand(target, src1, "src1")
    choose = partial(build.call, "select", Lanes(mask, spread))
    return Instruction(*element_barrier(src1), element_wise(target, choose, *choices))
