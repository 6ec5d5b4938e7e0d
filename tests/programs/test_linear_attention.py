"""Causal linear attention in chunks: O = tril(Q K^T) V, with the earlier chunks summed into a state K^T V."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")

HALF, FLOAT = "float16", "float"


@tilelang.jit(out_idx=[-1], workspace_idx=[3, 4], pass_configs=MANUAL)
def manual(H, L, D, C):
    """Both workspaces go to the vector cores and come back changed."""

    @T.prim_func
    def main(
        Q: T.Tensor([H, L, D], HALF),
        K: T.Tensor([H, L, D], HALF),
        V: T.Tensor([H, L, D], HALF),
        workspace_1: T.Tensor([H, C, C], HALF),
        workspace_2: T.Tensor([H, D, D], HALF),
        Out: T.Tensor([H, L, D], HALF),
    ):
        with T.Kernel(H, is_npu=True) as (cid, vid):
            q, k, v = T.alloc_L1([C, D], HALF), T.alloc_L1([C, D], HALF), T.alloc_L1([C, D], HALF)
            state_l1, scores_l1 = T.alloc_L1([D, D], HALF), T.alloc_L1([C, C], HALF)
            state_l0, scores_l0 = T.alloc_L0C([D, D], FLOAT), T.alloc_L0C([C, C], FLOAT)
            o_l0 = T.alloc_L0C([C, D], FLOAT)
            state, update = T.alloc_ub([D // 2, D], HALF), T.alloc_ub([D // 2, D], HALF)
            scores, zeros = T.alloc_ub([C // 2, C], HALF), T.alloc_ub([C // 2, C], HALF)
            with T.Scope("C"):
                for i in T.serial(T.ceildiv(L, C)):
                    T.wait_cross_flag(1)
                    T.copy(Q[cid, i * C, 0], q)
                    T.copy(K[cid, i * C, 0], k)
                    T.copy(V[cid, i * C, 0], v)
                    T.copy(workspace_2[cid, 0, 0], state_l1)
                    T.gemm_v0(q, k, scores_l0, transpose_B=True, init=True)
                    T.copy(scores_l0, workspace_1[cid, 0, 0])
                    T.gemm_v0(k, v, state_l0, transpose_A=True, init=True)
                    T.copy(state_l0, workspace_2[cid, 0, 0])
                    T.set_cross_flag("FIX", 0)
                    T.wait_cross_flag(2)
                    T.copy(workspace_1[cid, 0, 0], scores_l1)
                    T.gemm_v0(scores_l1, v, o_l0, init=True)
                    T.gemm_v0(q, state_l1, o_l0, init=False)
                    T.copy(o_l0, Out[cid, i * C, 0])
            with T.Scope("V"):
                T.tile.fill(state, 0.0)
                T.tile.fill(zeros, 0.0)
                T.barrier_all()
                T.copy(state, workspace_2[cid, vid * D // 2, 0])
                T.set_cross_flag("MTE3", 1)
                for _ in T.serial(T.ceildiv(L, C)):
                    T.wait_cross_flag(0)
                    T.copy(workspace_1[cid, vid * C // 2, 0], scores)
                    T.copy(workspace_2[cid, vid * D // 2, 0], update)
                    T.barrier_all()
                    for j in range(C // 2):
                        for col in range(C):
                            if j + vid * C // 2 < col:
                                scores[j, col] = zeros[j, col]
                    T.tile.add(state, state, update)
                    T.barrier_all()
                    T.copy(scores, workspace_1[cid, vid * C // 2, 0])
                    T.set_cross_flag("MTE3", 2)
                    T.copy(state, workspace_2[cid, vid * D // 2, 0])
                    T.set_cross_flag("MTE3", 1)

    return main


@tilelang.jit(out_idx=[-1], workspace_idx=[3, 4, 5, 6], pass_configs=AUTOMATIC)
def automatic(H, L, D, C):
    """The two cores have a loop each."""

    @T.prim_func
    def main(
        Q: T.Tensor([H, L, D], HALF),
        K: T.Tensor([H, L, D], HALF),
        V: T.Tensor([H, L, D], HALF),
        workspace_scores: T.Tensor([H, C, C], FLOAT),
        workspace_masked: T.Tensor([H, C, C], HALF),
        workspace_update: T.Tensor([H, D, D], FLOAT),
        workspace_state: T.Tensor([H, D, D], HALF),
        Out: T.Tensor([H, L, D], HALF),
    ):
        with T.Kernel(H, is_npu=True) as (cid, vid):
            q, k, v = T.alloc_L1([C, D], HALF), T.alloc_L1([C, D], HALF), T.alloc_L1([C, D], HALF)
            state_l1, scores_l1 = T.alloc_L1([D, D], HALF), T.alloc_L1([C, C], HALF)
            state_l0, scores_l0 = T.alloc_L0C([D, D], FLOAT), T.alloc_L0C([C, C], FLOAT)
            o_l0 = T.alloc_L0C([C, D], FLOAT)
            state, update = T.alloc_ub([D // 2, D], FLOAT), T.alloc_ub([D // 2, D], FLOAT)
            scores, mask = T.alloc_ub([C // 2, C], FLOAT), T.alloc_ub([C // 2, C], FLOAT)
            state_half, scores_half = T.alloc_ub([D // 2, D], HALF), T.alloc_ub([C // 2, C], HALF)

            for i in T.serial(T.ceildiv(L, C)):
                T.copy(Q[cid, i * C, 0], q)
                T.copy(K[cid, i * C, 0], k)
                T.copy(V[cid, i * C, 0], v)
                T.gemm_v0(q, k, scores_l0, transpose_B=True, init=True)
                T.copy(scores_l0, workspace_scores[cid, 0, 0])
                T.gemm_v0(k, v, state_l0, transpose_A=True, init=True)
                T.copy(state_l0, workspace_update[cid, 0, 0])
                T.copy(workspace_state[cid, 0, 0], state_l1)
                T.copy(workspace_masked[cid, 0, 0], scores_l1)
                T.gemm_v0(q, state_l1, o_l0, init=True)
                T.gemm_v0(scores_l1, v, o_l0)
                T.copy(o_l0, Out[cid, i * C, 0])

            T.tile.clear(state)
            for r, c in T.Parallel(C // 2, C):
                mask[r, c] = T.if_then_else(vid * C // 2 + r >= c, 1.0, 0.0)
            for _chunk in T.serial(T.ceildiv(L, C)):
                T.copy(state, state_half)
                T.copy(state_half, workspace_state[cid, vid * D // 2, 0])
                T.copy(workspace_scores[cid, vid * C // 2, 0], scores)
                T.tile.mul(scores, scores, mask)
                T.copy(scores, scores_half)
                T.copy(scores_half, workspace_masked[cid, vid * C // 2, 0])
                T.copy(workspace_update[cid, vid * D // 2, 0], update)
                T.tile.add(state, state, update)

    return main


@tilelang.jit(out_idx=[-1], pass_configs=AUTOMATIC)
def whole_tiles(H, L, D, C):
    @T.prim_func
    def main(
        Q: T.Tensor([H, L, D], HALF),
        K: T.Tensor([H, L, D], HALF),
        V: T.Tensor([H, L, D], HALF),
        Out: T.Tensor([H, L, D], HALF),
    ):
        with T.Kernel(H, threads=2, is_npu=True) as cid:
            q, k, v = T.alloc_shared([C, D], HALF), T.alloc_shared([C, D], HALF), T.alloc_shared([C, D], HALF)
            state_l1, scores_l1 = T.alloc_shared([D, D], HALF), T.alloc_shared([C, C], HALF)
            state_l0, scores_l0 = T.alloc_fragment([D, D], FLOAT), T.alloc_fragment([C, C], FLOAT)
            o_l0 = T.alloc_fragment([C, D], FLOAT)
            state, update = T.alloc_shared([D, D], HALF), T.alloc_shared([D, D], HALF)
            scores = T.alloc_shared([C, C], HALF)

            T.tile.fill(state, 0)
            for i in T.Pipelined(T.ceildiv(L, C), num_stages=2):
                T.copy(Q[cid, i * C, 0], q)
                T.copy(K[cid, i * C, 0], k)
                T.copy(V[cid, i * C, 0], v)
                T.gemm_v0(q, k, scores_l0, transpose_B=True, init=True)
                T.copy(scores_l0, scores)
                for r, c in T.Parallel(C, C):
                    if r < c:
                        scores[r, c] = 0
                T.copy(scores, scores_l1)
                T.copy(state, state_l1)
                T.gemm_v0(scores_l1, v, o_l0, init=True)
                T.gemm_v0(q, state_l1, o_l0)
                T.copy(o_l0, Out[cid, i * C, 0])
                T.gemm_v0(k, v, state_l0, transpose_A=True, init=True)
                T.copy(state_l0, update)
                T.tile.add(state, state, update)

    return main


@pytest.mark.parametrize("program", [manual, automatic, whole_tiles])
@pytest.mark.parametrize(("H", "L", "D", "C"), [(2, 210, 128, 64)])
def test_linear_attention(program, H, L, D, C):
    q, k, v = torch.nn.functional.normalize(torch.randn(3, H, L, D), dim=-1).half()
    out = run_clean(program(H, L, D, C), q.npu(), k.npu(), v.npu())
    expected = (q.double() @ k.double().mT).tril() @ v.double()
    torch.testing.assert_close(out.cpu().double(), expected, rtol=2e-3, atol=2e-3)
