"""Data that crosses between the cube and vector cores, under automatic cross-core sync."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.compiler.kernels import AUTOMATIC, build, mnemonics, product, whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore:portability")
TILE, F16, F32 = (32, 32), "float16", "float32"
HALF = (16, 32)


def check(func, expected, *inputs, **options):
    """The result under the default schedule and two others, with no hazard and no signal left over."""
    kernel = build(func, 2, pass_configs=AUTOMATIC, **options)
    for seed in (None, 1, 2):
        own = kernel.with_options(schedule=seed)
        np.testing.assert_array_equal(own(*inputs), expected)
        assert "left-set" not in {finding.kind for finding in own.findings}
    return kernel


def operands(count):
    return whole_numbers((count, *TILE), F16), whole_numbers(TILE, F16, 1)


@pytest.mark.parametrize("slots", [1, 2, 20])
def test_a_writer_never_overwrites_what_is_unread(slots):
    @T.prim_func
    def main(
        A: T.Tensor((20, *TILE), F16),
        B: T.Tensor(TILE, F16),
        C: T.Tensor((20, *TILE), F32),
        workspace: T.Tensor((slots, *TILE), F32),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c, u = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32), T.alloc_ub(HALF, F32)
            T.copy(B, b)
            for i in range(20):
                T.copy(A[i, :, :], a)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, workspace[i % slots, :, :])
            for j in range(20):  # a separate loop, matched by its trip count
                T.copy(workspace[j % slots, vid * 16, 0], u)
                T.tile.add(u, u, j)
                T.copy(u, C[j, vid * 16, 0])

    a, b = operands(20)
    check(main, product(a, b) + np.arange(20)[:, None, None], a, b, workspace_idx=3)


def test_loops_are_matched_by_trip_count_and_not_by_depth():
    @T.prim_func
    def main(
        A: T.Tensor((3, *TILE), F16),
        B: T.Tensor(TILE, F16),
        C: T.Tensor((3, *TILE), F32),
        workspace: T.Tensor(TILE, F16),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c, row = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32), T.alloc_ub(32, F16)
            T.copy(B, b)
            for k in range(3):  # the reader comes first in the text
                T.copy(workspace, a)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, C[k, :, :])
            for i in range(3):
                for r in range(16):
                    T.copy(A[i, 31 - vid * 16 - r, :], row)
                    T.copy(row, workspace[vid * 16 + r, :])

    a, b = operands(3)
    check(main, product(a[:, ::-1], b), a, b, workspace_idx=3)


@pytest.mark.parametrize("stages", [0, 2, 3])
@pytest.mark.parametrize(("start", "stop"), [(0, 6), (0, 0), (2, 5), (0, 1), (1, None)])
def test_a_round_trip_in_each_iteration_with_the_cube_part_written_first(start, stop, stages):
    @T.prim_func
    def main(A: T.Tensor((6, *TILE), F16), B: T.Tensor(TILE, F16), C: T.Tensor((2, *TILE), F32), n: T.int32):
        with T.Kernel(2, is_npu=True, threads=1) as cid:
            a, b, p = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16)
            first, second = T.alloc_L0C(TILE, F32), T.alloc_L0C(TILE, F32)
            s, o, total, narrow = (
                T.alloc_ub(TILE, F32),
                T.alloc_ub(TILE, F32),
                T.alloc_ub(TILE, F32),
                T.alloc_ub(TILE, F16),
            )
            T.copy(B, b)
            T.tile.fill(total, cid)
            for _ in range(2):  # the pipeline starts again with its slots part-way round
                for i in T.Pipelined(start, n if stop is None else stop, num_stages=stages):
                    T.copy(A[i, :, :], a)
                    T.gemm_v0(a, b, first, init=True)
                    T.copy(first, s)
                    T.gemm_v0(p, b, second, init=True)
                    T.copy(second, o)

                    T.tile.max(s, s, i)
                    T.copy(s, narrow)
                    T.copy(narrow, p)
                    T.tile.add(o, o, s)  # s lives across the stages
                    T.tile.add(total, total, o)
            T.copy(total, C[cid, :, :])

    a, b = operands(6)
    clipped = [np.maximum(product(a[i], b), i) for i in range(start, 4 if stop is None else stop)]
    total = 2 * sum((product(s, b) + s for s in clipped), np.zeros(TILE))
    check(main, [total, total + 1], a, b, 4)


def test_a_value_carried_back_to_an_earlier_stage_keeps_the_loop_serial():
    @T.prim_func
    def main(A: T.Tensor((4, *TILE), F16), B: T.Tensor(TILE, F16), C: T.Tensor(TILE, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            b, p, c = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32)
            state, x, narrow = T.alloc_ub(TILE, F32), T.alloc_ub(TILE, F16), T.alloc_ub(TILE, F16)
            T.copy(B, b)
            T.tile.fill(state, 0)
            for i in T.Pipelined(4, num_stages=2):
                T.copy(A[i, :, :], x)
                for r, j in T.Parallel(32, 32):
                    narrow[r, j] = x[r, j] + T.min(T.max(state[r, j], -1), 1)
                T.copy(narrow, p)
                T.gemm_v0(p, b, c, init=True)
                T.copy(c, state)
            T.copy(state, C)

    (a, b), state = operands(4), np.zeros(TILE)
    for x in a:
        state = product(x + np.clip(state, -1, 1), b)
    check(main, state, a, b)


def test_a_signal_stands_outside_a_branch_that_only_one_vector_core_takes():
    @T.prim_func
    def main(
        A: T.Tensor((1, *TILE), F16), B: T.Tensor(TILE, F16), C: T.Tensor(TILE, F32), workspace: T.Tensor(TILE, F16)
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c, u = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32), T.alloc_ub(TILE, F16)
            if vid == 1:
                T.copy(A[0, :, :], u)
                T.copy(u, workspace)
            T.copy(workspace, a)
            T.copy(B, b)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, C)

    a, b = operands(1)
    kernel = check(main, product(a[0], b), a, b, workspace_idx=3)
    assert mnemonics(kernel).count("wait_cross") == 1


def test_two_pairs_through_one_workspace_take_turns():
    @T.prim_func
    def main(
        A: T.Tensor((2, *TILE), F16), B: T.Tensor(TILE, F16), C: T.Tensor(TILE, F32), workspace: T.Tensor(TILE, F32)
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32)
            x, y = T.alloc_ub(HALF, F32), T.alloc_ub(HALF, F32)
            T.copy(B, b)
            T.copy(A[0, :, :], a)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, workspace)
            T.copy(A[1, :, :], a)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, workspace)
            T.copy(workspace[vid * 16, 0], x)
            T.copy(workspace[vid * 16, 0], y)
            T.tile.sub(x, x, y)
            T.copy(x, C[vid * 16, 0])

    a, b = operands(2)
    check(main, product(a[0], b) - product(a[1], b), a, b, workspace_idx=3)


def test_sync_all_lets_each_block_read_what_another_made():
    @T.prim_func
    def main(
        A: T.Tensor((3, *TILE), F16),
        B: T.Tensor(TILE, F16),
        C: T.Tensor((3, *TILE), F32),
        made: T.Tensor((3, *TILE), F32),
    ):
        with T.Kernel(3, is_npu=True) as (cid, vid):
            a, b, c, u = T.alloc_L1(TILE, F16), T.alloc_L1(TILE, F16), T.alloc_L0C(TILE, F32), T.alloc_ub(HALF, F32)
            T.copy(A[cid, :, :], a)
            T.copy(B, b)
            T.gemm_v0(a, b, c, init=True)
            T.copy(c, made[cid, :, :])
            T.sync_all()
            T.copy(made[(cid + 1) % 3, vid * 16, 0], u)
            T.copy(u, C[cid, vid * 16, 0])

    a, b = operands(3)
    check(main, np.roll(product(a, b), -1, axis=0), a, b, workspace_idx=3)


def test_copies_that_cannot_be_paired_are_refused_at_their_line():
    @T.prim_func
    def main(workspace: T.Tensor(TILE, F16)):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, u = T.alloc_L1(TILE, F16), T.alloc_ub(TILE, F16)
            T.copy(workspace, a)
            T.copy(workspace, u)

    with pytest.raises(tilelang.CompileError, match=r"(?s)both read workspace.*T.copy\(workspace, u\)"):
        build(main, None, pass_configs=AUTOMATIC)
