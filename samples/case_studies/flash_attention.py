"""Tuning flash attention: two multiplies and a softmax, overlapped across blocks of keys."""

import numpy as np

from tilelang import ops

STEPS = [
    ("small blocks, stages in turn", {"block_M": 64, "block_N": 64, "stages": 1}),
    ("blocks of 128", {"block_M": 128, "block_N": 128}),
    ("four stages overlapped", {"stages": 2}),
    ("blocks and depth for this chip", {"block_M": None, "block_N": None, "stages": None}),
]


def study(heads=12, seq=2048, dim=128):
    overrides = {}
    for change, keywords in STEPS:
        overrides |= keywords
        kernel = ops.flash_attention(1, heads, seq, seq, dim, **overrides)
        profile = kernel.estimate()
        pipes = profile.pipes
        print(
            f"{change:32} {profile.duration_us:8.1f} us, cube {pipes['cube.m']:4.0%}, vector {pipes['vector.v']:4.0%}"
        )

    q, k, v = np.random.default_rng(0).standard_normal((3, 1, heads, seq, dim), np.float32).astype(np.float16)
    out = kernel(q, k, v)
    for head in range(heads):
        weights = np.exp(q[0, head].astype(np.float64) @ k[0, head].T.astype(np.float64) / np.sqrt(dim))
        expected = weights / weights.sum(axis=1, keepdims=True) @ v[0, head].astype(np.float64)
        np.testing.assert_allclose(out[0, head], expected, rtol=2e-3, atol=5e-4)

    apart = (  # each of the last two finds its input in L2, as far as that holds it
        ops.matmul(seq, seq, dim, batch=heads, transpose_B=True),
        ops.softmax(heads * seq, seq).with_options(warm_l2=True),
        ops.matmul(seq, dim, seq, batch=heads).with_options(warm_l2=True),
    )
    times = [each.estimate().duration_us for each in apart]
    serial, fused = sum(times), profile.duration_us
    print(f"serial: {' + '.join(f'{time:.1f}' for time in times)} = {serial:.1f} us, as three kernels")
    print(f"fused: {fused:.1f} us on {kernel.platform.name}, a gain of {1 - fused / serial:.1%}; it matches NumPy")


if __name__ == "__main__":
    study()
