import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.passes.whole_tiles import check, integers

pytestmark = pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")


@pytest.mark.parametrize(("rows", "tile"), [(64, 32), (37, 32), (20, 7), (5, 2)])
def test_element_wise_work_with_ragged_tails_and_odd_tiles(rows, tile):
    @T.prim_func
    def main(A: T.Tensor((rows, 64), "float16"), W: T.Tensor(64), B: T.Tensor((rows, 64))):
        with T.Kernel(T.ceildiv(rows, tile), threads=2, is_npu=True) as cid:
            a, x, y = T.alloc_ub((tile, 64), "float16"), T.alloc_ub((tile, 64), "float"), T.alloc_ub(tile * 64, "float")
            w, spread = T.alloc_ub(64, "float"), T.alloc_ub((tile, 64), "float")
            T.copy(A[cid * tile, 0], a)
            T.copy(W, w)
            T.tile.cast(x, a, "CAST_NONE", tile * 64)
            T.tile.broadcast(spread, w, axis=0)
            T.tile.mul(x, x, spread)
            T.tile.add(spread, x, 1.0)
            for i, j in T.Parallel(tile, 64):
                x[i, j] = spread[i, j] + w[j] + i
            T.copy(x, B[cid * tile, 0])
            T.tile.fill(y, 0)

    a, w = integers(rows, 64), integers(64)
    lowered = check(main, [a, w], a * w + 1 + w + np.arange(rows)[:, None] % tile)
    half = (tile + 1) // 2
    assert lowered.shapes("a x spread w y") == [(half, 64)] * 3 + [(64,), (tile * 32,)]
    assert any("odd extent" in note for note in lowered.notes) == (tile % 2 == 1)


