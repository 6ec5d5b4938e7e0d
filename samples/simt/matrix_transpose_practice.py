"""A transpose. Going through UB makes both sides contiguous, and padding the tile spreads it over the banks."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def transpose(N=1024, through_ub=True, padding=2):
    tiles = N // 32

    @T.prim_func
    def kernel(X: T.Tensor((N, N), "float32"), Y: T.Tensor((N, N), "float32")):
        with T.Kernel(64, threads=(32, 32)) as block:
            x, y, _ = T.get_thread_bindings()
            tile = T.alloc_shared((32, 32 + padding), "float32")
            for task in T.serial(block, tiles * tiles, 64):
                top, left = task // tiles * 32, task % tiles * 32
                if through_ub:
                    tile[y, x] = X[top + y, left + x]
                    T.sync_threads()
                    Y[left + y, top + x] = tile[x, y]
                    T.sync_threads()
                else:
                    Y[left + x, top + y] = X[top + y, left + x]

    return kernel


def main(N=1024):
    x = np.random.default_rng(0).random((N, N), np.float32)
    kernels = {"direct": transpose(N, False), "through UB": transpose(N, True, 0), "padded": transpose(N)}
    return compare(kernels, [x], x.T)


if __name__ == "__main__":
    main()
