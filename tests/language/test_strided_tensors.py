"""`T.StridedTensor` parameters, called with views of larger arrays."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from isa_spec.assembler import format_listing, parse_listing
from tests.compiler.kernels import AUTO_SYNC, build, product, random, whole_numbers
from tilelang.errors import ArgumentError

F16 = "float16"


def add_one(m, n, pitch, out_pitch):
    @T.prim_func
    def main(X: T.StridedTensor((m, n), (pitch, 1), F16), Y: T.StridedTensor((m, n), (out_pitch, 1), F16)):
        for i, j in T.Parallel(m, n):
            Y[i, j] = X[i, j] + 1

    return main


@pytest.mark.parametrize("opt_level", [0, 1])
def test_only_the_view_is_read_and_written(opt_level):
    x, y = random((50, 128), F16), np.full((50, 200), 7, F16)
    expected = y.copy()
    expected[:, 100:177] = x[:, 3:80] + np.float16(1)
    build(add_one(50, 77, 128, 200), None, opt_level=opt_level)(x[:, 3:80], y[:, 100:177])
    np.testing.assert_array_equal(y, expected)


def test_symbolic_strides_come_from_the_arrays_and_an_output_is_a_view():
    m, n, pitch = (T.symbolic(name) for name in ("m", "n", "pitch"))
    kernel, x = build(add_one(m, n, pitch, 96)), random((40, 111), F16)[::2, :45]
    y = kernel(x)
    np.testing.assert_array_equal(y, x + np.float16(1))
    assert y.strides == (192, 2) and not kernel.findings
    assert parse_listing(format_listing(kernel.listing)).params == kernel.listing.params
    with pytest.raises(ArgumentError, match="Y would have .* so its rows overlap"):
        kernel(random((4, 100), F16))


def test_torch_views():
    torch = pytest.importorskip("torch")
    x = torch.randn(50, 128).half()[:, 3:80]
    assert torch.equal(build(add_one(50, 77, 128, 80))(x), x + 1)


def test_a_product_and_a_tile_kernel_take_them_too():
    @T.prim_func
    def multiply(
        A: T.StridedTensor((40, 33), (64, 1), F16),
        B: T.StridedTensor((33, 50), (77, 1), F16),
        C: T.StridedTensor((40, 50), (56, 1)),
    ):
        T.gemm(A, B, C, clear_accum=True)

    @T.prim_func
    def move(A: T.StridedTensor((40, 33), (64, 1), F16), C: T.Tensor((40, 33), F16)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            tile = T.alloc_ub((40, 48), F16)
            T.copy(A[0, 0], tile)
            T.copy(tile, C[0, 0])

    a, b = whole_numbers((40, 64), F16)[:, 5:38], whole_numbers((33, 77), F16, 1)[:, :50]
    np.testing.assert_array_equal(build(multiply)(a, b), product(a, b))
    np.testing.assert_array_equal(build(move, pass_configs=AUTO_SYNC)(a), a)


def test_an_array_with_other_strides_is_refused():
    with pytest.raises(ArgumentError, match=r"strides \(128, 1\), but has shape \(50, 77\) and strides \(77, 1\)"):
        build(add_one(50, 77, 128, 80))(random((50, 77), F16))


@pytest.mark.parametrize(
    ("strides", "problem"), [((1, 4), "last stride must be 1"), ((6, 1), "overlap"), ((8,), "one stride for each axis")]
)
def test_impossible_strides_are_refused(strides, problem):
    with pytest.raises(tilelang.CompileError, match=problem):

        @T.prim_func
        def main(X: T.StridedTensor((4, 8), strides)):
            T.clear(X)
