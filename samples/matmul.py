"""A matrix product as a tile kernel. Each block makes one tile of C, pipelining its loads along K."""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True})
def matmul(M=1024, N=1024, K=1024, block_M=128, block_N=256, block_K=64, dtype="float16"):
    columns = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M) * columns, is_npu=True) as (cid, _):
            row = cid // columns * block_M
            col = cid % columns * block_N
            a = T.alloc_L1((block_M, block_K), dtype)
            b = T.alloc_L1((block_K, block_N), dtype)
            c = T.alloc_L0C((block_M, block_N), "float32")
            with T.Scope("C"):
                for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                    T.copy(A[row, k * block_K], a)  # a ragged tile is filled with zeros
                    T.copy(B[k * block_K, col], b)
                    T.gemm_v0(a, b, c, init=(k == 0))
                T.copy(c, C[row, col])

    return main


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024)).astype(np.float16)
    kernel = matmul()
    np.testing.assert_allclose(kernel(a, b), a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-3)
    profile = kernel.estimate()
    print(f"matmul matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
