"""Vector kernels pipelined by hand: two buffers with their flags, and each load issued one tile ahead."""

from collections.abc import Callable
from typing import Any

import tilelang.language as T
from benchmarks.silicon.vector import each_free_flag


def stream(
    rows: int, cols: int, tile_rows: int, blocks: int, dtype: str, work: Callable[..., Any], inputs: int = 1
) -> T.PrimFunc:
    """`work(y, x, second, scratch, slot)` makes a tile of Y from one of X and, with two `inputs`, one of Second."""
    steps = rows // (2 * blocks * tile_rows)

    @T.macro
    def load(X, Second, x, second, first_row, step):
        T.wait_flag("v", "mte2", step % 2)
        T.copy(X[first_row + step * tile_rows, 0], x[step % 2, :, :])
        if inputs == 2:
            T.copy(Second[first_row + step * tile_rows, 0], second[step % 2, :, :])
        T.set_flag("mte2", "v", step % 2)

    @T.prim_func
    def main(
        X: T.Tensor((rows, cols), dtype),
        Second: T.Tensor((rows, cols) if inputs == 2 else (1,), dtype),
        Y: T.Tensor((rows, cols), dtype),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            x = T.alloc_ub((2, tile_rows, cols), dtype)
            second = T.alloc_ub((2, tile_rows, cols), dtype)
            y = T.alloc_ub((2, tile_rows, cols), dtype)
            scratch = T.alloc_ub((tile_rows,), dtype)
            first_row = (cid * 2 + vid) * steps * tile_rows
            with T.Scope("V"):
                each_free_flag(T.set_flag, 2)
                load(X, Second, x, second, first_row, 0)
                for step in T.serial(steps):
                    slot = step % 2
                    if step + 1 < steps:
                        load(X, Second, x, second, first_row, step + 1)
                    T.wait_flag("mte2", "v", slot)
                    T.wait_flag("mte3", "v", slot)
                    work(y, x, second, scratch, slot)
                    T.set_flag("v", "mte2", slot)
                    T.set_flag("v", "mte3", slot)
                    T.wait_flag("v", "mte3", slot)
                    T.copy(y[slot, :, :], Y[first_row + step * tile_rows, 0])
                    T.set_flag("mte3", "v", slot)
                each_free_flag(T.wait_flag, 2)

    return main
