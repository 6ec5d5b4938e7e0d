"""Sparse flash attention: each query's heads attend to the keys that its index list names, up to its own position."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")

HALF, FLOAT = "float16", "float"
batch, seq_q, seq_kv = T.symbolic("batch"), T.symbolic("seq_q"), T.symbolic("seq_kv")


@T.macro
def masked_softmax_step(s, indices, limit, peak, decay, total, scale):
    rows, block_I = s.shape
    positions = T.alloc_ub([block_I], FLOAT)
    visible = T.alloc_ub([block_I // 8], "uint8")
    part = T.alloc_ub([rows], FLOAT)
    T.copy(indices, positions)
    T.tile.compare(visible, positions, T.float32(limit), "LE")
    for h in T.serial(rows):
        T.tile.select(s[h, :], visible, s[h, :], -T.infinity(FLOAT), "VSEL_TENSOR_SCALAR_MODE")
    T.tile.mul(s, s, scale)
    T.copy(peak, decay)
    T.reduce_max(s, peak, dim=-1)
    T.tile.max(peak, peak, decay)
    T.tile.sub(decay, decay, peak)
    T.tile.exp(decay, decay)
    for h in range(rows):
        T.tile.sub(s[h, :], s[h, :], peak[h])
    T.tile.exp(s, s)
    T.reduce_sum(s, part, dim=-1)
    T.tile.mul(total, total, decay)
    T.tile.add(total, total, part)


@T.macro
def accumulate(acc_o, decay, update):
    for h in range(acc_o.shape[0]):
        T.tile.mul(acc_o[h, :], acc_o[h, :], decay[h])
    T.tile.add(acc_o, acc_o, update)


def with_workspaces(heads, dim, tail, topk, manual, cores=3, block_I=64):
    """A fixed grid walks the queries. The vector cores gather keys into a workspace for the cube core."""
    half = heads // 2

    @T.macro
    def by_hand(action, *args):
        if manual:
            action(*args)

    @T.prim_func
    def main(
        Q: T.Tensor([batch, seq_q, heads, dim + tail], HALF),
        KV: T.Tensor([batch, seq_kv, 1, dim + tail], HALF),
        Indices: T.Tensor([batch, seq_q, 1, topk], "int32"),
        lengths: T.Tensor([batch], "int32"),
        Output: T.Tensor([batch, seq_q, heads, dim], HALF),
        workspace_kv: T.Tensor([cores, block_I, dim], HALF),
        workspace_tail: T.Tensor([cores, block_I, tail], HALF),
        workspace_s: T.Tensor([cores, heads, block_I], FLOAT),
        workspace_p: T.Tensor([cores, heads, block_I], HALF),
        workspace_o: T.Tensor([cores, heads, dim], FLOAT),
    ):
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            q_l1, q_tail_l1 = T.alloc_L1([heads, dim], HALF), T.alloc_L1([heads, tail], HALF)
            kv_l1, kv_tail_l1 = T.alloc_L1([block_I, dim], HALF), T.alloc_L1([block_I, tail], HALF)
            p_l1 = T.alloc_L1([heads, block_I], HALF)
            s_l0c, o_l0c = T.alloc_L0C([heads, block_I], FLOAT), T.alloc_L0C([heads, dim], FLOAT)
            indices = T.alloc_ub([block_I], "int32")
            kv_row, tail_row = T.alloc_ub([dim], HALF), T.alloc_ub([tail], HALF)
            s, s_half = T.alloc_ub([half, block_I], FLOAT), T.alloc_ub([half, block_I], HALF)
            acc_o, update = T.alloc_ub([half, dim], FLOAT), T.alloc_ub([half, dim], FLOAT)
            o_half = T.alloc_ub([half, dim], HALF)
            peak, decay, total = T.alloc_ub([half], FLOAT), T.alloc_ub([half], FLOAT), T.alloc_ub([half], FLOAT)
            if manual:
                T.annotate_address({s_l0c: 0, o_l0c: 0})

            for wave in T.serial(T.ceildiv(batch * seq_q, cores)):
                task = wave * cores + cid
                if task < batch * seq_q:
                    b, i = task // seq_q, task % seq_q
                    limit = lengths[b] - seq_q + i
                    steps = T.ceildiv(T.min(limit + 1, topk), block_I)
                    with T.Scope("C"):
                        T.copy(Q[b, i, :, :dim], q_l1)
                        T.copy(Q[b, i, :, dim:], q_tail_l1)
                        for _ in T.serial(steps):
                            by_hand(T.wait_cross_flag, 0)
                            T.copy(workspace_kv[cid, 0:block_I, 0:dim], kv_l1)
                            T.copy(workspace_tail[cid, 0:block_I, 0:tail], kv_tail_l1)
                            T.gemm_v0(q_l1, kv_l1, s_l0c, transpose_B=True, init=True)
                            T.gemm_v0(q_tail_l1, kv_tail_l1, s_l0c, transpose_B=True)
                            T.copy(s_l0c, workspace_s[cid, 0:heads, 0:block_I])
                            by_hand(T.set_cross_flag, "FIX", 1)
                            by_hand(T.wait_cross_flag, 2)
                            T.copy(workspace_p[cid, 0:heads, 0:block_I], p_l1)
                            T.gemm_v0(p_l1, kv_l1, o_l0c, init=True)
                            T.copy(o_l0c, workspace_o[cid, 0:heads, 0:dim])
                            by_hand(T.set_cross_flag, "FIX", 3)
                    with T.Scope("V"):
                        T.tile.fill(acc_o, 0.0)
                        T.tile.fill(total, 0.0)
                        T.tile.fill(peak, -(2.0**30))
                        for step in range(steps) if manual else T.serial(steps):
                            T.copy(Indices[b, i, 0, step * block_I : step * block_I + block_I], indices)
                            by_hand(T.barrier_all)
                            for r in range(block_I // 2):
                                slot = r + vid * block_I // 2
                                T.copy(KV[b, indices[slot], 0, :dim], kv_row)
                                T.copy(KV[b, indices[slot], 0, dim:], tail_row)
                                by_hand(T.barrier_all)
                                T.copy(kv_row, workspace_kv[cid, slot, :])
                                T.copy(tail_row, workspace_tail[cid, slot, :])
                                by_hand(T.barrier_all)
                            by_hand(T.set_cross_flag, "MTE3", 0)
                            by_hand(T.wait_cross_flag, 1)
                            T.copy(workspace_s[cid, vid * half : vid * half + half, :], s)
                            by_hand(T.barrier_all)
                            masked_softmax_step(s, indices, limit, peak, decay, total, (dim + tail) ** -0.5)
                            T.copy(s, s_half)
                            by_hand(T.barrier_all)
                            T.copy(s_half, workspace_p[cid, vid * half : vid * half + half, :])
                            by_hand(T.set_cross_flag, "MTE3", 2)
                            by_hand(T.wait_cross_flag, 3)
                            T.copy(workspace_o[cid, vid * half : vid * half + half, :], update)
                            by_hand(T.barrier_all)
                            accumulate(acc_o, decay, update)
                        for h in range(half):
                            T.tile.div(acc_o[h, :], acc_o[h, :], total[h])
                        T.copy(acc_o, o_half)
                        by_hand(T.barrier_all)
                        T.copy(o_half, Output[b, i, vid * half : vid * half + half, :])

    keys = MANUAL if manual else AUTOMATIC
    return tilelang.compile(main, out_idx=[4], workspace_idx=[5, 6, 7, 8, 9], pass_configs=keys)


def manual(*sizes):
    return with_workspaces(*sizes, manual=True)


def automatic(*sizes):
    return with_workspaces(*sizes, manual=False)


@tilelang.jit(out_idx=[4], pass_configs=AUTOMATIC)
def whole_tiles(heads, dim, tail, topk, block_I=64):
    """The keys go straight into L1 a row at a time, and the loop's cube part is written first."""

    @T.prim_func
    def main(
        Q: T.Tensor([batch, seq_q, heads, dim + tail], HALF),
        KV: T.Tensor([batch, seq_kv, 1, dim + tail], HALF),
        Indices: T.Tensor([batch, seq_q, 1, topk], "int32"),
        lengths: T.Tensor([batch], "int32"),
        Output: T.Tensor([batch, seq_q, heads, dim], HALF),
    ):
        with T.Kernel(batch * seq_q, threads=2, is_npu=True) as cid:
            b, i = cid // seq_q, cid % seq_q
            q_l1, q_tail_l1 = T.alloc_shared([heads, dim], HALF), T.alloc_shared([heads, tail], HALF)
            kv_l1, kv_tail_l1 = T.alloc_shared([block_I, dim], HALF), T.alloc_shared([block_I, tail], HALF)
            p_l1 = T.alloc_shared([heads, block_I], HALF)
            s_l0c, o_l0c = T.alloc_fragment([heads, block_I], FLOAT), T.alloc_fragment([heads, dim], FLOAT)
            indices = T.alloc_shared([block_I], "int32")
            kv_row, tail_row = T.alloc_shared([dim], HALF), T.alloc_shared([tail], HALF)
            s, s_half = T.alloc_shared([heads, block_I], FLOAT), T.alloc_shared([heads, block_I], HALF)
            acc_o, update = T.alloc_shared([heads, dim], FLOAT), T.alloc_shared([heads, dim], FLOAT)
            o_half = T.alloc_shared([heads, dim], HALF)
            peak, decay = T.alloc_shared([heads], FLOAT), T.alloc_shared([heads], FLOAT)
            total = T.alloc_shared([heads], FLOAT)
            limit = lengths[b] - seq_q + i

            T.copy(Q[b, i, :, :dim], q_l1)
            T.copy(Q[b, i, :, dim:], q_tail_l1)
            T.tile.fill(acc_o, 0.0)
            T.tile.fill(total, 0.0)
            T.tile.fill(peak, -(2.0**30))
            for step in T.serial(T.ceildiv(T.min(limit + 1, topk), block_I)):
                T.gemm_v0(q_l1, kv_l1, s_l0c, transpose_B=True, init=True)
                T.gemm_v0(q_tail_l1, kv_tail_l1, s_l0c, transpose_B=True)
                T.copy(s_l0c, s)
                T.gemm_v0(p_l1, kv_l1, o_l0c, init=True)
                T.copy(o_l0c, update)

                T.copy(Indices[b, i, 0, step * block_I : step * block_I + block_I], indices)
                for r in range(block_I):
                    T.copy(KV[b, indices[r], 0, :dim], kv_row)
                    T.copy(KV[b, indices[r], 0, dim:], tail_row)
                    T.copy(kv_row, kv_l1[r, :])
                    T.copy(tail_row, kv_tail_l1[r, :])
                masked_softmax_step(s, indices, limit, peak, decay, total, (dim + tail) ** -0.5)
                T.copy(s, s_half)
                T.copy(s_half, p_l1)
                accumulate(acc_o, decay, update)
            for h in range(heads):
                T.tile.div(acc_o[h, :], acc_o[h, :], total[h])
            T.copy(acc_o, o_half)
            T.copy(o_half, Output[b, i, :, :])

    return main


