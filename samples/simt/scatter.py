"""A scatter. A block whose indices lie close together gathers them in UB, and writes whole lines."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

CHUNK, BUCKET = 4096, 8192


@tilelang.jit(out_idx=[-1], platform="A5")
def scatter(N=1 << 18, buckets=True):
    @T.prim_func
    def kernel(Index: T.Tensor((N,), "int32"), X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(N // CHUNK, threads=1024) as block:
            thread, index = T.get_thread_binding(), T.alloc_local((CHUNK // 1024,), "int32")
            bucket, filled = T.alloc_shared((BUCKET,), "float32"), T.alloc_shared((BUCKET,), "int32")
            ends = T.alloc_shared((2,), "int32")
            for k in T.unroll(CHUNK // 1024):
                index[k] = Index[block * CHUNK + k * 1024 + thread]
            if buckets:
                low = T.warp_reduce_min(T.min(T.min(index[0], index[1]), T.min(index[2], index[3])))
                high = T.warp_reduce_max(T.max(T.max(index[0], index[1]), T.max(index[2], index[3])))
                T.fill(ends, -N)
                if T.get_lane_idx() == 0:
                    T.atomic_max(ends[0], -low)
                    T.atomic_max(ends[1], high)
                T.sync_threads()
            if buckets and ends[1] + ends[0] < BUCKET:  # the same for all threads, and chosen at run time
                first = -ends[0]
                T.clear(filled)
                for k in T.unroll(CHUNK // 1024):
                    bucket[index[k] - first] = X[block * CHUNK + k * 1024 + thread]
                    filled[index[k] - first] = 1
                for i in T.Parallel(ends[1] - first + 1):
                    if filled[i] != 0:
                        Y[first + i] = bucket[i]
            else:
                for k in T.unroll(CHUNK // 1024):
                    Y[index[k]] = X[block * CHUNK + k * 1024 + thread]

    return kernel


def main(N=1 << 18):
    rng = np.random.default_rng(0)
    x, kernels = rng.random(N, np.float32), {"direct": scatter(N, False), "bucketed": scatter(N)}
    spread = rng.permutation(N).astype(np.int32)
    clustered = rng.permuted(np.arange(N, dtype=np.int32).reshape(-1, CHUNK), axis=1).ravel()
    for title, index in (("spread", spread), ("clustered", clustered)):
        print(f"{title} indices")
        profiles = compare(kernels, [index, x], x[np.argsort(index)])
    return profiles


if __name__ == "__main__":
    main()
