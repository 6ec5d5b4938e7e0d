"""Copies that the chip cannot make in one step."""

import math
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.ranges import inside, rewrite_with_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, all_of, bounds, ceil_div, compare, minimum
from compiler.ir.build import ONE, TRUE, ZERO, Names, call, cast, const, element_at, instr, long_extents, view
from compiler.ir.nodes import Block, Expr, For, Lanes, Map, Op, Parallel, Stmt, Store, Var, View
from compiler.ir.traverse import buffers_in, map_blocks, operands_of, statements
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.passes.mainline.tiles import is_op, new_tile
from isa_spec.dtypes import DType
from isa_spec.machine import Memory

_STAGED_ELEMENTS = 8192
_FAR_BELOW = -(1 << 24)  # a bound under this comes from a value's type, and says nothing of the kernel


def forward_results(body: Block) -> Block:
    """`copy(a, b); copy(b, GM)` is `copy(a, GM)` if nothing else uses b and the second copy does not convert."""
    users = [buffer.storage for stmt in statements(body) for buffer in buffers_in(operands_of(stmt))]

    def passes_through(first: Op, second: Op) -> bool:
        src, middle, dst = first["src"], first["dst"], second["dst"]
        on_chip = Memory.GM not in (src.buffer.memory, middle.buffer.memory) and dst.buffer.memory is Memory.GM
        same = middle == second["src"] and middle.extents == src.extents and middle.buffer.dtype is dst.buffer.dtype
        return on_chip and same and users.count(middle.buffer.storage) == 2 and src.buffer != middle.buffer

    def forwarded(block: Block) -> list[Stmt]:
        result: list[Stmt] = []
        for stmt in block:
            if result and is_op(stmt, COPY) and is_op(last := result[-1], COPY) and passes_through(last, stmt):
                result[-1] = with_arguments(stmt, src=last["src"], relu=last.flag("relu"))
            else:
                result.append(map_blocks(stmt, forwarded))
        return result

    return tuple(forwarded(body))


