"""How many blocks to launch. Too few leave cores idle, and each further wave costs about a microsecond."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def scale(N=1 << 20, blocks=64, threads=1024):
    @T.prim_func
    def kernel(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(blocks, threads=threads) as block:
            for i in T.serial(block * threads + T.get_thread_binding(), N, blocks * threads):
                Y[i] = 2 * X[i]

    return kernel


def main(N=1 << 20):
    x = np.random.default_rng(0).random(N, np.float32)
    grids = {"4 blocks": 4, "one for each 1024": N // 1024, "64 blocks": 64}
    return compare({name: scale(N, blocks) for name, blocks in grids.items()}, [x], 2 * x)


if __name__ == "__main__":
    main()
