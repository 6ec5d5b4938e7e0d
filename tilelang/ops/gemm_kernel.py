"""The kernel of `matmul`.

Cores take whole tiles in turn. The tiles that would make a thin last round (stream-K), or all of them (split-K), are
shared instead: their blocks of K are cut into even pieces, each piece's partial sum goes to GM, and the vector cores
add those up. The pieces come before the last round of whole tiles, so that the cube cores have work meanwhile.
"""

from dataclasses import dataclass
from typing import Any

import tilelang.language as T
from compiler.ir.build import swapped_if
from isa_spec.dtypes import DType
from isa_spec.instructions.cube import accumulator_of
from tilelang.ops.activations import ACTIVATIONS
from tilelang.ops.cube_tile import FLIP, accumulator, at, multiply, own_strips, place_of, strip_height
from tilelang.ops.tiling import Tiling

_PIECES_STORED, _ALL_PIECES_STORED = 0, 1
_ALL_VECTOR_CORES = 0


@dataclass(frozen=True)
class Shapes:
    """The leading axis of each tensor, if it has one."""

    A: tuple[int, ...]
    B: tuple[int, ...]
    C: tuple[int, ...]
    groups: int | None


@dataclass(frozen=True)
class Epilogue:
    bias: DType | None
    activation: str | None


@dataclass(frozen=True)
class Knobs:
    stages: int
    swizzle: int
    stagger: bool
    early_pieces: bool


