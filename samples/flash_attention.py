"""Flash attention: the cube core multiplies, and the two vector cores keep an online softmax of half the rows each.

The compiler splits the body between the cores, and orders what they pass through the workspaces.
"""

import numpy as np

import tilelang
import tilelang.language as T

AUTOMATIC = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}


@tilelang.jit(out_idx=[3], workspace_idx=[4, 5, 6], pass_configs=AUTOMATIC)
def flash_attention(batch=1, heads=4, seq=1024, dim=128, block_M=64, block_N=64):
    assert seq % block_N == 0, "a ragged last block of keys would need a mask"
    shape = (batch, heads, seq, dim)
    row_blocks = T.ceildiv(seq, block_M)
    blocks = batch * heads * row_blocks
    half = block_M // 2

    @T.prim_func
    def main(
        Q: T.Tensor(shape, "float16"),
        K: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float16"),
        workspace_s: T.Tensor((blocks, block_M, block_N), "float32"),
        workspace_p: T.Tensor((blocks, block_M, block_N), "float16"),
        workspace_o: T.Tensor((blocks, block_M, dim), "float32"),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            b, h = cid // (heads * row_blocks), cid // row_blocks % heads
            row = cid % row_blocks * block_M

            q = T.alloc_L1((block_M, dim), "float16")
            k = T.alloc_L1((block_N, dim), "float16")
            v = T.alloc_L1((block_N, dim), "float16")
            p = T.alloc_L1((block_M, block_N), "float16")
            scores = T.alloc_L0C((block_M, block_N), "float32")
            product = T.alloc_L0C((block_M, dim), "float32")

            s = T.alloc_ub((half, block_N), "float32")
            s_half = T.alloc_ub((half, block_N), "float16")
            update = T.alloc_ub((half, dim), "float32")
            out = T.alloc_ub((half, dim), "float32")
            out_half = T.alloc_ub((half, dim), "float16")
            peak = T.alloc_ub((half,), "float32")
            decay = T.alloc_ub((half,), "float32")
            total = T.alloc_ub((half,), "float32")

            T.copy(Q[b, h, row, 0], q)
            T.tile.fill(out, 0)
            T.tile.fill(total, 0)
            T.tile.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(seq // block_N, num_stages=2):
                T.copy(K[b, h, step * block_N, 0], k)
                T.gemm_v0(q, k, scores, transpose_B=True, init=True)
                T.copy(scores, workspace_s[cid, :, :])

                T.copy(workspace_s[cid, vid * half, 0], s)
                T.tile.mul(s, s, dim**-0.5)
                T.copy(peak, decay)
                T.reduce_max(s, peak, dim=-1, clear=False)
                for i in T.Parallel(half):
                    decay[i] = T.exp(decay[i] - peak[i])
                    total[i] = total[i] * decay[i]
                for i, j in T.Parallel(half, block_N):
                    s[i, j] = T.exp(s[i, j] - peak[i])
                T.reduce_sum(s, total, dim=-1, clear=False)
                T.copy(s, s_half)
                T.copy(s_half, workspace_p[cid, vid * half, 0])

                T.copy(workspace_p[cid, :, :], p)
                T.copy(V[b, h, step * block_N, 0], v)
                T.gemm_v0(p, v, product, init=True)
                T.copy(product, workspace_o[cid, :, :])

                T.copy(workspace_o[cid, vid * half, 0], update)
                for i, j in T.Parallel(half, dim):
                    out[i, j] = out[i, j] * decay[i] + update[i, j]

            for i, j in T.Parallel(half, dim):
                out_half[i, j] = out[i, j] / total[i]
            T.copy(out_half, Out[b, h, row + vid * half, 0])

    return main


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 4, 1024, 128)).astype(np.float16)
    kernel = flash_attention()
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(-1, -2) / np.sqrt(128)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    expected = weights / weights.sum(axis=-1, keepdims=True) @ v.astype(np.float64)
    np.testing.assert_allclose(kernel(q, k, v), expected, rtol=2e-3, atol=2e-4)
    profile = kernel.estimate()
    print(f"flash_attention matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