def guard_low_edges(body: Block, ranges: Ranges, names: Names) -> Block:
    """Mainline clips a copy at both ends of each GM axis, and the chip's copies only at the far one.

    A copy with a halo goes element by element. Any other that starts below 0 at run time stops the run.
    """

    def guarded(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
        if not is_op(stmt, COPY):
            yield stmt
            return
        sides = {name: _skip_negative_picks(stmt[name], ranges) for name in ("src", "dst")}
        starts = [start for side in sides.values() if side.buffer.memory is Memory.GM for start in side.origin]
        stmt = with_arguments(stmt, **sides)
        has_halo = any(_is_meant_to_go_negative(start, ranges) for start in starts)
        if has_halo and "atomic" not in stmt.args and long_extents(sides["src"]) == long_extents(sides["dst"]):
            yield _element_by_element(stmt, names)
            return
        if (in_range := all_of(compare("ge", start, 0, ranges) for start in starts)) != TRUE:
            yield instr("require.out_of_bounds", in_range, "this copy starts before its tensor does", loc=stmt.loc)
        yield stmt

    return rewrite_with_ranges(body, ranges, guarded)


def _is_meant_to_go_negative(start: Expr, ranges: Ranges) -> bool:
    """Bounds alone would also suspect `i - j` where j runs up to i, so it must show in the first or the last trip."""
    corners = ({name: (interval[end],) * 2 for name, interval in ranges.items()} for end in (0, 1))
    return bounds(start, ranges)[0] > _FAR_BELOW and any(bounds(start, corner)[0] < 0 for corner in corners)


def _skip_negative_picks(side: View, ranges: Ranges) -> View:
    """A negative index, such as "no entry" in a gather, becomes one past the end, where nothing moves."""
    if side.buffer.memory is not Memory.GM:
        return side
    origin = (
        call("select", compare("lt", start, 0, ranges), size, start, dtype=DType.I64) if extent == ONE else start
        for start, extent, size in zip(side.origin, side.extents, side.buffer.shape, strict=True)
    )
    return View(side.buffer, tuple(origin), side.extents)


def _element_by_element(op: Op, names: Names) -> Stmt:
    src, dst = op["src"], op["dst"]
    steps: list[Expr] = [Var(names.fresh("i"), DType.I32) for _ in long_extents(src)]
    value = cast(element_at(src, steps), dst.buffer.dtype)
    if op.args.get("pad", zero := const(0, dst.buffer.dtype)) != zero:
        raise CompileError("a copy that may start before its tensor can pad only with 0", op.loc)
    if op.flag("l2_bypass"):
        raise CompileError("a copy that may start before its tensor cannot bypass L2", op.loc)
    store = Store(dst.buffer, element_at(dst, steps).indices, value, loc=op.loc)
    return Parallel(tuple(steps), tuple(long_extents(src)), (store,), loc=op.loc)  # type: ignore[arg-type]


def stage_copies(body: Block, ranges: Ranges, names: Names) -> Block:
    """Route copies from GM to GM through UB, and convert with maps, which round as C does."""

    def staged(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
        if not is_op(stmt, COPY) or stmt["src"].buffer.memory is Memory.L0C:
            yield stmt
        elif stmt["src"].buffer.memory is stmt["dst"].buffer.memory is Memory.GM:
            yield from _between_tensors(stmt, ranges, names)
        else:
            yield from _converting(stmt, ranges, names)

    return rewrite_with_ranges(body, ranges, staged)


def _converting(op: Op, ranges: Ranges, names: Names) -> Iterator[Stmt]:
    src, dst = op["src"], op["dst"]
    if src.buffer.dtype is dst.buffer.dtype:
        yield op
    elif src.buffer.memory is Memory.GM:
        staged = _staging_for(dst, src.buffer.dtype, ranges, names, op)
        yield with_arguments(op, dst=staged, pad=op.args.get("pad") and cast(op["pad"], src.buffer.dtype))
        yield Map(dst, cast(Lanes(staged), dst.buffer.dtype), loc=op.loc)
    elif dst.buffer.memory is Memory.GM or long_extents(src) != long_extents(dst):
        staged = _staging_for(src, dst.buffer.dtype, ranges, names, op)
        yield Map(staged, cast(Lanes(src), dst.buffer.dtype), loc=op.loc)
        yield with_arguments(op, src=staged)
    else:
        yield Map(dst, cast(Lanes(src), dst.buffer.dtype), loc=op.loc)


def _staging_for(tile: View, dtype: DType, ranges: Ranges, names: Names, op: Op) -> View:
    shape = [min(bounds(extent, ranges)[1], size) for extent, size in zip(tile.extents, tile.buffer.dims, strict=True)]
    staged = new_tile(names, f"{tile.buffer.name}_{dtype}", dtype, shape, Memory.UB, op.loc)
    return View(staged, (ZERO,) * len(shape), tile.extents)


def _between_tensors(op: Op, ranges: Ranges, names: Names) -> Iterator[Stmt]:
    """Loop over pieces, from the outermost axis in, until what is left is small enough to stage."""
    src, dst = op["src"], op["dst"]
    if long_extents(src) != long_extents(dst):
        raise CompileError("the two sides of a copy from GM to GM must have one shape", op.loc)
    sizes = [max(bounds(length, ranges)[1], 1) for length in long_extents(src)] or [1]
    if math.prod(sizes) <= _STAGED_ELEMENTS:
        tile = new_tile(names, f"{src.buffer.name}_piece", src.buffer.dtype, sizes, Memory.UB, op.loc)
        staged = view(tile, [0] * len(sizes), long_extents(src) or [1])
        pad = cast(op.args.get("pad", ZERO), tile.dtype)
        yield COPY(src=src, dst=staged, pad=pad, l2_bypass=op.flag("l2_bypass"), loc=op.loc)
        yield from _converting(with_arguments(op, src=staged, pad=None), ranges, names)
        return
    piece, length = Var(names.fresh("piece")), long_extents(src)[0]
    step = max(_STAGED_ELEMENTS // math.prod(sizes[1:]), 1)
    loop = For(piece, ZERO, ceil_div(length, step), (), loc=op.loc)
    ranges = inside(loop, ranges)
    extent = ONE if step == 1 else minimum(length - piece * step, step, ranges)

    def piece_of(side: View) -> View:
        axis = side.extents.index(length)
        origin, extents = list(side.origin), list(side.extents)
        origin[axis], extents[axis] = origin[axis] + piece * step, extent
        return view(side.buffer, origin, extents)

    inner = with_arguments(op, src=piece_of(src), dst=piece_of(dst))
    yield replace(loop, body=tuple(_between_tensors(inner, ranges, names)))
