"""conv2d, pooling and the sparse product, against torch and NumPy."""

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import tilelang
from tilelang import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional
DATAFLOWS = ["weight", "input", "output", "row"]
seeded = settings(max_examples=5, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


def integers(*shape, most=3, dtype=torch.float16):
    """Small enough that every sum is exact, so a single wrong term shows."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-most, most + 1, shape, generator=generator).to(dtype)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def convolutions(draw):
    groups = draw(st.sampled_from([1, 1, 2, 3, 20]))
    inputs, outputs = (groups * draw(st.sampled_from([1, 2] if groups > 3 else [19, 3, 16, 48])) for _ in range(2))
    size, kernel, dilation, padding = draw(pairs(3, 30)), draw(pairs(1, 4)), draw(pairs(1, 2)), draw(pairs(0, 3))
    assume(all(n + 2 * p > (k - 1) * d for n, p, k, d in zip(size, padding, kernel, dilation, strict=True)))
    return draw(st.integers(1, 3)), inputs, *size, outputs, kernel, draw(pairs(1, 3)), padding, dilation, groups


def check_convolution(shape, dtype, residual, **keywords):
    n, c, h, w, o, kernel, *window, groups = shape
    kind = getattr(torch, dtype)
    x, weight = integers(n, c, h, w, dtype=kind), integers(o, c // groups, *kernel, dtype=kind)
    bias = integers(o, most=50, dtype=torch.int32 if dtype == "int8" else kind)
    expected = F.conv2d(x.double(), weight.double(), bias.double(), *window, groups)
    skip = integers(*expected.shape, most=20, dtype=bias.dtype)
    blocked = keywords.get("layout") == "NC1HWC0"
    laid_out = ops.to_nc1hwc0 if blocked else lambda image: image
    keywords |= {"dtype": dtype, "bias": True, "relu": residual, "residual": residual, "packed_weights": blocked}
    kernel = ops.conv2d(*shape, checks="error", **keywords)
    y = kernel(laid_out(x), ops.pack_weights(weight, groups) if blocked else weight, bias, *[laid_out(skip)] * residual)
    assert torch.equal(y, laid_out(((expected + skip).relu() if residual else expected).to(y.dtype)))


@pytest.mark.parametrize("dataflow", DATAFLOWS)
@seeded
@given(convolutions(), st.sampled_from(["float16", "int8", "float32"]), st.booleans(), st.sampled_from(["A2", "A5"]))
def test_random_convolutions_match_torch(dataflow, shape, dtype, residual, platform):
    check_convolution(shape, dtype, residual, layout="NC1HWC0", dataflow=dataflow, platform=platform)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, 17, 21, 20, (3, 3), 2, 1, 1, 1), "float16"),
        ((1, 40, 9, 9, 40, (3, 3), 1, "same", 2, 40), "bfloat16"),
        ((2, 20, 12, 9, 16, (1, 1), (3, 2), 0, 1, 1), "float16"),
        ((1, 70, 5, 7, 34, (1, 1), 1, 0, 1, 2), "int8"),
    ],
)
def test_plain_tensors_and_weights(shape, dtype):
    check_convolution(shape, dtype, residual=dtype == "float16")


def test_parts_of_rows_and_runs_of_tiles_on_a_small_chip(tmp_path):
    chip = tmp_path / "small.toml"
    chip.write_text('format = 1\nextends = "A2"\n[chip]\ncores = 2\n[memory]\nl1 = "96 KB"\nl0a = "8 KB"\nl0b = "8 KB"')
    for dataflow, tile in (("input", {"block_w": 16}), ("row", {"block_h": 1})):
        shape = (2, 32, 13, 40, 96, (3, 3), 1, 1, 1, 1)
        check_convolution(shape, "float16", True, layout="NC1HWC0", platform=chip, dataflow=dataflow, **tile)


@pytest.mark.parametrize("packed", [False, True])
def test_batch_norm_comes_between_the_bias_and_the_residual(packed):
    torch.manual_seed(0)
    x, weight, skip = (
        torch.randn(1, 8, 9, 20).half(),
        torch.randn(24, 20, 3, 3).half() / 13,
        torch.randn(1, 8, 9, 24).half(),
    )
    bias, gamma, beta, mean, var = *torch.randn(4, 24).half(), torch.rand(24).half() + 0.5
    features = {"bias": True, "batch_norm": True, "residual": True, "relu": True, "packed_weights": packed}
    kernel = ops.conv2d(1, 20, 8, 9, 24, 3, padding=1, layout="NHWC", checks="error", **features)
    y = kernel(x, ops.pack_weights(weight) if packed else weight, bias, gamma, beta, mean, var, skip)
    plain = F.conv2d(x.permute(0, 3, 1, 2).float(), weight.float(), bias.float(), padding=1)
    normed = F.batch_norm(plain, *(each.float() for each in (mean, var, gamma, beta)))
    torch.testing.assert_close(y.float(), (normed.permute(0, 2, 3, 1) + skip).relu(), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(("out_dtype", "residual"), [("int8", False), ("float16", False), ("int8", True)])
def test_int8_results_are_scaled_by_channel(out_dtype, residual):
    x, weight = integers(1, 32, 6, 6, most=30, dtype=torch.int8), integers(40, 32, 3, 3, most=30, dtype=torch.int8)
    bias, scale = integers(40, most=999, dtype=torch.int32), torch.arange(1, 41) / 1024
    skip = integers(1, 40, 4, 4, most=99, dtype=torch.int8)
    features = {"bias": True, "scale": True, "relu": True, "residual": residual, "packed_weights": True}
    kernel = ops.conv2d(1, 32, 6, 6, 40, 3, dtype="int8", out_dtype=out_dtype, layout="NC1HWC0", **features)
    y = kernel(ops.to_nc1hwc0(x), ops.pack_weights(weight), bias, scale, *[ops.to_nc1hwc0(skip)] * residual)
    exact = (F.conv2d(x.double(), weight.double(), bias.double()) * scale[:, None, None] + residual * skip).relu()
    assert torch.equal(
        ops.from_nc1hwc0(y, 40), (exact.round().clamp(max=127) if out_dtype == "int8" else exact).to(y.dtype)
    )


def test_the_space_has_every_dataflow_and_what_stays_is_loaded_less():
    sizes, keywords = (8, 64, 56, 56, 128, 3), {"padding": 1, "layout": "NC1HWC0", "packed_weights": True}
    assert {each["dataflow"] for each in ops.conv2d.space(*sizes, **keywords)} == set(DATAFLOWS)
    read = {
        flow: ops.conv2d(*sizes, dataflow=flow, block_h=2, block_n=64, **keywords)
        .estimate()
        .timing.launches[0]
        .read_bytes
        for flow in DATAFLOWS
    }
    assert read["weight"]["weight"] * 4 < read["output"]["weight"]
    assert read["input"]["x"] * 2 == read["output"]["x"]
    assert read["row"]["x"] < read["weight"]["x"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": 3}, "divide into 3 groups"),
        ({"kernel_size": 9}, "padded image has"),
        ({"stride": 64}, "at most 63"),
        ({"padding": (1, 2, 3)}, "padding is"),
        ({"dataflow": "column"}, "one of weight"),
        ({"dtype": "int8", "out_dtype": "int8"}, "scale=True"),
        ({"block_n": 48}, "must divide"),
    ],
)
def test_wrong_arguments_are_refused(keywords, message):
    with pytest.raises(tilelang.ArgumentError, match=message):
        ops.conv2d(1, 16, 8, 8, 32, **{"kernel_size": 3, **keywords})


@seeded
@given(pairs(4, 40), pairs(2, 4), pairs(1, 3), pairs(0, 1), st.booleans(), st.sampled_from(["max", "mean", "inner"]))
def test_random_pooling_matches_torch(size, kernel, stride, padding, ceil_mode, kind):
    x = integers(2, 20, *size, most=99) - 50
    window = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    window |= {} if kind == "max" else {"count_include_pad": kind == "mean"}
    name = "max_pool2d" if kind == "max" else "avg_pool2d"
    y = getattr(ops, name)(*x.shape, layout="NC1HWC0", checks="error", **window)(ops.to_nc1hwc0(x))
    torch.testing.assert_close(ops.from_nc1hwc0(y, 20), getattr(F, name)(x.float(), **window).half())


def test_dilated_int8_max_pooling_of_a_plain_image():
    x = integers(1, 5, 11, 9, most=127, dtype=torch.int8)
    y = ops.max_pool2d(*x.shape, 3, 2, 1, 2, dtype="int8", checks="error")(x)
    assert torch.equal(y.float(), F.max_pool2d(x.float(), 3, 2, 1, 2))


@pytest.mark.parametrize(("m", "n", "k", "scaled"), [(1, 16, 64, False), (150, 90, 1001, True)])
def test_a_sparse_product_is_the_dense_one(m, n, k, scaled):
    rng = np.random.default_rng(k)
    a, b = rng.integers(-128, 128, (m, k), np.int8), ops.prune_2_4(rng.integers(-128, 128, (k, n), np.int8))
    b[rng.random(b.shape) < 0.3] = 0
    scale = (np.arange(1, n + 1) / 2**14).astype(np.float32)
    c = ops.sparse_matmul(m, n, k, scale=scaled, checks="error")(a, *ops.pack_sparse(b), *[scale] * scaled)
    exact = a.astype(np.int32) @ b
    assert np.array_equal(c, (exact.astype(np.float32) * scale).astype(np.float16) if scaled else exact)


def test_packing_by_hand():
    column = np.array([[0, 5, 0, -7, 0, 0, 0, 9, 1, 2, 0, 0, 0, 0, 3, 4]], np.int8).T
    values, index = ops.pack_sparse(column)
    assert values[0, 0, 0, :8].tolist() == [5, -7, 0, 9, 1, 2, 3, 4]
    assert index.view(np.uint8)[0, 0, 0, :2].tolist() == [0b10_00_10_01, 0b10_10_00_00]
    assert ops.prune_2_4(np.array([[3], [-128], [3], [1], [2]], np.int8)).ravel().tolist() == [3, -128, 0, 0, 2]
    with pytest.raises(tilelang.ArgumentError, match="rows 4 to 7 of column 0"):
        ops.pack_sparse(np.array([[0, 0, 0, 0, 1, 1, 1, 0]], np.int8).T)
    with pytest.raises(tilelang.ArgumentError, match="no sparse multiply"):
        ops.sparse_matmul(16, 16, 64, platform="A5")
