"""`matmul` and `quant_matmul`."""

import math

import numpy as np
import pytest

from tests.ops.references import assert_close, f64, normal
from tilelang import ops

STRICT = {"checks": "error"}
SMALL_TILES = {"block_M": 32, "block_N": 64, "block_K": 64}


def int8(shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


@pytest.mark.parametrize(
    ("sizes", "dtype", "flips", "platform"),
    [
        ((1, 1, 1), "float16", (False, False), "A2"),
        ((130, 70, 300), "bfloat16", (True, False), "A2"),
        ((17, 50, 33), "float32", (True, True), "A2"),
        ((50, 17, 70), "float32", (False, False), "A5"),
        ((33, 70, 100), "int8", (True, False), "A2"),
        ((1, 300, 600), "int8", (False, True), "A5"),
        ((70, 40, 90), "e4m3_float8", (False, False), "A5"),
    ],
)
def test_types_and_transposes(sizes, dtype, flips, platform):
    M, N, K = sizes
    a, b = (int8(shape) if dtype == "int8" else normal(shape, dtype) for shape in ((M, K), (K, N)))
    wide = "int32" if dtype == "int8" else "float32"
    flags = {"transpose_A": flips[0], "transpose_B": flips[1]}
    kernel = ops.matmul(M, N, K, dtype, out_dtype=wide, schedule="data-parallel", platform=platform, **flags, **STRICT)
    stored = (np.ascontiguousarray(x.T) if flip else x for x, flip in zip((a, b), flips, strict=True))
    assert_close(kernel(*stored), f64(a) @ f64(b), 0 if dtype == "int8" else 1e-6)


@pytest.mark.parametrize("schedule", ["data-parallel", "split-k", "stream-k"])
@pytest.mark.parametrize("epilogue", [False, True])
def test_schedules_on_a_ragged_batch(schedule, epilogue):
    """27 tiles on 24 cores."""
    a, b, bias = normal((3, 70, 700)), normal((3, 700, 130)), normal((130,), "float32")
    extras = {"bias": True, "activation": "silu"} if epilogue else {}
    kernel = ops.matmul(70, 130, 700, batch=3, schedule=schedule, platform="A2", **SMALL_TILES, **extras, **STRICT)
    exact = f64(a) @ f64(b)
    if epilogue:
        assert_close(kernel(a, b, bias), (exact + bias) / (1 + np.exp(-exact - bias)), 1e-3)
    else:
        assert_close(kernel(a, b), exact, 1e-3)


def test_a_shared_right_operand_and_a_relu_need_no_vector_core():
    a, b = normal((2, 48, 64)), normal((64, 32))
    kernel = ops.matmul(48, 32, 64, batch=2, shared_B=True, activation="relu", **STRICT)
    assert_close(kernel(a, b), np.maximum(f64(a) @ f64(b), 0), 1e-3)
    assert not kernel.estimate().timing.cores.get("vector")


@pytest.mark.parametrize("at_call", [False, True])
def test_groups(at_call):
    sizes = [70, 0, 1, 129]
    a, b, bias = normal((200, 90)), normal((4, 90, 500)), normal((500,), "float32")
    exact = np.concatenate([rows @ f64(own) for rows, own in zip(np.split(f64(a), [70, 70, 71]), b, strict=True)])
    if not at_call:
        assert_close(ops.matmul(200, 500, 90, groups=sizes, **SMALL_TILES, **STRICT)(a, b), exact, 1e-3)
        return
    kernel = ops.matmul(200, 500, 90, groups=4, bias=True, activation="gelu", **SMALL_TILES, **STRICT)
    gelu = (exact + bias) * (1 + np.vectorize(math.erf)((exact + bias) / 2**0.5)) / 2
    assert_close(kernel(a, b, bias, np.array(sizes, np.int32)), gelu, 1e-3)
    with pytest.raises(ValueError, match="add up to M = 200"):
        kernel(a, b, bias, np.array([70, 0, 1, 130], np.int32))


def test_stream_k_shortens_a_thin_last_round_and_auto_finds_it():
    def time(schedule):
        tiles = {"block_M": 128, "block_N": 256}
        return ops.matmul(640, 1280, 4096, schedule=schedule, platform="A2", **tiles).estimate().duration_us

    assert time("auto") <= time("stream-k") < 0.85 * time("data-parallel")


@pytest.mark.parametrize(
    ("sizes", "overrides"),
    [
        ((1, 1, 1), {}),
        ((100, 70, 300), {"platform": "A5"}),
        ((330, 500, 130), {**SMALL_TILES, "stages": 3, "epilogue_rows": 5, "swizzle": 2}),
    ],
)
def test_quant_matmul(sizes, overrides):
    M, N, K = sizes
    a, b, scale, token_scale = (
        int8((M, K)),
        int8((N, K)),
        normal((N,), "float32") / 100,
        normal((M,), "float32", 1) / 10,
    )
    out = ops.quant_matmul(M, N, K, **overrides, **STRICT)(a, b, scale, token_scale)
    assert out.dtype == np.float16
    np.testing.assert_allclose(out, f64(a) @ f64(b).T * scale * token_scale[:, None], rtol=6e-4, atol=1e-7)


def test_a_second_stage_hides_the_scaling():
    one, two = (ops.quant_matmul(2048, 2048, 256, stages=n, platform="A2").estimate().duration_us for n in (1, 2))
    assert two < 0.9 * one
