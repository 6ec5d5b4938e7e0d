"""Where two cores meet when their loops have the same length but cut a workspace differently."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, run_clean


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize(
    "loop", [T.serial, lambda trips: T.Pipelined(trips, num_stages=2)], ids=["serial", "pipelined"]
)
def test_rows_are_read_once_every_column_is_written(loop, platform):
    @T.prim_func
    def main(
        A: T.Tensor((3, 64, 32), "float16"),
        B: T.Tensor((32, 128), "float16"),
        C: T.Tensor((3, 64, 128), "float32"),
        workspace: T.Tensor((64, 128), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b = T.alloc_L1((64, 32), "float16"), T.alloc_L1((32, 32), "float16")
            c, rows = T.alloc_L0C((64, 32), "float32"), T.alloc_ub((8, 128), "float32")
            for task in loop(3):
                T.copy(A[task, 0, 0], a)
                for chunk in T.serial(4):
                    T.copy(B[0, chunk * 32], b)
                    T.gemm_v0(a, b, c, init=True)
                    T.copy(c, workspace[0, chunk * 32])
                for strip in T.serial(4):
                    T.copy(workspace[vid * 32 + strip * 8, 0], rows)
                    T.copy(rows, C[task, vid * 32 + strip * 8, 0])

    kernel = tilelang.compile(main, [2], workspace_idx=[3], pass_configs=AUTOMATIC, platform=platform)
    a, b = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float16) for shape in ((3, 64, 32), (32, 128)))
    np.testing.assert_array_equal(run_clean(kernel, a, b), a.astype(np.float64) @ b)
