"""The kernel of `flash_attention`. Each step takes one block of a task's keys through four stages:

    cube: S = Q K^T    vector: P = exp(S - peak)    cube: U = P V    vector: O = O * decay + U

A core runs the steps of all its tasks as one pipelined loop, so the compiler starts the next step's first two stages
before this one's last two, from one task into the next. Each vector core has half of a task's rows.
"""

import math
from dataclasses import dataclass
from typing import Any

import tilelang.language as T
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS
from tilelang.ops.attention_tasks import Attention, DenseTasks, SparseTasks, Tables, Task

_NO_PEAK = -1e38  # finite, so that a row with every key masked gives exp(-inf) and not exp(NaN)
_BAND = 128  # rows of scores that the cube core stores while it multiplies the next


@dataclass(frozen=True)
class Blocks:
    """A step is `block_M` queries by `block_N` keys.

    If UB holds its scores, they are copied straight between the cores: over the direct paths on a 950, and through the
    compiler's own workspace on A2. A longer step is `streamed` through workspaces, `chunk` keys at a time on the cube
    core and `strip` rows at a time on a vector core, and so moves U and O less often.
    """

    block_M: int
    block_N: int
    chunk: int
    strip: int

    @property
    def streamed(self) -> bool:
        return self.chunk < self.block_N


