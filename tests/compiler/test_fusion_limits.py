"""Awkward whole-tensor programs against the IR interpreter, which neither fuses nor tiles."""

import numpy as np
import pytest

import tilelang.language as T
from compiler.interpreter import interpret
from compiler.ir.nodes import Buffer
from tests.compiler.kernels import build, whole_numbers

F16, F32 = "float16", "float32"


@T.prim_func
def slices_of_tensors(A: T.Tensor((100, 90), F16), B: T.Tensor((90, 120), F16), C: T.Tensor((100, 120), F32)):
    T.gemm(A[10:70, 5:55], B[7:57, 20:97], C[3:63, 11:88], clear_accum=True)


@T.prim_func
def a_result_that_its_epilogue_rewrites(
    A: T.Tensor((100, 90), F16),
    B: T.Tensor((90, 120), F16),
    C: T.Tensor((100, 120), F32),
    D: T.Tensor((100, 120), F16),
    s: T.float32,
):
    T.gemm(A, B, C)
    for i, j in T.Parallel(100, 120):
        D[i, j] = C[i, j] * s + D[i, j]
    for i, j in T.Parallel(100, 120):
        C[i, j] = T.if_then_else(i > j, C[i, j], -1)


@T.prim_func
def nothing_at_all(A: T.Tensor((0, 90), F16), C: T.Tensor((0, 90), F16)):
    for i, j in T.Parallel(0, 90):
        C[i, j] = A[i, j]


@T.prim_func
def an_empty_sum(A: T.Tensor((20, 0), F16), B: T.Tensor((0, 30), F16), C: T.Tensor((20, 30), F32)):
    T.gemm(A, B, C, clear_accum=True)


@T.prim_func
def a_quantised_layer(
    A: T.Tensor((300, 77), "int8"),
    B: T.Tensor((50, 77), "int8"),
    s: T.Tensor(50, F32),
    t: T.Tensor(300, F32),
    C: T.Tensor((300, 50), F16),
):
    acc = T.alloc_global((300, 50), "int32")
    T.gemm(A, B, acc, transpose_B=True, clear_accum=True)
    for i, j in T.Parallel(300, 50):
        C[i, j] = acc[i, j] * s[j] * t[i]


@T.prim_func
def one_intermediate_with_many_readers(
    A: T.Tensor((64, 40), F32), C: T.Tensor((64, 80), F32), D: T.Tensor((40, 64), F32), E: T.Tensor(64 * 40, F32)
):
    t = T.alloc_global((64, 40), F32)
    for i, j in T.Parallel(64, 40):
        t[i, j] = A[i, j] + 1
    for i, j in T.Parallel(64, 40):
        C[i, j] = t[i, j]
        C[i, j + 40] = t[i, j] * 2
    for i, j in T.Parallel(40, 64):
        D[i, j] = t[j, i]
    for i, j in T.Parallel(64, 40):
        E[i * 40 + j] = t[63 - i, j]
    for i, j in T.Parallel(64, 40):
        A[i, j] = t[i, j] * t[i, j]


@T.prim_func
def a_prologue_and_a_narrow_product(A: T.Tensor((70, 70), F16), C: T.Tensor((70, 70), F32)):
    t = T.alloc_global((70, 70), F16)
    u = T.alloc_global((70, 70), F16)
    for i, j in T.Parallel(70, 70):
        t[i, j] = A[i, j] - 1
    T.gemm(t, A, u, clear_accum=True)
    for i, j in T.Parallel(70, 70):
        C[i, j] = u[i, j] + t[i, j]
    for i, j in T.Parallel(70, 70):
        A[i, j] = C[i, j]


@T.prim_func
def unit_axes_and_odd_types(
    A: T.Tensor((3, 1, 5000, 1), "int64"),
    B: T.Tensor((3, 1, 5000, 1), "uint8"),
    C: T.Tensor((3, 1, 5000, 1), "bool"),
    x: T.Tensor((1,), F32),
):
    for i, j, k, m in T.Parallel(3, 1, 5000, 1):
        B[i, j, k, m] = A[i, j, k, m] * 3
        C[i, j, k, m] = A[i, j, k, m] > 0
    x[0] = x[0] + 1


@T.prim_func
def a_stencil_over_some_rows(A: T.Tensor((200, 300), F32), C: T.Tensor((200, 300), F32), n: T.int32):
    for i, j in T.Parallel(n, 299):
        x = A[i, j + 1] - A[i, j]
        C[i, j] = x * x + x


@T.prim_func
def one_column(A: T.Tensor((33, 20), F16), B: T.Tensor((20, 1), F16), C: T.Tensor((33, 1), F32), b: T.Tensor(33, F32)):
    T.gemm(A, B, C, clear_accum=True)
    for i, j in T.Parallel(33, 1):
        C[i, j] += b[i]


@T.prim_func
def branches_and_inner_loops(A: T.Tensor((50, 60), F32), C: T.Tensor((50, 60), F32)):
    t = T.alloc_global((50, 60), F32)
    T.fill(t, 0)
    for i, j in T.Parallel(50, 60):
        if A[i, j] > 0:
            t[i, j] = A[i, j]
    for i, j in T.Parallel(50, 60):
        for k in range(3):
            t[i, j] += A[k, j]
    for i, j in T.Parallel(50, 60):
        C[i, j] = t[i, j]


LAUNCHES = {
    slices_of_tensors: 1,
    a_result_that_its_epilogue_rewrites: 1,
    nothing_at_all: 1,
    an_empty_sum: 1,
    a_quantised_layer: 1,
    one_intermediate_with_many_readers: 2,
    a_prologue_and_a_narrow_product: 3,
    unit_axes_and_odd_types: 2,
    a_stencil_over_some_rows: 1,
    one_column: 1,
    branches_and_inner_loops: 1,
}


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("func", LAUNCHES, ids=lambda func: func.name)
def test_the_result_is_that_of_the_statements_in_turn(func, opt_level):
    params = func.kernel.params
    tensors = {p.name: whole_numbers(p.dims, p.dtype.numpy, n) for n, p in enumerate(params) if isinstance(p, Buffer)}
    scalars = {p.name: 77 for p in params if p.name not in tensors}
    expected = {name: tensor.copy() for name, tensor in tensors.items()}
    interpret(func.kernel, expected, scalars)
    kernel = build(func, None, opt_level=opt_level)
    kernel(**tensors, **scalars)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor, expected[name], name)
    assert not opt_level or len(kernel.listing.launches) == LAUNCHES[func]
