"""A warp of float16 accesses fills half a line, and a warp of pairs fills all of it."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def add(N=1 << 21, width=2):
    @T.prim_func
    def kernel(X: T.Tensor((N,), "float16"), Y: T.Tensor((N,), "float16"), Z: T.Tensor((N,), "float16")):
        with T.Kernel(64, threads=1024) as block:
            for i in T.serial(block * 1024 + T.get_thread_binding(), N // width, 64 * 1024):
                for part in T.vectorized(width):
                    Z[i * width + part] = X[i * width + part] + Y[i * width + part]

    return kernel


def main(N=1 << 21):
    x, y = np.random.default_rng(0).random((2, N), np.float32).astype(np.float16)
    return compare({"half": add(N, 1), "half2": add(N, 2)}, [x, y], x + y)


if __name__ == "__main__":
    main()
