"""Last tiles, narrow rows and windows: where lengths and row pitches get confused."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct, guarded
from tests.programs.styles import AUTO_SYNC, AUTOMATIC, messages, run_clean


@tilelang.jit(pass_configs=AUTO_SYNC)
def add_by_run_time_slices(dtype, block=256):
    n, half = T.symbolic("n"), block // 2

    @T.prim_func
    def main(A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype), C: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, block), is_npu=True) as (cid, vid):
            a, b = T.alloc_ub((half,), dtype), T.alloc_ub((half,), dtype)
            start = cid * block + vid * half
            length = T.min(half, n - start)  # negative where a core has nothing to do
            T.copy(A[start : start + length], a[0:length])
            T.copy(B[start : start + length], b[0:length])
            T.tile.add(a[0:length], a[0:length], b[0:length])
            T.copy(a[0:length], C[start : start + length])

    return main


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
@pytest.mark.parametrize("n", [1003, 770, 1])
def test_a_ragged_add_leaves_the_guard_intact(n, dtype):
    a, b = distinct(n, dtype), distinct(n, dtype, seed=1)
    with guarded(n, dtype) as c:
        run_clean(add_by_run_time_slices(dtype), a, b, c)
    np.testing.assert_array_equal(c, a + b)


@tilelang.jit(pass_configs=AUTO_SYNC)
def add_in_window(shape, dtype, rows, cols):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype), C: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b = T.alloc_ub(shape, dtype), T.alloc_ub(shape, dtype)
            T.copy(A, a)
            T.copy(B, b)
            window = a[rows[0] : rows[1], cols[0] : cols[1]]
            T.tile.add(window, window, b[rows[0] : rows[1], cols[0] : cols[1]])
            T.copy(a, C)

    return main


@pytest.mark.parametrize(
    ("shape", "dtype", "warns"),
    [((6, 4), "float32", True), ((6, 8), "float32", False), ((5, 8), "float16", True), ((7, 33), "int32", True)],
)
def test_narrow_rows_are_right_and_draw_a_warning(shape, dtype, warns):
    a, b = distinct(shape, dtype), distinct(shape, dtype, seed=1)
    kernel = add_in_window(shape, dtype, (0, shape[0]), (0, shape[1]))
    with guarded(shape, dtype) as c:
        run_clean(kernel, a, b, c)
    np.testing.assert_array_equal(c, a + b)
    assert any("32-byte" in message for message in messages(kernel, "warning")) == warns


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("rows", "cols"), [((0, 8), (8, 24)), ((2, 5), (0, 32)), ((1, 7), (3, 22))])
def test_only_the_named_window_changes(rows, cols, dtype):
    a, b, c = distinct((8, 32), dtype), distinct((8, 32), dtype, seed=1), np.zeros((8, 32), dtype)
    run_clean(add_in_window((8, 32), dtype, rows, cols), a, b, c)
    window = slice(*rows), slice(*cols)
    a[window] += b[window]
    np.testing.assert_array_equal(c, a)


@pytest.mark.parametrize(("window", "dtype"), [((3, 2, 32), "float16"), ((2, 3, 5), "float32"), ((3, 1, 7), "int8")])
def test_a_window_of_three_axes_arrives_whole(window, dtype):
    p, q, r = window

    @T.prim_func
    def main(A: T.Tensor((5, 2, 4, 48), dtype), B: T.Tensor(window, dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            tile = T.alloc_ub(window, dtype)
            T.copy(A[1 : 1 + p, 1, 1 : 1 + q, 9 : 9 + r], tile)
            T.copy(tile, B)

    a = distinct((5, 2, 4, 48), dtype)
    b = run_clean(tilelang.compile(main, out_idx=1, pass_configs=AUTO_SYNC), a)
    np.testing.assert_array_equal(b, a[1 : 1 + p, 1, 1 : 1 + q, 9 : 9 + r])


@pytest.mark.parametrize(
    ("M", "K", "N", "tile", "dtype"),
    [
        (32, 168, 64, (32, 168, 64), "float16"),
        (32, 168, 64, (32, 256, 64), "float16"),
        (17, 21, 9, (17, 21, 9), "float32"),
        (5, 40, 33, (24, 72, 40), "bfloat16"),
    ],
)
def test_stale_nan_in_l1_is_not_multiplied_in(M, K, N, tile, dtype):
    m, k, n = tile

    @T.prim_func
    def main(
        dirt: T.Tensor((256, 256), dtype),
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((K, N), dtype),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            everything = T.alloc_L1((256, 256), dtype)
            a, b, c = T.alloc_L1((m, k), dtype), T.alloc_L1((k, n), dtype), T.alloc_L0C((m, n), "float32")
            T.annotate_address({everything: 0, a: 0, b: 32768})
            T.copy(dirt, everything)
            T.copy(A[0, 0], a)
            T.copy(B[0, 0], b)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, C[0, 0])

    a, b = distinct((M, K), dtype), distinct((K, N), dtype, seed=1)
    with guarded((M, N), "float32") as c:
        run_clean(tilelang.compile(main, pass_configs=AUTOMATIC), np.full((256, 256), np.nan, dtype), a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(("M", "K", "dtype"), [(128, 64, "float16"), (37, 50, "float32")])
def test_one_gm_row_fills_and_drains_a_column_on_the_cube_core(M, K, dtype):
    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((M,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, column, c = T.alloc_L1((128, 64), dtype), T.alloc_L1((64, 1), dtype), T.alloc_L0C((128, 1), "float32")
            T.copy(A[0, 0], a)
            T.copy(x[0:64], column)
            T.gemm_v0(a, column, c, init=True)
            T.copy(c, y[0:128])

    a, x = distinct((M, K), dtype), distinct(K, dtype)
    with guarded(M, "float32") as y:
        run_clean(tilelang.compile(main), a, x, y)
    np.testing.assert_array_equal(y, a.astype(np.float64) @ x.astype(np.float64))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("M", "N", "dtype"), [(32, 64, "float16"), (20, 40, "float32")])
def test_an_l0_tile_may_be_larger_than_its_source(M, N, dtype, transposed):
    stored = (N, 64) if transposed else (64, N)

    @T.prim_func
    def main(A: T.Tensor((M, 64), dtype), B: T.Tensor(stored, dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b, c = T.alloc_L1((M, 64), dtype), T.alloc_L1(stored, dtype), T.alloc_L0C((64, 128), "float32")
            left, right = T.alloc_L0A((64, 64), dtype), T.alloc_L0B((64, 128), dtype)
            T.copy(A, a)
            T.copy(B, b)
            T.copy(a[0, 0], left)
            T.copy(b[0, 0], right, transpose=transposed)
            T.mma(left, right, c, init=True)
            T.copy(c, C[0, 0])

    a, b = distinct((M, 64), dtype), distinct(stored, dtype, seed=1)
    c = run_clean(tilelang.compile(main, out_idx=2, pass_configs=AUTO_SYNC), a, b)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ (b.T if transposed else b).astype(np.float64))
