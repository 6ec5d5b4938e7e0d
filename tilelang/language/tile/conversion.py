"""The vector unit's conversions between dtypes."""

from typing import Any

from compiler.ir import build
from compiler.ir.nodes import Expr, Lanes
from isa_spec.dtypes import DType
from isa_spec.numerics import Rounding
from tilelang.language.builder import Instruction, require_launch
from tilelang.language.errors import one_of
from tilelang.language.scalars import convert
from tilelang.language.tile.operands import element_wise, flat_region, limited_count

_MODES = {"CAST_NONE": Rounding.RINT, **{f"CAST_{rounding.name}": rounding for rounding in Rounding}}


def cast(dst: Any, src: Any, mode: str, count: Any) -> Instruction:
    """Convert the first `count` elements, rounding as `mode` says. Integer results saturate.

    From float32 to float32, any mode but "CAST_NONE" rounds to an integral value.
    """
    target, source = flat_region(dst, "dst"), flat_region(src, "src")
    rounding, dtype = _MODES[one_of(mode, _MODES, "mode")], target.buffer.dtype

    def compute(lanes: Expr) -> Expr:
        if lanes.type is dtype and (dtype is not DType.F32 or mode == "CAST_NONE"):
            return lanes
        return build.call(f"convert_{rounding}", lanes, dtype=dtype)

    return Instruction(element_wise(target, compute, Lanes(source), count=limited_count(count, target, source)))


def set_deq_scale(scale: Any) -> Instruction:
    """Set the factor that this core's later conversions from int32 to float16 multiply by."""
    require_launch("T.set_deq_scale")
    return Instruction(build.instr("set_deq_scale", convert(scale, DType.F32)))
