"""A `Map`: finding one shape over which all its views are strided operands."""

import math
from collections.abc import Sequence
from dataclasses import replace

from compiler.ir.arithmetic import divides, product
from compiler.ir.build import ONE, ZERO, constant, view
from compiler.ir.nodes import Address, Call, Expr, Lanes, Map, Spread, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.int4 import compute_int4, has_int4
from compiler.lowering.lanes import compute, map_leaves
from compiler.lowering.operand import Operand, collapsed, dense, is_contiguous, over, start_of, static_strides
from compiler.lowering.recipes import NotVector, legalise
from compiler.lowering.runs import may_overlap
from compiler.lowering.strip import Bits, lane_nodes, needs_scratch
from isa_spec.dtypes import DType

_BROADCASTS = (Spread.ROW, Spread.COLUMN)
_BITS = (Spread.BITS, Spread.REPEAT_BITS)


@lowers(Map)
def lower_map(b: Builder, stmt: Map) -> None:
    dst, value = stmt.dst, stmt.value
    if not stmt.packed and any(b.greatest(extent) <= 0 for extent in dst.extents):
        return
    leaves = [item for item in lane_nodes(value) if isinstance(item, Lanes)]
    count = None if stmt.count == product(dst.extents) and not stmt.packed else stmt.count
    broadcasts = any(leaf.spread in _BROADCASTS for leaf in leaves)
    only_flat = count is not None or any(leaf.spread in _BITS for leaf in leaves)
    if not only_flat:
        shape = _shape(b, dst, leaves, broadcasts)
        # Scratch cannot be given rows of a run-time length, so an operand of another shape makes all of them flat.
        misfit = any(leaf.spread is Spread.FLAT and _operand(leaf, shape) is None for leaf in leaves)
        only_flat = misfit and _is_ragged(shape)
    if only_flat and broadcasts:
        value = map_leaves(value, lambda leaf: _spread_out(b, leaf, dst))
        return lower_map(b, replace(stmt, value=value))
    if only_flat and not stmt.packed and not is_contiguous(dst):
        packed = _copy_of(b, dst)
        lower_map(b, replace(stmt, dst=packed, value=value))
        return _repack(b, dst, packed, unpack=True)
    if only_flat:
        shape = [product(dst.extents) if count is None else count]
    strided = over(dst, shape)
    target = strided if strided and not stmt.packed else Bits(start_of(dst).address)
    one_instruction = (
        len(shape) == 1
        and not has_int4(target, value)
        and _is_one_step(b, value)
        and all(start_of(v).is_aligned for v in (dst, *(x.view for x in leaves)))
    )

    def operand(leaf: Expr) -> Expr:
        if not isinstance(leaf, Lanes):
            return leaf
        if leaf.spread in _BITS:
            return _aligned_bits(b, leaf, shape[0])
        placed = _operand(leaf, shape)
        in_the_way = placed and placed != target and not one_instruction
        in_the_way = placed and in_the_way and _may_overlap(b, leaf.view, dst, placed, target)
        if placed and in_the_way and leaf.spread is Spread.FLAT:
            return _saved(b, placed, shape)
        if placed is None or in_the_way:
            placed = _operand(replace(leaf, view=_copy_of(b, leaf.view)), shape)
        assert placed is not None
        return placed

    value = map_leaves(value, operand)
    if has_int4(target, value):
        return compute_int4(b, [b.maximum(extent, 0) for extent in shape], target, value)
    if isinstance(target, Operand) and (flat := _across_padding(dst, target, value, shape)):
        shape, target, value = flat
    if isinstance(target, Bits) and not start_of(dst).is_aligned:
        return _through_aligned_bits(b, shape, dst, value)
    compute(b, [b.maximum(extent, 0) for extent in shape], target, value)


def _is_one_step(b: Builder, value: Expr) -> bool:
    """Whether one vector instruction computes it. Anything else goes piece by piece, writing as it reads."""
    try:
        legal = legalise(value, b.arch)
    except NotVector:
        return False
    operands = (item for item in lane_nodes(legal) if isinstance(item, Lanes) and item.spread not in _BITS)
    return not needs_scratch(legal) and all(item.type.size in (2, 4) for item in operands)


def _shape(b: Builder, dst: View, leaves: list[Lanes], broadcasts: bool) -> list[Expr]:
    """The shape of the fewest axes that the most views fit; the destination always does."""
    cols = dst.extents[-1]
    if broadcasts:
        own = [extent for extent in dst.extents[:-1] if extent != ONE]
        candidates = [[product(own), cols], [*(own or [ONE]), cols]]
    else:
        views = [dst, *(leaf.view for leaf in leaves if product(leaf.view.extents) == product(dst.extents))]
        candidates = [[extent for extent, _ in collapsed(each)] for each in views]
    fitting = [shape for shape in candidates if over(dst, shape)]
    best = min(fitting, key=lambda shape: (sum(_operand(leaf, shape) is None for leaf in leaves), len(shape)))
    return best


