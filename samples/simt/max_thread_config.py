"""The declared bound on threads sets each one's registers. What does not fit spills to a stack in GM."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

TAPS = 40


@tilelang.jit(out_idx=[-1], platform="A5")
def smooth(N=1 << 16, launch_bounds=512):
    @T.prim_func
    def kernel(X: T.Tensor((N + TAPS,), "float32"), W: T.Tensor((TAPS,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(4, threads=512, launch_bounds=launch_bounds) as block:
            weights = T.alloc_local((TAPS,), "float32")
            T.copy(W, weights)
            for i in T.serial(block * 512 + T.get_thread_binding(), N, 4 * 512):
                total = T.alloc_var("float32")
                for tap in T.unroll(TAPS):
                    total += weights[tap] * X[i + tap]
                Y[i] = total

    return kernel


def main(N=1 << 16):
    rng = np.random.default_rng(0)
    x, w = rng.random(N + TAPS, np.float32), rng.random(TAPS, np.float32)
    kernels = {f"bounds {bounds}": smooth(N, bounds) for bounds in (2048, 1024, 512)}
    return compare(kernels, [x, w], np.correlate(x, w)[:N], 1e-5)


if __name__ == "__main__":
    main()
