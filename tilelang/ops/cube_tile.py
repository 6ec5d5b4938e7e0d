"""One tile of a matrix product on a cube core, which `matmul` and `quant_matmul` share."""

from typing import Any

import tilelang.language as T
from compiler.ir.build import swapped_if
from isa_spec.instructions.cube import accumulator_of
from tilelang.ops.tiling import Tiling

KEEP, FLIP = 2, 3
"""The modes of the unit flag, which lets a tile's store overlap its last multiply and the next tile's first."""
_STRIP_ELEMENTS = 8192


def at(matrix: Any, index: Any, row: Any, col: Any) -> Any:
    """An element of a matrix, or of matrix number `index` in a batch."""
    return matrix[row, col] if len(matrix.shape) == 2 else matrix[index, row, col]


def place_of(tile: Any, tiling: Tiling, swizzle: int) -> tuple[Any, Any, Any]:
    """A tile's matrix, row and column. Tiles snake through bands, so that those in flight share operands in L2."""
    down, across = tiling.down, tiling.across
    number = tile % (down * across)
    if swizzle > 1:
        number = T.use_swizzle(number, down, across, 1, 1, 1, off=swizzle, dir=int(down <= across))
    matrix = T.clamp(tile // (down * across), 0, tiling.product.batch - 1)  # the clamps tell the compiler the ranges
    return matrix, T.clamp(number // across, 0, down - 1) * tiling.block_M, number % across * tiling.block_N


def accumulator(tiling: Tiling) -> Any:
    return T.alloc_L0C((tiling.block_M, tiling.block_N), accumulator_of(tiling.product.dtype).long_name)


def strip_height(tiling: Tiling) -> int:
    """Rows of a tile that a vector core takes at a time: what UB holds twice over, in an even number of strips."""
    strips = 2 * T.ceildiv(tiling.block_M, 2 * max(_STRIP_ELEMENTS // tiling.block_N, 1))
    return int(T.ceildiv(tiling.block_M, strips))


def own_strips(rows: Any, strip: int, vid: Any) -> Any:
    """The vector cores take alternate strips of `rows` rows. This is how many fall to core `vid`."""
    return T.ceildiv(T.max(rows - vid * strip, 0), 2 * strip)


@T.macro
def multiply(
    A: Any, B: Any, acc: Any, tiling: Tiling, place: Any, first: Any, count: Any, start: Any, unit_flag: bool
) -> None:
    """`acc` = the tile at `place`, over `count` blocks of K from `first`. It goes round them from number `start`."""
    p, (matrix, row, col) = tiling.product, place
    block_M, block_N, block_K, step_K = tiling.block_M, tiling.block_N, tiling.block_K, tiling.step_K
    a = T.alloc_L1(swapped_if(p.transpose_A, block_M, block_K), A.dtype)
    b = T.alloc_L1(swapped_if(p.transpose_B, block_K, block_N), B.dtype)
    a_step = T.alloc_L0A((block_M, step_K), A.dtype)
    b_step = T.alloc_L0B((step_K, block_N), B.dtype)
    steps = block_K // step_K
    for block in T.Pipelined(T.max(count, 1), num_stages=2):
        k = (first + (start + block) % T.max(count, 1)) * block_K
        T.copy(at(A, matrix, *swapped_if(p.transpose_A, row, k)), a)  # what lies past an edge arrives as zeros
        T.copy(at(B, matrix, *swapped_if(p.transpose_B, k, col)), b)
        for step in T.Pipelined(steps, num_stages=2):
            T.copy(a[swapped_if(p.transpose_A, 0, step * step_K)], a_step, transpose=p.transpose_A)
            T.copy(b[swapped_if(p.transpose_B, step * step_K, 0)], b_step, transpose=p.transpose_B)
            is_last = block == count - 1 and step == steps - 1
            mode = T.if_then_else(is_last, FLIP, KEEP) if unit_flag else 0
            T.mma(a_step, b_step, acc, init=block == 0 and step == 0, unit_flag=mode)
