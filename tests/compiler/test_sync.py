"""Sync insertion puts flags between just the pipes that conflict, and few of them."""

from collections import Counter

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, build, mnemonics, product, random, whole_numbers

F16, F32 = "float16", "float32"


def sync_of(kernel):
    return Counter(name for name in mnemonics(kernel) if name.startswith(("set_flag", "barrier")))


def test_straight_code_needs_one_flag_into_the_vector_pipe_and_one_out():
    @T.prim_func
    def main(A: T.Tensor((2, 64), F32), C: T.Tensor(64, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, b = T.alloc_ub(64, F32), T.alloc_ub(64, F32)
            T.copy(A[0, :], a)
            T.copy(A[1, :], b)  # the flag after this one covers the first as well
            T.tile.add(a, a, b)
            T.copy(a, C)

    kernel, a = build(main, pass_configs=AUTO_SYNC), random((2, 64), F32)
    np.testing.assert_array_equal(kernel(a), a[0] + a[1])
    assert sync_of(kernel) == {"set_flag.mte2.v": 1, "set_flag.v.mte3": 1}


@pytest.mark.parametrize("trips", [0, 1, 5])
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_a_loop_primes_one_flag_for_each_version(stages, trips):
    @T.prim_func
    def main(A: T.Tensor((5, 64), F32), n: T.int32, C: T.Tensor(64, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, total = T.alloc_ub(64, F32), T.alloc_ub(64, F32)
            T.tile.fill(total, 0)
            for i in T.Pipelined(T.min(n, 5), num_stages=stages):
                T.copy(A[i, :], a)
                T.tile.add(total, total, a)
            T.copy(total, C)

    kernel, a = build(main, pass_configs=AUTO_SYNC), whole_numbers((5, 64), F32)
    np.testing.assert_array_equal(kernel(a, trips), a[:trips].sum(axis=0))
    assert not kernel.findings
    assert sync_of(kernel)["set_flag.v.mte2"] == stages + 1 and "barrier.all" not in sync_of(kernel)


def first_row_then_loop(use):
    @T.prim_func
    def main(A: T.Tensor((5, 64), F32), n: T.int32, C: T.Tensor(64, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            first, row, total = T.alloc_ub(64, F32), T.alloc_ub(64, F32), T.alloc_ub(64, F32)
            T.tile.fill(total, 0)
            T.copy(A[4, :], first)
            for i in range(T.min(n, 4)):
                if use == "read before the load":
                    T.tile.add(total, total, first)
                T.copy(A[i, :], row)
                T.tile.add(total, total, row)
                if use == "read after the load":
                    T.tile.add(total, total, first)
                if use == "overwritten":
                    T.copy(total, first)
            T.copy(first if use == "overwritten" else total, C)

    return build(main, pass_configs=AUTO_SYNC)


@pytest.mark.parametrize(
    ("use", "flags"), [("read after the load", 1), ("read before the load", 2), ("overwritten", 2)]
)
def test_a_loops_own_flag_serves_an_earlier_load_only_if_every_read_follows_it(use, flags):
    kernel, a = first_row_then_loop(use), whole_numbers((5, 64), F32)
    for trips in (0, 1, 4):
        share_of_first = trips == 0 if use == "overwritten" else trips
        np.testing.assert_array_equal(kernel(a, trips), a[:trips].sum(axis=0) + share_of_first * a[4])
        assert not kernel.findings
    assert sync_of(kernel)["set_flag.mte2.v"] == flags


def test_slots_that_the_author_indexes_are_seen_to_be_apart():
    def summed(slots):
        @T.prim_func
        def main(A: T.Tensor((32, 8192), F32), C: T.Tensor(8192, F32)):
            with T.Kernel(1, is_npu=True, threads=1) as _:
                a, total = T.alloc_ub((2, 8192), F32), T.alloc_ub(8192, F32)
                T.tile.fill(total, 0)
                for i in range(32):
                    T.copy(A[i, :], a[i % slots, :])
                    T.tile.exp(a[i % slots, :], a[i % slots, :])
                    T.tile.add(total, total, a[i % slots, :])
                T.copy(total, C)

        return build(main, pass_configs=AUTO_SYNC)

    a, one, two = random((32, 8192), F32), summed(1), summed(2)
    np.testing.assert_array_equal(one(a), two(a))
    assert two.profile(a).duration_us < 0.8 * one.profile(a).duration_us


def test_multiplies_share_their_ids_however_many_there_are():
    @T.macro
    def multiply(a, c, times):
        if times:
            T.gemm_v0(a, a, c)
            multiply(a, c, times - 1)

    @T.prim_func
    def main(A: T.Tensor((256, 256), F16), C: T.Tensor((64, 64), F32)):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, c = T.alloc_L1((64, 64), F16), T.alloc_L0C((64, 64), F32)
            T.copy(A[0, 0], a)
            T.gemm_v0(a, a, c, init=True)
            multiply(a, c, 6)
            T.copy(c, C)

    kernel, a = build(main), whole_numbers((256, 256), F16)
    np.testing.assert_array_equal(kernel(a), 7 * product(a[:64, :64], a[:64, :64]))
    assert "barrier.all" not in sync_of(kernel)


def test_a_barrier_stands_in_when_ids_run_out():
    @T.macro
    def rows(A, a, count):
        if count:
            rows(A, a, count - 1)
            T.copy(A[count - 1, :], a[count - 1, :])
            T.tile.mul(a[count - 1, :], a[count - 1, :], count)

    @T.prim_func
    def main(A: T.Tensor((12, 64), F32), C: T.Tensor((12, 64), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a = T.alloc_ub((12, 64), F32)
            rows(A, a, 12)  # nothing holds the loads back, so no id is ever known to be free again
            T.copy(a, C)

    kernel, a = build(main, pass_configs=AUTO_SYNC), random((12, 64), F32)
    np.testing.assert_array_equal(kernel(a), a * np.arange(1, 13, dtype=np.float32)[:, None])
    assert sync_of(kernel)["set_flag.mte2.v"] == 8 and sync_of(kernel)["barrier.all"] == 4