def attention_kernel(p: Attention, blocks: Blocks, schedule: DenseTasks | SparseTasks, stages: int) -> T.PrimFunc:
    block_M, block_N, chunk, strip = blocks.block_M, blocks.block_N, blocks.chunk, blocks.strip
    dtype, score_dtype, dim, cores = p.dtype.long_name, p.score_dtype.long_name, p.dim, schedule.cores
    width, half = round_up(dim, FRACTAL_ROWS), block_M // 2
    band = math.gcd(block_M, _BAND) if block_M > _BAND else block_M
    out_strip = math.gcd(half, max(2048 // width // 8 * 8, 8)) if blocks.streamed else half
    run = math.gcd(schedule.run or chunk, chunk)
    always_full = isinstance(schedule, DenseTasks) and not (p.varlen or p.page_size or p.causal or p.seq_kv % block_N)

    def run_of(X: Any, task: Task, key: Any) -> Any:
        entry, head, start = task.locate(key)
        return X[entry, head, start : start + (run if always_full else T.clamp(task.keys - key, 0, run)), :]

    @T.macro
    def load_keys(X: Any, tile: Any, task: Task, first: Any) -> None:
        """A chunk of K or V. Zeros stand for the keys past the task's last, which may hold anything."""
        if run == chunk:
            T.copy(run_of(X, task, first), tile)
        else:
            for piece in T.serial(chunk // run):
                T.copy(run_of(X, task, first + piece * run), tile[piece * run : (piece + 1) * run, :])

    @T.macro
    def weigh(s: Any, weights: Any, rows: Any, top: Any, is_masked: Any) -> None:
        """The online softmax of a strip of scores, whose first row is number `top` of this core's."""
        block_peak = T.alloc_ub((strip,), "float32")
        if is_masked:
            for i, j in T.Parallel(strip, block_N):
                s[i, j] = T.if_then_else(rows.columns[j] < rows.visible[top + i], s[i, j], -T.infinity("float32"))
        T.reduce_max(s, block_peak, dim=-1)
        for i in T.Parallel(strip):
            rows.peak[top + i] = T.max(rows.peak[top + i], block_peak[i] * p.scale)
        for i, j in T.Parallel(strip, block_N):
            s[i, j] = s[i, j] * p.scale
            s[i, j] = s[i, j] - rows.peak[top + i]
            s[i, j] = T.exp(s[i, j])
            weights[i, j] = s[i, j]
        T.reduce_sum(s, rows.added[top : top + strip], dim=-1)

    @T.macro
    def accumulate(update: Any, out: Any, rows: Any, top: Any, step: Any) -> None:
        if step == 0:
            T.copy(update, out[top : top + out_strip, :])
        else:
            for i, j in T.Parallel(out_strip, width):
                out[top + i, j] = out[top + i, j] * rows.decay[top + i]
                out[top + i, j] = out[top + i, j] + update[i, j]

    @T.macro
    def store(out: Any, total: Any, Out: Any, task: Task, vid: Any) -> None:
        result = T.alloc_ub((out_strip, width), dtype)
        for i in T.Parallel(half):  # the greatest weight is 1, so only a row that saw no key has a smaller total
            total[i] = 1 / T.max(total[i], 0.5)
        for i, j in T.Parallel(half, width):
            out[i, j] = out[i, j] * total[i]
        for part in T.serial(half // out_strip):
            T.copy(out[part * out_strip : (part + 1) * out_strip, :], result)
            T.copy(result, Out[task.matrix, task.row + vid * half + part * out_strip, 0])

    def steps_of(task: Task) -> Any:
        return T.max(T.ceildiv(task.keys, block_N), 1)

    def table(name: str) -> Any:
        return T.Tensor(schedule.tables[name].shape, "int32") if name in schedule.tables else None

    def workspace(cols: int, element: str) -> Any:
        return T.Tensor((cores, block_M, cols), element) if blocks.streamed else None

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
    ) -> None:
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            Q, Out = T.reshape(q, (p.matrices, p.rows, dim)), T.reshape(o, (p.matrices, p.rows, dim))
            tables = Tables(block_table, q_lens, kv_lens, first_tasks, tasks, key_blocks)
            q_l1 = T.alloc_L1((block_M, dim), dtype)
            k_l1 = T.alloc_L1((chunk, dim), dtype)
            v_l1 = T.alloc_L1((chunk, dim), dtype)
            p_l1 = T.alloc_L1((block_M, chunk), dtype)
            s_l0c = T.alloc_L0C((band, chunk), "float32")
            u_l0c = T.alloc_L0C((block_M, width), "float32")
            s = T.alloc_ub((strip, block_N), "float32")
            arrived = s if score_dtype == "float32" else T.alloc_ub((strip, block_N), score_dtype)
            weights = T.alloc_ub((strip, block_N), dtype)
            update = T.alloc_ub((out_strip, width), "float32")
            out = T.alloc_ub((half, width), "float32")
            total = T.alloc_ub((half,), "float32")
            peak = T.alloc_ub((half,), "float32")
            decay = T.alloc_ub((half,), "float32")
            added = T.alloc_ub((half,), "float32")
            visible = T.alloc_ub((half,), "float32")
            columns = T.alloc_ub((block_N,), "float32")
            rows = _Rows(peak, decay, added, visible, columns)
            if not always_full:
                T.tile.createvecindex(columns, 0)

            counted = T.alloc_var("int32", 0)
            for turn in T.serial(schedule.turns(tables, cid)):
                counted += steps_of(schedule.task(tables, cid, turn))
            steps, next_turn, next_step = counted + 0, T.alloc_var("int32", 0), T.alloc_var("int32", 0)

            for _ in T.Pipelined(steps, num_stages=stages):
                turn, step = T.max(next_turn, 0), T.max(next_step, 0)
                task = schedule.task(tables, cid, turn)
                first, is_last = step * block_N, step + 1 == steps_of(task)
                next_turn, next_step = T.if_then_else(is_last, turn + 1, turn), T.if_then_else(is_last, 0, step + 1)
                is_masked = False if always_full else task.common < first + block_N
                # A run-time count, which also keeps cross-core sync from pairing chunks with strips one to one.
                chunks = T.clamp(T.ceildiv(task.keys - first, chunk), 1, block_N // chunk)
                mine = vid * half

                if step == 0:
                    T.copy(Q[task.matrix, task.row, 0], q_l1)
                if blocks.streamed:
                    for c in T.Pipelined(chunks, num_stages=2):
                        load_keys(k, k_l1, task, first + c * chunk)
                        for b in T.Pipelined(block_M // band, num_stages=2):
                            T.gemm_v0(q_l1[b * band : (b + 1) * band, :], k_l1, s_l0c, transpose_B=True, init=True)
                            T.copy(s_l0c, workspace_s[cid, b * band, c * chunk])
                else:
                    load_keys(k, k_l1, task, first)
                    T.gemm_v0(q_l1, k_l1, s_l0c, transpose_B=True, init=True)
                    T.copy(s_l0c[mine : mine + half, :], s)

                if step == 0:
                    T.tile.fill(peak, _NO_PEAK)
                if is_masked:
                    for i in T.Parallel(half):
                        visible[i] = task.visible(mine + i) - first
                T.copy(peak, decay)
                if blocks.streamed:
                    for part in T.Pipelined(half // strip, num_stages=2):
                        top, used = mine + part * strip, block_N if always_full else chunks * chunk
                        T.copy(workspace_s[cid, top, 0], arrived)  # any columns past `used` are masked
                        if arrived is not s:
                            T.copy(arrived, s)
                        weigh(s, weights, rows, part * strip, is_masked)
                        T.copy(weights[:, :used], workspace_p[cid, top : top + strip, :used])
                else:
                    weigh(s, weights, rows, 0, is_masked)
                    T.copy(weights, p_l1[mine : mine + half, :])
                for i in T.Parallel(half):
                    decay[i] = T.exp(decay[i] - peak[i])

                if blocks.streamed:
                    for c in T.Pipelined(chunks, num_stages=2):
                        T.copy(workspace_p[cid, 0, c * chunk], p_l1)
                        load_keys(v, v_l1, task, first + c * chunk)
                        T.gemm_v0(p_l1, v_l1, u_l0c, init=c == 0)
                    T.copy(u_l0c, workspace_u[cid, :, :])
                    for part in T.Pipelined(half // out_strip, num_stages=2):
                        T.copy(workspace_u[cid, mine + part * out_strip, 0], update)
                        accumulate(update, out, rows, part * out_strip, step)
                else:
                    load_keys(v, v_l1, task, first)
                    T.gemm_v0(p_l1, v_l1, u_l0c, init=True)
                    T.copy(u_l0c[mine : mine + half, :], update)
                    accumulate(update, out, rows, 0, step)
                if step == 0:
                    T.tile.fill(total, 0)
                for i in T.Parallel(half):
                    total[i] = total[i] * decay[i] + added[i]
                if is_last:
                    store(out, total, Out, task, vid)

    return main


@dataclass(frozen=True)
class _Rows:
    """What a vector core keeps for each of its rows."""

    peak: Any
    """The greatest scaled score so far."""
    decay: Any
    """exp(old peak - new peak), by which this step shrinks what earlier ones added."""
    added: Any
    """The sum of this step's weights."""
    visible: Any
    """How many of this step's keys the row sees, to be compared with `columns`, which numbers them."""
    columns: Any
