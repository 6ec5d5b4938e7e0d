"""Launches, copies, matrix products, aliases and synchronisation in the Ascend dialect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang.language as T
from compiler.ir.build import constant
from compiler.ir.nodes import View
from compiler.ir.traverse import find
from tilelang.intrinsics import make_col_major_layout, make_nz_layout, make_zn_layout


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def test_a_symbolic_length_with_a_ragged_tail(run, random):
    N = T.symbolic("N")

    @T.prim_func
    def main(A: T.Tensor((N,)), Out: T.Tensor((N,)), scale: T.float32):
        blocks = T.ceildiv(N, 256)
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            tile = T.alloc_shared(128, "float")
            start = cid * 256 + vid * 256 // 2
            T.copy(A[start], tile)
            T.tile.mul(tile, tile, scale)
            T.copy(tile, Out[start : start + 128])

    for length in (1003, 770):
        a, storage = random(length), np.zeros(1100, np.float32)
        run(main, a, storage[:length], 2.0)
        assert_array_equal(storage, [*a * 2, *[0] * (1100 - length)])


@pytest.mark.parametrize("n", [3, 8, 9, 20])
def test_a_grid_may_use_conditions_and_shifts(run, n):
    @T.prim_func
    def main(n: T.int32, Count: T.Tensor((8,))):
        blocks = (n if n < 8 or n == 9 else n >> 2) + ((not n >= 9 and n != 3) << 1)
        with T.Kernel(blocks, threads=1, is_npu=True):
            ones = T.alloc_ub(8, "float32")
            T.tile.fill(ones, 1)
            T.tile.atomic_add(Count, ones)

    assert run(main, n)[0] == {3: 3, 8: 2 + 2, 9: 9, 20: 5}[n]


def test_slices_have_constant_extents_through_names_and_arithmetic():
    @T.prim_func
    def main(A: T.Tensor((4096,)), Index: T.Tensor((4,), "uint32")):
        with T.Kernel(4, is_npu=True) as (cid, vid):
            tile = T.alloc_ub(64, "float32")
            low = T.min(Index[cid], 9) * 64
            high = low + 64
            T.copy(A[low:high], tile)
            T.copy(A[Index[0] * 64 : (Index[0] + 1) * 64], tile)
            T.copy(A[vid * 128 // 2 : (vid + 1) * 128 // 2], tile)

    assert [constant(view.extents[0]) for view in find(main.kernel, View)] == [64] * 4


def test_an_element_is_an_origin_and_short_loads_are_padded(run, random):
    @T.prim_func
    def main(G: T.Tensor((2, 6, 20)), V: T.Tensor((40,)), Out: T.Tensor((3, 4, 16))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            tile = T.alloc_ub((4, 16), "float32")
            T.copy(G[1, 3, 8], tile, pad_value=-T.infinity("float32"))
            T.copy(tile, Out[0, 0, 0])
            T.copy(V[4], tile)
            T.copy(tile, Out[1, :, :])
            T.copy(G[0:2, 5, 0:16], tile[1:3, :])
            T.copy(tile, Out[2, :, :])

    g, v = random((2, 6, 20)), random(40)
    expected = np.zeros((3, 4, 16), np.float32)
    expected[0] = -np.inf
    expected[0, :3, :12], expected[1:, 0], expected[2, 1:3] = g[1, 3:, 8:], v[4:20], g[:, 5, :16]
    assert_array_equal(run(main, g, v), expected)


def test_a_copy_within_ub_rounds_to_nearest_even(on_tiles):
    values = np.float32([2.5, 2.7, 3.5, -2.5, 1e20, 0, 1, -1])
    result = on_tiles(lambda dst, src: T.copy(src, dst), np.zeros(8, np.int32), values)
    assert_array_equal(result, [2, 3, 4, -2, 2**31 - 1, 0, 1, -1])


@pytest.mark.parametrize("threads", [1, [2]])
def test_with_threads_a_kernel_is_written_for_whole_tiles(run, random, threads):
    @T.prim_func
    def main(A: T.Tensor((32, 16)), Out: T.Tensor((32, 16))):
        with T.Kernel(2, threads=threads, is_npu=True) as cid:
            tile = T.alloc_ub((16, 16), "float32")
            T.copy(A[cid * 16, 0], tile)
            T.tile.atomic_add(Out[cid * 16, 0], tile)

    a = random((32, 16))
    assert_array_equal(run(main, a), a)


def test_every_vector_core_adds_atomically(run):
    @T.prim_func
    def main(Out: T.Tensor((12,))):
        with T.Kernel(3, is_npu=True) as (cid, vid):
            tile = T.alloc_ub(16, "float32")
            T.tile.fill(tile, cid * 2 + vid)
            T.tile.atomic_add(Out[0], tile)

    assert_array_equal(run(main), [sum(range(6))] * 12)


def test_parallel_loops(run, random):
    @T.prim_func
    def main(A: T.Tensor((4, 32)), Order: T.Tensor((4,), "int32"), Out: T.Tensor((12, 32))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            a, order, out = T.alloc_ub((4, 32), "float32"), T.alloc_ub(4, "int32"), T.alloc_ub((12, 32), "float32")
            T.copy(A, a)
            T.copy(Order, order)
            for b in range(2):
                for i, j in T.Parallel(4, 32):
                    shifted = a[order[i], j] + b
                    out[4 * b + i, j] = T.max(shifted, 0)
                    out[4 * b + i, j] *= a[0, j]
            for i in T.Parallel(2):
                for j in T.Parallel(32):
                    out[8 + i, j] = -a[i, j]
            for i in T.Parallel(2):
                T.tile.abs(out[10 + i, :], a[i, :])
            T.copy(out, Out)

    a, order = random((4, 32)), np.int32([2, 0, 3, 1])
    expected = [np.maximum(a[order], 0) * a[0], np.maximum(a[order] + 1, 0) * a[0], -a[:2], abs(a[:2])]
    assert_array_equal(run(main, a, order), np.concatenate(expected))


@pytest.mark.parametrize(
    ("flip_a", "flip_b", "dtype", "layout"),
    [
        (False, False, "float16", make_zn_layout),
        (True, False, "float16", make_col_major_layout),
        (False, True, "int8", make_nz_layout),
    ],
)
def test_gemm_v0_over_a_ragged_k(run, random, flip_a, flip_b, dtype, layout):
    a, b = random((32, 168), dtype), random((168, 96), dtype)
    stored_a, stored_b = a.T.copy() if flip_a else a, b.T.copy() if flip_b else b
    accumulator = "int32" if dtype == "int8" else "float"

    @T.prim_func
    def main(
        A: T.Tensor(stored_a.shape, dtype), B: T.Tensor(stored_b.shape, dtype), C: T.Tensor((32, 96), accumulator)
    ):
        with T.Kernel(1, is_npu=True) as (cid, _):
            a_tile = T.alloc_L1((64, 32) if flip_a else (32, 64), dtype)
            b_tile = T.alloc_shared((96, 64) if flip_b else (64, 96), dtype)
            c_tile = T.alloc_fragment((32, 96), accumulator)
            T.annotate_layout({b_tile: layout(b_tile)})
            for k in T.Pipelined(T.ceildiv(168, 64), num_stages=2):
                T.copy(A[k * 64, 0] if flip_a else A[0, k * 64], a_tile)
                T.copy(B[0, k * 64] if flip_b else B[k * 64, 0], b_tile)
                T.gemm_v0(a_tile, b_tile, c_tile, transpose_A=flip_a, transpose_B=flip_b, init=(k == 0))
            T.copy(c_tile, C, enable_relu=True)

    assert_allclose(run(main, stored_a, stored_b), np.maximum(product(a, b), 0), atol=1e-4)


def test_mma_with_explicit_l0_buffers(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 64), "float16"), B: T.Tensor((48, 64), "float16"), C: T.Tensor((16, 48))):
        with T.Kernel(1, is_npu=True) as (cid, _):
            a_l1, b_l1 = T.alloc_L1((16, 64), "float16"), T.alloc_L1((48, 64), "float16")
            a_l0, b_l0 = T.alloc_L0A((2, 16, 32), "float16"), T.alloc_L0B((2, 32, 48), "float16")
            c_l0 = T.alloc_L0C((16, 48), "float32")
            T.copy(A, a_l1)
            T.copy(B, b_l1)
            for k in range(2):
                T.copy(a_l1[0, k * 32], a_l0[k, :, :])
                T.copy(b_l1[0, k * 32], b_l0[k, :, :], transpose=True)
                T.mma(a_l0[k, :, :], b_l0[k, :, :], c_l0, init=k == 0)
            T.copy(c_l0, C)

    a, b = random((16, 64), "float16"), random((48, 64), "float16")
    assert_allclose(run(main, a, b), product(a, b.T), atol=1e-4)


def test_hand_written_flags_between_pipes_and_cores(run, random):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Square: T.Tensor((16, 16)), Out: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            with T.Scope("V"):
                half = T.alloc_ub((8, 16), "float32")
                T.wait_cross_flag(3)
                T.copy(Square[vid * 8, 0], half)
                T.set_flag("MTE2", "V", vid)
                T.wait_flag("mte2", "v", eventId=vid)
                T.tile.add(half, half, 1)
                T.pipe_barrier("v")
                T.tile.mul(half, half, 2)
                T.barrier_all()
                T.copy(half, Out[vid * 8, 0])
            with T.Scope("C"):
                a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
                T.copy(A, a)
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, Square)
                T.set_cross_flag("FIX", 3)

    a = random((16, 16), "float16")
    assert_allclose(run(main, a, automatic=False)[1], (product(a, a) + 1) * 2, atol=1e-4)


def test_sync_all_lets_a_block_read_what_a_later_one_wrote(run):
    @T.prim_func
    def main(Board: T.Tensor((4, 8)), Out: T.Tensor((4, 8))):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            row = T.alloc_ub(8, "float32")
            me = cid * 2 + vid
            T.tile.fill(row, me)
            T.barrier_all()
            T.copy(row, Board[me, :])
            T.sync_all()
            T.copy(Board[3 - me, :], row)
            T.barrier_all()
            T.copy(row, Out[me, :])

    assert_array_equal(run(main, automatic=False)[1][:, 0], [3, 2, 1, 0])


def test_pinned_buffers_and_views_share_bytes(run, random):
    @T.prim_func
    def main(A: T.Tensor((16,)), Out: T.Tensor((5, 8), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            floats, upper_half = T.alloc_ub(16, "float32"), T.alloc_ub(8, "int32")
            bits = T.alloc_ub(8, "int32")
            T.annotate_address({floats: 64, upper_half: 64 + 32})
            T.copy(A, floats)
            T.copy(upper_half, Out[0, :])
            T.tile.fill(bits, 7)
            T.copy(bits, Out[1, :])
            T.reinterpretcast(bits, floats, "int32_t")
            T.copy(bits, Out[2, :])
            T.copy(T.reshape(T.view(floats, dtype="int32"), (2, 8)), Out[3:5, :])

    a = random(16)
    low, high = a.view(np.int32).reshape(2, 8)
    assert_array_equal(run(main, a), [high, [7] * 8, low, low, high])
