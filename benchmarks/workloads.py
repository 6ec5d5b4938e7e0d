"""The workloads that host speed is measured on, each with whole-array NumPy as its floor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import tilelang
import tilelang.language as T
from samples.flash_attention import flash_attention
from samples.matmul import matmul
from samples.softmax import softmax

AUTO_SYNC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: Callable[..., tilelang.JITKernel]
    inputs: tuple[np.ndarray, ...]
    floor: Callable[..., np.ndarray]

    def check(self, result: np.ndarray) -> None:
        np.testing.assert_allclose(np.asarray(result), self.floor(*self.inputs), rtol=1e-2, atol=1e-2)


def _random(count: int, *shape: int) -> tuple[np.ndarray, ...]:
    return tuple(np.random.default_rng(0).standard_normal((count, *shape), np.float32).astype(np.float16))


@tilelang.jit(out_idx=[-1], pass_configs=AUTO_SYNC)
def tiled_silu(size: int, tile: int = 8192):
    @T.prim_func
    def main(X: T.Tensor((size,), "float16"), Y: T.Tensor((size,), "float16")):
        with T.Kernel(size // (2 * tile), is_npu=True) as (cid, vid):
            x, y = T.alloc_ub(tile, "float16"), T.alloc_ub(tile, "float16")
            T.copy(X[(cid * 2 + vid) * tile], x)
            T.tile.mul(y, x, -1)
            T.tile.exp(y, y)
            T.tile.add(y, y, 1)
            T.tile.div(y, x, y)
            T.copy(y, Y[(cid * 2 + vid) * tile])

    return main


def _silu(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32)
    return (x / (1 + np.exp(-x))).astype(np.float16)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)


def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q.astype(np.float32) @ k.astype(np.float32).swapaxes(-1, -2)
    scores *= q.shape[-1] ** -0.5
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    return (scores @ v.astype(np.float32) / scores.sum(axis=-1, keepdims=True)).astype(np.float16)


def silu(scale: int = 1) -> Workload:
    size = scale << 20
    return Workload("W1 silu", lambda: tiled_silu(size), _random(1, size), _silu)


def gemm(scale: int = 1) -> Workload:
    a, b = *_random(1, 1024 * scale, 1024), *_random(1, 1024, 1024)
    return Workload("W2 matmul", lambda: matmul(M=1024 * scale), (a, b), _matmul)


def attention(scale: int = 1) -> Workload:
    return Workload("W3 attention", lambda: flash_attention(batch=scale), _random(3, scale, 4, 1024, 128), _attention)


@tilelang.jit(out_idx=[-1], platform="A5")
def thread_histogram(size: int, bins: int = 256):
    """A thread and an atomic add on GM for each value."""

    @T.prim_func
    def main(X: T.Tensor((size,), "int32"), Counts: T.Tensor((bins,), "int32")):
        with T.Kernel(1, threads=bins):
            Counts[T.get_thread_binding()] = 0
        with T.Kernel(size // 1024, threads=1024) as block:
            T.atomic_add(Counts[X[block * 1024 + T.get_thread_binding()]], 1)

    return main


def histogram(scale: int = 1) -> Workload:
    values = np.random.default_rng(0).integers(0, 256, scale << 20, np.int32)
    return Workload(
        "W4 histogram", lambda: thread_histogram(len(values)), (values,), partial(np.bincount, minlength=256)
    )


@tilelang.jit(out_idx=[-1], pass_configs=AUTO_SYNC)
def gathered_attention(queries: int, keys: int, chosen: int, dim: int):
    """Sparse attention at its least kind: a one-row copy, scalar loads and short vector work for every key."""

    @T.prim_func
    def main(
        Q: T.Tensor((queries, dim), "float32"),
        KV: T.Tensor((keys, dim), "float32"),
        Rows: T.Tensor((queries, chosen), "int32"),
        Out: T.Tensor((queries, dim), "float32"),
    ):
        with T.Kernel(queries // 2, is_npu=True) as (cid, vid):
            query = cid * 2 + vid
            rows = T.alloc_ub(chosen, "int32")
            q, row, work, out = (T.alloc_ub(dim, "float32") for _ in range(4))
            state, score = T.alloc_ub(8, "float32"), T.alloc_ub(1, "float32")
            peak = T.alloc_var("float32", init=-T.infinity("float32"))
            total = T.alloc_var("float32", init=0)
            T.copy(Rows[query, :], rows)
            T.copy(Q[query, :], q)
            T.tile.mul(q, q, dim**-0.5)
            T.tile.fill(out, 0)
            T.tile.fill(state, 0)
            for key in T.serial(chosen):
                T.copy(KV[rows[key], :], row)
                T.tile.mul(work, q, row)
                T.reduce_sum(work, score)
                highest = T.max(peak, score[0])
                state[0] = peak - highest
                state[1] = score[0] - highest
                T.tile.exp(state, state)
                decay, weight = state[0], state[1]
                T.tile.mul(out, out, decay)
                T.tile.axpy(out, row, weight)
                total = total * decay + weight
                peak = highest
            T.tile.div(out, out, total)
            T.copy(out, Out[query, :])

    return main


def _gathered(q: np.ndarray, kv: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return _attention(q[:, None], kv[rows], kv[rows])[:, 0]


def sparse_attention(scale: int = 1) -> Workload:
    queries, keys, chosen, dim = 16 * scale, 8192, 2048, 128
    rng = np.random.default_rng(0)
    inputs = (rng.standard_normal((n, dim), np.float32) for n in (queries, keys))
    rows = rng.integers(0, keys, (queries, chosen), np.int32)
    return Workload(
        "sparse attention", lambda: gathered_attention(queries, keys, chosen, dim), (*inputs, rows), _gathered
    )


def _softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x.astype(np.float32) - x.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float16)


def register_softmax(scale: int = 1) -> Workload:
    def kernel() -> tilelang.JITKernel:
        return tilelang.compile(softmax.__wrapped__(M=2048 * scale), -1, platform="A5", pass_configs=AUTO_SYNC)

    return Workload("softmax in registers", kernel, _random(1, 2048 * scale, 1024), _softmax)
