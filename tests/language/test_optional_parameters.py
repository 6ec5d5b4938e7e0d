"""Parameters that a factory leaves out."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def shifted(biased):
    @T.prim_func
    def main(X: T.Tensor((8,)), bias: T.Tensor((8,)) if biased else None, Y: T.Tensor((8,))):
        for i in T.Parallel(8):
            Y[i] = X[i] + (1 if bias is None else bias[i])

    return main


@pytest.mark.parametrize("biased", [False, True])
def test_a_parameter_annotated_none_is_left_out(biased):
    x = np.arange(8, dtype=np.float32)
    kernel = shifted(biased)
    assert len(kernel.params) == 2 + biased
    np.testing.assert_array_equal(kernel(x, x) if biased else kernel(x), 2 * x if biased else x + 1)
