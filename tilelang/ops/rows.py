"""Softmax and the norms, over the rows of a matrix. They are whole-tensor kernels, which the compiler fuses and tiles.

Every statistic and intermediate is float32.
"""

from typing import Any

import tilelang.language as T
from tilelang.errors import ArgumentError
from tilelang.ops.factory import FLOATS, Operator, Target, element_type, finite_number, whole_number
from tilelang.runtime.kernel import JITKernel


def _matrix(M: Any, N: Any, dtype: Any) -> tuple[int, int, str]:
    return whole_number("M", M), whole_number("N", N), element_type("dtype", dtype, FLOATS).long_name


def _epsilon(eps: Any) -> float:
    if finite_number("eps", eps) < 0:
        raise ArgumentError(f"eps is {eps}; it must be at least 0")
    return float(eps)


@Operator
def softmax(target: Target, M: int, N: int, dtype: Any = "float16") -> JITKernel:
    """`kernel(x)` is the softmax of each row."""
    M, N, dtype = _matrix(M, N, dtype)

    @T.prim_func
    def main(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)) -> None:
        peak = T.alloc_global((M,), "float32")
        powers = T.alloc_global((M, N), "float32")
        total = T.alloc_global((M,), "float32")
        for i, j in T.Parallel(M, N):
            powers[i, j] = x[i, j]
        T.reduce_max(powers, peak, dim=-1)
        for i, j in T.Parallel(M, N):
            powers[i, j] = T.exp(powers[i, j] - peak[i])
        T.reduce_sum(powers, total, dim=-1)
        for i, j in T.Parallel(M, N):
            y[i, j] = powers[i, j] * (1 / total[i])

    return target.compile("softmax", main, "y")


@Operator
def layer_norm(target: Target, M: int, N: int, dtype: Any = "float16", *, eps: float = 1e-5) -> JITKernel:
    """`kernel(x, weight, bias)` gives each row a mean of 0 and a variance of 1, then scales and shifts each column."""
    (M, N, dtype), eps = _matrix(M, N, dtype), _epsilon(eps)

    @T.prim_func
    def main(
        x: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        bias: T.Tensor((N,), dtype),
        y: T.Tensor((M, N), dtype),
    ) -> None:
        total = T.alloc_global((M,), "float32")
        centred = T.alloc_global((M, N), "float32")
        squares = T.alloc_global((M, N), "float32")
        spread = T.alloc_global((M,), "float32")
        for i, j in T.Parallel(M, N):
            centred[i, j] = x[i, j]
        T.reduce_sum(centred, total, dim=-1)
        for i, j in T.Parallel(M, N):  # centred first, since E[x^2] - E[x]^2 cancels when the mean is large
            centred[i, j] = centred[i, j] - total[i] / N
            squares[i, j] = centred[i, j] * centred[i, j]
        T.reduce_sum(squares, spread, dim=-1)
        for i, j in T.Parallel(M, N):
            y[i, j] = centred[i, j] * (1 / T.sqrt(spread[i] / N + eps)) * T.float32(weight[j]) + T.float32(bias[j])

    return target.compile("layer_norm", main, "y")


@Operator
def rms_norm(target: Target, M: int, N: int, dtype: Any = "float16", *, eps: float = 1e-6) -> JITKernel:
    """`kernel(x, weight)` divides each row by its root mean square, then scales each column."""
    (M, N, dtype), eps = _matrix(M, N, dtype), _epsilon(eps)

    @T.prim_func
    def main(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)) -> None:
        squares = T.alloc_global((M, N), "float32")
        total = T.alloc_global((M,), "float32")
        for i, j in T.Parallel(M, N):
            squares[i, j] = T.float32(x[i, j]) * T.float32(x[i, j])
        T.reduce_sum(squares, total, dim=-1)
        for i, j in T.Parallel(M, N):
            y[i, j] = T.float32(x[i, j]) * (1 / T.sqrt(total[i] / N + eps)) * T.float32(weight[j])

    return target.compile("rms_norm", main, "y")
