"""Causal flash attention as mainline TileLang writes it, with fragments that are both multiplied and scaled.

The compiler sends the products to the cube core, divides the softmax between the two vector cores by rows, and
passes each fragment between them where the program needs it on the other side.
"""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def flash_attention(batch=1, heads=4, seq=500, dim=128, block_M=128, block_N=128):
    shape, scale = (batch, seq, heads, dim), dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor(shape, "float16"),
        K: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float16"),
    ):
        with T.Kernel(T.ceildiv(seq, block_M), heads, batch, threads=128) as (bx, head, b):
            q = T.alloc_shared((block_M, dim), "float16")
            k = T.alloc_shared((block_N, dim), "float16")
            v = T.alloc_shared((block_N, dim), "float16")
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), "float16")
            out = T.alloc_fragment((block_M, dim), "float32")
            top = T.alloc_fragment(block_M, "float32")
            decay = T.alloc_fragment(block_M, "float32")
            total = T.alloc_fragment(block_M, "float32")

            T.copy(Q[b, bx * block_M : (bx + 1) * block_M, head, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv((bx + 1) * block_M, block_N), num_stages=2):
                T.copy(K[b, step * block_N : (step + 1) * block_N, head, :], k)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = T.if_then_else(bx * block_M + i >= step * block_N + j, 0, -T.infinity("float32"))
                T.gemm(q, k, scores, transpose_B=True)

                T.copy(top, decay)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i in T.Parallel(block_M):
                    decay[i] = T.exp((decay[i] - top[i]) * scale)
                    total[i] *= decay[i]
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = T.exp((scores[i, j] - top[i]) * scale)
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)

                for i, j in T.Parallel(block_M, dim):
                    out[i, j] *= decay[i]
                T.copy(V[b, step * block_N : (step + 1) * block_N, head, :], v)
                T.gemm(weights, v, out)
            for i, j in T.Parallel(block_M, dim):
                out[i, j] /= total[i]
            T.copy(out, Out[b, bx * block_M : (bx + 1) * block_M, head, :])

    return main


def reference(q, k, v):
    q, k, v = (x.astype(np.float32).swapaxes(1, 2) for x in (q, k, v))
    scores = np.where(np.tri(q.shape[2]), q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 500, 4, 128)).astype(np.float16)
    kernel = flash_attention()
    np.testing.assert_allclose(kernel(q, k, v), reference(q, k, v), rtol=2e-3, atol=2e-3)
    profile = kernel.estimate()
    print(f"mainline_flash_attention matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