def test_tiles_that_fit_only_in_halves():
    @T.prim_func
    def main(A: T.Tensor((2, 40960)), B: T.Tensor((2, 40960))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            a, b = T.alloc_shared(40960, "float"), T.alloc_shared((320, 128), "float")
            for row in range(2):
                T.copy(A[row + cid, :], a)
                T.tile.createvecindex(b, 0)
                T.tile.add(b, b, a)
                T.copy(b, B[row, :])

    a = integers(2, 40960)
    assert check(main, [a], a + np.arange(40960)).shapes("a b") == [(20480,), (160, 128)]


def test_row_reductions_column_broadcasts_and_loops_over_rows():
    @T.prim_func
    def main(A: T.Tensor((32, 64)), B: T.Tensor((32, 64)), Tops: T.Tensor(32)):
        with T.Kernel(2, threads=2, is_npu=True) as cid:
            x, spread, row = T.alloc_ub((16, 64), "float"), T.alloc_ub((16, 64), "float"), T.alloc_ub(64, "float")
            top, total = T.alloc_ub(16, "float"), T.alloc_ub((16, 1), "float")
            T.copy(A[cid * 16, 0], x)
            T.reduce_max(x, top, dim=-1)
            for i in range(16):
                T.tile.sub(row, x[i, :], top[i])
                T.tile.exp(x[i, :], row)
            T.reduce_sum(x, total, dim=-1)
            T.tile.broadcast(spread, total)
            for k in range(4):
                T.tile.div(x[k * 4 : k * 4 + 4, :], x[k * 4 : k * 4 + 4, :], spread[k * 4 : k * 4 + 4, :])
            T.copy(x, B[cid * 16, 0])
            T.copy(top, Tops[cid * 16])

    a = integers(32, 64, most=5)
    lowered = check(main, [a], np.exp(a) / np.exp(a).sum(1, keepdims=True), a.max(1), tolerance=1e-5)
    assert lowered.shapes("x spread top total row") == [(8, 64), (8, 64), (8,), (8, 1), (64,)]


@pytest.mark.parametrize("mask_shape", [(128,), (16, 8), (16, 64), (2048,)])
def test_packed_masks_of_any_size(mask_shape):
    @T.prim_func
    def main(A: T.Tensor((16, 64)), B: T.Tensor((16, 64))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub((16, 64), "float")
            above, below = T.alloc_ub(mask_shape, "uint8"), T.alloc_ub(mask_shape, "uint8")
            T.copy(A[cid, 0], x)
            T.tile.compare(above, x, -2.0, "GT")
            T.tile.compare(below, x, 2.0, "LT")
            T.tile.bitwise_and(above, above, below)
            T.tile.select(x, above, x, 9.0, "VSEL_TENSOR_SCALAR_MODE")
            T.copy(x, B)

    a = integers(16, 64)
    assert check(main, [a], np.where(abs(a) < 2, a, 9)).shapes("x above") == [(8, 64), (64,)]


@pytest.mark.parametrize("length", [0, 5, 8, 13])
def test_run_time_rows_and_counts(length):
    @T.prim_func
    def main(A: T.Tensor((16, 64)), n: T.int32, B: T.Tensor((16, 64))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub((16, 64), "float")
            T.copy(A[cid : cid + n, :], x, pad_value=7)
            T.tile.clamp_max(x, x, 1.0, n * 60)
            for i in range(n):
                T.tile.add(x[i, :], x[i, :], i)
            T.copy(x, B)

    a = integers(16, 64)
    expected = np.where(np.arange(16)[:, None] < length, a, 7)
    expected.reshape(-1)[: length * 60] = np.minimum(expected.reshape(-1)[: length * 60], 1)
    expected[:length] += np.arange(length)[:, None]
    assert check(main, [a, length], expected).shapes("x") == [(8, 64)]


def test_slots_are_cut_along_their_rows():
    @T.prim_func
    def main(A: T.Tensor((48, 32)), B: T.Tensor((48, 32))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub((2, 16, 32), "float")
            T.tile.fill(x, 1.0)
            for k in range(3):
                T.copy(A[cid + k * 16 : cid + k * 16 + 16, :], x[k % 2, :, :])
                T.tile.add(x[k % 2, :, :], x[0, :, :], x[1, :, :])
                T.copy(x[k % 2, :, :], B[k * 16 : k * 16 + 16, :])

    a = integers(3, 16, 32)
    lowered = check(main, [a.reshape(48, 32)], np.cumsum(a, 0).reshape(48, 32) + 1)
    assert lowered.shapes("x") == [(2, 8, 32)]
    assert not lowered.operations("set_cross")


@pytest.mark.parametrize("through_workspace", [False, True])
def test_attention_that_gathers_its_keys(through_workspace):
    @T.prim_func
    def main(
        Q: T.Tensor((32, 32), "float16"),
        KV: T.Tensor((50, 32), "float16"),
        Index: T.Tensor(32, "int32"),
        workspace: T.Tensor((16, 32), "float16"),
        Out: T.Tensor((32, 32)),
    ):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            q, kv, p = (T.alloc_shared(shape, "float16") for shape in ((32, 32), (16, 32), (32, 16)))
            s_l0c, o_l0c = T.alloc_fragment((32, 16), "float"), T.alloc_fragment((32, 32), "float")
            index, row = T.alloc_shared(16, "int32"), T.alloc_shared(32, "float16")
            s, half = T.alloc_shared((32, 16), "float"), T.alloc_shared((32, 16), "float16")
            o, part = T.alloc_shared((32, 32), "float"), T.alloc_shared((32, 32), "float")
            T.copy(Q[cid, 0], q)
            T.tile.fill(o, 0.0)
            for k in range(2):
                T.copy(Index[k * 16], index)
                for i in range(16):
                    T.copy(KV[index[i], :], row)
                    T.copy(row, workspace[i, :] if through_workspace else kv[i, :])
                if through_workspace:
                    T.copy(workspace, kv)
                T.gemm_v0(q, kv, s_l0c, transpose_B=True, init=True)
                T.copy(s_l0c, s)
                T.tile.relu(s, s)
                T.copy(s, half)
                T.copy(half, p)
                T.gemm_v0(p, kv, o_l0c, init=True)
                T.copy(o_l0c, part)
                T.tile.add(o, o, part)
            T.copy(o, Out)

    q, kv, index = integers(32, 32), integers(50, 32), integers(32, most=24) + 25
    lowered = check(main, [q, kv, index], np.maximum(q @ kv[index].T, 0) @ kv[index])
    assert lowered.shapes("s half o part row") == [(16, 16), (16, 16), (16, 32), (16, 32), (32,)]


def test_a_whole_result_is_added_once_and_half_of_a_whole_buffer_may_be_read():
    @T.prim_func
    def main(A: T.Tensor((16, 64)), Sums: T.Tensor(64), Corner: T.Tensor(1), B: T.Tensor((16, 64))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x, y, sums = T.alloc_ub((16, 64), "float"), T.alloc_ub((16, 64), "float"), T.alloc_ub(64, "float")
            T.copy(A[cid, 0], x)
            T.reduce_sum(x, sums, dim=0)
            T.tile.atomic_add(Sums, sums)
            T.tile.atomic_add(Sums[0:8], sums[8:16])
            Corner[0] = Corner[0] + sums[0]
            for i, j in T.Parallel(16, 64):
                y[i, j] = x[i, j] - sums[j]
            T.copy(y, B)

    a = integers(16, 64)
    sums = a.sum(0)
    lowered = check(main, [a], sums + np.pad(sums[8:16], (0, 56)), sums[:1], a - sums)
    assert lowered.shapes("x sums y") == [(16, 64), (64,), (8, 64)]


def test_with_nothing_to_divide_one_core_runs():
    @T.prim_func
    def main(A: T.Tensor(64), B: T.Tensor(1)):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x, total = T.alloc_ub(64, "float"), T.alloc_ub(1, "float")
            T.copy(A[cid], x)
            T.reduce_sum(x, total, dim=0)
            T.copy(total, B)

    a = integers(64)
    lowered = check(main, [a], [a.sum()])
    assert lowered.vector_cores == 1
    assert lowered.notes == ["with threads=2, a card reduces each half of axis 0 by itself"]


@pytest.mark.parametrize(("shift", "must_meet"), [(16, False), (0, False), (5, True)])
def test_cores_meet_only_if_they_may_touch_each_others_elements_of_gm(shift, must_meet):
    @T.prim_func
    def main(A: T.Tensor((64, 32))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub((16, 32), "float")
            for k in range(3):
                T.copy(A[cid + k * 16, 0], x)
                T.tile.add(x, x, 1.0)
                T.copy(x, A[k * 16 + shift, 0])

    a = integers(64, 32)
    expected = a.copy()
    for k in range(3):
        expected[k * 16 + shift :][:16] = expected[k * 16 :][:16] + 1
    lowered = check(main, [a], expected)
    assert lowered.shapes("x") == [(8, 32)]
    assert bool(lowered.operations("set_cross")) == must_meet


def test_a_scatter_with_repeated_rows_keeps_the_last():
    @T.prim_func
    def main(A: T.Tensor((16, 32)), Index: T.Tensor(16, "int32"), B: T.Tensor((4, 32))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x, index = T.alloc_ub((16, 32), "float"), T.alloc_ub(16, "int32")
            T.copy(A[cid, 0], x)
            T.copy(Index, index)
            for i in range(16):
                T.copy(x[i, :], B[index[i], :])

    a = integers(16, 32)
    check(main, [a, np.arange(16) % 4], a[12:])


def test_a_value_carried_from_row_to_row_keeps_its_loop_whole():
    @T.prim_func
    def main(A: T.Tensor((16, 32)), B: T.Tensor((16, 32)), Last: T.Tensor(32)):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x, total, row = T.alloc_ub((16, 32), "float"), T.alloc_ub(32, "float"), T.alloc_ub(32, "float")
            T.copy(A[cid, 0], x)
            T.tile.fill(total, 0.0)
            for i in range(16):
                T.tile.add(total, total, x[i, :])
                T.copy(total, x[i, :])
            for i in range(16):
                T.tile.mul(row, x[i, :], 2.0)
                T.copy(row, B[i, :])
            T.copy(row, Last)

    a = integers(16, 32)
    check(main, [a], 2 * np.cumsum(a, 0), 2 * a.sum(0))


@pytest.mark.parametrize(("alias_shape", "shape"), [((16, 32), (8, 32)), ((512,), (8, 32)), ((3, 32), (16, 32))])
def test_aliases_are_divided_only_if_their_halves_agree(alias_shape, shape):
    @T.prim_func
    def main(A: T.Tensor((16, 32), "int32"), B: T.Tensor((16, 32), "int32")):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x, bits = T.alloc_ub((16, 32), "int32"), T.alloc_ub(alias_shape, "uint32")
            T.reinterpretcast(bits, x, "uint32_t")
            T.copy(A[cid, 0], x)
            T.tile.bitwise_lshift(bits, bits, 1)
            T.copy(x, B)

    a = integers(16, 32)
    expected = np.where(np.arange(512).reshape(16, 32) < np.prod(alias_shape), a * 2, a)
    assert check(main, [a], expected).shapes("x") == [shape]


def test_a_loop_that_outlasts_its_rows_runs_to_its_end():
    @T.prim_func
    def main(A: T.Tensor(16), n: T.int32, B: T.Tensor(64)):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub(16, "float")
            T.copy(A[cid], x)
            for i in T.Parallel(n):
                B[i] = T.if_then_else(i < 16, x[i], 7.0)

    a = integers(16)
    check(main, [a, 40], np.concatenate([a, [7] * 24, [0] * 24]))


def test_explicit_scopes_and_cross_flags():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Product: T.Tensor((32, 32)), B: T.Tensor((32, 32))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            a, c, x = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float"), T.alloc_ub((32, 32), "float")
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(Product, x)
                T.tile.abs(x, x)
                T.copy(x, B)
            with T.Scope("C"):
                T.copy(A[cid, 0], a)
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, Product)
                T.set_cross_flag("fix", 0)

    a = integers(32, 32)
    assert check(main, [a], abs(a @ a)).shapes("x") == [(16, 32)]


def test_two_cores_are_faster_than_one():
    @T.prim_func
    def main(A: T.Tensor((128, 128)), B: T.Tensor((128, 128))):
        with T.Kernel(1, threads=2, is_npu=True) as cid:
            x = T.alloc_ub((128, 128), "float")
            T.copy(A[cid, 0], x)
            for _ in range(8):
                T.tile.exp(x, x)
            T.copy(x, B)

    two, one = (tilelang.compile(main, disable_passes=off).estimate().duration_us for off in ([], ["split-rows"]))
    assert two < 0.8 * one
