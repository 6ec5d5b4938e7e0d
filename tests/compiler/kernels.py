"""Kernels and inputs that several test files share."""

import importlib
from pathlib import Path

import ml_dtypes
import numpy as np

import tilelang
import tilelang.language as T

SAMPLES = Path(__file__).parents[2] / "samples"
AUTO_SYNC = {"tl.ascend_auto_sync": True}
AUTOMATIC = AUTO_SYNC | dict.fromkeys(
    ("tl.ascend_auto_cv_combine", "tl.ascend_auto_cross_core_sync", "tl.ascend_memory_planning"), True
)


def build(func, out=-1, **options):
    return tilelang.compile(func, out_idx=out, checks="error", **options)


def sample(name, options=None, **sizes):
    """A sample's kernel, compiled with other options."""
    factory = getattr(importlib.import_module(f"samples.{name}"), name)
    own = factory.__jit_impl__
    func = factory(**sizes).prim_func
    return build(func, own.out_idx, workspace_idx=own.workspace_idx, pass_configs=own.pass_configs, **options or {})


def mnemonics(kernel):
    """The spelling of each instruction in a kernel's listing."""
    return [line.split()[0] for line in kernel.get_kernel_source().splitlines() if line.startswith("    ")]


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def whole_numbers(shape, dtype, seed=0):
    """Products of these are exact in any order of summation."""
    dtype = ml_dtypes.bfloat16 if str(dtype) == "bfloat16" else dtype
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def scale_and_shift(M, N, dtype):
    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype), S: T.Tensor((M,), dtype), B: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)
    ):
        scaled = T.alloc_global((M, N), dtype)
        for i, j in T.Parallel(M, N):
            scaled[i, j] = X[i, j] * S[i]
        for i, j in T.Parallel(M, N):
            Y[i, j] = scaled[i, j] + B[j]

    return main


def dense(M, N, K, dtype):
    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((K, N), dtype),
        bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), dtype),
    ):
        acc = T.alloc_global((M, N), "float32")
        T.gemm(A, B, acc, clear_accum=True)
        for i, j in T.Parallel(M, N):
            C[i, j] = T.max(acc[i, j] + bias[j], 0)

    return main
