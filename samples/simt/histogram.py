"""A histogram, with every count added to GM or with each block's counted in UB first."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

BINS = 256


@tilelang.jit(out_idx=[-1], platform="A5")
def histogram(N=1 << 20, in_ub=True):
    @T.prim_func
    def kernel(X: T.Tensor((N,), "int32"), Counts: T.Tensor((BINS,), "int32")):
        with T.Kernel(1, threads=BINS):
            Counts[T.get_thread_binding()] = 0
        with T.Kernel(64, threads=1024) as block:
            own = T.alloc_shared((BINS,), "int32")
            if in_ub:
                T.clear(own)
            for i in T.serial(block * 1024 + T.get_thread_binding(), N, 64 * 1024):
                T.atomic_add(own[X[i]] if in_ub else Counts[X[i]], 1)
            if in_ub:
                T.atomic_add(Counts, own)

    return kernel


def main(N=1 << 20):
    x = np.random.default_rng(0).integers(0, BINS, N, np.int32)
    return compare({"in GM": histogram(N, False), "in UB": histogram(N)}, [x], np.bincount(x, minlength=BINS))


if __name__ == "__main__":
    main()
