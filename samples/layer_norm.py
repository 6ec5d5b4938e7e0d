"""Layer normalisation as a tile kernel: row statistics by reductions, and broadcasts by T.Parallel."""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True})
def layer_norm(M=1000, N=768, block_M=48, rows=8, eps=1e-5, dtype="float32"):
    steps = block_M // (2 * rows)

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        gamma: T.Tensor((N,), dtype),
        beta: T.Tensor((N,), dtype),
        Y: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, vid):
            x = T.alloc_ub((rows, N), dtype)
            y = T.alloc_ub((rows, N), dtype)
            square = T.alloc_ub((rows, N), dtype)
            scale = T.alloc_ub((N,), dtype)
            shift = T.alloc_ub((N,), dtype)
            total = T.alloc_ub((rows,), dtype)
            T.copy(gamma, scale)
            T.copy(beta, shift)
            for step in T.Pipelined(steps, num_stages=2):
                row = cid * block_M + (vid * steps + step) * rows
                T.copy(X[row, 0], x)  # rows past the end arrive as zeros, and are not stored
                T.reduce_sum(x, total, dim=-1)
                for i, j in T.Parallel(rows, N):
                    x[i, j] = x[i, j] - total[i] / N
                T.tile.mul(square, x, x)
                T.reduce_sum(square, total, dim=-1)
                for i, j in T.Parallel(rows, N):
                    y[i, j] = x[i, j] / T.sqrt(total[i] / N + eps) * scale[j] + shift[j]
                T.copy(y, Y[row, 0])

    return main


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = 3 + 2 * rng.standard_normal((1000, 768), np.float32)
    gamma, beta = rng.standard_normal((2, 768), np.float32)
    kernel = layer_norm()
    exact = x.astype(np.float64)
    normal = (exact - exact.mean(axis=1, keepdims=True)) / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(kernel(x, gamma, beta), normal * gamma + beta, rtol=1e-4, atol=1e-5)
    profile = kernel.estimate()
    print(f"layer_norm matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
