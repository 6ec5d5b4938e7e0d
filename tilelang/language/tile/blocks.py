"""Operations that move or make data by 32-byte blocks, under the author's repeats and strides."""

from collections.abc import Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import ceil_div
from compiler.ir.nodes import Map, View
from compiler.operations import strided
from isa_spec.dtypes import DType
from isa_spec.instructions.vector_rearrange import BLOCKS, PATTERNS
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.numerics import wrap
from tilelang.language.builder import Instruction, require_launch
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.scalars import Variable, convert, describe, static_bool, static_int
from tilelang.language.tensors import is_region, require_one_dtype
from tilelang.language.tile.operands import FLOATS, INDICES, require_dtype
from tilelang.language.tile.repeats import Reach, addressed, masked_lanes, natural, repeated, scratch_run, stride

_WORDS = (*FLOATS, DType.BF16, DType.I16, DType.U16, *INDICES)
_OFFSET_BYTES = BLOCKS * DType.U32.size
_NUMBERED_PATTERNS = dict(enumerate(("p0101", "p1010", "p0001", "p0010", "p0100", "p1000", "p1111"), start=1))


def _offsets(value: Any, what: str, repeats_each: int = 1) -> Reach:
    run = addressed(value, what)
    require_dtype(run, what, *INDICES)
    return Reach(run, repeats_each * _OFFSET_BYTES, repeats_each * _OFFSET_BYTES)


def _written(target: View, blk: int, rep: int) -> dict[str, Any]:
    return {"dst": Reach.of_lanes(target, blk, rep), "dst_blk": blk, "dst_rep": rep}


def gatherb(
    dst: Any, src0: Any, offset: Any, repeat_time: Any, dst_blk_stride: Any, dst_rep_stride: Any
) -> Instruction:
    """Block b of repeat r takes the 32 bytes that lie `offset[8 * r + b]` bytes into `src0`."""
    target, source = addressed(dst, "dst"), addressed(src0, "src0")
    require_one_dtype(target, source)
    strides = stride(dst_blk_stride, "dst_blk_stride", 1, 255), stride(dst_rep_stride, "dst_rep_stride", most=255)
    operands = {"src": source, "offsets": _offsets(offset, "offset"), **_written(target, *strides)}
    return repeated(strided.GATHER_BLOCKS, natural(repeat_time, "repeat_time"), **operands)


def brcb_experiment(dst: Any, src: Any, repeat_times: Any, dst_blk_stride: Any, dst_repeat_stride: Any) -> Instruction:
    """Element `8 * r + b` of `src` fills block b of repeat r."""
    target, source = addressed(dst, "dst"), addressed(src, "src")
    require_one_dtype(target, source)
    require_dtype(source, "src", *_WORDS)
    strides = stride(dst_blk_stride, "dst_blk_stride", 1), stride(dst_repeat_stride, "dst_repeat_stride", most=4095)
    step = BLOCKS * source.buffer.dtype.size
    operands = {"src": Reach(source, step, step), **_written(target, *strides)}
    return repeated(strided.FILL_BLOCKS, natural(repeat_times, "repeat_times"), **operands)


brcb = brcb_experiment


def fill_experiment(
    dst: Any, value: Any, mask: Any, repeatTimes: Any, dstBlockStride: Any, dstRepeatStride: Any
) -> Instruction:
    """In each repeat, set to `value` the lanes whose bit is set in `mask[0]`."""
    target = addressed(dst, "dst")
    require_dtype(target, "dst", *_WORDS)
    if not isinstance(mask, Sequence) or not mask:
        raise CompileTypeError(f"mask must be a list whose first item has a bit for each lane, not {describe(mask)}")
    bits = wrap(mask[0], DType.U64) if isinstance(mask[0], int) else wrap(static_int(mask[0], "mask[0]"), DType.U64)
    blk, rep = stride(dstBlockStride, "dstBlockStride", 1), stride(dstRepeatStride, "dstRepeatStride", most=255)
    reach = Reach.of_lanes(target, blk, rep, build.expr(bits.bit_length()))
    operands = {"dst": reach, "dst_blk": blk, "dst_rep": rep, "value": convert(value, target.buffer.dtype)}
    return repeated(strided.FILL_LANES, natural(repeatTimes, "repeatTimes"), bits=wrap(bits), **operands)


