"""Softmax, the norms, the activations, RoPE and the transpose."""

import math

import numpy as np
import pytest

from tests.ops.references import assert_close, f64, normal
from tilelang import ops

STRICT = {"checks": "error"}
CASES = [(1, 1, "float32", 1e-6), (37, 1000, "float16", 1e-3), (3, 70, "bfloat16", 8e-3)]
each_case = pytest.mark.parametrize(("M", "N", "dtype", "tolerance"), CASES)


@each_case
def test_softmax(M, N, dtype, tolerance):
    x = normal((M, N), dtype) * 30
    x = x.astype(normal((1,), dtype).dtype)
    powers = np.exp(f64(x) - f64(x).max(axis=1, keepdims=True))
    assert_close(ops.softmax(M, N, dtype, **STRICT)(x), powers / powers.sum(axis=1, keepdims=True), tolerance)


@each_case
def test_norms(M, N, dtype, tolerance):
    x, weight, bias = normal((M, N), dtype), normal((N,), dtype, 1), normal((N,), dtype, 2)
    exact = f64(x)
    centred = (exact - exact.mean(axis=1, keepdims=True)) / np.sqrt(exact.var(axis=1, keepdims=True) + 1e-5)
    assert_close(ops.layer_norm(M, N, dtype, **STRICT)(x, weight, bias), centred * f64(weight) + f64(bias), tolerance)
    scaled = exact / np.sqrt((exact**2).mean(axis=1, keepdims=True) + 0.5) * f64(weight)
    assert_close(ops.rms_norm(M, N, dtype, eps=0.5, **STRICT)(x, weight), scaled, tolerance)


def test_activations():
    x, up = normal((33, 70), "float32") * 3, normal((33, 70), "float32", 1)
    exact = f64(x)
    assert_close(
        ops.gelu(33, 70, "float32", **STRICT)(x), exact * (1 + np.vectorize(math.erf)(exact / 2**0.5)) / 2, 1e-6
    )
    rough = exact * (1 + np.tanh(math.sqrt(2 / math.pi) * (exact + 0.044715 * exact**3))) / 2
    assert_close(ops.gelu(70, dtype="float32", approximate="tanh", **STRICT)(x[0]), rough[0], 1e-6)
    assert_close(ops.swiglu(33, 70, "float32", **STRICT)(x, up), exact / (1 + np.exp(-exact)) * up, 1e-6)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_is_a_complex_product(interleaved):
    x, angle = normal((2, 3, 19, 40)), normal((19, 20), "float32")
    one, other = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :20], np.s_[..., 20:])
    turned = (f64(x[one]) + 1j * f64(x[other])) * np.exp(1j * f64(angle))
    y = ops.rope(2, 3, 19, 40, interleaved=interleaved, **STRICT)(x, np.cos(angle), np.sin(angle))
    assert_close(y[one], turned.real, 1e-3)
    assert_close(y[other], turned.imag, 1e-3)


@pytest.mark.parametrize(("shape", "dtype"), [((70, 33), "float16"), ((3, 5, 40), "float32"), ((1, 1), "int8")])
def test_transpose(shape, dtype):
    x = normal(shape, dtype)
    kernel = ops.transpose(*shape[-2:], dtype, batch=shape[0] if len(shape) > 2 else None, **STRICT)
    np.testing.assert_array_equal(kernel(x), x.swapaxes(-1, -2))