def _operand(leaf: Lanes, shape: list[Expr]) -> Operand | None:
    if leaf.spread is Spread.FLAT:
        return over(leaf.view, shape)
    if leaf.spread is Spread.ROW:
        row = over(leaf.view, shape[-1:])
        return row and row.with_strides(*(0 for _ in shape[:-1]), *row.strides)
    column = over(leaf.view, shape[:-1])
    return column and column.with_strides(*column.strides, 0)


def _may_overlap(b: Builder, source: View, dst: View, placed: Operand, target: Operand | Bits) -> bool:
    if not may_overlap(b, source, dst):
        return False
    if isinstance(target, Operand) and placed.strides == target.strides and placed.dtype.size == target.dtype.size:
        bases = [place.buffer.storage.address or 0 for place in (placed, target)]
        if placed.address.offset + bases[0] == target.address.offset + bases[1]:
            return False  # the same elements, under two names
    return True


def _scratch_like(b: Builder, source: View, dtype: DType) -> View:
    shape = [min(b.greatest(extent), size) for extent, size in zip(source.extents, source.buffer.dims, strict=True)]
    return view(b.temporary(dtype, *shape, name="packed"), [0] * len(shape), source.extents)


def _is_ragged(extents: Sequence[Expr]) -> bool:
    """Whether there are several rows of a run-time size."""
    return None in map(constant, [extent for extent in extents if extent != ONE][1:])


def _saved(b: Builder, source: Operand, shape: list[Expr]) -> Operand:
    """A copy of an operand that is about to be overwritten."""
    whole = source.buffer.version_bytes // source.dtype.size
    room = [-(-min((s for s in source.strides if s > step), default=whole) // step) for step in source.strides]
    sizes = (constant(extent) or min(b.greatest(extent), most) for extent, most in zip(shape, room, strict=True))
    scratch = dense(b.temporary(source.dtype, *sizes, name="saved"))
    compute(b, [b.maximum(extent, 0) for extent in shape], scratch, source)
    return scratch


def _copy_of(b: Builder, source: View) -> View:
    """A view's elements, packed in scratch."""
    if _is_ragged(source.extents):
        most = min(b.greatest(product(source.extents)), math.prod(source.buffer.dims))
        packed = view(b.temporary(source.buffer.dtype, most, name="packed"), [0], [product(source.extents)])
    else:
        packed = _scratch_like(b, source, source.buffer.dtype)
    _repack(b, source, packed, unpack=False)
    return packed


def _repack(b: Builder, box: View, packed: View, unpack: bool) -> None:
    if not _is_ragged(box.extents):
        return lower_map(b, Map(box, Lanes(packed)) if unpack else Map(packed, Lanes(box)))
    *outer, cols = box.extents
    rows = start_of(box).with_strides(*static_strides(box.buffer))
    for indices in b.loops(outer):
        first = sum((index * product(box.extents[axis + 1 :]) for axis, index in enumerate(indices)), ZERO)
        row, run = rows.moved(*indices).with_strides(1), start_of(packed).moved(first)
        compute(b, [b.maximum(cols, 0)], *((row, run) if unpack else (run, row)))


def _spread_out(b: Builder, leaf: Expr, dst: View) -> Expr:
    if not isinstance(leaf, Lanes) or leaf.spread not in _BROADCASTS:
        return leaf
    full = _scratch_like(b, dst, leaf.dtype)
    lower_map(b, Map(full, leaf))
    return Lanes(full)


def _aligned_bits(b: Builder, leaf: Lanes, lanes: Expr) -> Bits:
    start, reused = start_of(leaf.view), leaf.spread is Spread.REPEAT_BITS
    if start.is_aligned:
        return Bits(start.address, reused)
    length = b.minimum((lanes + 7) // 8, leaf.view.buffer.version_bytes - start.address.offset)
    bits = dense(b.temporary(DType.U8, b.greatest(length), name="bits"))
    compute(b, [length], bits, start.retyped(DType.U8, b.context.names.fresh("bytes")))
    return Bits(bits.address, reused)


def _through_aligned_bits(b: Builder, shape: list[Expr], dst: View, value: Expr) -> None:
    length = b.minimum((shape[0] + 7) // 8, dst.buffer.version_bytes)
    bits = b.temporary(DType.U8, b.greatest(length), name="bits")
    compute(b, [b.maximum(shape[0], 0)], Bits(Address(bits, ZERO)), value)
    compute(b, [length], start_of(dst).retyped(DType.U8, b.context.names.fresh("bytes")), dense(bits))


def _across_padding(
    dst: View, target: Operand, value: Expr, shape: list[Expr]
) -> tuple[list[Expr], Operand, Expr] | None:
    """Whole rows that are all padded alike are one flat run: nothing can see what the padding gets."""
    pitch, nodes = dst.buffer.pitch, lane_nodes(value)
    if not pitch or len(shape) != 2 or shape[1] != dst.buffer.shape[-1] or dst.origin[-1] != ZERO:
        return None
    leaves = [item for item in (target, *nodes) if not (isinstance(item, Call) and item.args)]
    if not all(
        isinstance(leaf, Operand) and leaf.strides == (pitch, 1) and leaf.buffer.pitch and divides(pitch, leaf.offset)
        for leaf in leaves
    ):
        return None
    return [shape[0] * pitch], target.with_strides(1), map_leaves(value, lambda leaf: leaf.with_strides(1))
