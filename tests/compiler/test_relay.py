"""Scalars that pass between the stages of a pipelined loop."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

AUTOMATIC = dict.fromkeys(("tl.ascend_auto_sync", "tl.ascend_auto_cv_combine", "tl.ascend_auto_cross_core_sync"), True)


def squares_of_chosen_matrices(stages):
    """Y[order[i]] = (X[order[i]] @ W)^2 @ W: the index is loaded in the first stage, and used in the last."""

    @T.prim_func
    def main(
        order: T.Tensor((7,), "int32"),
        X: T.Tensor((7, 32, 32), "float16"),
        W: T.Tensor((32, 32), "float16"),
        Y: T.Tensor((7, 32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x, w, middle = (T.alloc_L1((32, 32), "float16") for _ in range(3))
            first, second = (T.alloc_L0C((32, 32), "float32") for _ in range(2))
            wide, narrow = T.alloc_ub((16, 32), "float32"), T.alloc_ub((16, 32), "float16")
            T.copy(W, w)
            for i in T.Pipelined(7, num_stages=stages):
                chosen = T.clamp(order[i], 0, 6)
                T.copy(X[chosen, 0, 0], x)
                T.gemm_v0(x, w, first, init=True)
                T.copy(first[vid * 16, 0], wide)
                for r, c in T.Parallel(16, 32):
                    narrow[r, c] = wide[r, c] * wide[r, c]
                T.copy(narrow, middle[vid * 16, 0])
                T.gemm_v0(middle, w, second, init=True)
                T.copy(second, Y[chosen, 0, 0])

    return tilelang.compile(main, out_idx=-1, pass_configs=AUTOMATIC, platform="A2", checks="error")


@pytest.mark.parametrize("stages", [2, 3])
def test_a_loaded_index_reaches_a_stage_that_lags(stages):
    rng = np.random.default_rng(0)
    order, (w, *x) = rng.permutation(7).astype(np.int32), rng.integers(-1, 2, (8, 32, 32)).astype(np.float16)
    kernel, serial = squares_of_chosen_matrices(stages), squares_of_chosen_matrices(1)
    np.testing.assert_array_equal(kernel(order, np.array(x), w), (np.float64(x) @ w) ** 2 @ w)
    assert kernel.estimate(order=order).duration_us < 0.75 * serial.estimate(order=order).duration_us
