"""Level 2 overrules the author only where the kernel then means the same, and only if it is then faster."""

from dataclasses import replace

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from benchmarks.optimiser import naive
from benchmarks.optimiser.pairs import NAMES, check, pair
from benchmarks.silicon.vector import gelu_steps
from compiler.pipeline import compile_kernel
from tests.compiler.kernels import AUTOMATIC, build, random, whole_numbers
from tests.optimiser import overruled
from tests.optimiser.products import small_chip


def reasons(kernel):
    return "\n".join(decision.message for decision in kernel.explain() if not decision.taken)


@pytest.mark.parametrize("name", [NAMES[n] for n in (2, 4, 8)])
def test_a_naive_kernel_comes_close_to_its_twin(name, tmp_path):
    both, chip = pair(name, cores=1, trips=16), small_chip(tmp_path, "910B1", 1)
    plain, overruling, twin = (
        tilelang.compile(function, platform=chip, opt_level=level).estimate().duration_us
        for function, level in ((both.naive, 1), (both.naive, 2), (both.twin, 1))
    )
    assert overruling <= 1.1 * twin < plain


@pytest.mark.parametrize("name", [NAMES[n] for n in (6, 9)])
def test_and_gives_the_right_values(name, tmp_path):
    check(name, small_chip(tmp_path, "910B1", 1))


@pytest.mark.parametrize("seed", range(4))
def test_any_answers_keep_a_random_kernel_right(seed, tmp_path):
    overruled.check_seed(seed, tmp_path)


def test_a_kernel_that_cannot_gain_stays_as_written():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x = T.alloc_ub(64, "float32")
            T.copy(A, x)
            T.barrier_all()
            T.copy(x, B)

    assert build(main, opt_level=2).get_kernel_source() == build(main, opt_level=1).get_kernel_source()
    assert "stays as written" in reasons(build(main, opt_level=2))


def test_a_wait_before_its_set_keeps_its_meaning():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32"), n: T.int32):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x = T.alloc_ub(64, "float32")
            T.wait_flag("mte2", "mte3", 0)
            T.copy(x, B)  # after the load below
            T.copy(A, x)
            T.set_flag("mte2", "mte3", 0)

    a, kernel = random(64, "float32"), build(main, out=1, opt_level=2)
    np.testing.assert_array_equal(kernel(a, 0), a)
    assert "before its set" in reasons(kernel)


