"""The text and the interpreter serve for the IR after each pass."""

import numpy as np
import pytest

import tilelang.language as T
from compiler.interpreter import interpret
from compiler.ir.text import format_kernel, parse_kernel
from compiler.options import Options
from compiler.pipeline import PIPELINE, compile_kernel
from isa_spec.platform import load_platform

A_TYPE, B_TYPE, C_TYPE = T.Tensor((40, 70), "float16"), T.Tensor((70, 50), "float16"), T.Tensor((40, 50))


@T.prim_func
def whole_tensors(A: A_TYPE, B: B_TYPE, C: C_TYPE):
    product = T.alloc_global((40, 50), "float32")
    T.gemm(A, B, product, clear_accum=True)
    for i, j in T.Parallel(40, 50):
        C[i, j] = T.max(product[i, j], 0) + i


@T.prim_func
def tiles(A: A_TYPE, B: B_TYPE, C: C_TYPE):
    with T.Kernel(1):
        a, b = T.alloc_shared((48, 32), "float16"), T.alloc_shared((32, 32), "float16")
        c = T.alloc_fragment((48, 32), "float32")
        for column in T.Pipelined(2, num_stages=2):
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, column * 32], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(48, 32):
                C[i, column * 32 + j] = T.max(c[i, j], 0) + i


@pytest.mark.parametrize(("func", "chip"), [(whole_tensors, "A3"), (tiles, "A3"), (tiles, "A5")], ids=str)
def test_each_stage_reads_back_and_means_the_same(func, chip):
    platform, stages = load_platform(chip), {}
    compile_kernel(func.kernel, Options(platform), stages.__setitem__)
    assert len(stages) == len(PIPELINE) + 1
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (40, 70)), rng.integers(-3, 4, (70, 50))
    for kernel, name in {kernel: name for name, kernel in reversed(stages.items())}.items():
        assert parse_kernel(format_kernel(kernel)) == kernel, name
        c = np.zeros((40, 50), np.float32)
        interpret(kernel, {"A": np.float16(a), "B": np.float16(b), "C": c}, {}, platform.arch)
        np.testing.assert_array_equal(c, np.maximum(a @ b, 0) + np.arange(40)[:, None], name)
