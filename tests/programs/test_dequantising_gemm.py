"""C = A W^T, where W is stored as signed 4-bit numbers, two to a byte, with a scale for each row and group of K."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")

HALF, GROUP = "float16", 128


@tilelang.jit(out_idx=[3], workspace_idx=[4], pass_configs=MANUAL)
def manual(M, N, K, block_M=128, block_N=128):
    """The bytes are read as int4 through a view, and the weights reach the cube core through two slots."""
    n_num, half = T.ceildiv(N, block_N), block_N // 2
    blocks = T.ceildiv(M, block_M) * n_num
    READY, FREE = 0, 1

    @T.prim_func
    def main(
        A: T.Tensor((M, K), HALF),
        W: T.Tensor((N, K // 2), "int8"),
        scales: T.Tensor((K // GROUP, N), HALF),
        C: T.Tensor((M, N), HALF),
        ring: T.Tensor((blocks, 2, block_N, GROUP), HALF),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            m, n = cid // n_num * block_M, cid % n_num * block_N
            a, w = T.alloc_L1((block_M, GROUP), HALF), T.alloc_L1((block_N, GROUP), HALF)
            c = T.alloc_L0C((block_M, block_N), "float")
            packed, nibbles = T.alloc_ub((half, GROUP // 2), "int8"), T.alloc_ub((half, GROUP), "int4")
            weights, scale = T.alloc_ub((half, GROUP), HALF), T.alloc_ub((half,), HALF)
            with T.Scope("C"):
                T.set_cross_flag("MTE2", FREE)
                T.set_cross_flag("MTE2", FREE)
                for k in T.serial(K // GROUP):
                    T.copy(A[m, k * GROUP], a)
                    T.wait_cross_flag(READY)
                    T.copy(ring[cid, k % 2, :, :], w)
                    T.set_cross_flag("MTE2", FREE)
                    T.gemm_v0(a, w, c, transpose_B=True, init=(k == 0))
                T.copy(c, C[m, n])
            with T.Scope("V"):
                T.reinterpretcast(nibbles, packed, "int4b_t")
                for k in T.serial(K // GROUP):
                    T.copy(W[n + vid * half, k * GROUP // 2], packed)
                    T.copy(scales[k, n + vid * half], scale)
                    T.barrier_all()
                    T.tile.cast(weights, nibbles, "CAST_NONE", half * GROUP)
                    T.tile.row_expand_mul(weights, weights, scale)
                    T.barrier_all()
                    T.wait_cross_flag(FREE)
                    T.copy(weights, ring[cid, k % 2, vid * half, 0])
                    T.set_cross_flag("MTE3", READY)

    return main


@tilelang.jit(out_idx=[3], workspace_idx=[4], pass_configs=AUTOMATIC)
def automatic(M, N, K, block_M=128, block_N=128):
    """All of a block's weights are unpacked, by shifts, before its first multiply."""
    n_num, half = T.ceildiv(N, block_N), block_N // 2
    blocks = T.ceildiv(M, block_M) * n_num

    @T.prim_func
    def main(
        A: T.Tensor((M, K), HALF),
        W: T.Tensor((N, K // 2), "int8"),
        scales: T.Tensor((K // GROUP, N), HALF),
        C: T.Tensor((M, N), HALF),
        workspace: T.Tensor((blocks, block_N, K), HALF),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            m, n = cid // n_num * block_M, cid % n_num * block_N
            a, w = T.alloc_L1((block_M, 64), HALF), T.alloc_L1((block_N, 64), HALF)
            c = T.alloc_L0C((block_M, block_N), "float")
            packed, as_half = T.alloc_ub((half, GROUP // 2), "int8"), T.alloc_ub((half, GROUP // 2), HALF)
            wide, low = T.alloc_ub((half, GROUP // 2), "int16"), T.alloc_ub((half, GROUP // 2), "int16")
            weights, scale = T.alloc_ub((half, GROUP), HALF), T.alloc_ub((half,), HALF)
            for g in T.serial(K // GROUP):
                T.copy(W[n + vid * half, g * GROUP // 2], packed)
                T.copy(scales[g, n + vid * half], scale)
                T.tile.cast(as_half, packed, "CAST_NONE", half * GROUP // 2)
                T.tile.cast(wide, as_half, "CAST_RINT", half * GROUP // 2)
                T.tile.bitwise_lshift(low, wide, 12)
                T.tile.bitwise_rshift(low, low, 12)
                T.tile.bitwise_rshift(wide, wide, 4)
                for i, j in T.Parallel(half, GROUP // 2):
                    weights[i, 2 * j] = T.cast(low[i, j], HALF) * scale[i]
                    weights[i, 2 * j + 1] = T.cast(wide[i, j], HALF) * scale[i]
                T.copy(weights, workspace[cid, vid * half, g * GROUP])
            for k in T.Pipelined(K // 64, num_stages=2):
                T.copy(A[m, k * 64], a)
                T.copy(workspace[cid, 0, k * 64], w)
                T.gemm_v0(a, w, c, transpose_B=True, init=(k == 0))
            T.copy(c, C[m, n])

    return main


@tilelang.jit(out_idx=[3], pass_configs=AUTOMATIC)
def whole_tiles(M, N, K, block_M=128, block_N=64):
    n_num = T.ceildiv(N, block_N)

    def signed_nibble(byte, position):
        return (((T.cast(byte, "int32") >> (4 * position)) & 0xF) ^ 8) - 8

    @T.prim_func
    def main(
        A: T.Tensor((M, K), HALF),
        W: T.Tensor((N, K // 2), "int8"),
        scales: T.Tensor((K // GROUP, N), HALF),
        C: T.Tensor((M, N), HALF),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * n_num, threads=2, is_npu=True) as cid:
            m, n = cid // n_num * block_M, cid % n_num * block_N
            a, w = T.alloc_shared((block_M, GROUP), HALF), T.alloc_shared((block_N, GROUP), HALF)
            c = T.alloc_fragment((block_M, block_N), "float")
            packed = T.alloc_shared((block_N, GROUP // 2), "int8")
            weights, scale = T.alloc_shared((block_N, GROUP), HALF), T.alloc_shared((block_N,), HALF)
            for k in T.Pipelined(K // GROUP, num_stages=2):
                T.copy(A[m, k * GROUP], a)
                T.copy(W[n, k * GROUP // 2], packed)
                T.copy(scales[k, n], scale)
                for i, j in T.Parallel(block_N, GROUP):
                    weights[i, j] = T.float16(signed_nibble(packed[i, j // 2], j % 2)) * scale[i]
                T.copy(weights, w)
                T.gemm_v0(a, w, c, transpose_B=True, init=(k == 0))
            T.copy(c, C[m, n])

    return main


@pytest.mark.parametrize("program", [manual, automatic, whole_tiles])
@pytest.mark.parametrize(("M", "N", "K"), [(20, 150, 384)])
def test_int4_dequantising_gemm(program, M, N, K):
    a, scales = torch.randn(M, K).half(), torch.rand(K // GROUP, N).half()
    levels = torch.randint(-8, 8, (N, K), dtype=torch.int8)
    packed = (levels[:, 0::2] & 0xF) | (levels[:, 1::2] << 4)
    c = run_clean(program(M, N, K), a.npu(), packed.npu(), scales.npu())
    weights = levels.half() * scales.T.repeat_interleave(GROUP, dim=1)
    torch.testing.assert_close(c.cpu().double(), a.double() @ weights.double().T, rtol=1e-3, atol=1e-3)