def _built_in_bits(pattern: Any, lanes: int) -> Map:
    """The filling of scratch with a built-in pattern, given by its name or its number."""
    if isinstance(pattern, str):
        name = one_of(pattern, map(str.upper, PATTERNS), "src1Pattern").lower()
    else:
        name = _NUMBERED_PATTERNS[stride(pattern, "src1Pattern", 1, len(_NUMBERED_PATTERNS))]
    word = int(name.removeprefix("p") * 4, 2)
    return Map(scratch_run("pattern", DType.U16, -(-lanes // 8)), build.const(word, DType.U16))


def gathermask_experiment(
    dst: Any, src0: Any, src1Pattern: Any, reduceMode: Any, mask: Any, GatherMaskParams: Any, rsvdCnt: Any
) -> Instruction:
    """Pack the elements whose bit is set. A repeat has `mask` elements under `reduceMode`, and else 256 bytes.

    `GatherMaskParams` is the block stride, the repeats, and the repeat strides of the source and of the pattern.
    """
    target, source = addressed(dst, "dst"), addressed(src0, "src0")
    require_one_dtype(target, source)
    require_dtype(source, "src0", *_WORDS)
    if not isinstance(GatherMaskParams, Sequence) or len(GatherMaskParams) != 4:
        raise CompileTypeError(f"GatherMaskParams must be a list of four numbers, not {describe(GatherMaskParams)}")
    if isinstance(rsvdCnt, Variable):
        raise CompileError("the number of elements kept cannot be returned in rsvdCnt", hint="pass a plain number")
    names = "the block stride", "the repeat count", "the source's repeat stride", "the pattern's repeat stride"
    blk, repeats, rep, bits_rep = map(stride, GatherMaskParams, names, [0] * 4, (255, 255, 65535, 255))
    counted = static_bool(reduceMode, "reduceMode")
    lanes = natural(mask, "mask") if counted else build.expr(REPEAT // source.buffer.dtype.size)
    filling: list[Map]
    if is_region(src1Pattern):
        filling, bits = [], addressed(src1Pattern, "src1Pattern")
    else:
        fill = _built_in_bits(src1Pattern, static_int(mask, "mask") if counted else REPEAT)
        filling, bits, bits_rep = [fill], fill.dst, 0
    operands = {"src": Reach.of_lanes(source, blk, rep, lanes), "src_blk": blk, "src_rep": rep, "lanes": lanes}
    operands |= {"bits": Reach(bits, bits_rep * BLOCK, ceil_div(lanes, 8)), "bits_rep": bits_rep}
    return repeated(strided.COMPRESS, build.expr(repeats), *filling, dst=target, **operands)


def bilinear_interpolation(
    dst: Any,
    src0: Any,
    src0_offset: Any,
    src1: Any,
    mask: Any,
    h_repeat: Any,
    repeat_mode: Any,
    dst_blk_stride: Any,
    v_r_offset: Any,
    v_repeat: Any,
) -> Instruction:
    """Each of `v_repeat` results is 8 blocks: the weighted sum of `h_repeat` sets of blocks gathered from `src0`.

    `src1` has a weight for each set or, under `repeat_mode`, for each block.
    """
    target, source, weights = addressed(dst, "dst"), addressed(src0, "src0"), addressed(src1, "src1")
    require_one_dtype(target, source, weights)
    require_dtype(target, "dst", DType.F16)
    size, lanes = DType.F16.size, masked_lanes(mask, target)
    rep, odd = divmod(stride(v_r_offset, "v_r_offset") * size, BLOCK)
    if odd:
        raise CompileError(f"v_r_offset must be a multiple of {BLOCK // size} elements")
    blk, terms = stride(dst_blk_stride, "dst_blk_stride", 1), stride(h_repeat, "h_repeat", 1, 255)
    per_block = static_bool(repeat_mode, "repeat_mode")
    step = terms * size * (BLOCKS if per_block else 1)
    return repeated(
        strided.INTERPOLATE,
        natural(v_repeat, "v_repeat"),
        src=source,
        offsets=_offsets(src0_offset, "src0_offset", terms),
        weights=Reach(weights, step, step),
        dst=Reach.of_lanes(target, blk, rep, lanes),
        dst_blk=blk,
        dst_rep=rep,
        lanes=lanes,
        terms=terms,
        per_block=per_block,
    )


def datacachecleanandinvalid_experiment(dst: Any, CacheLine: Any, DcciDst: Any) -> Instruction:
    """Write back and drop what the scalar unit has cached of GM. It acts on the whole cache, whatever it is given."""
    require_launch("T.tile")
    return Instruction(build.instr("flush_cache"))
