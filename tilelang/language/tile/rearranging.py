"""Operations that choose and reorder the elements of a region."""

from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import ceil_div, minimum
from compiler.ir.nodes import View
from compiler.operations.rearrange import GATHER, PICK, TRANSPOSE
from isa_spec.dtypes import DType
from isa_spec.instructions.vector_rearrange import PATTERNS, TRANSPOSE_SIDE
from tilelang.language.builder import Instruction, portability
from tilelang.language.errors import CompileAssertionError, CompileTypeError, one_of
from tilelang.language.scalars import index
from tilelang.language.tensors import differ, exceeds, is_region, require_one_dtype, show_shape, size_of
from tilelang.language.tile.operands import INDICES, flat_region, require_dtype, ub_region


def _require_one_width(target: View, source: View) -> None:
    """Elements move bit for bit, so that tags can leave a buffer of floats for one of integers."""
    if target.buffer.dtype.bits != source.buffer.dtype.bits:
        require_one_dtype(target, source)
    if source.buffer.dtype is DType.I4:
        raise CompileTypeError(f"{source.buffer.name} is int4, whose elements have no address of their own")


def _gather(dst: Any, src: Any, offsets: Any, what: str, base: Any, in_elements: bool) -> Instruction:
    target, source, places = flat_region(dst, "dst"), flat_region(src, "src"), flat_region(offsets, what)
    _require_one_width(target, source)
    require_dtype(places, what, *INDICES)
    size, start = source.buffer.dtype.size, index(base, "src_base_addr")
    if exceeds(build.ZERO, start) or differ(start % size, build.ZERO):
        raise CompileError(f"src_base_addr counts bytes, so it must be 0 or a positive multiple of {size}")
    count, scale = minimum(size_of(target), size_of(places)), size if in_elements else 1
    return Instruction(GATHER(src=source, offsets=places, dst=target, base=start, scale=scale, count=count))


def gather(dst: Any, src: Any, src_offset: Any, src_base_addr: Any) -> Instruction:
    """`dst[k]` is the element that lies `src_base_addr + src_offset[k]` bytes into `src`."""
    return _gather(dst, src, src_offset, "src_offset", src_base_addr, in_elements=False)


def gather_mask(dst: Any, src: Any, src1Pattern: Any) -> Instruction:
    """Pack the elements that a pattern such as "P0101" keeps, or that a buffer of element indices names."""
    if is_region(src1Pattern):
        return _gather(dst, src, src1Pattern, "src1Pattern", 0, in_elements=True)
    target, source = flat_region(dst, "dst"), flat_region(src, "src")
    _require_one_width(target, source)
    pattern = one_of(src1Pattern, map(str.upper, PATTERNS), "src1Pattern").lower()
    first, step = PATTERNS[pattern]
    count = minimum(ceil_div(size_of(source) - first, step), size_of(target))
    return Instruction(PICK(src=source, dst=target, pattern=pattern, count=count))


def _sides(view: View, what: str) -> tuple[int, int]:
    *outer, rows, cols = map(build.constant, (None, *view.extents)[len(view.extents) > 1 :])
    if rows is None or cols is None or any(extent != 1 for extent in outer):
        raise CompileError(f"{what} must be a matrix of constant shape, but it is {show_shape(view.extents)}")
    return rows, cols


def transpose(dst: Any, src: Any) -> Instruction:
    """Turn an (M, N) matrix into an (N, M) one."""
    target, source = ub_region(dst, "dst"), ub_region(src, "src")
    require_one_dtype(target, source)
    _require_one_width(target, source)
    rows, cols = _sides(source, "src")
    if _sides(target, "dst") != (cols, rows):
        raise CompileAssertionError(f"dst must be ({cols}, {rows}), but it is {show_shape(target.extents)}")
    if rows % TRANSPOSE_SIDE or cols % TRANSPOSE_SIDE:
        portability(f"TileLang-Ascend transposes only matrices whose sides are multiples of {TRANSPOSE_SIDE}")
    return Instruction(TRANSPOSE(src=source, dst=target))
