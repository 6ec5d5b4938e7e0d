"""A float sum by atomics depends on the order of threads. A tree gives the same bits under every schedule."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare


@tilelang.jit(out_idx=[-1], platform="A5")
def total(N=1 << 18, as_tree=True):
    @T.macro
    def block_sum(value, Out, at):
        by_warp = T.alloc_shared((32,), "float32")
        by_warp[T.get_warp_idx()] = T.warp_reduce_sum(value)
        T.sync_threads()
        result = T.warp_reduce_sum(by_warp[T.get_lane_idx()])
        if T.get_thread_binding() == 0:
            Out[at] = result

    @T.prim_func
    def kernel(X: T.Tensor((N,), "float32"), Sum: T.Tensor((1,), "float32")):
        partial = T.alloc_global((64,), "float32")
        if not as_tree:
            with T.Kernel(1, threads=1):
                Sum[T.get_thread_binding()] = 0
        with T.Kernel(64, threads=1024) as block:
            own = T.alloc_var("float32")
            for i in T.serial(block * 1024 + T.get_thread_binding(), N, 64 * 1024):
                own += X[i]
            if as_tree:
                block_sum(own, partial, block)
            else:
                T.atomic_add(Sum[0], own)
        if as_tree:
            with T.Kernel(1, threads=1024):
                block_sum(partial[T.get_thread_binding()], Sum, 0)  # beyond its end, a tensor reads as 0

    return kernel


def main(N=1 << 18):
    x = np.random.default_rng(0).random(N, np.float32)
    kernels = {"atomics": total(N, False), "tree": total(N)}
    for name, kernel in kernels.items():
        sums = {float(kernel.with_options(schedule=seed)(x)[0]) for seed in range(4)}
        print(f"{name}: {len(sums)} different sums under 4 schedules")
    return compare(kernels, [x], x.sum(dtype=np.float64), 1e-4)


if __name__ == "__main__":
    main()