@pytest.mark.parametrize("program", [manual, automatic, whole_tiles])
@pytest.mark.parametrize(("heads", "dim", "tail", "topk", "calls"), [(64, 512, 64, 192, [(2, (300, 66)), (1, (5,))])])
def test_sparse_attention(program, heads, dim, tail, topk, calls):
    kernel = program(heads, dim, tail, topk)
    for queries, lengths in calls:
        q = torch.randn(len(lengths), queries, heads, dim + tail).half()
        kv = torch.randn(len(lengths), max(lengths), 1, dim + tail).half()
        indices = torch.full((len(lengths), queries, 1, topk), max(lengths), dtype=torch.int32)  # "no entry"
        expected = torch.empty(len(lengths), queries, heads, dim, dtype=torch.float64)
        for b, length in enumerate(lengths):
            for i in range(queries):
                chosen = torch.randperm(length - queries + i + 1)[:topk]
                indices[b, i, 0, : len(chosen)] = chosen
                keys = kv[b, chosen, 0].double()
                expected[b, i] = (q[b, i].double() @ keys.T * (dim + tail) ** -0.5).softmax(dim=-1) @ keys[:, :dim]
        out = run_clean(kernel, q.npu(), kv.npu(), indices.npu(), torch.tensor(lengths, dtype=torch.int32).npu())
        torch.testing.assert_close(out.cpu().double(), expected, rtol=2e-3, atol=2e-3)
