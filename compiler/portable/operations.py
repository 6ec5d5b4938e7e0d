"""Keeps an operation whole where TileLang-Ascend's call for it is sound on a card.

Any other takes the ordinary lowering, whose instructions can always be written, though less neatly. Where only a
run can tell which holds, both are emitted under a condition.
"""

from collections.abc import Iterable
from dataclasses import replace

from compiler.ir.arithmetic import all_of, ceil_div, product
from compiler.ir.build import ONE, TRUE, ZERO, call, const, constant, expr, view
from compiler.ir.nodes import Buffer, Expr, Map, Op, Stmt, Store, View
from compiler.lowering.builder import LOWERINGS, Builder, Lowering
from compiler.lowering.fractals import corner, matrix_extents, with_corner
from compiler.lowering.operand import start_of
from compiler.lowering.runs import is_run, may_overlap
from compiler.operations.copy import COPY
from compiler.operations.matrix import MMA, SELF_ORDERING_FRACTALS
from compiler.operations.printing import DUMP, PRINTF
from compiler.operations.rearrange import TRANSPOSE
from compiler.operations.record import Operation, with_arguments
from compiler.operations.reduce import REDUCE
from compiler.portable.maps import is_rows, lower_map, with_extents
from compiler.portable.omissions import unsayable
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import FRACTAL_ROWS, Memory

_LONGEST_HALF_SUM = 128
_CACHE_LINE = 64
_COPY_ARGUMENTS = {"src", "dst", "pad", "relu", "transpose", "atomic", "whole_tile", "whole_blocks", "in_order"}


def _keep(b: Builder, op: Stmt) -> None:
    b.statements.append(op)


def _keep_if(b: Builder, conditions: Iterable[Expr], op: Op, kept: Op | None = None) -> None:
    holds = all_of(conditions)
    with b.when(holds):
        _keep(b, kept or op)
    if holds != TRUE:
        with b.when(call("not", holds)):
            LOWERINGS[op.operation](b, op)


