"""The operators in NumPy, in float64."""

import numpy as np

from isa_spec.dtypes import dtype_named


def f64(x):
    return np.asarray(x).astype(np.float64)


def normal(shape, dtype="float16", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype_named(dtype).numpy)


def attention(q, k, v, allowed=True, scale=None):
    """`allowed` broadcasts over the scores. A row that allows nothing gives zeros."""
    k, v = (np.repeat(f64(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = np.where(allowed, f64(q) @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5), -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(axis=-1, keepdims=True), -1e300))
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1) @ v


def assert_close(actual, expected, tolerance):
    """Within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(f64(actual), expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1e-30))
