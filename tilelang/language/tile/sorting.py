"""Sorting, merging and top-k. The greatest comes first, and ties keep their order."""

from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import minimum
from compiler.ir.nodes import Const, Expr, Map, View
from compiler.operations.sorting import MERGE, SORT32, TOPK
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector_sort import MERGE_LISTS, RECORD, SORT_RUN
from isa_spec.numerics import float_bits, wrap
from tilelang.language.builder import Instruction, portability
from tilelang.language.scalars import static_int
from tilelang.language.tensors import differ, exceeds, require_one_dtype, size_of
from tilelang.language.tile.operands import FLOATS, INDICES, flat_region, limited_count, require_dtype
from tilelang.language.tile.repeats import run_from


def _ranked_regions(dst: Any, src: Any) -> tuple[View, View]:
    target, source = flat_region(dst, "dst"), flat_region(src, "src")
    require_one_dtype(target, source)
    require_dtype(source, "src", *FLOATS)
    return target, source


def _pairs_in(target: View, wanted: int | None) -> int:
    """How many pairs `dst` holds. A card writes the `wanted` number, whatever that is."""
    size = build.constant(size_of(target))
    if size is None or size < 2:
        raise CompileError(f"dst must have a constant size, with room for a pair; {target.buffer.name} has not")
    if wanted is not None and wanted > size // 2:
        _note_overrun(target)
    return size // 2


def _note_overrun(target: View) -> None:
    portability(f"the results do not all fit in {target.buffer.name}; a card runs on past it")


def topk(dst: Any, src: Any, K: Any, actual_num: Any) -> Instruction:
    """Write the `K` greatest of the first `actual_num` elements as value, index, value, index, ...

    Each index is a number in the values' dtype.
    """
    target, source = _ranked_regions(dst, src)
    wanted = static_int(K, "K")
    if wanted < 1:
        raise CompileError(f"K must be at least 1, not {wanted}")
    pairs = min(wanted, _pairs_in(target, wanted))
    return Instruction(TOPK(src=source, dst=target, count=limited_count(actual_num, source), pairs=pairs))


def sort(dst: Any, src: Any, actual_num: Any) -> Instruction:
    """As `topk`, keeping all. Pairs from `actual_num` up to the next multiple of 32 have the value -inf."""
    target, source = _ranked_regions(dst, src)
    count = limited_count(actual_num, source)
    room = _pairs_in(target, build.constant(count))
    most = build.constant(count) or build.constant(size_of(source)) or room
    return Instruction(TOPK(src=source, dst=target, count=count, pairs=min(round_up(most, SORT_RUN), room)))


def sort32(dst: Any, src0: Any, src1: Any) -> Instruction:
    """Sort each run of 32 values into 8-byte records: the value, padded with zeros, and the bits of its tag."""
    target, scores, tags = flat_region(dst, "dst"), flat_region(src0, "src0"), flat_region(src1, "src1")
    require_one_dtype(target, scores)
    require_dtype(scores, "src0", *FLOATS)
    require_dtype(tags, "src1", *INDICES, DType.F32)
    if differ(size_of(scores) % SORT_RUN, build.ZERO):
        raise CompileError(f"src0 must hold runs of {SORT_RUN}, but it has {build.constant(size_of(scores))} elements")
    room = minimum(size_of(tags), size_of(target) * target.buffer.dtype.size // RECORD)
    if exceeds(size_of(scores), room):
        if differ(room % SORT_RUN, build.ZERO):
            raise CompileError(f"each value in src0 needs a tag in src1 and {RECORD} bytes of dst")
        _note_overrun(target)
    records = minimum(size_of(scores), room) // SORT_RUN * SORT_RUN
    return Instruction(SORT32(scores=scores, tags=tags, dst=target, records=records))


def merge_sort(dst: Any, src0: Any, src1: Any, src2: Any = None, src3: Any = None) -> Instruction:
    """Merge two to four float32 regions of descending (value, tag) pairs. Tags move bit for bit."""
    target = flat_region(dst, "dst")
    given = enumerate((src0, src1, src2, src3))
    lists = [flat_region(source, f"src{number}") for number, source in given if number < 2 or source is not None]
    require_one_dtype(target, *lists)
    require_dtype(target, "dst", DType.F32)
    for source in lists:
        if differ(size_of(source) % 2, build.ZERO):
            raise CompileError(f"{source.buffer.name} must hold (value, tag) pairs, but its size here is odd")
    total: Expr = sum((size_of(source) // 2 for source in lists), build.ZERO)
    if exceeds(total, size_of(target) // 2):
        _note_overrun(target)
    records = minimum(total, size_of(target) // 2)
    named: dict[str, Any] = dict(zip(MERGE_LISTS, lists, strict=False))
    return Instruction(MERGE(**named, dst=target, records=records))


def init_sort_buf(buffer: Any, num: Any, rsv: Any) -> Instruction:
    """Fill `num` 32-bit words with pairs that sort last: float32 -inf, and all ones. `rsv` has no effect."""
    target = flat_region(buffer, "buffer")
    if target.buffer.dtype.size != DType.I32.size:
        target = run_from(target, DType.I32, size_of(target) * target.buffer.dtype.bits // DType.I32.bits)
    lowest = wrap(float_bits(float("-inf")), DType.I32)
    is_tag = build.call("and", build.LANE, build.ONE)
    words = build.call("add", build.call("mul", is_tag, Const(-1 - lowest)), Const(lowest))
    return Instruction(
        Map(target, build.call("reinterpret", words, dtype=target.buffer.dtype), limited_count(num, target))
    )
