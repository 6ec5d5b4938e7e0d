"""Sums of ragged rows. A thread for each row diverges and scatters its loads, and a warp for each does neither."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def row_sums(rows=8192, lanes=32):
    values = T.symbolic("values")

    @T.prim_func
    def kernel(Starts: T.Tensor((rows + 1,), "int32"), X: T.Tensor((values,), "int32"), Y: T.Tensor((rows,), "int32")):
        with T.Kernel(8, threads=1024) as block:
            thread = block * 1024 + T.get_thread_binding()
            for row in T.serial(thread // lanes, rows, 8 * 1024 // lanes):
                total = T.alloc_var("int32")
                for j in T.serial(Starts[row] + thread % lanes, Starts[row + 1], lanes):
                    total += X[j]
                if lanes > 1:
                    total = T.warp_reduce_sum(total)
                if thread % lanes == 0:
                    Y[row] = total

    return kernel


def main(rows=8192):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.geometric(1 / 64, rows)], dtype=np.int32)
    x = rng.integers(0, 100, starts[-1], np.int32)
    kernels = {"thread per row": row_sums(rows, 1), "warp per row": row_sums(rows)}
    return compare(kernels, [starts, x], np.add.reduceat(x, starts[:-1]))


if __name__ == "__main__":
    main()