def gemm_kernel(tiling: Tiling, shapes: Shapes, epilogue: Epilogue, knobs: Knobs) -> T.PrimFunc:
    p, groups, stages, swizzle = tiling.product, shapes.groups, knobs.stages, knobs.swizzle
    M, N, K, block_M, block_N, k_blocks = p.M, p.N, p.K, tiling.block_M, tiling.block_N, tiling.k_blocks
    dtype, out_dtype, wide = p.dtype.long_name, p.out_dtype.long_name, accumulator_of(p.dtype).long_name
    whole, shared, pieces = tiling.whole_tiles, tiling.shared_tiles, tiling.pieces
    cores = min((tiling.down + groups - 1) * tiling.across, tiling.chip.cube_cores) if groups else tiling.cores
    strip = strip_height(tiling)
    strips = T.ceildiv(block_M, strip)
    # The store from L0C can convert and apply a ReLU by itself. Anything more takes the vector cores.
    by_vector = whole > 0 and (epilogue.bias is not None or epilogue.activation not in (None, "relu"))
    unit_flag = by_vector or (tiling.stores_whole_fractals and not groups)
    before = whole
    if whole and pieces and knobs.early_pieces:  # a workspace gets its versions only if it serves a single loop
        before = 0 if by_vector else whole - cores
    activate = ACTIVATIONS[epilogue.activation] if epilogue.activation else lambda x: x

    def box(C: Any, matrix: Any, row: Any, rows: Any, col: Any) -> Any:
        """Where a tile or strip goes. A copy stops at the tensor's edge by itself, but not at a group's or a tile's."""
        if groups or block_M % strip:
            return at(C, matrix, slice(row, row + rows), slice(col, col + block_N))
        return at(C, matrix, row, col)

    @T.macro
    def finish(sums: Any, bias: Any, C: Any, matrix: Any, row: Any, rows: Any, col: Any) -> None:
        result = T.alloc_ub((strip, block_N), out_dtype)
        if bias is not None:
            shift = T.alloc_ub((block_N,), bias.dtype)
            T.copy(bias[col], shift)
            for i, j in T.Parallel(strip, block_N):
                sums[i, j] = sums[i, j] + T.cast(shift[j], wide)
        for i, j in T.Parallel(strip, block_N):
            result[i, j] = activate(sums[i, j])
        T.copy(result, box(C, matrix, row, rows, col))

    @T.macro
    def whole_tile(A: Any, B: Any, bias: Any, C: Any, workspace: Any, cid: Any, vid: Any, place: Any, end: Any) -> None:
        matrix, row, col = place
        rows = T.min(end - row, block_M)
        acc = accumulator(tiling)
        multiply(A, B, acc, tiling, place, 0, k_blocks, cid * k_blocks // cores if knobs.stagger else 0, unit_flag)
        if by_vector:
            T.copy(acc, workspace[cid, :, :], unit_flag=FLIP)
            sums = T.alloc_ub((strip, block_N), wide)
            for pair in T.Pipelined(own_strips(rows, strip, vid), num_stages=2):
                top = (2 * pair + vid) * strip
                T.copy(workspace[cid, top, 0], sums)
                finish(sums, bias, C, matrix, row + top, T.min(rows - top, strip), col)
        else:
            relu = epilogue.activation == "relu"
            T.copy(acc, box(C, matrix, row, rows, col), enable_relu=relu, unit_flag=FLIP if unit_flag else 0)

    @T.macro
    def whole_tiles(
        A: Any, B: Any, bias: Any, C: Any, workspace: Any, cid: Any, vid: Any, start: int, stop: int
    ) -> None:
        for turn in T.Pipelined(T.ceildiv(stop - start - cid, cores), num_stages=stages):
            whole_tile(A, B, bias, C, workspace, cid, vid, place_of(start + turn * cores + cid, tiling, swizzle), M)

    def first_block(piece: Any) -> Any:
        return piece * shared * k_blocks // pieces

    def piece_of(block: Any) -> Any:
        return ((block + 1) * pieces - 1) // (shared * k_blocks)

    @T.macro
    def multiply_pieces(A: Any, B: Any, partial: Any, cid: Any) -> None:
        """The sum of a piece over a tile goes to slot piece + tile, which no other pair has."""
        acc = accumulator(tiling)
        for turn in T.serial(T.ceildiv(pieces - cid, cores)):
            piece = turn * cores + cid
            start, stop = first_block(piece), first_block(piece + 1)
            for tile in T.serial(start // k_blocks, T.ceildiv(stop, k_blocks)):
                first, last = T.max(start - tile * k_blocks, 0), T.min(stop - tile * k_blocks, k_blocks)
                multiply(A, B, acc, tiling, place_of(whole + tile, tiling, swizzle), first, last - first, 0, True)
                T.copy(acc, partial[piece + tile, :, :], unit_flag=FLIP)

    @T.macro
    def add_pieces(bias: Any, C: Any, partial: Any, core: Any) -> None:
        """All the chip's vector cores take strips of the shared tiles in turn."""
        sums = T.alloc_ub((strip, block_N), wide)
        addend = T.alloc_ub((strip, block_N), wide)
        for turn in T.serial(T.ceildiv(shared * strips - core, 2 * cores)):
            task = turn * 2 * cores + core
            tile, top = task // strips, task % strips * strip
            matrix, row, col = place_of(whole + tile, tiling, swizzle)
            if row + top < M:
                T.tile.fill(sums, 0)
                for piece in T.Pipelined(piece_of(tile * k_blocks), piece_of((tile + 1) * k_blocks - 1) + 1, 2):
                    T.copy(partial[piece + tile, top, 0], addend)
                    T.tile.add(sums, sums, addend)
                finish(sums, bias, C, matrix, row + top, T.min(block_M - top, strip), col)

    @T.macro
    def shared_tiles(A: Any, B: Any, bias: Any, C: Any, partial: Any, cid: Any, vid: Any) -> None:
        with T.Scope("C"):
            multiply_pieces(A, B, partial, cid)
            T.set_cross_flag("fix", _PIECES_STORED)
        with T.Scope("V"):  # they meet on behalf of the cube cores, which go on without waiting
            T.wait_cross_flag(_PIECES_STORED)
            T.set_cross_flag("mte2", _ALL_PIECES_STORED, mode=_ALL_VECTOR_CORES)
            T.wait_cross_flag(_ALL_PIECES_STORED)
            add_pieces(bias, C, partial, 2 * cid + vid)

    @T.macro
    def grouped_tiles(A: Any, B: Any, bias: Any, sizes: Any, C: Any, workspace: Any, cid: Any, vid: Any) -> None:
        next_row, next_tile = T.alloc_var("int32", 0), T.alloc_var("int32", cid)
        for group in T.serial(groups):
            top, rows, first = T.max(next_row, 0), T.max(sizes[group], 0), T.max(next_tile, 0)
            down = T.ceildiv(rows, block_M)
            turns = T.ceildiv(T.max(down * tiling.across - first, 0), cores)
            for turn in T.Pipelined(turns, num_stages=stages):
                tile = first + turn * cores
                place = group, top + tile % T.max(down, 1) * block_M, tile // T.max(down, 1) * block_N
                whole_tile(A, B, bias, C, workspace, cid, vid, place, top + rows)
            next_row += rows
            next_tile += turns * cores - down * tiling.across  # the cores keep their turns from group to group

    @T.prim_func
    def main(
        A: T.Tensor((*shapes.A, *swapped_if(p.transpose_A, M, K)), dtype),
        B: T.Tensor((*shapes.B, *swapped_if(p.transpose_B, K, N)), dtype),
        bias: T.Tensor((N,), epilogue.bias.long_name) if epilogue.bias else None,
        group_sizes: T.Tensor((groups,), "int32") if groups else None,
        C: T.Tensor((*shapes.C, M, N), out_dtype),
        workspace: T.Tensor((cores, block_M, block_N), wide) if by_vector else None,
        partial: T.Tensor((pieces + shared, block_M, block_N), wide) if pieces else None,
    ) -> None:
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            if groups:
                grouped_tiles(A, B, bias, group_sizes, C, workspace, cid, vid)
            elif before:
                whole_tiles(A, B, bias, C, workspace, cid, vid, 0, before)
            if pieces:
                shared_tiles(A, B, bias, C, partial, cid, vid)
                if before < whole:
                    whole_tiles(A, B, bias, C, workspace, cid, vid, before, whole)

    return main
