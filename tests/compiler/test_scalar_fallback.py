"""Element-wise work that the vector unit has no instruction for."""

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, build


def tile_operation(name, a, b, dtype):
    count = len(a)

    @T.prim_func
    def main(A: T.Tensor(count, dtype), B: T.Tensor(count, dtype), C: T.Tensor(count, dtype)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x, y = T.alloc_ub(count, dtype), T.alloc_ub(count, dtype)
            T.copy(A, x)
            T.copy(B, y)
            getattr(T.tile, name)(x, x, y)
            T.copy(x, C)

    return build(main, pass_configs=AUTO_SYNC)(np.array(a, dtype), np.array(b, dtype)).tolist()


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_integer_division_cuts_towards_zero(dtype):
    assert tile_operation("div", [7, -7, 7, -7, 0], [2, 2, -2, -2, 5], dtype) == [3, -3, -3, 3, 0]


@pytest.mark.parametrize(("dtype", "wrapped"), [("int16", 3**20 % 2**16), ("int32", 3**20 - 2**32), ("int64", 3**20)])
def test_integer_powers(dtype, wrapped):
    bases, exponents = [2, -3, 0, 5, 1, -1, -1, 3], [10, 3, 0, -1, -4, -3, -2, 20]
    assert tile_operation("pow", bases, exponents, dtype) == [1024, -27, 1, 0, 1, -1, 1, wrapped]
