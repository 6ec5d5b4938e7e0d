"""Kernels with no T.Kernel, for which the compiler decides everything, against NumPy."""

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import build, dense, product, random, scale_and_shift, whole_numbers

SIZES = [(1, 1), (17, 33), (1000, 1000), (1024, 1024)]
FLOATS = ["float16", "float32"]


def gemm(M, N, K, dtype, out, transpose_a=False, transpose_b=False):
    a_shape, b_shape = (K, M) if transpose_a else (M, K), (N, K) if transpose_b else (K, N)

    @T.prim_func
    def main(A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((M, N), out)):
        T.gemm(A, B, C, transpose_A=transpose_a, transpose_B=transpose_b, clear_accum=True)

    return main


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SIZES, ids=str)
class TestEverySize:
    def test_elementwise(self, shape, dtype):
        @T.prim_func
        def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype), C: T.Tensor(shape, dtype)):
            for i, j in T.Parallel(*shape):
                C[i, j] = A[i, j] * B[i, j] - A[i, j]

        a, b = random((2, *shape), dtype)
        np.testing.assert_array_equal(build(main)(a, b), a * b - a)

    def test_broadcasts(self, shape, dtype):
        x, s, b = random(shape, dtype), random(shape[0], dtype, 1), random(shape[1], dtype, 2)
        np.testing.assert_array_equal(build(scale_and_shift(*shape, dtype))(x, s, b), x * s[:, None] + b)

    def test_gemm(self, shape, dtype):
        (m, n), k = shape, shape[1]
        a, b = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, 1)
        np.testing.assert_array_equal(build(gemm(m, n, k, dtype, "float32"))(a, b), product(a, b))

    def test_gemm_with_epilogue(self, shape, dtype):
        (m, n), k = shape, shape[0]
        a, b, bias = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, 1), whole_numbers(n, "float32", 2) / 8
        expected = np.maximum(product(a, b).astype(np.float32) + bias, 0).astype(dtype)
        np.testing.assert_array_equal(build(dense(m, n, k, dtype))(a, b, bias), expected)


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize("transposes", [(False, False), (True, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "out"), [("float16", "float16"), ("bfloat16", "float32"), ("float32", "float32"), ("int8", "int32")]
)
def test_gemm_of_every_type_stored_either_way(dtype, out, transposes, platform):
    m, n, k = 75, 141, 295
    a, b = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, 1)
    stored = [np.ascontiguousarray(x.T) if transposed else x for x, transposed in zip((a, b), transposes, strict=True)]
    result = build(gemm(m, n, k, dtype, out, *transposes), platform=platform)(*stored)
    np.testing.assert_array_equal(result, product(a, b))


@pytest.mark.parametrize("shape", [(1, 300, 70), (300, 1, 70), (1, 1, 5000), (70, 300, 1), (3, 5000, 40)], ids=str)
@pytest.mark.parametrize("opt_level", [0, 1])
def test_skinny_epilogues(shape, opt_level):
    m, n, k = shape
    a, b, bias = whole_numbers((m, k), "float32"), whole_numbers((k, n), "float32", 1), whole_numbers(n, "float32", 2)
    result = build(dense(m, n, k, "float32"), opt_level=opt_level)(a, b, bias)
    np.testing.assert_array_equal(result, np.maximum(product(a, b) + bias, 0))


def test_gemm_adds_to_its_result_unless_told_to_clear_it():
    @T.prim_func
    def main(A: T.Tensor((50, 70), "float16"), B: T.Tensor((70, 90), "float16"), C: T.Tensor((50, 90), "float32")):
        T.gemm(A, B, C)

    a, b, c = (
        whole_numbers((50, 70), "float16"),
        whole_numbers((70, 90), "float16", 1),
        whole_numbers((50, 90), "float32", 2),
    )
    expected = product(a, b) + c
    build(main, None)(a, b, c)
    np.testing.assert_array_equal(c, expected)


def test_a_clear_before_a_gemm_becomes_part_of_it():
    @T.prim_func
    def main(A: T.Tensor((50, 70), "float16"), B: T.Tensor((70, 90), "float16"), C: T.Tensor((50, 90), "float32")):
        T.fill(C, 0)
        T.gemm(A, B, C)

    a, b, c = whole_numbers((50, 70), "float16"), whole_numbers((70, 90), "float16", 1), np.ones((50, 90), np.float32)
    kernel = build(main, None)
    kernel(a, b, c)
    np.testing.assert_array_equal(c, product(a, b))
    assert kernel.get_kernel_source().count(".launch") == 1


@pytest.mark.parametrize("b_shape", [(2, 3, 40, 50), (40, 50)], ids=str)
def test_leading_axes_are_a_batch(b_shape):
    @T.prim_func
    def main(
        A: T.Tensor((2, 3, 30, 40), "float16"), B: T.Tensor(b_shape, "float16"), C: T.Tensor((2, 3, 30, 50), "float32")
    ):
        T.gemm(A, B, C, clear_accum=True)
        for x, y, i, j in T.Parallel(2, 3, 30, 50):
            C[x, y, i, j] = C[x, y, i, j] * 2 + y

    a, b = whole_numbers((2, 3, 30, 40), "float16"), whole_numbers(b_shape, "float16", 1)
    np.testing.assert_array_equal(build(main)(a, b), product(a, b) * 2 + np.arange(3)[:, None, None])


