"""The smallest kernel of each kind that the random ones have found at fault."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.random_kernels.harness import EMITTED, check

pytestmark = pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")

AUTO_SYNC = {"tl.ascend_auto_sync": True}


def on_one_tile(shape, dtype, work):
    """Check a kernel that loads a tile, applies the macro `work(tile, n)` and stores the tile."""

    @T.prim_func
    def main(n: T.int32, X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            tile = T.alloc_ub(shape, dtype)
            T.copy(X, tile)
            work(tile, n)
            T.copy(tile, Y)

    check(main, AUTO_SYNC)


def test_empty_slices():
    on_one_tile((4, 2), "int8", lambda t, n: T.tile.abs(t[0:2, n - n : 0], t[2:4, 1:1]))


def test_overlapping_slices_with_a_run_time_row_length():
    on_one_tile((3, 16), "float32", lambda t, n: T.tile.mul(t[:, 1 : 1 + n], t[:, 0:n], 2))


def test_a_count_on_slices_with_a_run_time_row_length():
    on_one_tile((6, 16), "float32", lambda t, n: T.tile.clamp(t[0:3, 1 : 1 + n], t[3:6, 0:n], 1, 2, 7))


def test_bitwise_work_with_a_64_bit_scalar():
    on_one_tile((2, 10), "int64", lambda t, n: T.tile.bitwise_or(t, t, t[1, 0]))


def test_a_load_spares_the_pinned_bytes_after_its_tile():
    @T.prim_func
    def main(X: T.Tensor(16, "int32"), S: T.Tensor(3, "int32"), Y: T.Tensor(16, "int32")):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            long, short = T.alloc_ub(16, "int32"), T.alloc_ub(3, "int32")
            T.annotate_address({long: 0, short: 0})
            T.copy(X, long)
            T.copy(S, short)
            T.copy(long, Y)

    check(main, AUTO_SYNC)


@pytest.mark.parametrize("allocate", [T.alloc_L1, T.alloc_shared])
def test_a_multiply_of_single_fractals(allocate):
    @T.prim_func
    def main(small: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, is_npu=True), T.Scope("C"):
            tile = allocate((16, 16), "float16")
            a, b = T.alloc_L0A((16, 16), "float16"), T.alloc_L0B((16, 16), "float16")
            c = T.alloc_L0C((16, 16), "float32")
            T.copy(small, tile)
            T.copy(tile, a)
            T.copy(tile, b)
            T.mma(a, b, c, init=True)
            T.copy(c, C)

    check(main, AUTO_SYNC)


def test_64_bit_products_wrap_before_they_are_divided_or_compared():
    @T.macro
    def work(t, n):
        for i in T.serial(8):
            t[0, i] = t[0, i] * 100 // 2
            t[1, i] = T.if_then_else(t[1, i] * 3 + 0x7FFFFFFFFFFF0000 > t[1, i] * 3, 1, 2)

    on_one_tile((2, 8), "int64", work)


def test_a_value_of_a_variable_is_not_reused_after_a_loop_changes_it():
    @T.macro
    def work(t, n):
        count = T.alloc_var("int32", init=1)
        t[0] = count * 5
        for _ in T.serial(n):
            count += 1
            t[1] = count * 5
        t[2] = count * 5

    on_one_tile(8, "int32", work)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_broadcast_to_run_time_extents(axis):
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((4, 8), "float32")):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            line, tile = T.alloc_ub((4, 8), "float32"), T.alloc_ub((4, 8), "float32")
            T.copy(X, line)
            T.copy(X, tile)
            T.tile.broadcast(tile[0:n, 0:n], line[0:n, 0:1] if axis else line[0:1, 0:n], axis=axis)
            T.copy(tile, X)

    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    expected = x.copy()
    expected[:3, :3] = x[:3, :1] if axis else x[:1, :3]
    tilelang.compile(main, pass_configs=AUTO_SYNC, checks="error")(3, x)
    np.testing.assert_array_equal(x, expected)


def test_scratch_for_a_run_time_extent_is_no_larger_than_its_tile():
    on_one_tile((5, 40), "float16", lambda t, n: T.reduce_max(t[0:n, :], t[4, 0:n], dim=-1, clear=False))


def test_a_store_under_a_test_of_ub_stays_on_the_vector_core():
    @T.prim_func
    def main(X: T.Tensor(8, "int32"), Y: T.Tensor(8, "int32")):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_ub(8, "int32")
            T.copy(X, tile)
            if tile[0] != tile[1]:
                Y[0] = 1

    check(main, AUTO_SYNC | {"tl.ascend_auto_cv_combine": True})


def test_a_window_whose_last_axis_has_one_element():
    @T.prim_func
    def main(X: T.Tensor((7, 8, 3), "float32"), Y: T.Tensor((7, 8), "float32")):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            tile = T.alloc_ub((7, 8), "float32")
            T.copy(X[:, :, 1], tile)
            T.copy(tile, Y)
            T.copy(tile, X[:, :, 2])

    check(main, AUTO_SYNC)


def test_a_guarded_load_in_ragged_strips_stays_vector_work():
    @T.prim_func
    def main(X: T.Tensor((2, 4100), "float32"), Y: T.Tensor((2, 4100), "float32")):
        with T.Kernel(1, is_npu=True, threads=2), T.Scope("V"):
            tile = T.alloc_ub((2, 4100), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(2, 4100):  # as scalar code, its halves would store to one cache line
                Y[i, j] = T.if_then_else(tile[i, j] > 1, tile[i, j], 0)

    check(main, AUTO_SYNC)


def test_a_direct_copy_from_a_slot_that_a_variable_picks():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, is_npu=True, threads=1):
            a, a_ub = T.alloc_L1((16, 16), "float16"), T.alloc_ub((16, 16), "float16")
            c, c_ub = T.alloc_L0C((2, 16, 16), "float32"), T.alloc_ub((16, 16), "float32")
            slot = T.alloc_var("int32", init=1)
            T.gemm_v0(a, a, c[slot, :, :], init=True)  # the cube's part is written first
            T.copy(c[slot, :, :], c_ub)
            T.copy(A, a_ub)
            T.copy(a_ub, a)
            T.copy(c_ub, C)

    a = (np.arange(256).reshape(16, 16) % 7).astype(np.float16)
    automatic = AUTO_SYNC | {"tl.ascend_auto_cv_combine": True, "tl.ascend_auto_cross_core_sync": True}
    kernel = tilelang.compile(main, out_idx=[1], pass_configs=automatic, checks="error")
    np.testing.assert_array_equal(kernel(a), a.astype(np.float32) @ a.astype(np.float32))


def test_logic_on_an_odd_number_of_mask_bytes_is_defined():
    @T.macro
    def work(t, n):
        for j in T.Parallel(8):
            t[0, j] = T.if_then_else(t[0, j] > 0 and t[1, j] > 0, 1, 2)
        T.reduce_max(t[0:2, :], t[2, :], dim=0)

    on_one_tile((3, 8), "float32", work)


def test_overlapping_runs_that_take_several_steps():
    on_one_tile((1, 256), "uint64", lambda t, n: T.tile.bitwise_lshift(t[0:1, 100:228], t[0:1, 0:128], 7))
    on_one_tile((1, 6000), "int32", lambda t, n: T.tile.bitwise_xor(t[0, 8:5008], t[0, 0:5000], t[0, 8:5008]))


def test_8_bit_arithmetic_among_wider_lanes_keeps_to_its_rows():
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((32, 64), "int8"), Y: T.Tensor((32, 64), "int8")):
        for i, j in T.Parallel(32, 64):
            Y[i, j] = T.max(X[i, j], T.max(3, T.cast(i + n, "int8")))

    check(main, {})


def test_halves_that_scatter_scalars_share_no_cache_line():
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((8, 8), "float32"), Y: T.Tensor((8, 2), "float32")):
        with T.Kernel(1, is_npu=True, threads=2), T.Scope("V"):
            tile = T.alloc_ub((8, 8), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(4, 1):
                Y[2 + i, n % 3 + j] = tile[2 * i, j]
            for i in T.Parallel(8):
                if tile[i, 1] > 0:
                    Y[i, 1] = tile[i, 2]

    check(main, AUTO_SYNC)


def test_logic_on_mask_words_keeps_each_byte_defined():
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((16, 17), "int8"), Y: T.Tensor((16, 17), "int8")):
        for i, j in T.Parallel(16, 17):
            Y[i, j] = T.if_then_else(X[i, j] > Y[i, j], X[i, j], 100)

    check(main, {}, [("A2", 1)])


@pytest.mark.parametrize("opt_level", [0, 1, 2])
def test_a_loop_with_two_results_sees_its_first_in_an_input_that_is_the_same_array(opt_level):
    @T.prim_func
    def main(X: T.Tensor((4, 100)), A: T.Tensor((4, 100)), B: T.Tensor((4, 100))):
        for i, j in T.Parallel(4, 100):
            A[i, j] = X[i, j] + 1
            B[i, j] = X[i, j] * 3

    x, b = np.ones((4, 100), np.float32), np.zeros((4, 100), np.float32)
    tilelang.compile(main, opt_level=opt_level, checks="error")(x, x, b)
    assert (x == 2).all() and (b == 6).all()


def test_no_load_is_issued_ahead_of_an_authors_flag_to_its_pipe():
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((5, 2, 64, 9)), Y: T.Tensor((5, 2, 64, 9))):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            for k in T.Pipelined(n, num_stages=2):
                tile = T.alloc_ub((2, 64, 9), "float32")
                T.copy(X[k, :, :, :], tile)
                T.tile.fill(tile[T.min(n, 1), 0:64, 0:9], 1)
                T.set_flag("v", "mte2", 1)
                T.wait_flag("v", "mte2", 1)
                for _ in T.serial(2):
                    T.tile.add(tile[0, :, :], tile[0, :, :], 1)
                T.copy(tile, Y[k, :, :, :])

    check(main, AUTO_SYNC, [("A2", 1)])


def test_two_cores_do_not_share_scalar_updates_of_one_line():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((4, 69), "uint8")):
        with T.Kernel(1, is_npu=True, threads=2), T.Scope("V"):
            chosen = T.alloc_ub((64,), "int32")
            T.copy(X, chosen)
            for i in T.Parallel(64):
                if chosen[i] != 0:
                    Y[0, 1 + i] = Y[0, 1 + i] + Y[0, 1 + i]

    check(main, AUTO_SYNC)


def test_an_element_that_all_lanes_share_reads_as_zero_outside_its_tensor():
    @T.prim_func
    def main(n: T.int32, X: T.Tensor((4, 3), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            tile = T.alloc_ub((3, 64), "int32")
            for j in T.Parallel(64):
                bound = X[1, n]
                tile[0, j] = X[0, n] + j
                tile[1, j] = bound + bound * j
                tile[2, j] = 7
                if X[2, n] > 0:
                    tile[2, j] = 8
            T.copy(tile, Y)

    y = tilelang.compile(main, out_idx=[-1], pass_configs=AUTO_SYNC, checks="error")(3, np.ones((4, 3), np.int32))
    np.testing.assert_array_equal(y, [np.arange(64), [0] * 64, [7] * 64])


def test_a_row_is_written_out_whole_to_at_most_one_row():
    @T.prim_func
    def main(X: T.Tensor((1, 37), "int32"), Y: T.Tensor((2, 9, 40), "int32")):
        with T.Kernel(2, is_npu=True, threads=1) as cid, T.Scope("V"):
            row, tile = T.alloc_ub((1, 37), "int32"), T.alloc_ub((9, 40), "int32")
            T.copy(X, row)
            T.tile.fill(tile, 0)
            T.tile.broadcast(tile[0:cid, 0:37], row, axis=0)
            T.copy(tile, Y[cid, :, :])

    check(main, AUTO_SYNC, [("A2", 1, EMITTED)])


def test_a_tensor_whose_only_store_misses_it_can_be_written_out():
    @T.prim_func
    def main(Y: T.Tensor((4, 12))):
        with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
            tile = T.alloc_ub((4, 13), "float32")
            T.copy(tile[:, 0:12], Y[:, 13:25])

    check(main, AUTO_SYNC, [("A2", 1, EMITTED)])
