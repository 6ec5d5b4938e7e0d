"""`T.printf` and `T.dump_tensor`."""

import re
from collections.abc import Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import maximum, minimum
from compiler.ir.nodes import Expr
from compiler.operations.printing import DUMP, MOST_ADDRESSES, PRINTF
from isa_spec.dtypes import DType
from isa_spec.instructions.printing import CONVERSION, FLOAT_KINDS, INTEGER_KINDS
from tilelang.language.builder import Instruction, require_launch
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import as_expr, convert, describe, index, is_run_time, static_int
from tilelang.language.tensors import is_region, size_of, whole_buffer

_KINDS = {*FLOAT_KINDS, *INTEGER_KINDS, "s"}


def _scalar_for(kind: str, value: Any) -> Expr:
    if kind in FLOAT_KINDS:
        return convert(value, DType.F32)
    own = as_expr(value)
    if own.type.is_float:
        return convert(value, DType.I64)
    return own if kind in "di" else build.cast(own, own.type.raw)


def printf(format_str: str, *args: Any) -> Instruction:
    """Print a C format from each core that gets here. A buffer shows its address."""
    require_launch("T.printf")
    if not isinstance(format_str, str):
        raise CompileTypeError(f"format_str must be a string, not {describe(format_str)}")
    conversions = [match for match in CONVERSION.finditer(format_str) if match["kind"] in _KINDS]
    if len(conversions) != len(args):
        message = f"the format has {len(conversions)} conversions, but {len(args)} values are given"
        raise CompileTypeError(message, hint="the conversions are %d %i %u %x %f %e %g %s and %p")
    pieces: dict[str, Any] = {"format0": ""}
    done = 0
    for number, (match, value) in enumerate(zip(conversions, args, strict=True)):
        pieces[f"format{number}"] = format_str[done : match.start()] + _conversion(match, value)
        if is_region(value):
            if number >= MOST_ADDRESSES:
                raise CompileError(f"only the first {MOST_ADDRESSES} values of one T.printf can be buffers")
            pieces[f"buffer{number}"] = value.view
        elif match["kind"] != "s":
            pieces[f"value{number}"] = _scalar_for(match["kind"], value)
        done = match.end()
    if format_str[done:]:
        pieces[f"format{len(args)}"] = format_str[done:]
    return Instruction(PRINTF(**pieces, any_memory=True))


def _conversion(match: re.Match[str], value: Any) -> str:
    """A conversion as a core prints it. Strings are put in now, since cores have none."""
    kind = match["kind"]
    if is_region(value):
        return match[0] if kind in INTEGER_KINDS else "%p"
    if kind != "s":
        return match[0]
    if is_run_time(value):
        raise CompileTypeError("%s needs a value that is known when the kernel is compiled")
    return (f"%{match['flags']}s" % (value,)).replace("%", "%%")


def dump_tensor(tensor: Any, desc: Any, dump_size: Any, shape_info: Sequence[Any] = ()) -> Instruction:
    """Print a heading, and the first `dump_size` elements of a buffer in GM, UB, L1 or L0C in the shape given."""
    require_launch("T.dump_tensor")
    source, label = build.whole(whole_buffer(tensor, "tensor")), index(desc, "desc")
    if source.buffer.dtype is DType.I4:
        raise CompileTypeError(f"{source.buffer.name} is int4", hint="dump a T.view of it as uint8")
    if not 0 <= (build.constant(label) or 0) <= DType.U32.int_range[1]:
        raise CompileError(f"desc must fit in a uint32, and it is {desc}")
    extents = [static_int(extent, "shape_info") for extent in shape_info]
    wanted = index(dump_size, "dump_size")
    if min([build.constant(wanted) or 0, *extents]) < 0:
        raise CompileError("dump_size and shape_info must not be negative")
    count, shape = maximum(minimum(wanted, size_of(source)), 0), " ".join(map(str, extents))
    return Instruction(DUMP(src=source, label=label, count=count, shape=shape, any_memory=True))
