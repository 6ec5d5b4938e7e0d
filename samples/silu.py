"""SiLU over whole tensors. The compiler fuses the two loops, and picks the tiles, cores and buffering."""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def silu(M=1024, N=1024, dtype="float16"):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        denominator = T.alloc_global((M, N), dtype)  # fused away: it never exists whole
        for i, j in T.Parallel(M, N):
            denominator[i, j] = 1 + T.exp(-X[i, j])
        for i, j in T.Parallel(M, N):
            Y[i, j] = X[i, j] / denominator[i, j]

    return main


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1024, 1024)).astype(np.float16)
    kernel = silu()
    exact = x.astype(np.float64)
    np.testing.assert_allclose(kernel(x), exact / (1 + np.exp(-exact)), rtol=2e-3, atol=1e-4)
    profile = kernel.estimate()
    print(f"silu matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
