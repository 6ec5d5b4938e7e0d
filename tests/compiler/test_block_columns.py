"""Combining every 32-byte column of a tile with one column: its values, and that it takes whole repeats."""

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, build, random


def subtract_blocks(rows, cols, dtype, left=0, right=0, threads=1, **options):
    """In place, on the columns between two margins."""
    width = 32 // np.dtype(dtype).itemsize
    shape = rows, left + cols + right

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), S: T.Tensor((rows, width), dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=threads, is_npu=True) as _:
            x = T.alloc_ub(shape, dtype)
            s = T.alloc_ub((rows, width), dtype)
            T.copy(X, x)
            T.copy(S, s)
            T.tile.row_expand_sub_experiment(x[:, left : left + cols], x[:, left : left + cols], s)
            T.copy(x, Y)

    kernel = build(main, pass_configs=AUTO_SYNC, **options)
    x, s = random(shape, dtype), random((rows, width), dtype, 1)
    expected = x.copy()
    expected[:, left : left + cols] -= np.tile(s, cols // width)
    np.testing.assert_array_equal(kernel(x, s), expected)
    return kernel


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize(("dtype", "cols", "threads"), [("float32", 64, 1), ("float16", 128, 1), ("float32", 64, 2)])
def test_rows_of_one_repeat_take_one_instruction(platform, dtype, cols, threads):
    kernel = subtract_blocks(32, cols, dtype, left=cols, threads=threads, platform=platform)
    (line,) = [line for line in kernel.get_kernel_source().splitlines() if "vsub" in line]
    assert "b_blk=0" in line and f"repeat={32 // threads}" in line


@pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")  # a card takes only whole, aligned repeats
@pytest.mark.parametrize(
    ("rows", "cols", "dtype", "left", "right"),
    [
        (1, 128, "float32", 8, 0),
        (300, 24, "float32", 0, 8),
        (5, 216, "float32", 16, 8),
        (4, 64, "float32", 3, 5),
        (4, 64, "float32", 0, 3),
        (3, 64, "float32", 0, 2048),
        (4, 32, "int32", 0, 0),
    ],
    ids=["one-row", "many-rows", "wide", "misaligned", "odd-pitch", "far-apart", "integers"],
)
def test_other_shapes_give_the_same_values(rows, cols, dtype, left, right):
    subtract_blocks(rows, cols, dtype, left, right)


@pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")
def test_a_loop_that_overwrites_its_shared_column_stays_in_order():
    @T.prim_func
    def main(X: T.Tensor((4, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            x = T.alloc_ub((4, 32), "float32")
            T.copy(X, x)
            for j in T.serial(4):
                T.tile.add(x[:, j * 8 : j * 8 + 8], x[:, j * 8 : j * 8 + 8], x[:, 8:16])
            T.copy(x, Y)

    x = random((4, 32), "float32")
    expected = x.copy()
    for j in range(0, 32, 8):
        expected[:, j : j + 8] += expected[:, 8:16].copy()
    np.testing.assert_array_equal(build(main, pass_configs=AUTO_SYNC)(x), expected)
