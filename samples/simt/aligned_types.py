"""Copying records of 8 bytes. Their alignment decides whether that takes eight accesses or one."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def copy_records(N=1 << 16, align=8):
    @T.prim_func
    def kernel(X: T.Tensor((N, 8), "uint8"), Y: T.Tensor((N, 8), "uint8")):
        with T.Kernel(1, threads=2048):
            for i in T.serial(T.get_thread_binding(), N, 2048):
                for byte in T.vectorized(8, align=align):
                    Y[i, byte] = X[i, byte]

    return kernel


def main(N=1 << 16):
    x = np.random.default_rng(0).integers(0, 256, (N, 8), np.uint8)
    return compare({f"align {align}": copy_records(N, align) for align in (1, 2, 4, 8)}, [x], x)


if __name__ == "__main__":
    main()
