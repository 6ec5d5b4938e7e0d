"""Copies that no single DMA descriptor can hold."""

from contextlib import nullcontext

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, build, product, random, whole_numbers


@pytest.mark.parametrize(("rows", "cols", "dtype"), [(5000, 8, "float32"), (4096, 16, "float16"), (9001, 3, "float16")])
def test_more_rows_than_one_burst_count(rows, cols, dtype):
    @T.prim_func
    def main(A: T.Tensor((rows, 40), dtype), B: T.Tensor((rows, 50), dtype)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            tile = T.alloc_ub((rows, cols), dtype)
            T.copy(A[0, 5], tile)
            T.copy(tile, B[0, 7])

    a, b = random((rows, 40), dtype), np.full((rows, 50), 9, dtype)
    expected = b.copy()
    expected[:, 7 : 7 + cols] = a[:, 5 : 5 + cols]
    with pytest.warns(match="mislays") if cols == 3 else nullcontext():
        build(main, None, pass_configs=AUTO_SYNC)(a, b)
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize("pitch", [65535, 65536, 70001, "symbolic"])
def test_pitches_past_16_bits(pitch):
    width, n = (70001, T.symbolic("n")) if pitch == "symbolic" else (pitch, pitch)

    @T.prim_func
    def main(A: T.Tensor((40, n), "float16"), C: T.Tensor((40, n), "float32"), D: T.Tensor((40, n), "float16")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, b = T.alloc_L1((48, 32), "float16"), T.alloc_L1((48, 32), "float16")
            c, row = T.alloc_L0C((48, 48), "float32"), T.alloc_ub((40, 64), "float16")
            with T.Scope("C"):
                T.copy(A[0, n - 20], a)  # ragged both ways
                T.copy(A[0, 3], b)
                T.gemm_v0(a, b, c, transpose_B=True, init=True)
                T.copy(c, C[0, n - 40])
            with T.Scope("V"):
                T.copy(A[0, n - 64], row)
                T.copy(row, D[0, 1])

    a, c, d = (
        whole_numbers((40, width), "float16"),
        np.zeros((40, width), np.float32),
        np.zeros((40, width), np.float16),
    )
    build(main, None, pass_configs=AUTO_SYNC)(a, c, d)
    np.testing.assert_array_equal(c[:, -40:], product(a[:, -20:], a[:, 3:23].T))
    np.testing.assert_array_equal(d[:, 1:65], a[:, -64:])
    assert not c[:, :-40].any() and not d[:, 65:].any() and not d[:, 0].any()


def test_a_tall_l1_tile():
    rows = 20000

    @T.prim_func
    def main(A: T.Tensor((rows, 16), "float16"), B: T.Tensor((16, 16), "float16"), C: T.Tensor((rows, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, b, c = (
                T.alloc_L1((16000, 16), "float16"),
                T.alloc_L1((16, 16), "float16"),
                T.alloc_L0C((2000, 16), "float32"),
            )
            T.copy(A[4000, 0], a)
            T.copy(B, b)
            for band in range(8):
                T.gemm_v0(a[band * 2000 : band * 2000 + 2000, :], b, c, init=True)
                T.copy(c, C[4000 + band * 2000, 0])

    a, b, c = (
        whole_numbers((rows, 16), "float16"),
        whole_numbers((16, 16), "float16", 1),
        np.zeros((rows, 16), np.float32),
    )
    build(main, None, pass_configs=AUTO_SYNC)(a, b, c)
    np.testing.assert_array_equal(c[4000:], product(a[4000:], b))


@pytest.mark.parametrize("flat", [False, True], ids=["rows", "flat"])
def test_offsets_past_2_to_the_31(flat):
    rows, cols = 3, (1 << 30) + 4096  # the last row starts past 2^31 elements; untouched pages cost nothing
    shape = (rows * cols,) if flat else (rows, cols)

    @T.prim_func
    def main(A: T.Tensor(shape, "int8")):
        with T.Kernel(rows, is_npu=True, threads=1) as cid:
            tile = T.alloc_ub(64, "int8")
            T.copy(A[cid * cols + 64] if flat else A[cid, 64], tile)
            T.copy(tile, A[cid * cols + (cols - 64)] if flat else A[cid, cols - 64])

    a = np.zeros((rows, cols), np.int8)
    a[:, 64:128] = np.arange(1, 193).reshape(3, 64) % 127
    build(main, None, pass_configs=AUTO_SYNC)(a.reshape(shape))
    np.testing.assert_array_equal(a[:, -64:], a[:, 64:128])


def test_a_gap_past_32_bits():
    cols = (1 << 30) + 64  # rows are over 4 GB apart

    @T.prim_func
    def main(A: T.Tensor((2, cols), "float32"), C: T.Tensor((2, 8), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            tile = T.alloc_ub((2, 8), "float32")
            T.copy(A[0, cols - 8], tile)
            T.copy(tile, C)

    a = np.zeros((2, cols), np.float32)
    a[:, -8:] = random((2, 8), "float32")
    np.testing.assert_array_equal(build(main, pass_configs=AUTO_SYNC)(a), a[:, -8:])
