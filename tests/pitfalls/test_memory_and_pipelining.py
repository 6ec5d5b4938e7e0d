"""Sharing addresses and staging loops must change no value, and what cannot fit must say why."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct, line_of
from tests.programs.styles import AUTO_SYNC, AUTOMATIC, PLANNED, messages, run_clean


def table_and_scratch(n, dtype, keys):
    @T.prim_func
    def main(A: T.Tensor((3, n), dtype), B: T.Tensor((3, n), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            table, x = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            scratch, y = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            T.tile.fill(table, 7)
            for trip in T.serial(3):
                T.copy(A[trip, :], x)
                T.tile.add(x, x, table)
                T.tile.mul(scratch, x, 2)
                T.tile.sub(y, scratch, 1)
                T.copy(y, B[trip, :])

    return tilelang.compile(main, out_idx=1, pass_configs=keys)


@pytest.mark.parametrize(
    ("n", "dtype", "keys"),
    [
        (64, "float32", AUTO_SYNC),
        (64, "float32", AUTO_SYNC | PLANNED),
        (16000, "float32", AUTO_SYNC | PLANNED),  # only three of the four fit, so something must share
        (30001, "int16", AUTO_SYNC | PLANNED),
    ],
)
def test_a_table_read_in_a_loop_lives_through_all_of_it(n, dtype, keys):
    a = distinct((3, n), dtype)
    np.testing.assert_array_equal(run_clean(table_and_scratch(n, dtype, keys), a), (a + 7) * 2 - 1)


@pytest.mark.parametrize(("keys", "n", "dtype"), [(AUTOMATIC, 2048, "float32"), (PLANNED, 4090, "int16")])
def test_tiles_that_are_rewritten_in_part_share_the_ub_and_still_keep_their_rows(keys, n, dtype):
    """Four tiles, of which three fit. Each trip rewrites fewer rows of each, and stores all the rows of the last."""

    @T.prim_func
    def main(A: T.Tensor((2, 2, 3, 8, n), dtype), B: T.Tensor((2, 2, 3, 8, n), dtype)):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            a, b = T.alloc_ub((8, n), dtype), T.alloc_ub((8, n), dtype)
            c, d = T.alloc_ub((8, n), dtype), T.alloc_ub((8, n), dtype)
            for trip in T.serial(3):
                rows = 8 - 3 * trip
                T.barrier_all()
                T.copy(A[cid, vid, trip, 0:rows, :], a[0:rows, :])
                T.barrier_all()
                T.tile.add(b[0:rows, :], a[0:rows, :], 1)
                T.tile.add(c[0:rows, :], b[0:rows, :], 2)
                T.tile.add(d[0:rows, :], c[0:rows, :], 4)
                T.barrier_all()
                T.copy(d, B[cid, vid, trip, :, :])

    a, kernel = distinct((2, 2, 3, 8, n), dtype), tilelang.compile(main, out_idx=1, pass_configs=keys)
    expected = a + 7
    for trip in (1, 2):
        expected[:, :, trip, 8 - 3 * trip :] = expected[:, :, trip - 1, 8 - 3 * trip :]
    np.testing.assert_array_equal(run_clean(kernel, a), expected)
    assert any("waits in GM" in message for message in messages(kernel, "warning"))


@pytest.mark.parametrize("trips", [1, 3])
def test_a_result_that_each_trip_rewrites_may_lie_over_that_trips_inputs(trips):
    shape = (16000,)

    @T.prim_func
    def main(A: T.Tensor((3, *shape), "float32"), count: T.int32, B: T.Tensor(shape, "float32")):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b = T.alloc_ub(shape, "float32"), T.alloc_ub(shape, "float32")
            c, result = T.alloc_ub(shape, "float32"), T.alloc_ub(shape, "float32")
            for trip in T.serial(count):
                T.copy(A[trip, :], a)
                T.tile.add(b, a, 1)
                T.tile.add(c, b, a)
                T.tile.abs(result, c)
            T.copy(result, B)

    a = distinct((3, *shape), "float32")
    b = run_clean(tilelang.compile(main, out_idx=2, pass_configs=AUTOMATIC), a, trips)
    np.testing.assert_array_equal(b, abs(2 * a[trips - 1] + 1))


def two_full_accumulators(restarts):
    """Each fills the L0C, and has a loop over K that might not run at all."""
    K = T.symbolic("K")

    @T.macro
    def multiply(A, B, C, trip, accumulator):
        a, b = T.alloc_L1((128, 64), "float16"), T.alloc_L1((64, 256), "float16")
        for k in T.serial(T.ceildiv(K, 64)):
            T.copy(A[trip, 0, k * 64], a)
            T.copy(B[k * 64, 0], b)
            T.gemm_v0(a, b, accumulator, init=restarts(trip, k))
        T.copy(accumulator, C[trip, :, :])

    @T.prim_func
    def main(
        A: T.Tensor((4, 128, K), "float16"), B: T.Tensor((K, 256), "float16"), C: T.Tensor((4, 128, 256), "float")
    ):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            even, odd = T.alloc_L0C((128, 256), "float"), T.alloc_L0C((128, 256), "float")
            for pair in T.serial(2):
                multiply(A, B, C, 2 * pair, even)
                multiply(A, B, C, 2 * pair + 1, odd)

    return tilelang.compile(main, out_idx=2, pass_configs=AUTOMATIC)


def test_accumulators_share_the_l0c_only_if_each_trip_restarts_them():
    a, b = distinct((4, 128, 100), "float16"), distinct((100, 256), "float16")
    c = run_clean(two_full_accumulators(lambda trip, k: k == 0), a, b)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))
    with pytest.raises(tilelang.CompileError, match="262,144 bytes of L0C"):
        two_full_accumulators(lambda trip, k: T.And(trip < 2, k == 0))


@tilelang.jit(out_idx=[1, 2], pass_configs=AUTO_SYNC)
def silu(shape, dtype, in_place):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), result: T.Tensor(shape, dtype), source: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a = T.alloc_ub(shape, dtype)
            b = a if in_place else T.alloc_ub(shape, dtype)
            T.copy(A, a)
            T.tile.silu(b, a)
            T.copy(b, result)
            T.copy(a, source)

    return main


@pytest.mark.parametrize(("shape", "dtype"), [((16, 32), "float16"), ((40, 264), "float32")])
def test_silu_onto_itself(shape, dtype):
    a = distinct(shape, dtype) / 8
    apart, onto_itself = silu(shape, dtype, False), silu(shape, dtype, True)
    result, source = run_clean(apart, a)
    np.testing.assert_allclose(result, a / (1 + np.exp(-a.astype(np.float64))), rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(source, a)
    np.testing.assert_array_equal(run_clean(onto_itself, a)[0], result)
    assert messages(onto_itself, "warning") and not messages(apart, "warning")


@tilelang.jit(workspace_idx=[-1], pass_configs=AUTOMATIC)
def cube_then_vector(stages, span, m=32, n=48):
    """Each trip adds its product to its own part of C, so a trip that runs twice or never shows."""

    @T.prim_func
    def main(
        A: T.Tensor((6, m, 16), "float16"),
        B: T.Tensor((16, n), "float16"),
        C: T.Tensor((6, m, n), "float32"),
        count: T.int32,
        workspace: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c = T.alloc_L1((m, 16), "float16"), T.alloc_L1((16, n), "float16"), T.alloc_L0C((m, n), "float32")
            half = T.alloc_ub((m // 2, n), "float32")
            T.copy(B, b)
            for i in T.Pipelined(*(span or (0, count)), num_stages=stages):
                T.copy(A[i, :, :], a)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, workspace)
                T.copy(workspace[vid * m // 2, 0], half)
                T.tile.add(half, half, T.float32(i))
                T.tile.atomic_add(C[i, vid * m // 2, 0], half)

    return main


@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize(("span", "count"), [((0, 6), 0), ((0, 0), 0), ((2, 5), 0), (None, 0), (None, 1), (None, 5)])
def test_a_cross_core_pipeline_runs_each_index_once(stages, span, count):
    a, b, c = distinct((6, 32, 16), "float16"), distinct((16, 48), "float16"), np.ones((6, 32, 48), np.float32)
    run_clean(cube_then_vector(stages, span), a, b, c, count)
    expected = np.ones(c.shape)
    for i in range(*(span or (0, count))):
        expected[i] += a[i].astype(np.float64) @ b.astype(np.float64) + i
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("n", "dtype", "stages"), [(64, "float32", 2), (100, "float16", 3), (8, "int32", 5)])
def test_a_read_before_the_reload_sees_the_last_trips_value(n, dtype, stages):
    @T.prim_func
    def main(A: T.Tensor((4, n), dtype), B: T.Tensor((n,), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            tile, total = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            T.tile.fill(tile, 0)
            T.tile.fill(total, 0)
            for trip in T.Pipelined(4, num_stages=stages):
                T.tile.add(total, total, tile)
                T.copy(A[trip, :], tile)
            T.copy(total, B)

    rows = np.arange(1, 5).repeat(n).reshape(4, n).astype(dtype)
    np.testing.assert_array_equal(run_clean(tilelang.compile(main, out_idx=1, pass_configs=AUTO_SYNC), rows), 6)


def three_live_tiles(shape, dtype, combine):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            first = T.alloc_ub(shape, dtype)
            second = T.alloc_ub(shape, dtype)
            third = T.alloc_ub(shape, dtype)
            T.copy(A, first)
            T.copy(B, second)
            combine(third, first, second)
            T.copy(first, A)
            T.copy(second, B)
            T.copy(third, B)

    return tilelang.compile(main, platform="A2", pass_configs=AUTO_SYNC | PLANNED)


@pytest.mark.parametrize(
    ("shape", "dtype", "each", "needed"),
    [((128, 160), "float32", "81,920", "245,760"), ((256, 144), "float16", "73,728", "221,184")],
)
def test_an_overflow_lists_the_need_the_limit_and_each_buffer(shape, dtype, each, needed):
    with pytest.raises(tilelang.CompileError) as error:
        three_live_tiles(shape, dtype, T.tile.add)
    text = str(error.value)
    assert needed in text and "196,608" in text and text.count(each) == 3
    assert all(name in text for name in ("first", "second", "third"))
    assert f"{__file__}:{line_of(three_live_tiles, 'first = ')}" in text


def on_whole_tiles(shape, result_shape, dtype, work):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(result_shape, dtype)):
        with T.Kernel(1, threads=2, is_npu=True) as _:
            tile, result = T.alloc_ub(shape, dtype), T.alloc_ub(result_shape, dtype)
            T.copy(A, tile)
            work(result, tile)
            T.copy(result, B)

    return tilelang.compile(main, out_idx=1, pass_configs=AUTOMATIC)


@pytest.mark.parametrize(
    ("shape", "result_shape", "dtype", "pattern", "kept"),
    [
        ((64, 768), (64, 384), "float32", "P1010", slice(1, None, 2)),
        ((64, 1664), (64 * 416,), "float16", "P0100", slice(2, None, 4)),
        ((63, 1664), (63, 416), "int16", "P0001", slice(0, None, 4)),
    ],
)
def test_whole_tiles_fit_once_a_pick_is_halved(shape, result_shape, dtype, pattern, kept):
    kernel = on_whole_tiles(shape, result_shape, dtype, lambda dst, src: T.tile.gather_mask(dst, src, pattern))
    a = distinct(shape, dtype)
    np.testing.assert_array_equal(run_clean(kernel, a).ravel(), a.ravel()[kept])


def test_an_overflow_of_whole_tiles_says_what_kept_them_whole():
    line = line_of(on_whole_tiles, "work(result")
    with pytest.raises(tilelang.CompileError, match=rf"threads=2 does not halve tile.*\.py:{line} "):
        on_whole_tiles((64, 1024), (1024,), "float32", lambda dst, src: T.reduce_sum(src, dst, dim=0))


def test_hidden_scratch_is_counted_and_listed():
    three_live_tiles((128, 256), "int16", T.tile.add)  # these fill the UB exactly
    with pytest.raises(tilelang.CompileError, match="compiler scratch"):
        three_live_tiles((128, 256), "int16", T.tile.bitwise_xor)
