"""A matrix product as mainline TileLang writes it: a 2-D grid, and no word of cube or vector cores.

The compiler puts the two shared tiles in L1 and the fragment in L0C, and folds `T.clear` into the first multiply.
"""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def matmul(M=1000, N=1000, K=1000, block_M=128, block_N=256, block_K=128, dtype="float16"):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            b = T.alloc_shared((block_K, block_N), dtype)
            c = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(B[k * block_K, bx * block_N], b)
                T.gemm(a, b, c)
            T.copy(c, C[by * block_M, bx * block_N])

    return main


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 1000, 1000)).astype(np.float16)
    kernel = matmul()
    np.testing.assert_allclose(kernel(a, b), a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=2e-3)
    profile = kernel.estimate()
    print(f"mainline_matmul matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
