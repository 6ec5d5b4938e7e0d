"""The kernel of `flash_attention`. Each step takes one block of a task's keys through four stages:

    cube: S = Q K^T    vector: P = exp(S - peak)    cube: U = P V    vector: O = O * decay + U

A core runs the steps of all its tasks as one pipelined loop, so the compiler starts the next step's first two stages
before this one's last two, from one task into the next. Each vector core has half of a task's rows.
"""

import math
from typing import Any

import tilelang.language as T
from isa_spec.formula import ceil_div
from tilelang.ops.attention_blocks import Blocks
from tilelang.ops.attention_tasks import Attention, DenseTasks, SparseTasks, Tables, Task
from tilelang.ops.online_softmax import OnlineSoftmax, Step, merge_parts, store_rows

_LANES = 64
_PARTS_STORED, _ALL_VECTOR_CORES = 15, 0


def attention_kernel(p: Attention, blocks: Blocks, schedule: DenseTasks | SparseTasks, stages: int) -> T.PrimFunc:
    block_M, block_N, chunk, splits = blocks.block_M, blocks.block_N, blocks.chunk, blocks.splits
    dtype, score_dtype, dim, width = p.dtype.long_name, p.score_dtype.long_name, p.dim, p.width
    half, cores, run = block_M // 2, schedule.cores, math.gcd(schedule.run or chunk, chunk)
    always_full = schedule.sees_every_key and p.seq_kv % (block_N * splits) == 0

    def run_of(X: Any, task: Task, key: Any, is_whole: bool) -> Any:
        entry, head, start = task.locate(key)
        if is_whole:  # the clamps change nothing, but prove that the copy needs no padding, and so no barrier
            entry, start = T.clamp(entry, 0, X.shape[0] - 1), T.clamp(start, 0, max(X.shape[2] - run, 0))
        return X[entry, head, start : start + (run if is_whole else T.clamp(task.keys - key, 0, run)), :]

    @T.macro
    def load_runs(X: Any, tile: Any, task: Task, first: Any, are_whole: bool) -> None:
        for piece in T.serial(chunk // run):
            T.copy(run_of(X, task, first + piece * run, are_whole), tile[piece * run : (piece + 1) * run, :])

    @T.macro
    def load_keys(X: Any, tile: Any, task: Task, first: Any) -> None:
        """A chunk of K or V. Zeros stand for the keys past the task's last, where GM may hold anything."""
        if run == chunk:
            T.copy(run_of(X, task, first, always_full), tile)
        elif first + chunk <= task.keys:
            load_runs(X, tile, task, first, True)
        else:
            load_runs(X, tile, task, first, False)

    @T.macro
    def multiply(a_l1: Any, b_l1: Any, product: Any, transpose_B: bool, side: int) -> None:
        """If each of a step's products has its own side of L0, one loads or stores while the other multiplies."""
        if blocks.l0_half:
            a = T.alloc_L0A(a_l1.shape, dtype)
            b = T.alloc_L0B((a_l1.shape[1], product.shape[1]), dtype)
            T.annotate_address({a: side * blocks.l0_half, b: side * blocks.l0_half, product: side * 2 * blocks.l0_half})
            T.copy(a_l1, a)
            T.copy(b_l1[0, 0], b, transpose=transpose_B)
            T.mma(a, b, product, init=True)
        else:
            T.gemm_v0(a_l1, b_l1, product, transpose_B=transpose_B, init=True)

    @T.macro
    def copied_step(step: Step, q_l1: Any, K: Any, V: Any, softmax: OnlineSoftmax, mine: Any) -> None:
        """Tiles are copied between the cores: over the direct paths on a 950, and through a hidden workspace on A2."""
        k_l1 = T.alloc_L1((block_N, dim), dtype)
        s_l0c = T.alloc_L0C((block_M, block_N), "float32")
        s = T.alloc_ub((half, block_N), "float32")
        load_keys(K, k_l1, step.task, step.first_key)
        multiply(q_l1, k_l1, s_l0c, True, 0)
        T.copy(s_l0c[mine : mine + half, :], s)

        weights = T.alloc_ub((half, block_N), dtype)
        p_l1 = T.alloc_L1((block_M, block_N), dtype)
        softmax.before_weighing(step)
        softmax.weigh(step, s, weights, 0)
        softmax.after_weighing()
        T.copy(weights, p_l1[mine : mine + half, :])

        v_l1 = T.alloc_L1((block_N, dim), dtype)
        u_l0c = T.alloc_L0C((block_M, width), "float32")
        update = T.alloc_ub((half, width), "float32")
        load_keys(V, v_l1, step.task, step.first_key)
        multiply(p_l1, v_l1, u_l0c, False, 1)
        T.copy(u_l0c[mine : mine + half, :], update)

        softmax.accumulate(step.is_first, update, 0)

    @T.macro
    def streamed_step(
        step: Step, q_l1: Any, K: Any, V: Any, softmax: OnlineSoftmax, mine: Any, workspaces: Any
    ) -> None:
        """The same for a step that UB cannot hold: the cube core works in chunks, and the vector cores in strips."""
        (S, P, U, cid), band, strip, out_strip = workspaces, blocks.band, blocks.strip, blocks.out_strip
        chunks = T.clamp(T.ceildiv(step.task.keys - step.first_key, chunk), 1, block_N // chunk)
        k_l1 = T.alloc_L1((chunk, dim), dtype)
        s_l0c = T.alloc_L0C((band, chunk), "float32")
        for c in T.Pipelined(chunks, num_stages=2):
            load_keys(K, k_l1, step.task, step.first_key + c * chunk)
            for b in T.Pipelined(block_M // band, num_stages=2):
                T.gemm_v0(q_l1[b * band : (b + 1) * band, :], k_l1, s_l0c, transpose_B=True, init=True)
                T.copy(s_l0c, S[cid, b * band, c * chunk])

        s = T.alloc_ub((strip, block_N), "float32")
        arrived = s if score_dtype == "float32" else T.alloc_ub((strip, block_N), score_dtype)
        weights = T.alloc_ub((strip, block_N), dtype)
        softmax.before_weighing(step)
        for part in T.Pipelined(half // strip, num_stages=2):
            top, used = mine + part * strip, block_N if always_full else chunks * chunk
            T.copy(S[cid, top, 0], arrived)  # any columns past `used` are masked
            if arrived is not s:
                T.copy(arrived, s)
            softmax.weigh(step, s, weights, part * strip)
            T.copy(weights[:, :used], P[cid, top : top + strip, :used])
        softmax.after_weighing()

        p_l1 = T.alloc_L1((block_M, chunk), dtype)
        v_l1 = T.alloc_L1((chunk, dim), dtype)
        u_l0c = T.alloc_L0C((block_M, width), "float32")
        for c in T.Pipelined(chunks, num_stages=2):
            T.copy(P[cid, 0, c * chunk], p_l1)
            load_keys(V, v_l1, step.task, step.first_key + c * chunk)
            T.gemm_v0(p_l1, v_l1, u_l0c, init=c == 0)
        T.copy(u_l0c, U[cid, :, :])

        update = T.alloc_ub((out_strip, width), "float32")
        for part in T.Pipelined(half // out_strip, num_stages=2):
            T.copy(U[cid, mine + part * out_strip, 0], update)
            softmax.accumulate(step.is_first, update, part * out_strip)

    def steps_of(task: Task) -> Any:
        return T.max(T.ceildiv(task.keys, block_N), 1)

    def table(name: str) -> Any:
        return T.Tensor(schedule.tables[name].shape, "int32") if name in schedule.tables else None

    def workspace(cols: int, element: str) -> Any:
        return T.Tensor((cores, block_M, cols), element) if blocks.streamed else None

    def parts(*cols: int) -> Any:
        return T.Tensor((2 * cores, half, *cols), "float32") if splits > 1 else None

    q_shape = (p.batch, p.heads, p.seq_q, dim)
    kv_shape = (p.pages, p.kv_heads, p.page_size, dim) if p.page_size else (p.batch, p.kv_heads, p.seq_kv, dim)

    @T.prim_func
    def main(
        q: T.Tensor(q_shape, dtype),
        k: T.Tensor(kv_shape, dtype),
        v: T.Tensor(kv_shape, dtype),
        block_table: T.Tensor((p.batch, ceil_div(p.seq_kv, p.page_size)), "int32") if p.page_size else None,
        q_lens: T.Tensor((p.batch,), "int32") if p.varlen else None,
        kv_lens: T.Tensor((p.batch,), "int32") if p.varlen or p.page_size else None,
        first_tasks: table("first_tasks"),
        tasks: table("tasks"),
        key_blocks: table("key_blocks"),
        o: T.Tensor(q_shape, dtype),
        workspace_s: workspace(block_N, score_dtype),
        workspace_p: workspace(block_N, dtype),
        workspace_u: workspace(width, "float32"),
        part_outs: parts(width),
        part_totals: parts(),
        part_peaks: parts(),
    ) -> None:
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            Q, Out = T.reshape(q, (p.matrices, p.rows, dim)), T.reshape(o, (p.matrices, p.rows, dim))
            tables, mine = Tables(block_table, q_lens, kv_lens, first_tasks, tasks, key_blocks), vid * half
            q_l1 = T.alloc_L1((block_M, dim), dtype)
            out = T.alloc_ub((half, width), "float32")
            total = T.alloc_ub((half,), "float32")
            peak = T.alloc_ub((half,), "float32")
            decay = T.alloc_ub((half,), "float32")
            added = T.alloc_ub((half,), "float32")
            visible = T.alloc_ub((half,), "float32")
            columns = T.alloc_ub((math.gcd(block_N, _LANES),), "float32")
            softmax = OnlineSoftmax(p.scale, mine, out, total, peak, decay, added, visible, columns)
            if not always_full:
                T.tile.createvecindex(columns, 0)

            steps = T.alloc_var("int32", 0)
            for turn in T.serial(schedule.turns(tables, cid)):
                steps += steps_of(schedule.task(tables, cid, turn))
            all_steps, next_turn, next_number = T.max(steps, 0), T.alloc_var("int32", 0), T.alloc_var("int32", 0)

            for _ in T.Pipelined(all_steps, num_stages=stages):
                turn, number = T.max(next_turn, 0), T.max(next_number, 0)
                task = schedule.task(tables, cid, turn)
                is_last = number + 1 == steps_of(task)
                next_turn = T.if_then_else(is_last, turn + 1, turn)
                next_number = T.if_then_else(is_last, 0, number + 1)
                first_key = number * block_N
                is_masked = False if always_full else task.span(0, block_M)[0] < first_key + block_N
                step = Step(task, first_key, number == 0, is_masked)

                if step.is_first:
                    T.copy(Q[task.matrix, task.row, 0], q_l1)
                if blocks.streamed:
                    streamed_step(step, q_l1, k, v, softmax, mine, (workspace_s, workspace_p, workspace_u, cid))
                else:
                    copied_step(step, q_l1, k, v, softmax, mine)
                if splits == 1 and is_last:
                    store_rows(out, total, Out, task.matrix, task.row + mine, blocks.out_strip)

            if splits > 1:  # each core has had one task, which is one part of the keys of a block of queries
                with T.Scope("V"):
                    slot = vid * cores + cid
                    T.copy(out, part_outs[slot, :, :])
                    T.copy(total, part_totals[slot, :])
                    T.copy(peak, part_peaks[slot, :])
                    T.set_cross_flag("mte3", _PARTS_STORED, mode=_ALL_VECTOR_CORES)
                    T.wait_cross_flag(_PARTS_STORED)
                    if cid % splits == 0:
                        own, stored = schedule.task(tables, cid, 0), (part_outs, part_totals, part_peaks)
                        merge_parts(stored, slot, splits, p.scale, Out, own.matrix, own.row + mine)

    return main
