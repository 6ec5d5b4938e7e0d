"""Whole-tensor kernels as a user would write them, each with its meaning in NumPy. The last tensor is the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilelang.language as T

EPSILON = 1e-5


@dataclass(frozen=True)
class Program:
    family: str
    write: Callable[..., T.PrimFunc]
    """From the sizes and a dtype."""
    reference: Callable[..., np.ndarray]
    """From the inputs, in float64."""


PROGRAMS: dict[str, Program] = {}


def program(family: str, reference: Callable[..., np.ndarray]) -> Callable[[Any], Any]:
    def register(write: Callable[..., T.PrimFunc]) -> Callable[..., T.PrimFunc]:
        PROGRAMS[write.__name__] = Program(family, write, reference)
        return write

    return register


@program("elementwise", lambda a, b: a + b)
def add(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), B: T.Tensor((M, N), dtype), C: T.Tensor((M, N), dtype)):
        for i, j in T.Parallel(M, N):
            C[i, j] = A[i, j] + B[i, j]

    return main


@program("elementwise", lambda a, bias: a + bias)
def add_row(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), bias: T.Tensor((N,), dtype), C: T.Tensor((M, N), dtype)):
        for i, j in T.Parallel(M, N):
            C[i, j] = A[i, j] + bias[j]

    return main


@program("elementwise", lambda a, scale: a * scale[:, None])
def scale_rows(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), scale: T.Tensor((M,), dtype), C: T.Tensor((M, N), dtype)):
        for i, j in T.Parallel(M, N):
            C[i, j] = A[i, j] * scale[i]

    return main


@program("elementwise", lambda x, scale, shift: np.maximum(x * scale[:, None, None] + shift[:, None, None], 0))
def channel_affine(B: int, C: int, H: int, W: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(
        X: T.Tensor((B, C, H, W), dtype),
        scale: T.Tensor((C,), dtype),
        shift: T.Tensor((C,), dtype),
        Y: T.Tensor((B, C, H, W), dtype),
    ):
        for b, c, h, w in T.Parallel(B, C, H, W):
            Y[b, c, h, w] = T.max(X[b, c, h, w] * scale[c] + shift[c], 0)

    return main


@program("elementwise", lambda x: x / (1 + np.exp(-1.595769 * (x + 0.044715 * x**3))))
def gelu(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        for i, j in T.Parallel(M, N):
            x = T.float32(X[i, j])
            Y[i, j] = x / (1 + T.exp(-1.595769 * (x + 0.044715 * x * x * x)))

    return main


@program("elementwise", lambda gate, up: gate / (1 + np.exp(-gate)) * up)
def swiglu(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(gate: T.Tensor((M, N), dtype), up: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        active = T.alloc_global((M, N), "float32")
        for i, j in T.Parallel(M, N):
            active[i, j] = T.float32(gate[i, j]) * T.sigmoid(T.float32(gate[i, j]))
        for i, j in T.Parallel(M, N):
            Y[i, j] = active[i, j] * up[i, j]

    return main


@program("elementwise", lambda x: x.T)
def transpose(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((N, M), dtype)):
        for i, j in T.Parallel(M, N):
            Y[j, i] = X[i, j]

    return main


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@program("softmax", _softmax)
def softmax(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        peak = T.alloc_global((M,), dtype)
        powers = T.alloc_global((M, N), "float32")
        total = T.alloc_global((M,), "float32")
        T.reduce_max(X, peak, dim=-1)
        for i, j in T.Parallel(M, N):
            powers[i, j] = T.exp(T.float32(X[i, j]) - peak[i])
        T.reduce_sum(powers, total, dim=-1)
        for i, j in T.Parallel(M, N):
            Y[i, j] = powers[i, j] / total[i]

    return main


@program("softmax", lambda x: np.log(_softmax(x)))
def log_softmax(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        peak = T.alloc_global((M, 1), "float32")
        powers = T.alloc_global((M, N), "float32")
        total = T.alloc_global((M, 1), "float32")
        T.reduce_max(X, peak, dim=1)
        for i, j in T.Parallel(M, N):
            powers[i, j] = T.exp(X[i, j] - peak[i, 0])
        T.reduce_sum(powers, total, dim=1)
        for i, j in T.Parallel(M, N):
            Y[i, j] = X[i, j] - peak[i, 0] - T.log(total[i, 0])

    return main


@program("softmax", lambda scores, mask: _softmax(scores * 0.125 + mask))
def masked_softmax(H: int, S: int, L: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(scores: T.Tensor((H, S, L), dtype), mask: T.Tensor((S, L), dtype), P: T.Tensor((H, S, L), dtype)):
        x = T.alloc_global((H, S, L), "float32")
        peak = T.alloc_global((H, S), "float32")
        total = T.alloc_global((H, S), "float32")
        for h, i, j in T.Parallel(H, S, L):
            x[h, i, j] = T.float32(scores[h, i, j]) * 0.125 + mask[i, j]
        T.reduce_max(x, peak, dim=2)
        for h, i, j in T.Parallel(H, S, L):
            x[h, i, j] = T.exp(x[h, i, j] - peak[h, i])
        T.reduce_sum(x, total, dim=2)
        for h, i, j in T.Parallel(H, S, L):
            P[h, i, j] = x[h, i, j] / total[h, i]

    return main


def _layer_norm(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON) * gamma + beta


@program("norm", _layer_norm)
def layer_norm(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        gamma: T.Tensor((N,), dtype),
        beta: T.Tensor((N,), dtype),
        Y: T.Tensor((M, N), dtype),
    ):
        mean = T.alloc_global((M,), "float32")
        squares = T.alloc_global((M, N), "float32")
        variance = T.alloc_global((M,), "float32")
        T.reduce_sum(X, mean, dim=-1)
        for i in T.Parallel(M):
            mean[i] = mean[i] / N
        for i, j in T.Parallel(M, N):
            squares[i, j] = (X[i, j] - mean[i]) * (X[i, j] - mean[i])
        T.reduce_sum(squares, variance, dim=-1)
        for i, j in T.Parallel(M, N):
            Y[i, j] = (X[i, j] - mean[i]) * T.rsqrt(variance[i] / N + EPSILON) * gamma[j] + beta[j]

    return main


@program("norm", lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weight)
def rms_norm(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)):
        squares = T.alloc_global((M, N), "float32")
        total = T.alloc_global((M,), "float32")
        for i, j in T.Parallel(M, N):
            squares[i, j] = T.float32(X[i, j]) * T.float32(X[i, j])
        T.reduce_sum(squares, total, dim=-1)
        for i, j in T.Parallel(M, N):
            Y[i, j] = X[i, j] / T.sqrt(total[i] / N + EPSILON) * weight[j]

    return main


@program("norm", lambda x: x.mean(0))
def column_mean(M: int, N: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), mean: T.Tensor((N,), "float32")):
        T.reduce_sum(X, mean, dim=0)
        for j in T.Parallel(N):
            mean[j] = mean[j] / M

    return main


@program("matmul", lambda a, b: a @ b)
def matmul(M: int, N: int, K: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        T.gemm(A, B, C, clear_accum=True)

    return main


@program("matmul", lambda x, weights, bias: np.maximum(x @ weights.T + bias, 0))
def linear_relu(M: int, N: int, K: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(
        X: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K), dtype),
        bias: T.Tensor((N,), "float32"),
        Y: T.Tensor((M, N), dtype),
    ):
        acc = T.alloc_global((M, N), "float32")
        T.gemm(X, W, acc, transpose_B=True, clear_accum=True)
        for i, j in T.Parallel(M, N):
            Y[i, j] = T.max(acc[i, j] + bias[j], 0)

    return main


@program("matmul", lambda a, b: a @ b)
def batch_matmul(batch: int, M: int, N: int, K: int, dtype: str) -> T.PrimFunc:
    @T.prim_func
    def main(A: T.Tensor((batch, M, K), dtype), B: T.Tensor((batch, K, N), dtype), C: T.Tensor((batch, M, N), dtype)):
        T.gemm(A, B, C, clear_accum=True)

    return main
