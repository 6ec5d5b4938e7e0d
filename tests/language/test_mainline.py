"""Mainline TileLang's tile statements, and the whole-tensor form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang.language as T


def test_the_usual_matmul(run, random):
    @T.prim_func
    def main(A: T.Tensor((50, 70), T.float16), B: T.Tensor((70, 90), T.float16), C: T.Tensor((50, 90), T.float16)):
        with T.Kernel(T.ceildiv(90, 32), T.ceildiv(50, 32), threads=128) as (bx, by):
            a, b = T.alloc_shared((32, 32), T.float16), T.alloc_shared((32, 32), T.float16)
            c = T.alloc_fragment((32, 32), T.float32)
            T.use_swizzle(panel_size=10)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(70, 32), num_stages=2):
                T.copy(A[by * 32, k * 32], a)
                T.copy(B[k * 32, bx * 32], b)
                T.gemm(a, b, c, policy=T.GemmWarpPolicy.FullRow)
            T.copy(c, C[by * 32, bx * 32])

    a, b = random((50, 70), "float16"), random((70, 90), "float16")
    assert_allclose(run(main, a, b), np.float32(a) @ np.float32(b), rtol=2e-3, atol=1e-3)


def test_a_grid_of_three_axes(run):
    @T.prim_func
    def main(Out: T.Tensor((2, 3, 4, 8))):
        with T.Kernel(4, 3, 2) as (x, y, z):
            tile = T.alloc_fragment(8, "float32")
            T.fill(tile, x + 10 * y + 100 * z)
            T.copy(tile, Out[z, y, x, :])

    z, y, x, _ = np.indices((2, 3, 4, 8))
    assert_array_equal(run(main), x + 10 * y + 100 * z)


def test_loads_outside_a_tensor_give_zero_and_stores_are_dropped(run):
    @T.prim_func
    def main(A: T.Tensor((3,)), Out: T.Tensor((5,))):
        with T.Kernel(1, threads=1):
            Out[6] = 1
            for i in T.vectorized(8):
                Out[i] = A[i - 1] + 10

    storage = np.zeros(8, np.float32)
    run(main, np.float32([1, 2, 3]), storage[:5])
    assert_array_equal(storage, [10, 11, 12, 13, 10, 0, 0, 0])


def test_reductions_of_fragments(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Out: T.Tensor((3, 16))):
        with T.Kernel(1):
            tile, result = T.alloc_fragment((16, 16), "float16"), T.alloc_fragment(16, "float32")
            T.copy(A, tile)
            T.reduce_absmax(tile, result, dim=1)
            T.copy(result, Out[0, :])
            T.reduce_abssum(tile, result, dim=0)
            T.copy(result, Out[1, :])
            T.reduce_sum(tile, result, 1, clear=False)
            T.copy(result, Out[2, :])

    a = random((16, 16), "float16")
    x = np.float64(a)
    assert_allclose(run(main, a), [abs(x).max(1), abs(x).sum(0), abs(x).sum(0) + x.sum(1)], rtol=1e-5)


@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (-1, True)])
def test_cumsum(run, random, dim, reverse):
    @T.prim_func
    def main(A: T.Tensor((6, 16)), Out: T.Tensor((6, 16))):
        with T.Kernel(1):
            tile, sums = T.alloc_shared((6, 16), "float32"), T.alloc_shared((6, 16), "float32")
            T.copy(A, tile)
            T.cumsum(tile, sums, dim=dim, reverse=reverse)
            T.copy(sums, Out)

    a = random((6, 16))
    flipped = (dim,) * reverse
    assert_allclose(run(main, a), np.flip(np.flip(a, flipped).cumsum(dim), flipped), atol=1e-5)


def test_atomic_add_of_tiles_and_of_elements(run, random):
    @T.prim_func
    def main(A: T.Tensor((3, 4, 16)), Out: T.Tensor((4, 16))):
        with T.Kernel(3) as block:
            tile = T.alloc_shared((4, 16), "float32")
            T.copy(A[block, :, :], tile)
            T.atomic_add(Out[0, 0], tile)
            for i, j in T.Parallel(4, 16):
                T.atomic_add(Out[i + 2, j], tile[i, j] * 2)

    a = random((3, 4, 16))
    expected = a.sum(0)
    expected[2:] += 2 * expected[:2]
    assert_allclose(run(main, a), expected, atol=1e-5)


def test_a_whole_tensor_product_with_an_epilogue(run, random):
    @T.prim_func
    def main(
        A: T.Tensor((2, 17, 40), "float16"),
        B: T.Tensor((33, 40), "float16"),
        bias: T.Tensor(33),
        C: T.Tensor((2, 17, 33)),
    ):
        acc = T.alloc_global((2, 17, 33), "float32")
        T.gemm(A, B, acc, transpose_B=True, clear_accum=True)
        for b, i, j in T.Parallel(2, 17, 33):
            C[b, i, j] = T.max(acc[b, i, j] + bias[j], 0)

    a, b, bias = random((2, 17, 40), "float16"), random((33, 40), "float16"), random(33)
    assert_allclose(run(main, a, b, bias), np.maximum(np.float64(a) @ np.float64(b).T + bias, 0), atol=1e-4)


def test_whole_tensor_fill_copy_and_reduce(run, random):
    @T.prim_func
    def main(A: T.Tensor((3, 5, 20)), Peaks: T.Tensor((3, 5)), Part: T.Tensor((5, 20), "float16")):
        T.fill(Peaks, 1.9)
        T.reduce_max(A, Peaks, dim=2, clear=False)
        T.copy(A[1, :, :], Part)

    a = random((3, 5, 20))
    peaks, part = run(main, a)
    assert_array_equal(peaks, np.maximum(a.max(2), np.float32(1.9)))
    assert_array_equal(part, np.float16(a[1]))