def _copy(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    path = src.buffer.memory, dst.buffer.memory
    if extra := op.args.keys() - _COPY_ARGUMENTS:
        raise unsayable(f"a copy with {min(extra)}", op.loc)
    if path in ((Memory.GM, Memory.UB), (Memory.UB, Memory.GM)):
        _copy_rows(b, op, *((src, dst) if path[0] is Memory.GM else (dst, src)))
    elif path in ((Memory.GM, Memory.L1), (Memory.L0C, Memory.GM)):
        _copy_matrix(b, op, *((src, dst) if path[0] is Memory.GM else (dst, src)))
    elif path in ((Memory.L1, Memory.L0A), (Memory.L1, Memory.L0B)):
        _keep(b, op)
    elif path == (Memory.UB, Memory.UB):
        LOWERINGS[COPY](b, op)
    else:
        raise unsayable(f"a copy from {path[0].upper()} to {path[1].upper()}", op.loc)


def _row_axes(view: View) -> list[int]:
    return [axis for axis, extent in enumerate(view.extents[:-1]) if extent != ONE]


def _starts_inside(b: Builder, gm: View, axes: Iterable[int]) -> list[Expr]:
    return [b.compare("lt", gm.origin[axis], gm.buffer.shape[axis]) for axis in axes]


def _clamped(b: Builder, gm: View) -> list[Expr]:
    ends = zip(gm.origin, gm.extents, gm.buffer.shape, strict=True)
    return [b.maximum(b.minimum(extent, size - start), 0) for start, extent, size in ends]


def _is_short(b: Builder, gm: View, tile: View) -> Expr:
    """Whether a copy moves fewer elements than the tile has."""
    return b.compare("lt", product(_clamped(b, gm)), product(tile.extents))


def _copy_rows(b: Builder, op: Op, gm: View, tile: View) -> None:
    """A card moves one run, or one matrix of whole and aligned rows. It clamps only rows and columns."""
    rows, last = _row_axes(gm), len(gm.extents) - 1
    if rows:
        fits = len(rows) == 1 and is_rows(tile) and tile.extents[-2] != ONE
        fits = fits and b.greatest(gm.extents[-1]) <= tile.buffer.dims[-1]
    else:
        fits = is_run(tile)
    if not fits or tile.buffer.dtype is DType.I4 or gm.buffer.strides:
        return LOWERINGS[COPY](b, op)
    clamped = (rows[0], last) if rows else (last - 1, last)
    conditions = [] if gm.buffer.temporary else _starts_inside(b, gm, set(range(last)).difference(clamped))
    kept = op
    if tile is op["dst"]:
        if rows and constant(tile.extents[-2]) is None:  # a card would pad too much
            most = min(b.greatest(tile.extents[-2]), tile.buffer.dims[-2])
            conditions.append(b.compare("eq", tile.extents[-2], most))
            kept = with_extents(op, {tile.extents[-2]: expr(most)})
        if "pad" in op.args and tile.buffer.dtype.bits in (8, 64):  # and these not at all
            conditions.append(call("not", _is_short(b, gm, tile)))
    _keep_if(b, conditions, op, kept)
    if "pad" in op.args:
        with b.when(_is_short(b, gm, tile)):
            b.instr("barrier.all")  # the padding is vector work, which the flags of a load do not cover


def _copy_matrix(b: Builder, op: Op, gm: View, tile: View) -> None:
    """A card takes an empty tile for a full one, and zeroes the rest of a short one only from a buffer's start."""
    if len(_row_axes(gm)) > 1 or any(extent != ONE for extent in tile.extents[:-2]):
        raise unsayable("a copy of several matrices at once", op.loc)
    inside = [] if gm.buffer.temporary else _starts_inside(b, gm, range(len(gm.extents)))
    moves = all_of([*inside, *(b.compare("gt", extent, 0) for extent in gm.extents)])
    if "pad" in op.args and corner(tile.origin) != (ZERO, ZERO):
        with b.when(_is_short(b, gm, tile)):
            _zero(b, tile)
        op = with_arguments(op, **_exact(b, gm, tile))
    elif "pad" in op.args:
        with b.when(call("not", moves)):
            _zero(b, tile)
    with b.when(moves):
        _keep(b, op)


def _exact(b: Builder, gm: View, tile: View) -> dict[str, View]:
    """Both sides of a load, cut to what moves."""
    rows = _row_axes(gm)
    moved = [extent if extent == ONE else cut for extent, cut in zip(gm.extents, _clamped(b, gm), strict=True)]
    matrix = moved[rows[0]] if rows else ONE, moved[-1]
    return {"src": replace(gm, extents=tuple(moved)), "dst": replace(tile, extents=(*tile.extents[:-2], *matrix))}


def _zero(b: Builder, tile: View) -> None:
    """Only a load can write L1, so the core first stores zeros to GM. One, at a tile's origin, zeroes all of it."""
    dtype, whole = tile.buffer.dtype, corner(tile.origin) == (ZERO, ZERO)
    rows, cols = (ONE, ONE) if whole else matrix_extents(tile)
    width = round_up(min(b.greatest(cols), tile.buffer.dims[-1]), _CACHE_LINE // dtype.size)
    zeros = Buffer(b.context.names.fresh("zeros"), dtype, (b.launch.blocks, expr(width)), Memory.GM, temporary=True)
    b.instr("barrier.all")
    with b.loop(cols, "col") as col:
        b.emit(Store(zeros, (b.launch.block, col), const(0, dtype)))
    b.instr("flush_cache")
    b.instr("barrier.all")
    with b.loop(rows, "row") as row:
        target = (
            tile
            if whole
            else view(tile.buffer, with_corner(tile.origin, row, 0), (*[1] * (len(tile.origin) - 1), cols))
        )
        _keep(b, COPY(src=view(zeros, (b.launch.block, 0), (1, cols)), dst=target, pad=const(0, dtype), loc=b.loc))
    b.instr("barrier.all")


def _multiply(b: Builder, op: Op) -> None:
    if "bias" in op.args:
        raise unsayable("a multiply that starts from the bias table", op.loc)
    fractals = product(ceil_div(extent, FRACTAL_ROWS) for extent in matrix_extents(op["c"]))
    if b.compare("ge", fractals, SELF_ORDERING_FRACTALS) != TRUE:
        b.instr("barrier.m")
    _keep(b, op)


def _reduce(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    dtype, rank = src.buffer.dtype, len(src.extents)
    along_rows = (constant(op["axis"]) or 0) % rank == rank - 1
    widened = replace(src, extents=(*src.extents[:-1], src.buffer.shape[-1]))
    is_matrix = rank >= 2 and is_rows(widened) and (along_rows or (constant(op["axis"]) or 0) % rank == rank - 2)
    is_vector = along_rows and not _row_axes(src) and is_run(src)
    sums_badly = op["how"] == "add" and dtype is DType.F16
    sums_badly = sums_badly and not (along_rows and b.greatest(src.extents[-1]) <= _LONGEST_HALF_SUM)
    if not (is_matrix or is_vector) or dtype not in (DType.F16, DType.F32) or sums_badly or not is_run(dst):
        LOWERINGS[REDUCE](b, op)
    elif may_overlap(b, src, dst) or any(b.greatest(extent) <= 0 for extent in src.extents):
        LOWERINGS[REDUCE](b, op)
    else:
        most = {
            extent: expr(min(b.greatest(extent), size))
            for extent, size in zip(src.extents, src.buffer.dims, strict=True)
            if constant(extent) is None
        }
        _keep_if(b, (b.compare("eq", *pair) for pair in most.items()), op, with_extents(op, most))


def _transpose(b: Builder, op: Op) -> None:
    def is_whole(region: View) -> bool:
        sides = [constant(extent) or 1 for extent in region.extents[-2:]]
        fixed = constant(start_of(region).offset) is not None
        return (
            fixed
            and is_run(region)
            and not region.buffer.storage.slot
            and not any(side % FRACTAL_ROWS for side in sides)
        )

    src, dst = op["src"], op["dst"]
    sound = is_whole(src) and is_whole(dst) and src.buffer.dtype.size in (2, 4) and not may_overlap(b, src, dst)
    (_keep if sound else LOWERINGS[TRANSPOSE])(b, op)


PORTABLE: dict[Operation | type[Map], Lowering] = {
    COPY: _copy,
    MMA: _multiply,
    REDUCE: _reduce,
    TRANSPOSE: _transpose,
    PRINTF: _keep,
    DUMP: _keep,
    Map: lower_map,
}
