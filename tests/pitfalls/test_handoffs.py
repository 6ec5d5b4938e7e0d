"""Hand-offs between the cores whose two sides stand under different conditions, or far apart in the text."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct
from tests.programs.styles import AUTOMATIC, run_clean

A, B = distinct((4, 32, 32), "float16"), distinct((32, 32), "float16", seed=1)
PRODUCTS = A.astype(np.float64) @ B.astype(np.float64)


@tilelang.jit(workspace_idx=[-1], pass_configs=AUTOMATIC)
def guarded_handoffs(stages, writes, reads):
    @T.prim_func
    def main(
        A: T.Tensor((4, 32, 32), "float16"),
        B: T.Tensor((32, 32), "float16"),
        length: T.Tensor((1,), "int32"),
        C: T.Tensor((4, 32, 32), "float32"),
        workspace: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            c, half = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((16, 32), "float32")
            T.copy(B, b)
            for step in T.Pipelined(4, num_stages=stages):
                rows_left = length[0] - step * 32
                own_rows_left = length[0] - step * 32 - vid * 16
                if writes(step, rows_left):
                    T.copy(A[step, :, :], a)
                    T.gemm_v0(a, b, c, init=True)
                    T.copy(c, workspace)
                if reads(own_rows_left):
                    T.copy(workspace[vid * 16, 0], half)
                    T.copy(half, C[step, vid * 16, 0])

    return main


@pytest.mark.parametrize("stages", [0, 2, 3])
def test_a_trip_that_writes_nothing_reads_the_last_write(stages):
    c = np.zeros((4, 32, 32), np.float32)
    run_clean(guarded_handoffs(stages, lambda step, _: step % 2 == 0, lambda _: True), A, B, np.int32([128]), c)
    np.testing.assert_array_equal(c, PRODUCTS[[0, 0, 2, 2]])


@pytest.mark.parametrize("stages", [0, 2])
def test_a_vector_core_with_no_rows_left_still_takes_its_turn(stages):
    kernel = guarded_handoffs(stages, lambda _, rows: rows > 0, lambda rows: rows > 0)
    for length in (80, 16, 128):
        c = np.zeros((128, 32), np.float32)
        run_clean(kernel, A, B, np.int32([length]), c)
        np.testing.assert_array_equal(c[:length], PRODUCTS.reshape(128, 32)[:length])
        assert not c[length:].any()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_direct_copy_is_loaded_after_a_fill_that_stands_before_its_reader(threads):
    @T.prim_func
    def main(A: T.Tensor((4, 32, 32), "float16"), B: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=threads, is_npu=True) as _:
            a, b = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            c, part = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((32, 32), "float32")
            total = T.alloc_ub((32, 32), "float32")
            T.copy(B, b)
            T.tile.fill(total, 0)
            for step in T.serial(4):
                T.copy(A[step, :, :], a)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, part)

                T.tile.fill(part, 0)
                T.tile.add(total, total, part)
            T.copy(total, C)

    c = run_clean(tilelang.compile(main, out_idx=2, pass_configs=AUTOMATIC), A, B)
    np.testing.assert_array_equal(c, PRODUCTS.sum(axis=0))
