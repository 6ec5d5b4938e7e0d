"""Element-wise work that the vector unit has no one instruction for, or no room."""

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, build, random


def tile_operation(name, a, b, dtype):
    count = len(a)

    @T.prim_func
    def main(A: T.Tensor(count, dtype), B: T.Tensor(count, dtype), C: T.Tensor(count, dtype)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x, y = T.alloc_ub(count, dtype), T.alloc_ub(count, dtype)
            T.copy(A, x)
            T.copy(B, y)
            getattr(T.tile, name)(x, x, y)
            T.copy(x, C)

    return build(main, pass_configs=AUTO_SYNC)(np.array(a, dtype), np.array(b, dtype)).tolist()


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_integer_division_cuts_towards_zero(dtype):
    assert tile_operation("div", [7, -7, 7, -7, 0], [2, 2, -2, -2, 5], dtype) == [3, -3, -3, 3, 0]


@pytest.mark.parametrize(("dtype", "wrapped"), [("int16", 3**20 % 2**16), ("int32", 3**20 - 2**32), ("int64", 3**20)])
def test_integer_powers(dtype, wrapped):
    bases, exponents = [2, -3, 0, 5, 1, -1, -1, 3], [10, 3, 0, -1, -4, -3, -2, 20]
    assert tile_operation("pow", bases, exponents, dtype) == [1024, -27, 1, 0, 1, -1, 1, wrapped]


def test_an_integer_reaches_bfloat16_the_same_way_folded_and_at_run_time():
    value = 2**24 + 2**16 + 1  # float32 drops the 1, which leaves a tie

    @T.prim_func
    def main(A: T.Tensor(8, "int32"), C: T.Tensor(3, "bfloat16")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, c = T.alloc_ub(8, "int32"), T.alloc_ub(8, "bfloat16")
            T.copy(A, a)
            T.copy(a, c)
            c[1] = a[1]
            c[2] = T.int32(value)
            T.copy(c[0:3], C)

    assert build(main, pass_configs=AUTO_SYNC)(np.full(8, value, np.int32)).tolist() == [2**24] * 3


def test_a_broadcast_in_a_ub_that_is_all_but_full():
    @T.prim_func
    def main(A: T.Tensor((95, 256), "float32"), S: T.Tensor(95, "float32"), B: T.Tensor((95, 256), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, b, s = T.alloc_ub((95, 256), "float32"), T.alloc_ub((95, 256), "float32"), T.alloc_ub(95, "float32")
            T.copy(A, a)
            T.copy(S, s)
            for i, j in T.Parallel(95, 256):
                b[i, j] = (a[i, j] - s[i]) * a[i, j] / (1 + T.abs(a[i, j]))
            T.copy(b, B)

    a, s = random((95, 256), "float32"), random(95, "float32", 1)
    np.testing.assert_array_equal(build(main, pass_configs=AUTO_SYNC)(a, s), (a - s[:, None]) * a / (1 + abs(a)))


@pytest.mark.parametrize("length", [0, 5, 32, 37, 64])
def test_a_load_of_run_time_length_leaves_its_neighbours_alone(length):
    @T.prim_func
    def main(A: T.Tensor((4, 64), "float32"), n: T.int32, C: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a = T.alloc_ub((4, 64), "float32")
            T.tile.fill(a, -1)
            T.copy(A[0, 0:n], a[0, 0:n])
            T.copy(A[2:4, 0:n], a[2:4, 0:n])
            T.copy(a, C)

    a, expected = random((4, 64), "float32"), np.full((4, 64), -1, np.float32)
    expected[[0, 2, 3], :length] = a[[0, 2, 3], :length]
    kernel = build(main, pass_configs=AUTO_SYNC)
    np.testing.assert_array_equal(kernel(a, length), expected)
    assert kernel.estimate(n=32).summary()["instructions"] < kernel.estimate(n=31).summary()["instructions"] / 2


@pytest.mark.parametrize("cols", [5, 2100])
def test_scalar_results_of_neighbouring_cores_share_no_cache_line(cols):
    @T.prim_func
    def main(A: T.Tensor((7, 2 * cols), "int32"), C: T.Tensor((7, cols), "int32")):
        with T.Kernel(4, is_npu=True) as (cid, vid):
            for j in T.Parallel(cols):  # the last core's row lies outside both tensors
                C[2 * cid + vid, j] = A[2 * cid + vid, 2 * j] + cid

    a = np.arange(14 * cols, dtype=np.int32).reshape(7, -1)
    expected = a[:, ::2] + np.arange(7)[:, None] // 2
    np.testing.assert_array_equal(build(main, pass_configs=AUTO_SYNC)(a), expected)