def test_two_layers_pass_their_result_through_gm():
    @T.prim_func
    def main(
        X: T.Tensor((70, 33), "float16"),
        W1: T.Tensor((33, 90), "float16"),
        W2: T.Tensor((90, 20), "float16"),
        Y: T.Tensor((70, 20), "float32"),
    ):
        acc, hidden = T.alloc_global((70, 90), "float32"), T.alloc_global((70, 90), "float16")
        T.gemm(X, W1, acc, clear_accum=True)
        for i, j in T.Parallel(70, 90):
            hidden[i, j] = T.max(acc[i, j], 0)
        T.gemm(hidden, W2, Y, clear_accum=True)

    x, w1, w2 = (whole_numbers(shape, "float16", n) for n, shape in enumerate([(70, 33), (33, 90), (90, 20)]))
    np.testing.assert_array_equal(build(main)(x, w1, w2), product(np.maximum(product(x, w1), 0), w2))


def test_one_kernel_serves_every_symbolic_size():
    m, n, k = (T.symbolic(name) for name in "mnk")
    layer, shift = build(dense(m, n, k, "float16")), build(scale_and_shift(m, n, "float32"))
    for rows, cols, depth in [(1, 1, 1), (130, 257, 300), (17, 1100, 64)]:
        a, b, bias = (
            whole_numbers((rows, depth), "float16"),
            whole_numbers((depth, cols), "float16", 1),
            whole_numbers(cols, "float32"),
        )
        np.testing.assert_array_equal(layer(a, b, bias), np.maximum(product(a, b) + bias, 0))
        x, s = random((rows, cols), "float32"), random(rows, "float32", 1)
        np.testing.assert_array_equal(shift(x, s, bias), x * s[:, None] + bias)


def test_indices_that_are_not_simple():
    @T.prim_func
    def main(A: T.Tensor((37, 70), "float32"), rows: T.Tensor((70,), "int32"), C: T.Tensor((70, 35), "float32")):
        for i, j in T.Parallel(70, 35):
            C[i, j] = A[j, i] + A[rows[i], 2 * j] + T.if_then_else(j >= 3, A[0, j - 3], 0) + A[1, 1] + i * j

    a, rows = whole_numbers((37, 70), "float32"), np.random.default_rng(0).integers(0, 37, 70, np.int32)
    expected = a.T[:, :35] + a[rows, ::2] + np.r_[0, 0, 0, a[0, :32]] + a[1, 1] + np.outer(range(70), range(35))
    np.testing.assert_array_equal(build(main)(a, rows), expected)


def test_a_conditional_store_leaves_other_elements_alone():
    @T.prim_func
    def main(A: T.Tensor((90, 130), "float32")):
        for i, j in T.Parallel(90, 130):
            if j > i and A[i, j] < 0:
                A[i, j] = 7

    a = random((90, 130), "float32")
    expected = np.where(np.triu(a < 0, 1), 7, a)
    build(main, None)(a)
    np.testing.assert_array_equal(a, expected)


def test_a_loop_that_reads_its_neighbours_result_is_not_fused():
    @T.prim_func
    def main(A: T.Tensor((20000,), "float32"), C: T.Tensor((20000,), "float32")):
        doubled = T.alloc_global((20000,), "float32")
        for i in T.Parallel(20000):
            doubled[i] = A[i] * 2
        for i in T.Parallel(20000):
            C[i] = doubled[i] + doubled[i + 1]  # past the end reads 0

    a = random(20000, "float32")
    np.testing.assert_array_equal(build(main)(a), 2 * a + np.r_[2 * a[1:], np.float32(0)])


def test_iterations_that_depend_on_each_other_run_in_order():
    @T.prim_func
    def main(A: T.Tensor((5, 40), "int32"), total: T.Tensor((40,), "int32")):
        T.fill(total, 0)
        for i, j in T.Parallel(5, 40):
            total[j] += A[i, j]

    a = whole_numbers((5, 40), "int32")
    np.testing.assert_array_equal(build(main)(a), a.sum(axis=0))


@pytest.mark.parametrize(("shape", "axis"), [((37, 5000), 1), ((300, 77), 0), ((3, 50, 33), 1), ((9000,), 0)], ids=str)
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float32"), ("sum", "float16"), ("max", "float16"), ("min", "int32")]
)
def test_reductions(name, dtype, shape, axis):
    reduce, kept = getattr(T, f"reduce_{name}"), shape[:axis] + shape[axis + 1 :] or (1,)

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), R: T.Tensor(kept, dtype)):
        reduce(A, R, dim=axis)

    a = whole_numbers(shape, dtype) if name == "sum" else (100 * random(shape, "float32")).astype(dtype)
    np.testing.assert_array_equal(build(main)(a), getattr(a.astype(np.float64), name)(axis).reshape(kept))


def test_copies_between_tensors_convert_and_place():
    @T.prim_func
    def main(A: T.Tensor((30, 50), "float32"), C: T.Tensor((40, 100), "float16")):
        T.fill(C, -1)
        for half in range(2):
            T.copy(A, C[5:35, half * 50 : half * 50 + 50])

    a, expected = random((30, 50), "float32"), np.full((40, 100), -1, np.float16)
    expected[5:35] = np.tile(a, 2)
    np.testing.assert_array_equal(build(main)(a), expected)


@pytest.mark.parametrize("opt_level", [0, 1])
def test_a_copy_that_passes_its_tensors_edge_pads_as_it_is_told(opt_level):
    @T.prim_func
    def main(A: T.Tensor((3, 60), "float32"), B: T.Tensor((4, 64), "float32")):
        T.copy(A[0:4, 0:64], B, pad_value=7)

    a = random((3, 60), "float32")
    np.testing.assert_array_equal(build(main, opt_level=opt_level)(a), np.pad(a, ((0, 1), (0, 4)), constant_values=7))