def running_sum(steps, shift):
    """Each step reads row `step` of A and writes row `step + shift` of B."""

    @T.prim_func
    def main(A: T.Tensor((steps + 1, 2048), "float32"), B: T.Tensor((steps + 1, 2048), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x = T.alloc_ub(2048, "float32")
            for step in T.serial(steps):
                T.copy(A[step, :], x)
                T.barrier_all()
                T.tile.add(x, x, 1)
                T.barrier_all()
                T.copy(x, B[step + shift, :])
                T.barrier_all()

    return main


class TestAnOutputThatIsAnInput:
    def test_is_still_pipelined_where_iterations_keep_apart(self):
        kernels = [build(running_sum(16, 0), out=None, opt_level=level) for level in (1, 2)]
        x = np.zeros((17, 2048), np.float32)
        plain, overruling = (kernel.profile(x, x).duration_us for kernel in kernels)
        assert (x[:16] == 2).all() and overruling < 0.75 * plain

    def test_passes_each_result_to_the_next_iteration(self):
        x = np.zeros((17, 2048), np.float32)
        build(running_sum(16, 1), out=None, opt_level=2)(x, x)
        assert (x == np.arange(17)[:, None]).all()

    def test_may_overlap_it_in_part(self):
        x = np.zeros((18, 2048), np.float32)
        build(running_sum(16, 0), out=None, opt_level=2)(x[:17], x[1:])
        assert (x[:17] == np.arange(17)[:, None]).all()


def test_a_symbolic_grid_is_overruled_without_timing(tmp_path):
    kernel = build(
        naive.gelu_by_blocks(T.symbolic("rows"), 256, 2), platform=small_chip(tmp_path, "910B1"), opt_level=2
    )
    assert "persistent blocks" in str(kernel.explain())
    for rows in (4, 44):
        x = random((rows, 256), "float32")
        np.testing.assert_allclose(kernel(x), x / (1 + np.exp(-1.595769 * (x + 0.044715 * x**3))), 1e-4, 1e-6)


def passing_tiles(lag):
    """The vector core reads the slot that the cube core wrote `lag` iterations before."""

    @T.prim_func
    def main(
        A: T.Tensor((6, 32, 32), "float16"),
        W: T.Tensor((2, 32, 32), "float32"),
        C: T.Tensor((6, 32, 32), "float32"),
        n: T.int32,
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            x = T.alloc_ub((16, 32), "float32")
            with T.Scope("C"):
                for t in T.serial(6):
                    T.copy(A[t, :, :], a)
                    T.gemm_v0(a, a, c, init=True)
                    T.copy(c, W[t % 2, :, :])
                    T.set_cross_flag("fix", 0)
                    T.wait_cross_flag(1)
            with T.Scope("V"):
                for t in T.serial(6):
                    T.wait_cross_flag(0)
                    T.copy(W[(t + lag) % 2, vid * 16, 0], x)
                    T.barrier_all()
                    T.copy(x, C[t, vid * 16, 0])
                    T.barrier_all()
                    T.set_cross_flag("mte3", 1)

    return main


@pytest.mark.parametrize("lag", [0, 1])
def test_cross_flags_become_hand_offs_only_if_each_read_sees_its_own_write(lag):
    a, w = whole_numbers((6, 32, 32), "float16"), np.zeros((2, 32, 32), np.float32)
    kernel, squares = build(passing_tiles(lag), out=2, opt_level=2), a.astype(np.float32) @ a
    np.testing.assert_array_equal(kernel(a, w, 0), [*np.zeros((lag, 32, 32)), *squares][:6])
    np.testing.assert_array_equal(w, squares[4:])
    assert ("the cross-core flags stay" in reasons(kernel)) == bool(lag)


def test_a_product_may_be_finished_in_place_by_the_vector_cores(tmp_path):
    @T.prim_func
    def main(A: T.Tensor((256, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((256, 64), "float32")):
        with T.Kernel(8, is_npu=True) as (cid, vid):
            a, b = T.alloc_L1((32, 64), "float16"), T.alloc_L1((64, 64), "float16")
            c, x = T.alloc_L0C((32, 64), "float32"), T.alloc_ub((16, 64), "float32")
            with T.Scope("C"):
                T.copy(A[cid * 32, 0], a)
                T.copy(B, b)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, C[cid * 32, 0])
                T.set_cross_flag("fix", 0)
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(C[cid * 32 + vid * 16, 0], x)
                T.barrier_all()
                T.tile.add(x, x, 1)
                T.barrier_all()
                T.copy(x, C[cid * 32 + vid * 16, 0])

    a, b = whole_numbers((256, 64), "float16"), whole_numbers((64, 64), "float16", 1)
    kernel = build(main, platform=small_chip(tmp_path, "910B1", 2), opt_level=2)
    np.testing.assert_array_equal(kernel(a, b), a.astype(np.float32) @ b + 1)
    assert "become hand-offs" in str(kernel.explain())


def test_operands_that_fill_l0_go_there_in_slices():
    function = naive.matmul_through_l0((128, 512, 512), (64, 512, 128), 1)
    a, b = whole_numbers((128, 512), "float16"), whole_numbers((512, 512), "float16", 1)
    kernel = build(function, opt_level=2)
    np.testing.assert_array_equal(kernel(a, b), (a.astype(np.float32) @ b.T).astype(np.float16))
    assert "go to L0 in slices, so that" in str(kernel.explain())


def test_unrolled_rows_share_their_barriers():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x, y = T.alloc_ub((64, 64), "float32"), T.alloc_ub((64, 64), "float32")
            T.copy(X, x)
            T.barrier_all()
            for row in T.serial(62):
                gelu_steps(y[row, :], x[row, :])
            T.barrier_all()
            T.copy(y[:62, :], Y[:62, :])

    x, results = random((64, 64), "float32"), np.zeros((2, 64, 64), np.float32)
    plain, overruling = (build(main, None, opt_level=n + 1).profile(x, results[n]).duration_us for n in range(2))
    np.testing.assert_array_equal(*results)
    assert overruling < 0.7 * plain


def test_portability_is_judged_on_the_source():
    function = pair(NAMES[8], cores=1, trips=4).naive  # its hand-off would draw a warning, were it the author's
    source = tilelang.compile(function).source
    assert compile_kernel(source.kernel, replace(source.options, opt_level=2)).notices == source.listing().notices


@pytest.mark.filterwarnings("ignore:portability")
def test_a_workspace_that_accumulates_gets_no_versions():
    @T.prim_func
    def main(
        A: T.Tensor((4, 32, 32), "float16"),
        workspace: T.Tensor((32, 32), "float32"),
        C: T.Tensor((4, 32, 32), "float32"),
        n: T.int32,
    ):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            x = T.alloc_ub((32, 32), "float32")
            for t in T.serial(4):
                T.copy(A[t, :, :], a)
                T.gemm_v0(a, a, c, init=True)
                T.tile.atomic_add(workspace, c)
                T.copy(workspace, x)
                T.copy(x, C[t, :, :])

    a, kernel = whole_numbers((4, 32, 32), "float16"), build(main, out=2, opt_level=2, pass_configs=AUTOMATIC)
    np.testing.assert_array_equal(kernel(a, np.zeros((32, 32), np.float32), 0), np.cumsum(a.astype(np.float32) @ a, 0))
