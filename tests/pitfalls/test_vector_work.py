"""`T.Parallel`, reductions and conversions: each axis, pitch and dtype takes its own path."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct, guarded
from tests.programs.styles import AUTO_SYNC, run_clean


def compiled(main, out_idx=-1):
    return tilelang.compile(main, out_idx=out_idx, pass_configs=AUTO_SYNC)


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize(("m", "n", "dtype"), [(4, 8, "float32"), (5, 11, "float16"), (3, 80, "int32")])
def test_a_parallel_copy_respects_the_wider_pitch(m, n, dtype, branches):
    @T.prim_func
    def main(A: T.Tensor((m, n), dtype), B: T.Tensor((m, 2 * n), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b = T.alloc_ub((m, n), dtype), T.alloc_ub((m, 2 * n), dtype)
            T.copy(A, a)
            T.tile.fill(b, 0)
            for i, j in T.Parallel(m, n):
                if not branches or a[i, j] > 0:
                    b[i, j] = a[i, j]
            T.copy(b, B)

    a = distinct((m, n), dtype)
    left = np.maximum(a, 0) if branches else a
    np.testing.assert_array_equal(run_clean(compiled(main), a), np.hstack([left, np.zeros_like(a)]))


@pytest.mark.parametrize(("m", "n", "dtype"), [(4, 32, "float32"), (3, 50, "float16"), (8, 8, "int32")])
def test_a_parallel_loop_is_offset_by_the_serial_one_around_it(m, n, dtype):
    @T.prim_func
    def main(A: T.Tensor((m, n), dtype), F: T.Tensor((3 * m,), dtype), B: T.Tensor((3 * m, n), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, factor, out = T.alloc_ub((m, n), dtype), T.alloc_ub((3 * m,), dtype), T.alloc_ub((3 * m, n), dtype)
            T.copy(A, a)
            T.copy(F, factor)
            for b in T.serial(3):
                for i, j in T.Parallel(m, n):
                    out[m * b + i, j] = a[i, j] * factor[m * b + i]
            T.copy(out, B)

    a, factor = distinct((m, n), dtype), distinct(3 * m, dtype)
    np.testing.assert_array_equal(run_clean(compiled(main), a, factor), np.tile(a, (3, 1)) * factor[:, None])


def reduced(a, reduce, dim, shape):
    dtype = str(a.dtype)

    @T.prim_func
    def main(A: T.Tensor(a.shape, dtype), B: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            tile, result = T.alloc_ub(a.shape, dtype), T.alloc_ub(shape, dtype)
            T.copy(A, tile)
            reduce(tile, result, dim=dim)
            T.copy(result, B)

    with guarded(shape, dtype) as b:
        run_clean(compiled(main, out_idx=None), a, b)
    return b


@pytest.mark.parametrize(("m", "n", "dtype"), [(32, 64, "float16"), (8, 200, "float16"), (33, 13, "float32")])
def test_a_sum_down_the_columns(m, n, dtype):
    a = np.tile(np.arange(n), (m, 1)).astype(dtype)
    np.testing.assert_array_equal(reduced(a, T.reduce_sum, 0, (n,)), m * np.arange(n))


@pytest.mark.parametrize(("m", "n", "dtype"), [(8, 64, "float32"), (5, 300, "float16"), (19, 7, "float32")])
def test_row_maxima_in_a_column_copy_straight_out(m, n, dtype):
    a = np.arange(m * n).reshape(m, n).astype(dtype)
    np.testing.assert_array_equal(reduced(a, T.reduce_max, 1, (m, 1)), a[:, -1:])


@pytest.mark.parametrize(("m", "k", "n"), [(32, 16, 32), (48, 200, 16)])
def test_a_bfloat16_product_of_small_integers_is_exact(m, k, n):
    @T.prim_func
    def main(A: T.Tensor((m, k), "bfloat16"), B: T.Tensor((k, n), "bfloat16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b, c = T.alloc_L1((m, k), "bfloat16"), T.alloc_L1((k, n), "bfloat16"), T.alloc_L0C((m, n), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, C)

    a, b = distinct((m, k), "int32") % 7 - 3, distinct((k, n), "int32", seed=1) % 7 - 3
    np.testing.assert_array_equal(run_clean(compiled(main), a.astype("bfloat16"), b.astype("bfloat16")), a @ b)


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize(
    ("dtype", "values", "rounded"),
    [
        ("bfloat16", (261, 263, -263), (260, 264, -264)),
        ("bfloat16", (65792, 66304, -65793), (65536, 66560, -66048)),
        ("float16", (2049, 2051, -2051), (2048, 2052, -2052)),
    ],
)
def test_integers_round_to_nearest_even_on_every_route(dtype, values, rounded, platform):
    @T.prim_func
    def main(A: T.Tensor((3,), "int32"), B: T.Tensor((6, 3), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b = T.alloc_ub((3,), "int32"), T.alloc_ub((6, 16), dtype)
            T.copy(A, a)
            T.tile.cast(b[0, :], a, "CAST_RINT", 3)
            T.copy(a, b[1, 0:3])
            for i in T.Parallel(3):
                b[2, i] = a[i]
            for i in T.serial(3):
                b[3, i] = a[i]
                T.tile.fill(b[4, i : i + 1], a[i])
            b[5, 0] = T.cast(values[0], dtype)
            b[5, 1] = T.cast(values[1], dtype)
            b[5, 2] = T.cast(values[2], dtype)
            T.copy(b[:, 0:3], B)

    kernel = tilelang.compile(main, out_idx=1, platform=platform, pass_configs=AUTO_SYNC)
    np.testing.assert_array_equal(run_clean(kernel, np.int32(values)).astype(np.float64), [rounded] * 6)


@pytest.mark.parametrize(("long", "short", "dtype"), [(128, 64, "float32"), (256, 128, "float16")])
def test_a_compare_of_unequal_tiles_gives_both_sizes(long, short, dtype):
    with pytest.raises(tilelang.CompileError, match=rf"(?s){long}\b.*\b{short}\b|{short}\b.*\b{long}\b"):

        @T.prim_func
        def main(A: T.Tensor((long,), dtype)):
            with T.Kernel(1, is_npu=True) as (_, _vid):
                a, b, mask = T.alloc_ub((long,), dtype), T.alloc_ub((short,), dtype), T.alloc_ub((32,), "uint8")
                T.tile.compare(mask, a, b, "LT")
