"""`T.SimtVF` within tile kernels, and what is refused."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

AUTO = {"tl.ascend_auto_sync": True}


def reverse_rows(stages=0, ordered=False):
    @T.prim_func
    def main(X: T.Tensor((12, 64), "float32"), Y: T.Tensor((12, 64), "float32")):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            x, y = T.alloc_ub((64,), "float32"), T.alloc_ub((64,), "float32")
            for step in T.Pipelined(3, num_stages=stages):
                row = (cid * 2 + vid) * 3 + step
                T.copy(X[row, :], x)
                if ordered:
                    T.barrier_all()
                with T.SimtVF(threads=32):
                    for i in T.Parallel(64):
                        y[i] = x[63 - i] + row
                if ordered:
                    T.barrier_all()
                T.copy(y, Y[row, :])

    return main


@pytest.mark.parametrize("keywords", [{"ordered": True}, {}, {"stages": 2}], ids=str)
@pytest.mark.parametrize("schedule", [None, 3])
def test_a_region_is_ordered_like_other_vector_work(build, rng, keywords, schedule):
    kernel = build(reverse_rows(**keywords), pass_configs={} if "ordered" in keywords else AUTO)
    x = rng.random((12, 64), np.float32)
    np.testing.assert_array_equal(
        kernel.with_options(schedule=schedule)(x), x[:, ::-1] + np.float32(np.arange(12))[:, None]
    )
    assert kernel.estimate().cycles == kernel.profile(x).cycles


def test_an_estimate_computes_the_product_that_steers_threads(build):
    @T.prim_func
    def main(A: T.Tensor((32, 16), "float16"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c = T.alloc_L1((32, 16), "float16"), T.alloc_L0C((32, 32), "float32")
            trips = T.alloc_ub((16, 32), "float32")
            T.copy(A, a)
            T.gemm_v0(a, a, c, transpose_B=True, init=True)
            T.copy(c[vid * 16, 0], trips)
            with T.SimtVF(threads=32):
                for i in T.serial(T.int32(trips[0, 0])):
                    Y[vid * 32 + T.get_thread_binding()] += i

    kernel = build(main, out_idx=[], pass_configs=AUTO | {"tl.ascend_auto_cv_combine": True})
    a, y = np.ones((32, 16), np.float16), np.zeros(64, np.int32)
    assert kernel.profile(a, y).cycles == kernel.estimate(A=a).cycles and (y == sum(range(16))).all()


def test_a_region_races_with_copies_that_nothing_orders(build):
    with pytest.raises(tilelang.KernelFault, match=r"call_simt .* reads bytes 0 to 255 of x, and copy_gm_ub.*set_flag"):
        build(reverse_rows())(np.zeros((12, 64), np.float32))


def test_threads_and_a_copy_may_interleave_in_one_buffer(build):
    @T.prim_func
    def main(X: T.Tensor((4, 8), "int32"), Y: T.Tensor((4, 16), "int32")):
        with T.Kernel(1, threads=1, is_npu=True):
            tile = T.alloc_ub((4, 16), "int32")
            T.copy(X, tile[:, :8])
            with T.SimtVF(threads=(8, 4)):
                tile[T.get_thread_binding(1), 8 + T.get_thread_binding(0)] = 5
            T.barrier_all()
            T.copy(tile, Y)

    with pytest.warns(tilelang.KernelWarning, match="mislays"):
        y = build(main)(np.ones((4, 8), np.int32))
    assert (y[:, :8] == 1).all() and (y[:, 8:] == 5).all()


def test_a_region_after_a_product_on_the_cube(build, rng):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Order: T.Tensor((32,), "int32"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            with T.SimtVF(threads=128):
                for i, j in T.Parallel(32, 32):
                    C[Order[i], j] = c[i, j]

    a, order = rng.integers(-3, 4, (32, 32)).astype(np.float16), rng.permutation(32).astype(np.int32)
    kernel = build(main)
    np.testing.assert_array_equal(kernel(a, order)[order], a @ a)
    assert "mmad" in kernel.get_kernel_source()


def test_an_estimate_follows_indices_through_ub_and_names_what_it_lacks(build, rng):
    @T.prim_func
    def main(Index: T.Tensor((256,), "int32"), X: T.Tensor((9999,), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            index = T.alloc_ub((256,), "int32")
            T.copy(Index, index)
            with T.SimtVF(256):
                Y[T.get_thread_binding()] = X[index[T.get_thread_binding()]]

    kernel, index = build(main, pass_configs=AUTO), rng.integers(0, 9999, 256, np.int32)
    assert kernel.estimate(Index=index).cycles == kernel.profile(index, np.zeros(9999, np.float32)).cycles
    assert kernel.estimate(Index=index * 0).cycles < kernel.estimate(Index=index).cycles
    with pytest.raises(ValueError, match="needs the values of the tensor Index"):
        kernel.estimate()


def on_an_older_chip(Y: T.Tensor(8)):
    with T.Kernel(1, threads=8):
        Y[0] = 1
        Y[T.get_lane_idx()] = 1  # here


def without_a_region(Y: T.Tensor(8)):
    with T.Kernel(1, is_npu=True):
        T.alloc_local(4, "int32")  # here


def too_many_threads(Y: T.Tensor(8)):
    with T.Kernel(1, threads=4096):  # here
        T.sync_threads()


def beyond_its_bound(Y: T.Tensor(8)):
    with T.Kernel(1, threads=512, launch_bounds=256):  # here
        pass


def too_much_shared(Y: T.Tensor(8)):
    with T.Kernel(1):  # here
        tile = T.alloc_shared(220 * 256, "float32")
        Y[T.get_thread_binding()] = tile[0]


def a_wide_atomic_in_ub(Y: T.Tensor(8)):
    with T.Kernel(1):
        T.atomic_add(T.alloc_shared(1, "int64")[0], 1)  # here


def a_shared_loop_for_odd_threads(Y: T.Tensor(8)):
    with T.Kernel(1):
        if T.get_thread_binding() % 2 == 1:
            for i in T.Parallel(8):  # here
                Y[i] = 1


def an_outer_variable(Y: T.Tensor(8)):
    with T.Kernel(1, is_npu=True):
        count = T.alloc_var("int32")
        with T.SimtVF():
            count += 1  # here
        Y[count] = 1


def a_break_out_of_a_region(Y: T.Tensor(8)):
    with T.Kernel(1, is_npu=True):
        for _ in T.serial(2):
            with T.SimtVF():
                break  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (on_an_older_chip, "T.get_lane_idx is thread-level code, and A3 runs no threads"),
        (without_a_region, "T.alloc_local is thread-level code, and there are no threads here"),
        (too_many_threads, "at most 2048 threads"),
        (beyond_its_bound, "launch_bounds must be from the 512 threads"),
        (too_much_shared, "225,280 bytes of UB are needed, but threads and their data cache leave 221,184"),
        (a_wide_atomic_in_ub, "no atomic add of int64 in UB"),
        (a_shared_loop_for_odd_threads, "not known which of them come here"),
        (an_outer_variable, "cannot assign to a variable from outside"),
        (a_break_out_of_a_region, "break is outside any loop"),
    ],
)
def test_a_mistake_is_refused_at_its_line(build, function, message):
    with pytest.raises(tilelang.CompileError, match=message) as error:
        build(T.prim_func(function), platform="A3" if function is on_an_older_chip else "A5")
    assert "# here" in str(error.value)
