"""Whole-tensor products: every kind of plan gives the right values, and each mechanism is used where it pays."""

import numpy as np
import pytest

import tilelang.language as T
from compiler.pipeline import lower_kernel
from tests.compiler.kernels import build, dense, mnemonics, whole_numbers
from tests.optimiser import products
from tilelang.engine.driver import Source
from tilelang.engine.settings import Request


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 42, 90, 110, 132])
def test_any_plan_gives_the_product(seed, tmp_path):
    products.check_seed(seed, tmp_path)


def plain(m, n, k, dtype="float16"):
    return products.layer((), False, m, n, k, dtype, dtype, False, False, "plain")


def likeliest_plan(function, platform="910B1"):
    source = Source.of(function, Request(platform=platform).resolve())
    return lower_kernel(source.kernel, source.options).questions[0].answer


@pytest.mark.parametrize(
    ("sizes", "feature"),
    [
        ((128, 128, 32768), "+split_"),
        ((4096, 4096, 512), "+keep_"),
        ((2048, 2047, 2048), "+pack_b"),
        ((16, 20001, 2048), "+relay_b"),
    ],
)
def test_a_shape_gets_the_plan_that_suits_it(sizes, feature):
    assert feature in likeliest_plan(plain(*sizes))


def test_an_aligned_square_product_needs_no_vector_core():
    assert "+" not in likeliest_plan(plain(8192, 8192, 8192))


def test_a_ragged_layer_takes_little_longer_than_an_aligned_one():
    ragged, aligned = (build(dense(n, n, n, "float16"), platform="910B1").estimate() for n in (1000, 1024))
    assert ragged.duration_us < 1.5 * aligned.duration_us


def test_a_bias_and_a_relu_stay_on_the_cube_core():
    kernel = build(dense(64, 128, 64, "float16"))
    assert {"load_bias.f32", "mmad_bias.f16"} <= set(mnemonics(kernel)) and "relu=1" in kernel.get_kernel_source()
    assert kernel.listing.launches[0].vector is None


def test_a_scale_keeps_all_its_bits():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "int8"), scale: T.Tensor((32,), "float32"), C: T.Tensor((32, 32), "float16")):
        acc = T.alloc_global((32, 32), "int32")
        T.gemm(A, A, acc, clear_accum=True)
        for i, j in T.Parallel(32, 32):
            C[i, j] = acc[i, j] * scale[j]

    a, scale = whole_numbers((32, 32), "int8"), np.random.default_rng(0).random(32, np.float32)
    expected = ((a.astype(np.int32) @ a).astype(np.float32) * scale).astype(np.float16)
    np.testing.assert_array_equal(build(main)(a, scale), expected)


def test_a_product_of_slices_touches_nothing_else():
    @T.prim_func
    def main(A: T.Tensor((90, 90), "float16"), C: T.Tensor((90, 90), "float32")):
        T.gemm(A[3:40, 5:75], A[11:81, 1:20], C[7:44, 9:28], clear_accum=True)

    a, c = whole_numbers((90, 90), "float16"), whole_numbers((90, 90), "float32", 1)
    expected = c.copy()
    expected[7:44, 9:28] = a[3:40, 5:75].astype(np.float32) @ a[11:81, 1:20]
    build(main, out=None)(a, c)
    np.testing.assert_array_equal(c, expected)


def test_a_batch_that_shares_b_is_as_fast_as_one_tall_matrix():
    batched = products.layer((64,), True, 4, 1024, 1024, "float16", "float16", False, False, "bias_relu")
    tall = products.layer((), True, 256, 1024, 1024, "float16", "float16", False, False, "bias_relu")
    assert build(batched).estimate().duration_us == pytest.approx(build(tall).estimate().duration_us, rel=0.02)


def test_a_tile_is_not_dismissed_for_its_first_chunk_of_k():
    product = products.layer((), False, 8192, 8192, 8192, "float16", "float16", False, True, "plain")
    assert likeliest_plan(product) == "256x128x256"
