"""Flash attention, in each of the ways that authors divide it between the cube and vector cores."""

from enum import IntEnum

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")

HALF, FLOAT = "float16", "float"


def assert_attends(kernel, heads, seq_q, seq_kv, dim, causal=False):
    q, k, v = (torch.randn(1, heads, seq, dim).half() for seq in (seq_q, seq_kv, seq_kv))
    out = run_clean(kernel, q.npu(), k.npu(), v.npu())
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=causal)
    torch.testing.assert_close(out.cpu().double(), expected, rtol=2e-3, atol=2e-3)


class Signal(IntEnum):
    SCORES = 0
    WEIGHTS = 1
    PRODUCT = 2
    CONSUMED = 3


@tilelang.jit(out_idx=[3], workspace_idx=[4, 5, 6], pass_configs=MANUAL)
def pinned(heads, seq_q, seq_kv, dim, block_M=64, block_N=64):
    """Every address is chosen by hand. At `dim` 512 the tiles fit only because they overlap."""
    half, blocks, steps = block_M // 2, heads * seq_q // block_M, seq_kv // block_N

    @T.prim_func
    def main(
        Q: T.Tensor([1, heads, seq_q, dim], HALF),
        K: T.Tensor([1, heads, seq_kv, dim], HALF),
        V: T.Tensor([1, heads, seq_kv, dim], HALF),
        Output: T.Tensor([1, heads, seq_q, dim], HALF),
        scores: T.Tensor([blocks, block_M, block_N], FLOAT),
        weights: T.Tensor([blocks, block_M, block_N], HALF),
        product: T.Tensor([blocks, block_M, dim], FLOAT),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            bx, by = cid % (seq_q // block_M), cid // (seq_q // block_M)
            q_l1 = T.alloc_L1([block_M, dim], HALF)
            k_l1 = T.alloc_L1([block_N, dim], HALF)
            v_l1 = T.alloc_L1([block_N, dim], HALF)
            p_l1 = T.alloc_L1([block_M, block_N], HALF)
            s_l0c = T.alloc_L0C([block_M, block_N], FLOAT)
            o_l0c = T.alloc_L0C([block_M, dim], FLOAT)
            acc_o = T.alloc_ub([half, dim], FLOAT)
            total = T.alloc_ub([half], FLOAT)
            peak = T.alloc_ub([half], FLOAT)
            decay = T.alloc_ub([half], FLOAT)
            part = T.alloc_ub([half], FLOAT)
            s = T.alloc_ub([half, block_N], FLOAT)
            s_in = T.alloc_ub([half, block_N], FLOAT)
            s_half = T.alloc_ub([half, block_N], HALF)
            update = T.alloc_ub([half, dim], FLOAT)
            o_half = T.alloc_ub([half, dim], HALF)
            small = half * dim * 4
            shared = small + 4 * half * 4 + half * block_N * 4
            T.annotate_address(
                {
                    q_l1: 0,
                    k_l1: block_M * dim * 2,
                    p_l1: block_M * dim * 2,
                    v_l1: block_M * dim * 2 + block_M * block_N * 2,
                    s_l0c: 0,
                    o_l0c: 0,
                    acc_o: 0,
                    total: small,
                    peak: small + half * 4,
                    decay: small + half * 8,
                    part: small + half * 12,
                    s: small + half * 16,
                    s_in: shared,
                    s_half: shared,
                    update: shared,
                    o_half: shared,
                }
            )
            with T.Scope("C"):
                T.copy(Q[0, by, bx * block_M : (bx + 1) * block_M, :], q_l1)
                for k in T.serial(steps):
                    T.copy(K[0, by, k * block_N : (k + 1) * block_N, :], k_l1)
                    T.barrier_all()
                    T.gemm_v0(q_l1, k_l1, s_l0c, transpose_B=True, init=True)
                    T.copy(s_l0c, scores[cid, :, :])
                    T.set_cross_flag("FIX", Signal.SCORES)
                    T.wait_cross_flag(Signal.WEIGHTS)
                    T.copy(weights[cid, :, :], p_l1)
                    T.copy(V[0, by, k * block_N : (k + 1) * block_N, :], v_l1)
                    T.gemm_v0(p_l1, v_l1, o_l0c, init=True)
                    T.copy(o_l0c, product[cid, :, :])
                    T.set_cross_flag("FIX", Signal.PRODUCT)
                    T.wait_cross_flag(Signal.CONSUMED)

            with T.Scope("V"):
                lo = vid * block_M // 2
                T.tile.fill(acc_o, 0.0)
                T.tile.fill(total, 0.0)
                T.tile.fill(peak, -(2**30))
                for _k in T.serial(steps):
                    T.tile.fill(s, 0.0)
                    T.copy(peak, decay)
                    T.barrier_all()
                    T.wait_cross_flag(Signal.SCORES)
                    T.copy(scores[cid, lo : lo + half, :], s_in)
                    T.barrier_all()
                    T.tile.axpy(s, s_in, dim**-0.5)
                    T.reduce_max(s, peak, dim=-1)
                    T.tile.max(peak, peak, decay)
                    T.tile.sub(decay, decay, peak)
                    T.tile.exp(decay, decay)
                    for h in range(half):
                        T.tile.sub(s[h, :], s[h, :], peak[h])
                    T.tile.exp(s, s)
                    T.reduce_sum(s, part, dim=-1)
                    T.tile.mul(total, total, decay)
                    T.tile.add(total, total, part)
                    T.copy(s, s_half)
                    T.set_flag("v", "mte3", 0)
                    T.wait_flag("v", "mte3", 0)
                    T.copy(s_half, weights[cid, lo : lo + half, :])
                    T.set_cross_flag("MTE3", Signal.WEIGHTS)
                    for h in range(half):
                        T.tile.mul(acc_o[h, :], acc_o[h, :], decay[h])
                    T.wait_cross_flag(Signal.PRODUCT)
                    T.copy(product[cid, lo : lo + half, :], update)
                    T.set_flag("mte2", "v", 1)
                    T.wait_flag("mte2", "v", 1)
                    T.tile.add(acc_o, acc_o, update)
                    T.set_cross_flag("V", Signal.CONSUMED)
                for h in range(half):
                    T.tile.div(acc_o[h, :], acc_o[h, :], total[h])
                T.copy(acc_o, o_half)
                T.barrier_all()
                T.copy(o_half, Output[0, by, bx * block_M + lo : bx * block_M + lo + half, :])

    return main


@T.macro
def softmax_step(s, peak, decay, total, part, scale):
    T.tile.mul(s, s, scale)
    T.copy(peak, decay)
    T.reduce_max(s, peak, dim=-1)
    T.tile.max(peak, peak, decay)
    for i in T.Parallel(s.shape[0]):
        decay[i] = T.exp(decay[i] - peak[i])
    for i, j in T.Parallel(*s.shape):
        s[i, j] = T.exp(s[i, j] - peak[i])
    T.reduce_sum(s, part, dim=-1)
    for i in T.Parallel(s.shape[0]):
        total[i] = total[i] * decay[i] + part[i]


@tilelang.jit(out_idx=[3], workspace_idx=[4, 5, 6], pass_configs=AUTOMATIC)
def cube_part_first(heads, seq_q, seq_kv, dim, stages, block_M=64, block_N=64):
    """Causal, so the trip count differs by block. The second multiply is written before the copy that feeds it."""
    half, row_blocks = block_M // 2, T.ceildiv(seq_q, block_M)
    blocks = heads * row_blocks

    @T.prim_func
    def main(
        Q: T.Tensor([1, heads, seq_q, dim], HALF),
        K: T.Tensor([1, heads, seq_kv, dim], HALF),
        V: T.Tensor([1, heads, seq_kv, dim], HALF),
        Output: T.Tensor([1, heads, seq_q, dim], HALF),
        workspace_1: T.Tensor([blocks, block_M, block_N], FLOAT),
        workspace_2: T.Tensor([blocks, block_M, block_N], HALF),
        workspace_3: T.Tensor([blocks, block_M, dim], FLOAT),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            row, head = cid % row_blocks * block_M, cid // row_blocks
            q_l1 = T.alloc_shared([block_M, dim], HALF)
            k_l1 = T.alloc_shared([block_N, dim], HALF)
            v_l1 = T.alloc_shared([block_N, dim], HALF)
            p_l1 = T.alloc_shared([block_M, block_N], HALF)
            s_l0c = T.alloc_fragment([block_M, block_N], FLOAT)
            o_l0c = T.alloc_fragment([block_M, dim], FLOAT)
            acc_o = T.alloc_shared([half, dim], FLOAT)
            update = T.alloc_shared([half, dim], FLOAT)
            o_half = T.alloc_shared([half, dim], HALF)
            total, peak = T.alloc_shared([half], FLOAT), T.alloc_shared([half], FLOAT)
            decay, part = T.alloc_shared([half], FLOAT), T.alloc_shared([half], FLOAT)
            s = T.alloc_shared([half, block_N], FLOAT)
            s_half = T.alloc_shared([half, block_N], HALF)
            column = T.alloc_shared([block_N], FLOAT)
            visible = T.alloc_shared([block_N // 8], "uint8")
            steps = T.ceildiv(T.min(row + block_M, seq_kv), block_N)

            T.copy(Q[0, head, row : row + block_M, :], q_l1)
            T.tile.fill(acc_o, 0.0)
            T.tile.fill(total, 0.0)
            T.tile.fill(peak, -(2**30))
            for k in T.Pipelined(steps, num_stages=stages) if stages else T.serial(steps):
                T.copy(K[0, head, k * block_N : (k + 1) * block_N, :], k_l1)
                T.gemm_v0(q_l1, k_l1, s_l0c, transpose_B=True, init=True)
                T.copy(s_l0c, workspace_1[cid, :, :])
                T.copy(workspace_2[cid, :, :], p_l1)
                T.copy(V[0, head, k * block_N : (k + 1) * block_N, :], v_l1)
                T.gemm_v0(p_l1, v_l1, o_l0c, init=True)
                T.copy(o_l0c, workspace_3[cid, :, :])

                T.copy(workspace_1[cid, vid * half : vid * half + half, :], s)
                if k == steps - 1:
                    T.tile.createvecindex(column, k * block_N)
                    for h in T.serial(half):
                        T.tile.compare(visible, column, T.float32(row + vid * half + h), "LE")
                        T.tile.select(s[h, :], visible, s[h, :], -T.infinity(FLOAT), "VSEL_TENSOR_SCALAR_MODE")
                softmax_step(s, peak, decay, total, part, dim**-0.5)
                T.copy(s, s_half)
                T.copy(s_half, workspace_2[cid, vid * half : vid * half + half, :])
                T.copy(workspace_3[cid, vid * half : vid * half + half, :], update)
                for i, j in T.Parallel(half, dim):
                    acc_o[i, j] = acc_o[i, j] * decay[i] + update[i, j]
            for h in range(half):
                T.tile.div(acc_o[h, :], acc_o[h, :], total[h])
            T.copy(acc_o, o_half)
            T.copy(o_half, Output[0, head, row + vid * half : row + vid * half + half, :])

    return main


@tilelang.jit(out_idx=[3], pass_configs=AUTOMATIC)
def whole_tiles(heads, seq_q, seq_kv, dim, stages, cube_first, block_M=64, block_N=64):
    row_blocks = T.ceildiv(seq_q, block_M)

    @T.prim_func
    def main(
        Q: T.Tensor([1, heads, seq_q, dim], HALF),
        K: T.Tensor([1, heads, seq_kv, dim], HALF),
        V: T.Tensor([1, heads, seq_kv, dim], HALF),
        Output: T.Tensor([1, heads, seq_q, dim], HALF),
    ):
        with T.Kernel(heads * row_blocks, threads=2, is_npu=True) as cid:
            row, head = cid % row_blocks * block_M, cid // row_blocks
            q_l1 = T.alloc_shared([block_M, dim], HALF)
            k_l1 = T.alloc_shared([block_N, dim], HALF)
            v_l1 = T.alloc_shared([block_N, dim], HALF)
            p_l1 = T.alloc_shared([block_M, block_N], HALF)
            s_l0c = T.alloc_fragment([block_M, block_N], FLOAT)
            o_l0c = T.alloc_fragment([block_M, dim], FLOAT)
            acc_o = T.alloc_shared([block_M, dim], FLOAT)
            update = T.alloc_shared([block_M, dim], FLOAT)
            o_half = T.alloc_shared([block_M, dim], HALF)
            total, peak = T.alloc_shared([block_M], FLOAT), T.alloc_shared([block_M], FLOAT)
            decay, part = T.alloc_shared([block_M], FLOAT), T.alloc_shared([block_M], FLOAT)
            s = T.alloc_shared([block_M, block_N], FLOAT)
            s_half = T.alloc_shared([block_M, block_N], HALF)

            T.copy(Q[0, head, row : row + block_M, :], q_l1)
            T.tile.fill(acc_o, 0.0)
            T.tile.fill(total, 0.0)
            T.tile.fill(peak, -(2**30))
            for k in T.Pipelined(seq_kv // block_N, num_stages=stages):
                T.copy(K[0, head, k * block_N : (k + 1) * block_N, :], k_l1)
                T.gemm_v0(q_l1, k_l1, s_l0c, transpose_B=True, init=True)
                T.copy(s_l0c, s)
                if not cube_first:
                    softmax_step(s, peak, decay, total, part, dim**-0.5)
                    T.copy(s, s_half)
                    T.copy(s_half, p_l1)
                T.copy(V[0, head, k * block_N : (k + 1) * block_N, :], v_l1)
                T.gemm_v0(p_l1, v_l1, o_l0c, init=True)
                T.copy(o_l0c, update)
                if cube_first:
                    softmax_step(s, peak, decay, total, part, dim**-0.5)
                    T.copy(s, s_half)
                    T.copy(s_half, p_l1)
                for h in range(block_M):
                    T.tile.mul(acc_o[h, :], acc_o[h, :], decay[h])
                T.tile.add(acc_o, acc_o, update)
            for h in range(block_M):
                T.tile.div(acc_o[h, :], acc_o[h, :], total[h])
            T.copy(acc_o, o_half)
            T.copy(o_half, Output[0, head, row : row + block_M, :])

    return main


@pytest.mark.parametrize("shape", [(2, 64, 192, 512)])
def test_with_pinned_overlapping_addresses_and_cross_flags(shape):
    assert_attends(pinned(*shape), *shape)


@pytest.mark.parametrize(("shape", "stages"), [((1, 200, 200, 512), 0), ((1, 300, 300, 80), 3)])
def test_with_the_cube_part_first(shape, stages):
    assert_attends(cube_part_first(*shape, stages), *shape, causal=True)


@pytest.mark.parametrize(
    ("shape", "stages", "cube_first"), [((2, 70, 192, 512), 0, True), ((1, 100, 320, 128), 2, False)]
)
def test_on_whole_tiles_with_direct_copies(shape, stages, cube_first):
    assert_attends(whole_tiles(*shape, stages, cube_first), *shape)
