"""Row softmax as a tile kernel with automatic sync, pipelined over strips of rows."""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True})
def softmax(M=1024, N=1024, block_M=64, rows=8, dtype="float16"):
    steps = block_M // (2 * rows)

    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, vid):
            x = T.alloc_ub((rows, N), dtype)
            y = T.alloc_ub((rows, N), dtype)
            e = T.alloc_ub((rows, N), "float32")
            peak = T.alloc_ub((rows,), "float32")
            total = T.alloc_ub((rows,), "float32")
            for step in T.Pipelined(steps, num_stages=2):
                row = cid * block_M + (vid * steps + step) * rows
                T.copy(X[row, 0], x)
                T.copy(x, e)
                T.reduce_max(e, peak, dim=-1)
                for i, j in T.Parallel(rows, N):
                    e[i, j] = e[i, j] - peak[i]
                T.tile.exp(e, e)
                T.reduce_sum(e, total, dim=-1)
                for i, j in T.Parallel(rows, N):
                    e[i, j] = e[i, j] / total[i]
                T.copy(e, y)
                T.copy(y, Y[row, 0])

    return main


if __name__ == "__main__":
    x = 4 * np.random.default_rng(0).standard_normal((1024, 1024)).astype(np.float16)
    kernel = softmax()
    e = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(kernel(x), e / e.sum(axis=1, keepdims=True), rtol=1e-3, atol=1e-7)
    profile = kernel.estimate()
    print(f"softmax matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
