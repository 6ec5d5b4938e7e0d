"""Operands whose rows the cube core reads slowly, moved by the vector cores to where it reads them fast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler.ir import arithmetic
from compiler.ir.build import ONE, ZERO, constant, view, whole
from compiler.ir.nodes import Block, Buffer, Expr, Scope, Stmt, View
from compiler.operations.copy import COPY
from compiler.operations.sync import SET_CROSS, WAIT_CROSS
from compiler.passes.tile.grid import Tiler, discard, even_tile
from compiler.passes.tile.matmul.dealing import on_vector_cores
from compiler.passes.tile.matmul.problem import size_of
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, Core, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_TILE_SHARE = 8  # of UB, for each version of a tile that is being packed
_STAGES = 3
_ALL_PACKED, _PACKED = 0, 1
"""The cross-core flags among the vector cores, and from them to their cube core."""
_ACROSS_BLOCKS = 0


def packed_twin(source: View, tiler: Tiler) -> View:
    """Scratch for an operand, with rows that start on whole requests."""
    dtype = source.buffer.dtype
    unit = int(tiler.context.platform.value("gm.request")) // dtype.size
    columns = constant(source.extents[-1])
    if columns is not None and columns < unit:  # narrow rows that abut move as one burst
        unit = BLOCK // dtype.size
    shape = (*source.extents[:-1], arithmetic.ceil_div(source.extents[-1], unit) * unit)
    return view(tiler.buffer(f"{source.buffer.name}_packed", dtype, shape, Memory.GM), [0] * len(shape), source.extents)


def box(matrix: View, origin: Sequence[Expr], extents: Sequence[Expr | int]) -> View:
    """Part of a view, counted from its origin."""
    return view(matrix.buffer, [start + step for start, step in zip(matrix.origin, origin, strict=True)], extents)


@dataclass(frozen=True)
class Piece:
    """Part of an operand, and the same part of its packed twin."""

    source: View
    packed: View
    bypass: bool


def pack(piece: Piece, blocks: int, tiler: Tiler) -> Stmt:
    source, context = piece.source, tiler.context
    size = source.buffer.dtype.size
    *batch, height, width = source.extents
    most = max(context.platform.capacity[Memory.UB] // _TILE_SHARE // context.choices.tile_shrink // size, BLOCK)
    unit = min(int(context.platform.value("gm.request")) // size, most // BLOCK * BLOCK)
    columns = min(even_tile(size_of(width), most, unit), round_up(size_of(width), BLOCK))
    strips = size_of(arithmetic.product(batch)) * ceil_div(size_of(width), columns)
    share = ceil_div(size_of(height) * strips, blocks * VECTOR_CORES_PER_CUBE)
    rows = max(min(even_tile(share, min(most // columns, ceil_div(share, 2)), 1), size_of(height)), 2)

    def task(point: list[Expr]) -> Block:
        origin = [*point[:-2], point[-2] * rows, point[-1] * columns]
        extents = [
            *(ONE for _ in batch),
            tiler.piece(origin[-2], rows, height),
            tiler.piece(origin[-1], columns, width),
        ]
        tile = tiler.buffer(f"{source.buffer.name}_ub", source.buffer.dtype, (rows, columns), Memory.UB)
        return _through(box(source, origin, extents), tile, box(piece.packed, origin, extents), piece.bypass, tiler)

    counts = [*batch, arithmetic.ceil_div(height, rows), arithmetic.ceil_div(width, columns)]
    return on_vector_cores(counts, blocks, _STAGES, task, tiler)


def _through(source: View, tile: Buffer, target: View, bypass: bool, tiler: Tiler) -> Block:
    used = view(tile, (0, 0), source.extents[-2:])
    load = COPY(src=source, dst=whole(tile), l2_bypass=bypass, loc=tiler.loc)
    return discard(used, tiler.loc), load, COPY(src=used, dst=target, loc=tiler.loc)


def announce_packed(tiler: Tiler) -> Stmt:
    """Once every vector core has packed its share, each block's two tell their cube core."""
    steps = (
        SET_CROSS(pipe="mte3", id=_ALL_PACKED, mode=_ACROSS_BLOCKS, loc=tiler.loc),
        WAIT_CROSS(id=_ALL_PACKED, loc=tiler.loc),
        SET_CROSS(pipe="mte3", id=_PACKED, loc=tiler.loc),
    )
    return Scope(Core.VECTOR, steps, loc=tiler.loc)


def await_packed(tiler: Tiler) -> Stmt:
    return WAIT_CROSS(id=_PACKED, loc=tiler.loc)


def relay(source: View, shape: tuple[int, int], blocks: int, bypass: bool, tiler: Tiler) -> tuple[Stmt, View]:
    """Each vector core passes on half the rows of a tile. Returns their work, and where the cube core finds it."""
    name, dtype, half = source.buffer.name, source.buffer.dtype, shape[0] // VECTOR_CORES_PER_CUBE
    workspace = replace(tiler.buffer(f"{name}_relay", dtype, (blocks, *shape), Memory.GM), handoff=True)
    tile = tiler.buffer(f"{name}_ub", dtype, (half, shape[1]), Memory.UB)
    *lead, height, width = source.extents
    first = tiler.sub_block * half
    rows = tiler.piece(first, half, height)
    own = box(source, [*(ZERO for _ in lead), first, ZERO], [*lead, rows, width])
    work = _through(own, tile, view(workspace, (tiler.block, first, 0), (1, rows, width)), bypass, tiler)
    return Scope(Core.VECTOR, work, loc=tiler.loc), view(workspace, (tiler.block, 0, 0), (1, height, width))
