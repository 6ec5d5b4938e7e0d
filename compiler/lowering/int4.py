"""Maps with int4 operands. The vector unit only converts them to and from float16, so the work is done in that."""

from collections.abc import Sequence

from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import cast
from compiler.ir.functions import CONVERSIONS
from compiler.ir.nodes import Call, Expr
from compiler.ir.traverse import is_lanewise
from compiler.lowering.builder import Builder
from compiler.lowering.lanes import compute, map_operands, operands_in
from compiler.lowering.operand import Operand
from compiler.lowering.recipes import convert
from compiler.lowering.runs import scratch_run
from compiler.lowering.strip import Bits, flat_mask, lane_nodes
from isa_spec.dtypes import DType
from isa_spec.machine import REPEAT
from isa_spec.numerics import Rounding

I4, F16, F32 = DType.I4, DType.F16, DType.F32
_ROUNDINGS = {**CONVERSIONS, "cast": Rounding.TRUNC}
_ONLY_CONVERSIONS = "int4 elements can only be copied, filled and converted"


def has_int4(dst: Expr, value: Expr) -> bool:
    return any(item.type is I4 for item in (dst, *lane_nodes(value)))


def compute_int4(b: Builder, shape: Sequence[Expr], dst: Operand | Bits, value: Expr) -> None:
    """`lanes.compute`, a piece of one row at a time."""
    leaves = [item for item in (dst, *lane_nodes(value)) if not (isinstance(item, Call) and item.args)]
    if not isinstance(dst, Operand) or not all(isinstance(leaf, Operand) for leaf in leaves):
        raise b.error(_ONLY_CONVERSIONS, "convert them to float16 first")
    rounding = Rounding.RINT
    if dst.dtype is I4:
        value, rounding = _before_packing(b, value)
    step = max(b.scratch_bytes // F16.size, REPEAT)
    if isinstance(value, Call) and _is_unpacking(value) and dst.is_aligned and dst.strides == (1,):
        return _unpack(b, dst, operands_in(value)[0], shape[0])
    for indices in b.loops(shape[:-1]):
        for first, lanes in b.chunks(shape[-1], step):

            def piece(place: Operand, at: tuple[Expr, ...] = (*indices, first)) -> Operand:
                return place.moved(*at).with_strides(place.strides[-1])

            halves = _unpacked(b, map_operands(value, piece), lanes)
            if dst.dtype is I4:
                _pack(b, piece(dst), halves, lanes, rounding)
            else:
                compute(b, [lanes], piece(dst), halves)


def _is_unpacking(value: Call) -> bool:
    source = value.args[0]
    return value.function in _ROUNDINGS and value.dtype is F16 and isinstance(source, Operand) and source.dtype is I4


def _before_packing(b: Builder, value: Expr) -> tuple[Expr, Rounding]:
    """The float16 lanes that give `value`, and how to round them."""
    if not is_lanewise(value):
        return cast(cast(value, DType.I32), F16), Rounding.RINT
    if isinstance(value, Operand):
        return convert(value, F16), Rounding.RINT
    assert isinstance(value, Call)
    source, rounding = value.args[0], _ROUNDINGS.get(value.function)
    if rounding in (None, Rounding.ODD) or (value.function == "cast" and not source.type.is_float):
        raise b.error(_ONLY_CONVERSIONS, "use T.tile.cast, with a mode other than CAST_ODD")
    assert rounding is not None
    if source.type.is_float and source.type is not F16:  # so that it is rounded only once
        source = convert(cast(source, F32), F32, rounding)
    return cast(source, F16), rounding


def _unpacked(b: Builder, value: Expr, lanes: Expr) -> Expr:
    """An equal expression that reads float16 scratch in place of each int4 operand."""
    done: dict[Expr, Expr] = {}
    for item in lane_nodes(value):
        if isinstance(item, Operand) and item.dtype is I4:
            done[item] = halves = scratch_run(b, F16, lanes, "halves")
            _unpack(b, halves, item, lanes)
        elif isinstance(item, Call):
            args = tuple(done.get(arg, arg) for arg in item.args)
            reads_int4 = any(is_lanewise(arg) and arg.type is I4 for arg in item.args)
            if item.dtype is I4 or (reads_int4 and item.function not in _ROUNDINGS):
                raise b.error(_ONLY_CONVERSIONS, "convert them to float16 first")
            done[item] = args[0] if reads_int4 and item.dtype is F16 else Call(item.function, args, item.dtype)
    return done.get(value, value)


def _bytes(b: Builder, nibbles: Operand) -> Operand:
    message = "int4 elements must be consecutive, and start on a whole byte"
    if nibbles.strides != (1,):
        raise b.error(message)
    b.require(b.compare("eq", nibbles.offset % 2, 0), "misaligned", message)
    return nibbles.retyped(DType.U8, b.context.names.fresh("bytes"))


def _unpack(b: Builder, dst: Operand, nibbles: Operand, lanes: Expr) -> None:
    source = _bytes(b, nibbles)
    if not source.is_aligned:
        aligned = scratch_run(b, DType.U8, ceil_div(lanes, 2), "staged")
        compute(b, [ceil_div(lanes, 2)], aligned, source)
        source = aligned
    mask, repeats = flat_mask(lanes, F16)
    b.instr("vconv_from_i4.f16", dst.address, source.address, repeat=repeats, mask=mask)


def _pack(b: Builder, nibbles: Operand, value: Expr, lanes: Expr, rounding: Rounding) -> None:
    b.require(b.compare("eq", lanes % 2, 0), "misaligned", "int4 elements must be written in whole bytes")
    target = _bytes(b, nibbles)
    if isinstance(value, Operand) and value.is_aligned and value.strides == (1,):
        halves = value
    else:
        halves = scratch_run(b, F16, lanes, "halves")
        compute(b, [lanes], halves, value)
    result = target if target.is_aligned else scratch_run(b, DType.U8, lanes // 2, "staged")
    mask, repeats = flat_mask(lanes, F16)
    b.instr(f"vconv_to_i4.f16.{rounding}", result.address, halves.address, repeat=repeats, mask=mask)
    if result != target:
        compute(b, [lanes // 2], target, result)
